# Narrows what RBAC cannot. Each rule rests only on names that the fencer itself goes by, so none
# depends on how Ceph was installed.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: picket-fencer
  labels: {{- include "picket.selector" "fencer" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [leases]
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [nodes]
      - apiGroups: [csiaddons.openshift.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [networkfences]
      - apiGroups: [picket.dev]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [failovers]
      - apiGroups: [storage.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [volumeattachments]
  matchConditions:
    # In any namespace: kustomize can move the account, but does not rewrite an expression.
    - name: from-the-fencer
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:picket-fencer$')
  variables:
    - name: resource
      expression: request.resource.resource
    - name: name
      expression: "(object == null ? oldObject : object).metadata.name"
    - name: taintsBefore
      expression: oldObject.?spec.?taints.orValue([])
    - name: taintsAfter
      expression: object.?spec.?taints.orValue([])
  validations:
    - expression: >-
        variables.resource != 'leases' || (request.namespace != 'kube-node-lease' &&
        (variables.name in ['picket-fencer', 'e8cd140a.openshift.io'] ||
        variables.name.endsWith('-csi-addons') || variables.name.startsWith('external-attacher-leader-')))
      message: the fencer may write only its own Lease, and those of csi-addons and of an attacher
      reason: Forbidden
    - expression: >-
        variables.resource != 'nodes' ||
        (variables.taintsBefore.all(t, t.key.startsWith('picket.dev/') ||
        variables.taintsAfter.exists(u, u.key == t.key && u.effect == t.effect)) &&
        variables.taintsAfter.all(t, (t.key.startsWith('picket.dev/') && t.effect == 'NoSchedule') ||
        variables.taintsBefore.exists(u, u.key == t.key && u.effect == t.effect)))
      message: the fencer may add and remove only NoSchedule taints under picket.dev/
      reason: Forbidden
    - expression: variables.resource != 'failovers' || object.spec == oldObject.spec
      message: the fencer may not change the spec of a Failover
      reason: Forbidden
    - expression: variables.resource != 'volumeattachments' || has(oldObject.metadata.deletionTimestamp)
      message: the fencer may change only a VolumeAttachment that is being deleted
      reason: Forbidden
    - expression: variables.resource != 'networkfences' || variables.name.startsWith('picket-')
      message: the fencer may write only NetworkFences named picket-*
      reason: Forbidden
    - expression: >-
        variables.resource != 'networkfences' || object == null || object.spec.?cidrs.orValue([]).all(c,
        c.endsWith(c.contains(':') ? '/128' : '/32') ||
        (oldObject != null && c in oldObject.spec.?cidrs.orValue([])))
      message: the fencer may name only single addresses in a NetworkFence
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: picket-fencer
  labels: {{- include "picket.selector" "fencer" | nindent 4 }}
spec:
  policyName: picket-fencer
  validationActions: [Deny]
