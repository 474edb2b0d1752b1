use picket_api::ceph_backend::CephBackendStatus;
use serde_json::json;

use super::world::{CEPHFS, RBD, World};

fn status(world: &mut World) -> CephBackendStatus {
    world.run(1);
    world.snapshot.backends.get("ceph").unwrap().status.clone().unwrap()
}

fn reason(world: &mut World) -> String {
    let status = status(world);
    assert!(
        !status.ready
            && !world.snapshot.policies.get("default").unwrap().status.as_ref().unwrap().ready
    );
    status.conditions[0].reason.clone()
}

#[test]
fn a_namespace_and_a_cluster_id_are_enough() {
    let mut world = World::bare(1);
    world.configure_csi(json!([
        {"clusterID": "rook-ceph", "monitors": ["10.1.0.250:6789", "[FD00::1]:3300"]},
        {"clusterID": "subvolume-group", "monitors": ["10.1.0.250:6789", "mon-c"]},
        {"clusterID": "same-host", "monitors": ["10.1.0.250:6790"]},
        {"clusterID": "blank", "monitors": null},
    ]));
    let status = status(&mut world);
    assert!(status.ready);
    assert_eq!(status.monitors, ["10.1.0.250:6789", "[fd00::1]:3300", "mon-c"]);
    assert_eq!(status.cluster_ids, ["rook-ceph", "subvolume-group"]);
    assert_eq!(status.drivers, [CEPHFS, RBD]);
    let via = status.fence_via.unwrap();
    assert_eq!((via.driver.as_str(), via.secret.name.as_str()), (RBD, "rbd-secret"));
}

#[test]
fn older_rooks_config_map_is_read_too() {
    let mut world = World::bare(1);
    world.configure_csi(json!([]));
    let clusters = json!([{"clusterID": "rook-ceph", "monitors": ["old:6789"]}]).to_string();
    let metadata = json!({"name": "rook-ceph-csi-config", "namespace": "rook-ceph"});
    world.put(
        |s| &mut s.csi_configs[1],
        json!({"metadata": metadata, "data": {"csi-cluster-config-json": clusters}}),
    );
    assert_eq!(status(&mut world).monitors, ["old:6789"]);
}

#[test]
fn overrides_need_no_config_map_and_no_storage_class() {
    let mut world = World::bare(1);
    world.set_backend(json!({
        "namespace": "elsewhere", "clusterID": "x", "monitors": ["mon"], "siblingClusterIDs": ["y"],
        "drivers": ["cephfs.csi.ceph.com", "rbd.csi.ceph.com"], "fenceSecret": {"name": "s", "namespace": "n"},
    }));
    let status = status(&mut world);
    assert_eq!(
        (status.cluster_ids, status.fence_via.unwrap().driver),
        (vec!["x".into(), "y".into()], "rbd.csi.ceph.com".into())
    );
}

#[test]
fn each_gap_has_its_own_reason() {
    let mut world = World::bare(1);
    world.set_backend(json!({"namespace": "typo", "clusterID": "rook-ceph"}));
    assert_eq!(reason(&mut world), "ConfigNotFound");
    world.set_backend(json!({"namespace": "rook-ceph", "clusterID": "new"}));
    assert_eq!(reason(&mut world), "ClusterNotFound");
    world.configure_csi(json!({"not": "a list"}));
    assert_eq!(reason(&mut world), "ConfigInvalid");
    world.configure_csi(json!([{"clusterID": "new", "monitors": ["mon:port"]}]));
    assert_eq!(reason(&mut world), "InvalidMonitor");
    world.configure_csi(json!([{"clusterID": "new", "monitors": []}]));
    assert_eq!(reason(&mut world), "NoMonitors");
    world.configure_csi(json!([{"clusterID": "new", "monitors": ["mon"]}]));
    assert_eq!(reason(&mut world), "NoDriver");
    world.add_class("one", "one.rbd.csi.ceph.com", "new", "${pvc.name}");
    assert_eq!(reason(&mut world), "NoFenceSecret");
    world.add_class("two", "two.rbd.csi.ceph.com", "new", "secret");
    assert_eq!(reason(&mut world), "AmbiguousDrivers");
    world.add_class("ours", RBD, "new", "secret");
    world.snapshot.fences.mark_unserved();
    assert_eq!(reason(&mut world), "CsiAddonsMissing");
}

#[test]
fn a_broken_config_map_does_not_wipe_the_agents_orders() {
    let mut world = World::new(3);
    world.configure_csi(json!("broken"));
    world.run(1);
    assert_eq!(
        world.snapshot.healths.get("n2").unwrap().spec.backends[0].monitors,
        ["10.1.0.250:6789"]
    );
    assert_eq!(world.condition("n2", "Fenceable"), "BackendNotReady");
}

#[test]
fn a_fence_class_gives_the_route_only_if_it_is_for_this_cluster() {
    for (cluster_id, secret) in [("rook-ceph", Some("of-class")), ("another", None)] {
        let mut world = World::new(3);
        let parameters = json!({
            "clusterID": cluster_id,
            "csiaddons.openshift.io/networkfence-secret-name": "of-class",
            "csiaddons.openshift.io/networkfence-secret-namespace": "rook-ceph",
        });
        let spec = json!({"provisioner": RBD, "parameters": parameters});
        world.put(|s| &mut s.fence_classes, json!({"metadata": {"name": "c"}, "spec": spec}));
        world.set_backend(json!({"namespace": "rook-ceph", "clusterID": "rook-ceph", "networkFenceClassName": "c"}));
        world.lose_n2();
        let fence = world.snapshot.fences.values().next();
        assert_eq!(fence.map(|fence| fence.spec.secret["name"].as_str()), secret);
    }
}

#[test]
fn the_field_that_is_wrong_is_the_one_that_is_named() {
    for (field, value, is_ready, reason) in [
        ("drivers", json!(["rbd.csi.ceph.com"]), false, "UnknownDriver"),
        ("drivers", json!([CEPHFS]), true, "DriverLeftOut"),
        ("drivers", json!([CEPHFS, "rbd.csi.ceph.com"]), true, "DriverLeftOut"),
        ("configMap", json!("other"), false, "NamedConfigNotFound"),
        ("nodeSelector", json!({"matchLabels": {"a": "b"}}), false, "NoNodes"),
    ] {
        let mut world = World::bare(1);
        world
            .set_backend(json!({"namespace": "rook-ceph", "clusterID": "rook-ceph", field: value}));
        let status = status(&mut world);
        let ready = &status.conditions[0];
        assert_eq!((status.ready, ready.reason.as_str()), (is_ready, reason));
        assert!(ready.message.contains(&format!("spec.{field}")), "{}", ready.message);
    }
}
