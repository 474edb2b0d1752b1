use picket_api::failover::{Phase, PodOutcome};
use serde_json::json;

use super::world::{CsiAddons, RBD, World, claim};
use crate::plan::{Action, Memory, Seen, plan};
use crate::time::{Moment, Now};

fn foreign_fence(world: &mut World, state: &str) {
    let spec = json!({"networkFenceClassName": "c", "fenceState": state, "cidrs": ["10.1.0.2/32"]});
    world.put(|s| &mut s.fences, json!({"metadata": {"name": "by-hand"}, "spec": spec}));
}

#[test]
fn a_lost_node_is_fenced_at_every_address_and_then_evacuated() {
    for crashes in [false, true] {
        let mut world = World::new(3);
        world.machine("n2").address = "10.1.0.2 fd00::2".into();
        world.run(1);
        world.crashes = crashes;
        world.lose_n2();
        world.run(10);
        assert_eq!(world.state(), (Phase::Quarantined, "NodeAway"));
        assert_eq!(world.fenced(), ["10.1.0.2/32", "fd00::2/128"]);
        assert_eq!(
            (&world.deleted[..], world.status().pods[0].outcome),
            (&[("db".to_owned(), true)][..], PodOutcome::Moved)
        );
        assert!(world.machine("n2").volumes_in_use.is_empty());
    }
}

#[test]
fn no_pod_is_touched_until_the_fence_is_confirmed() {
    for (csi_addons, reason) in
        [(CsiAddons::Absent, "FenceUnanswered"), (CsiAddons::Fails, "FenceFailed")]
    {
        let mut world = World::new(3);
        world.csi_addons = csi_addons;
        world.lose_n2();
        world.run(600);
        assert_eq!((world.state(), world.deleted.len()), ((Phase::Fencing, reason), 0));
        world.csi_addons = CsiAddons::Works;
        world.run(1);
        assert_eq!(world.status().phase, Phase::Quarantined);
    }
}

#[test]
fn a_node_whose_address_cannot_be_trusted_is_not_fenced() {
    type Fault = fn(&mut World);
    let faults: [(Fault, &str); 6] = [
        (|world| world.machine("n3").address = "10.1.0.2".into(), "AddressShared"),
        (|world| world.machine("n2").address = "10.0.0.3".into(), "AddressShared"),
        (|world| world.machine("n2").address.clear(), "NoAddress"),
        (|world| foreign_fence(world, "Unfenced"), "UnfenceLeftover"),
        (
            |world| {
                world.machine("n2").agent_runs = false;
                world.machine("n2").boot_id = "second".into();
            },
            "ReportOutOfDate",
        ),
        (
            |world| {
                world.machine("n2").agent_runs = false;
                world.run(700);
            },
            "ReportOutOfDate",
        ),
    ];
    for (fault, reason) in faults {
        let mut world = World::new(3);
        fault(&mut world);
        world.run(1);
        assert_eq!(world.condition("n2", "Fenceable"), reason);
        world.lose_n2();
        assert_eq!((world.state(), world.fenced().len()), ((Phase::Pending, reason), 0));
        world.heal("n2");
        world.run(1);
        assert_eq!(world.state(), (Phase::Aborted, "CalledOff"));
    }
}

#[test]
fn a_long_absence_does_not_age_the_report() {
    let mut world = World::new(3);
    world.lose_n2();
    world.run(700);
    assert_eq!(world.condition("n2", "Fenceable"), "AddressKnown");
}

#[test]
fn a_node_that_returns_before_anything_moved_gets_a_confirmed_unfence() {
    let mut world = World::new(3);
    world.csi_addons = CsiAddons::Absent;
    world.lose_n2();
    world.blocklist.insert("10.1.0.2/32".into());
    world.heal("n2");
    world.run(5);
    assert_eq!((world.state(), world.deleted.len()), ((Phase::Unfencing, "UnfenceUnanswered"), 0));
    world.csi_addons = CsiAddons::Works;
    world.run(1);
    assert_eq!(world.state(), (Phase::Aborted, "RolledBack"));
    assert_eq!(world.deleted, [("db".to_owned(), false)]);
    assert!(world.fenced().is_empty() && !world.is_tainted("n2"));
}

