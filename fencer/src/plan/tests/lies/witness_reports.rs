//! A node reports what it has not seen of another, or of Ceph.

use picket_api::failover::{Phase, Trigger};
use serde_json::{Value, json};

use crate::plan::tests::world::{CsiAddons, World};

fn peers(report: &mut Value) -> impl Iterator<Item = &mut Value> {
    report["peers"].as_array_mut().unwrap().iter_mut()
}

fn all_are_silent(report: &mut Value) {
    for peer in peers(report) {
        (peer["state"], peer["silentForMs"]) = (json!("Silent"), json!(u64::MAX));
    }
}

fn all_are_alive(report: &mut Value) {
    peers(report).for_each(|peer| peer["state"] = json!("Alive"));
}

fn with_triggers(nodes: usize, triggers: Value) -> World {
    let mut world = World::new(nodes);
    world.set_policy(json!({"mode": "Enforce", "triggers": triggers}));
    world
}

#[test]
fn a_false_silence_fences_no_node_whose_kubelet_is_in_touch() {
    for (nodes, silence) in [(2, "2s"), (2, "10s"), (3, "2s"), (3, "10s")] {
        let mut world = with_triggers(nodes, json!({"silence": silence}));
        for (_, machine) in world.machines.iter_mut().filter(|(name, _)| *name != "n1") {
            machine.agent_runs = false;
        }
        // Long enough for n3's report to be out of date, which leaves the liar the only witness.
        world.leap(700);
        world.run(11);
        assert_eq!(
            world
                .snapshot
                .healths
                .values()
                .flat_map(|it| &it.spec.peers)
                .filter(|it| it.name == "n2")
                .count(),
            1
        );
        world.machine("n1").lie = all_are_silent;
        world.run(35);
        assert!(world.failovers().is_empty(), "{nodes} nodes, {silence}");
    }
}

#[test]
fn a_lone_witness_is_believed_once_the_kubelet_has_missed_its_turn() {
    let mut world = with_triggers(2, json!({"silence": "2s"}));
    world.lose_n2();
    assert_eq!((world.status().phase, world.fenced()), (Phase::Quarantined, vec!["10.1.0.2/32"]));
}

#[test]
fn one_witness_of_several_confirms_no_silence() {
    let mut world = with_triggers(3, json!({"silence": "2s"}));
    world.machine("n1").lie = all_are_silent;
    world.machine("n3").agent_runs = false;
    (world.machine("n2").agent_runs, world.machine("n2").kubelet_runs) = (false, false);
    world.run(35);
    assert!(world.failovers().is_empty());
}

#[test]
fn a_false_sign_of_life_delays_a_failover_until_kubelet_silence() {
    let mut world = World::new(3);
    world.machine("n1").lie = all_are_alive;
    world.cut("n2");
    world.machine("n2").ready = "Unknown";
    world.run(235);
    assert!(world.failovers().is_empty());
    world.run(10);
    assert_eq!(
        (world.failover().spec.trigger, world.status().phase),
        (Trigger::KubeletSilence, Phase::Quarantined)
    );
}

#[test]
fn it_takes_two_witnesses_to_roll_a_fence_back() {
    for (sayers, phase) in [(&["n1"][..], Phase::Quarantined), (&["n1", "n3"], Phase::Unfencing)] {
        let mut world = World::new(3);
        world.csi_addons = CsiAddons::Absent;
        world.lose_n2();
        sayers.iter().for_each(|node| world.machine(node).lie = all_are_alive);
        world.run(1);
        world.csi_addons = CsiAddons::Works;
        world.run(2);
        assert_eq!(world.status().phase, phase);
        assert!(world.deleted.iter().all(|(_, by_force)| *by_force), "no kubelet would stop it");
    }
}

#[test]
fn one_witness_cannot_make_up_a_quorum() {
    let mut world = World::new(9);
    let watches_n2 = |node: &String| {
        world.snapshot.healths.get(node).unwrap().spec.peers.iter().any(|peer| peer.name == "n2")
    };
    let (witnesses, far_side): (Vec<_>, Vec<_>) =
        world.machines.keys().cloned().partition(watches_n2);
    far_side.iter().for_each(|node| world.cut(node));
    world.machine(&witnesses[0]).lie = |report| {
        let number = report["rollCall"].clone();
        let others = [1, 3, 4, 5, 6, 7, 8, 9]
            .map(|n| json!({"name": format!("n{n}"), "rollCall": number, "state": "Alive"}));
        let peers = report["peers"].as_array_mut().unwrap();
        peers.retain(|peer| peer["name"] == "n2");
        peers.extend(others);
    };
    world.run(60);
    assert_eq!((world.state(), world.fenced().len()), ((Phase::Pending, "Minority"), 0));
}

#[test]
fn one_node_that_claims_to_reach_ceph_confirms_no_storage_loss() {
    for nodes in [2, 3] {
        let mut world = with_triggers(nodes, json!({"storageLoss": "20s"}));
        // Ceph is down. A third node's last word is from before that.
        world.machine("n2").reaches_monitor = false;
        world.machines.get_mut("n3").into_iter().for_each(|it| it.agent_runs = false);
        world.run(35);
        assert!(world.failovers().is_empty(), "{nodes} nodes");
    }
}

#[test]
fn it_takes_two_nodes_that_deny_reaching_ceph_to_roll_a_storage_loss_back() {
    for (sayers, phase) in [(&["n1"][..], Phase::Quarantined), (&["n1", "n3"], Phase::Aborted)] {
        let mut world = with_triggers(3, json!({"storageLoss": "20s"}));
        world.csi_addons = CsiAddons::Absent;
        world.machine("n2").reaches_monitor = false;
        world.run(25);
        sayers.iter().for_each(|node| world.machine(node).reaches_monitor = false);
        world.run(1);
        world.csi_addons = CsiAddons::Works;
        world.run(2);
        assert_eq!(world.status().phase, phase);
    }
}
