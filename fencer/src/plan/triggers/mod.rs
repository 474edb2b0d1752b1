//! One file for each trigger. `suspect` says since when the caches show it, and `confirm` gives the
//! verdict.

mod kubelet_silence;
mod node_deleted;
mod out_of_service;
mod remediation;
mod silence;
mod storage_loss;
mod unwitnessed;

use std::time::Duration;

use picket_api::failover::Trigger;
use picket_api::failover_policy::FailoverPolicySpec;

use super::facts::{Facts, Topic};
use super::rules::fresh_evidence::{Suspicion, Verdict};
use super::rules::only_fenced::{Classified, movable_among};
use crate::snapshot::Node;
use crate::time::Moment;

/// `None` when the policy has that trigger off.
pub fn delay_of(trigger: Trigger, policy: &FailoverPolicySpec) -> Option<Duration> {
    match trigger {
        Trigger::Silence => policy.silence(),
        Trigger::Unwitnessed => policy.unwitnessed(),
        Trigger::KubeletSilence => policy.kubelet_silence(),
        Trigger::StorageLoss => policy.storage_loss(),
        Trigger::NodeDeleted => policy.on_node_deleted().then_some(Duration::ZERO),
        Trigger::OutOfService => policy.on_out_of_service().then_some(Duration::ZERO),
        Trigger::Remediation => Some(Duration::ZERO),
        Trigger::Manual | Trigger::Adopted => None,
    }
}

/// Those that need the least proof come first.
pub fn suspicions(facts: &Facts, node: &Node, policy: &FailoverPolicySpec) -> Vec<Suspicion> {
    let starts = if node.is_deleted {
        &[(Trigger::NodeDeleted, node_deleted::suspect(facts, node))][..]
    } else {
        &[
            (Trigger::OutOfService, out_of_service::suspect(facts, node)),
            (Trigger::Remediation, remediation::suspect(facts, node)),
            (Trigger::Silence, silence::suspect(facts, node)),
            (Trigger::Unwitnessed, unwitnessed::suspect(facts, node)),
            (Trigger::KubeletSilence, kubelet_silence::suspect(facts, node)),
            (Trigger::StorageLoss, storage_loss::suspect(facts, node, policy)),
        ]
    };
    if starts.iter().any(|(_, since)| since.is_some()) && !node.is_deleted {
        // It is remembered for as long as anything is wrong with the node.
        last_life(facts, node);
    }
    let suspicion = |&(trigger, since): &(Trigger, Option<Moment>)| {
        Some(Suspicion { trigger, since: since?, delay: delay_of(trigger, policy)? })
    };
    starts.iter().filter_map(suspicion).collect()
}

/// Holds every roll call that is due, and returns the first verdict that one of them gives.
pub fn verdict<'a>(
    facts: &Facts<'a>,
    node: &Node,
    suspicions: &[Suspicion],
) -> Option<Verdict<'a>> {
    let each = suspicions.iter().filter_map(|&suspicion| match suspicion.trigger {
        Trigger::Silence => silence::confirm(facts, node, suspicion),
        Trigger::Unwitnessed => unwitnessed::confirm(facts, node, suspicion),
        Trigger::KubeletSilence => kubelet_silence::confirm(facts, node, suspicion),
        Trigger::StorageLoss => storage_loss::confirm(facts, node, suspicion),
        Trigger::NodeDeleted => node_deleted::confirm(facts, node, suspicion),
        Trigger::OutOfService => out_of_service::confirm(facts, node, suspicion),
        Trigger::Remediation => {
            // The node may have fallen silent after the request, along with others.
            let since = suspicions.iter().map(|it| it.since).fold(suspicion.since, Moment::max);
            remediation::confirm(facts, node, Suspicion { since, ..suspicion })
        }
        Trigger::Manual | Trigger::Adopted => None,
    });
    each.collect::<Vec<_>>().into_iter().next()
}

/// Whether a fence for this reason would help any pod.
pub fn is_worth_it(facts: &Facts, node: &Node, pods: &[Classified], trigger: Trigger) -> bool {
    match trigger {
        Trigger::StorageLoss => storage_loss::is_worth_it(facts, node, pods),
        Trigger::OutOfService => out_of_service::is_worth_it(facts, node, pods),
        Trigger::Silence
        | Trigger::Unwitnessed
        | Trigger::KubeletSilence
        | Trigger::NodeDeleted
        | Trigger::Remediation
        | Trigger::Manual
        | Trigger::Adopted => movable_among(pods).next().is_some(),
    }
}

/// Since when that has held without a break, if it does.
fn since(facts: &Facts, node: &Node, trigger: Trigger, holds: bool) -> Option<Moment> {
    holds.then(|| facts.since(&node.name, Topic::Suspected(trigger)))
}

/// A Lease that this fencer has only just listed may have been renewed a moment before.
fn last_renewal(facts: &Facts, node: &Node) -> Option<Moment> {
    facts.snapshot.leases.get(&node.name).map(|lease| lease.unchanged_since)
}

fn last_life(facts: &Facts, node: &Node) -> Option<Moment> {
    last_renewal(facts, node).max(facts.recall(&node.name, Topic::SignOfLife))
}
