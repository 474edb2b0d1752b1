# Picket's alerts, for plain Prometheus and for the chart's PrometheusRule.
#
# Every fencer replica exports the same gauges, and a reason can change while a fault lasts. So each
# rule aggregates both away, and its description looks the reason up.
groups:
  - name: picket-failovers
    rules:
      - alert: PicketFailoverStuck
        expr: |
          count by (namespace, node) (
            picket_failover_created_timestamp_seconds{phase=~"Pending|Fencing|Evacuating"})
        # A failover takes seconds, and Kubernetes evicts with no fence after five minutes.
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The pods of node {{ $labels.node }} have not failed over.
          description: >-
            Its Failover is held:
            {{- range printf "max by (phase, reason) (picket_failover_waiting{node=%q})" $labels.node | query }}
            {{ .Labels.phase }}, {{ .Labels.reason }}.{{ end }} See `kubectl get failovers`.
          runbook_url: docs/monitoring.md#picketfailoverstuck

      - alert: PicketPodsDown
        expr: max by (namespace, node) (picket_node_unprotected_pods{reason="NodeDown"}) > 0
        # Longer than any default trigger takes for a node that is off.
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.node }} is down with pods on Ceph, and Picket does not move them.
          description: The condition Protected of its NodeHealth says why. See `kubectl picket status`.
          runbook_url: docs/monitoring.md#picketpodsdown

      - alert: PicketFenceDisturbed
        expr: |
          max by (namespace, node) (picket_failover_waiting{phase="Quarantined", reason=~"FenceDisturbed|UnfenceLeftover"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The fence of node {{ $labels.node }} may have been lifted.
          description: Its NetworkFence was changed or deleted, or an Unfenced one names its address. Power the node off.
          runbook_url: docs/monitoring.md#picketfencedisturbed

      - alert: PicketFenceWasGone
        expr: sum by (namespace) (increase(picket_blocklist_events_total{reason=~"FenceGone|FenceRestored"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: A fence was removed from Ceph's blocklist.
          description: The event FenceRestored says which node was not fenced, and for how long. Check its pods' data.
          runbook_url: docs/monitoring.md#picketfencewasgone

      - alert: PicketEarlierEntry
        expr: sum by (namespace) (increase(picket_blocklist_events_total{reason="EarlierEntry"}[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: A node was in Ceph's blocklist before Picket fenced it.
          description: The event EarlierEntry names the entry. Picket will not lift it.
          runbook_url: docs/monitoring.md#picketearlierentry

      - alert: PicketLateEntry
        expr: sum by (namespace) (increase(picket_blocklist_events_total{reason="LateEntry"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A request to fence reached Ceph after the unfence.
          description: Picket has removed the entry. The event LateEntry names the node, whose pods may need a restart.
          runbook_url: docs/monitoring.md#picketlateentry

      - alert: PicketAddressInherited
        expr: min by (namespace, node) (picket_node_fenceable{reason="AddressFenced"}) == 0
        # The fencer lifts the fence by itself where that is safe, within seconds.
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.node }} is cut off from Ceph by another machine's fence.
          description: It uses a fenced address. Stop its Ceph clients, or give it another address.
          runbook_url: docs/monitoring.md#picketaddressinherited

      - alert: PicketNodeStillFenced
        expr: |
          count by (namespace, node) (
            picket_failover_created_timestamp_seconds{phase=~"Quarantined|Unfencing"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} has not rejoined.
          description: >-
            Its Failover is held:
            {{- range printf "max by (phase, reason) (picket_failover_waiting{node=%q})" $labels.node | query }}
            {{ .Labels.phase }}, {{ .Labels.reason }}.{{ end }} See `kubectl get failovers`.
          runbook_url: docs/monitoring.md#picketnodestillfenced

      - alert: PicketPodsLeftBehind
        # A DaemonSet's pod has nowhere to go, and a pod that opted out was meant to stay.
        expr: max by (namespace, node) (picket_failover_pods_left{reason!~"DaemonSet|OptedOut"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pods with Ceph volumes could not be moved off node {{ $labels.node }}.
          description: Its Failover's `status.pods` names them, each with the reason.
          runbook_url: docs/monitoring.md#picketpodsleftbehind

      - alert: PicketPodsNotRecovered
        # An evicted pod often has a twin on every other node, and waits for this one by design.
        expr: max by (namespace, node) (picket_failover_pods_not_recovered{how="moved"}) > 0
        # A database may need some minutes to replay its log.
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Pods that were moved off node {{ $labels.node }} are not Ready again.
          description: >-
            Their replacements wait for:
            {{- range printf "max by (reason) (picket_failover_pods_not_recovered{node=%q, how=%q})" $labels.node "moved" | query }}
            {{ .Labels.reason }}.{{ end }} See `kubectl picket explain {{ $labels.node }}`.
          runbook_url: docs/monitoring.md#picketpodsnotrecovered

      - alert: PicketFailoverObserved
        expr: |
          time() - max by (namespace, node) (picket_failover_created_timestamp_seconds{phase="Observed"}) < 3600
        labels: {severity: warning}
        annotations:
          summary: Picket would have failed node {{ $labels.node }} over.
          description: Its policy is in Observe mode, so nothing was fenced or moved.
          runbook_url: docs/monitoring.md#picketfailoverobserved

      - alert: PicketNodeFailedOver
        # Long enough to be there in the morning.
        expr: |
          time() - max by (namespace, node) (
            picket_failover_created_timestamp_seconds{phase=~"Quarantined|Unfencing|Completed"}) < 12 * 3600
        labels: {severity: info}
        annotations:
          summary: Node {{ $labels.node }} was fenced in the last 12 hours.
          description: "`kubectl get failovers` has the record."
          runbook_url: docs/monitoring.md#picketnodefailedover

  - name: picket-fencer
    rules:
      - alert: PicketFencerAbsent
        expr: absent(up{job="picket-fencer"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Picket fencer can be scraped.
          description: If none runs, no lost node is failed over, and no alert says so.
          runbook_url: docs/monitoring.md#picketfencerabsent

      - alert: PicketFencerNotOperational
        expr: max by (namespace) (picket_fencer_operational) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Picket's fencer lacks a CRD or a permission.
          description: >-
            The condition picket.dev/Operational of its pods is false:
            {{- range query "max by (reason) (picket_fencer_operational) == 0" }} {{ .Labels.reason }}.{{ end }}
          runbook_url: docs/monitoring.md#picketfencernotoperational

      - alert: PicketNoLeader
        expr: |
          max by (namespace) (picket_fencer_leader) == 0
            unless max by (namespace) (picket_fencer_operational) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Picket's fencer runs, but no replica acts.
          description: No lost node is failed over. Check its log, and its path to the API server.
          runbook_url: docs/monitoring.md#picketnoleader

      - alert: PicketNoStandby
        expr: |
          count by (namespace) (up{job="picket-fencer"} == 1) == 1
            and count by (namespace) (count by (namespace, node) (picket_node_fenceable)) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Only one replica of Picket's fencer runs.
          description: If its node is lost, the failover waits until Kubernetes has replaced it.
          runbook_url: docs/monitoring.md#picketnostandby

      - alert: PicketActionsFailing
        expr: sum by (namespace, action) (rate(picket_fencer_actions_total{outcome="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The fencer's action {{ $labels.action }} keeps failing.
          description: The fencer's log has the API server's answer.
          runbook_url: docs/monitoring.md#picketactionsfailing

  - name: picket-protection
    rules:
      - alert: PicketBackendNotReady
        expr: min by (namespace, backend) (picket_backend_ready) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No node can be fenced on CephBackend {{ $labels.backend }}.
          description: Its condition Ready says what to correct.
          runbook_url: docs/monitoring.md#picketbackendnotready

      - alert: PicketBlocklistUnreadable
        expr: min by (namespace, backend) (picket_backend_blocklist_readable{reason!="OtherCluster"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The fencer cannot read the blocklist of CephBackend {{ $labels.backend }}.
          description: Its fences are not checked, and none can be raised or lifted with its key. Its condition BlocklistReadable says why.
          runbook_url: docs/monitoring.md#picketblocklistunreadable

      - alert: PicketOtherCluster
        expr: min by (namespace, backend) (picket_backend_blocklist_readable{reason="OtherCluster"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The monitors of CephBackend {{ $labels.backend }} are of another Ceph cluster.
          description: Their fsid is not the one on record, so they confirm no fence.
          runbook_url: docs/monitoring.md#picketothercluster

      - alert: PicketDrillFailed
        expr: min by (namespace, backend) (picket_backend_drilled{reason!~"Running|Off|NotReady|BlocklistUnreadable"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The drill of CephBackend {{ $labels.backend }} fails.
          description: >-
            A failover would meet the same fault:
            {{- range printf "max by (reason) (picket_backend_drilled{backend=%q}) == 0" $labels.backend | query }}
            {{ .Labels.reason }}.{{ end }}
          runbook_url: docs/monitoring.md#picketdrillfailed

      - alert: PicketBackendNotExclusive
        expr: min by (namespace, backend) (picket_backend_exclusive) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: ceph-csi could lift a fence on CephBackend {{ $labels.backend }}.
          description: Its condition Exclusive names the node. Keep that machine off, and give the backend a monitorSecret.
          runbook_url: docs/monitoring.md#picketbackendnotexclusive

      - alert: PicketNodeBlocklisted
        expr: max by (namespace, node) (picket_node_blocklisted) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Ceph blocklists node {{ $labels.node }}, and no Failover explains it.
          description: Its pods cannot use their Ceph volumes. The condition Blocklisted of its NodeHealth names the entry.
          runbook_url: docs/monitoring.md#picketnodeblocklisted

      - alert: PicketNodeUnfenceable
        # A node that no backend selects is not meant to be fenced. The other two have their own alerts.
        expr: |
          min by (namespace, node) (picket_node_fenceable{reason!~"NoBackend|BackendNotReady|AddressFenced"}) == 0
            unless on (node) picket_failover_created_timestamp_seconds{phase="Quarantined"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} could not be fenced if it were lost.
          description: >-
            Its NodeHealth is not Fenceable:
            {{- range printf "max by (reason) (picket_node_fenceable{node=%q}) == 0" $labels.node | query }}
            {{ .Labels.reason }}.{{ end }}
          runbook_url: docs/monitoring.md#picketnodeunfenceable

      - alert: PicketPodsUnprotected
        # An opt-out is meant. The other three have their own alerts, as has a node that is not Fenceable.
        expr: |
          max by (namespace, node) (picket_node_unprotected_pods{reason!~"OptedOut|NodeDown|Observe|Paused"}) > 0
            unless on (node) picket_node_fenceable{reason!="NoBackend"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods on Ceph would not come back if node {{ $labels.node }} died.
          description: >-
            Its NodeHealth is not Protected:
            {{- range printf "max by (reason) (picket_node_protected{node=%q}) == 0" $labels.node | query }}
            {{ .Labels.reason }}.{{ end }} See `kubectl picket what-if {{ $labels.node }}`.
          runbook_url: docs/monitoring.md#picketpodsunprotected

      - alert: PicketNodeUnwitnessed
        expr: |
          min by (namespace, node) (picket_node_witnessed) == 0
            unless on (node) picket_node_fenceable{reason="NoBackend"}
            unless on (node) picket_failover_created_timestamp_seconds{phase="Quarantined"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The loss of node {{ $labels.node }} would be noticed late.
          description: Too few other agents have reached it. Check them, and firewalls on the agent's port.
          runbook_url: docs/monitoring.md#picketnodeunwitnessed

      - alert: PicketAgentDown
        # The fencer knows of nodes that have no agent's pod, and so no target.
        expr: |
          count by (namespace, node) (up{job="picket-agent"} or picket_node_fenceable{reason!="NoBackend"})
            unless on (node) up{job="picket-agent"} == 1
            unless on (node) picket_failover_created_timestamp_seconds{phase="Quarantined"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Picket's agent on node {{ $labels.node }} cannot be scraped.
          description: Without it the node is not checked, and soon cannot be fenced.
          runbook_url: docs/monitoring.md#picketagentdown

      - alert: PicketNoPolicy
        expr: count by (namespace) (picket_fencer_leader == 1) unless on (namespace) picket_policy_ready
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: There is no FailoverPolicy.
          description: No node is failed over automatically.
          runbook_url: docs/monitoring.md#picketnopolicy

      - alert: PicketPolicyNotReady
        expr: min by (namespace, policy) (picket_policy_ready) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: FailoverPolicy {{ $labels.policy }} is not ready.
          description: Its condition Ready says what to correct.
          runbook_url: docs/monitoring.md#picketpolicynotready

      - alert: PicketPaused
        expr: |
          max by (namespace, policy) (picket_policy_paused_until_timestamp_seconds) > time()
            or max by (namespace, node) (picket_node_paused_until_timestamp_seconds) > time()
        # Longer than most maintenance takes.
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ with $labels.node }}Node {{ . }}{{ else }}FailoverPolicy {{ $labels.policy }}{{ end }}
            has been paused for six hours.
          description: No automatic failover starts until the pause ends.
          runbook_url: docs/monitoring.md#picketpaused

      - alert: PicketPolicyObserving
        expr: min by (namespace, policy) (picket_policy_enforcing) == 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: FailoverPolicy {{ $labels.policy }} only observes.
          description: Its nodes are not failed over until its mode is Enforce.
          runbook_url: docs/monitoring.md#picketpolicyobserving

  # A fenced node's volumes are sick by design, and its pods have moved.
  - name: picket-checks
    rules:
      - alert: PicketNodeLostStorage
        expr: |
          count by (namespace, node) (
            picket_agent_condition{type="MountsHealthy", status="False"}
              or picket_agent_finding{reason="AllMonitorsUnreachable"} and on (node) picket_agent_ceph_clients > 0)
            unless on (node) picket_failover_created_timestamp_seconds{phase="Quarantined"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.node }} is alive, but has lost its storage.
          description: Most of its volumes are sick, or it has Ceph clients and reaches no monitor.
          runbook_url: docs/monitoring.md#picketnodeloststorage

      - alert: PicketVolumeSick
        expr: |
          count by (namespace, node, subject) (picket_agent_finding{area="Mounts"})
            unless on (node) picket_failover_created_timestamp_seconds{phase="Quarantined"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Volume {{ $labels.subject }} is sick on node {{ $labels.node }}.
          description: >-
            The agent finds:
            {{- range printf "max by (reason) (picket_agent_finding{node=%q, subject=%q})" $labels.node $labels.subject | query }}
            {{ .Labels.reason }}.{{ end }}
          runbook_url: docs/monitoring.md#picketvolumesick

      - alert: PicketNetworkSick
        # A bad link comes and goes, so gaps of under five minutes do not count.
        expr: |
          count by (namespace, node, area) (
            max_over_time(picket_agent_finding{area!="Mounts", reason!="MonitorUnreachable"}[5m]))
            unless on (node) picket_failover_created_timestamp_seconds{phase="Quarantined"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.area }} of node {{ $labels.node }} is sick.
          description: >-
            The agent finds:
            {{- range printf "max by (reason, subject) (max_over_time(picket_agent_finding{node=%q, area=%q}[5m]))" $labels.node $labels.area | query }}
            {{ .Labels.reason }} ({{ .Labels.subject }}).{{ end }}
          runbook_url: docs/monitoring.md#picketnetworksick

      - alert: PicketMonitorUnreachable
        # One alert for a monitor that is down, and not one for each node.
        expr: count by (namespace, subject) (picket_agent_finding{reason="MonitorUnreachable"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Ceph monitor {{ $labels.subject }} cannot be reached.
          description: "Nodes that cannot reach it: {{ $value }}."
          runbook_url: docs/monitoring.md#picketmonitorunreachable

      - alert: PicketMountsUnchecked
        expr: count by (namespace, node) (picket_agent_condition{type="MountsHealthy", status="Unknown"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The agent cannot check the volumes of node {{ $labels.node }}.
          description: The condition MountsHealthy of its NodeHealth says why.
          runbook_url: docs/monitoring.md#picketmountsunchecked
