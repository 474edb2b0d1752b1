//! A failover that is called off before anything has moved.

use picket_api::failover::{FenceState, Phase};

use super::cleanup;
use super::draft::{Draft, Entry};
use crate::plan::action::Action;
use crate::plan::facts::{Standing, Topic};
use crate::plan::reason::{Reason, finding};
use crate::plan::rules::fresh_evidence;
use crate::plan::rules::unfence_on_proof::{Blocker, nothing_moved};
use crate::plan::timing::{LONGEST_RESTART, PODS_TO_ACT};
use crate::snapshot::{Node, Pod};

/// Returns whether the node shows life, and the failover is or may be called off for that.
pub fn call_off(draft: &mut Draft) -> bool {
    let (facts, failover) = (draft.facts, draft.failover);
    let life = fresh_evidence::sure_sign_of_life(facts, failover);
    let Some((life, node)) = life.zip(draft.node()) else { return false };
    // A list from before the sign of life may lack a deletion, and so a new owner elsewhere.
    let is_fresh = facts.has_listed_since(&node.name, Topic::CalledOff);
    let Some(pods) = facts.pods(&node.name, PODS_TO_ACT).filter(|_| is_fresh) else { return true };
    let Some(permit) = nothing_moved(facts, failover, &life, node, pods) else { return false };
    // A pod that was bound just before the taint may have lost its mounts too.
    draft.record_pods(&draft.classify(pods));
    draft.status.called_off = true;
    draft.enter(Entry::Unfencing(permit));
    true
}

/// A pod that came while the taint was lifted may share a dead mount, so it is restarted too. Returns
/// whether those are on record.
pub fn record_newcomers(draft: &mut Draft, node: &Node) -> bool {
    let facts = draft.facts;
    let is_fresh = facts.has_listed_since(&node.name, Topic::TaintBack);
    let pods = facts.pods(&node.name, PODS_TO_ACT).filter(|_| is_fresh);
    pods.map(|pods| draft.record_pods(&draft.classify(pods))).is_some()
}

/// The fences whose objects the API server has never created, as far as this fencer has seen.
pub fn refused_from_the_start(draft: &Draft) -> Vec<String> {
    let (facts, mut refused) = (draft.facts, Vec::new());
    for fence in &draft.status.fences {
        if !draft.was_sent(fence) {
            facts.since(&fence.name, Topic::Unsent);
        } else if matches!(
            (facts.standing(fence), fence.state),
            (Standing::Missing, FenceState::Planned)
        ) && fence.monitors.is_none()
            && facts.recall(&fence.name, Topic::Unsent).is_some()
            && facts.snapshot.refusals.contains_key(&fence.name)
        {
            refused.push(fence.name.clone());
        }
    }
    refused
}

pub fn has_sent_any(draft: &Draft) -> bool {
    draft.status.fences.iter().any(|fence| draft.was_sent(fence))
}

/// Even a fence that was never confirmed may have landed, and broken the pods' mounts. Returns
/// whether they have been restarted.
pub fn restart_pods(draft: &mut Draft) -> bool {
    let (facts, key) = (draft.facts, draft.key());
    let Some(node) = draft.node().filter(|_| has_sent_any(draft)) else { return true };
    let Some(pods) = facts.pods(&node.name, PODS_TO_ACT) else { return false };
    let stop = cleanup::stop_cut_off_pods(draft, pods, |pod| pod.controller.is_some());
    // With no fence and no kubelet to stop it, a deleted pod would write beside its replacement.
    // And a later failover could no longer be called off.
    let is_alone = facts
        .failovers_of(&node.name)
        .all(|it| it.phase() == Phase::Unfencing || facts.is_superseded(it));
    if stop.is_some() && !(is_alone && fresh_evidence::is_in_touch(facts, node)) {
        let why = if facts.is_doubted(node) { Blocker::NodeAway } else { Blocker::AwaitingAnswer };
        draft.wait(why.finding(), why.is_trouble());
        return false;
    }
    // A replacement that came to this node now would inherit a staged mount that is dead.
    let is_stopping =
        |pod: &Pod| pod.terminating && draft.status.pods.iter().any(|it| it.uid == pod.uid);
    if stop.is_none() && !pods.iter().any(is_stopping) {
        return true;
    }
    let is_failing = |stop: &Action| facts.snapshot.failures.contains_key(&stop.key());
    if facts.has_lasted(&key, Topic::Restarting, LONGEST_RESTART)
        && stop.as_ref().is_none_or(is_failing)
    {
        if stop.is_some() {
            let message = "the pods with Ceph volumes could not be deleted, and their mounts may be dead; restart them";
            draft.record_once(finding("PodsNotRestarted", message));
        }
        return true;
    }
    draft.actions.extend(stop);
    draft.wait_out(finding("PodsStopping", "waiting for the pods with Ceph volumes to stop"));
    false
}
