{{ include "picket.account" (dict "root" . "component" "fencer") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: picket-fencer
  labels: {{- include "picket.selector" "fencer" | nindent 4 }}
rules:
  - {apiGroups: [picket.dev], resources: [cephbackends, failoverpolicies], verbs: [list, watch]}
  - {apiGroups: [picket.dev], resources: [nodehealths], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [picket.dev], resources: [failovers], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [picket.dev], resources: [cephbackends/status, failoverpolicies/status, failovers/status], verbs: [update]}
  - {apiGroups: [picket.dev], resources: [nodehealths/status], verbs: [patch]}
  - {apiGroups: [csiaddons.openshift.io], resources: [networkfences], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
  - {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [ceph-csi-config, rook-ceph-csi-config], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: picket-fencer
  namespace: kube-node-lease
  labels: {{- include "picket.selector" "fencer" | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: picket-fencer
  namespace: kube-node-lease
  labels: {{- include "picket.selector" "fencer" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket-fencer}
subjects:
  - {kind: ServiceAccount, name: picket-fencer, namespace: {{ .Release.Namespace | quote }}}
