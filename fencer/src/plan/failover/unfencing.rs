//! `Unfencing`: each fence is lifted and its object deleted, and then the taint goes.

use std::time::Duration;

use kube::ResourceExt;
use picket_api::failover::{FenceState, Phase};

use super::step::Step;
use super::{PODS_TO_ACT, quarantined};
use crate::plan::blocklist::{self, LeaveToUnfence, Unconfirmed};
use crate::plan::pass::Topic;
use crate::plan::reason::{Reason, finding};
use crate::plan::{Action, Seen};
use crate::snapshot::Pod;

/// Twice the default grace period. A pod that takes longer must not keep the node tainted.
const LONGEST_RESTART: Duration = Duration::from_secs(60);

pub fn advance(step: &mut Step) {
    let Some(leave) = LeaveToUnfence::of(step.failover) else { return };
    if let Some(unconfirmed) = lift_all(step, &leave) {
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
    let mut others = step
        .cluster
        .snapshot
        .failovers
        .values()
        .filter(|other| other.name_any() != step.failover.name_any());
    let still_fenced =
        others.any(|other| other.spec.node_name == step.node_name() && other.phase().needs_fence());
    if !still_fenced && step.any_node().is_some_and(|node| !step.set_tainted(node, false)) {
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

/// Returns what is still in the way. `Lifted` is committed before an object is deleted, because
/// afterwards nothing else would tell a lifted fence from one whose object someone has removed.
fn lift_all(step: &mut Step, leave: &LeaveToUnfence) -> Option<Unconfirmed> {
    step.correct_secrets();
    let snapshot = step.cluster.snapshot;
    let mut in_the_way = Vec::new();
    for fence in &mut step.status.fences {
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
