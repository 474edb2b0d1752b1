//! `Pending`: nothing has been touched. Checks whether to fence, and stores what.

use kube::ResourceExt;
use picket_api::failover::{BEST_EFFORT, Finding, Phase, Trigger};
use picket_api::failover_policy::Mode;

use super::adoption;
use super::draft::{Draft, Entry};
use super::further_fences::wait_until_fenceable;
use super::read_back::list_before_fence;
use super::suspects::Counted;
use crate::plan::facts::{Policy, Topic};
use crate::plan::reason::{Reason, count, finding, names};
use crate::plan::rules::fresh_evidence::{self, SignOfLife, Suspicion};
use crate::plan::rules::no_stampede::{self, Admitted, Claim, Hold, Limit};
use crate::plan::rules::only_fenced::{Classified, classify, classify_unfenced, movable_among};
use crate::plan::rules::right_addresses::{self, Target};
use crate::plan::timing::READ_PATH_OFTEN;
use crate::plan::triggers::{self, is_worth_it};
use crate::snapshot::Node;

const ROLL_CALL: &str = "waiting for a roll call to confirm that the node is still lost";

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
enum Ending {
    #[error("there is no Node named {0}; create a Failover with the right spec.nodeName")]
    NodeNotFound(String),
    #[error("Failover {0} is handling this node already; follow that one")]
    Joined(String),
    #[error("{0} before it was fenced")]
    CalledOff(SignOfLife),
    #[error("no FailoverPolicy has this trigger on for the node any more")]
    TriggerOff,
    #[error("{0}, and nothing had been fenced yet")]
    Withdrawn(&'static str),
    #[error("the node has no movable pod any more")]
    NothingMovable,
    #[error("the node has no fence to adopt")]
    NothingToAdopt,
}

pub fn advance(draft: &mut Draft, claims: &mut Vec<Claim>, suspects: &mut Counted) {
    if draft.status.timeline.is_empty() {
        draft.record(opening(draft));
    }
    if let Err(ending) = consider(draft, claims, suspects) {
        draft.enter(Entry::Aborted(ending.finding()));
    }
}

fn opening(draft: &Draft) -> Finding {
    let node = draft.node_name();
    let Some(evidence) = &draft.failover.spec.evidence else {
        return finding("Requested", format!("a failover of {node} was requested"));
    };
    let seconds = evidence.silent_for_ms as f64 / 1000.0;
    let message = match draft.failover.spec.trigger {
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
        Trigger::Remediation => format!("a FailoverRemediation says that {node} is unhealthy"),
        Trigger::Unwitnessed | Trigger::Manual | Trigger::Adopted => {
            format!("{node} has been Ready=Unknown with no sign of life for {seconds:.1} s")
        }
    };
    finding("NodeLost", message)
}

fn consider(
    draft: &mut Draft,
    claims: &mut Vec<Claim>,
    suspects: &mut Counted,
) -> Result<(), Ending> {
    let (facts, failover) = (draft.facts, draft.failover);
    if failover.spec.trigger == Trigger::Adopted {
        return adoption::report_lost_records(draft).then_some(()).ok_or(Ending::NothingToAdopt);
    }
    if let Some(leader) = facts
        .failover_of(draft.node_name())
        .filter(|leader| leader.name_any() != failover.name_any())
    {
        // That one may yet end with the node unfenced, and then the request still stands.
        if failover.spec.trigger == Trigger::Manual && leader.phase() == Phase::Fencing {
            let message = format!("Failover {} is Fencing this node", leader.name_any());
            draft.wait(finding("OtherFailover", message), false);
            return Ok(());
        }
        return Err(Ending::Joined(leader.name_any()));
    }
    let node = facts
        .node(draft.node_name())
        .ok_or_else(|| Ending::NodeNotFound(draft.node_name().to_owned()))?;
    let mut automatic = suspicions(draft, node)?;
    let Some(pods) = facts.pods_while_away(&node.name) else { return Ok(()) };
    let classified = classify_unfenced(facts, node, pods);
    if let Some((_, suspicions)) = &mut automatic {
        suspicions.retain(|suspicion| is_worth_it(facts, node, &classified, suspicion.trigger));
        if suspicions.is_empty() && !is_worth_it(facts, node, &classified, failover.spec.trigger) {
            return Err(Ending::NothingMovable);
        }
    }
    let targets = right_addresses::targets(facts, node).and_then(|targets| {
        right_addresses::once_all_have_reported(facts, &targets.each)?;
        // Fencing the other clusters alone is worth it only if that helps a pod.
        let helps = || {
            let classified = classify(facts, &node.name, &[], pods, &targets.coverage());
            is_worth_it(facts, node, &classified, failover.spec.trigger)
        };
        targets.gap.clone().filter(|_| !helps()).map_or(Ok(targets.each), Err)
    });
    let targets = match targets {
        Ok(targets) => targets,
        Err(unfenceable) => {
            wait_until_fenceable(draft, &unfenceable);
            return Ok(());
        }
    };
    let admitted = match &automatic {
        None => Admitted::on_request(failover, None),
        Some((policy, suspicions)) => admit(draft, node, policy, suspicions, claims, suspects),
    };
    let Some(admitted) = admitted else { return Ok(()) };
    if let Some((_, suspicions)) = automatic.filter(|it| it.0.object.spec.mode == Mode::Observe) {
        for suspicion in suspicions {
            facts.since(&node.name, Topic::Observed(suspicion.trigger));
        }
    }
    begin(draft, admitted, node, targets, &classified);
    Ok(())
}

fn admit(
    draft: &mut Draft,
    node: &Node,
    policy: &Policy,
    suspicions: &[Suspicion],
    claims: &mut Vec<Claim>,
    suspects: &mut Counted,
) -> Option<Admitted> {
    let (facts, failover) = (draft.facts, draft.failover);
    if let Some(&declared) = suspicions.iter().find(|it| it.trigger.skips_limits()) {
        return Admitted::on_request(
            failover,
            triggers::verdict(facts, node, &[declared]).as_ref(),
        );
    }
    let suspects = suspects.beside(facts, policy, failover.spec.trigger);
    let verdict = || triggers::verdict(facts, node, suspicions);
    let start_storm = |draft: &mut Draft| {
        draft.status.storm = true;
        draft.record(Limit::Storm(policy.object.spec.storm_wait()).finding());
    };
    match no_stampede::admit(facts, (failover, &draft.status), (node, policy), suspects, verdict) {
        Ok(admitted) => return Some(admitted),
        Err(Hold::Limit(limit)) => draft.wait(limit.finding(), true),
        Err(Hold::StormStarts(wait)) => {
            start_storm(draft);
            draft.wait(Limit::Storm(wait).finding(), true);
        }
        Err(Hold::Widespread { limit, starts_storm }) => {
            starts_storm.then(|| start_storm(draft));
            draft.status.held_by_limit = true;
            draft.record_once(limit.finding());
            draft.wait(limit.finding(), true);
        }
        // The limit that was found last goes on showing while a new roll call is under way.
        Err(Hold::RollCall) => match failover.waiting() {
            Some(last) if ["Minority", "Stragglers"].contains(&last.reason.as_str()) => {}
            _ => draft.wait(finding("RollCall", ROLL_CALL), false),
        },
        Err(Hold::Slot(claim)) => {
            claims.push(claim);
            read_ahead(draft);
        }
        Err(Hold::Read) => {}
    }
    // With no slot it cannot start, whatever else it waits for.
    draft.blame(&format!("SetPolicyStatus {}", policy.name));
    None
}

/// The first things that the next phase needs.
fn read_ahead(draft: &Draft) {
    let facts = draft.facts;
    facts.fence_path(READ_PATH_OFTEN);
    for route in facts.backends.iter().flat_map(|backend| &backend.monitor_route) {
        list_before_fence(facts, draft.failover, route);
    }
}

/// `None` for a manual failover, which needs no verdict and skips the limits.
fn suspicions<'a>(
    draft: &Draft<'a>,
    node: &Node,
) -> Result<Option<(&'a Policy<'a>, Vec<Suspicion>)>, Ending> {
    match draft.failover.spec.trigger {
        Trigger::Manual => return Ok(None),
        Trigger::NodeDeleted if !node.is_deleted => {
            return Err(Ending::Withdrawn("a Node of this name exists again"));
        }
        Trigger::OutOfService if !node.is_out_of_service() => {
            return Err(Ending::Withdrawn("the out-of-service taint is gone"));
        }
        Trigger::Remediation
            if draft.facts.snapshot.remediations.is_listed()
                && draft.facts.open_remediation(&node.name).is_none() =>
        {
            return Err(Ending::Withdrawn("the FailoverRemediation is gone or has timed out"));
        }
        Trigger::NodeDeleted
        | Trigger::OutOfService
        | Trigger::Remediation
        | Trigger::Silence
        | Trigger::Unwitnessed
        | Trigger::KubeletSilence
        | Trigger::StorageLoss
        | Trigger::Adopted => {}
    }
    if let Some(life) = fresh_evidence::sign_of_life(draft.facts, draft.failover) {
        return Err(Ending::CalledOff(life));
    }
    // A renewal does not look like one if the node's clock has stepped back.
    if draft.failover.spec.trigger == Trigger::KubeletSilence && node.ready.is_some() {
        return Err(Ending::Withdrawn("the kubelet is in touch again"));
    }
    let policy = draft.facts.policy_of(node).ok_or(Ending::TriggerOff)?;
    triggers::delay_of(draft.failover.spec.trigger, &policy.object.spec)
        .ok_or(Ending::TriggerOff)?;
    Ok(Some((policy, triggers::suspicions(draft.facts, node, &policy.object.spec))))
}

fn begin(
    draft: &mut Draft,
    admitted: Admitted,
    node: &Node,
    targets: Vec<Target>,
    classified: &[Classified],
) {
    let addresses = names(targets.iter().flat_map(|target| &target.cidrs));
    draft.status.machine = Some(draft.facts.machine(node));
    targets.into_iter().for_each(|target| draft.plan_fence(target));
    draft.record_pods(classified);
    let movable = count(movable_among(classified).count(), "pod");
    match draft.facts.selecting(node).filter(|policy| policy.object.spec.mode == Mode::Observe) {
        Some(policy) => {
            let message = format!(
                "would fence {addresses} and move {movable}, but policy {} only observes",
                policy.name
            );
            draft.enter(Entry::Observed(admitted, finding("Observed", message)));
        }
        None => {
            let message = format!("fencing {addresses}, to move {movable}");
            draft.enter(Entry::Fencing(admitted, finding("FenceRequested", message)));
            read_ahead(draft);
        }
    }
    if node.is_out_of_service() {
        let why = finding(
            "OutOfService",
            "the out-of-service taint came first, so Kubernetes may have moved volumes ahead of the fence",
        );
        draft.set_condition(BEST_EFFORT, true, why);
    }
}
