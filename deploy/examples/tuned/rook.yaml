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
      # A fence, a mark and the peering after it are three changes of the map, which each wait this long.
      paxos_propose_interval: "0.1"
      # Daemons, and clients other than the kernel's, leave a dead monitor after 3 s, not 30 s.
      mon_client_ping_interval: "1"
      mon_client_ping_timeout: "3"
      # The same clients ask for a new map when a request has waited 2 s, not 10 to 15 s.
      objecter_tick_interval: "1"
      objecter_timeout: "2"
