//! Sees a failover's requests through csi-addons, where one may hang, and land long afterwards.

use std::collections::{BTreeMap, BTreeSet};

use picket_api::failover::{FailoverStatus, Fence, FenceState};

use super::change_of_way;
use super::draft::Draft;
use crate::network_fence::{NetworkFence, Progress, Wanted};
use crate::plan::action::Action;
use crate::plan::facts::{Facts, Topic};
use crate::plan::fence::csi_addons_path::{Clearing, Sidecar};
use crate::plan::fence::{Unlifted, monitors, network_fence};
use crate::plan::reason::finding;
use crate::plan::rules::unfence_on_proof::MayUnfence;
use crate::plan::timing::{
    CONTROLLER_LAG, FIRST_REASSERTION, LONGEST_CLEARING, READ_PATH_OFTEN, READ_PATH_SELDOM,
    REASSERT_EVERY,
};

const CLEARING: &str = "ClearingFencePath";

#[derive(Clone, Copy, PartialEq)]
enum Path {
    Clear,
    Unread,
    Obstructed,
}

/// Clears the path for every fence that is waiting on csi-addons. Returns how it is for each of
/// their drivers.
fn clear_path(draft: &mut Draft) -> BTreeMap<String, Path> {
    let (facts, key) = (draft.facts, draft.key());
    let objects = &facts.snapshot.fences;
    let is_waiting = |fence: &&mut Fence| match objects.get(&fence.name) {
        _ if fence.monitors.is_some() => false,
        Some(object) => object.progress() != Progress::Done || object.is_being_deleted(),
        None => fence.state != FenceState::Lifted,
    };
    let status = &mut draft.status;
    let waiting: Vec<_> =
        status.fences.iter_mut().chain(&mut status.ceded).filter(is_waiting).collect();
    let mut paths = BTreeMap::new();
    if waiting.is_empty() {
        return paths;
    }
    let is_overdue = facts.has_lasted(&key, Topic::Clearing, LONGEST_CLEARING);
    let mut clearing =
        Clearing::begin(facts, if is_overdue { READ_PATH_SELDOM } else { READ_PATH_OFTEN });
    let is_unreadable =
        facts.snapshot.failures.contains_key(&Action::from(facts.fence_path_read()).key());
    for fence in waiting {
        let key = format!("{key} {}", fence.via.driver);
        let sidecar = clearing.as_mut().map(|clearing| clearing.sidecar(&fence.via.driver));
        let object = objects.get(&fence.name).filter(|it| it.spec.fence_state == Wanted::Fenced);
        fence.unanswered |= object.zip(sidecar.as_ref()).is_some_and(|(it, by)| may_linger(it, by));
        if matches!(sidecar, Some(Sidecar::Awaited | Sidecar::Lost)) {
            facts.restart(&key, Topic::PathObstructed);
        }
        let path = match (sidecar, facts.recall(&key, Topic::PathObstructed)) {
            (None, _) if is_unreadable => Path::Clear,
            (Some(Sidecar::Usable), Some(last)) if !facts.reached(last + CONTROLLER_LAG) => {
                Path::Obstructed
            }
            (Some(Sidecar::Usable), _) => Path::Clear,
            _ if is_overdue => Path::Clear,
            (_, Some(_)) => Path::Obstructed,
            (_, None) => Path::Unread,
        };
        paths.insert(fence.via.driver.clone(), path);
    }
    if let Some(mut clearing) = clearing {
        clearing.controller();
        draft.preparations.extend(clearing.finish(draft.failover));
    }
    paths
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

/// Makes the requests that the fences need, but creates none until its path is clear. That a fence
/// is no longer unsent is stored before it is, so a rollback knows what it has to undo.
pub fn raise_all(draft: &mut Draft) {
    let (paths, failover) = (clear_path(draft), draft.failover);
    let (mut is_obstructed, mut sends) = (false, false);
    for fence in failover.fences().iter().filter(|fence| fence.monitors.is_none()) {
        let Some(request) = network_fence::raise(draft.facts, failover, fence) else { continue };
        let is_creation = matches!(request, Action::CreateFence { .. });
        let path = paths.get(&fence.via.driver).filter(|_| is_creation).unwrap_or(&Path::Clear);
        is_obstructed |= *path == Path::Obstructed;
        if *path == Path::Clear {
            sends |= is_creation;
            draft.status.unsent.retain(|name| *name != fence.name);
            draft.actions.push(request);
        }
    }
    if is_obstructed {
        let message = "the csi-addons sidecar that takes fences is on a lost node, or is gone; waiting for another to take over";
        draft.wait(finding(CLEARING, message), false);
    } else if sends && failover.waiting().is_some_and(|waiting| waiting.reason == CLEARING) {
        draft.record(finding("FencePathCleared", "no longer waiting for a csi-addons sidecar"));
    }
}

/// The new owners cannot start until the attacher has detached their volumes.
pub fn clear_attachers(draft: &mut Draft) {
    if draft.facts.has_lasted(&draft.key(), Topic::Detaching, LONGEST_CLEARING) {
        return;
    }
    let Some(mut clearing) = Clearing::begin(draft.facts, READ_PATH_SELDOM) else { return };
    let sources = draft.failover.fences().iter().flat_map(|fence| &fence.covers);
    BTreeSet::from_iter(sources.map(|it| &it.driver))
        .into_iter()
        .for_each(|it| clearing.attacher(it));
    draft.preparations.extend(clearing.finish(draft.failover));
}

/// Sends the standing fences again from time to time, unless they are read back.
pub fn reassert(draft: &mut Draft, standing: &[&Fence], is_convenient: bool) {
    let standing: Vec<_> = standing.iter().filter(|fence| fence.monitors.is_none()).collect();
    let done = draft.status.reassertions.unwrap_or(0);
    let period = if done == 0 { FIRST_REASSERTION } else { REASSERT_EVERY };
    let is_due =
        !standing.is_empty() && draft.facts.has_lasted(&draft.key(), Topic::Standing(done), period);
    if !is_due || !is_convenient || !draft.status.retired.is_empty() {
        return;
    }
    draft.status.reassertions = Some(done.saturating_add(1));
    for index in 0..draft.status.fences.len() {
        if standing.iter().any(|fence| fence.name == draft.status.fences[index].name) {
            draft.send_again(index);
        }
    }
}

/// Deletes retired objects once their successors exist, so that a fence is never without a record.
pub fn delete_retired(draft: &mut Draft) {
    let objects = &draft.facts.snapshot.fences;
    let are_succeeded = (draft.status.fences.iter().chain(&draft.status.ceded))
        .filter(|fence| fence.monitors.is_none())
        .all(|fence| fence.state == FenceState::Lifted || objects.get(&fence.name).is_some());
    let needs_csi_addons = (draft.status.fences.iter().chain(&draft.status.ceded))
        .any(|fence| fence.monitors.is_none());
    let has_any = !draft.status.fences.is_empty() || !draft.status.ceded.is_empty();
    draft.status.retired.retain(|name| {
        let Some(object) = objects.get(name) else { return false };
        if has_any && !needs_csi_addons && object.is_being_deleted() {
            return false;
        }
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
        let route = draft.facts.backend_for(fence).and_then(|backend| backend.route.as_ref().ok());
        if let Some(route) = route.filter(|it| has_failed && it.cluster_id == fence.via.cluster_id)
        {
            fence.via.secret = route.secret.clone();
        }
    }
}

/// The fence's object. One that is being deleted is never carried out again, so a fence at the
/// monitors does not wait for csi-addons to let go of it.
pub fn lasting_object<'a>(facts: &Facts<'a>, fence: &Fence) -> Option<&'a NetworkFence> {
    let object = facts.snapshot.fences.get(&fence.name);
    object.filter(|object| fence.monitors.is_none() || !object.is_being_deleted())
}

