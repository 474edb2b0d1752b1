//! Tells NodeHealthCheck how each of its requests is going. The trigger `Remediation` acts on them.

use kube::ResourceExt;
use picket_api::failover::{Finding, Phase, PodOutcome, Trigger};
use picket_api::remediation::{PROCESSING, SUCCEEDED};
use picket_api::{Failover, FailoverRemediation};

use crate::plan::action::{Action, Plan};
use crate::plan::facts::{Facts, Topic};
use crate::plan::reason::{Reason, count, finding, set_condition};
use crate::plan::rules::only_fenced::classify_unfenced;
use crate::plan::triggers::is_worth_it;

/// Each makes NodeHealthCheck go on to its next remediator.
#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
enum Failure {
    #[error("only a request in the fencer's namespace counts; create the template in {0}")]
    WrongNamespace(String),
    #[error(
        "NodeHealthCheck has stopped waiting. A fence that was requested stays until the node proves that it is clean"
    )]
    TimedOut,
    #[error("there is no Node named {0}")]
    NodeNotFound(String),
    #[error("no FailoverPolicy applies to the node")]
    NoPolicy,
    #[error("the node's FailoverPolicy only observes")]
    Observed,
    #[error("the node has no pod with a Ceph volume that could move")]
    NothingMovable,
    #[error("the failover was given up before the pods had moved")]
    Aborted,
}

enum Progress {
    Processing(Finding),
    Succeeded(Finding),
}

pub fn publish(facts: &Facts, plan: &mut Plan) {
    for request in facts.snapshot.remediations.values().filter(|it| !it.is_answered()) {
        let failover = facts.carried_out_by(request).or_else(|| {
            facts.failover_of(request.node_name()).filter(|it| it.phase() != Phase::Unfencing)
        });
        let failover = failover.filter(|_| facts.is_at_home(request));
        let (succeeded, why) = match progress(facts, request, failover) {
            Ok(Progress::Processing(why)) => (None, why),
            Ok(Progress::Succeeded(why)) => (Some(true), why),
            Err(failure) => (Some(false), failure.finding()),
        };
        let mut status = request.status.clone().unwrap_or_default();
        status.failover = failover.map(ResourceExt::name_any);
        for (type_, holds) in [(PROCESSING, Some(succeeded.is_none())), (SUCCEEDED, succeeded)] {
            let Some(holds) = holds else { continue };
            let (generation, now) = (request.metadata.generation, facts.now.wall);
            set_condition(&mut status.conditions, type_, holds, why.clone(), generation, now);
        }
        if request.status.as_ref() != Some(&status) {
            let answered = FailoverRemediation { status: Some(status), ..request.clone() };
            plan.act(Action::SetRemediationStatus(Box::new(answered)));
        }
    }
}

fn progress(
    facts: &Facts,
    request: &FailoverRemediation,
    failover: Option<&Failover>,
) -> Result<Progress, Failure> {
    if !facts.is_at_home(request) {
        return Err(Failure::WrongNamespace(facts.snapshot.namespace.clone()));
    } else if request.is_withdrawn() {
        return Err(Failure::TimedOut);
    }
    let Some(failover) = failover else { return before_failover(facts, request.node_name()) };
    match failover.phase() {
        Phase::Pending | Phase::Fencing | Phase::Evacuating => {
            let (reason, message) = (failover.waiting())
                .map_or(("InProgress", "the failover is under way"), |it| {
                    (&it.reason, &it.message)
                });
            Ok(Progress::Processing(finding(reason, message)))
        }
        Phase::Quarantined | Phase::Unfencing | Phase::Completed => {
            let pods = || failover.status.iter().flat_map(|status| &status.pods);
            let moved = pods().filter(|it| it.outcome == PodOutcome::Moved).count();
            let message = format!(
                "the node was fenced from Ceph, and {moved} of its {} with Ceph volumes moved",
                count(pods().count(), "pod")
            );
            Ok(Progress::Succeeded(finding("FailedOver", message)))
        }
        Phase::Observed => Err(Failure::Observed),
        Phase::Aborted => Err(Failure::Aborted),
    }
}

fn before_failover(facts: &Facts, name: &str) -> Result<Progress, Failure> {
    let node = facts.snapshot.nodes.get(name).ok_or_else(|| Failure::NodeNotFound(name.into()))?;
    facts.policy_of(node).ok_or(Failure::NoPolicy)?;
    let helps = |pods| {
        is_worth_it(facts, node, &classify_unfenced(facts, node, pods), Trigger::Remediation)
    };
    match facts.pods_while_away(name).map(helps) {
        // The answer is final, and a list from before the request may lack a pod that is there now.
        Some(false) if facts.has_listed_since(name, Topic::NothingToRemediate) => {
            Err(Failure::NothingMovable)
        }
        _ => Ok(Progress::Processing(finding("Accepted", "a failover is about to begin"))),
    }
}