#[test]
fn once_someone_has_deleted_a_pod_there_is_no_way_back() {
    let mut world = World::new(3);
    world.csi_addons = CsiAddons::Absent;
    world.lose_n2();
    world.machine("n2").pods.clear();
    world.heal("n2");
    world.run(5);
    assert_eq!(world.status().phase, Phase::Fencing);
}

#[test]
fn a_pod_that_is_bound_late_waits_for_the_fence_of_a_new_address() {
    let mut world = World::new(3);
    world.lose_n2();
    world.add_volume("late", RBD, "rook-ceph", "ReadWriteOnce");
    world.add_pod("n2", "late", Some("Job"), json!([claim("late")]));
    (world.machine("n2").boot_id, world.machine("n2").address) =
        ("second".into(), "10.1.0.99".into());
    world.run(10);
    assert_eq!((world.state(), world.deleted.len()), ((Phase::Quarantined, "ReportOutOfDate"), 1));
    world.heal("n2");
    world.run(2);
    assert_eq!((world.fenced(), world.deleted.len()), (vec!["10.1.0.2/32", "10.1.0.99/32"], 2));
}

#[test]
fn a_fence_that_someone_flips_is_put_back() {
    let mut world = World::new(3);
    world.lose_n2();
    let mut object = json!(world.snapshot.fences.values().next());
    object["spec"]["fenceState"] = json!("Unfenced");
    world.put(|s| &mut s.fences, object);
    world.run(1);
    assert_eq!(world.fenced(), ["10.1.0.2/32"]);
}

#[test]
fn an_address_that_another_fence_needs_is_not_unfenced() {
    let mut world = World::new(3);
    world.lose_n2();
    foreign_fence(&mut world, "Fenced");
    world.heal("n2");
    world.run(60);
    assert_eq!(world.state(), (Phase::Unfencing, "AddressStillFenced"));
    world.remove(|s| &mut s.fences, "by-hand");
    world.run(1);
    assert_eq!((world.status().phase, world.fenced().len()), (Phase::Completed, 0));
}

#[test]
fn a_manual_failover_fences_a_healthy_node_and_a_second_one_joins_it() {
    let mut world = World::new(3);
    for (name, node) in [("first", "n2"), ("second", "n2"), ("typo", "n22")] {
        world.request_failover(name, node);
    }
    world.run(2);
    let reasons: Vec<_> = world
        .failovers()
        .iter()
        .map(|failover| failover.status.as_ref().unwrap().conditions[0].reason.clone())
        .collect();
    assert_eq!(reasons, ["Settling", "Joined", "NodeNotFound"]);
    assert_eq!((world.fenced(), world.deleted.len()), (vec!["10.1.0.2/32"], 1));
}

#[test]
fn an_address_stays_shared_while_the_other_node_reboots() {
    let mut world = World::new(3);
    world.machine("n3").address = "10.1.0.2".into();
    world.lose_n2();
    (world.machine("n3").boot_id, world.machine("n3").address) = ("second".into(), String::new());
    world.run(30);
    assert_eq!((world.state(), world.fenced().len()), ((Phase::Pending, "AddressShared"), 0));
}

#[test]
fn a_failing_fence_takes_up_a_corrected_secret() {
    let mut world = World::new(3);
    world.csi_addons = CsiAddons::Fails;
    world.lose_n2();
    let secret = json!({"name": "better", "namespace": "rook-ceph"});
    world.set_backend(
        json!({"namespace": "rook-ceph", "clusterID": "rook-ceph", "fenceSecret": secret}),
    );
    world.run(1);
    assert_eq!(json!(world.snapshot.fences.values().next().unwrap().spec.secret), secret);
}

