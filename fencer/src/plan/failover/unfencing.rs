//! `Unfencing`: each fence is lifted and its object deleted, and then the taint goes.

use std::time::Duration;

use kube::ResourceExt;
use picket_api::failover::{FailoverStatus, Fence, FenceState, Phase};

use super::requests::{self, LINGERS_FOR};
use super::step::Step;
use super::{PODS_TO_ACT, adoption, quarantined};
use crate::network_fence::Wanted;
use crate::plan::blocklist::{self, LeaveToUnfence, Unconfirmed};
use crate::plan::pass::Topic;
use crate::plan::reason::{Reason, finding};
use crate::plan::{Action, Seen, verdict};
use crate::snapshot::Pod;

/// Twice the default grace period. A pod that takes longer must not keep the node tainted.
const LONGEST_RESTART: Duration = Duration::from_secs(60);

pub fn advance(step: &mut Step) {
    let Some(leave) = LeaveToUnfence::of(step.failover) else { return };
    requests::delete_retired(step);
    adoption::retire_forgotten(step);
    let ceded = lift_all(step, &leave, |status| &mut status.ceded);
    if let Some(unconfirmed) = lift_all(step, &leave, |status| &mut status.fences).or(ceded) {
        return step.wait(unconfirmed.finding(), unconfirmed.is_trouble());
    }
    // Even a fence that was never confirmed may have landed, and broken these pods' mounts.
    if step.status.called_off {
        let Some(pods) = step.pods(PODS_TO_ACT) else { return };
        if quarantined::stop_cut_off_pods(step, pods, |pod| pod.controller.is_some()) {
            return;
        }
        // A replacement that came to this node now would inherit a staged mount that is dead.
        let is_stopping = |pod: &Pod| {
            pod.terminating && step.status.pods.iter().any(|record| record.uid == pod.uid)
        };
        if pods.iter().any(is_stopping)
            && !step.pass.has_lasted(step.node_name(), Topic::Restarting, LONGEST_RESTART)
        {
            return step.wait(
                finding("PodsStopping", "waiting for the pods with Ceph volumes to stop"),
                false,
            );
        }
    }
    let cluster = step.cluster;
    let still_fenced = cluster.snapshot.failovers.values().any(|other| {
        other.spec.node_name == step.node_name()
            && other.phase().needs_fence()
            && !cluster.is_superseded(other)
    });
    if !still_fenced && step.any_node().is_some_and(|node| !step.set_tainted(node, false)) {
        return;
    }
    if !step.status.retired.is_empty() || repeat_if_need_be(step) {
        return;
    }
    // A cached Node may be from before the taint, which nothing would remove after this.
    let since = step.pass.since(&step.failover.name_any(), Topic::Ending);
    if !step.pass.has_read_node(step.node_name(), since) {
        return;
    }
    if step.status.called_off {
        step.enter(
            Phase::Aborted,
            finding(
                "RolledBack",
                "the fence and the taint are gone, and pods with Ceph volumes were restarted",
            ),
        );
    } else {
        step.enter(Phase::Completed, finding("Rejoined", "the fence and the taint are gone"));
    }
}

/// A request to fence that got no answer may land after the unfence, so that is sent again once it
/// cannot. Returns whether that is still to come.
fn repeat_if_need_be(step: &mut Step) -> bool {
    let Some(index) = step.status.fences.iter().position(|fence| fence.unanswered) else {
        return false;
    };
    // The node's next failover must not wait for this one, and no late fence can harm it.
    if is_in_trouble(step) {
        return false;
    }
    step.status.slot_freed = true;
    let message = "the node is back in service, but an earlier request to fence it may still land; the unfence will be sent again";
    step.wait(finding("Repeating", message), false);
    if step.pass.has_lasted(&step.failover.name_any(), Topic::Lingering, LINGERS_FOR) {
        for index in index..step.status.fences.len() {
            let fence = &step.status.fences[index];
            if fence.unanswered {
                step.status.fences[index] =
                    Fence { state: FenceState::Repeating, ..step.successor_of(fence) };
            }
        }
    }
    true
}

fn is_in_trouble(step: &mut Step) -> bool {
    let cluster = step.cluster;
    let Some(node) = step.node() else { return true };
    let is_requested = (cluster.snapshot.failovers.values())
        .any(|other| other.spec.node_name == node.name && other.phase() == Phase::Pending);
    let policy = cluster.policy_of(node).map(|policy| &policy.object.spec);
    is_requested
        || policy.is_some_and(|policy| {
            let suspicions = verdict::suspicions(cluster, step.pass, node, policy);
            verdict::confirm(cluster, step.pass, node, &suspicions).is_some()
        })
}

/// Returns what is still in the way. `Lifted` is committed before an object is deleted, because
/// afterwards nothing else would tell a lifted fence from one whose object someone has removed.
pub fn lift_all(
    step: &mut Step,
    leave: &LeaveToUnfence,
    fences: fn(&mut FailoverStatus) -> &mut Vec<Fence>,
) -> Option<Unconfirmed> {
    step.correct_secrets();
    requests::clear_path(step);
    let snapshot = step.cluster.snapshot;
    let mut in_the_way = Vec::new();
    for fence in fences(&mut step.status) {
        // Its creation timed out, and has landed since.
        let is_back = snapshot
            .fences
            .get(&fence.name)
            .is_some_and(|it| it.spec.fence_state == Wanted::Fenced);
        if is_back && fence.state == FenceState::Lifted {
            fence.state = FenceState::Planned;
        }
        if fence.state != FenceState::Lifted {
            match blocklist::lift(snapshot, step.failover, leave, fence, &mut step.actions) {
                Ok(()) => fence.state = FenceState::Lifted,
                Err(unconfirmed) => {
                    in_the_way.push(unconfirmed);
                    continue;
                }
            }
        }
        if let Some(object) = snapshot.fences.get(&fence.name) {
            if !object.is_being_deleted() {
                step.actions.push(Action::DeleteFence {
                    failover: Seen::of(step.failover),
                    fence: Seen::of(object),
                });
            }
            in_the_way.push(Unconfirmed::FenceNotDeleted(fence.name.clone()));
        }
    }
    in_the_way.into_iter().min_by_key(|unconfirmed| !unconfirmed.is_trouble())
}
