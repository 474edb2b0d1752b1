//! The key, the monitor or the fencer is lost in the middle of a failover.

use anyhow::Result;
use picket_api::failover::Phase;
use picket_lab::admission::Requests;
use picket_lab::{KEY_SECRET, Lab, Way, holds_for, scenario};
use serde_json::json;

use super::{BACKEND, entries, lose_n2, range, rejoin_n2};
use crate::expect::{self, DEADLINE, LONG_ENOUGH};
use crate::slow::fencer_crash::kill_the_leader;

fn waits(lab: &Lab, phase: Phase, reason: &str) -> Result<()> {
    lab.wait_for_failover("n2", phase, reason, DEADLINE).map(drop)
}

#[test]
fn a_quarantine_outlasts_a_rotated_key_and_a_deleted_secret() -> Result<()> {
    scenario(expect::tuned_with(Way::Monitors), |lab| {
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        lose_n2(lab, &writers)?;

        lab.ceph(&["auth", "rm", "client.picket"])?;
        waits(lab, Phase::Quarantined, "KeyRefused")?;
        lab.serve_ceph_client()?;
        waits(lab, Phase::Quarantined, "NodeAway")?;

        lab.shell(&format!("kubectl delete {KEY_SECRET}"))?;
        waits(lab, Phase::Quarantined, "SecretNotFound")?;
        expect::condition(lab, BACKEND, "BlocklistReadable", "SecretNotFound")?;
        lab.power_on("n2")?;
        holds_for("the fence stands", LONG_ENOUGH, || Ok(entries(lab)? == [range(lab)?]))?;
        lab.serve_ceph_client()?;
        expect::rejoined(lab, "n2")?;
        expect::clean_audits(&writers)
    })
}

#[test]
fn nothing_moves_while_the_monitor_is_frozen() -> Result<()> {
    scenario(expect::tuned_with(Way::Monitors), |lab| {
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        lab.signal_monitor("STOP")?;
        lab.power_off("n2")?;
        waits(lab, Phase::Fencing, "NoMonitorReachable")?;
        holds_for("the pods stay", LONG_ENOUGH, || expect::untouched(lab, &writers))?;
        lab.signal_monitor("CONT")?;
        expect::moved_off("n2", &writers, 1)?;
        expect::only_fenced(lab, "n2")?;
        rejoin_n2(lab, &writers)
    })
}

#[test]
fn the_fencer_can_be_killed_in_every_phase() -> Result<()> {
    const LIST: &str = r#"allow command "osd blocklist ls""#;
    scenario(expect::tuned_with(Way::Monitors), |lab| {
        let killed_in =
            |phase, reason| waits(lab, phase, reason).and_then(|()| kill_the_leader(lab));
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        expect::pause(lab)?;
        lab.power_off("n2")?;
        killed_in(Phase::Pending, "Paused")?;

        // With the release of the volumes refused, the evacuation stops half way.
        lab.refuse(&Requests::writing_status("nodes", "n2"))?;
        lab.set_key_caps(LIST)?;
        expect::unpause(lab)?;
        killed_in(Phase::Fencing, "CannotAdd")?;
        assert!(expect::untouched(lab, &writers)?);

        lab.serve_ceph_client()?;
        killed_in(Phase::Evacuating, "ApiError")?;
        lab.stop_refusing()?;
        killed_in(Phase::Quarantined, "NodeAway")?;
        expect::moved_off("n2", &writers, 1)?;

        lab.set_key_caps(LIST)?;
        lab.power_on("n2")?;
        killed_in(Phase::Unfencing, "CannotRemove")?;
        assert_eq!(entries(lab)?, [range(lab)?]);
        lab.serve_ceph_client()?;
        expect::rejoined(lab, "n2")?;
        assert_eq!(lab.failovers()?.len(), 1);
        for writer in &writers {
            assert_eq!(writer.owners()?.len(), 2, "{} moved twice", writer.name());
        }
        expect::clean_audits(&writers)
    })
}

#[test]
fn the_leader_can_fence_and_unfence_its_own_node() -> Result<()> {
    scenario(expect::tuned_with(Way::Monitors), |lab| {
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n1")?;
        let leader = lab.fencer_leader()?;
        assert_eq!(leader.node, "n1");
        lab.apply(&[json!({
            "apiVersion": "picket.dev/v1", "kind": "Failover",
            "metadata": {"name": "by-hand"}, "spec": {"nodeName": "n1"},
        })])?;
        expect::moved_off("n1", &writers, 1)?;
        lab.unmount_cephfs("n1")?;
        expect::rejoined(lab, "n1")?;
        assert_eq!(lab.fencer_leader()?.pod, leader.pod);
        expect::clean_audits(&writers)
    })
}
