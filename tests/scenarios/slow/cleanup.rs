//! With `rejoin.cleanup`, a node that kept its old Ceph clients comes back by itself.

use anyhow::{Context, Result, ensure};
use picket_api::failover::Phase;
use picket_lab::{Lab, Network, Storage, holds_for, scenario, wait_until};
use serde_json::json;

use crate::expect::{self, DEADLINE, LONG_ENOUGH};

/// A mount of a CephFS volume that the kubelet knows nothing of.
const STRAY: &str = "/run/stray";
const BYSTANDER: &str = "/run/bystander";

fn set_cleanup(lab: &Lab, cleanup: &str) -> Result<()> {
    let rejoin = json!({"settleFor": "2s", "cleanup": cleanup});
    lab.patch("failoverpolicy/default", &json!({"spec": {"rejoin": rejoin}}))
}

fn mounts_of(lab: &Lab, node: &str, kind: &str) -> Result<Vec<String>> {
    let table = lab.on(node, &["findmnt", "-nlo", "FSTYPE,TARGET"])?;
    let targets = table.lines().filter_map(|line| line.strip_prefix(kind));
    Ok(targets.map(|target| target.trim().to_owned()).collect())
}

/// A process works in it, so that a plain unmount would fail.
fn keep_a_busy_stray_mount(lab: &Lab, node: &str) -> Result<()> {
    let mounts = mounts_of(lab, node, "fuse.ceph-fuse")?;
    let volume = mounts.first().with_context(|| format!("{node} has no CephFS mount"))?;
    let script = r#"mkdir "$1" && mount --bind --make-private "$0" "$1" && cd "$1" &&
        setsid --fork sleep infinity"#;
    lab.on(node, &["sh", "-c", script, volume, STRAY]).map(drop)
}

fn rejoined_through_cleanup(lab: &Lab, node: &str) -> Result<()> {
    expect::rejoined(lab, node)?;
    let timeline = lab.latest_failover(node)?.status.unwrap_or_default().timeline;
    assert!(timeline.iter().any(|entry| entry.reason == "CleanupOrdered"), "{timeline:?}");
    assert!(mounts_of(lab, node, "fuse.ceph-fuse")?.is_empty());
    wait_until("the order and its error to be gone", DEADLINE, || {
        let health = lab.health(node)?;
        let report = health.report().context("no report")?;
        Ok(health.spec.cleanup.is_none() && report.cleanup_error.is_none())
    })
}

#[test]
fn unmount_brings_back_a_zombie_and_a_node_that_was_fenced_by_hand() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        lab.upgrade_picket("agent.privileged=true")?;
        set_cleanup(lab, "Unmount")?;
        let writers = lab.start_writers("n2")?;
        let boot = lab.boot_id("n2")?;
        keep_a_busy_stray_mount(lab, "n2")?;
        lab.on("n2", &["mount", "--mkdir", "-t", "tmpfs", "bystander", BYSTANDER])?;
        // So that the writers go back and forth between the other two.
        lab.kubectl(&["cordon", "n1"])?;
        lab.cut("n2", &[Network::Cluster])?;
        expect::moved_off("n2", &writers, 1)?;
        expect::only_fenced(lab, "n2")?;
        lab.heal("n2")?;
        rejoined_through_cleanup(lab, "n2")?;
        assert_eq!(lab.boot_id("n2")?, boot);
        assert!(mounts_of(lab, "n2", "tmpfs")?.contains(&BYSTANDER.to_owned()));

        keep_a_busy_stray_mount(lab, "n3")?;
        lab.apply(&[json!({
            "apiVersion": "picket.dev/v1",
            "kind": "Failover",
            "metadata": {"name": "by-hand"},
            "spec": {"nodeName": "n3"},
        })])?;
        lab.wait_for_failover("n3", Phase::Quarantined, "OldClient", DEADLINE)?;
        expect::only_fenced(lab, "n3")?;
        // They can only go to n2, whose kubelet has to mount the same volumes afresh.
        expect::moved_off("n3", &writers, 2)?;
        rejoined_through_cleanup(lab, "n3")?;
        expect::clean_audits(&writers)
    })
}

#[test]
fn reboot_brings_back_a_zombie_once_its_agent_is_privileged() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        set_cleanup(lab, "Reboot")?;
        let writers = lab.start_writers("n2")?;
        let boot = lab.boot_id("n2")?;
        keep_a_busy_stray_mount(lab, "n2")?;
        lab.cut("n2", &[Network::Cluster])?;
        expect::moved_off("n2", &writers, 1)?;
        lab.heal("n2")?;

        wait_until("the agent to say that it cannot", DEADLINE, || {
            let blockers = lab.latest_failover("n2")?.status.unwrap_or_default().blockers;
            let failed = blockers.iter().find(|blocker| blocker.reason == "CleanupFailed");
            ensure!(
                failed.is_some_and(|it| it.message.contains("agent.privileged")),
                "{blockers:?}"
            );
            Ok(true)
        })?;
        holds_for("the node stays up, and quarantined", LONG_ENOUGH, || {
            Ok(lab.boot_id("n2")? == boot
                && lab.latest_failover("n2")?.phase() == Phase::Quarantined)
        })?;
        expect::only_fenced(lab, "n2")?;

        // The rollout cannot finish while the node is down.
        std::thread::scope(|scope| {
            let upgrade = scope.spawn(|| lab.upgrade_picket("agent.privileged=true"));
            lab.follow_reboot("n2", DEADLINE)?;
            upgrade.join().expect("the upgrade does not panic")
        })?;
        let second_boot = lab.boot_id("n2")?;
        rejoined_through_cleanup(lab, "n2")?;
        lab.start_writer("afterwards", Storage::CephFs, "n2")?;
        assert_eq!(lab.boot_id("n2")?, second_boot);
        expect::clean_audits(&writers)
    })
}
