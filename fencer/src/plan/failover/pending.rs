//! `Pending`: nothing has been touched. Checks whether to fence, and commits what.

use kube::ResourceExt;
use picket_api::failover::{Finding, Machine, Phase, Trigger};
use picket_api::failover_policy::Mode;

use super::step::Step;
use super::{PODS_TO_WAIT, foresee};
use crate::plan::fenceable::{self, Target};
use crate::plan::reason::{Reason, count, finding, names};
use crate::plan::workload::Assessment;
use crate::plan::{limits, verdict};
use crate::snapshot::Node;

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
enum Ending {
    #[error("there is no Node named {0}; create a Failover with the right spec.nodeName")]
    NodeNotFound(String),
    #[error("Failover {0} is handling this node already; follow that one")]
    Joined(String),
    #[error("{0} before it was fenced")]
    CalledOff(verdict::SignOfLife),
    #[error("no FailoverPolicy has this trigger on for the node any more")]
    TriggerOff,
    #[error("the node has no movable pod any more")]
    NothingMovable,
    #[error("the node has no fence to adopt")]
    NothingToAdopt,
}

pub fn advance(step: &mut Step) {
    if step.status.timeline.is_empty() {
        step.record(opening(step));
    }
    if let Err(ending) = consider(step) {
        step.enter(Phase::Aborted, ending.finding());
    }
}

fn opening(step: &Step) -> Finding {
    let node = step.node_name();
    let Some(evidence) = &step.failover.spec.evidence else {
        return finding("Requested", format!("a failover of {node} was requested"));
    };
    let seconds = evidence.silent_for_ms as f64 / 1000.0;
    let message = match step.failover.spec.trigger {
        Trigger::Silence => format!(
            "{node} has been silent for {seconds:.1} s, confirmed by {}",
            names(&evidence.confirmed_by)
        ),
        _ => format!("{node} has been Ready=Unknown with no sign of life for {seconds:.1} s"),
    };
    finding("NodeLost", message)
}

fn consider(step: &mut Step) -> Result<(), Ending> {
    let (cluster, failover) = (step.cluster, step.failover);
    if failover.spec.trigger == Trigger::Adopted {
        return Err(Ending::NothingToAdopt);
    }
    if let Some(leader) = cluster
        .failover_of(step.node_name())
        .filter(|leader| leader.name_any() != failover.name_any())
    {
        // That one may yet end with the node unfenced, and then the request still stands.
        if failover.spec.trigger == Trigger::Manual
            && matches!(leader.phase(), Phase::Fencing | Phase::Unfencing)
        {
            step.wait(
                finding(
                    "OtherFailover",
                    format!("Failover {} is {} this node", leader.name_any(), leader.phase()),
                ),
                false,
            );
            return Ok(());
        }
        return Err(Ending::Joined(leader.name_any()));
    }
    let node = step.any_node().ok_or_else(|| Ending::NodeNotFound(step.node_name().to_owned()))?;
    let suspicions = suspicions(step, node)?;
    let Some(pods) = step.pods(PODS_TO_WAIT) else { return Ok(()) };
    let assessments = foresee(cluster, node, pods);
    if suspicions.is_some() && assessments.iter().all(|assessment| assessment.stays.is_some()) {
        return Err(Ending::NothingMovable);
    }
    match fenceable::targets(cluster, node) {
        Err(unfenceable) => step.wait(unfenceable.finding(), true),
        Ok(targets) => {
            match suspicions.map_or(Ok(()), |suspicions| check_limits(step, node, &suspicions)) {
                Ok(()) => begin(step, node, targets, &assessments),
                Err((why, is_trouble)) => step.wait(why, is_trouble),
            }
        }
    }
    Ok(())
}

/// `None` for a manual failover, which needs no verdict and skips the limits.
fn suspicions(step: &mut Step, node: &Node) -> Result<Option<Vec<verdict::Suspicion>>, Ending> {
    let Some(evidence) = &step.failover.spec.evidence else { return Ok(None) };
    if let Some(life) = verdict::sign_of_life(step.cluster, &node.name, evidence) {
        return Err(Ending::CalledOff(life));
    }
    let policy = &step.cluster.policy_of(node).ok_or(Ending::TriggerOff)?.object.spec;
    let delay = if step.failover.spec.trigger == Trigger::Silence {
        policy.silence()
    } else {
        policy.unwitnessed()
    };
    delay.ok_or(Ending::TriggerOff)?;
    Ok(Some(verdict::suspicions(step.cluster, step.pass, node, policy)))
}

/// The verdict has to hold now: the one that opened the failover may be days old.
fn check_limits(
    step: &mut Step,
    node: &Node,
    suspicions: &[verdict::Suspicion],
) -> Result<(), (Finding, bool)> {
    let cluster = step.cluster;
    let roll_call = || {
        (
            finding("RollCall", "waiting for a roll call to confirm that the node is still lost"),
            false,
        )
    };
    let policy = cluster.policy_of(node).ok_or_else(roll_call)?;
    limits::budget(cluster, policy).map_err(|limit| (limit.finding(), true))?;
    let Some(verdict) = verdict::confirm(cluster, step.pass, node, suspicions) else {
        // Between two roll calls, the last one's answer is still the news.
        let held = step.failover.waiting().filter(|held| held.reason == "Minority");
        return Err(
            held.map_or_else(roll_call, |held| (finding(&held.reason, &held.message), true))
        );
    };
    limits::quorum(cluster, policy, &verdict, step.pass.now.moment)
        .map_err(|limit| (limit.finding(), true))
}

fn begin(step: &mut Step, node: &Node, targets: Vec<Target>, assessments: &[Assessment]) {
    let addresses = names(targets.iter().flat_map(|target| &target.cidrs));
    step.status.machine = Some(Machine {
        node_uid: node.uid.clone(),
        system_uuid: node.system_uuid.clone(),
        boot_ids: vec![node.boot_id.clone()],
    });
    targets.into_iter().for_each(|target| step.plan_fence(target));
    step.record_pods(assessments);
    let movable =
        count(assessments.iter().filter(|assessment| assessment.stays.is_none()).count(), "pod");
    match step.cluster.policy_of(node).filter(|policy| policy.object.spec.mode == Mode::Observe) {
        Some(policy) => {
            let message = format!(
                "would fence {addresses} and move {movable}, but policy {} only observes",
                policy.name
            );
            step.enter(Phase::Observed, finding("Observed", message));
        }
        None => step.enter(
            Phase::Fencing,
            finding("FenceRequested", format!("fencing {addresses}, to move {movable}")),
        ),
    }
}
