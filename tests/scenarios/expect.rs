//! What several scenarios expect of a lab that runs Picket.

use std::time::Duration;

use anyhow::Result;
use picket_api::failover::{FENCED_TAINT, Phase};
use picket_lab::{Blocklist, Lab, Options, Writer};
use serde_json::json;

pub const DEADLINE: Duration = Duration::from_secs(120);
/// Several times what a tuned failover takes from a fault to the removal of the pods.
pub const LONG_ENOUGH: Duration = Duration::from_secs(8);

pub fn tuned() -> Options {
    Options { tuned: true, ..Options::default() }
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
    assert!(lab.list("networkfences")?.is_empty());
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
