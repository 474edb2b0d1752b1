# Enough for `kubectl picket` to read. Bind it to those who are on call.
#
# These need more:
#   a backend with spec.configMap       that name among the resourceNames
#   fence                               create on failovers
#   release                             get and patch on failovers
#   pause, resume                       patch on nodes, or on failoverpolicies
#   doctor's checks of Ceph's settings  list on cephclusters.ceph.rook.io
#   doctor's check of the kubelets      get on nodes/proxy. That opens the kubelets' whole API,
#                                       so leave it to administrators.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: picket-reader
rules:
  - apiGroups: [picket.dev]
    resources: [cephbackends, failoverpolicies, nodehealths, failovers]
    verbs: [list]
  - apiGroups: [""]
    resources: [nodes, pods, persistentvolumes]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [ceph-csi-config, rook-ceph-csi-config]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list]
  - apiGroups: [csiaddons.openshift.io]
    resources: [networkfences, networkfenceclasses, csiaddonsnodes]
    verbs: [list]
