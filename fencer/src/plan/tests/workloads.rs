use picket_api::failover::PodOutcome;
use serde_json::json;

use super::world::{CEPHFS, RBD, World, claim};

#[test]
fn only_what_the_fence_covers_is_moved() {
    let mut world = World::new(3);
    world.configure_csi(json!([
        {"clusterID": "rook-ceph", "monitors": ["mon"]},
        {"clusterID": "multus", "monitors": ["mon"], "rbd": {"netNamespaceFilePath": "/ns"}},
        {"clusterID": "unfenced", "monitors": ["other"]},
    ]));
    world.add_volume("files", CEPHFS, "rook-ceph", "ReadWriteMany");
    world.add_volume("ebs", "ebs.csi.aws.com", "", "ReadWriteOnce");
    world.add_volume("far", RBD, "unfenced", "ReadWriteOnce");
    world.add_volume("hidden", RBD, "multus", "ReadWriteOnce");
    for name in ["one", "two", "generic-scratch"] {
        world.add_volume(name, RBD, "rook-ceph", "ReadWriteOnce");
    }
    let local = json!([claim("files"), {"name": "a", "emptyDir": {}}, {"name": "b", "hostPath": {"path": "/"}}]);
    let nfs = |read_only| json!([claim("files"), {"name": "n", "nfs": {"server": "s", "path": "/", "readOnly": read_only}}]);
    let pods = [
        ("local", Some("ReplicaSet"), local, None),
        ("reader", Some("Job"), nfs(true), None),
        (
            "generic",
            Some("VirtualMachineInstance"),
            json!([{"name": "scratch", "ephemeral": {}}]),
            None,
        ),
        ("writer", Some("Job"), nfs(false), Some("OtherDriver")),
        (
            "future",
            Some("Job"),
            json!([claim("files"), {"name": "f", "newKind": {}}]),
            Some("OtherDriver"),
        ),
        ("bare", None, json!([claim("files")]), Some("NoController")),
        ("static", Some("Node"), json!([claim("files")]), Some("NoController")),
        ("daemon", Some("DaemonSet"), json!([claim("files")]), Some("DaemonSet")),
        ("unbound", Some("Job"), json!([claim("files"), claim("missing")]), Some("UnknownVolume")),
        ("far", Some("Job"), json!([claim("far")]), Some("UnfencedCluster")),
        ("hidden", Some("Job"), json!([claim("hidden")]), Some("OtherNetworkNamespace")),
        ("second-hand", Some("Job"), json!([claim("two")]), Some("SharedVolume")),
        ("sharer", Some("Job"), json!([claim("one"), claim("two")]), Some("SharedVolume")),
        ("mixed", Some("Job"), json!([claim("one"), claim("ebs")]), Some("OtherDriver")),
    ];
    for (name, controller, volumes, _) in &pods {
        world.add_pod("n2", name, *controller, volumes.clone());
    }
    world.add_pod("n2", "web", Some("ReplicaSet"), json!([]));
    world.lose_n2();

    for (name, _, _, stays) in pods {
        let record = world.status().pods.iter().find(|record| record.name == name).unwrap();
        assert_eq!(record.why.as_ref().map(|why| why.reason.as_str()), stays, "{name}");
        assert_eq!(record.outcome == PodOutcome::Moved, stays.is_none(), "{name}");
    }
    assert_eq!(
        world.deleted.iter().map(|(name, _)| name).collect::<Vec<_>>(),
        ["db", "local", "reader", "generic"]
    );
    let mut kept: Vec<_> = world
        .machine("n2")
        .volumes_in_use
        .iter()
        .map(|entry| entry.rsplit('^').next().unwrap())
        .collect();
    kept.sort();
    kept.dedup();
    assert_eq!(kept, ["ebs", "far", "files", "hidden", "one", "two"]);
}

#[test]
fn a_lost_node_with_only_unmovable_pods_is_reported_once() {
    let mut world = World::new(3);
    world.machine("n2").pods[0]["metadata"]["ownerReferences"] = json!([]);
    world.lose_n2();
    world.machine("n2").ready = "Unknown";
    world.run(120);
    assert!(world.failovers().is_empty());
    assert_eq!(world.events.iter().filter(|reason| *reason == "NothingMovable").count(), 1);
}

#[test]
fn a_pod_that_was_marked_but_not_yet_deleted_is_still_removed() {
    let mut world = World::new(3);
    let marked = json!([{"type": "DisruptionTarget", "status": "True", "reason": "NodeFenced"}]);
    world.machine("n2").pods[0]["status"] = json!({"phase": "Failed", "conditions": marked});
    world.add_pod("n2", "finished", Some("Job"), json!([claim("data")]));
    world.machine("n2").pods[1]["status"] = json!({"phase": "Succeeded"});
    world.lose_n2();
    assert_eq!(world.deleted, [("db".to_owned(), true)]);
    assert!(world.machine("n2").volumes_in_use.is_empty());
}

#[test]
fn volumes_that_a_live_kubelet_writes_back_are_released_again() {
    let mut world = World::new(3);
    let in_use = world.machine("n2").volumes_in_use.clone();
    world.lose_n2();
    world.machine("n2").volumes_in_use = in_use;
    world.run(6);
    assert!(world.machine("n2").volumes_in_use.is_empty());
}

