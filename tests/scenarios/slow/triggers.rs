//! The triggers other than silence.

use std::slice;
use std::time::Duration;

use anyhow::Result;
use picket_api::failover::{Phase, Trigger};
use picket_lab::{Lab, Network, Writer, condition_is_true, holds_for, scenario, wait_until};
use serde_json::json;

use super::operator::{FAR_FUTURE, no_failover_for, set_policy, start_writer_on_each};
use crate::expect::{self, DEADLINE, LONG_ENOUGH};

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// Twice the shortest `storageLoss`.
const PAST_A_STORAGE_LOSS: Duration = Duration::from_secs(20);

fn fails_over(lab: &Lab, node: &str, writer: &Writer, trigger: Trigger) -> Result<()> {
    expect::moved_off(node, slice::from_ref(writer), 1)?;
    assert_eq!(lab.latest_failover(node)?.spec.trigger, trigger);
    expect::only_fenced(lab, node)
}

#[test]
fn a_live_host_is_failed_over_when_it_loses_ceph_or_its_kubelet() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        expect::settle_quickly(lab)?;
        let writers = start_writer_on_each(lab, &["n2", "n3"])?;
        // The trigger is off by default.
        lab.cut("n3", &[Network::Storage])?;
        no_failover_for(lab, PAST_A_STORAGE_LOSS)?;

        set_policy(lab, json!({"triggers": {"storageLoss": "10s"}}))?;
        // Kubernetes takes most of a minute to miss the kubelet, which leaves time for n3.
        lab.signal_kubelet("n2", "STOP")?;
        fails_over(lab, "n3", &writers[1], Trigger::StorageLoss)?;
        lab.heal("n3")?;
        expect::rejoined(lab, "n3")?;

        wait_until("Kubernetes to miss the kubelet", DEADLINE, || {
            Ok(!condition_is_true(&lab.get("node/n2")?, "Ready"))
        })?;
        assert_eq!(lab.failovers()?.len(), 1);
        set_policy(lab, json!({"triggers": {"kubeletSilence": "10s"}}))?;
        fails_over(lab, "n2", &writers[0], Trigger::KubeletSilence)?;
        lab.signal_kubelet("n2", "CONT")?;
        expect::rejoined(lab, "n2")?;
        expect::clean_audits(&writers)
    })
}

/// The taint overrules a pause, and is the administrator's to remove.
fn a_node_is_declared_out_of_service(lab: &Lab, writer: &Writer) -> Result<()> {
    set_policy(lab, json!({"pausedUntil": FAR_FUTURE}))?;
    lab.power_off("n2")?;
    lab.kubectl(&["taint", "node", "n2", &format!("{OUT_OF_SERVICE}=nodeshutdown:NoExecute")])?;
    let failover = lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
    assert!(condition_is_true(&json!(failover), "BestEffort"), "{failover:?}");
    fails_over(lab, "n2", writer, Trigger::OutOfService)?;

    lab.power_on("n2")?;
    lab.wait_for_failover("n2", Phase::Quarantined, "OutOfService", DEADLINE)?;
    holds_for("the taint and the quarantine stay", LONG_ENOUGH, || {
        Ok(lab.has_taint("n2", OUT_OF_SERVICE)?
            && lab.latest_failover("n2")?.phase() == Phase::Quarantined)
    })?;
    expect::only_fenced(lab, "n2")?;
    lab.kubectl(&["taint", "node", "n2", &format!("{OUT_OF_SERVICE}-")])?;
    expect::rejoined(lab, "n2")
}

/// The machine writes on, and Kubernetes would keep its volume attached for seven minutes.
fn a_node_is_deleted(lab: &Lab, writer: &Writer) -> Result<()> {
    let is_attached = || -> Result<bool> {
        Ok(lab.list("volumeattachments")?.iter().any(|it| it["spec"]["nodeName"] == "n3"))
    };
    set_policy(lab, json!({"pausedUntil": null}))?;
    assert!(is_attached()?);
    lab.cut("n3", &[Network::Cluster])?;
    lab.kubectl(&["delete", "node", "n3"])?;
    fails_over(lab, "n3", writer, Trigger::NodeDeleted)?;
    assert!(!is_attached()?);
    Ok(())
}

#[test]
fn an_out_of_service_taint_and_a_deleted_node_are_backed_with_a_fence() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        expect::settle_quickly(lab)?;
        let writers = start_writer_on_each(lab, &["n2", "n3"])?;
        set_policy(lab, json!({"triggers": {"silence": "Never"}}))?;
        a_node_is_declared_out_of_service(lab, &writers[0])?;
        a_node_is_deleted(lab, &writers[1])?;
        expect::clean_audits(&writers)
    })
}
