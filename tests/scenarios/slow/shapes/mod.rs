//! The shapes that volumes and pods come in. One loss of n2 carries many of them.

pub mod clusters;
mod controllers;
pub mod manifests;
mod virtual_machines;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use picket_api::failover::{Phase, PodOutcome};
use picket_lab::{Lab, wait_until};

use crate::expect::DEADLINE;

/// A pod's name, without what its controller has added.
pub fn app(pod: &str) -> &str {
    pod.split('-').next().unwrap_or(pod)
}

/// Waits until each of these apps has a running pod on the node.
pub fn run_on(lab: &Lab, node: &str, apps: &[&str]) -> Result<()> {
    wait_until(&format!("{apps:?} to run on {node}"), DEADLINE, || {
        let pods =
            lab.list(&format!("pods --field-selector spec.nodeName={node},status.phase=Running"))?;
        let running: Vec<_> =
            pods.iter().filter_map(|pod| pod["metadata"]["name"].as_str()).map(app).collect();
        ensure!(apps.iter().all(|app| running.contains(app)), "only {running:?} do");
        Ok(true)
    })
}

/// Waits until the Failover of n2 has moved these apps' pods, has left those for these reasons,
/// and lists no others.
pub fn is_evacuated(lab: &Lab, moved: &[&str], left: &[(&str, &str)]) -> Result<()> {
    let moved = moved.iter().map(|app| (*app, "Moved"));
    let expected: BTreeSet<_> = moved.chain(left.iter().copied()).collect();
    wait_until(&format!("the pods of n2 to be {expected:?}"), DEADLINE, || {
        let status = lab.latest_failover("n2")?.status.unwrap_or_default();
        let fates = status.pods.iter().map(|pod| match (pod.outcome, &pod.why) {
            (PodOutcome::Moved, _) => (app(&pod.name), "Moved"),
            (PodOutcome::Left, Some(why)) => (app(&pod.name), why.reason.as_str()),
            _ => (app(&pod.name), "undecided"),
        });
        let fates: BTreeSet<_> = fates.collect();
        ensure!(fates == expected, "they are {fates:?}");
        Ok(status.phase == Phase::Quarantined)
    })
}

/// The PersistentVolumes that are attached to the node, and are not being detached.
fn attached(lab: &Lab, node: &str) -> Result<BTreeSet<String>> {
    let attachments = lab.list("volumeattachments")?;
    let standing = attachments.iter().filter(|it| {
        it["spec"]["nodeName"] == node && it["metadata"]["deletionTimestamp"].is_null()
    });
    let names = standing.filter_map(|it| it["spec"]["source"]["persistentVolumeName"].as_str());
    Ok(names.map(str::to_owned).collect())
}

/// Whether these are all that is attached to the node, and as many as its kubelet is said to use.
pub fn holds_only(lab: &Lab, node: &str, volumes: &[&str]) -> Result<bool> {
    let attached = attached(lab, node)?;
    ensure!(attached == volumes.iter().map(ToString::to_string).collect(), "it has {attached:?}");
    let in_use = lab.get(&format!("node/{node}"))?["status"]["volumesInUse"].take();
    ensure!(in_use.as_array().map_or(0, Vec::len) == volumes.len(), "it uses {in_use}");
    Ok(true)
}
