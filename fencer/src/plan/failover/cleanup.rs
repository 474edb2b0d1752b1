//! Rids a returned node of its old Ceph clients: by stopping their pods and, where a policy asks
//! for that, by an order to its agent.

use kube::ResourceExt;
use picket_api::failover::OrderedCleanup;
use picket_api::failover_policy::Mode;
use picket_api::node_health::{CleanupAction, CleanupOrder};

use super::draft::Draft;
use crate::plan::action::Action;
use crate::plan::facts::{Coverage, Seen, Topic};
use crate::plan::reason::finding;
use crate::plan::rules::only_fenced;
use crate::plan::rules::unfence_on_proof::{Leftovers, Returned};
use crate::plan::timing::KUBELETS_TURN;
use crate::snapshot::Pod;

/// The order for the agent, once the status says that it was given.
pub fn order(draft: &mut Draft, returned: &Returned, leftovers: Leftovers) -> Option<CleanupOrder> {
    let Returned { node, report, .. } = *returned;
    let policy = &draft.facts.policy_of(node)?.object.spec;
    let action = policy.cleanup().filter(|_| policy.mode == Mode::Enforce)?;
    let wanted = OrderedCleanup { action, boot_id: report.boot_id.clone() };
    let ordered = draft.status.cleanup.as_ref();
    // What is there after one reboot would be there after the next.
    let has_rebooted = !draft.status.machine.as_ref()?.boot_ids.contains(&report.boot_id)
        || ordered.is_some_and(|ordered| ordered.boot_id != report.boot_id);
    if leftovers.is_empty() || (action == CleanupAction::Reboot && has_rebooted) {
        return None;
    }
    if ordered != Some(&wanted) {
        if draft.facts.has_lasted(&node.name, Topic::Dirty, KUBELETS_TURN) {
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
        clients: leftovers.clients.into_iter().cloned().collect(),
        pod_volumes: leftovers.directories.into_iter().cloned().collect(),
    })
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
