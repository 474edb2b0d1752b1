//! Failovers that are called off, and nodes that are lost again meanwhile.

use picket_api::failover::{FENCED_TAINT, Phase};

use super::fence_path::without_a_sidecar;
use super::world::{CsiAddons, World};

#[test]
fn what_was_never_fenced_is_not_touched() {
    type Obstacle = fn(&mut World);
    let obstacles: [Obstacle; 2] =
        [without_a_sidecar, |world| world.denied = ["CreateFence".into()].into()];
    for obstacle in obstacles {
        let mut world = World::new(3);
        obstacle(&mut world);
        let before = world.requests;
        world.lose_n2();
        assert_eq!((world.status().phase, world.is_tainted("n2")), (Phase::Fencing, true));
        world.heal("n2");
        world.run(2);
        assert_eq!(
            (world.state(), world.is_tainted("n2")),
            ((Phase::Aborted, "RolledBack"), false)
        );
        assert_eq!((world.requests, world.deleted.len()), (before, 0));
    }
}

fn rolling_back() -> World {
    let mut world = World::new(3);
    world.csi_addons = CsiAddons::Absent;
    world.lose_n2();
    world.heal("n2");
    world.run(3);
    assert_eq!(world.state(), (Phase::Unfencing, "UnfenceUnanswered"));
    world
}

#[test]
fn a_second_loss_during_a_rollback_is_fenced_first_and_at_once() {
    for csi_addons in [CsiAddons::Works, CsiAddons::CannotUnfence] {
        let mut world = rolling_back();
        world.cut("n2");
        world.run(1);
        world.csi_addons = csi_addons;
        world.run(12);
        assert_eq!(world.deleted, [("db".to_owned(), true)]);
        assert_eq!((world.fenced(), world.is_tainted("n2")), (vec!["10.1.0.2/32"], true));
        let phases: Vec<_> = world.failovers().iter().map(|it| it.phase()).collect();
        assert_eq!(phases, [Phase::Aborted, Phase::Quarantined]);

        world.csi_addons = CsiAddons::Works;
        world.heal("n2");
        world.run(75);
        assert!(world.fenced().is_empty() && !world.is_tainted("n2"));
    }
}

#[test]
fn two_rollbacks_of_one_node_do_not_wait_for_each_other() {
    let mut world = rolling_back();
    world.denied.insert("CreateFence".into());
    world.lose_n2();
    world.denied = ["SetTaints".into()].into();
    world.heal("n2");
    world.run(3);
    let phases = |world: &World| world.failovers().iter().map(|it| it.phase()).collect::<Vec<_>>();
    assert_eq!(phases(&world), [Phase::Unfencing; 2]);
    world.csi_addons = CsiAddons::Works;
    world.run(10);
    assert_eq!(world.deleted, [("db".to_owned(), false)]);
    world.denied.clear();
    world.run(10);
    assert_eq!((phases(&world), world.is_tainted("n2")), (vec![Phase::Aborted; 2], false));
}

#[test]
fn a_second_loss_during_the_unfence_of_a_rejoin_is_fenced_too() {
    let mut world = World::new(3);
    world.lose_n2();
    world.csi_addons = CsiAddons::CannotUnfence;
    world.heal("n2");
    world.run(45);
    assert_eq!(world.state(), (Phase::Unfencing, "UnfenceFailed"));
    world.add_pod("n2", "late", Some("Job"), serde_json::json!([super::world::claim("data")]));
    world.lose_n2();
    world.run(1);
    assert_eq!((world.deleted.len(), world.reason_of("n2")), (2, "NodeAway"));
}

#[test]
fn pods_that_may_not_be_restarted_do_not_keep_the_taint() {
    let mut world = rolling_back();
    world.denied.insert("pod/db".into());
    world.csi_addons = CsiAddons::Works;
    world.run(30);
    assert_eq!(world.state(), (Phase::Unfencing, "ApiError"));
    world.run(35);
    assert_eq!((world.status().phase, world.is_tainted("n2")), (Phase::Aborted, false));
    assert!(world.events.iter().any(|it| it == "PodsNotRestarted"));
}

#[test]
fn a_fence_is_handed_over_only_to_one_that_exists() {
    let mut world = World::new(3);
    world.lose_n2();
    world.denied = ["Unfence".into(), "CreateFence".into()].into();
    world.heal("n2");
    world.run(45);
    world.add_pod("n2", "late", Some("Job"), serde_json::json!([super::world::claim("data")]));
    world.lose_n2();
    world.heal("n2");
    world.run(5);
    assert_eq!((world.failovers().len(), world.fenced().len()), (2, 1));
    world.denied.clear();
    world.run(10);
    assert!(world.fenced().is_empty() && !world.is_tainted("n2"));
}

#[test]
fn nothing_moves_while_the_earlier_object_could_still_be_flipped() {
    let mut world = rolling_back();
    let flipped = world.snapshot.fences.values().next().unwrap();
    let mut unflipped = serde_json::json!(flipped);
    unflipped["spec"]["fenceState"] = "Fenced".into();
    world.denied = ["Unfence".into(), "DeleteFence".into()].into();
    world.put(|s| &mut s.fences, unflipped);
    world.csi_addons = CsiAddons::Works;
    world.lose_n2();
    world.run(10);
    assert_eq!((world.failovers()[1].phase(), world.deleted.len()), (Phase::Fencing, 0));
    world.run(70);
    assert_eq!(world.deleted, [("db".to_owned(), true)]);
}

#[test]
fn a_node_that_registers_anew_gets_witnesses_while_it_is_being_unfenced() {
    let mut world = World::new(3);
    world.lose_n2();
    world.csi_addons = CsiAddons::Absent;
    world.delete_node("n2");
    world.run(2);
    (world.machine("n2").has_node, world.machine("n2").boot_id) = (true, "second".into());
    world.heal("n2");
    world.run(50);
    assert_eq!(world.state(), (Phase::Unfencing, "UnfenceUnanswered"));
    assert_eq!(world.snapshot.healths.watching("n2").len(), 2);
}

#[test]
fn a_rollback_hands_its_fence_to_a_failover_whose_machine_has_been_replaced_since() {
    let mut world = World::new(3);
    world.csi_addons = CsiAddons::Absent;
    world.lose_n2();
    world.heal("n2");
    world.run(2);
    world.denied.insert("CreateFence".into());
    world.lose_n2();
    let machine = world.machine("n2");
    (machine.system_uuid, machine.boot_id, machine.address) =
        ("new".into(), "new".into(), "10.1.0.20".into());
    world.heal("n2");
    world.run(2);
    world.denied.clear();
    world.csi_addons = CsiAddons::Works;
    world.run(90);
    let phases = Vec::from_iter(world.failovers().iter().map(|it| it.phase()));
    assert_eq!(
        (phases, world.fenced()),
        (vec![Phase::Aborted, Phase::Quarantined], vec!["10.1.0.2/32"])
    );
}

#[test]
fn a_taint_that_lands_after_the_rollback_began_is_removed() {
    let mut world = World::new(3);
    without_a_sidecar(&mut world);
    world.denied.insert("SetTaints".into());
    world.lose_n2();
    world.heal_with_its_node_unchanged("n2");
    world.run(5);
    assert_eq!(world.state(), (Phase::Unfencing, "TaintUnanswered"));
    world.denied.clear();
    world.machine("n2").taints = serde_json::json!([{"key": FENCED_TAINT, "effect": "NoSchedule"}]);
    world.publish_node("n2");
    world.run(10);
    assert_eq!((world.state(), world.is_tainted("n2")), ((Phase::Aborted, "RolledBack"), false));
}
