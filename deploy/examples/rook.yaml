# For a default Rook cluster. Apply it after the chart.
apiVersion: picket.dev/v1
kind: CephBackend
metadata:
  name: rook-ceph
spec:
  # Where ceph-csi runs, and the clusterID in your StorageClasses.
  namespace: rook-ceph
  clusterID: rook-ceph
---
apiVersion: picket.dev/v1
kind: FailoverPolicy
metadata:
  name: default
spec:
  # Observe records what would be done, and fences no node. Change it to Enforce once
  # `kubectl get picket` shows every node as Fenceable and Witnessed.
  mode: Observe
