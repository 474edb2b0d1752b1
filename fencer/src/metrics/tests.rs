use prometheus::TextEncoder;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::time::Moment;

fn object<T: DeserializeOwned>(metadata: Value, spec: Value, status: Value) -> T {
    serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
}

fn cluster() -> Snapshot {
    let (mut snapshot, seen) = (Snapshot::default(), Moment::default());
    for (name, until) in [("n1", " 1970-01-01T00:01:00Z"), ("n2", "tomorrow")] {
        let metadata = json!({"name": name, "annotations": {"picket.dev/paused-until": until}});
        snapshot.nodes.put(object(metadata, json!({}), json!({})), seen);
    }
    let paused = json!({"mode": "Enforce", "pausedUntil": "1970-01-01T00:02:00Z"});
    snapshot.policies.put(object(json!({"name": "a"}), paused, Value::Null), seen);
    let ready = json!({"ready": true, "nodes": 2, "fenceableNodes": 2});
    snapshot.policies.put(object(json!({"name": "b"}), json!({"mode": "Observe"}), ready), seen);

    let pod = |outcome| {
        let why = json!({"reason": "OptedOut", "message": ""});
        json!({"namespace": "default", "name": "db", "uid": "1", "outcome": outcome, "why": why})
    };
    for (name, second, phase) in
        [("a", 20, "Completed"), ("b", 10, "Completed"), ("c", 30, "Quarantined")]
    {
        let created = format!("1970-01-01T00:00:{second}Z");
        let metadata = json!({"name": name, "creationTimestamp": created});
        let status = json!({"phase": phase, "pods": [pod("Left"), pod("Moved"), pod("Left")]});
        snapshot.failovers.put(object(metadata, json!({"nodeName": "n1"}), status), seen);
    }
    snapshot
}

fn series(registry: &Registry, prefixes: &[&str]) -> Vec<String> {
    let text = TextEncoder::new().encode_to_string(&registry.gather()).unwrap();
    let is_wanted = |line: &&str| prefixes.iter().any(|prefix| line.starts_with(prefix));
    text.lines().filter(is_wanted).map(str::to_owned).collect()
}

#[test]
fn pauses_policies_and_failovers_are_shown_once() {
    let registry = Registry::new();
    let metrics = Metrics::new(&registry).unwrap();
    (0..2).for_each(|_| metrics.show(&cluster(), true));
    let prefixes =
        ["picket_failover_created", "picket_failover_pods", "picket_node", "picket_policy"];
    assert_eq!(
        series(&registry, &prefixes),
        [
            r#"picket_failover_created_timestamp_seconds{node="n1",phase="Completed"} 20"#,
            r#"picket_failover_created_timestamp_seconds{node="n1",phase="Quarantined"} 30"#,
            r#"picket_failover_pods_left{node="n1",reason="OptedOut"} 2"#,
            r#"picket_node_paused_until_timestamp_seconds{node="n1"} 60"#,
            r#"picket_node_paused_until_timestamp_seconds{node="n2"} inf"#,
            r#"picket_policy_enforcing{policy="a"} 1"#,
            r#"picket_policy_enforcing{policy="b"} 0"#,
            r#"picket_policy_paused_until_timestamp_seconds{policy="a"} 120"#,
            r#"picket_policy_ready{policy="a"} 0"#,
            r#"picket_policy_ready{policy="b"} 1"#,
        ]
    );
}

#[test]
fn a_nodes_condition_has_one_series_with_its_present_reason() {
    let registry = Registry::new();
    let metrics = Metrics::new(&registry).unwrap();
    let condition = |status, reason| json!({"type": FENCEABLE, "status": status, "reason": reason, "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"});
    for reason in ["NoReport", "a \"quoted\" one"] {
        let mut snapshot = Snapshot::default();
        for (name, conditions) in [
            ("n1", json!([condition("True", "AddressKnown"), condition("True", "AddressKnown")])),
            ("n2", json!([condition("False", reason)])),
        ] {
            let (spec, status) = (json!({"nodeUID": "1"}), json!({"conditions": conditions}));
            snapshot.healths.put(object(json!({"name": name}), spec, status), Moment::default());
        }
        metrics.show(&snapshot, true);
    }
    assert_eq!(
        series(&registry, &["picket_node", "# TYPE picket_node"]),
        [
            "# TYPE picket_node_fenceable gauge",
            r#"picket_node_fenceable{node="n1",reason="AddressKnown"} 1"#,
            r#"picket_node_fenceable{node="n2",reason="a \"quoted\" one"} 0"#,
        ]
    );
    metrics.show_idle();
    assert_eq!(series(&registry, &["picket_node"]), [""; 0]);
}

#[test]
fn an_idle_replica_neither_leads_nor_repeats_what_it_knew() {
    let registry = Registry::new();
    let metrics = Metrics::new(&registry).unwrap();
    metrics.show(&cluster(), true);
    metrics.show_idle();
    let mut gauges = series(&registry, &["picket_"]);
    gauges.retain(|line| {
        ["plan_seconds", "release_seconds", "recovery_seconds"].iter().all(|it| !line.contains(it))
    });
    assert_eq!(
        gauges,
        [
            r#"picket_blocklist_events_total{reason="EarlierEntry"} 0"#,
            r#"picket_blocklist_events_total{reason="FenceGone"} 0"#,
            r#"picket_blocklist_events_total{reason="FenceRestored"} 0"#,
            r#"picket_blocklist_events_total{reason="LateEntry"} 0"#,
            "picket_fencer_leader 0"
        ]
    );
}
