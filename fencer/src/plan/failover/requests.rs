//! Sees a failover's requests through csi-addons, where one may hang, and land long afterwards.

use std::time::Duration;

use kube::ResourceExt;
use picket_api::failover::{Fence, FenceState};

use super::step::Step;
use crate::network_fence::{NetworkFence, Progress, Wanted};
use crate::plan::fence_path::{self, Clearing, Sidecar};
use crate::plan::pass::Topic;
use crate::plan::reason::finding;
use crate::plan::{Action, Seen};

/// csi-addons gives a request three minutes.
pub const LINGERS_FOR: Duration = Duration::from_secs(210);
/// By then, an unfence that lingered from the node's last failover has landed.
const FIRST_REASSERTION: Duration = Duration::from_secs(240);
const REASSERT_EVERY: Duration = Duration::from_secs(3600);
/// Time to start a new sidecar. If that does not work, a request can do no more harm than waiting.
const LONGEST_CLEARING: Duration = Duration::from_secs(30);
/// The controller reads the sidecar's Lease from a cache.
const CONTROLLER_LAG: Duration = Duration::from_millis(500);
const LOOK_OFTEN: Duration = Duration::from_millis(500);
const LOOK_SELDOM: Duration = Duration::from_secs(5);
const CLEARING: &str = "ClearingFencePath";

/// Clears the path for every fence that is waiting on csi-addons. Returns whether to send more.
pub fn clear_path(step: &mut Step) -> bool {
    let (cluster, key) = (step.cluster, step.failover.name_any());
    let objects = &cluster.snapshot.fences;
    let is_waiting = |fence: &&mut Fence| match objects.get(&fence.name) {
        Some(object) => object.progress() != Progress::Done || object.is_being_deleted(),
        None => fence.state != FenceState::Lifted,
    };
    let status = &mut step.status;
    let waiting: Vec<_> =
        status.fences.iter_mut().chain(&mut status.ceded).filter(is_waiting).collect();
    if waiting.is_empty() {
        return true;
    }
    let is_overdue = step.pass.has_lasted(&key, Topic::Clearing, LONGEST_CLEARING);
    let obstructed = step.pass.recall(&key, Topic::PathObstructed);
    let period = if is_overdue { LOOK_SELDOM } else { LOOK_OFTEN };
    let Some(mut clearing) = Clearing::begin(cluster, step.pass, period) else {
        return is_overdue
            || cluster.snapshot.failures.contains_key(&fence_path::read(cluster).key());
    };
    let mut is_usable = true;
    for fence in waiting {
        let sidecar = clearing.sidecar(&fence.via.driver);
        is_usable &= sidecar == Sidecar::Usable;
        let object = objects.get(&fence.name).filter(|it| it.spec.fence_state == Wanted::Fenced);
        fence.unanswered |= object.is_some_and(|object| may_linger(object, &sidecar));
    }
    clearing.controller();
    clearing.finish(step.failover);
    if !is_usable {
        step.pass.remember(&key, Topic::PathObstructed, step.pass.now.moment);
        return is_overdue;
    }
    obstructed.is_none_or(|moment| step.pass.reached(moment + CONTROLLER_LAG))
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
pub fn send_when_clear(step: &mut Step) {
    let is_clear = clear_path(step);
    let is_creation = |action: &Action| matches!(action, Action::CreateFence { .. });
    if !step.actions.iter().any(is_creation) {
        return;
    }
    let was_obstructed =
        step.pass.recall(&step.failover.name_any(), Topic::PathObstructed).is_some();
    if !is_clear {
        step.actions.retain(|action| !is_creation(action));
    }
    if !is_clear && was_obstructed {
        let message = "the csi-addons sidecar that takes fences is on a lost node, or is gone; waiting for another to take over";
        step.wait(finding(CLEARING, message), false);
    } else if is_clear && step.failover.waiting().is_some_and(|waiting| waiting.reason == CLEARING)
    {
        step.record(finding("FencePathCleared", "no longer waiting for a csi-addons sidecar"));
    }
}

/// The new owners cannot start until the attacher has detached their volumes.
pub fn clear_attachers(step: &mut Step) {
    if step.pass.has_lasted(&step.failover.name_any(), Topic::Detaching, LONGEST_CLEARING) {
        return;
    }
    let Some(mut clearing) = Clearing::begin(step.cluster, step.pass, LOOK_SELDOM) else { return };
    for source in step.failover.fences().iter().flat_map(|fence| &fence.covers) {
        clearing.attacher(&source.driver);
    }
    clearing.finish(step.failover);
}

/// Sends the standing fences again from time to time. csi-addons acts only on a new object.
pub fn reassert(step: &mut Step, is_convenient: bool) {
    let done = step.status.reassertions.unwrap_or(0);
    let period = if done == 0 { FIRST_REASSERTION } else { REASSERT_EVERY };
    let is_due = step.pass.has_lasted(&step.failover.name_any(), Topic::Standing(done), period);
    if !is_due || !is_convenient || !step.status.retired.is_empty() {
        return;
    }
    step.status.reassertions = Some(done.saturating_add(1));
    for index in 0..step.status.fences.len() {
        let successor = step.successor_of(&step.status.fences[index]);
        let old = std::mem::replace(&mut step.status.fences[index], successor);
        step.status.retired.push(old.name);
    }
}

/// Deletes retired objects once their successors exist, so that a fence is never without a record.
pub fn delete_retired(step: &mut Step) {
    let objects = &step.cluster.snapshot.fences;
    let are_succeeded = (step.status.fences.iter().chain(&step.status.ceded))
        .all(|fence| fence.state == FenceState::Lifted || objects.get(&fence.name).is_some());
    step.status.retired.retain(|name| {
        let Some(object) = objects.get(name) else { return false };
        if !object.is_being_deleted()
            && (are_succeeded || object.spec.fence_state == Wanted::Unfenced)
        {
            step.actions.push(Action::DeleteFence {
                failover: Seen::of(step.failover),
                fence: Seen::of(object),
            });
        }
        true
    });
}
