use k8s_openapi::jiff::SignedDuration;
use picket_api::failover::Override;
use picket_fencer::time::Moment;
use serde_json::json;

use super::Effect::*;
use super::*;

const START: Timestamp = Timestamp::UNIX_EPOCH;

/// At generation 2, and waiting for `reason` since `START`.
fn failover(name: &str, phase: &str, reason: &str) -> Failover {
    let time = "1970-01-01T00:00:00.000000Z";
    let via = json!({"driver": "rbd", "clusterID": "c", "secret": {"name": "s", "namespace": "s"}});
    serde_json::from_value(json!({
        "metadata": {"name": name, "uid": "u", "generation": 2},
        "spec": {"nodeName": "n"},
        "status": {
            "phase": phase,
            "objectUID": "u",
            "blockers": [{"reason": reason, "message": ""}],
            "conditions": [{
                "type": "Waiting", "status": "True", "reason": reason, "message": "",
                "lastTransitionTime": time,
            }],
            "timeline": [{"time": time, "elapsedMs": 0, "phase": phase, "reason": "", "message": ""}],
            "fences": [{
                "name": "f", "backend": "ceph", "via": via, "cidrs": ["10.0.0.1/32"], "covers": [],
                "state": "Confirmed",
            }],
        },
    }))
    .unwrap()
}

fn with_override(mut failover: Failover, is_set: bool, after: Option<i64>) -> Failover {
    failover.spec.override_ = is_set.then_some(Override::NodeIsOff);
    failover.status.as_mut().unwrap().override_after = after;
    failover
}

fn chosen(failovers: Vec<Failover>, name: Option<&str>, now: Timestamp) -> String {
    let mut inventory = Inventory::default();
    for failover in failovers {
        inventory.snapshot.failovers.put(failover, Moment::default());
    }
    let (node, failover) = ("n".to_owned(), name.map(str::to_owned));
    let wish = Release { node, failover, yes: true, even_if_alive: false };
    let name = |(it, effect): (&Failover, _)| format!("{} {effect:?}", it.name_any());
    choose(&inventory, &wish, now).map_or_else(|error| error.to_string(), name)
}

#[test]
fn a_witness_or_an_answer_shows_life_unless_it_is_another_machines() {
    let witness = ["w".to_owned()];
    for (blocker, reached_by, is_alive) in [
        ("NodeAway", &[][..], false),
        ("KubeletNotReady", &[], false),
        ("NodeAway", &witness, true),
        ("OldClient", &[], true),
        ("MachineReplaced", &witness, false),
    ] {
        let life = sign_of_life(&failover("f", "Quarantined", blocker), reached_by);
        assert_eq!(life.is_some(), is_alive, "{blocker}, {reached_by:?}");
    }
}

#[test]
fn only_one_failover_is_ever_chosen() {
    let chosen = |phases: &[&str], name| {
        let each =
            |(index, phase): (usize, &&str)| failover(&format!("f{index}"), phase, "NodeAway");
        chosen(phases.iter().enumerate().map(each).collect(), name, START)
    };
    assert_eq!(chosen(&["Completed", "Pending", "Quarantined"], None), "f2 LiftFence");
    assert!(chosen(&["Quarantined"; 2], None).ends_with("--failover: f0, f1"));
    assert_eq!(chosen(&["Quarantined"; 2], Some("f1")), "f1 LiftFence");
    assert!(chosen(&["Quarantined"], Some("f7")).contains("no running Failover f7"));
}

#[test]
fn a_failover_is_released_only_if_the_fencer_would_obey() {
    for (phase, reason, is_set, after, expected) in [
        ("Pending", "Storm", false, None, "is Pending"),
        ("Pending", "Storm", true, None, "is Pending"),
        ("Pending", "RecordsLost", false, Some(2), "f RemoveTaint"),
        ("Pending", "RecordsLost", true, None, "f RemoveTaint"),
        ("Fencing", "FenceFailed", false, None, "is Fencing"),
        ("Fencing", "FenceFailed", false, Some(2), "f LiftFenceIfStuck"),
        ("Evacuating", "ApiError", true, None, "f LiftFenceIfStuck"),
        ("Evacuating", "ApiError", true, Some(1), "released already"),
        ("Quarantined", "NodeAway", true, None, "f LiftFence"),
        ("Quarantined", "NodeAway", true, Some(1), "released already"),
        ("Unfencing", "UnfenceUnanswered", false, None, "is Unfencing"),
        ("Unfencing", "UnfenceUnanswered", true, None, "released already"),
        ("Unfencing", "UnfenceFailed", false, Some(2), "f GiveUpUnfence"),
        ("Unfencing", "UnfenceFailed", true, None, "f GiveUpUnfence"),
        ("Unfencing", "UnfenceFailed", true, Some(1), "released already"),
    ] {
        let said =
            chosen(vec![with_override(failover("f", phase, reason), is_set, after)], None, START);
        assert!(said.contains(expected), "{phase}, {reason}, {is_set}, {after:?}: {said}");
    }
}

#[test]
fn an_unfence_that_stays_unanswered_can_be_given_up() {
    let failover = with_override(failover("f", "Unfencing", "UnfenceUnanswered"), true, None);
    assert_eq!(
        chosen(vec![failover], None, START + SignedDuration::from_mins(2)),
        "f GiveUpUnfence"
    );
}

#[test]
fn an_override_from_a_backup_is_no_release() {
    let mut restored = with_override(failover("f", "Quarantined", "NodeAway"), true, Some(1));
    restored.metadata.uid = Some("another".into());
    assert_eq!(chosen(vec![restored], None, START), "f LiftFence");
}

#[test]
fn the_preview_says_what_will_happen() {
    for (effect, words, can_corrupt) in [
        (LiftFence, "unfence  10.0.0.1/32 on ceph", true),
        (LiftFenceIfStuck, "after 10 s", true),
        (GiveUpUnfence, "ceph osd blocklist range rm 10.0.0.1/32\n", false),
        (RemoveTaint, "only removes the taint", false),
    ] {
        let page = preview(&Inventory::default(), &failover("f", "Fencing", ""), effect, None);
        assert!(page.text().contains(words), "{}", page.text());
        assert_eq!(page.text().contains("CORRUPTS DATA"), can_corrupt, "{}", page.text());
    }
}
