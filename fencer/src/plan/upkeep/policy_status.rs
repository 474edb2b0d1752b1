//! Writes each `FailoverPolicy`'s status.

use std::collections::BTreeSet;

use foldhash::HashSet;
use picket_api::FailoverPolicy;
use picket_api::failover::Finding;
use picket_api::failover_policy::{AGENT_NOT_PRIVILEGED, Cleanup, FailoverPolicyStatus};

use super::nodes_to_update::NodesToUpdate;
use super::summary::checked_at;
use crate::plan::action::{Action, News, Plan};
use crate::plan::facts::{Facts, Policy, Topic};
use crate::plan::protection::floating_address;
use crate::plan::reason::{Reason, count, finding, names, set_condition};
use crate::plan::rules::no_stampede::{Claim, InUse, slots_in_use};
use crate::plan::rules::right_addresses::targets;
use crate::plan::timing::CONFIRM_EVERY;
use crate::prerequisites;
use crate::snapshot::Node;

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
enum Unready {
    #[error("spec.{0} is invalid: {1}")]
    InvalidSelector(&'static str, String),
    #[error("no CephBackend is ready, so no node can be fenced; see `kubectl get cephbackends`")]
    NoBackend,
    #[error("it selects no node; correct spec.nodeSelector")]
    NoNodes,
    #[error(
        "every node that it selects has opted out, or is taken by {0}; raise spec.priority, correct spec.nodeSelector, or delete it"
    )]
    NoNodesLeft(String),
}

/// What the check of the fencer's prerequisites has written, and alone withdraws.
fn lack(policy: &Policy) -> Option<Finding> {
    let mut conditions = policy.object.status.iter().flat_map(|status| &status.conditions);
    let lack = conditions.find(|it| it.type_ == "Ready" && prerequisites::is_lack(&it.reason))?;
    Some(finding(&lack.reason, &lack.message))
}

fn invalid_selector(policy: &Policy) -> Option<Unready> {
    let of_pods = policy.excluded_pods.as_ref().and_then(|it| it.error());
    (policy.nodes.error().map(|error| Unready::InvalidSelector("nodeSelector", error)))
        .or(of_pods.map(|error| Unready::InvalidSelector("workloads.excludePods", error)))
}

fn lack_of_nodes(facts: &Facts, policy: &Policy) -> Option<Unready> {
    let selected = || facts.snapshot.nodes.values().filter(|node| policy.nodes.contains(node));
    let takers =
        || BTreeSet::from_iter(selected().filter_map(|it| facts.policy_of(it)).map(|it| &it.name));
    (facts.headcount(policy).governed == 0).then(|| match selected().next() {
        None => Unready::NoNodes,
        Some(_) if takers().is_empty() => Unready::NoNodesLeft("another policy".to_owned()),
        Some(_) => Unready::NoNodesLeft(format!("FailoverPolicy {}", names(takers()))),
    })
}

/// Without this, the order to clean up would be refused only once a node needs it.
fn unprivileged(facts: &Facts, policy: &Policy) -> Option<Finding> {
    let rejoin = policy.object.spec.rejoin.as_ref()?;
    let asked = match rejoin.cleanup.filter(|it| *it != Cleanup::Wait) {
        Some(cleanup) => format!("rejoin.cleanup is {cleanup:?}"),
        None => rejoin.stop_old_pods.then(|| "rejoin.stopOldPods is true".to_owned())?,
    };
    let agents = facts.snapshot.agents.values().filter(|agent| !agent.is_privileged);
    let nodes = agents.filter_map(|agent| facts.snapshot.nodes.get(&agent.node));
    let nodes: BTreeSet<_> =
        nodes.filter(|it| facts.governs(policy, it)).map(|it| &it.name).collect();
    (!nodes.is_empty()).then(|| {
        finding(AGENT_NOT_PRIVILEGED, format!(
            "{asked}, which the agents on {} cannot carry out; set the Helm value agent.privileged to true",
            names(nodes)
        ))
    })
}

