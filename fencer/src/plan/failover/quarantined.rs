//! `Quarantined`: the fence stands until there are grounds to lift it, however long that takes.

use std::time::Duration;

use kube::ResourceExt;

use super::step::Step;
use super::{ceding, cleanup, evacuating, fencing, requests};
use crate::plan::pass::Topic;
use crate::plan::proof::{self, Blocker, Grounds, Returned};
use crate::plan::reason::{Reason, finding};
use crate::plan::{Action, Seen, fenceable};
use crate::snapshot::Pod;

/// How many blockers the status lists.
const MAX_BLOCKERS: usize = 20;
/// A node that is away for this long is no part of a stampede, and must not block the next failover.
const KEEPS_SLOT_FOR: Duration = Duration::from_secs(24 * 3600);

pub fn advance(step: &mut Step) {
    free_slot(step);
    if let Some(grounds) = proof::all_ceded(&step.status) {
        return step.unfence(grounds);
    }
    untaint_replacement(step);
    let returned = proof::returned(step.cluster, step.pass, step.failover);
    // Pods can be bound late, and a live kubelet writes `volumesInUse` back.
    let fence = fencing::hold(step);
    let stands = fence.is_some();
    let remaining = fence.and_then(|fence| evacuating::evacuate(step, fence)).map(|it| it.pods);
    let grounds = match (proof::overridden(step.failover, step.any_node()), returned.zip(remaining))
    {
        (Some(overridden), _) => Some(overridden),
        (None, Some((Ok(returned), pods))) => Some(rejoin(step, &returned, pods)),
        (None, Some((Err(away), _))) => Some(Err(with_claim(step, away))),
        (None, None) => None,
    };
    let blockers = match grounds {
        Some(Ok(grounds)) => return step.unfence(grounds),
        Some(Err(blockers)) => blockers,
        None => Vec::new(),
    };
    if let Some(first) = blockers.first() {
        step.status.blockers = blockers.iter().take(MAX_BLOCKERS).map(Reason::finding).collect();
        step.wait(first.finding(), first.is_trouble());
    }
    let is_quiet = ceding::lift(step) && !blockers.is_empty();
    if stands {
        requests::reassert(step, is_quiet && !matches!(blockers[..], [Blocker::Settling(_)]));
    }
    if is_quiet && step.status.retired.is_empty() {
        ceding::consider(step);
    }
}

/// A claim on its address is more pressing than that the node is away, but only a consequence of
/// its machine's being replaced.
fn with_claim(step: &Step, away: Blocker) -> Vec<Blocker> {
    let mut blockers: Vec<_> = ceding::unsettled_claim(step).into_iter().collect();
    let place = if matches!(away, Blocker::MachineReplaced(_)) { 0 } else { blockers.len() };
    blockers.insert(place, away);
    blockers
}

fn free_slot(step: &mut Step) {
    if step.status.slot_freed {
        return;
    }
    let key = step.failover.name_any();
    let is_gone = step.node().is_none() && {
        let since = step.pass.since(&key, Topic::MachineGone);
        step.pass.has_read_node(step.node_name(), since)
    };
    step.status.slot_freed =
        step.pass.has_lasted(&key, Topic::Quarantined, KEEPS_SLOT_FOR) || is_gone;
}

/// A new machine that has taken over the Node object has taken over its taint. Its first report
/// shows whether it has inherited an address too.
fn untaint_replacement(step: &mut Step) {
    let cluster = step.cluster;
    if let Some(node) = step.any_node()
        && cluster.is_superseded(step.failover)
        && cluster.failover_of(&node.name).is_none()
        && fenceable::targets(cluster, node).is_ok()
    {
        step.set_tainted(node, false);
    }
}

fn rejoin(step: &mut Step, returned: &Returned, pods: &[Pod]) -> Result<Grounds, Vec<Blocker>> {
    if !step.status.node_returned {
        // Pods that are not on record by then count as having come after the fence.
        if !step.pass.has_listed_since(step.node_name(), Topic::Return) {
            return Err(vec![Blocker::AwaitingAnswer]);
        }
        step.status.node_returned = true;
        step.record(finding(
            "NodeReturned",
            "the node is in touch again; waiting for proof that no old Ceph client is left",
        ));
    }
    stop_cut_off_pods(step, pods, |_| true);
    let leftovers = returned.leftovers(step.cluster, &step.status, pods);
    let complaint = cleanup::order(step, returned, leftovers);
    proof::prove(step.cluster, step.pass, returned, step.failover, &step.status, pods)
        .map_err(|blockers| complaint.into_iter().chain(blockers).collect())
}

/// Gracefully deletes recorded pods whose mounts the fence has broken. Returns whether there are any.
pub fn stop_cut_off_pods(step: &mut Step, pods: &[Pod], may_stop: fn(&Pod) -> bool) -> bool {
    let assessments = step.assess(pods);
    let cut_off = assessments
        .iter()
        .filter(|assessment| assessment.is_cut_off)
        .map(|assessment| assessment.pod);
    let is_recorded = |pod: &Pod| step.status.pods.iter().any(|record| record.uid == pod.uid);
    let pods: Vec<_> = cut_off
        .filter(|pod| !pod.terminating && is_recorded(pod) && may_stop(pod))
        .cloned()
        .collect();
    let any = !pods.is_empty();
    if any {
        step.actions.push(Action::StopPods {
            failover: Seen::of(step.failover),
            node: step.node_name().to_owned(),
            pods,
        });
    }
    any
}
