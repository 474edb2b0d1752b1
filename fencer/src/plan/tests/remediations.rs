//! NodeHealthCheck's requests.

use picket_api::failover::{Phase, Trigger};
use picket_api::remediation::{NODE_NAME, SUCCEEDED, TIMED_OUT};
use serde_json::{Value, json};

use super::world::{CsiAddons, RBD, World, claim};
use crate::snapshot::Store;

fn request(world: &mut World, metadata: Value) {
    world.put(|s| &mut s.remediations, json!({"metadata": metadata, "spec": {}}));
}

fn for_node(node: &str) -> Value {
    json!({"name": "request", "namespace": "picket-system", "annotations": {NODE_NAME: node}})
}

fn answer(world: &World) -> Option<(&str, &str)> {
    let status = world.snapshot.remediations.values().next()?.status.as_ref()?;
    let succeeded = status.conditions.iter().find(|it| it.type_ == SUCCEEDED)?;
    Some((&succeeded.status, &succeeded.reason))
}

#[test]
fn a_request_is_good_for_one_failover() {
    let mut world = World::new(3);
    request(&mut world, json!({"name": "n2", "namespace": "picket-system"}));
    world.run(15);
    assert_eq!(world.failover().spec.trigger, Trigger::Remediation);
    assert_eq!(answer(&world), Some(("True", "FailedOver")));
    world.run(60);
    world.add_pod("n2", "db.again", Some("StatefulSet"), json!([claim("data")]));
    world.run(30);
    assert_eq!(world.state(), (Phase::Completed, "Rejoined"));
}

#[test]
fn its_deletion_lifts_no_fence() {
    let mut world = World::new(3);
    world.cut("n2");
    request(&mut world, for_node("n2"));
    world.run(15);
    world.snapshot.remediations.replace(Store::default());
    world.run(90);
    assert_eq!((world.status().phase, world.fenced()), (Phase::Quarantined, vec!["10.1.0.2/32"]));
}

#[test]
fn it_fences_nobody_from_the_minority_side() {
    let mut world = World::new(3);
    world.cut("n2");
    world.cut("n3");
    request(&mut world, for_node("n2"));
    world.run(40);
    assert_eq!((world.state(), world.fenced()), ((Phase::Pending, "Minority"), vec![]));
}

#[test]
fn it_has_not_succeeded_while_the_fence_fails() {
    let mut world = World::new(3);
    world.csi_addons = CsiAddons::Fails;
    request(&mut world, for_node("n2"));
    world.run(30);
    assert_eq!((world.status().phase, answer(&world)), (Phase::Fencing, None));
}

#[test]
fn one_that_is_deleted_during_a_pause_is_not_carried_out_after_it() {
    let mut world = World::new(3);
    world.set_policy(json!({"mode": "Enforce", "pausedUntil": "2099-01-01T00:00:00Z"}));
    request(&mut world, for_node("n2"));
    world.run(10);
    assert_eq!(world.state(), (Phase::Pending, "Paused"));
    world.snapshot.remediations.replace(Store::default());
    world.set_policy(json!({"mode": "Enforce"}));
    world.run(10);
    assert_eq!((world.status().phase, world.fenced()), (Phase::Aborted, vec![]));
}

#[test]
fn one_that_cannot_be_carried_out_fails_at_once_so_that_the_next_remediator_gets_its_turn() {
    let timed_out =
        json!({"name": "n2", "namespace": "picket-system", "annotations": {TIMED_OUT: "now"}});
    for (metadata, mode, reason) in [
        (json!({"name": "n2", "namespace": "default"}), "Enforce", "WrongNamespace"),
        (timed_out, "Enforce", "TimedOut"),
        (for_node("n9"), "Enforce", "NodeNotFound"),
        (for_node("n1"), "Enforce", "NothingMovable"),
        (for_node("n2"), "Observe", "Observed"),
    ] {
        let mut world = World::new(3);
        world.set_policy(json!({"mode": mode}));
        request(&mut world, metadata);
        world.run(10);
        assert_eq!(answer(&world), Some(("False", reason)));
        assert!(world.fenced().is_empty() && world.deleted.is_empty(), "{reason}");
    }
}

#[test]
fn it_is_not_refused_on_a_pod_list_from_before_it_was_made() {
    let mut world = World::new(3);
    request(&mut world, for_node("n1"));
    world.run(2);
    assert_eq!(answer(&world), Some(("False", "NothingMovable")));
    world.snapshot.remediations.replace(Store::default());
    world.tick();

    world.add_volume("new", RBD, "rook-ceph", "ReadWriteOnce");
    world.add_pod("n1", "new", Some("StatefulSet"), json!([claim("new")]));
    request(&mut world, for_node("n1"));
    world.run(15);
    assert_eq!(answer(&world), Some(("True", "FailedOver")));
}
