//! Which `spec.override` counts.

use picket_api::failover::{OVERRIDE_IGNORED, Phase};
use serde_json::json;

use super::world::{CsiAddons, World, claim};

/// Edits the one failover's spec, as the API server would store that.
pub fn set_override(world: &mut World, is_set: bool) {
    let mut failover = json!(world.failover());
    failover["spec"]["override"] = json!(is_set.then_some("NodeIsOff"));
    failover["metadata"]["generation"] = json!(world.failover().metadata.generation.unwrap() + 1);
    world.put(|s| &mut s.failovers, failover);
}

fn is_ignored(world: &World) -> bool {
    world.status().conditions.iter().any(|it| it.type_ == OVERRIDE_IGNORED)
}

fn assert_only_a_new_override_counts(mut world: World) {
    world.run(60);
    assert_eq!((world.status().phase, world.fenced().len()), (Phase::Quarantined, 1));
    assert!(is_ignored(&world) && world.events.iter().any(|it| it == OVERRIDE_IGNORED));
    set_override(&mut world, false);
    world.run(1);
    set_override(&mut world, true);
    world.run(1);
    assert_eq!((world.status().phase, world.fenced().len()), (Phase::Completed, 0));
    assert!(!is_ignored(&world) && !world.is_tainted("n2"));
}

#[test]
fn an_override_that_is_added_in_the_quarantine_stands_in_for_the_proof() {
    let mut world = World::new(3);
    world.lose_n2();
    set_override(&mut world, true);
    world.run(1);
    assert_eq!((world.state(), world.fenced().len()), ((Phase::Completed, "Released"), 0));
}

#[test]
fn an_override_that_came_with_the_object_does_not_count() {
    let mut world = World::new(3);
    world.cut("n2");
    let spec = json!({"nodeName": "n2", "override": "NodeIsOff"});
    world.put(|s| &mut s.failovers, json!({"metadata": {"name": "from-git"}, "spec": spec}));
    assert_only_a_new_override_counts(world);
}

#[test]
fn an_override_that_is_added_before_the_fence_is_requested_does_not_count() {
    let mut world = World::new(3);
    world.set_policy(json!({"mode": "Enforce", "pausedUntil": "2099-01-01T00:00:00Z"}));
    world.lose_n2();
    assert_eq!(world.state(), (Phase::Pending, "Paused"));
    set_override(&mut world, true);
    world.run(1);
    world.set_policy(json!({"mode": "Enforce"}));
    assert_only_a_new_override_counts(world);
}

#[test]
fn an_override_that_the_out_of_service_taint_holds_up_says_so() {
    let mut world = World::new(3);
    world.csi_addons = CsiAddons::Absent;
    world.machine("n2").taints =
        json!([{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]);
    world.publish_node("n2");
    world.lose_n2();
    set_override(&mut world, true);
    world.run(15);
    assert_eq!(world.state(), (Phase::Fencing, "OutOfService"));
}

#[test]
fn a_spent_override_does_not_hide_the_next_loss() {
    let mut world = World::new(3);
    world.lose_n2();
    world.heal("n2");
    world.denied.insert("DeleteFence".into());
    set_override(&mut world, true);
    world.run(5);
    assert_eq!((world.status().phase, world.fenced().len()), (Phase::Unfencing, 0));
    world.add_pod("n2", "late", Some("Job"), json!([claim("data")]));
    world.lose_n2();
    assert_eq!(world.failovers().len(), 2);
}