/// How many of these are fenceable. One that is not to be updated counts as its condition says.
fn count_fenceable(facts: &Facts, nodes: &[&Node], to_update: &NodesToUpdate) -> usize {
    let said_not_to_be: HashSet<_> = facts.snapshot.healths.not_fenceable().collect();
    let is_fenceable = |node: &&&Node| {
        if to_update.includes(&node.name) {
            targets(facts, node).is_ok_and(|targets| targets.gap.is_none())
                && floating_address(facts, node).is_none()
        } else {
            !said_not_to_be.contains(node.name.as_str())
        }
    };
    nodes.iter().filter(is_fenceable).count()
}

fn count_protected(facts: &Facts, nodes: &[&Node]) -> usize {
    let healths = &facts.snapshot.healths;
    let (said_not_to_be, all_have_one) =
        (HashSet::from_iter(healths.not_protected()), healths.has_keys_of(&facts.snapshot.nodes));
    let is_protected = |it: &&&Node| {
        !said_not_to_be.contains(&*it.name) && (all_have_one || healths.get(&it.name).is_some())
    };
    nodes.iter().filter(is_protected).count()
}

pub fn publish(facts: &Facts, plan: &mut Plan, to_update: &NodesToUpdate, claims: &[Claim]) {
    for policy in &facts.policies {
        let object = policy.object;
        let no_backend = facts.backends.iter().all(|backend| backend.route.is_err());
        let unready = invalid_selector(policy).or(no_backend.then_some(Unready::NoBackend));
        let unready = unready.or_else(|| lack_of_nodes(facts, policy));
        let unready = lack(policy).or(unready.map(|unready| unready.finding()));
        let InUse { slots, deleted } = slots_in_use(facts, policy, claims);
        let nodes: Vec<_> = facts.nodes_of(policy).collect();
        let mut status = FailoverPolicyStatus {
            observed_generation: object.metadata.generation,
            ready: unready.is_none(),
            conditions: object
                .status
                .as_ref()
                .map(|status| status.conditions.clone())
                .unwrap_or_default(),
            nodes: nodes.len(),
            fenceable_nodes: count_fenceable(facts, &nodes, to_update),
            protected_nodes: Some(count_protected(facts, &nodes)),
            checked_at: Some(checked_at(
                facts,
                object.status.as_ref().and_then(|it| it.checked_at.as_ref()),
                CONFIRM_EVERY,
            )),
            slots,
        };
        let selected = facts.snapshot.nodes.values().filter(|node| policy.nodes.contains(node));
        let (opted_out, selected): (Vec<_>, Vec<_>) =
            selected.partition(|node| facts.has_opted_out(node));
        let mut applies = format!("applies to {}", count(status.nodes, "node"));
        if !opted_out.is_empty() {
            applies += &format!(
                ", and not to {}, by a label or an annotation",
                names(opted_out.iter().map(|it| &it.name))
            );
        }
        let pause =
            object.spec.paused_until.as_ref().filter(|until| !facts.reached_by_wall(until.0));
        let unprivileged = unprivileged(facts, policy);
        if let Some(why) = &unprivileged
            && facts.is_due(&policy.name, Topic::Announced(why.reason.clone()), News::LIFETIME)
        {
            plan.news.push(News::about(object, true, why.clone()));
        }
        let why = match (unready, selected.len() - status.nodes) {
            (Some(unready), _) => unready,
            (None, _) if let Some(until) = pause => {
                finding("Paused", format!("{applies}, but starts no failover until {}", until.0))
            }
            (None, _) if let Some(why) = unprivileged => why,
            (None, 0) => finding("Accepted", applies),
            (None, taken) => finding(
                "Overlapping",
                format!(
                    "{applies}; a policy that comes first, by priority or by name, has taken {taken} more"
                ),
            ),
        };
        set_condition(
            &mut status.conditions,
            "Ready",
            status.ready,
            why,
            status.observed_generation,
            facts.now.wall,
        );
        if object.status.as_ref() != Some(&status) {
            let policy = Box::new(FailoverPolicy { status: Some(status), ..object.clone() });
            plan.act(Action::SetPolicyStatus { policy, deleted });
        }
    }
}
