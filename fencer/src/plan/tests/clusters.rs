//! Nodes with more than one Ceph cluster, and clusters with many clusterIDs.

use kube::ResourceExt;
use picket_api::failover::Phase;
use picket_api::failover_policy::MOVE;
use serde_json::json;

use super::world::{RBD, World, claim};

/// n2 has a pod on each cluster, and one on both.
fn two_clusters() -> World {
    let mut world = World::new(3);
    world.add_class("far", RBD, "far", "secret");
    world.add_volume("far", RBD, "far", "ReadWriteOnce");
    world.add_volume("near", RBD, "rook-ceph", "ReadWriteOnce");
    world.add_volume("far-too", RBD, "far", "ReadWriteOnce");
    world.add_pod("n2", "far", Some("Job"), json!([claim("far")]));
    world.add_pod("n2", "both", Some("Job"), json!([claim("near"), claim("far-too")]));
    let spec = json!({"namespace": "rook-ceph", "clusterID": "far", "monitors": ["other"]});
    world.put(|s| &mut s.backends, json!({"metadata": {"name": "far"}, "spec": spec}));
    world.run(1);
    world
}

fn assert_only_the_first_clusters_pod_has_moved(world: &mut World) {
    assert_eq!(world.deleted, [("db".to_owned(), true)]);
    assert_eq!(world.machine("n2").volumes_in_use.len(), 3);
}

#[test]
fn a_cluster_that_is_down_holds_back_only_its_own_pods() {
    let mut world = two_clusters();
    world.cluster_down = Some("far");
    world.lose_n2();
    assert_eq!(world.state(), (Phase::Evacuating, "FenceFailed"));
    assert_only_the_first_clusters_pod_has_moved(&mut world);
    world.cluster_down = None;
    world.run(1);
    assert_eq!((world.status().phase, world.deleted.len()), (Phase::Quarantined, 3));
}

#[test]
fn a_backend_that_is_not_ready_holds_back_only_its_own_pods() {
    let mut world = two_clusters();
    world.remove(|s| &mut s.storage_classes, "far");
    world.run(1);
    assert_eq!(world.condition("n2", "Fenceable"), "BackendNotReady");
    world.lose_n2();
    assert_only_the_first_clusters_pod_has_moved(&mut world);
    world.add_class("far", RBD, "far", "secret");
    world.run(1);
    assert_eq!(world.deleted.len(), 3);
}

#[test]
fn a_cluster_that_becomes_ready_is_fenced_while_the_other_still_fails() {
    let mut world = two_clusters();
    world.remove(|s| &mut s.storage_classes, "far");
    world.cluster_down = Some("rook-ceph");
    world.lose_n2();
    assert_eq!((world.state(), world.deleted.len()), ((Phase::Fencing, "FenceFailed"), 0));
    world.add_class("far", RBD, "far", "secret");
    world.run(2);
    assert_eq!(world.deleted, [("far".to_owned(), true)]);
}

#[test]
fn so_it_is_for_an_annotated_pod_with_no_ceph_volume() {
    let mut world = two_clusters();
    world.machine("n2").pods.truncate(1);
    world.add_pod("n2", "queue", Some("StatefulSet"), json!([]));
    world.machine("n2").pods[1]["metadata"]["annotations"][MOVE] = json!("true");
    world.machine("n2").volumes_in_use.truncate(1);
    world.remove(|s| &mut s.storage_classes, "far");
    world.cluster_down = Some("rook-ceph");
    world.lose_n2();
    world.add_class("far", RBD, "far", "secret");
    world.run(25);
    assert_eq!(world.deleted, [("queue".to_owned(), true)]);
}

#[test]
fn an_adopted_fence_that_fails_does_not_keep_another_cluster_from_being_fenced() {
    let mut world = two_clusters();
    world.remove(|s| &mut s.storage_classes, "far");
    world.cluster_down = Some("rook-ceph");
    world.lose_n2();
    let name = world.failover().name_any();
    world.remove(|s| &mut s.failovers, &name);
    world.run(10);
    assert_eq!(world.state(), (Phase::Quarantined, "FenceFailed"));
    world.add_class("far", RBD, "far", "secret");
    world.run(2);
    assert_eq!(world.deleted, [("far".to_owned(), true)]);
}

#[test]
fn a_pod_that_could_come_straight_back_is_stopped_only_behind_its_fence() {
    let mut world = two_clusters();
    world.machine("n2").pods[1]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    world.machine("n2").pods[1]["metadata"]["annotations"] = json!({"picket.dev/exclude": "true"});
    world.machine("n2").pods.truncate(2);
    world.machine("n2").volumes_in_use.truncate(2);
    world.cluster_down = Some("far");
    world.machine("n2").clients.incomplete = Some("so that it stays fenced".into());
    world.request_failover("by-hand", "n2");
    world.run(15);
    assert!(world.status().node_returned);
    assert_eq!(world.deleted, [("db".to_owned(), true)]);
    world.cluster_down = None;
    world.run(2);
    assert_eq!(world.deleted[1..], [("far".to_owned(), false)]);
}

#[test]
fn an_overridden_failover_that_one_cluster_cannot_lift_holds_no_pod_of_another() {
    let mut world = two_clusters();
    world.cluster_down = Some("far");
    world.denied.insert("SetTaints".into());
    world.lose_n2();
    super::overrides::set_override(&mut world, true);
    world.run(12);
    assert_eq!((world.failovers()[0].phase(), world.deleted.len()), (Phase::Unfencing, 0));
    world.denied.clear();
    world.run(60);
    assert_eq!(world.deleted, [("db".to_owned(), true)]);
}

#[test]
fn a_fence_that_would_free_no_pod_is_not_worth_making() {
    let mut world = two_clusters();
    world.machine("n2").pods.remove(0);
    world.remove(|s| &mut s.storage_classes, "far");
    world.lose_n2();
    assert_eq!((world.state(), world.fenced().len()), ((Phase::Pending, "BackendNotReady"), 0));
}

#[test]
fn a_backend_says_beforehand_that_its_cluster_ids_would_not_fit() {
    for (tenants, reason) in [(1200, "AddressKnown"), (1600, "BackendNotReady")] {
        let mut world = World::new(3);
        let ids = (0..tenants).map(|n| format!("{n:032}")).chain(["rook-ceph".to_owned()]);
        world.configure_csi(
            ids.map(|id| json!({"clusterID": id, "monitors": ["10.1.0.250:6789"]})).collect(),
        );
        world.request_failover("by-hand", "n2");
        world.run(1);
        assert_eq!(world.condition("n2", "Fenceable"), reason);
        let backend = world.snapshot.backends.get("ceph").unwrap().status.as_ref().unwrap();
        assert_eq!(backend.conditions[0].reason == "TooManyClusterIDs", world.deleted.is_empty());
        for object in world.snapshot.fences.values() {
            let annotations = object.metadata.annotations.iter().flatten();
            assert!(
                annotations.map(|(key, value)| key.len() + value.len()).sum::<usize>() < 256 << 10
            );
        }
    }
}
