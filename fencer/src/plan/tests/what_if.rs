//! Each forecast is held against what the same world then does.

use k8s_openapi::jiff::Timestamp;
use picket_api::failover::{Phase, PodOutcome, Trigger};
use serde_json::{Value, json};

use super::world::{RBD, World, claim};
use crate::plan::what_if::{Cause, Forecast, Outcome, Outlook, PodAction, outlooks, what_if};
use crate::snapshot::{Pod, PodList, Snapshot};
use crate::time::{Moment, Now};

pub fn cluster(nodes: usize, policy: Value) -> World {
    let mut world = World::bare(nodes);
    for node in (1..=nodes).map(|n| format!("n{n}")) {
        world.add_volume(&node, RBD, "rook-ceph", "ReadWriteOnce");
        world.add_pod(&node, &node, Some("StatefulSet"), json!([claim(&node)]));
    }
    world.set_policy(policy);
    world.run(11);
    world
}

fn enforcing(nodes: usize) -> World {
    cluster(nodes, json!({"mode": "Enforce"}))
}

/// As if it had just been listed.
fn listed(world: World) -> (Snapshot, Now) {
    let mut snapshot = world.snapshot;
    let moment = snapshot.leases.values().map(|it| it.unchanged_since).max().unwrap();
    for (node, machine) in world.machines {
        let decoded = machine.pods.into_iter().map(|pod| serde_json::from_value(pod).unwrap());
        let pods = decoded.filter_map(Pod::from_api).collect();
        snapshot.pods.insert(node, PodList { asked: moment, received: moment, pods });
    }
    let wall = Timestamp::from_second(1_800_000_000).unwrap() + moment.since(Moment::default());
    (snapshot, Now { moment, wall })
}

fn forecast(world: World, nodes: &[&str], cause: Cause) -> Vec<Forecast> {
    let (snapshot, now) = listed(world);
    what_if(snapshot, &Vec::from_iter(nodes.iter().map(ToString::to_string)), cause, now)
}

pub fn outlook(world: World, node: &str) -> Outlook {
    let (snapshot, now) = listed(world);
    outlooks(&snapshot, now, |name| name == node).remove(0)
}

/// Returns the forecast for the first of the nodes, once their real loss has borne it out.
fn borne_out(build: impl Fn() -> World, nodes: &[&str]) -> Forecast {
    let forecast = forecast(build(), nodes, Cause::Loss).remove(0);
    let mut world = build();
    let fenced_before = world.blocklist.clone();
    nodes.iter().for_each(|node| world.cut(node));
    world.run(50);
    nodes.iter().for_each(|node| world.machine(node).ready = "Unknown");
    world.run(45);
    let failovers = world.failovers();
    let failover = failovers.iter().find(|it| it.spec.node_name == nodes[0]);
    assert_eq!(forecast.trigger, failover.map(|it| it.spec.trigger));
    let outcome = match failover.map(|it| it.phase()) {
        None => Outcome::LeftAlone,
        Some(Phase::Pending) => {
            assert_eq!(forecast.why.reason, world.reason_of(nodes[0]));
            Outcome::Held
        }
        Some(Phase::Observed) => Outcome::Observed,
        Some(_) => {
            let fenced = Vec::from_iter(world.blocklist.difference(&fenced_before).cloned());
            let cidrs = forecast.outlook.fences.iter().flat_map(|it| &it.cidrs);
            assert_eq!(fenced, Vec::from_iter(cidrs.map(ToString::to_string)));
            let moved = forecast.outlook.movable().map(|pod| (pod.name.clone(), true));
            assert_eq!(world.deleted, Vec::from_iter(moved));
            Outcome::Fenced
        }
    };
    assert_eq!(forecast.outcome, outcome);
    forecast
}

#[test]
fn it_names_the_addresses_the_pods_that_move_and_those_that_stay() {
    let build = || {
        let mut world = enforcing(3);
        world.add_volume("own", RBD, "rook-ceph", "ReadWriteOnce");
        world.add_pod("n2", "bare", None, json!([claim("own")]));
        world
    };
    let forecast = borne_out(build, &["n2"]);
    assert_eq!((forecast.outcome, forecast.after_seconds), (Outcome::Fenced, Some(11)));
    let pods = Vec::from_iter(forecast.outlook.pods.iter().map(|it| (&*it.name, it.outcome)));
    assert_eq!(pods, [("n2", PodOutcome::Movable), ("bare", PodOutcome::Left)]);
    assert!(forecast.outlook.gaps.is_empty());
}