#[test]
fn a_controller_that_ignores_the_taint_is_not_fought_for_ever() {
    let mut world = World::new(3);
    world.lose_n2();
    for replacement in ["db.1", "db.2"] {
        world.add_pod("n2", replacement, Some("ReplicaSet"), json!([claim("data")]));
        world.run(10);
    }
    assert_eq!(world.deleted.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["db", "db.1"]);
    assert_eq!(world.status().pods[2].why.as_ref().unwrap().reason, "ComesBack");

    // Nothing else would end it, and free the volume for a replacement on another node.
    world.machine("n2").pods[0]["metadata"]["deletionTimestamp"] = json!("2027-01-15T08:00:00Z");
    world.machine("n2").ready = "Unknown";
    world.run(10);
    assert_eq!(world.deleted[2..], [("db.2".to_owned(), true)]);
}

#[test]
fn a_pod_that_another_fencer_has_recorded_is_not_taken_for_gone_on_an_older_list() {
    let mut world = World::new(3);
    world.lose_n2();
    world.unanswered.insert("RemovePods".into());
    world.add_pod("n2", "late", Some("Job"), json!([claim("data")]));
    let mut failover = json!(world.failover());
    let record = json!({"namespace": "default", "name": "late", "uid": "late", "outcome": "Movable", "boundLateBy": "late"});
    failover["status"]["pods"].as_array_mut().unwrap().push(record);
    world.put(|s| &mut s.failovers, failover);
    world.run(1);
    assert_eq!(world.status().pods[1].outcome, PodOutcome::Movable);
}

fn reasons(world: &World) -> Vec<(&str, &str)> {
    let records = world.status().pods.iter();
    records.map(|pod| (&*pod.name, pod.why.as_ref().map_or("moved", |why| &why.reason))).collect()
}

#[test]
fn a_pod_opts_out_by_namespace_selector_or_annotation_even_past_its_policy() {
    let mut world = World::new(3);
    world.add_volume("files", CEPHFS, "rook-ceph", "ReadWriteMany");
    for (name, field, value) in [
        ("labelled", "labels", json!({"app": "etcd"})),
        ("annotated", "annotations", json!({"picket.dev/exclude": "true"})),
    ] {
        world.add_pod("n2", name, Some("Job"), json!([claim("files")]));
        world.machine("n2").pods.last_mut().unwrap()["metadata"][field] = value;
    }
    world.set_policy(json!({"mode": "Enforce", "workloads": {"excludeNamespaces": ["default"]}}));
    world.lose_n2();
    assert!(world.failovers().is_empty());
    world.set_policy(
        json!({"mode": "Enforce", "workloads": {"excludePods": {"matchLabels": {"app": "etcd"}}}}),
    );
    world.run(3);
    world.remove(|s| &mut s.policies, "default");
    world.run(30);
    assert_eq!(
        reasons(&world),
        [("db", "moved"), ("labelled", "OptedOut"), ("annotated", "OptedOut")]
    );
}

#[test]
fn a_virtual_machine_moves_or_stays_with_its_hotplug_pods() {
    let mut world = World::bare(3);
    world.add_volume("disk", RBD, "rook-ceph", "ReadWriteMany");
    world.add_volume("ebs", "ebs.csi.aws.com", "", "ReadWriteOnce");
    let scratch = json!({"name": "scratch", "emptyDir": {}});
    for (name, own, hotplugged) in [
        ("diskless", scratch.clone(), claim("disk")),
        ("mixed", claim("disk"), claim("ebs")),
        ("plain", claim("disk"), scratch),
    ] {
        world.add_pod("n2", name, Some("VirtualMachineInstance"), json!([own]));
        world.machine("n2").pods.last_mut().unwrap()["metadata"]["ownerReferences"][0]["uid"] =
            json!("vmi");
        world.add_pod("n2", &format!("{name}.hotplug"), Some("Pod"), json!([hotplugged]));
    }
    world.run(11);
    world.lose_n2();
    let moved = ["diskless", "diskless.hotplug", "plain", "plain.hotplug"];
    assert_eq!(world.deleted, moved.map(|name| (name.to_owned(), true)));
    assert!(reasons(&world).contains(&("mixed", "TiedToPod")));
}

#[test]
fn the_node_is_closed_only_for_a_pod_that_tolerates_the_taint() {
    for (toleration, room) in [
        (json!({"operator": "Exists"}), "0"),
        (json!({"operator": "Exists", "effect": "NoExecute"}), "110"),
    ] {
        let mut world = World::new(3);
        world.machine("n2").pods[0]["spec"]["tolerations"] = json!([toleration]);
        world.lose_n2();
        assert_eq!((world.machine("n2").room, world.deleted.len()), (room, 1));
    }
}

#[test]
fn a_closed_node_is_reopened_before_its_kubelet_can_start() {
    for host_boots in [true, false] {
        let mut world = World::new(3);
        world.machine("n2").pods[0]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
        world.lose_n2();
        world.machine("n2").silent_since.take_if(|_| host_boots);
        world.run(if host_boots { 1 } else { 30 });
        assert_eq!(world.machine("n2").room, "110");
    }
}

#[test]
fn a_witness_that_is_lost_too_does_not_keep_the_node_open() {
    let mut world = World::new(4);
    world.machine("n2").pods[0]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    world.cut("n3");
    world.lose_n2();
    assert_eq!((world.machine("n2").room, world.deleted.len()), ("0", 1));
}
