use picket_api::failover::{Phase, Trigger};
use serde_json::json;

use super::world::{CsiAddons, RBD, World, claim};
use crate::snapshot::Attachment;

fn stop_kubelet(world: &mut World) {
    (world.machine("n2").kubelet_runs, world.machine("n2").ready) = (false, "Unknown");
}

fn with_storage_loss(nodes: usize) -> World {
    let mut world = World::new(nodes);
    world.set_policy(json!({"mode": "Enforce", "triggers": {"storageLoss": "20s"}}));
    world
}

fn taint_out_of_service(world: &mut World, node: &str) {
    world.machine(node).taints =
        json!([{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]);
}

fn outcome(world: &World) -> (Trigger, Phase, Vec<&str>) {
    (world.failover().spec.trigger, world.status().phase, world.fenced())
}

#[test]
fn a_live_host_with_a_silent_kubelet_is_fenced_after_four_minutes() {
    let mut world = World::new(3);
    stop_kubelet(&mut world);
    world.run(239);
    assert!(world.failovers().is_empty());
    world.run(3);
    assert_eq!(outcome(&world), (Trigger::KubeletSilence, Phase::Quarantined, vec!["10.1.0.2/32"]));
}

#[test]
fn the_return_of_the_kubelet_or_of_the_path_rolls_the_fence_back() {
    type Change = fn(&mut World);
    let faults: [(Change, Change); 2] = [
        (stop_kubelet, |world| world.heal("n2")),
        (
            |world| world.machine("n2").reaches_monitor = false,
            |world| world.machine("n2").reaches_monitor = true,
        ),
    ];
    for (fault, repair) in faults {
        let mut world = with_storage_loss(3);
        world.csi_addons = CsiAddons::Absent;
        fault(&mut world);
        world.run(300);
        assert_eq!(world.state(), (Phase::Fencing, "FenceUnanswered"));
        repair(&mut world);
        world.run(11);
        world.csi_addons = CsiAddons::Works;
        world.run(1);
        assert_eq!((world.state(), world.fenced().len()), ((Phase::Aborted, "RolledBack"), 0));
    }
}

#[test]
fn storage_loss_is_off_by_default_and_needs_most_others_to_reach_ceph() {
    let mut world = World::new(3);
    world.machine("n2").reaches_monitor = false;
    world.run(300);
    world.set_policy(json!({"mode": "Enforce", "triggers": {"storageLoss": "20s"}}));
    world.machine("n3").reaches_monitor = false;
    world.run(300);
    world.machine("n3").reaches_monitor = true;
    world.run(19);
    assert!(world.failovers().is_empty());
    world.run(3);
    assert_eq!(outcome(&world), (Trigger::StorageLoss, Phase::Quarantined, vec!["10.1.0.2/32"]));
    assert_eq!(world.state().1, "MonitorsUnreachable");
}

#[test]
fn old_reports_of_reaching_ceph_confirm_no_storage_loss() {
    let mut world = with_storage_loss(3);
    (world.machine("n1").agent_runs, world.machine("n3").agent_runs) = (false, false);
    world.machine("n2").reaches_monitor = false;
    world.run(120);
    assert!(world.failovers().is_empty());
}

#[test]
fn a_deleted_node_is_fenced_and_only_its_fenced_attachments_go() {
    for crashes in [false, true] {
        let mut world = World::new(3);
        world.add_volume("ebs", "ebs.csi.aws.com", "", "ReadWriteOnce");
        let attachment = |volume: &str| Attachment {
            name: volume.into(),
            uid: volume.into(),
            volume: volume.into(),
            ..Default::default()
        };
        world.machine("n2").attachments = vec![attachment("data"), attachment("ebs")];
        world.crashes = crashes;
        world.delete_node("n2");
        world.run(5);
        assert_eq!(
            outcome(&world),
            (Trigger::NodeDeleted, Phase::Quarantined, vec!["10.1.0.2/32"])
        );
        assert_eq!(
            (world.deleted.len(), &world.machines["n2"].attachments[..]),
            (1, &[attachment("ebs")][..])
        );
        world.run(120);
        assert_eq!((world.state().1, world.status().slot_freed), ("NodeDeleted", true));
    }
}

#[test]
fn a_deleted_node_is_left_alone_if_it_is_drained_or_the_trigger_is_off() {
    let mut world = World::new(4);
    world.delete_node("n3");
    world.run(70);
    world.set_policy(json!({"mode": "Enforce", "triggers": {"nodeDeleted": false}}));
    world.delete_node("n2");
    world.run(70);
    assert!(world.failovers().is_empty());
    assert_eq!(world.snapshot.healths.iter().count(), 2);
}

#[test]
fn out_of_service_skips_the_limits_and_the_pause_and_says_that_it_is_best_effort() {
    let mut world = World::new(3);
    world.add_volume("more", RBD, "rook-ceph", "ReadWriteOnce");
    world.add_pod("n3", "more", Some("Job"), json!([claim("more")]));
    world.set_policy(json!({"mode": "Enforce", "pausedUntil": "2100-01-01T00:00:00Z"}));
    world.lose_n2();
    taint_out_of_service(&mut world, "n2");
    taint_out_of_service(&mut world, "n3");
    world.run(120);
    assert_eq!(world.fenced(), ["10.1.0.2/32", "10.1.0.3/32"]);
    for failover in world.failovers() {
        let conditions = &failover.status.as_ref().unwrap().conditions;
        assert!(conditions.iter().any(|it| it.type_ == "BestEffort" && it.status == "True"));
    }
    assert_eq!(world.reason_of("n3"), "OutOfService");
    assert!(world.snapshot.nodes.get("n3").unwrap().is_out_of_service());
}

#[test]
fn observe_records_each_lasting_fault_once() {
    type Fault = fn(&mut World);
    let faults: [Fault; 4] = [
        stop_kubelet,
        |world| world.machine("n2").reaches_monitor = false,
        |world| world.delete_node("n2"),
        |world| taint_out_of_service(world, "n2"),
    ];
    for fault in faults {
        let mut world = World::new(3);
        world.set_policy(
            json!({"mode": "Observe", "triggers": {"storageLoss": "20s", "kubeletSilence": "1m"}}),
        );
        fault(&mut world);
        world.run(200);
        assert_eq!(
            (world.status().phase, world.fenced().len(), world.deleted.len()),
            (Phase::Observed, 0, 0)
        );
    }
}

#[test]
fn a_node_opts_out_by_either_label_unless_it_says_false() {
    for (labels, failovers) in [
        (json!({"picket.dev/exclude": "true"}), 0),
        (json!({"picket.dev/exclude": ""}), 0),
        (json!({"remediation.medik8s.io/exclude-from-remediation": "true"}), 0),
        (json!({"picket.dev/exclude": "False"}), 1),
    ] {
        let mut world = World::new(3);
        world.machine("n2").labels = labels.clone();
        world.lose_n2();
        assert_eq!(world.failovers().len(), failovers, "{labels}");
    }
}

#[test]
fn a_kubelet_that_is_ready_again_ends_the_wait_whatever_its_lease_says() {
    let mut world = World::new(3);
    let triggers = json!({"kubeletSilence": "10s"});
    let paused = "2099-01-01T00:00:00Z";
    world.set_policy(json!({"mode": "Enforce", "triggers": triggers, "pausedUntil": paused}));
    stop_kubelet(&mut world);
    world.run(15);
    assert_eq!(world.state(), (Phase::Pending, "Paused"));
    world.machine("n2").ready = "True";
    world.run(1);
    assert_eq!(world.state(), (Phase::Aborted, "Withdrawn"));
}
