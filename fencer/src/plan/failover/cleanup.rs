//! Has a returned node's agent get rid of its old Ceph clients, where a policy asks for that.

use std::time::Duration;

use kube::ResourceExt;
use picket_api::failover::OrderedCleanup;
use picket_api::failover_policy::Mode;
use picket_api::node_health::{CleanupAction, CleanupOrder};

use super::step::Step;
use crate::plan::pass::Topic;
use crate::plan::proof::{Blocker, Leftovers, Returned};
use crate::plan::reason::finding;

/// The kubelet goes first, and often needs no help.
const KUBELETS_TURN: Duration = Duration::from_secs(10);

/// Returns the agent's complaint, if it has one.
pub fn order(step: &mut Step, returned: &Returned, leftovers: Leftovers) -> Option<Blocker> {
    let Returned { node, report, .. } = *returned;
    let policy = &step.cluster.policy_of(node)?.object.spec;
    let action = policy.cleanup().filter(|_| policy.mode == Mode::Enforce)?;
    let wanted = OrderedCleanup { action, boot_id: report.boot_id.clone() };
    let ordered = step.status.cleanup.as_ref();
    // What is there after one reboot would be there after the next.
    let has_rebooted = !step.machine().boot_ids.contains(&report.boot_id)
        || ordered.is_some_and(|ordered| ordered.boot_id != report.boot_id);
    if leftovers.is_empty() || (action == CleanupAction::Reboot && has_rebooted) {
        return None;
    }
    if ordered != Some(&wanted) {
        if step.pass.has_lasted(&node.name, Topic::Dirty, KUBELETS_TURN) {
            let what = match action {
                CleanupAction::Unmount => "unmount them",
                CleanupAction::Reboot => "reboot it",
            };
            let message = format!(
                "old Ceph clients or their directories are still on the node; its agent is to {what}"
            );
            step.record(finding("CleanupOrdered", message));
            step.status.cleanup = Some(wanted);
        }
        return None;
    }
    let order = CleanupOrder {
        action,
        boot_id: wanted.boot_id,
        failover: step.failover.name_any(),
        clients: leftovers.clients.into_iter().cloned().collect(),
        pod_volumes: leftovers.directories.into_iter().cloned().collect(),
    };
    step.pass.cleanups.insert(node.name.clone(), order);
    report.cleanup_error.clone().map(Blocker::CleanupFailed)
}
