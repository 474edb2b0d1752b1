//! `Fencing`: the node is tainted and the fences are raised. No pod is touched.

use picket_api::failover::FenceState;

use super::draft::{Draft, Entry};
use super::requests;
use crate::plan::facts::Topic;
use crate::plan::fence::network_fence;
use crate::plan::reason::{Reason, finding, names};
use crate::plan::rules::fence_first::{self, Unconfirmed};
use crate::plan::rules::{fresh_evidence, unfence_on_proof};
use crate::plan::timing::PODS_TO_ACT;

pub fn advance(draft: &mut Draft) {
    let (facts, failover) = (draft.facts, draft.failover);
    if let Some((life, node)) = fresh_evidence::sure_sign_of_life(facts, failover).zip(draft.node())
    {
        // A list from before the sign of life may lack a deletion, and so a new owner elsewhere.
        let is_fresh = facts.has_listed_since(&node.name, Topic::CalledOff);
        let Some(pods) = draft.pods(PODS_TO_ACT).filter(|_| is_fresh) else { return };
        if let Some(permit) = unfence_on_proof::nothing_moved(facts, failover, &life, node, pods) {
            // A pod that was bound just before the taint may have lost its mounts too.
            draft.record_pods(&draft.classify(pods));
            draft.status.called_off = true;
            return draft.enter(Entry::Unfencing(permit));
        }
    }
    if hold(draft) {
        let addresses = names(draft.status.fences.iter().flat_map(|fence| &fence.cidrs));
        let why = finding("FenceConfirmed", format!("Ceph has blocklisted {addresses}"));
        draft.enter(Entry::Evacuating(why));
    }
}

/// Keeps the taint and the fences standing, in this phase and the two after it. Returns whether
/// they all are.
pub fn hold(draft: &mut Draft) -> bool {
    let (facts, failover) = (draft.facts, draft.failover);
    requests::correct_secrets(draft);
    // Without the taint, a removed pod's replacement could be scheduled straight back.
    let is_tainted = draft.node().is_none_or(|node| draft.set_tainted(node, true));
    requests::delete_retired(draft);
    let fences = failover.fences().iter();
    draft.actions.extend(fences.clone().filter_map(|it| network_fence::raise(facts, failover, it)));
    if let Some(why) = fences.clone().find_map(|it| fence_first::confirmed(facts, it).err()) {
        draft.wait(why.finding(), !matches!(why, Unconfirmed::FenceUnanswered(_)));
        requests::send_when_clear(draft);
        return false;
    }
    draft.status.fences.iter_mut().for_each(|fence| fence.state = FenceState::Confirmed);
    is_tainted && fences.len() > 0
}
