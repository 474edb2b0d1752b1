use serde_json::json;

use super::world::{CsiAddons, RBD, World};

fn condition<'w>(world: &'w World, type_: &str) -> (&'w str, &'w str) {
    let status = world.snapshot.backends.get("ceph").unwrap().status.as_ref().unwrap();
    let found = status.conditions.iter().find(|condition| condition.type_ == type_).unwrap();
    (&found.status, &found.reason)
}

fn is_tidy(world: &World) -> bool {
    world.fenced().is_empty() && world.snapshot.fences.values().next().is_none()
}

#[test]
fn a_drill_runs_at_first_and_daily_and_leaves_nothing() {
    let mut world = World::new(3);
    assert!(condition(&world, "Drilled") == ("True", "Passed") && is_tidy(&world));
    world.csi_addons = CsiAddons::Absent;
    world.leap(24 * 3600 - 60);
    world.run(60);
    assert_eq!(condition(&world, "Drilled"), ("True", "Passed"));
    world.run(30);
    assert_eq!(condition(&world, "Drilled"), ("False", "FenceUnanswered"));
    world.csi_addons = CsiAddons::Works;
    world.run(1);
    assert!(condition(&world, "Drilled") == ("True", "Passed") && is_tidy(&world));
}

#[test]
fn a_bad_secret_is_named_and_a_corrected_one_lifts_what_it_left() {
    for (csi_addons, reason, left) in
        [(CsiAddons::Fails, "FenceFailed", 0), (CsiAddons::CannotUnfence, "CannotUnfence", 1)]
    {
        let mut world = World::bare(3);
        world.csi_addons = csi_addons;
        world.run(2);
        assert_eq!((condition(&world, "Drilled"), world.fenced().len()), (("False", reason), left));
        let secret = json!({"name": "better", "namespace": "rook-ceph"});
        world.set_backend(
            json!({"namespace": "rook-ceph", "clusterID": "rook-ceph", "fenceSecret": secret}),
        );
        world.csi_addons = CsiAddons::Works;
        world.run(2);
        assert!(condition(&world, "Drilled") == ("True", "Passed") && is_tidy(&world));
    }
}

#[test]
fn a_drill_spares_an_address_that_a_node_uses() {
    let drilled = |world: &World| {
        let status = world.snapshot.backends.get("ceph").unwrap().status.as_ref().unwrap();
        status.drill.as_ref().unwrap().cidr.clone()
    };
    let mut world = World::new(3);
    let usual = drilled(&world);
    world.machine("n3").address = usual.trim_end_matches("/32").into();
    world.run(1);
    world.leap(24 * 3600);
    world.run(2);
    assert_ne!(drilled(&world), usual);
}

#[test]
fn a_drill_that_is_turned_off_half_way_is_wound_up() {
    let mut world = World::bare(3);
    world.csi_addons = CsiAddons::Absent;
    world.run(1);
    assert!(!is_tidy(&world));
    world.set_backend(
        json!({"namespace": "rook-ceph", "clusterID": "rook-ceph", "drillEvery": "Never"}),
    );
    world.csi_addons = CsiAddons::Works;
    world.run(2);
    assert!(condition(&world, "Drilled") == ("False", "Off") && is_tidy(&world));
}

#[test]
fn ceph_csi_could_unfence_only_with_both_a_class_and_its_flag() {
    let mut world = World::new(3);
    world.snapshot.fence_classes.replace(Default::default());
    let add_class = |world: &mut World, name: &str, driver: &str| {
        world.put(
            |s| &mut s.fence_classes,
            json!({"metadata": {"name": name}, "spec": {"provisioner": driver}}),
        );
        world.run(1);
    };
    add_class(&mut world, "other", "other.rbd.csi.ceph.com");
    assert_eq!(condition(&world, "Exclusive"), ("True", "NoFenceClass"));
    add_class(&mut world, "ours", RBD);
    assert_eq!(condition(&world, "Exclusive"), ("True", "CephCsiFencingOff"));
    world.fencing_flag = Some("plugin".into());
    world.run(11);
    assert_eq!(condition(&world, "Exclusive"), ("True", "NoNodeOutOfService"));
    world.machine("n2").taints =
        json!([{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]);
    world.run(5);
    assert_eq!(condition(&world, "Exclusive"), ("False", "CephCsiCouldUnfence"));
    world.machine("n2").taints.as_array_mut().unwrap().remove(0);
    world.run(1);
    assert_eq!(condition(&world, "Exclusive").0, "False", "the entry may still be ceph-csi's");
}
