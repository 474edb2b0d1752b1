use kube::ResourceExt;
use picket_api::failover::{Phase, Trigger};
use picket_api::node_health::{CephClient, ClientKind, PodVolume, VolumeId};
use serde_json::json;

use super::world::{CEPHFS, CsiAddons, RBD, World, claim};
use crate::network_fence::{NetworkFence, Wanted};

fn client(driver: &str, handle: Option<&str>) -> CephClient {
    let volume = handle.map(|handle| VolumeId { driver: driver.into(), handle: handle.into() });
    CephClient { kind: ClientKind::Mount, name: "/somewhere".into(), volume }
}

fn quarantined() -> World {
    let mut world = World::new(3);
    world.lose_n2();
    world
}

fn assert_rejoined(world: &World) {
    assert_eq!(world.state(), (Phase::Completed, "Rejoined"));
    assert!(
        world.fenced().is_empty()
            && !world.is_tainted("n2")
            && world.snapshot.fences.values().next().is_none()
    );
}

#[test]
fn a_clean_node_rejoins_once_it_has_settled() {
    for crashes in [false, true] {
        let mut world = quarantined();
        world.crashes = crashes;
        world.run(300);
        assert_eq!(
            world.state(),
            (Phase::Quarantined, "NodeAway"),
            "a report from before the loss is no proof"
        );
        world.heal("n2");
        world.run(29);
        assert_eq!(world.state(), (Phase::Quarantined, "Settling"));
        world.run(15);
        assert_rejoined(&world);
    }
}

#[test]
fn each_doubt_keeps_the_fence_and_is_named() {
    type Doubt = fn(&mut World);
    let doubts: [(Doubt, &str); 9] = [
        (|world| world.machine("n2").clients.found = vec![client(RBD, Some("data"))], "OldClient"),
        (
            |world| world.machine("n2").clients.found = vec![client(RBD, Some("no such volume"))],
            "OldClient",
        ),
        (|world| world.machine("n2").clients.found = vec![client(RBD, None)], "OldClient"),
        (
            |world| world.machine("n2").clients.incomplete = Some("no /proc".into()),
            "ClientsUnknown",
        ),
        (
            |world| {
                world.machine("n2").clients.pod_volumes =
                    vec![PodVolume { pod_uid: "db".into(), persistent_volume: "data".into() }]
            },
            "VolumeDirectory",
        ),
        (|world| world.machine("n2").reaches_monitor = false, "MonitorsUnreachable"),
        (|world| world.machine("n2").kubelet_runs = false, "KubeletNotReady"),
        (
            |world| {
                (world.machine("n2").system_uuid, world.machine("n2").is_behind_nat) =
                    ("another".into(), true)
            },
            "MachineReplaced",
        ),
        (
            |world| {
                world.machine("n2").taints =
                    json!([{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}])
            },
            "OutOfService",
        ),
    ];
    for (doubt, reason) in doubts {
        let mut world = quarantined();
        world.heal("n2");
        let clean = world.machine("n2").clone();
        doubt(&mut world);
        world.run(120);
        assert_eq!(
            (world.state(), world.fenced()),
            ((Phase::Quarantined, reason), vec!["10.1.0.2/32"])
        );
        assert_eq!(world.status().blockers[0].reason, reason);
        *world.machine("n2") = clean;
        world.run(45);
        assert_rejoined(&world);
    }
}

#[test]
fn a_client_that_shows_up_while_settling_starts_the_wait_again() {
    let mut world = quarantined();
    world.heal("n2");
    world.run(25);
    world.machine("n2").clients.found = vec![client(RBD, None)];
    world.run(1);
    world.machine("n2").clients.found.clear();
    world.run(29);
    assert_eq!(world.status().phase, Phase::Quarantined);
}

#[test]
fn an_agent_that_dies_while_settling_proves_nothing() {
    let mut world = quarantined();
    world.heal("n2");
    world.run(25);
    world.machine("n2").agent_runs = false;
    world.run(120);
    assert_eq!(world.status().phase, Phase::Quarantined);
}

#[test]
fn clients_of_another_cluster_and_of_a_later_boot_do_not_count() {
    let mut world = quarantined();
    world.add_volume("far", RBD, "unfenced", "ReadWriteOnce");
    world.add_volume("files", CEPHFS, "rook-ceph", "ReadWriteMany");
    world.heal("n2");
    world.run(1);
    world.add_pod("n2", "daemon", Some("DaemonSet"), json!([claim("files")]));
    world.machine("n2").clients.found =
        vec![client(RBD, Some("far")), client(CEPHFS, Some("files"))];
    world.run(60);
    assert_eq!(
        (world.state(), world.status().blockers.len()),
        ((Phase::Quarantined, "OldClient"), 1)
    );
    world.machine("n2").boot_id = "second".into();
    world.run(35);
    assert_rejoined(&world);
}

