# promtool test rules alerts.test.yaml
#
# Each test says all that fires at each time, so it also shows what does not. The value of a sample
# is the number of such alerts. A series has a value a minute: `1x9` is ten of them.
rule_files: [../helm/picket/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy cluster is quiet
    interval: 1m
    input_series:
      - &fencer {series: 'up{job="picket-fencer", pod="a"}', values: 1x999}
      - {series: 'up{job="picket-fencer", pod="b"}', values: 1x999}
      - {series: 'picket_fencer_leader{pod="a"}', values: 1x999}
      - {series: 'picket_policy_ready{policy="default", pod="a"}', values: 1x999}
      - {series: 'picket_fencer_leader{pod="b"}', values: 0x999}
      - {series: 'picket_fencer_operational{pod="a"}', values: 1x999}
      - {series: 'picket_policy_enforcing{policy="default"}', values: 1x999}
      - {series: 'picket_backend_ready{backend="ceph"}', values: 1x999}
      - {series: 'picket_backend_drilled{backend="ceph", reason="Passed"}', values: 1x999}
      - {series: 'picket_backend_exclusive{backend="ceph"}', values: 1x999}
      - {series: 'picket_node_fenceable{node="n1", reason="AddressKnown", pod="a"}', values: 1x999}
      - {series: 'picket_node_fenceable{node="n2", reason="AddressKnown", pod="a"}', values: 1x999}
      - {series: 'picket_node_witnessed{node="n1"}', values: 1x999}
      - {series: 'up{job="picket-agent", node="n1"}', values: 1x999}
      - {series: 'up{job="picket-agent", node="n2"}', values: 1x999}
      - {series: 'picket_agent_condition{node="n1", type="MountsHealthy", status="True"}', values: 1x999}
      - {series: 'picket_fencer_actions_total{action="SetTaints", outcome="conflict"}', values: 0+1x999}
    promql_expr_test:
      - eval_time: 61m
        expr: &firing >-
          count by (alertname, node, backend, policy, subject, area, action) (ALERTS{alertstate="firing"})
        exp_samples: []

  - name: a failover that works pages nobody, and is told of for twelve hours
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_failover_created_timestamp_seconds{node="n2", phase="Fencing", pod="a"}', values: 0 stale}
      - {series: 'picket_failover_created_timestamp_seconds{node="n2", phase="Quarantined", pod="a"}', values: _ 0x9 stale}
      - {series: 'picket_failover_created_timestamp_seconds{node="n2", phase="Completed", pod="a"}', values: _x11 0x999}
      - {series: 'picket_failover_created_timestamp_seconds{node="n3", phase="Aborted", pod="a"}', values: 0x999}
    promql_expr_test:
      - {eval_time: 0m, expr: *firing, exp_samples: []}
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketNodeFailedOver", node="n2"}', value: 1}
      - eval_time: 11h
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketNodeFailedOver", node="n2"}', value: 1}
      - {eval_time: 12h, expr: *firing, exp_samples: []}

  - name: pods that would not come back are a warning, and page once their node is down
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_node_unprotected_pods{node="n1", reason="OptedOut"}', values: 1x99}
      - {series: 'picket_node_unprotected_pods{node="n2", reason="NoController"}', values: 1x19 stale}
      - {series: 'picket_node_unprotected_pods{node="n2", reason="NodeDown"}', values: _x20 1x79}
      - {series: 'picket_node_unprotected_pods{node="n3", reason="NodeDown"}', values: 0x99}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketPodsUnprotected", node="n2"}', value: 1}
      - {eval_time: 21m, expr: *firing, exp_samples: []}
      - eval_time: 22m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketPodsDown", node="n2"}', value: 1}

  - name: a held failover pages once, through changes of phase, reason and replica
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_failover_created_timestamp_seconds{node="n2", phase="Pending", pod="a"}', values: 0 stale}
      - {series: 'picket_failover_created_timestamp_seconds{node="n2", phase="Pending", pod="b"}', values: 0 stale}
      - {series: 'picket_failover_created_timestamp_seconds{node="n2", phase="Fencing", pod="a"}', values: _ 0 stale}
      - {series: 'picket_failover_created_timestamp_seconds{node="n2", phase="Fencing", pod="b"}', values: _ 0x2 stale}
      - {series: 'picket_failover_created_timestamp_seconds{node="n2", phase="Evacuating", pod="c"}', values: _x4 0 stale}
      - {series: 'picket_failover_waiting{node="n2", phase="Pending", reason="Storm", pod="a"}', values: 1 stale}
      - {series: 'picket_failover_waiting{node="n2", phase="Fencing", reason="FenceFailed", pod="a"}', values: _ 1 stale}
      - {series: 'picket_failover_waiting{node="n2", phase="Fencing", reason="FenceFailed", pod="b"}', values: _ 1x2 stale}
    promql_expr_test:
      - {eval_time: 0m, expr: *firing, exp_samples: []}
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketFailoverStuck", node="n2"}', value: 1}
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketFailoverStuck", node="n2"}', value: 1}
      - eval_time: 4m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketFailoverStuck", node="n2"}', value: 1}
      - {eval_time: 5m, expr: *firing, exp_samples: []}
    alert_rule_test:
      - eval_time: 1m
        alertname: PicketFailoverStuck
        exp_alerts:
          - exp_labels: {node: n2, severity: critical}
            exp_annotations:
              summary: The pods of node n2 have not failed over.
              description: "Its Failover is held: Fencing, FenceFailed. See `kubectl get failovers`."
              runbook_url: docs/monitoring.md#picketfailoverstuck

  - name: a fenced node has one warning, and none for what follows from its fence
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_failover_created_timestamp_seconds{node="n2", phase="Quarantined", pod="a"}', values: -50000x34 stale}
      - {series: 'picket_failover_created_timestamp_seconds{node="n2", phase="Unfencing", pod="a"}', values: _x35 -50000x1 stale}
      - {series: 'picket_failover_waiting{node="n2", phase="Quarantined", reason="NodeAway", pod="a"}', values: 1x19 stale}
      - {series: 'picket_failover_waiting{node="n2", phase="Quarantined", reason="OldClient", pod="a"}', values: _x20 1x14 stale}
      - {series: 'up{job="picket-agent", node="n2"}', values: 0x19 1x99}
      - {series: 'picket_node_fenceable{node="n2", reason="ReportOutOfDate", pod="a"}', values: 0x19 stale}
      - {series: 'picket_node_witnessed{node="n2"}', values: 0x19 1x99}
      - {series: 'picket_agent_condition{node="n2", type="MountsHealthy", status="False"}', values: _x20 1x14 stale}
      - {series: 'picket_agent_finding{node="n2", area="Mounts", reason="ClientBlocklisted", subject="db"}', values: _x20 1x14 stale}
      - {series: 'picket_agent_finding{node="n2", area="Network", reason="NoCarrier", subject="eth0"}', values: 1x19 stale}
    promql_expr_test:
      - {eval_time: 19m, expr: *firing, exp_samples: []}
      - {eval_time: 29m, expr: *firing, exp_samples: []}
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketNodeStillFenced", node="n2"}', value: 1}
      - eval_time: 36m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketNodeStillFenced", node="n2"}', value: 1}
      - {eval_time: 37m, expr: *firing, exp_samples: []}
    alert_rule_test:
      - eval_time: 30m
        alertname: PicketNodeStillFenced
        exp_alerts:
          - exp_labels: {node: n2, severity: warning}
            exp_annotations:
              summary: Node n2 has not rejoined.
              description: "Its Failover is held: Quarantined, OldClient. See `kubectl get failovers`."
              runbook_url: docs/monitoring.md#picketnodestillfenced

  - name: a fence that is not put back, and an address that stays inherited
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_failover_waiting{node="n2", phase="Quarantined", reason="FenceDisturbed", pod="a"}', values: 1x9 stale}
      - {series: 'picket_failover_waiting{node="n3", phase="Quarantined", reason="FenceDisturbed", pod="a"}', values: 1 stale}
      - {series: 'picket_failover_waiting{node="n5", phase="Quarantined", reason="UnfenceLeftover", pod="a"}', values: 1x3 stale}
      - {series: 'picket_node_fenceable{node="n4", reason="AddressFenced", pod="a"}', values: 0x19 stale}
      - {series: 'picket_node_fenceable{node="n4", reason="AddressFenced", pod="b"}', values: 0x19 stale}
      - {series: 'up{job="picket-agent", node="n4"}', values: 1x99}
    promql_expr_test:
      - {eval_time: 1m, expr: *firing, exp_samples: []}
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketFenceDisturbed", node="n2"}', value: 1}
          - {labels: '{alertname="PicketFenceDisturbed", node="n5"}', value: 1}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketFenceDisturbed", node="n2"}', value: 1}
          - {labels: '{alertname="PicketAddressInherited", node="n4"}', value: 1}
      - eval_time: 19m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketAddressInherited", node="n4"}', value: 1}
      - {eval_time: 20m, expr: *firing, exp_samples: []}

  - name: pods that were left, unless they were meant to stay
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_failover_pods_left{node="n2", reason="OtherDriver"}', values: 2x9}
      - {series: 'picket_failover_pods_left{node="n2", reason="NoController"}', values: 1x9}
      - {series: 'picket_failover_pods_left{node="n3", reason="DaemonSet"}', values: 1x9}
      - {series: 'picket_failover_pods_left{node="n3", reason="OptedOut"}', values: 1x9}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketPodsLeftBehind", node="n2"}', value: 1}

  - name: a replacement that stays unready, whatever it waits for
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_failover_pods_not_recovered{how="moved", node="n2", reason="Unschedulable"}', values: 1x2 stale}
      - {series: 'picket_failover_pods_not_recovered{how="moved", node="n2", reason="NotMounted"}', values: _x3 1x4 stale}
      - {series: 'picket_failover_pods_not_recovered{how="moved", node="n3", reason="Starting"}', values: 1x2 stale}
      - {series: 'picket_failover_pods_not_recovered{how="evicted", node="n4", reason="Unschedulable"}', values: 1x9}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketPodsNotRecovered", node="n2"}', value: 1}
      - {eval_time: 9m, expr: *firing, exp_samples: []}

  - name: a policy that observes, and what it saw
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_policy_enforcing{policy="default"}', values: 0x99}
      - {series: 'picket_failover_created_timestamp_seconds{node="n2", phase="Observed", pod="a"}', values: _ 60x99}
      - {series: 'picket_failover_created_timestamp_seconds{node="n2", phase="Observed", pod="b"}', values: _ 60x99}
    promql_expr_test:
      - {eval_time: 0m, expr: *firing, exp_samples: []}
      - eval_time: 59m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketFailoverObserved", node="n2"}', value: 1}
      - eval_time: 61m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketPolicyObserving", policy="default"}', value: 1}

  - name: the fencers fail one after the other, and then have no target
    interval: 1m
    input_series:
      - {series: 'up{job="picket-fencer", pod="a"}', values: 1x39 0x9 stale}
      - {series: 'up{job="picket-fencer", pod="b"}', values: 0x49 stale}
      - {series: 'picket_node_fenceable{node="n1", reason="NoBackend", pod="a"}', values: 0x39 stale}
      - {series: 'picket_node_fenceable{node="n2", reason="NoBackend", pod="a"}', values: 0x39 stale}
    promql_expr_test:
      - {eval_time: 29m, expr: *firing, exp_samples: []}
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketNoStandby"}', value: 1}
      - {eval_time: 44m, expr: *firing, exp_samples: []}
      - eval_time: 45m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketFencerAbsent"}', value: 1}
      - eval_time: 60m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketFencerAbsent"}', value: 1}

  - name: a cluster of one node needs no standby
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_node_fenceable{node="n1", reason="NoBackend", pod="a"}', values: 0x99}
    promql_expr_test:
      - {eval_time: 1h, expr: *firing, exp_samples: []}

  - name: a change of leader is no news, but having none is
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_policy_ready{policy="default", pod="a"}', values: 1x999}
      - {series: 'picket_fencer_leader{pod="a"}', values: 1 0x99}
      - {series: 'picket_fencer_leader{pod="b"}', values: 0 0 1x7 0x99}
    promql_expr_test:
      - {eval_time: 7m, expr: *firing, exp_samples: []}
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketNoLeader"}', value: 1}

  - name: a fencer that is not operational pages once, whatever the reason
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_fencer_leader{pod="a"}', values: 0x9}
      - {series: 'picket_fencer_operational{pod="a", reason="CrdMissing"}', values: 0x2 stale}
      - {series: 'picket_fencer_operational{pod="a", reason="CrdOutdated"}', values: _x3 0x9}
      - {series: 'picket_fencer_operational{pod="b", reason="CrdOutdated"}', values: _x3 0x9}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketFencerNotOperational"}', value: 1}
    alert_rule_test:
      - eval_time: 5m
        alertname: PicketFencerNotOperational
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Picket's fencer lacks a CRD or a permission.
              description: "The condition picket.dev/Operational of its pods is false: CrdOutdated."
              runbook_url: docs/monitoring.md#picketfencernotoperational

  - name: an action that keeps failing, and one that failed once
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_fencer_actions_total{action="SetTaints", outcome="error"}', values: 0+9x99}
      - {series: 'picket_fencer_actions_total{action="DeletePod", outcome="error"}', values: 0 1x99}
    promql_expr_test:
      - {eval_time: 15m, expr: *firing, exp_samples: []}
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketActionsFailing", action="SetTaints"}', value: 1}

  - name: a backend that is not ready is not repeated for its drill or its nodes
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_backend_ready{backend="ceph", pod="a"}', values: 0x99}
      - {series: 'picket_backend_ready{backend="ceph", pod="b"}', values: 0x99}
      - {series: 'picket_backend_drilled{backend="ceph", reason="NotReady"}', values: 0x99}
      - {series: 'picket_node_fenceable{node="n1", reason="BackendNotReady", pod="a"}', values: 0x99}
      - {series: 'up{job="picket-agent", node="n1"}', values: 1x99}
      - {series: 'picket_policy_ready{policy="default"}', values: 0x99}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketBackendNotReady", backend="ceph"}', value: 1}
          - {labels: '{alertname="PicketPolicyNotReady", policy="default"}', value: 1}

  - name: a drill that fails, and a ceph-csi that could unfence
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_backend_drilled{backend="ceph", reason="FenceUnanswered"}', values: 0x4 stale}
      - {series: 'picket_backend_drilled{backend="ceph", reason="CannotUnfence"}', values: _x5 0x99}
      - {series: 'picket_backend_drilled{backend="undrilled", reason="Off"}', values: 0x99}
      - {series: 'picket_backend_exclusive{backend="ceph", reason="CephCsiCouldUnfence"}', values: 0x99}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: []}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketDrillFailed", backend="ceph"}', value: 1}
          - {labels: '{alertname="PicketBackendNotExclusive", backend="ceph"}', value: 1}
    alert_rule_test:
      - eval_time: 10m
        alertname: PicketDrillFailed
        exp_alerts:
          - exp_labels: {backend: ceph, severity: warning}
            exp_annotations:
              summary: The drill of CephBackend ceph fails.
              description: "A failover would meet the same fault: CannotUnfence."
              runbook_url: docs/monitoring.md#picketdrillfailed

  - name: unprotected nodes, but not one that no backend selects
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_node_fenceable{node="n1", reason="NoAddress", pod="a"}', values: 0x9 stale}
      - {series: 'picket_node_fenceable{node="n1", reason="AddressShared", pod="b"}', values: _x10 0x99}
      - {series: 'up{job="picket-agent", node="n1"}', values: 1x99}
      - {series: 'picket_node_witnessed{node="n1", reason="NoWitness"}', values: 0x9 stale}
      - {series: 'picket_node_witnessed{node="n1", reason="NotReached"}', values: _x10 0x99}
      - {series: 'picket_node_fenceable{node="n2", reason="NoBackend", pod="a"}', values: 0x99}
      - {series: 'picket_node_witnessed{node="n2", reason="NotReached"}', values: 0x99}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketNodeUnfenceable", node="n1"}', value: 1}
          - {labels: '{alertname="PicketNodeUnwitnessed", node="n1"}', value: 1}
    alert_rule_test:
      - eval_time: 15m
        alertname: PicketNodeUnfenceable
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: Node n1 could not be fenced if it were lost.
              description: "Its NodeHealth is not Fenceable: AddressShared."
              runbook_url: docs/monitoring.md#picketnodeunfenceable

  - name: an agent that does not answer, one with no pod, and one that was replaced
    interval: 1m
    input_series:
      - *fencer
      - {series: 'up{job="picket-agent", node="n1"}', values: 0x99}
      - {series: 'picket_node_fenceable{node="n1", reason="AddressKnown", pod="a"}', values: 1x99}
      - {series: 'picket_node_fenceable{node="n2", reason="AddressKnown", pod="a"}', values: 1x99}
      - {series: 'up{job="picket-agent", node="n3", pod="old"}', values: 0x99}
      - {series: 'up{job="picket-agent", node="n3", pod="new"}', values: 1x99}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketAgentDown", node="n1"}', value: 1}
          - {labels: '{alertname="PicketAgentDown", node="n2"}', value: 1}

  - name: no policy
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_fencer_leader{pod="a"}', values: 1x999}
      - {series: 'picket_policy_ready{policy="default"}', values: _x31 1x9}
    promql_expr_test:
      - {eval_time: 29m, expr: *firing, exp_samples: []}
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketNoPolicy"}', value: 1}
      - {eval_time: 31m, expr: *firing, exp_samples: []}

  - name: long pauses, until they expire
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_policy_paused_until_timestamp_seconds{policy="default"}', values: 25200x999}
      - {series: 'picket_node_paused_until_timestamp_seconds{node="n1"}', values: Inf+0x999}
      - {series: 'picket_node_paused_until_timestamp_seconds{node="n2"}', values: 7200x999}
    promql_expr_test:
      - {eval_time: 5h59m, expr: *firing, exp_samples: []}
      - eval_time: 6h
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketPaused", policy="default"}', value: 1}
          - {labels: '{alertname="PicketPaused", node="n1"}', value: 1}
      - eval_time: 7h
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketPaused", node="n1"}', value: 1}
    alert_rule_test:
      - eval_time: 7h
        alertname: PicketPaused
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: Node n1 has been paused for six hours.
              description: "No automatic failover starts until the pause ends."
              runbook_url: docs/monitoring.md#picketpaused

  - name: a node that has lost its storage pages, unless it was using none
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_agent_finding{node="n1", area="StoragePath", reason="AllMonitorsUnreachable", subject="ceph"}', values: 1x9}
      - {series: 'picket_agent_ceph_clients{node="n1", kind="Rbd"}', values: 2x9}
      - {series: 'picket_agent_finding{node="n2", area="StoragePath", reason="AllMonitorsUnreachable", subject="ceph"}', values: 1x9}
      - {series: 'picket_agent_ceph_clients{node="n2", kind="Rbd"}', values: 0x9}
      - {series: 'picket_agent_condition{node="n3", type="MountsHealthy", status="False"}', values: 1x9}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketNodeLostStorage", node="n1"}', value: 1}
          - {labels: '{alertname="PicketNodeLostStorage", node="n3"}', value: 1}

  - name: a sick volume, and volumes that cannot be checked
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_agent_finding{node="n1", area="Mounts", reason="MountHung", subject="db"}', values: 1x2 stale}
      - {series: 'picket_agent_finding{node="n1", area="Mounts", reason="ClientBlocklisted", subject="db"}', values: _x3 1x9 stale}
      - {series: 'picket_agent_condition{node="n2", type="MountsHealthy", status="Unknown"}', values: 1x99}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketVolumeSick", node="n1", subject="db"}', value: 1}
      - {eval_time: 29m, expr: *firing, exp_samples: []}
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketMountsUnchecked", node="n2"}', value: 1}
    alert_rule_test:
      - eval_time: 5m
        alertname: PicketVolumeSick
        exp_alerts:
          - exp_labels: {node: n1, subject: db, severity: warning}
            exp_annotations:
              summary: Volume db is sick on node n1.
              description: "The agent finds: ClientBlocklisted."
              runbook_url: docs/monitoring.md#picketvolumesick

  - name: a link that is sick on and off, but not one that was so once
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_agent_finding{node="n1", area="StoragePath", reason="LinkErrors", subject="eth1"}', values: 1 stale _ 1 stale _ 1 stale _ 1 stale _ 1 stale}
      - {series: 'picket_agent_finding{node="n2", area="Network", reason="NoCarrier", subject="eth0"}', values: 1x4 stale}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketNetworkSick", node="n1", area="StoragePath"}', value: 1}
      - {eval_time: 18m, expr: *firing, exp_samples: []}
    alert_rule_test:
      - eval_time: 15m
        alertname: PicketNetworkSick
        exp_alerts:
          - exp_labels: {node: n1, area: StoragePath, severity: warning}
            exp_annotations:
              summary: The StoragePath of node n1 is sick.
              description: "The agent finds: LinkErrors (eth1)."
              runbook_url: docs/monitoring.md#picketnetworksick

  - name: a monitor that is down is one alert for all nodes
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_agent_finding{node="n1", area="StoragePath", reason="MonitorUnreachable", subject="mon-a"}', values: 1x99}
      - {series: 'picket_agent_finding{node="n2", area="StoragePath", reason="MonitorUnreachable", subject="mon-a"}', values: 1x99}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing, exp_samples: []}
      - eval_time: 15m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketMonitorUnreachable", subject="mon-a"}', value: 1}
    alert_rule_test:
      - eval_time: 15m
        alertname: PicketMonitorUnreachable
        exp_alerts:
          - exp_labels: {subject: mon-a, severity: warning}
            exp_annotations:
              summary: Ceph monitor mon-a cannot be reached.
              description: "Nodes that cannot reach it: 2."
              runbook_url: docs/monitoring.md#picketmonitorunreachable

  - name: what happens to the blocklist is told of for an hour, once for both replicas
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_blocklist_events_total{reason="FenceGone", pod="a"}', values: 0x4 1x99}
      - {series: 'picket_blocklist_events_total{reason="FenceRestored", pod="a"}', values: 0x4 1x99}
      - {series: 'picket_blocklist_events_total{reason="FenceRestored", pod="b"}', values: 0x99}
      - {series: 'picket_blocklist_events_total{reason="EarlierEntry", pod="a"}', values: 0x9 1x99}
      - {series: 'picket_blocklist_events_total{reason="LateEntry", pod="b"}', values: 0x9 1x99}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketFenceWasGone"}', value: 1}
      - eval_time: 68m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketEarlierEntry"}', value: 1}
          - {labels: '{alertname="PicketLateEntry"}', value: 1}
      - {eval_time: 72m, expr: *firing, exp_samples: []}

  - name: a key that does not work is one alert, and so is another cluster
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_backend_blocklist_readable{backend="a", reason="KeyRefused"}', values: 0x99}
      - {series: 'picket_backend_drilled{backend="a", reason="BlocklistUnreadable"}', values: 0x99}
      - {series: 'picket_backend_blocklist_readable{backend="b", reason="OtherCluster"}', values: 0x99}
      - {series: 'picket_backend_blocklist_readable{backend="c", reason="Readable"}', values: 1x99}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing, exp_samples: []}
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketBlocklistUnreadable", backend="a"}', value: 1}
          - {labels: '{alertname="PicketOtherCluster", backend="b"}', value: 1}

  - name: a node that someone else has blocklisted pages
    interval: 1m
    input_series:
      - *fencer
      - {series: 'picket_node_blocklisted{node="n2", reason="UnexplainedEntry"}', values: 1x4 stale}
    promql_expr_test:
      - {eval_time: 0m, expr: *firing, exp_samples: []}
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="PicketNodeBlocklisted", node="n2"}', value: 1}
      - {eval_time: 6m, expr: *firing, exp_samples: []}
