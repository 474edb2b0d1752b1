//! Sees a failover's requests through csi-addons, where one may hang, and land long afterwards.

use kube::ResourceExt;
use picket_api::failover::{FailoverStatus, Fence, FenceState};

use super::draft::Draft;
use crate::network_fence::{NetworkFence, Progress, Wanted};
use crate::plan::action::Action;
use crate::plan::facts::Topic;
use crate::plan::fence::csi_addons_path::{Clearing, Sidecar};
use crate::plan::fence::network_fence::{self, Unlifted};
use crate::plan::reason::finding;
use crate::plan::rules::unfence_on_proof::MayUnfence;
use crate::plan::timing::{
    CONTROLLER_LAG, FIRST_REASSERTION, LONGEST_CLEARING, READ_PATH_OFTEN, READ_PATH_SELDOM,
    REASSERT_EVERY,
};

const CLEARING: &str = "ClearingFencePath";

/// Clears the path for every fence that is waiting on csi-addons. Returns whether to send more.
fn clear_path(draft: &mut Draft) -> bool {
    let (facts, key) = (draft.facts, draft.failover.name_any());
    let objects = &facts.snapshot.fences;
    let is_waiting = |fence: &&mut Fence| match objects.get(&fence.name) {
        Some(object) => object.progress() != Progress::Done || object.is_being_deleted(),
        None => fence.state != FenceState::Lifted,
    };
    let status = &mut draft.status;
    let waiting: Vec<_> =
        status.fences.iter_mut().chain(&mut status.ceded).filter(is_waiting).collect();
    if waiting.is_empty() {
        return true;
    }
    let is_overdue = draft.facts.has_lasted(&key, Topic::Clearing, LONGEST_CLEARING);
    let obstructed = draft.facts.recall(&key, Topic::PathObstructed);
    let period = if is_overdue { READ_PATH_SELDOM } else { READ_PATH_OFTEN };
    let Some(mut clearing) = Clearing::begin(facts, period) else {
        return is_overdue
            || facts.snapshot.failures.contains_key(&Action::from(facts.fence_path_read()).key());
    };
    let mut is_usable = true;
    for fence in waiting {
        let sidecar = clearing.sidecar(&fence.via.driver);
        is_usable &= sidecar == Sidecar::Usable;
        let object = objects.get(&fence.name).filter(|it| it.spec.fence_state == Wanted::Fenced);
        fence.unanswered |= object.is_some_and(|object| may_linger(object, &sidecar));
    }
    clearing.controller();
    draft.preparations.extend(clearing.finish(draft.failover));
    if !is_usable {
        facts.restart(&key, Topic::PathObstructed);
        return is_overdue;
    }
    obstructed.is_none_or(|moment| draft.facts.reached(moment + CONTROLLER_LAG))
}

fn may_linger(object: &NetworkFence, sidecar: &Sidecar) -> bool {
    match object.progress() {
        Progress::Done => false,
        Progress::Unanswered => *sidecar == Sidecar::Lost,
        // gRPC's codes for a request whose fate is not known.
        Progress::Failed(error) => {
            ["DeadlineExceeded", "Canceled", "Unavailable"].iter().any(|code| error.contains(code))
                && !error.contains("refused")
        }
    }
}

/// Holds back the creation of fences until the path is clear.
pub fn send_when_clear(draft: &mut Draft) {
    let is_clear = clear_path(draft);
    let is_creation = |action: &Action| matches!(action, Action::CreateFence { .. });
    if !draft.actions.iter().any(is_creation) {
        return;
    }
    let was_obstructed =
        draft.facts.recall(&draft.failover.name_any(), Topic::PathObstructed).is_some();
    if !is_clear {
        draft.actions.retain(|action| !is_creation(action));
    }
    if !is_clear && was_obstructed {
        let message = "the csi-addons sidecar that takes fences is on a lost node, or is gone; waiting for another to take over";
        draft.wait(finding(CLEARING, message), false);
    } else if is_clear && draft.failover.waiting().is_some_and(|waiting| waiting.reason == CLEARING)
    {
        draft.record(finding("FencePathCleared", "no longer waiting for a csi-addons sidecar"));
    }
}

