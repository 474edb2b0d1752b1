//! The annotation `picket.dev/move`, and the policy's `ignoreDrivers`.

use picket_api::failover::{Phase, PodOutcome};
use picket_api::failover_policy::{EXCLUDE, MOVE};
use serde_json::{Value, json};

use super::world::{CEPHFS, RBD, World, claim};

fn pod<'w>(world: &'w mut World, name: &str) -> &'w mut Value {
    world.machine("n2").pods.iter_mut().find(|pod| pod["metadata"]["name"] == name).unwrap()
}

fn annotate(world: &mut World, name: &str, value: &str) {
    pod(world, name)["metadata"]["annotations"][MOVE] = json!(value);
}

/// `Moved`, the reason for which it stays, or nothing if it is not on record.
fn fate<'w>(world: &'w World, name: &str) -> &'w str {
    match world.status().pods.iter().find(|record| record.name == name) {
        Some(record) if record.outcome == PodOutcome::Moved => "Moved",
        record => record.map_or("", |it| it.why.as_ref().map_or("Movable", |why| &why.reason)),
    }
}

fn with_volumes() -> World {
    let mut world = World::new(3);
    world.add_volume("files", CEPHFS, "rook-ceph", "ReadWriteMany");
    world.add_volume("smb", "smb.csi.k8s.io", "", "ReadWriteMany");
    world.add_volume("ebs", "ebs.csi.aws.com", "", "ReadWriteOnce");
    world.add_volume("far", RBD, "unfenced", "ReadWriteOnce");
    let spec = json!({
        "nfs": {"server": "s", "path": "/"}, "accessModes": ["ReadWriteMany"],
        "capacity": {"storage": "1"}, "claimRef": {"namespace": "default", "name": "nfs"},
    });
    let volume = json!({"metadata": {"name": "nfs"}, "spec": spec, "status": {"phase": "Bound"}});
    world.put(|s| &mut s.volumes, volume);
    world
}

#[test]
fn only_volumes_that_are_surely_not_cephs_can_be_said_not_to_matter() {
    let mut world = with_volumes();
    let workloads = json!({"ignoreDrivers": ["NFS", "smb.csi.k8s.io", RBD]});
    world.set_policy(json!({"mode": "Enforce", "workloads": workloads}));
    let inline = |driver| json!({"name": "i", "csi": {"driver": driver}});
    let pods = [
        ("by-kind", claim("nfs"), None, "Moved"),
        ("by-driver", claim("smb"), None, "Moved"),
        ("inline-kind", json!({"name": "i", "nfs": {}}), None, "Moved"),
        ("inline-driver", inline("smb.csi.k8s.io"), None, "Moved"),
        ("unlisted", inline("other"), None, "OtherDriver"),
        ("annotated", inline("other"), Some(" True"), "Moved"),
        ("declined", inline("other"), Some("false"), "OtherDriver"),
        ("misspelt", inline("other"), Some("yes"), "InvalidAnnotation"),
        ("needless", claim("smb"), Some("yes"), "Moved"),
        ("other-ceph", claim("far"), Some("true"), "UnfencedCluster"),
        ("inline-ceph", inline(CEPHFS), Some("true"), "OtherDriver"),
        ("unbound", claim("missing"), Some("true"), "UnknownVolume"),
    ];
    for (name, volume, annotation, _) in &pods {
        world.add_pod("n2", name, Some("ReplicaSet"), json!([claim("files"), volume]));
        annotation.iter().for_each(|value| annotate(&mut world, name, value));
    }
    world.lose_n2();
    for (name, _, _, expected) in pods {
        assert_eq!(fate(&world, name), expected, "{name}");
    }
    assert!(!world.events.contains(&"AttachmentHeld".to_owned()));
}

#[test]
fn the_annotation_works_during_the_incident_and_another_drivers_attachment_is_named_and_kept() {
    let mut world = with_volumes();
    pod(&mut world, "db")["metadata"]["ownerReferences"] = json!([]);
    world.add_pod("n2", "mixed", Some("StatefulSet"), json!([claim("files"), claim("ebs")]));
    world.lose_n2();
    assert!(world.failovers().is_empty());
    annotate(&mut world, "mixed", "true");
    world.run(12);
    assert_eq!(world.deleted, [("mixed".to_owned(), true)]);
    let held = world.status().timeline.iter().filter(|entry| entry.reason == "AttachmentHeld");
    let [held] = Vec::from_iter(held)[..] else { panic!("{:?}", world.status().timeline) };
    assert!(held.message.starts_with("pod default/mixed: ebs of ebs.csi.aws.com stays attached"));
    assert!(world.machine("n2").volumes_in_use.iter().any(|it| it.ends_with("^ebs")));
}