#[test]
fn it_names_what_would_hold_the_failover() {
    let paused = || cluster(3, json!({"mode": "Enforce", "pausedUntil": "2100-01-01T00:00:00Z"}));
    let full = || {
        let mut world = enforcing(3);
        world.lose_n2();
        world
    };
    let shared = || {
        let mut world = enforcing(3);
        world.machine("n3").address = "10.1.0.1".into();
        world.run(1);
        world
    };
    let holds: [(&dyn Fn() -> World, _); 3] =
        [(&paused, "Paused"), (&full, "TooManyFenced"), (&shared, "AddressShared")];
    for (build, reason) in holds {
        let forecast = borne_out(build, &["n1"]);
        assert_eq!((forecast.outcome, &*forecast.why.reason), (Outcome::Held, reason));
        assert_eq!(forecast.outlook.gaps[0].reason, reason);
    }
    assert_eq!(forecast(full(), &["n2"], Cause::Request)[0].outcome, Outcome::UnderWay);
    assert_eq!(forecast(paused(), &["n1"], Cause::Request)[0].outcome, Outcome::Fenced);
    assert_eq!(forecast(shared(), &["n1"], Cause::Request)[0].outcome, Outcome::Held);
}

#[test]
fn nodes_that_are_lost_together_are_a_storm() {
    assert_eq!(borne_out(|| enforcing(9), &["n1", "n2", "n3"]).why.reason, "Storm");
}

#[test]
fn with_its_witnesses_down_a_node_is_noticed_late() {
    let build = || {
        let mut world = enforcing(3);
        world.machine("n3").agent_runs = false;
        world.run(1);
        world
    };
    let forecast = borne_out(build, &["n2"]);
    assert_eq!((forecast.trigger, forecast.outcome), (Some(Trigger::Unwitnessed), Outcome::Fenced));
    assert_eq!(forecast.outlook.unwitnessed.unwrap().reason, "WitnessesDown");
    assert_eq!(forecast.outlook.reached_by, ["n1"]);
    assert_eq!(outlook(enforcing(3), "n2").unwitnessed, None);
}

#[test]
fn it_says_why_nothing_would_be_fenced() {
    let observing = || cluster(3, json!({"mode": "Observe"}));
    assert_eq!(borne_out(observing, &["n2"]).outcome, Outcome::Observed);
    assert_eq!(outlook(observing(), "n2").gaps[0].reason, "Observe");

    let unselected =
        || cluster(3, json!({"mode": "Enforce", "nodeSelector": {"matchLabels": {"a": "b"}}}));
    let labelled = || {
        let mut world = enforcing(3);
        world.machine("n1").labels = json!({"picket.dev/exclude": "true"});
        world.run(1);
        world
    };
    let cases: [(&dyn Fn() -> World, _); 4] = [
        (&unselected, "NoPolicy"),
        (&labelled, "OptedOut"),
        (&|| World::new(3), "NothingMovable"),
        (&|| enforcing(1), "Unnoticed"),
    ];
    for (build, reason) in cases {
        assert_eq!(borne_out(build, &["n1"]).why.reason, reason);
    }
    assert!(forecast(enforcing(3), &["n9"], Cause::Loss).is_empty());
}

#[test]
fn every_pod_is_foreseen_with_what_happens_to_it_and_when() {
    let build = || {
        let mut world =
            cluster(3, json!({"mode": "Enforce", "workloads": {"evictStateless": true}}));
        let toleration = |seconds: Value| json!([{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}]);
        for (name, kind, seconds) in [
            ("queue", Some("StatefulSet"), json!(300)),
            ("web", Some("ReplicaSet"), json!(300)),
            ("job", Some("Job"), json!(60)),
            ("bare", None, json!(300)),
            ("lasting", Some("ReplicaSet"), Value::Null),
            ("static", Some("Node"), Value::Null),
        ] {
            world.add_pod("n2", name, kind, json!([]));
            world.machine("n2").pods.last_mut().unwrap()["spec"]["tolerations"] =
                toleration(seconds);
        }
        world
    };
    let pods = forecast(build(), &["n2"], Cause::Loss).remove(0).outlook.all_pods;
    let said = pods
        .iter()
        .map(|it| (&*it.name, it.action, &*it.otherwise.reason, it.deleted_after_seconds));
    assert_eq!(
        Vec::from_iter(said),
        [
            ("n2", PodAction::Move, "StaysTerminating", Some(50)),
            ("web", PodAction::Evict, "ReplacedLater", Some(350)),
            ("queue", PodAction::Leave, "StaysTerminating", Some(350)),
            ("job", PodAction::Leave, "ReplacedLater", Some(110)),
            ("bare", PodAction::Leave, "NotRecreated", Some(350)),
            ("lasting", PodAction::Leave, "NeverEvicted", None),
            ("static", PodAction::Leave, "BelongsToNode", None),
        ]
    );
    let mut world = build();
    world.lose_n2();
    assert_eq!(world.deleted, [("n2".to_owned(), true), ("web".to_owned(), false)]);
}
