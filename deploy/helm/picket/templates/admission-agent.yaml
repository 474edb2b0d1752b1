# All agents share one service account, so RBAC cannot tell them apart. A pod's token names its node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: picket-agent
  labels: {{- include "picket.selector" "agent" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [picket.dev]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [nodehealths/status]
      - apiGroups: [nfd.k8s-sigs.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [nodefeatures]
  matchConditions:
    # In any namespace: kustomize can move the account, but does not rewrite an expression.
    - name: from-an-agent
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:picket-agent$')
  variables:
    - name: node
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: isReport
      expression: request.resource.resource == 'nodehealths'
    - name: ownConditions
      expression: "['NetworkHealthy', 'StoragePathHealthy', 'MountsHealthy']"
    - name: othersBefore
      expression: >-
        oldObject.?status.?conditions.orValue([]).filter(c, !(c.type in variables.ownConditions))
    - name: othersAfter
      expression: >-
        object.?status.?conditions.orValue([]).filter(c, !(c.type in variables.ownConditions))
  validations:
    - expression: variables.node != ''
      message: the token names no node; an agent has to use the token of its pod
      reason: Forbidden
    - expression: "!variables.isReport || object.metadata.name == variables.node"
      messageExpression: "'the agent of ' + variables.node + ' may write only the NodeHealth of that name'"
      reason: Forbidden
    - expression: >-
        !variables.isReport || (size(variables.othersAfter) == size(variables.othersBefore) &&
        variables.othersAfter.all(c, c in variables.othersBefore))
      message: an agent may change only the conditions NetworkHealthy, StoragePathHealthy and MountsHealthy
      reason: Forbidden
    # The name counts too, or one agent could take another's before that one has written it.
    - expression: >-
        variables.isReport || [object, oldObject].all(o, o == null ||
        (o.metadata.name == 'picket-' + variables.node &&
        o.metadata.?labels[?'nfd.node.kubernetes.io/node-name'].orValue('') == variables.node))
      messageExpression: >-
        'the agent of ' + variables.node + ' may write only the NodeFeature picket-' + variables.node +
        ', labelled for that node'
      reason: Forbidden
    # NFD's rules turn features into labels and taints, so a forged feature is as good as those.
    - expression: >-
        variables.isReport || (object.spec.all(field, field in ['labels', 'features']) &&
        object.spec.?labels.orValue({}).all(key, key.startsWith('picket.feature.node.kubernetes.io/')) &&
        object.spec.?features.orValue({}).all(kind,
        object.spec.features[kind].all(name, name.startsWith('picket.'))))
      message: an agent's NodeFeature may hold only labels under picket.feature.node.kubernetes.io/ and features named picket.*
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: picket-agent
  labels: {{- include "picket.selector" "agent" | nindent 4 }}
spec:
  policyName: picket-agent
  validationActions: [Deny]
