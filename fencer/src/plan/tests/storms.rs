//! Pod lists that are late while many nodes are lost.

use serde_json::json;

use super::world::{RBD, World, claim};

fn storm() -> World {
    let mut world = World::bare(7);
    world.set_policy(json!({"mode": "Enforce", "limits": {"stormWait": "60s"}}));
    for node in ["n2", "n3", "n4"] {
        world.add_volume(node, RBD, "rook-ceph", "ReadWriteOnce");
        world.add_pod(node, node, Some("Job"), json!([claim(node)]));
    }
    world.run(11);
    ["n2", "n3", "n4"].iter().for_each(|node| world.cut(node));
    world.run(15);
    assert_eq!(world.reason_of("n2"), "Storm");
    world
}

#[test]
fn a_pod_list_that_fails_does_not_start_the_wait_again() {
    let mut world = storm();
    world.denied.insert("ListPods".into());
    world.run(20);
    assert_eq!(world.reason_of("n2"), "ApiError");
    world.denied.clear();
    world.run(42);
    assert_eq!(world.fenced().len(), 3);
}

#[test]
fn another_nodes_late_list_is_not_waited_for_if_it_cannot_matter() {
    let mut world = storm();
    world.denied.insert("ListPods n4".into());
    world.run(62);
    assert_eq!(world.fenced(), ["10.1.0.2/32", "10.1.0.3/32"]);
}

#[test]
fn the_nodes_that_are_away_have_one_pod_list_a_second_between_them() {
    let mut world = World::bare(24);
    let lost = Vec::from_iter((2..=23).map(|number| format!("n{number}")));
    world.run(11);
    for node in &lost {
        world.cut(node);
        world.machine(node).ready = "Unknown";
    }
    world.run(70);
    let mut lists = std::collections::BTreeSet::new();
    for _ in 0..2 * lost.len() {
        world.run(1);
        lists.extend(world.snapshot.pods.get("n2").map(|list| list.received));
    }
    assert!((2..=3).contains(&lists.len()), "{lists:?}");
}
