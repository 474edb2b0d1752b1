//! `StorageLoss`: the node is alive, but cut off from a Ceph that the others reach.

use picket_api::failover::Trigger;
use picket_api::failover_policy::FailoverPolicySpec;

use crate::plan::facts::{Coverage, Facts};
use crate::plan::rules::fresh_evidence::{self, Suspicion, Verdict};
use crate::plan::rules::only_fenced::{Classified, movable_among};
use crate::snapshot::Node;
use crate::time::Moment;

pub fn suspect(facts: &Facts, node: &Node, policy: &FailoverPolicySpec) -> Option<Moment> {
    let applies = policy.storage_loss().is_some() && node.ready.is_some();
    super::since(facts, node, Trigger::StorageLoss, applies && facts.lost_backend(node).is_some())
}

pub fn confirm<'a>(facts: &Facts<'a>, node: &Node, suspicion: Suspicion) -> Option<Verdict<'a>> {
    fresh_evidence::alone_without_ceph(facts, node, suspicion, facts.lost_backend(node)?)
}

/// Only for a pod that uses the cluster which is lost.
pub fn is_worth_it(facts: &Facts, node: &Node, pods: &[Classified]) -> bool {
    let lost = facts.lost_backend(node).map(|backend| Coverage::of(&backend.covers));
    lost.is_some_and(|lost| movable_among(pods).any(|pod| facts.uses(pod, &lost)))
}
