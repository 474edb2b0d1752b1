//! `UnmountThenReboot`, and the order to stop old pods.

use picket_api::failover::Phase;
use picket_api::node_health::CleanupAction::{self, Reboot, Unmount};
use picket_api::node_health::{CephClient, ClientKind};
use serde_json::json;

use super::world::{RBD, World, claim};

/// These nodes were fenced, and are back with a client that no unmount removes.
fn stuck(nodes: &[&str]) -> World {
    let mut world = World::new(5);
    let rejoin = json!({"cleanup": "UnmountThenReboot", "rebootAfter": "20s", "settleFor": "1s"});
    world.set_policy(json!({"mode": "Enforce", "rejoin": rejoin}));
    world.add_volume("other", RBD, "rook-ceph", "ReadWriteOnce");
    world.add_pod("n3", "other", Some("StatefulSet"), json!([claim("other")]));
    nodes.iter().for_each(|node| world.cut(node));
    world.run(25);
    for node in nodes {
        let client =
            CephClient { kind: ClientKind::Mapping, name: "/dev/rbd0".into(), volume: None };
        let machine = world.machine(node);
        (machine.clients.found, machine.is_privileged) = (vec![client], true);
        world.heal(node);
    }
    world.deleted.clear();
    world
}

fn order(world: &World, node: &str) -> Option<CleanupAction> {
    world.snapshot.healths.get(node).unwrap().spec.cleanup.as_ref().map(|it| it.action)
}

fn reboot(world: &mut World, node: &str) {
    let machine = world.machine(node);
    (machine.boot_id, machine.clients) = ("second".into(), Default::default());
}

#[test]
fn a_reboot_follows_an_unmount_that_fails_and_the_eviction_of_the_other_pods() {
    let mut world = stuck(&["n2"]);
    for (pod, kind) in [("web", Some("ReplicaSet")), ("daemon", Some("DaemonSet")), ("bare", None)]
    {
        world.add_pod("n2", pod, kind, json!([]));
    }
    world.denied.insert("pod/web".into());
    world.run(28);
    assert_eq!((order(&world, "n2"), world.status().reboot.is_some()), (Some(Unmount), false));
    world.run(60);
    assert_eq!((order(&world, "n2"), world.status().reboot.is_some()), (Some(Unmount), true));
    world.denied.clear();
    world.run(60);
    assert_eq!(world.deleted, [("web".to_owned(), false)]);
    assert_eq!(order(&world, "n2"), Some(Reboot));
    reboot(&mut world, "n2");
    world.run(30);
    assert_eq!(world.state(), (Phase::Completed, "Rejoined"));
}

#[test]
fn what_outlasts_a_reboot_brings_no_second_one() {
    let mut world = stuck(&["n2"]);
    world.run(50);
    assert_eq!(order(&world, "n2"), Some(Reboot));
    world.machine("n2").boot_id = "second".into();
    world.run(90);
    assert_eq!(order(&world, "n2"), Some(Unmount));
}

#[test]
fn one_node_reboots_at_a_time_however_often_the_fencer_dies() {
    let mut world = stuck(&["n2", "n3"]);
    world.run(50);
    let (first, second) =
        if order(&world, "n2") == Some(Reboot) { ("n2", "n3") } else { ("n3", "n2") };
    assert_eq!(order(&world, first), Some(Reboot));
    world.crashes = true;
    world.cut(first);
    world.run(60);
    assert_eq!(order(&world, second), Some(Unmount));
    world.crashes = false;
    reboot(&mut world, first);
    world.heal(first);
    world.run(60);
    assert_eq!(order(&world, second), Some(Reboot));
}

#[test]
fn no_reboot_while_it_could_cost_the_control_plane_or_the_agent_would_refuse() {
    let changes: [fn(&mut World); 2] = [
        |world| world.machine("n2").is_privileged = false,
        |world| {
            for node in ["n1", "n2"] {
                world.machine(node).labels = json!({"node-role.kubernetes.io/control-plane": ""});
            }
            world.machine("n1").ready = "False";
        },
    ];
    for change in changes {
        let mut world = stuck(&["n2"]);
        world.add_pod("n2", "web", Some("ReplicaSet"), json!([]));
        change(&mut world);
        world.run(60);
        assert_eq!((order(&world, "n2"), &world.deleted[..]), (Some(Unmount), &[][..]));
    }
}

#[test]
fn agents_know_beforehand_whether_to_stop_old_pods() {
    let mut world = World::new(3);
    for (mode, asks, stops) in
        [("Enforce", true, true), ("Observe", true, false), ("Enforce", false, false)]
    {
        world.set_policy(json!({"mode": mode, "rejoin": {"stopOldPods": asks}}));
        world.run(1);
        assert!(world.snapshot.healths.values().all(|it| it.spec.stop_old_pods == stops), "{mode}");
    }
}
