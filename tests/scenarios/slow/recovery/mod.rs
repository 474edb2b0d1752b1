//! Every pod of a lost node is moved, evicted or named, and followed until it runs again. The node
//! comes back too, and so does a sick volume.

mod healing;
mod old_pods;
mod other_volumes;
mod postgres;
mod reboot;
mod remediation;
mod replacements;

use anyhow::{Context, Result, ensure};
use picket_api::failover::Replacement;
use picket_lab::{Lab, wait_for, wait_until};
use serde_json::{Value, json};

use super::shapes::app;
use super::shapes::manifests::with_volume;
use crate::expect::{self, DEADLINE};

/// A pod that does nothing, and has no volume.
fn idle_pod(lab: &Lab) -> Result<Value> {
    let mut spec = lab.writer("db")?.idle_pod_spec();
    (spec["volumes"], spec["containers"][0]["volumeMounts"]) = (json!([]), json!([]));
    Ok(spec)
}

/// Has the pod's container run a script, with the node's programs and users.
fn running(script: &str, mut pod: Value) -> Value {
    pod["containers"][0]["command"] = json!(["/usr/bin/bash", "-ec", script]);
    pod["containers"][0]["args"] = json!([]);
    for (name, path) in [("usr", "/usr"), ("users", "/etc/passwd")] {
        pod = with_volume(pod, name, json!({"hostPath": {"path": path}}));
        let mounts = pod["containers"][0]["volumeMounts"].as_array_mut().expect("its mounts");
        *mounts.last_mut().expect("the new one") =
            json!({"name": name, "mountPath": path, "readOnly": true});
    }
    pod
}

/// Needs a privileged agent.
fn set_rejoin(lab: &Lab, rejoin: &Value) -> Result<()> {
    lab.upgrade_picket("agent.privileged=true")?;
    expect::settle_quickly(lab)?;
    lab.patch("failoverpolicy/default", &json!({"spec": {"rejoin": rejoin}}))?;
    lab.wait_until_protected()
}

/// Waits until the replacement of this app's pod on n2 is `Ready`, or is held for this reason.
fn replacement(lab: &Lab, of: &str, state: &str) -> Result<Replacement> {
    wait_for(&format!("the replacement of {of} to be {state}"), DEADLINE, || {
        let status = lab.latest_failover("n2")?.status.unwrap_or_default();
        let old = status.pods.iter().chain(&status.evicted).find(|it| app(&it.name) == of);
        let found = old.and_then(|old| status.replacement_of(&old.uid)).context("there is none")?;
        let held = found.waiting.as_ref().map(|why| why.reason.as_str());
        ensure!(
            held.or(found.ready_after_seconds.map(|_| "Ready")) == Some(state),
            "it is {found:?}"
        );
        Ok(Some(found.clone()))
    })
}

/// Waits for an event with this reason on an object of each of these kinds and apps.
fn told(lab: &Lab, reason: &str, about: &[(&str, &str)]) -> Result<()> {
    wait_until(&format!("the event {reason} on {about:?}"), DEADLINE, || {
        let events = lab.list(&format!("events --field-selector reason={reason}"))?;
        let objects = events.iter().map(|it| &it["involvedObject"]);
        let found: Vec<_> = objects
            .filter_map(|it| it["kind"].as_str().zip(it["name"].as_str().map(app)))
            .collect();
        ensure!(about.iter().all(|it| found.contains(it)), "it is on {found:?}");
        Ok(true)
    })
}
