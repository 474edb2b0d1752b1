//! What several scenarios expect of a lab that runs Picket.

use std::time::Duration;

use anyhow::{Context, Result};
use picket_api::failover::{FENCED_TAINT, Phase};
use picket_lab::{Blocklist, Lab, Options, PICKET_NAMESPACE, Way, Writer, wait_for, wait_until};
use serde_json::json;

pub const DEADLINE: Duration = Duration::from_secs(120);
/// Several times what a tuned failover takes from a fault to the removal of the pods.
pub const LONG_ENOUGH: Duration = Duration::from_secs(8);

pub fn tuned() -> Options {
    Options { tuned: true, ..Options::default() }
}

pub fn tuned_with(fence: Way) -> Options {
    Options { fence, ..tuned() }
}

/// Waits for an event with this reason, and returns what it says.
pub fn event(lab: &Lab, reason: &str) -> Result<String> {
    wait_for(&format!("the event {reason}"), DEADLINE, || {
        let events = lab.list(&format!("events --field-selector reason={reason}"))?;
        Ok(events.last().and_then(|it| it["message"].as_str()).map(str::to_owned))
    })
}

/// Waits until the fencer's leader serves this line among its metrics.
pub fn metric(lab: &Lab, line: &str) -> Result<()> {
    wait_until(line, DEADLINE, || {
        let metrics = lab.pod_get(PICKET_NAMESPACE, &lab.fencer_leader()?.pod, 9742, "/metrics")?;
        Ok(metrics.lines().any(|it| it == line))
    })
}

/// Waits until the object has the condition with this reason, and returns what it says.
pub fn condition(lab: &Lab, object: &str, kind: &str, reason: &str) -> Result<String> {
    wait_for(&format!("{kind} of {object} to be {reason}"), DEADLINE, || {
        let conditions = lab.get(object)?["status"]["conditions"].take();
        let mut all = conditions.as_array().into_iter().flatten();
        let found = all.find(|it| it["type"] == kind && it["reason"] == reason);
        let found = found.with_context(|| format!("its conditions are {conditions}"))?;
        Ok(found["message"].as_str().map(str::to_owned))
    })
}

pub fn settle_quickly(lab: &Lab) -> Result<()> {
    lab.patch("failoverpolicy/default", &json!({"spec": {"rejoin": {"settleFor": "2s"}}}))
}

pub fn pause(lab: &Lab) -> Result<()> {
    lab.patch("failoverpolicy/default", &json!({"spec": {"pausedUntil": "2099-01-01T00:00:00Z"}}))
}

pub fn unpause(lab: &Lab) -> Result<()> {
    lab.patch("failoverpolicy/default", &json!({"spec": {"pausedUntil": null}}))
}

/// Ceph's blocklist holds the address that it sees this node at, and nothing else.
pub fn only_fenced(lab: &Lab, node: &str) -> Result<()> {
    let ranges = [format!("{}/32", lab.address_seen_by_ceph(node)?)].into();
    assert_eq!(lab.blocklist()?, Blocklist { ranges, ..Default::default() });
    Ok(())
}

pub fn nothing_fenced(lab: &Lab) -> Result<()> {
    assert_eq!(lab.blocklist()?, Blocklist::default());
    assert!(lab.network_fences()?.is_empty());
    for node in lab.nodes() {
        assert!(!lab.has_taint(&node, FENCED_TAINT)?, "{node} is tainted");
    }
    Ok(())
}

pub fn clean_audits(writers: &[Writer]) -> Result<()> {
    for writer in writers {
        let audit = writer.audit()?;
        assert!(audit.is_clean(), "{}: {audit}", writer.name());
    }
    Ok(())
}

/// Each writer's owner number `owner` writes on another node, and nothing is lost or stale.
pub fn moved_off(node: &str, writers: &[Writer], owner: usize) -> Result<()> {
    for writer in writers {
        assert_ne!(writer.wait_for_owner(owner, DEADLINE)?.first.node, node);
    }
    clean_audits(writers)
}

pub fn rejoined(lab: &Lab, node: &str) -> Result<()> {
    lab.wait_for_failover(node, Phase::Completed, "Rejoined", DEADLINE)?;
    nothing_fenced(lab)
}

/// Its fence is lifted, though the machine has not come back.
pub fn released(lab: &Lab, node: &str) -> Result<()> {
    lab.wait_for_failover(node, Phase::Completed, "Released", DEADLINE)?;
    nothing_fenced(lab)
}

/// Whether each writer's pod is still its last owner, running, and not being deleted.
pub fn untouched(lab: &Lab, writers: &[Writer]) -> Result<bool> {
    for writer in writers {
        let pod = lab.get(&format!("pod/{}", writer.pod()))?;
        let is_owner = writer
            .owners()?
            .last()
            .is_some_and(|owner| pod["metadata"]["uid"] == owner.last.pod_uid);
        if !is_owner
            || pod["status"]["phase"] != "Running"
            || !pod["metadata"]["deletionTimestamp"].is_null()
        {
            return Ok(false);
        }
    }
    Ok(true)
}