/// Returns what is still in the way. `Lifted` is committed before an object is deleted, because
/// afterwards nothing else would tell a lifted fence from one whose object someone has removed.
pub fn lift_all(
    draft: &mut Draft,
    fences: fn(&mut FailoverStatus) -> &mut Vec<Fence>,
) -> Option<Unlifted> {
    let (facts, failover) = (draft.facts, draft.failover);
    // What was never sent needs no request to undo it, unless its creation has landed after all.
    draft.status.unsent.retain(|name| facts.snapshot.fences.get(name).is_none());
    let unsent = draft.status.fences.iter().filter(|it| !draft.was_sent(it));
    let unsent: Vec<_> = unsent.map(|fence| fence.name.clone()).collect();
    for fence in fences(&mut draft.status).iter_mut().filter(|it| unsent.contains(&it.name)) {
        fence.state = FenceState::Lifted;
    }
    correct_secrets(draft);
    change_of_way::follow_backends(draft);
    clear_path(draft);
    let mut in_the_way = Vec::new();
    for fence in fences(&mut draft.status) {
        let object = lasting_object(facts, fence);
        // Its creation timed out, and has landed since.
        let is_back = || match &fence.monitors {
            Some(at) => monitors::is_back(facts, (failover, fence), at),
            None => object.is_some_and(|it| {
                it.spec.fence_state == Wanted::Fenced
                    || (it.progress() == Progress::Unanswered && !it.is_being_deleted())
            }),
        };
        if fence.state == FenceState::Lifted && is_back() {
            fence.state = FenceState::Planned;
        }
        if fence.state != FenceState::Lifted {
            let Some(permit) = MayUnfence::stored(failover, fence) else {
                in_the_way.push(Unlifted::UnfenceUnanswered(fence.name.clone()));
                continue;
            };
            let next = match &fence.monitors {
                Some(at) => monitors::lift(facts, permit, (failover, fence), at),
                None => network_fence::lift(facts, failover, permit, fence),
            };
            if let Some((why, request)) = next {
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
