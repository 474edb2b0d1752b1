# For a Rook cluster in which Picket is to hold no Ceph key. It then fences through csi-addons, and
# cannot check that a fence still stands. Apply it after the chart.
#
# Rook installs no csi-addons. Install its CRDs, its RBAC and its controller, and give Rook's chart
# of the CSI drivers, ceph-csi-drivers, these values. Under driverSpecDefaults they have no effect.
#
#   drivers:
#     rbd:
#       deployCsiAddons: true
#       controllerPlugin:
#         replicas: 2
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
