//! Three nodes that also run Ceph and the control plane.

mod addresses;
mod evicted;
pub mod leaders;
mod marking;
mod plugin;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use picket_api::failover::{FENCED_TAINT, Phase};
use picket_lab::{Lab, Options, Way};

use crate::expect;

/// A lost controller manager, attacher and monitor each take their time, and then Ceph catches up.
const DEADLINE: Duration = Duration::from_secs(240);

pub fn compact(fence: Way) -> Options {
    Options { compact: true, ..expect::tuned_with(fence) }
}

/// What the node's latest failover says under this reason.
fn timeline(lab: &Lab, node: &str, reason: &str) -> Result<String> {
    let timeline = lab.latest_failover(node)?.status.unwrap_or_default().timeline;
    let said = timeline.into_iter().filter(|it| it.reason == reason).map(|it| it.message);
    Ok(Vec::from_iter(said).join("\n"))
}

/// Other nodes' pods see it at its address of the pod network, and its own at their gateway.
fn ranges_of(lab: &Lab, node: &str) -> Result<BTreeSet<String>> {
    Ok(lab.addresses_seen_by_ceph(node)?.iter().map(|it| format!("{it}/32")).collect())
}

/// Nothing is fenced or tainted, and Ceph is whole.
fn healed(lab: &Lab, node: &str) -> Result<()> {
    lab.wait_for_failover(node, Phase::Completed, "Rejoined", DEADLINE)?;
    assert_eq!(lab.blocklist()?.ranges, BTreeSet::new());
    assert!(!lab.has_taint(node, FENCED_TAINT)?);
    lab.wait_until_ceph_is_healthy()
}
