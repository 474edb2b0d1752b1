//! Gives every metric a series, since a registry shows no metric without one.

use picket_released::{assert_kept, metrics};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::time::Moment;

const TIME: &str = "2026-01-01T00:00:00Z";

fn object<T: DeserializeOwned>(spec: Value, mut status: Value, conditions: &[&str]) -> T {
    let condition = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": TIME, "reason": "", "message": ""});
    status["conditions"] = conditions.iter().map(condition).collect();
    let annotations = json!({"picket.dev/paused-until": TIME});
    let metadata = json!({"name": "a", "creationTimestamp": TIME, "annotations": annotations});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
}

#[test]
fn no_released_metric_is_gone() {
    let (mut snapshot, seen) = (Snapshot::default(), Moment::default());
    let backend = json!({"namespace": "ceph", "clusterID": "c"});
    let policy = json!({"mode": "Enforce", "pausedUntil": TIME});
    let ready = json!({"ready": true, "nodes": 1, "fenceableNodes": 1});
    let pod = json!({"namespace": "default", "name": "db", "uid": "1", "outcome": "Left"});
    let status = json!({"phase": "Quarantined", "pods": [pod]});
    let failover: Failover = object(json!({"nodeName": "a"}), status, &["Waiting"]);
    snapshot.nodes.put(object(json!({}), json!({}), &[]), seen);
    snapshot.backends.put(object(backend, ready.clone(), &[DRILLED, EXCLUSIVE]), seen);
    snapshot.policies.put(object(policy, ready, &[]), seen);
    snapshot.healths.put(object(json!({"nodeUID": "1"}), json!({}), &[FENCEABLE, WITNESSED]), seen);
    snapshot.failovers.put(failover.clone(), seen);

    let registry = Registry::new();
    let shown = Metrics::new(&registry).unwrap();
    shown.show(&snapshot, true);
    shown.count_transition(Phase::Evacuating, &failover);
    shown.count_action(&Action::ListPods { node: "a".into() }, &Outcome::Ok);
    crate::prerequisites::gauge(&registry).unwrap().with_label_values(&[""]).set(1);
    assert_kept("metrics", "fencer", metrics(&registry));
}
