//! `Fencing`: the node is tainted and the fences are raised. No pod is touched.

use picket_api::failover::{Fence, FenceState, Phase};

use super::draft::{Draft, Entry};
use super::{
    change_of_way, further_fences, lost_daemons, overriding, pinned_daemons, read_back, requests,
    rollback,
};
use crate::network_fence::Progress;
use crate::plan::facts::{Standing, Topic};
use crate::plan::reason::{finding, names};
use crate::plan::rules::fence_first::{self, Unconfirmed};
use crate::plan::rules::only_fenced::{self, Releasable, movable_among};
use crate::plan::timing::{PODS_TO_WAIT, REASSERT_DOUBTED};

pub fn advance(draft: &mut Draft) {
    let refused = rollback::refused_from_the_start(draft);
    if overriding::cuts_short(draft) || rollback::call_off(draft) {
        if draft.status.phase == Phase::Unfencing {
            draft.status.unsent.extend(refused);
        }
        return;
    }
    let standing = hold(draft);
    if !standing.is_empty()
        && (standing.len() == draft.status.fences.len() || frees_any(draft, &standing))
    {
        let addresses = names(standing.iter().flat_map(|fence| &fence.cidrs));
        let is_read_back = standing.iter().all(|fence| fence.monitors.is_some());
        let how = if is_read_back { ", as read back from its monitors" } else { "" };
        let why = finding("FenceConfirmed", format!("Ceph has blocklisted {addresses}{how}"));
        draft.enter(Entry::Evacuating(why));
    } else {
        further_fences::try_other_clusters(draft);
    }
}

/// Whether these fences alone let anything move. If not, a rollback had better stay possible.
fn frees_any(draft: &Draft, standing: &[&Fence]) -> bool {
    let (facts, name) = (draft.facts, draft.node_name());
    let Some(pods) = facts.pods(name, PODS_TO_WAIT) else { return false };
    let coverage = fence_first::cut_off_by(draft.failover, |fence| standing.contains(&fence));
    let releasable = Releasable::new(facts, pods, &coverage);
    movable_among(&only_fenced::classify(facts, name, &[], pods, &coverage)).next().is_some()
        || draft.node().is_some_and(|node| releasable.to_keep(node).is_some())
}

/// Keeps the taint and the fences standing, in this phase and the two after it. Returns the fences
/// that are confirmed, or none while the node lacks the taint: a removed pod's replacement could
/// be scheduled straight back.
pub fn hold<'a>(draft: &mut Draft<'a>) -> Vec<&'a Fence> {
    let failover = draft.failover;
    requests::correct_secrets(draft);
    let is_wanted = !pinned_daemons::is_taint_lifted(draft);
    let is_tainted =
        draft.node().is_none_or(|node| draft.set_tainted(node, is_wanted) && is_wanted);
    requests::delete_retired(draft);
    let (mut standing, mut waits_for_ceph) = (Vec::new(), false);
    for (index, fence) in failover.fences().iter().enumerate() {
        let held = match &fence.monitors {
            Some(at) => read_back::hold(draft, index, fence, at),
            None => hold_network_fence(draft, index, fence),
        };
        match held {
            Ok(()) => standing.push(fence),
            Err(why) => waits_for_ceph |= why.may_be_for_want_of_quorum(),
        }
    }
    if standing.len() < failover.fences().len() {
        requests::raise_all(draft);
    }
    lost_daemons::mark(draft, &standing);
    pinned_daemons::review(draft, waits_for_ceph);
    change_of_way::fall_back(draft);
    change_of_way::follow_backends(draft);
    if is_tainted { standing } else { Vec::new() }
}

fn hold_network_fence(draft: &mut Draft, index: usize, fence: &Fence) -> Result<(), Unconfirmed> {
    if let Err(why) = fence_first::confirmed(draft.facts, draft.failover, fence) {
        draft.wait(why.why(), why.is_trouble());
        send_again_if_doubted(draft, index, fence);
        return Err(why);
    }
    draft.status.fences[index].state = FenceState::Confirmed;
    Ok(())
}

/// The guard `fence-again`. An `Unfenced` object lifts the fence whenever csi-addons carries it out,
/// and our object's status does not show that. So the fence is sent again: at once, after each
/// change to that object, at intervals, and a last time when it has gone.
fn send_again_if_doubted(draft: &mut Draft, index: usize, fence: &Fence) {
    let facts = draft.facts;
    let threat = fence_first::threat(facts, draft.failover, fence);
    let is_doubted = draft.status.doubted.contains(&fence.name);
    let object = match facts.standing(fence) {
        Standing::Intact(object) => Some(object),
        Standing::Missing | Standing::Disturbed(_) => None,
    };
    match threat {
        None if is_doubted && object.is_some() => drop(draft.send_again(index)),
        // The object that is yet to be made comes after it.
        None => draft.status.doubted.retain(|name| *name != fence.name),
        Some((_, seen)) => {
            let version = format!("{}@{}", seen.name, seen.resource_version);
            let (changed, sent) =
                (facts.since(&version, Topic::Doubted), facts.since(&fence.name, Topic::Doubted));
            let is_due = fence.state == FenceState::Confirmed
                || changed > sent
                || facts.reached(sent + REASSERT_DOUBTED);
            let is_done = object.is_some_and(|it| it.progress() == Progress::Done);
            if is_due && is_done && draft.status.retired.len() < draft.status.fences.len() {
                let successor = draft.send_again(index);
                draft.status.doubted.push(successor);
            } else if !is_doubted {
                draft.status.doubted.push(fence.name.clone());
            }
        }
    }
}
