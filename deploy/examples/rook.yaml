# For Rook as it comes, with or without csi-addons. Apply it after the chart.
#
# A Ceph user that may read the blocklist, and add and remove single addresses. The caps from
# "node ls" on are for markLostDaemons: to find a node's daemons, and to mark them. With "osd dump",
# agents also learn which OSDs to try. Rook writes the key to the Secret rook-ceph-client-picket.
apiVersion: ceph.rook.io/v1
kind: CephClient
metadata:
  name: picket
  namespace: rook-ceph
spec:
  caps:
    mon: >-
      allow command "osd blocklist ls",
      allow command "osd blocklist" with addr regex "^([0-9.]+:0/32|[^/]+:0/(0|128))$",
      allow command "node ls", allow command "osd dump", allow command "fs dump",
      allow command "osd down", allow command "mds fail", allow service mds w
---
# The chart gives the fencer no Secret. This gives it that one.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: picket-monitor-secret
  namespace: rook-ceph
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [rook-ceph-client-picket], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: picket-monitor-secret
  namespace: rook-ceph
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: picket-monitor-secret}
subjects:
  # The namespace is the one that the chart is installed in.
  - {kind: ServiceAccount, name: picket-fencer, namespace: picket-system}
---
apiVersion: picket.dev/v1
kind: CephBackend
metadata:
  name: rook-ceph
spec:
  # Where ceph-csi runs, and the clusterID in your StorageClasses.
  namespace: rook-ceph
  clusterID: rook-ceph
  monitorSecret:
    name: rook-ceph-client-picket
    namespace: rook-ceph
  # Tells Ceph of a lost node's OSDs and MDS, so that no client waits for it to notice.
  markLostDaemons: true
---
apiVersion: picket.dev/v1
kind: FailoverPolicy
metadata:
  name: default
spec:
  # Observe records what would be done, and fences no node. Change it to Enforce once
  # `kubectl get picket` shows every node as Fenceable and Witnessed.
  mode: Observe
  workloads:
    # Pods of Deployments with no writable volume leave a fenced node at once, not after five minutes.
    evictStateless: true
  # Evicts the pods of a Ceph volume that only a new mount can mend, within their disruption budgets.
  # If you mount CephFS through FUSE, docs/recovery.md has a Ceph setting that makes this quicker.
  healVolumes: true
  # With the Helm value agent.privileged, add these, and a node that was cut off needs nobody either:
  #   rejoin: {cleanup: UnmountThenReboot, stopOldPods: true}
