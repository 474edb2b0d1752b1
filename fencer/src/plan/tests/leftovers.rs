//! Objects that this fencer did not write: other people's, a backup's, and a later release's.

use kube::ResourceExt;
use picket_api::failover::{Phase, Trigger};
use serde_json::json;

use super::world::{RBD, World, claim};
use crate::snapshot::{UNSUPPORTED, read_failover};

fn quarantined() -> World {
    let mut world = World::new(3);
    world.lose_n2();
    world
}

#[test]
fn a_foreign_unfence_is_undone_named_and_stops_pods_from_moving() {
    let mut world = quarantined();
    let spec = json!({"fenceState": "Unfenced", "cidrs": ["10.1.0.2/32"]});
    world.put(|s| &mut s.fences, json!({"metadata": {"name": "by-hand"}, "spec": spec}));
    world.add_volume("late", RBD, "rook-ceph", "ReadWriteOnce");
    world.add_pod("n2", "late", Some("Job"), json!([claim("late")]));
    world.run(1);
    assert_eq!((world.state().1, world.fenced()), ("UnfenceLeftover", vec!["10.1.0.2/32"]));
    assert!(world.failover().waiting().unwrap().message.contains("by-hand"));

    // As when csi-addons restarts, and carries it out again.
    world.blocklist.clear();
    world.run(11);
    assert_eq!((world.fenced().len(), world.deleted.len()), (1, 1));
    world.blocklist.clear();
    world.remove(|s| &mut s.fences, "by-hand");
    world.run(6);
    assert_eq!((world.fenced().len(), world.deleted.len()), (1, 2));
    assert_eq!((world.state().1, world.snapshot.fences.values().len()), ("NodeAway", 1));
}

#[test]
fn a_fence_that_was_lifted_while_it_had_no_failover_is_sent_again_before_a_pod_moves() {
    let mut world = quarantined();
    let name = world.failover().name_any();
    world.remove(|s| &mut s.failovers, &name);
    world.blocklist.clear();
    world.add_volume("late", RBD, "rook-ceph", "ReadWriteOnce");
    world.add_pod("n2", "late", Some("Job"), json!([claim("late")]));
    world.run(10);
    assert_eq!((world.fenced().len(), world.deleted.len()), (1, 2));
    assert_eq!(world.snapshot.fences.values().len(), 1);
}

#[test]
fn a_failover_from_a_backup_does_nothing_by_its_old_status() {
    for phase in [Phase::Fencing, Phase::Quarantined, Phase::Unfencing] {
        let mut world = quarantined();
        let mut backup = json!(world.failover());
        world.remove(|s| &mut s.failovers, &world.failover().name_any());
        backup["metadata"] = json!({"name": "restored"});
        (backup["spec"]["override"], backup["status"]["phase"]) =
            (json!("NodeIsOff"), json!(phase));
        world.put(|s| &mut s.failovers, backup);
        world.run(10);
        let states: Vec<_> =
            world.failovers().iter().map(|it| (it.spec.trigger, it.phase())).collect();
        assert_eq!(
            states,
            [(Trigger::Adopted, Phase::Quarantined), (Trigger::Silence, Phase::Aborted)]
        );
        assert_eq!(world.fenced(), ["10.1.0.2/32"]);
    }
}

#[test]
fn a_failover_of_a_later_release_keeps_its_fence_and_is_reported() {
    for field in ["/spec/trigger", "/status/phase"] {
        let mut world = quarantined();
        let mut later = json!(world.failover());
        *later.pointer_mut(field).unwrap() = json!("NotInventedYet");
        world.put(|s| &mut s.failovers, json!(read_failover(later).unwrap()));
        let (stored, fence) = (world.failover().clone(), world.failover().fences()[0].name.clone());
        world.remove(|s| &mut s.fences, &fence);
        world.heal("n2");
        world.run(60);
        assert_eq!(*world.failover(), stored);
        assert!(world.snapshot.fences.get(&fence).is_some() && world.is_tainted("n2"));
        assert_eq!(world.events.iter().filter(|it| *it == UNSUPPORTED).count(), 1);
    }
}
