//! What it takes to fail over again and again in one lab.

use std::time::Duration;

use anyhow::{Result, ensure};
use picket_api::node_health::{FENCEABLE, WITNESSED};
use picket_lab::{Lab, Storage, Writer, condition_is_true, wait_until};
use serde_json::json;

const DEADLINE: Duration = Duration::from_secs(180);

pub fn settle_quickly(lab: &Lab) -> Result<()> {
    lab.patch("failoverpolicy/default", &json!({"spec": {"rejoin": {"settleFor": "1s"}}}))
}

/// A record of earlier failovers would make a node settle for longer each time.
pub fn forget_failovers(lab: &Lab) -> Result<()> {
    lab.kubectl(&["delete", "failovers", "--all"]).map(drop)
}

/// Returns when every node is protected again, and can mount a volume.
pub fn start_afresh(lab: &Lab) -> Result<()> {
    forget_failovers(lab)?;
    lab.wait_for_rollout(picket_lab::PICKET_NAMESPACE)?;
    lab.wait_for_rollout("rook-ceph")?;
    lab.nodes().iter().try_for_each(|node| wait_for_csi_drivers(lab, node))?;
    wait_until("every node to be protected", DEADLINE, || {
        for health in lab.list("nodehealths")? {
            let is_protected =
                [FENCEABLE, WITNESSED].iter().all(|it| condition_is_true(&health, it));
            ensure!(
                is_protected,
                "{} is not: {}",
                health["metadata"]["name"],
                health["status"]["conditions"]
            );
        }
        Ok(true)
    })
}

/// After a boot that takes longer than a quick rejoin, and until then the kubelet retries each mount
/// after ever longer pauses. The plugins' pods and the CSINode may still show the boot before.
fn wait_for_csi_drivers(lab: &Lab, node: &str) -> Result<()> {
    wait_until(&format!("the kubelet of {node} to register the CSI drivers"), DEADLINE, || {
        let path = format!("/api/v1/nodes/{node}/proxy/metrics");
        let metrics = lab.kubectl(&["get", "--raw", &path])?;
        let registered = metrics.lines().filter(|line| {
            line.starts_with("plugin_manager_total_plugins") && line.contains("actual_state")
        });
        Ok(Storage::BOTH
            .iter()
            .all(|it| registered.clone().any(|line| line.contains(&it.driver()))))
    })
}

pub fn audit<'w>(writers: impl IntoIterator<Item = &'w Writer<'w>>) -> Result<()> {
    writers.into_iter().try_for_each(|writer| {
        let audit = writer.audit()?;
        ensure!(audit.is_clean(), "{}: {audit}", writer.name());
        Ok(())
    })
}

/// For each writer, the number that its next owner will have.
pub fn owner_counts(writers: &[Writer]) -> Result<Vec<usize>> {
    writers.iter().map(|writer| Ok(writer.owners()?.len())).collect()
}
