//! `Quarantined`: the fence stands until there are grounds to lift it, however long that takes.

use super::step::Step;
use super::{evacuating, fencing};
use crate::plan::proof::{self, Blocker, Grounds, Returned};
use crate::plan::reason::{Reason, finding};
use crate::plan::{Action, Seen, workload};
use crate::snapshot::Pod;

/// How many blockers the status lists.
const MAX_BLOCKERS: usize = 20;

pub fn advance(step: &mut Step) {
    let machine = step.machine();
    let returned = proof::returned(step.cluster, step.pass, step.node_name(), &machine);
    // Pods can be bound late, and a live kubelet writes `volumesInUse` back.
    let remaining = fencing::hold(step).and_then(|fence| evacuating::evacuate(step, fence));
    let grounds = match (proof::overridden(step.failover, step.any_node()), returned.zip(remaining))
    {
        (Some(overridden), _) => overridden,
        (None, Some((returned, pods))) => {
            returned.map_err(|away| vec![away]).and_then(|returned| rejoin(step, &returned, pods))
        }
        (None, None) => return,
    };
    match grounds {
        Ok(grounds) => step.unfence(grounds),
        Err(blockers) => {
            step.status.blockers =
                blockers.iter().take(MAX_BLOCKERS).map(Reason::finding).collect();
            if let Some(first) = blockers.first() {
                step.wait(first.finding(), first.is_trouble());
            }
        }
    }
}

fn rejoin(step: &mut Step, returned: &Returned, pods: &[Pod]) -> Result<Grounds, Vec<Blocker>> {
    if !step.status.node_returned {
        step.status.node_returned = true;
        step.record(finding(
            "NodeReturned",
            "the node is in touch again; waiting for proof that no old Ceph client is left",
        ));
    }
    stop_cut_off_pods(step, pods, |_| true);
    proof::prove(step.cluster, step.pass, returned, &step.status, pods)
}

/// Gracefully deletes recorded pods whose mounts the fence has broken. Returns whether there are any.
pub fn stop_cut_off_pods(step: &mut Step, pods: &[Pod], may_stop: fn(&Pod) -> bool) -> bool {
    let assessments = workload::assess(step.cluster, pods, &step.coverage());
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
