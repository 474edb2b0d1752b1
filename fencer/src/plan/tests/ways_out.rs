//! Whatever is denied, deleted or renamed, a clean node rejoins, or the cause is named and the
//! override ends the failover.

use kube::ResourceExt;
use picket_api::failover::{Phase, PodOutcome};
use serde_json::json;

use super::overrides::set_override;
use super::world::{CsiAddons, RBD, World, claim};

fn quick_to_settle() -> World {
    let mut world = World::new(3);
    world.set_policy(json!({"mode": "Enforce", "rejoin": {"settleFor": "1s"}}));
    world
}

fn reboot(world: &mut World) {
    world.machine("n2").boot_id = "second".into();
    world.heal("n2");
}

fn assert_in_service(world: &World) {
    assert!(
        world.failovers().iter().all(|it| it.phase().is_finished()),
        "{:#?}",
        world.failovers()
    );
    assert!(world.fenced().is_empty() && !world.is_tainted("n2"));
    assert!(world.snapshot.fences.values().next().is_none());
}

#[test]
fn a_pod_that_may_not_be_deleted_is_named_and_holds_up_nothing_else() {
    for (denied, is_released) in [(&["pod/db"][..], true), (&["pod/db", "pod/db/status"], false)] {
        let mut world = quick_to_settle();
        world.add_volume("free", RBD, "rook-ceph", "ReadWriteOnce");
        world.add_pod("n2", "free", Some("Job"), json!([claim("free")]));
        world.denied.extend(denied.iter().map(ToString::to_string));
        world.lose_n2();
        world.run(25);
        assert_eq!(world.state(), (Phase::Quarantined, "DeletionRefused"));
        assert!(world.failover().waiting().unwrap().message.contains("\"guard\""));
        assert_eq!((world.deleted.len(), world.status().pods[0].outcome), (1, PodOutcome::Left));
        assert_eq!(world.machine("n2").volumes_in_use.is_empty(), is_released);
        reboot(&mut world);
        world.run(15);
        assert_in_service(&world);
    }
}

#[test]
fn a_refused_pod_moves_once_that_is_allowed() {
    let mut world = World::new(3);
    world.denied.insert("pod/db".into());
    world.lose_n2();
    world.denied.clear();
    world.run(12);
    assert_eq!((world.state().1, world.status().pods[0].outcome), ("NodeAway", PodOutcome::Moved));
}

#[test]
fn a_refused_pod_is_tried_again_as_soon_as_its_returned_node_is_lost_again() {
    let mut world = World::new(3);
    world.denied.extend(["pod/db".to_owned(), "StopPods".to_owned()]);
    world.lose_n2();
    world.machine("n2").clients.incomplete = Some("so that it stays fenced".into());
    world.heal("n2");
    world.run(15);
    assert!(world.status().node_returned && world.deleted.is_empty());
    world.cut("n2");
    world.denied.remove("pod/db");
    world.run(15);
    assert!(world.snapshot.nodes.get("n2").unwrap().ready.is_some());
    assert_eq!(world.deleted, [("db".to_owned(), true)]);
}

#[test]
fn a_node_stays_fenced_while_a_removal_with_no_answer_may_land() {
    let mut world = quick_to_settle();
    world.denied.insert("pod/db".into());
    world.lose_n2();
    world.unanswered.insert("RemovePods".into());
    world.run(12);
    reboot(&mut world);
    world.run(40);
    assert_eq!((world.status().phase, world.fenced().len()), (Phase::Quarantined, 1));
    assert_eq!(world.status().blockers[0].reason, "RemovalUnanswered");
    world.run(45);
    assert_in_service(&world);
}

#[test]
fn a_removal_that_was_refused_holds_up_no_rejoin_however_long_ago() {
    let mut world = World::new(3);
    world.set_policy(json!({"mode": "Enforce", "rejoin": {"settleFor": "40s"}}));
    world.denied.insert("pod/db".into());
    world.lose_n2();
    reboot(&mut world);
    world.run(52);
    assert_in_service(&world);
}

#[test]
fn a_pod_is_not_stopped_on_a_returned_node_that_is_lost_again() {
    let mut world = World::new(3);
    world.machine("n2").lease_seconds = 120;
    world.add_volume("kept", RBD, "rook-ceph", "ReadWriteOnce");
    world.add_pod("n2", "kept", None, json!([claim("kept")]));
    world.denied.insert("StopPods".into());
    world.request_failover("by-hand", "n2");
    world.machine("n2").clients.incomplete = Some("so that it stays fenced".into());
    world.run(35);
    assert!(world.status().node_returned);
    world.cut("n2");
    world.run(7);
    world.denied.clear();
    world.run(45);
    assert_eq!(world.deleted, [("db".to_owned(), true)]);
    world.heal("n2");
    world.run(45);
    assert_eq!(world.deleted[1..], [("kept".to_owned(), false)]);
}