/// The new owners cannot start until the attacher has detached their volumes.
pub fn clear_attachers(draft: &mut Draft) {
    if draft.facts.has_lasted(&draft.failover.name_any(), Topic::Detaching, LONGEST_CLEARING) {
        return;
    }
    let Some(mut clearing) = Clearing::begin(draft.facts, READ_PATH_SELDOM) else { return };
    for source in draft.failover.fences().iter().flat_map(|fence| &fence.covers) {
        clearing.attacher(&source.driver);
    }
    draft.preparations.extend(clearing.finish(draft.failover));
}

/// Sends the standing fences again from time to time. csi-addons acts only on a new object.
pub fn reassert(draft: &mut Draft, is_convenient: bool) {
    let done = draft.status.reassertions.unwrap_or(0);
    let period = if done == 0 { FIRST_REASSERTION } else { REASSERT_EVERY };
    let is_due = draft.facts.has_lasted(&draft.failover.name_any(), Topic::Standing(done), period);
    if !is_due || !is_convenient || !draft.status.retired.is_empty() {
        return;
    }
    draft.status.reassertions = Some(done.saturating_add(1));
    for index in 0..draft.status.fences.len() {
        let successor = draft.successor_of(&draft.status.fences[index]);
        let old = std::mem::replace(&mut draft.status.fences[index], successor);
        draft.status.retired.push(old.name);
    }
}

/// Deletes retired objects once their successors exist, so that a fence is never without a record.
pub fn delete_retired(draft: &mut Draft) {
    let objects = &draft.facts.snapshot.fences;
    let are_succeeded = (draft.status.fences.iter().chain(&draft.status.ceded))
        .all(|fence| fence.state == FenceState::Lifted || objects.get(&fence.name).is_some());
    draft.status.retired.retain(|name| {
        let Some(object) = objects.get(name) else { return false };
        if are_succeeded || object.spec.fence_state == Wanted::Unfenced {
            draft.actions.extend(network_fence::delete(draft.failover, object));
        }
        true
    });
}

/// Takes up a corrected secret for a fence that csi-addons has failed with the recorded one.
pub fn correct_secrets(draft: &mut Draft) {
    for fence in draft.status.fences.iter_mut().chain(&mut draft.status.ceded) {
        let object = draft.facts.snapshot.fences.get(&fence.name);
        let has_failed = object.is_some_and(|it| matches!(it.progress(), Progress::Failed(_)));
        let backend = draft.facts.backends.iter().find(|backend| backend.name == fence.backend);
        let route = backend.and_then(|backend| backend.route.as_ref().ok());
        if let Some(route) = route.filter(|it| has_failed && it.cluster_id == fence.via.cluster_id)
        {
            fence.via.secret = route.secret.clone();
        }
    }
}

/// Returns what is still in the way. `Lifted` is committed before an object is deleted, because
/// afterwards nothing else would tell a lifted fence from one whose object someone has removed.
pub fn lift_all(
    draft: &mut Draft,
    fences: fn(&mut FailoverStatus) -> &mut Vec<Fence>,
) -> Option<Unlifted> {
    correct_secrets(draft);
    clear_path(draft);
    let (facts, failover) = (draft.facts, draft.failover);
    let mut in_the_way = Vec::new();
    for fence in fences(&mut draft.status) {
        let object = facts.snapshot.fences.get(&fence.name);
        // Its creation timed out, and has landed since.
        let is_back = object.is_some_and(|it| it.spec.fence_state == Wanted::Fenced);
        if is_back && fence.state == FenceState::Lifted {
            fence.state = FenceState::Planned;
        }
        if fence.state != FenceState::Lifted {
            let Some(permit) = MayUnfence::stored(failover, fence) else { continue };
            if let Some((why, request)) = network_fence::lift(facts, failover, permit, fence) {
                draft.actions.extend(request);
                in_the_way.push(why);
                continue;
            }
            fence.state = FenceState::Lifted;
        }
        if let Some(object) = object {
            draft.actions.extend(network_fence::delete(failover, object));
            in_the_way.push(Unlifted::FenceNotDeleted(fence.name.clone()));
        }
    }
    in_the_way.into_iter().min_by_key(|unlifted| !unlifted.is_trouble())
}