#[test]
fn pods_with_no_ceph_volume_move_one_by_one_as_they_are_annotated() {
    let mut world = with_volumes();
    let created = json!(world.wall());
    for (name, kind) in
        [("q.0", "StatefulSet"), ("q.1", "StatefulSet"), ("d", "DaemonSet"), ("x", "Job")]
    {
        world.add_pod("n2", name, Some(kind), json!([claim("nfs")]));
        pod(&mut world, name)["metadata"]["creationTimestamp"] = created.clone();
    }
    pod(&mut world, "x")["metadata"]["annotations"][EXCLUDE] = json!("true");
    world.lose_n2();
    for (name, expected) in
        [("q.0", "Moved"), ("q.1", "Moved"), ("d", "DaemonSet"), ("x", "OptedOut")]
    {
        assert_eq!(fate(&world, name), "");
        annotate(&mut world, name, "true");
        world.run(7);
        assert_eq!(fate(&world, name), expected);
    }
    assert_eq!(world.status().followed().count(), 3);
}

#[test]
fn a_pod_with_no_ceph_volume_stays_once_its_annotation_is_gone_or_its_node_is_back() {
    let mut world = with_volumes();
    world.add_pod("n2", "queue", Some("StatefulSet"), json!([]));
    annotate(&mut world, "queue", "true");
    world.denied.insert("CreateFence".into());
    world.lose_n2();
    assert_eq!(fate(&world, "queue"), "Movable");
    annotate(&mut world, "queue", "false");
    world.denied.clear();
    world.run(10);
    assert_eq!((world.status().phase, fate(&world, "queue")), (Phase::Quarantined, ""));

    world.heal("n2");
    world.run(12);
    assert_eq!(world.state(), (Phase::Quarantined, "Settling"));
    annotate(&mut world, "queue", "true");
    world.run(60);
    assert_eq!(world.status().phase, Phase::Completed);
    assert_eq!(world.deleted, [("db".to_owned(), true)]);
}

#[test]
fn pods_are_removed_in_order_of_priority() {
    let mut world = with_volumes();
    for (name, priority) in [("low", -1), ("high", 1000), ("middle", 10)] {
        world.add_pod("n2", name, Some("ReplicaSet"), json!([claim("files")]));
        pod(&mut world, name)["spec"]["priority"] = json!(priority);
    }
    world.lose_n2();
    assert_eq!(
        Vec::from_iter(world.deleted.iter().map(|it| &it.0)),
        ["high", "middle", "db", "low"]
    );
}

#[test]
fn a_pod_with_no_ceph_volume_neither_stops_a_rollback_nor_stays_on_record_unannotated() {
    let annotated = |value| {
        let mut world = World::new(3);
        world.add_pod("n2", "job", Some("Job"), json!([]));
        annotate(&mut world, "job", value);
        world
    };
    let mut world = annotated("true");
    world.denied.insert("CreateFence".into());
    world.lose_n2();
    world.machine("n2").pods.pop();
    world.heal("n2");
    world.run(30);
    assert!(world.status().called_off);

    let mut world = annotated("yes");
    world.lose_n2();
    assert_eq!(fate(&world, "job"), "InvalidAnnotation");
    pod(&mut world, "job")["metadata"]["annotations"] = json!({});
    world.run(7);
    assert_eq!(fate(&world, "job"), "");
}

#[test]
fn a_removal_that_is_on_its_way_when_the_node_returns_holds_the_fence() {
    let mut world = World::new(3);
    world.machine("n2").pods.clear();
    world.add_pod("n2", "queue", Some("StatefulSet"), json!([]));
    annotate(&mut world, "queue", "true");
    world.unanswered.insert("RemovePods".into());
    world.lose_n2();
    world.heal("n2");
    world.run(60);
    assert_eq!(world.status().phase, Phase::Evacuating);
    world.unanswered.clear();
    world.run(60);
    assert_eq!((world.status().phase, fate(&world, "queue")), (Phase::Completed, "Moved"));
}
