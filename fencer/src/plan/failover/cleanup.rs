//! Rids a returned node of its old Ceph clients: by stopping their pods and, where a policy asks
//! for that, by an order to its agent.

use kube::ResourceExt;
use picket_api::failover::{FenceState, OrderedCleanup};
use picket_api::node_health::{CleanupAction, CleanupOrder};

use super::draft::Draft;
use super::rebooting;
use crate::plan::action::Action;
use crate::plan::facts::{Coverage, Policy, Seen, Topic};
use crate::plan::reason::finding;
use crate::plan::rules::unfence_on_proof::{Leftovers, Returned};
use crate::plan::rules::{fresh_evidence, only_fenced};
use crate::plan::timing::{KUBELETS_TURN, VERDICT_LIFETIME};
use crate::snapshot::{Node, Pod};

/// The order for the agent, once the status says that it was given.
pub fn order(
    draft: &mut Draft,
    returned: &Returned,
    leftovers: Leftovers,
    pods: &[Pod],
) -> Option<CleanupOrder> {
    let Returned { node, report, .. } = *returned;
    let policy = draft.facts.policy_of(node).and_then(Policy::enforced);
    // What is there after one reboot would be there after the next.
    let has_rebooted = !draft.status.machine.as_ref()?.boot_ids.contains(&report.boot_id)
        || draft.status.cleanup.as_ref().is_some_and(|it| it.boot_id != report.boot_id)
        || draft.status.reboot.as_ref().is_some_and(|reboot| reboot.done);
    draft.status.reboot.iter_mut().for_each(|reboot| reboot.done = has_rebooted);
    let reboot_after = policy.and_then(|policy| policy.reboot_after());
    let reboots = match reboot_after.filter(|_| !has_rebooted && !leftovers.is_empty()) {
        Some(after) => rebooting::advance(draft, node, pods, after),
        None => {
            rebooting::give_up_turn(draft);
            false
        }
    };
    let action = if reboots { CleanupAction::Reboot } else { policy?.cleanup()? };
    if leftovers.is_empty() || (action == CleanupAction::Reboot && has_rebooted) {
        return None;
    }
    let wanted = OrderedCleanup { action, boot_id: report.boot_id.clone() };
    if draft.status.cleanup.as_ref() != Some(&wanted) {
        if reboots || draft.facts.has_lasted(&node.name, Topic::Dirty, KUBELETS_TURN) {
            let what = match action {
                CleanupAction::Unmount => "unmount them",
                CleanupAction::Reboot => "reboot it",
            };
            let message = format!(
                "old Ceph clients or their directories are still on the node; its agent is to {what}"
            );
            draft.record(finding("CleanupOrdered", message));
            draft.status.cleanup = Some(wanted);
        }
        return None;
    }
    Some(CleanupOrder {
        action,
        boot_id: wanted.boot_id,
        failover: draft.failover.name_any(),
        clients: leftovers.clients,
        pod_volumes: leftovers.directories,
    })
}

/// Stops the pods of a returned node, so that they let go of their dead mounts.
pub fn stop_pods_on_return(draft: &Draft, node: &Node, pods: &[Pod]) -> Option<Action> {
    // A replacement on this node could mount ahead of a fence that is yet to land. It would not be
    // on record, so nothing would stop it once that fence had broken its mount.
    let open = draft.status.fences.iter().filter(|fence| fence.state != FenceState::Confirmed);
    let (facts, open) = (draft.facts, Coverage::of_fences(open));
    let may_stop = |pod: &Pod| !(pod.tolerates_fence && facts.uses(pod, &open));
    let stop = stop_cut_off_pods(draft, pods, may_stop)?;
    // If the node is lost again, a pod that has mounted at a new address would go on writing.
    let is_just_back = facts.now.moment < facts.since(&node.name, Topic::Back) + VERDICT_LIFETIME;
    (is_just_back || fresh_evidence::is_in_touch(facts, node)).then_some(stop)
}

/// The graceful deletion of recorded pods whose mounts a fence has broken, if there are any.
pub fn stop_cut_off_pods(
    draft: &Draft,
    pods: &[Pod],
    may_stop: impl Fn(&Pod) -> bool,
) -> Option<Action> {
    let (facts, status) = (draft.facts, &draft.status);
    let sent = Coverage::of_fences(status.fences.iter().filter(|it| draft.was_sent(it)));
    let classified = only_fenced::classify(facts, draft.node_name(), &[], pods, &sent);
    let cut_off = classified.into_iter().filter(|it| it.is_cut_off).map(|it| it.pod);
    let is_recorded = |pod: &Pod| status.pods.iter().any(|record| record.uid == pod.uid);
    let pods: Vec<_> = cut_off
        .filter(|pod| !pod.terminating && is_recorded(pod) && may_stop(pod))
        .cloned()
        .collect();
    let (failover, node) = (Seen::of(draft.failover), draft.node_name().to_owned());
    (!pods.is_empty()).then_some(Action::StopPods { failover, node, pods })
}
