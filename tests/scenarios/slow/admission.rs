//! The real fencer and the real API server, with calls that hang or are refused.

use anyhow::{Context, Result, ensure};
use picket_api::failover::{Phase, PodOutcome};
use picket_lab::admission::{OnTimeout, Requests};
use picket_lab::{Lab, Storage, Volume, Writer, scenario, wait_until};
use serde_json::json;

use super::shapes::manifests::workload;
use crate::expect::{self, DEADLINE};

/// Starts a writer on n2, and returns its pod's name too. Unlike a StatefulSet, a Deployment does
/// not itself delete a pod that is marked as Failed.
fn deploy<'a>(lab: &'a Lab, name: &str) -> Result<(Writer<'a>, String)> {
    let writer = lab.prepare_writer(name, Volume::of(Storage::Rbd))?;
    lab.apply(&[workload("Deployment", name, writer.pod_spec())])?;
    assert_eq!(writer.wait_for_owner(0, DEADLINE)?.first.node, "n2");
    let pods = lab.list(&format!("pods -l app={name}"))?;
    let pod = pods[0]["metadata"]["name"].as_str().context("the pod has no name")?;
    Ok((writer, pod.to_owned()))
}

fn rejoin(lab: &Lab) -> Result<()> {
    lab.power_on("n2")?;
    expect::rejoined(lab, "n2")?;
    // The next failover would otherwise count as a flap.
    lab.kubectl(&["delete", "failovers", "--all"]).map(drop)
}

fn a_failover_passes_a_hung_write_of_upkeep(lab: &Lab) -> Result<()> {
    let writers = [lab.start_writer("files", Storage::CephFs, "n2")?];
    let writes = Requests::writing_status("cephbackends.picket.dev", "rook-ceph");
    let mut webhook = lab.hang("upkeep", &writes, OnTimeout::Ignore { webhooks: 3 })?;
    let is_written = || {
        let backend = lab.get("cephbackend/rook-ceph")?;
        anyhow::Ok(backend["status"]["observedGeneration"] == backend["metadata"]["generation"])
    };
    lab.patch("cephbackend/rook-ceph", &json!({"spec": {"drillEvery": "Never"}}))?;
    wait_until("the fencer to write the backend's status", DEADLINE, || Ok(webhook.was_called()))?;

    lab.power_off("n2")?;
    lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
    assert!(!is_written()?, "the failover has waited for the backend's status");
    wait_until("the write to outlast the webhooks", DEADLINE, is_written)?;
    expect::moved_off("n2", &writers, 1)?;
    webhook.remove()?;
    rejoin(lab)
}

fn each_pod_waits_only_for_its_own_webhook(lab: &Lab) -> Result<()> {
    // By name, the quick one is the last to be removed.
    let (closed, closed_pod) = deploy(lab, "closed")?;
    let (open, open_pod) = deploy(lab, "open")?;
    let (quick, quick_pod) = deploy(lab, "quick")?;
    let fails_open = OnTimeout::Ignore { webhooks: 2 };
    let mut slow = lab.hang("slow", &Requests::deleting(&open_pod), fails_open)?;
    let refusing = lab.hang("refusing", &Requests::deleting(&closed_pod), OnTimeout::Fail)?;
    let is_there = |pod: &str| anyhow::Ok(lab.find(&format!("pod/{pod}"))?.is_some());

    lab.power_off("n2")?;
    expect::moved_off("n2", &[quick], 1)?;
    assert!(!is_there(&quick_pod)?);
    assert!(is_there(&open_pod)?, "the quick pod has waited for the slow one");
    assert!(slow.was_called());

    expect::moved_off("n2", &[open], 1)?;
    wait_until("the slow pod to be gone", DEADLINE, || Ok(!is_there(&open_pod)?))?;
    wait_until("the Failover to name the webhook that refuses", DEADLINE, || {
        let status = json!(lab.latest_failover("n2")?.status).to_string();
        ensure!(status.contains(&refusing.name()), "its status is {status}");
        Ok(true)
    })?;
    assert!(is_there(&closed_pod)?);

    refusing.remove()?;
    expect::moved_off("n2", &[closed], 1)?;
    rejoin(lab)
}

#[test]
fn a_webhook_that_hangs_delays_only_what_it_is_asked_about() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        expect::settle_quickly(lab)?;
        a_failover_passes_a_hung_write_of_upkeep(lab)?;
        each_pod_waits_only_for_its_own_webhook(lab)
    })
}

#[test]
fn a_pod_that_may_not_be_deleted_is_left_and_the_node_rejoins() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        expect::settle_quickly(lab)?;
        let held = [lab.start_writer("held", Storage::CephFs, "n2")?];
        let free = [lab.start_writer("free", Storage::Rbd, "n2")?];
        lab.refuse(&Requests::deleting(&held[0].pod()))?;

        lab.power_off("n2")?;
        expect::moved_off("n2", &free, 1)?;
        wait_until("the quarantine", DEADLINE, || {
            Ok(lab.latest_failover("n2")?.phase() == Phase::Quarantined)
        })?;
        let pods = lab.latest_failover("n2")?.status.unwrap().pods;
        let fates = pods.iter().map(|pod| {
            (pod.name.as_str(), pod.outcome, pod.why.as_ref().map(|why| why.reason.as_str()))
        });
        assert_eq!(
            Vec::from_iter(fates),
            [
                ("free-0", PodOutcome::Moved, None),
                ("held-0", PodOutcome::Left, Some("DeletionRefused"))
            ]
        );

        lab.power_on("n2")?;
        expect::rejoined(lab, "n2")?;
        [held, free].iter().try_for_each(|it| expect::clean_audits(it))
    })
}
