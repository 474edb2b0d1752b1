apiVersion: v1
kind: Namespace
metadata: {name: rook-ceph}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: stand-in, namespace: rook-ceph}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: stand-in}
rules:
  - apiGroups: [""]
    resources: [nodes, pods, secrets]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments, volumeattachments/status]
    verbs: [list, watch, patch]
  - apiGroups: [csiaddons.openshift.io]
    resources: [networkfences, networkfences/status, csiaddonsnodes, csiaddonsnodes/status]
    verbs: [get, list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: stand-in}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stand-in}
subjects: [{kind: ServiceAccount, name: stand-in, namespace: rook-ceph}]
