# For a Ceph cluster outside Kubernetes, with ceph-csi from its own chart or manifests. Those have no
# csi-addons sidecar, so Picket fences at the monitors. Apply it after the chart, and after:
#
#   key=$(ceph auth get-or-create-key client.picket mon 'allow command "osd blocklist ls",
#     allow command "osd blocklist" with addr regex "^([0-9.]+:0/32|[^/]+:0/(0|128))$"')
#   kubectl -n picket-system create secret generic picket-ceph \
#     --from-literal userID=picket --from-literal "userKey=$key"
#
# The chart gives the fencer no Secret. This gives it that one.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: picket-monitor-secret
  namespace: picket-system
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [picket-ceph], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: picket-monitor-secret
  namespace: picket-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket-monitor-secret}
subjects:
  # The namespace is the one that the chart is installed in.
  - {kind: ServiceAccount, name: picket-fencer, namespace: picket-system}
---
apiVersion: picket.dev/v1
kind: CephBackend
metadata:
  name: external
spec:
  # Where ceph-csi runs, and the clusterID in your StorageClasses, which is often Ceph's fsid.
  namespace: ceph-csi-rbd
  clusterID: 00000000-0000-0000-0000-000000000000
  # Leave this out if the ConfigMap ceph-csi-config has them. The fencer's pods have to reach them.
  monitors: ["192.0.2.11:3300", "192.0.2.12:3300", "192.0.2.13:3300"]
  monitorSecret:
    name: picket-ceph
    namespace: picket-system
  # Optional: the agents report a node whose path to Ceph is not like this.
  network:
    cidr: 192.0.2.0/24
    mtu: 9000
---
apiVersion: picket.dev/v1
kind: FailoverPolicy
metadata:
  name: default
spec:
  # Observe records what would be done, and fences no node. Change it to Enforce once
  # `kubectl get picket` shows every node as Fenceable and Witnessed.
  mode: Observe