#[test]
fn pods_left_on_a_fenced_volume_are_stopped_gracefully_when_the_node_returns() {
    let mut world = World::new(3);
    world.add_volume("files", CEPHFS, "rook-ceph", "ReadWriteMany");
    world.add_pod("n2", "daemon", Some("DaemonSet"), json!([claim("files")]));
    world.lose_n2();
    assert_eq!(world.deleted.len(), 1);
    world.heal("n2");
    world.run(10);
    assert_eq!(world.deleted[1..], [("daemon".to_owned(), false)]);
}

#[test]
fn deleting_the_failover_the_policy_and_the_backend_lifts_no_fence() {
    let mut world = quarantined();
    let name = world.failover().name_any();
    world.remove(|s| &mut s.failovers, &name);
    world.remove(|s| &mut s.policies, "default");
    world.remove(|s| &mut s.backends, "ceph");
    world.machine("n2").clients.found = vec![client(RBD, Some("data"))];
    world.heal("n2");
    world.run(120);
    assert_eq!(
        (world.failover().spec.trigger, world.state()),
        (Trigger::Adopted, (Phase::Quarantined, "OldClient"))
    );
    assert_eq!(world.fenced(), ["10.1.0.2/32"]);
    world.machine("n2").clients.found.clear();
    world.run(35);
    assert_rejoined(&world);
}

#[test]
fn a_fence_whose_object_is_deleted_is_still_lifted() {
    let mut world = quarantined();
    world.heal("n2");
    world.run(25);
    world.csi_addons = CsiAddons::Absent;
    world.run(20);
    let name = world.status().fences[0].name.clone();
    world.remove(|s| &mut s.fences, &name);
    world.csi_addons = CsiAddons::Works;
    world.run(1);
    assert_rejoined(&world);
}

#[test]
fn a_directory_from_before_a_reboot_is_no_client() {
    let mut world = quarantined();
    world.heal("n2");
    world.machine("n2").boot_id = "second".into();
    world.machine("n2").clients.pod_volumes =
        vec![PodVolume { pod_uid: "db".into(), persistent_volume: "data".into() }];
    world.run(45);
    assert_rejoined(&world);
}

#[test]
fn a_node_that_flaps_settles_twice_as_long_each_time() {
    let mut world = World::new(3);
    for (round, settle_for) in [30, 60, 120].into_iter().enumerate() {
        world.add_pod("n2", &format!("db{round}"), Some("StatefulSet"), json!([claim("data")]));
        world.lose_n2();
        world.heal("n2");
        world.run(settle_for - 1);
        assert_eq!(world.reason_of("n2"), "Settling");
        world.run(13);
        assert!(world.fenced().is_empty());
    }
}

#[test]
fn a_cleanup_is_ordered_for_what_blocks_and_a_reboot_only_once() {
    for (cleanup, after_reboot) in [("Unmount", true), ("Reboot", false)] {
        let mut world = quarantined();
        let order = |world: &World| world.snapshot.healths.get("n2").unwrap().spec.cleanup.clone();
        world.add_volume("far", RBD, "unfenced", "ReadWriteOnce");
        world.machine("n2").clients.found = vec![client(RBD, Some("far")), client(RBD, None)];
        world.heal("n2");
        world.run(30);
        assert_eq!(order(&world), None);
        world.set_policy(json!({"mode": "Enforce", "rejoin": {"cleanup": cleanup}}));
        world.run(9);
        assert_eq!(order(&world), None, "the kubelet goes first");
        world.run(2);
        assert_eq!(order(&world).unwrap().clients, [client(RBD, None)]);
        world.machine("n2").cleanup_error = Some("not privileged");
        world.run(1);
        assert_eq!(world.state(), (Phase::Quarantined, "CleanupFailed"));
        world.machine("n2").boot_id = "second".into();
        world.run(15);
        assert_eq!(order(&world).is_some(), after_reboot);
        world.machine("n2").clients.found.clear();
        world.run(35);
        assert_eq!(order(&world), None);
        assert_rejoined(&world);
    }
}

#[test]
fn a_pod_that_came_just_before_the_fence_of_a_live_node_is_stopped_too() {
    let mut world = World::new(3);
    world.add_volume("files", CEPHFS, "rook-ceph", "ReadWriteMany");
    world.machine("n2").pods.clear();
    world.machine("n2").volumes_in_use.clear();
    world.csi_addons = CsiAddons::Absent;
    world.request_failover("by-hand", "n2");
    world.run(1);
    world.add_pod("n2", "daemon", Some("DaemonSet"), json!([claim("files")]));
    world.csi_addons = CsiAddons::Works;
    world.run(15);
    assert_eq!(world.deleted, [("daemon".to_owned(), false)]);
}