#[test]
fn a_backend_that_comes_during_the_quarantine_is_fenced_too() {
    let mut world = World::new(3);
    world.configure_csi(json!([
        {"clusterID": "rook-ceph", "monitors": ["mon"]},
        {"clusterID": "far", "monitors": ["other"]},
    ]));
    world.add_class("far", RBD, "far", "far-secret");
    world.add_volume("far", RBD, "far", "ReadWriteOnce");
    world.add_pod("n2", "far", Some("StatefulSet"), json!([claim("far")]));
    let far = json!({"metadata": {"name": "far"}, "spec": {"namespace": "rook-ceph", "clusterID": "far"}});
    world.put(|s| &mut s.backends, far.clone());
    world.run(1);
    world.cut("n2");
    world.remove(|s| &mut s.backends, "far");
    world.run(12);
    assert_eq!((world.status().phase, world.deleted.len()), (Phase::Quarantined, 1));
    world.put(|s| &mut s.backends, far);
    world.run(2);
    assert_eq!((world.status().fences.len(), world.deleted.len()), (2, 2));
}

#[test]
fn a_backend_that_is_applied_again_does_not_hide_a_shared_address() {
    let mut world = World::new(3);
    world.machine("n1").address = "10.1.0.2".into();
    world.run(1);
    world.cut("n2");
    world.remove(|s| &mut s.backends, "ceph");
    world.request_failover("by-hand", "n2");
    world.run(1);
    world.machine("n1").agent_runs = false;
    world.set_backend(json!({"namespace": "rook-ceph", "clusterID": "rook-ceph"}));
    world.run(2);
    assert_eq!(world.state(), (Phase::Pending, "BackendNotReady"));
    world.machine("n1").agent_runs = true;
    world.run(1);
    assert_eq!(world.state(), (Phase::Pending, "AddressShared"));
}

#[test]
fn a_lost_nodes_report_keeps_its_address_shared_when_the_backend_is_applied_again() {
    let mut world = World::new(3);
    world.machine("n1").address = "10.1.0.2".into();
    world.run(1);
    world.cut("n1");
    world.cut("n2");
    world.remove(|s| &mut s.backends, "ceph");
    world.request_failover("by-hand", "n2");
    world.run(1);
    world.set_backend(json!({"namespace": "rook-ceph", "clusterID": "rook-ceph"}));
    world.run(2);
    assert_eq!((world.state(), world.fenced().len()), ((Phase::Pending, "AddressShared"), 0));
}

#[test]
fn a_shared_address_stays_shared_when_the_other_node_is_deleted_and_the_backend_renamed() {
    let mut world = World::new(3);
    world.machine("n1").address = "10.1.0.2".into();
    world.run(1);
    world.delete_node("n1");
    world.request_failover("by-hand", "n2");
    world.run(2);
    assert_eq!(world.state(), (Phase::Pending, "AddressShared"));
    world.remove(|s| &mut s.backends, "ceph");
    let spec = json!({"namespace": "rook-ceph", "clusterID": "rook-ceph"});
    world.put(|s| &mut s.backends, json!({"metadata": {"name": "renamed"}, "spec": spec}));
    world.run(15);
    assert_eq!(world.state(), (Phase::Pending, "AddressShared"));
}

#[test]
fn the_taint_is_put_back_only_for_a_failover_that_is_still_as_it_was_seen() {
    let mut world = World::new(3);
    world.lose_n2();
    world.machine("n2").taints = json!([]);
    world.publish_node("n2");
    let now = Now { moment: Moment::default(), wall: Default::default() };
    let actions = plan(&world.snapshot, &mut Memory::default(), now).actions;
    let taint = actions.iter().find(|action| matches!(action, Action::SetTaints { .. })).unwrap();
    assert_eq!(taint.rests_on().0, Some(&Seen::of(world.failover())));
}
