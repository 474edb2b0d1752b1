//! The ways to hold Picket back. One node stays lost, and each way takes over from the one before.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use picket_api::failover::Phase;
use picket_lab::{Lab, Network, Storage, Writer, holds_for, scenario};
use serde_json::json;

use super::operator::{FAR_FUTURE, held, no_failover_for, set_policy, time_of};
use crate::expect::{self, DEADLINE, LONG_ENOUGH};

const OUR_LABEL: &str = "picket.dev/exclude";
const MEDIK8S_LABEL: &str = "remediation.medik8s.io/exclude-from-remediation";
/// Outlasts the setting of both pauses, and the roll call that would follow.
const SHORT_PAUSE: Duration = Duration::from_secs(8);

fn label_node(lab: &Lab, labels: serde_json::Value) -> Result<()> {
    lab.patch("node/n2", &json!({"metadata": {"labels": labels}}))
}

fn pause_node(lab: &Lab, until: &str) -> Result<()> {
    lab.patch("node/n2", &json!({"metadata": {"annotations": {"picket.dev/paused-until": until}}}))
}

fn the_node_or_its_namespace_opts_out(lab: &Lab) -> Result<()> {
    label_node(lab, json!({OUR_LABEL: "true"}))?;
    lab.cut("n2", &[Network::Cluster])?;
    no_failover_for(lab, LONG_ENOUGH)?;

    label_node(lab, json!({OUR_LABEL: null, MEDIK8S_LABEL: "true"}))?;
    no_failover_for(lab, LONG_ENOUGH)?;

    set_policy(lab, json!({"workloads": {"excludeNamespaces": ["default"]}}))?;
    label_node(lab, json!({MEDIK8S_LABEL: null}))?;
    no_failover_for(lab, LONG_ENOUGH)
}

fn the_policy_only_observes(lab: &Lab) -> Result<()> {
    set_policy(lab, json!({"mode": "Observe", "workloads": {"excludeNamespaces": null}}))?;
    let observed = lab.wait_for_failover("n2", Phase::Observed, "Observed", DEADLINE)?;
    let would = format!("would fence {}/32 and move 1 pod", lab.address_seen_by_ceph("n2")?);
    let timeline = observed.status.unwrap().timeline;
    assert!(timeline.iter().any(|entry| entry.message.contains(&would)), "{timeline:?}");
    holds_for("the loss is recorded once", LONG_ENOUGH, || Ok(lab.failovers()?.len() == 1))?;
    expect::nothing_fenced(lab)
}

fn the_policy_or_the_node_is_paused(lab: &Lab) -> Result<()> {
    set_policy(lab, json!({"mode": "Enforce", "pausedUntil": FAR_FUTURE}))?;
    held(lab, &["n2"], "Paused")?;

    pause_node(lab, "tomorrow")?;
    set_policy(lab, json!({"pausedUntil": null}))?;
    lab.wait_for_failover("n2", Phase::Pending, "InvalidPause", DEADLINE)?;
    pause_node(lab, FAR_FUTURE)?;
    held(lab, &["n2"], "Paused")
}

fn both_pauses_expire(lab: &Lab) -> Result<()> {
    let end = Timestamp::from_second((Timestamp::now() + SHORT_PAUSE).as_second())?;
    set_policy(lab, json!({"pausedUntil": end.to_string()}))?;
    pause_node(lab, &end.to_string())?;
    let failover = lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
    assert!(time_of(&failover, "FenceRequested") >= Some(end.into()), "{failover:?}");
    expect::only_fenced(lab, "n2")
}

fn only_the_pods_that_opted_out_stay(lab: &Lab, writers: &[Writer]) -> Result<()> {
    let (moving, staying) = writers.split_at(1);
    expect::moved_off("n2", moving, 1)?;
    let pods = lab.latest_failover("n2")?.status.unwrap().pods.into_iter();
    let left: Vec<_> = pods.filter_map(|pod| Some((pod.name, pod.why?.reason))).collect();
    let opted_out: Vec<_> = staying.iter().map(|it| (it.pod(), "OptedOut".to_owned())).collect();
    assert_eq!(left, opted_out);
    let node = lab.get("node/n2")?;
    for writer in staying {
        assert!(node["status"]["volumesInUse"].to_string().contains(writer.name()));
    }
    assert!(expect::untouched(lab, staying)?);
    Ok(())
}

#[test]
fn opting_out_observing_and_pausing_each_hold_a_failover_and_none_a_rejoin() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        expect::settle_quickly(lab)?;
        let start = |name| lab.start_writer(name, Storage::Rbd, "n2");
        let writers = [start("plain")?, start("annotated")?, start("selected")?];
        lab.kubectl(&["annotate", "pod", "annotated-0", "picket.dev/exclude=true"])?;
        let selector = json!({"matchLabels": {"writer": "selected"}});
        set_policy(lab, json!({"workloads": {"excludePods": selector}}))?;

        the_node_or_its_namespace_opts_out(lab)?;
        the_policy_only_observes(lab)?;
        the_policy_or_the_node_is_paused(lab)?;
        assert!(expect::untouched(lab, &writers)?);
        both_pauses_expire(lab)?;
        only_the_pods_that_opted_out_stay(lab, &writers)?;

        set_policy(lab, json!({"pausedUntil": FAR_FUTURE}))?;
        pause_node(lab, FAR_FUTURE)?;
        lab.heal("n2")?;
        expect::rejoined(lab, "n2")?;
        for writer in &writers {
            writer.wait_for_owner(1, DEADLINE)?;
        }
        expect::clean_audits(&writers)
    })
}
