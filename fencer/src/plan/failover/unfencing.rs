//! `Unfencing`: each fence is lifted and its object deleted, and then the taint goes.

use kube::ResourceExt;
use picket_api::failover::{Fence, FenceState, Phase};

use super::draft::{Draft, Entry};
use super::requests::{self, lift_all};
use super::{adoption, cleanup};
use crate::plan::facts::Topic;
use crate::plan::reason::{Reason, finding};
use crate::plan::timing::{LONGEST_RESTART, PODS_TO_ACT, REQUEST_LINGERS};
use crate::plan::triggers;
use crate::snapshot::Pod;

pub fn advance(draft: &mut Draft) {
    requests::delete_retired(draft);
    adoption::retire_forgotten(draft);
    let ceded = lift_all(draft, |status| &mut status.ceded);
    if let Some(unlifted) = lift_all(draft, |status| &mut status.fences).or(ceded) {
        return draft.wait(unlifted.finding(), unlifted.is_trouble());
    }
    // Even a fence that was never confirmed may have landed, and broken these pods' mounts.
    if draft.status.called_off {
        let Some(pods) = draft.pods(PODS_TO_ACT) else { return };
        if cleanup::stop_cut_off_pods(draft, pods, |pod| pod.controller.is_some()) {
            return;
        }
        // A replacement that came to this node now would inherit a staged mount that is dead.
        let is_stopping = |pod: &Pod| {
            pod.terminating && draft.status.pods.iter().any(|record| record.uid == pod.uid)
        };
        if pods.iter().any(is_stopping)
            && !draft.facts.has_lasted(draft.node_name(), Topic::Restarting, LONGEST_RESTART)
        {
            return draft.wait(
                finding("PodsStopping", "waiting for the pods with Ceph volumes to stop"),
                false,
            );
        }
    }
    let facts = draft.facts;
    let still_fenced = facts.snapshot.failovers.values().any(|other| {
        other.spec.node_name == draft.node_name()
            && other.phase().needs_fence()
            && !facts.is_superseded(other)
    });
    if !still_fenced && draft.any_node().is_some_and(|node| !draft.set_tainted(node, false)) {
        return;
    }
    if !draft.status.retired.is_empty() || repeat_if_need_be(draft) {
        return;
    }
    // A cached Node may be from before the taint, which nothing would remove after this.
    let since = draft.facts.since(&draft.failover.name_any(), Topic::Ending);
    if !draft.facts.has_read_node(draft.node_name(), since) {
        return;
    }
    draft.enter(if draft.status.called_off {
        let message = "the fence and the taint are gone, and pods with Ceph volumes were restarted";
        Entry::Aborted(finding("RolledBack", message))
    } else {
        Entry::Completed(finding("Rejoined", "the fence and the taint are gone"))
    });
}

/// A request to fence that got no answer may land after the unfence, so that is sent again once it
/// cannot. Returns whether that is still to come.
fn repeat_if_need_be(draft: &mut Draft) -> bool {
    let Some(index) = draft.status.fences.iter().position(|fence| fence.unanswered) else {
        return false;
    };
    // The node's next failover must not wait for this one, and no late fence can harm it.
    if is_in_trouble(draft) {
        return false;
    }
    draft.status.slot_freed = true;
    let message = "the node is back in service, but an earlier request to fence it may still land; the unfence will be sent again";
    draft.wait(finding("Repeating", message), false);
    if draft.facts.has_lasted(&draft.failover.name_any(), Topic::Lingering, REQUEST_LINGERS) {
        for index in index..draft.status.fences.len() {
            let fence = &draft.status.fences[index];
            if fence.unanswered {
                draft.status.fences[index] =
                    Fence { state: FenceState::Repeating, ..draft.successor_of(fence) };
            }
        }
    }
    true
}

fn is_in_trouble(draft: &mut Draft) -> bool {
    let facts = draft.facts;
    let Some(node) = draft.node() else { return true };
    let is_requested = (facts.snapshot.failovers.values())
        .any(|other| other.spec.node_name == node.name && other.phase() == Phase::Pending);
    let policy = facts.policy_of(node).map(|policy| &policy.object.spec);
    is_requested
        || policy.is_some_and(|policy| {
            let suspicions = triggers::suspicions(facts, node, policy);
            triggers::verdict(facts, node, &suspicions).is_some()
        })
}
