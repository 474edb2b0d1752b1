# For ceph-csi-operator without Rook. Apply it after the chart.
# The RBD Driver needs `deployCsiAddons: true`, and should leave `enableFencing` off.
# To do without csi-addons, add the Secret, the Role and `monitorSecret` of external-ceph.yaml.
apiVersion: picket.dev/v1
kind: CephBackend
metadata:
  name: storage
spec:
  # The namespace of the Driver.
  namespace: ceph-csi-operator-system
  # The name of the ClientProfile, which is the clusterID in your StorageClasses.
  clusterID: storage
---
apiVersion: picket.dev/v1
kind: FailoverPolicy
metadata:
  name: default
spec:
  # Observe records what would be done, and fences no node. Change it to Enforce once
  # `kubectl get picket` shows every node as Fenceable and Witnessed.
  mode: Observe
