# Ceph's part of the tuned profile. Merge it into your CephCluster:
#   kubectl -n rook-ceph patch cephcluster rook-ceph --type merge --patch-file rook.yaml
# docs/hyperconverged.md says what each setting risks.
spec:
  cephConfig:
    global:
      # A new primary waits out the old one's read lease: 2 s, where the default is 16 s.
      osd_pool_default_read_lease_ratio: "0.1"
      # The monitors hold an election sooner, and end it sooner.
      mon_lease: "1.5"
      mon_election_timeout: "2"
      # Daemons, and clients other than the kernel's, leave a dead monitor after 3 s, not 30 s.
      mon_client_ping_interval: "1"
      mon_client_ping_timeout: "3"
