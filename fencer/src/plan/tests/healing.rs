//! The policy's `healVolumes`.

use picket_api::failover_policy::{EXCLUDE, HEALING_TAINT};
use serde_json::json;

use super::world::{CEPHFS, World, claim};

fn report(world: &mut World, node: &str, findings: &[(&str, &str)]) {
    let finding = |(volume, reason): &(&str, &str)| {
        let names = json!({"persistentVolume": volume, "needsNewMount": *reason != "MountHung"});
        json!({"area": "Mounts", "reason": reason, "subject": volume, "message": "", "volume": names})
    };
    let mut health = json!(world.snapshot.healths.get(node));
    health["status"]["checks"] =
        json!({"counts": {}, "findings": Vec::from_iter(findings.iter().map(finding))});
    world.put(|s| &mut s.healths, health);
}

const SICK: (&str, &str) = ("files", "FuseDisconnected");

/// Two pods on n2 share the sick volume, and a third has another.
fn sick() -> World {
    let mut world = World::new(3);
    world.set_policy(json!({"mode": "Enforce", "healVolumes": true}));
    world.add_volume("files", CEPHFS, "rook-ceph", "ReadWriteMany");
    for pod in ["a", "b"] {
        world.add_pod("n2", pod, Some("ReplicaSet"), json!([claim("files")]));
    }
    report(&mut world, "n2", &[SICK]);
    world
}

fn evicted(world: &World) -> Vec<&str> {
    assert!(world.deleted.iter().all(|(_, by_force)| !by_force));
    world.deleted.iter().map(|(name, _)| &**name).collect()
}

fn is_tainted(world: &World) -> bool {
    world.snapshot.nodes.get("n2").unwrap().has_taint(HEALING_TAINT)
}

fn was_told(world: &World, reason: &str) -> bool {
    world.events.iter().any(|it| it == reason)
}

#[test]
fn the_pods_of_a_volume_leave_together_and_cannot_return_before_its_mount_has_gone() {
    let mut world = sick();
    world.run(9);
    assert_eq!(evicted(&world), ["a", "b"]);
    assert!(is_tainted(&world) && was_told(&world, "Healing") && !was_told(&world, "Healed"));
    report(&mut world, "n2", &[]);
    world.run(1);
    assert!(!is_tainted(&world) && was_told(&world, "Healed"));
    assert!(world.failovers().is_empty());
}

#[test]
fn nothing_is_evicted_where_that_is_not_asked_for_or_cannot_help() {
    type Change = fn(&mut World);
    let changes: [(Change, bool); 9] = [
        (|world| world.set_policy(json!({"mode": "Enforce"})), false),
        (|world| world.set_policy(json!({"mode": "Observe", "healVolumes": true})), false),
        (|world| report(world, "n2", &[("files", "MountHung")]), false),
        (|world| world.machine("n2").reaches_monitor = false, true),
        (|world| report(world, "n2", &[SICK, ("data", "MountHung")]), true),
        (|world| report(world, "n3", &[SICK]), true),
        (|world| world.add_pod("n2", "bare", None, json!([claim("files")])), true),
        (
            |world| {
                world.machine("n2").pods[1]["metadata"]["annotations"] = json!({EXCLUDE: "true"})
            },
            true,
        ),
        (
            |world| {
                world.set_policy(json!({"mode": "Enforce", "healVolumes": true, "pausedUntil": "2099-01-01T00:00:00Z"}))
            },
            true,
        ),
    ];
    for (number, (change, is_explained)) in changes.into_iter().enumerate() {
        let mut world = sick();
        change(&mut world);
        world.run(20);
        assert!(evicted(&world).is_empty() && !is_tainted(&world), "change {number}");
        assert_eq!(was_told(&world, "NotHealed"), is_explained, "change {number}");
    }
}

#[test]
fn the_volumes_of_a_fenced_node_are_left_to_its_failover() {
    let mut world = sick();
    world.denied.extend(["RemovePods".into(), "StopPods".into()]);
    world.request_failover("by-hand", "n2");
    world.run(20);
    assert!(world.deleted.is_empty() && !is_tainted(&world));
}

#[test]
fn a_volume_that_stays_broken_gets_three_tries_ever_further_apart() {
    let mut world = sick();
    let mut evictions = Vec::new();
    for round in 0..40 {
        world.run(9);
        if !std::mem::take(&mut world.deleted).is_empty() {
            evictions.push(round);
            world.add_pod("n2", &format!("a.{round}"), Some("ReplicaSet"), json!([claim("files")]));
        }
        world.leap(51);
    }
    let gaps: Vec<_> = evictions.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(matches!(gaps[..], [5..=6, 10..=11]), "in the minutes {evictions:?}");
    assert!(!is_tainted(&world));
}

#[test]
fn a_refused_eviction_frees_the_node_and_uses_up_no_try() {
    let mut world = sick();
    world.denied.extend(["pod/a".into(), "pod/b".into()]);
    world.run(100);
    assert!(evicted(&world).is_empty() && !is_tainted(&world) && was_told(&world, "NotHealed"));
    world.denied.clear();
    world.run(90);
    assert_eq!(evicted(&world), ["a", "b"]);
    assert_eq!(world.snapshot.healths.get("n2").unwrap().spec.healing[0].tries, 1);
}