#[test]
fn whatever_is_denied_is_named_and_a_node_rejoins_once_it_is_allowed() {
    for (denied, phase) in [
        ("SetPolicyStatus", Phase::Pending),
        ("SetTaints", Phase::Fencing),
        ("CreateFence", Phase::Fencing),
        ("ReadNode", Phase::Evacuating),
        ("ReleaseVolumes", Phase::Evacuating),
        ("Unfence", Phase::Unfencing),
        ("DeleteFence", Phase::Unfencing),
    ] {
        let mut world = quick_to_settle();
        world.denied.insert(denied.into());
        world.lose_n2();
        if phase == Phase::Unfencing {
            reboot(&mut world);
        }
        world.run(15);
        assert_eq!(world.state(), (phase, "ApiError"), "{denied}");
        assert!(world.failover().waiting().unwrap().message.starts_with(denied));
        world.denied.clear();
        world.run(5);
        reboot(&mut world);
        world.run(15);
        assert_in_service(&world);
    }
}

#[test]
fn a_failover_that_cannot_be_stored_is_reported_by_an_event() {
    for denied in ["CreateFailover", "SetFailoverStatus"] {
        let mut world = World::new(3);
        world.denied.insert(denied.into());
        world.lose_n2();
        assert!(world.events.iter().any(|it| it == "ApiError"), "{denied}");
    }
}

#[test]
fn the_override_ends_a_failover_that_is_stuck_before_its_quarantine() {
    for denied in ["CreateFence", "SetTaints", "ReleaseVolumes"] {
        let mut world = World::new(3);
        world.cut("n2");
        world.set_policy(json!({"mode": "Enforce", "triggers": {"silence": "Never"}}));
        world.denied.insert(denied.into());
        world.request_failover("by-hand", "n2");
        world.run(5);
        set_override(&mut world, true);
        world.run(12);
        assert_in_service(&world);
    }
}

#[test]
fn an_unfence_that_is_stuck_is_given_up_only_on_an_override_of_its_own() {
    for (csi_addons, reason) in
        [(CsiAddons::Absent, "UnfenceUnanswered"), (CsiAddons::CannotUnfence, "UnfenceFailed")]
    {
        let mut world = World::new(3);
        world.lose_n2();
        world.csi_addons = csi_addons;
        set_override(&mut world, true);
        world.run(40);
        assert_eq!(world.state(), (Phase::Unfencing, reason));
        assert!(world.events.iter().any(|it| it == reason));
        set_override(&mut world, false);
        world.run(1);
        set_override(&mut world, true);
        world.run(10);
        assert_eq!(
            (world.state(), world.is_tainted("n2")),
            ((Phase::Aborted, "FenceAbandoned"), false)
        );
        assert!(world.status().conditions[0].message.ends_with("10.1.0.2/32 on ceph"));
        assert!(world.snapshot.fences.values().next().is_none());
    }
}

#[test]
fn a_taint_that_has_lost_every_record_is_reported_until_it_is_overridden() {
    let mut world = World::new(3);
    world.lose_n2();
    let (name, fence) = (world.failover().name_any(), world.failover().fences()[0].name.clone());
    world.remove(|s| &mut s.failovers, &name);
    world.remove(|s| &mut s.fences, &fence);
    reboot(&mut world);
    world.run(30);
    assert_eq!((world.state(), world.is_tainted("n2")), ((Phase::Pending, "RecordsLost"), true));
    set_override(&mut world, true);
    world.run(1);
    assert_eq!((world.status().phase, world.is_tainted("n2")), (Phase::Completed, false));
}

#[test]
fn a_node_rejoins_after_a_reinstall_that_renamed_its_backend() {
    let mut world = quick_to_settle();
    world.lose_n2();
    world.remove(|s| &mut s.backends, "ceph");
    world.remove(|s| &mut s.healths, "n2");
    reboot(&mut world);
    world.machine("n2").boot_id = "first".into();
    world.run(15);
    assert_eq!(world.state(), (Phase::Quarantined, "BackendMissing"));
    let spec = json!({"namespace": "rook-ceph", "clusterID": "rook-ceph"});
    world.put(|s| &mut s.backends, json!({"metadata": {"name": "renamed"}, "spec": spec}));
    world.run(15);
    assert_in_service(&world);
}
