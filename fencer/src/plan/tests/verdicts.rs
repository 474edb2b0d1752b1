use picket_api::failover::{Phase, Trigger};
use serde_json::json;

use super::world::{RBD, World, claim};

#[test]
fn a_healthy_cluster_costs_one_write_a_minute_for_each_object() {
    let mut world = World::new(5);
    let writes = world.writes;
    world.run(60);
    assert_eq!(world.writes - writes, 5 + 2, "the nodes, the policy and the backend");
    assert_eq!(
        (world.condition("n2", "Fenceable"), world.condition("n2", "Witnessed")),
        ("AddressKnown", "Watched")
    );
}

#[test]
fn silence_has_to_last() {
    let mut world = World::new(3);
    world.cut("n2");
    world.run(9);
    assert!(world.failovers().is_empty());
    world.run(2);
    assert_eq!(world.failover().spec.trigger, Trigger::Silence);
    assert_eq!(world.failover().spec.evidence.as_ref().unwrap().confirmed_by, ["n1", "n3"]);
}

#[test]
fn any_one_sign_of_life_saves_a_silent_node() {
    for (agent_runs, kubelet_runs) in [(true, false), (false, true)] {
        let mut world = World::new(3);
        world.cut("n2");
        (world.machine("n2").agent_runs, world.machine("n2").kubelet_runs) =
            (agent_runs, kubelet_runs);
        world.run(120);
        assert!(world.failovers().is_empty(), "agent {agent_runs}, kubelet {kubelet_runs}");
    }
}

#[test]
fn reports_from_before_the_roll_call_confirm_nothing() {
    let mut world = World::new(3);
    world.set_policy(json!({"mode": "Enforce", "triggers": {"silence": "Never"}}));
    world.lose_n2();
    world.machine("n3").agent_runs = false;
    world.set_policy(json!({"mode": "Enforce"}));
    world.run(60);
    assert!(world.failovers().is_empty());
}

#[test]
fn a_host_that_its_witnesses_reach_is_not_lost() {
    let mut world = World::new(3);
    world.cut("n2");
    (world.machine("n2").silent_since, world.machine("n2").ready) = (None, "Unknown");
    world.run(120);
    assert!(world.failovers().is_empty());
}

#[test]
fn with_no_witness_a_node_is_lost_thirty_seconds_after_ready_turns_unknown() {
    let mut world = World::new(3);
    world.machine("n1").agent_runs = false;
    world.machine("n3").agent_runs = false;
    world.cut("n2");
    world.run(45);
    world.machine("n2").ready = "Unknown";
    world.run(29);
    assert!(world.failovers().is_empty());
    world.run(3);
    assert_eq!(
        (world.failover().spec.trigger, world.status().phase),
        (Trigger::Unwitnessed, Phase::Quarantined)
    );
}

#[test]
fn when_no_lease_is_renewed_nobody_is_lost() {
    let mut world = World::new(3);
    for machine in world.machines.values_mut() {
        (machine.agent_runs, machine.kubelet_runs, machine.ready) = (false, false, "Unknown");
    }
    world.run(120);
    assert!(world.failovers().is_empty());
}

#[test]
fn a_drained_node_is_left_alone() {
    let mut world = World::new(3);
    world.cut("n3");
    world.machine("n3").ready = "Unknown";
    world.run(120);
    assert!(world.failovers().is_empty() && !world.is_tainted("n3"));
}

#[test]
fn more_suspects_than_room_are_all_held_until_one_returns() {
    let mut world = World::bare(9);
    for node in ["n2", "n4", "n6", "n8"] {
        world.add_volume(node, RBD, "rook-ceph", "ReadWriteOnce");
        world.add_pod(node, node, Some("StatefulSet"), json!([claim(node)]));
    }
    world.set_policy(
        json!({"mode": "Enforce", "triggers": {"silence": "Never"}, "limits": {"stormWait": "0s"}}),
    );
    world.run(11);
    for node in ["n2", "n4", "n6", "n8"] {
        world.cut(node);
        world.machine(node).ready = "Unknown";
    }
    world.run(60);
    let reasons: Vec<_> = world
        .failovers()
        .iter()
        .map(|failover| failover.waiting().unwrap().reason.clone())
        .collect();
    assert_eq!((reasons, world.fenced().len()), (vec!["TooManyFenced".to_owned(); 4], 0));
    world.heal("n8");
    world.run(10);
    assert_eq!((world.reason_of("n2"), world.fenced().len()), ("Stragglers", 0));
    world.run(10);
    assert_eq!(world.fenced(), ["10.1.0.2/32", "10.1.0.4/32", "10.1.0.6/32"]);
}

#[test]
fn the_minority_side_fences_nobody() {
    let mut world = World::new(9);
    let watches_n2 = |node: &&String| {
        world.snapshot.healths.get(node).unwrap().spec.peers.iter().any(|peer| peer.name == "n2")
    };
    let far_side: Vec<_> =
        world.machines.keys().filter(|node| !watches_n2(node)).cloned().collect();
    far_side.iter().for_each(|node| world.cut(node));
    world.run(60);
    assert_eq!((world.state(), world.fenced().len()), ((Phase::Pending, "Minority"), 0));
}

#[test]
fn observe_records_one_loss_once_and_touches_nothing() {
    let mut world = World::new(3);
    world.set_policy(json!({"mode": "Observe"}));
    world.lose_n2();
    world.run(120);
    assert_eq!((world.status().phase, world.status().pods.len()), (Phase::Observed, 1));
    assert!(world.fenced().is_empty() && world.deleted.is_empty() && !world.is_tainted("n2"));
}

#[test]
fn witnesses_come_from_other_zones_and_stay_while_the_node_is_suspect() {
    let mut world = World::bare(8);
    for (index, machine) in world.machines.values_mut().enumerate() {
        machine.labels = json!({"topology.kubernetes.io/zone": if index < 4 { "a" } else { "b" }});
    }
    world.run(2);
    let witnesses = |world: &World| -> Vec<String> {
        let watching = world
            .snapshot
            .healths
            .iter()
            .filter(|(_, health)| health.spec.peers.iter().any(|peer| peer.name == "n2"));
        watching.map(|(name, _)| name.to_owned()).collect()
    };
    let before = witnesses(&world);
    assert!(
        before.len() == 3 && before.iter().all(|witness| witness.as_str() > "n4"),
        "{before:?}"
    );
    world.cut("n2");
    world.run(1);
    world.machine(&before[0]).ready = "False";
    world.run(1);
    assert_eq!(witnesses(&world), before);
    world.heal("n2");
    world.run(1);
    assert!(!witnesses(&world).contains(&before[0]));
}