#[test]
fn a_kubelet_that_keeps_claiming_a_moved_volume_holds_up_no_rejoin() {
    let mut world = World::new(3);
    let in_use = world.machine("n2").volumes_in_use.clone();
    world.lose_n2();
    world.heal("n2");
    for _ in 0..45 {
        world.machine("n2").volumes_in_use = in_use.clone();
        world.run(1);
    }
    assert_rejoined(&world);
}

#[test]
fn a_stale_node_does_not_leave_the_taint_behind() {
    let mut world = World::new(3);
    world.lose_n2();
    world.csi_addons = CsiAddons::Absent;
    world.heal("n2");
    world.run(45);
    assert_eq!(world.status().phase, Phase::Unfencing);
    (world.csi_addons, world.misses_taints) = (CsiAddons::Works, true);
    world.run(2);
    assert_eq!(world.status().phase, Phase::Completed);
    assert_eq!(world.machine("n2").taints, json!([]));
}

#[test]
fn a_forgotten_copy_of_the_fence_does_not_hold_up_its_unfence_but_another_machines_does() {
    for (machine, phase, fenced) in
        [("machine-2", Phase::Completed, 0), ("other", Phase::Unfencing, 1)]
    {
        let mut world = World::new(3);
        world.set_policy(json!({"mode": "Enforce", "rejoin": {"settleFor": "1s"}}));
        world.lose_n2();
        let mut record = world.snapshot.fences.values().find_map(NetworkFence::record).unwrap();
        (record.fence.name, record.machine.system_uuid) = ("picket-n2-old".into(), machine.into());
        world.csi_addons = CsiAddons::CannotUnfence;
        world.heal("n2");
        world.run(5);
        assert_eq!(world.status().phase, Phase::Unfencing);

        // The unfence has to be asked for again, now that the copy is there.
        let own = world.status().fences[0].name.clone();
        world.remove(|s| &mut s.fences, &own);
        world.put(|s| &mut s.fences, json!(NetworkFence::from_record(&record, Wanted::Fenced)));
        world.csi_addons = CsiAddons::Works;
        world.run(6);
        assert_eq!((world.status().phase, world.fenced().len()), (phase, fenced));
    }
}

#[test]
fn an_object_that_was_replaced_and_shows_again_is_deleted_and_not_adopted() {
    let mut world = quarantined();
    let replaced = world.snapshot.fences.values().find_map(NetworkFence::record).unwrap();
    world.run(300);
    let standing = world.status().fences.clone();
    assert_ne!(standing[0].name, replaced.fence.name);
    world.put(|s| &mut s.fences, json!(NetworkFence::from_record(&replaced, Wanted::Fenced)));
    world.run(3);
    assert_eq!(world.status().fences, standing);
    assert!(world.snapshot.fences.get(&replaced.fence.name).is_none());
}

#[test]
fn a_node_whose_report_seems_old_is_asked_for_another() {
    let mut world = quarantined();
    world.machine("n2").lie = |report| report["time"] = "2000-01-01T00:00:00Z".into();
    world.heal("n2");
    world.run(12);
    assert_eq!(world.state().1, "ReportOutOfDate");
    let asked = |world: &World| world.snapshot.healths.get("n2").unwrap().spec.roll_call;
    let before = asked(&world);
    world.run(21);
    assert!(asked(&world) > before);
}

#[test]
fn a_policy_that_needs_privileged_agents_says_so_until_it_has_them() {
    let mut world = World::new(3);
    let ready = |world: &World| {
        let status = world.snapshot.policies.get("default").unwrap().status.clone().unwrap();
        (status.ready, status.conditions[0].reason.clone(), status.conditions[0].message.clone())
    };
    world.set_policy(json!({"mode": "Enforce", "rejoin": {"cleanup": "Unmount"}}));
    for (lacking, node) in
        [("n1, n2, n3 cannot", "n1"), ("n2, n3 cannot", "n2"), ("on n3 cannot", "n3")]
    {
        world.run(1);
        let (is_ready, reason, message) = ready(&world);
        assert!(
            is_ready && reason == "AgentNotPrivileged" && message.contains(lacking),
            "{message}"
        );
        world.machine(node).is_privileged = true;
    }
    world.run(1);
    assert_eq!(ready(&world).1, "Accepted");
    assert_eq!(world.events.iter().filter(|it| *it == "AgentNotPrivileged").count(), 1);
}
