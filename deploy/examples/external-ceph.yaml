# For a Ceph cluster outside Kubernetes, with ceph-csi from its own chart or manifests and the
# csi-addons sidecar in its provisioner. Apply it after the chart.
apiVersion: picket.dev/v1
kind: CephBackend
metadata:
  name: external
spec:
  # Where ceph-csi runs, and the clusterID in your StorageClasses, which is often Ceph's fsid.
  namespace: ceph-csi-rbd
  clusterID: 00000000-0000-0000-0000-000000000000
  # Leave this out if the ConfigMap ceph-csi-config has them.
  monitors: ["192.0.2.11:3300", "192.0.2.12:3300", "192.0.2.13:3300"]
  # A Secret like the provisioner's, with userID and userKey. `profile rbd` alone cannot unfence:
  #   ceph auth get-or-create client.picket mon 'profile rbd, allow command "osd blocklist"'
  fenceSecret:
    name: picket-fence
    namespace: ceph-csi-rbd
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
