# For OpenShift Data Foundation, which brings csi-addons. Apply it after the chart.
# To have fences read back, and out of the reach of ceph-csi's own unfencing, add
# the CephClient, the Role and `monitorSecret` of rook.yaml, in this namespace.
apiVersion: picket.dev/v1
kind: CephBackend
metadata:
  name: openshift-storage
spec:
  namespace: openshift-storage
  clusterID: openshift-storage
---
apiVersion: picket.dev/v1
kind: FailoverPolicy
metadata:
  name: default
spec:
  # Observe records what would be done, and fences no node. Change it to Enforce once
  # `kubectl get picket` shows every node as Fenceable and Witnessed.
  mode: Observe
