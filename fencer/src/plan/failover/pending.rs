//! `Pending`: nothing has been touched. Checks whether to fence, and commits what.

use std::time::Duration;

use kube::ResourceExt;
use picket_api::failover::{BEST_EFFORT, Finding, Phase, Trigger};
use picket_api::failover_policy::Mode;

use super::opening::{foresee, is_worth_it};
use super::step::Step;
use super::{PODS_TO_WAIT, admission};
use crate::plan::fence_path;
use crate::plan::fenceable::{self, Target, Unfenceable};
use crate::plan::pass::Topic;
use crate::plan::policy::Policy;
use crate::plan::reason::{Reason, count, finding, names, set_condition};
use crate::plan::verdict::{self, Suspicion};
use crate::plan::workload::Assessment;
use crate::snapshot::Node;

/// A live agent has reported on a new backend well within this time.
const SURVEY_TAKES: Duration = Duration::from_secs(10);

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
    #[error("{0}, and nothing had been fenced yet")]
    Withdrawn(&'static str),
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
        Trigger::KubeletSilence => {
            format!("{node} is alive, but has been Ready=Unknown for {seconds:.1} s")
        }
        Trigger::StorageLoss => format!(
            "{node} has reached no monitor for {seconds:.1} s, unlike {}",
            names(&evidence.confirmed_by)
        ),
        Trigger::NodeDeleted => {
            format!("Node {node} was deleted while it had pods with Ceph volumes")
        }
        Trigger::OutOfService => format!("{node} has been tainted out-of-service"),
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
    let node = cluster
        .node(step.node_name())
        .ok_or_else(|| Ending::NodeNotFound(step.node_name().to_owned()))?;
    let mut automatic = suspicions(step, node)?;
    let Some(pods) = step.pods(PODS_TO_WAIT) else { return Ok(()) };
    let assessments = foresee(cluster, node, pods);
    if let Some((_, suspicions)) = &mut automatic {
        suspicions.retain(|suspicion| is_worth_it(cluster, node, &assessments, suspicion.trigger));
        if suspicions.is_empty() && !is_worth_it(cluster, node, &assessments, failover.spec.trigger)
        {
            return Err(Ending::NothingMovable);
        }
    }
    let targets = fenceable::targets(cluster, node);
    let targets = match targets.and_then(|targets| once_surveyed(step, targets)) {
        Ok(targets) => targets,
        Err(unfenceable) => {
            step.wait(unfenceable.finding(), true);
            return Ok(());
        }
    };
    if let Some((policy, suspicions)) = &automatic {
        if let Err(hold) = admission::admit(step, node, policy, suspicions) {
            hold.show(step);
            return Ok(());
        }
        for suspicion in suspicions.iter().filter(|_| policy.object.spec.mode == Mode::Observe) {
            step.pass.since(&node.name, Topic::Observed(suspicion.trigger));
        }
    }
    begin(step, node, targets, &assessments);
    Ok(())
}

/// When a backend is deleted and applied again, only a lost node still has its address on record.
/// A node that shares it has to be given the time to say so.
fn once_surveyed<'t>(
    step: &mut Step,
    targets: Vec<Target<'t>>,
) -> Result<Vec<Target<'t>>, Unfenceable> {
    let cluster = step.cluster;
    for Target { backend, .. } in &targets {
        let is_unheard = |node: &&Node| {
            cluster.backends_of(node).any(|its| its.name == *backend)
                && cluster.report(&node.name).is_some_and(|it| it.backend(backend).is_none())
        };
        if let Some(other) = cluster.snapshot.nodes.values().find(is_unheard)
            && !step.pass.has_lasted(backend, Topic::Unsurveyed, SURVEY_TAKES)
        {
            let why =
                format!("{} has yet to report its address, which may be the same", other.name);
            return Err(Unfenceable::BackendNotReady(backend.to_string(), why));
        }
    }
    Ok(targets)
}

/// `None` for a manual failover, which needs no verdict and skips the limits.
fn suspicions<'s, 'a>(
    step: &mut Step<'s, 'a, '_>,
    node: &Node,
) -> Result<Option<(&'s Policy<'a>, Vec<Suspicion>)>, Ending> {
    match step.failover.spec.trigger {
        Trigger::Manual => return Ok(None),
        Trigger::NodeDeleted if !node.is_deleted => {
            return Err(Ending::Withdrawn("a Node of this name exists again"));
        }
        Trigger::OutOfService if !node.is_out_of_service() => {
            return Err(Ending::Withdrawn("the out-of-service taint is gone"));
        }
        _ => {}
    }
    if let Some(life) = verdict::sign_of_life(step.cluster, step.failover) {
        return Err(Ending::CalledOff(life));
    }
    // A renewal does not look like one if the node's clock has stepped back.
    if step.failover.spec.trigger == Trigger::KubeletSilence && node.ready.is_some() {
        return Err(Ending::Withdrawn("the kubelet is in touch again"));
    }
    let policy = step.cluster.policy_of(node).ok_or(Ending::TriggerOff)?;
    verdict::delay_of(step.failover.spec.trigger, &policy.object.spec).ok_or(Ending::TriggerOff)?;
    Ok(Some((policy, verdict::suspicions(step.cluster, step.pass, node, &policy.object.spec))))
}

fn begin(step: &mut Step, node: &Node, targets: Vec<Target>, assessments: &[Assessment]) {
    let addresses = names(targets.iter().flat_map(|target| &target.cidrs));
    step.status.machine = Some(step.cluster.machine(node));
    targets.into_iter().for_each(|target| step.plan_fence(target));
    step.record_pods(assessments);
    let movable =
        count(assessments.iter().filter(|assessment| assessment.stays.is_none()).count(), "pod");
    match step.cluster.selecting(node).filter(|policy| policy.object.spec.mode == Mode::Observe) {
        Some(policy) => {
            let message = format!(
                "would fence {addresses} and move {movable}, but policy {} only observes",
                policy.name
            );
            step.enter(Phase::Observed, finding("Observed", message));
        }
        None => {
            let message = format!("fencing {addresses}, to move {movable}");
            step.enter(Phase::Fencing, finding("FenceRequested", message));
            // The first thing that the next phase needs.
            step.pass.act(fence_path::read(step.cluster));
        }
    }
    if node.is_out_of_service() {
        let why = finding(
            "OutOfService",
            "the out-of-service taint came first, so Kubernetes may have moved volumes ahead of the fence",
        );
        let (generation, now) = (step.status.observed_generation, step.pass.now.wall);
        set_condition(&mut step.status.conditions, BEST_EFFORT, true, why, generation, now);
    }
}
