//! Each moved pod is followed until its replacement is Ready.

use picket_api::failover::{Phase, Replacement};
use serde_json::{Value, json};

use super::world::{CEPHFS, World, claim};

/// A pod that its controller has just made, with no node yet.
fn create(world: &mut World, name: &str, kind: &str) {
    let owners =
        json!([{"apiVersion": "v1", "kind": kind, "name": "o", "uid": "o", "controller": true}]);
    let metadata = json!({"name": name, "uid": format!("new-{name}"), "creationTimestamp": world.wall(), "ownerReferences": owners});
    let unscheduled = json!({"type": "PodScheduled", "status": "False", "message": "no room"});
    world
        .replacements
        .push(json!({"metadata": metadata, "spec": {}, "status": {"conditions": [unscheduled]}}));
}

fn pod<'w>(world: &'w mut World, name: &str) -> &'w mut Value {
    world.replacements.iter_mut().find(|pod| pod["metadata"]["name"] == name).unwrap()
}

fn make_ready(world: &mut World, name: &str, node: &str) {
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": world.wall()});
    let pod = pod(world, name);
    (pod["spec"]["nodeName"], pod["status"]["conditions"]) = (json!(node), json!([ready]));
}

fn of<'w>(world: &'w World, old: &str) -> &'w Replacement {
    world.status().replacement_of(old).unwrap()
}

fn hold<'w>(world: &'w World, old: &str) -> &'w str {
    of(world, old).waiting.as_ref().map_or("", |why| &why.reason)
}

#[test]
fn it_is_followed_from_hold_to_hold_and_past_the_rejoin() {
    let mut world = World::new(3);
    let lost = world.wall();
    world.lose_n2();
    world.run(6);
    assert_eq!(hold(&world, "db"), "NotCreated");
    create(&mut world, "db", "StatefulSet");
    world.run(2);
    assert_eq!(of(&world, "db").waiting.as_ref().unwrap().message, "it has no node yet: no room");
    for (node, expected) in [("n2", "OnFencedNode"), ("n3", "Starting")] {
        pod(&mut world, "db")["spec"]["nodeName"] = json!(node);
        world.run(2);
        assert_eq!((hold(&world, "db"), of(&world, "db").node.as_deref()), (expected, Some(node)));
    }
    world.denied.insert("ListPodStates".into());
    world.heal("n2");
    world.run(60);
    assert_eq!((world.state(), hold(&world, "db")), ((Phase::Completed, "Rejoined"), "ApiError"));

    world.denied.clear();
    make_ready(&mut world, "db", "n3");
    let seconds = world.wall().duration_since(lost).as_secs() as u64;
    world.run(30);
    assert_eq!((hold(&world, "db"), of(&world, "db").ready_after_seconds), ("", Some(seconds)));
    assert_eq!(world.events.iter().filter(|it| *it == "Recovered").count(), 2);
    world.run(70);
    assert!(world.snapshot.pod_states.is_empty(), "the pods are still being listed");
}

#[test]
fn the_kubelet_is_asked_once_to_try_again_and_only_for_a_replacement_that_is_slow_to_start() {
    let mut world = World::new(3);
    world.lose_n2();
    for name in ["db", "stranger"] {
        create(&mut world, name, "StatefulSet");
    }
    pod(&mut world, "stranger")["spec"]["nodeName"] = json!("n3");
    for (node, seconds, tries) in
        [("", 5, 0), ("n2", 5, 0), ("n3", 1, 0), ("n3", 3, 1), ("n3", 200, 1)]
    {
        pod(&mut world, "db")["spec"]["nodeName"] = json!(node);
        world.run(seconds);
        assert_eq!(world.retried, vec!["db"; tries], "after {seconds} s on {node}");
    }
}

#[test]
fn a_replacement_that_may_not_be_annotated_is_followed_all_the_same() {
    let mut world = World::new(3);
    world.denied.insert("RetryStart".into());
    world.lose_n2();
    create(&mut world, "db", "StatefulSet");
    pod(&mut world, "db")["spec"]["nodeName"] = json!("n3");
    world.run(10);
    assert!(world.snapshot.failures.contains_key("RetryStart default/db"));
    assert_eq!(hold(&world, "db"), "Starting");
    make_ready(&mut world, "db", "n3");
    world.run(2);
    assert!(!of(&world, "db").is_followed());
}

#[test]
fn each_pod_of_a_replica_set_needs_a_new_one_of_its_own() {
    let mut world = World::new(3);
    world.add_volume("files", CEPHFS, "rook-ceph", "ReadWriteMany");
    for name in ["web.a", "web.b"] {
        world.add_pod("n2", name, Some("ReplicaSet"), json!([claim("files")]));
    }
    create(&mut world, "older", "ReplicaSet");
    make_ready(&mut world, "older", "n1");
    world.run(4);
    world.lose_n2();
    for (name, kind) in [("first", "ReplicaSet"), ("second", "ReplicaSet"), ("db-1", "StatefulSet")]
    {
        create(&mut world, name, kind);
    }
    make_ready(&mut world, "second", "n3");
    make_ready(&mut world, "db-1", "n3");
    world.run(10);
    let found =
        ["web.a", "web.b", "db"].map(|old| (of(&world, old).name.as_deref(), hold(&world, old)));
    assert_eq!(
        found,
        [(Some("second"), ""), (Some("first"), "Unschedulable"), (None, "NotCreated")]
    );

    world.run(1800);
    assert_eq!(["web.b", "db"].map(|old| of(&world, old).given_up), [false, true]);
}

#[test]
fn a_pod_that_kubernetes_had_evicted_before_the_failover_has_an_older_replacement() {
    let mut world = World::new(3);
    let now = json!(world.wall());
    let old = &mut world.machine("n2").pods[0]["metadata"];
    (old["deletionTimestamp"], old["ownerReferences"][0]["kind"]) = (now, json!("ReplicaSet"));
    create(&mut world, "early", "ReplicaSet");
    world.lose_n2();
    make_ready(&mut world, "early", "n1");
    world.run(2);
    assert_eq!(
        (of(&world, "db").name.as_deref(), of(&world, "db").is_followed()),
        (Some("early"), false)
    );
}

#[test]
fn two_failovers_do_not_both_take_the_one_pod_that_has_found_room() {
    let mut world = World::bare(6);
    world.add_volume("files", CEPHFS, "rook-ceph", "ReadWriteMany");
    for node in ["n2", "n3"] {
        world.add_pod(node, &format!("web.{node}"), Some("ReplicaSet"), json!([claim("files")]));
    }
    world.run(11);
    world.cut("n3");
    world.lose_n2();
    ["lucky", "unlucky"].iter().for_each(|name| create(&mut world, name, "ReplicaSet"));
    make_ready(&mut world, "lucky", "n1");
    world.run(20);
    let statuses = world.failovers().into_iter().flat_map(|failover| &failover.status);
    let found =
        statuses.flat_map(|it| &it.replacements).map(|it| (it.name.as_deref(), it.is_followed()));
    assert_eq!(Vec::from_iter(found), [(Some("lucky"), false), (Some("unlucky"), true)]);
}
