//! The policy's `evictStateless`.

use picket_api::failover::{Phase, PodOutcome};
use picket_api::failover_policy::EXCLUDE;
use serde_json::{Value, json};

use super::world::{World, claim};

fn evicting() -> World {
    let mut world = World::new(3);
    world.set_policy(json!({"mode": "Enforce", "workloads": {"evictStateless": true}}));
    world.add_pod("n2", "web", Some("ReplicaSet"), json!([{"name": "tmp", "emptyDir": {}}]));
    world
}

fn evicted(world: &World) -> Vec<&str> {
    world.deleted.iter().filter(|(_, by_force)| !by_force).map(|(name, _)| &**name).collect()
}

#[test]
fn only_what_can_write_nowhere_and_would_be_evicted_anyway_is_evicted() {
    let mut world = evicting();
    world.add_volume("smb", "smb.csi.k8s.io", "", "ReadWriteMany");
    let tolerating = |key: &str, seconds: Value| json!([{"key": key, "operator": "Exists", "tolerationSeconds": seconds}]);
    let unreachable = |seconds| tolerating("node.kubernetes.io/unreachable", seconds);
    let reader = json!([{"name": "c", "volumeMounts": [{"name": "smb", "readOnly": true}]}]);
    for (name, kind, volumes, (part, field, value)) in [
        ("default", "ReplicaSet", json!([]), ("spec", "tolerations", unreachable(json!(300)))),
        ("reader", "ReplicaSet", json!([claim("smb")]), ("spec", "containers", reader)),
        ("first", "ReplicaSet", json!([]), ("spec", "priority", json!(5))),
        ("writer", "ReplicaSet", json!([claim("smb")]), ("spec", "priority", json!(0))),
        ("unbound", "ReplicaSet", json!([claim("missing")]), ("spec", "priority", json!(0))),
        (
            "osd",
            "ReplicaSet",
            json!([{"name": "h", "hostPath": {}}]),
            ("spec", "priority", json!(0)),
        ),
        ("queue", "StatefulSet", json!([]), ("spec", "priority", json!(0))),
        ("patient", "ReplicaSet", json!([]), ("spec", "tolerations", unreachable(json!(301)))),
        ("lasting", "ReplicaSet", json!([]), ("spec", "tolerations", unreachable(Value::Null))),
        (
            "back",
            "ReplicaSet",
            json!([]),
            ("spec", "tolerations", tolerating("picket.dev/fenced", Value::Null)),
        ),
        (
            "excluded",
            "ReplicaSet",
            json!([]),
            ("metadata", "annotations", json!({EXCLUDE: "true"})),
        ),
    ] {
        world.add_pod("n2", name, Some(kind), volumes);
        world.machine("n2").pods.last_mut().unwrap()[part][field] = value;
    }
    world.lose_n2();
    assert_eq!(world.deleted[0], ("db".to_owned(), true));
    assert_eq!(evicted(&world), ["first", "web", "default", "reader"]);
    assert!(world.status().evicted.iter().all(|it| it.outcome == PodOutcome::Moved));
    // One on each pod, and one on its controller.
    let told = ["Moved", "Evicted", "NotMoved"]
        .map(|reason| world.events.iter().filter(|it| *it == reason).count());
    assert_eq!(told, [2, 8, 16]);

    world.add_pod("n2", "web.again", Some("ReplicaSet"), json!([]));
    world.run(20);
    assert_eq!(evicted(&world).len(), 4);
}

#[test]
fn nothing_is_evicted_by_default_or_without_a_confirmed_fence() {
    let changes: [fn(&mut World); 3] = [
        |world| world.set_policy(json!({"mode": "Enforce"})),
        |world| world.denied.extend(["CreateFence".into()]),
        |world| drop(world.machine("n2").pods.remove(0)),
    ];
    for change in changes {
        let mut world = evicting();
        change(&mut world);
        world.lose_n2();
        world.run(30);
        assert_eq!(evicted(&world), [""; 0]);
    }
}

#[test]
fn an_eviction_that_is_refused_is_named_and_does_not_hold_up_the_rejoin() {
    let mut world = evicting();
    world.denied.insert("pod/web".into());
    world.lose_n2();
    assert_eq!(world.state(), (Phase::Quarantined, "ApiError"));
    world.heal("n2");
    world.run(60);
    assert_eq!(world.state(), (Phase::Completed, "Rejoined"));
    assert!(world.status().evicted.is_empty() && world.status().replacement_of("web").is_none());
}

#[test]
fn pods_with_no_ceph_volume_stay_on_a_node_that_works() {
    let causes: [fn(&mut World); 2] = [
        |world| world.request_failover("by-hand", "n2"),
        |world| {
            // It is back after the fence, and before anything has moved.
            world.unanswered.insert("RemovePods".into());
            world.lose_n2();
            assert_eq!(world.status().phase, Phase::Evacuating);
            world.heal("n2");
            world.machine("n2").agent_runs = false;
            world.run(11);
            world.unanswered.clear();
        },
    ];
    for cause in causes {
        let mut world = evicting();
        cause(&mut world);
        world.add_pod("n2", "queue", Some("StatefulSet"), json!([]));
        world.machine("n2").pods[2]["metadata"]["annotations"] = json!({"picket.dev/move": "true"});
        world.run(20);
        assert_eq!(world.status().phase, Phase::Quarantined);
        assert_eq!(world.deleted, [("db".to_owned(), true)]);
    }
}
