//! `OutOfService`: someone has set the taint that makes Kubernetes move volumes with no fence.

use picket_api::failover::Trigger;

use crate::plan::facts::Facts;
use crate::plan::rules::fresh_evidence::{self, Suspicion, Verdict};
use crate::plan::rules::only_fenced::Classified;
use crate::snapshot::Node;
use crate::time::Moment;

pub fn suspect(facts: &Facts, node: &Node) -> Option<Moment> {
    super::since(facts, node, Trigger::OutOfService, node.is_out_of_service())
}

pub fn confirm<'a>(facts: &Facts<'a>, node: &Node, suspicion: Suspicion) -> Option<Verdict<'a>> {
    fresh_evidence::declared(facts, node, suspicion)
}

/// Kubernetes moves every pod of such a node, and may have done so already.
pub fn is_worth_it(facts: &Facts, node: &Node, pods: &[Classified]) -> bool {
    let clients = facts.snapshot.healths.clients_of(&node.name);
    pods.iter().any(|it| it.is_cut_off) || clients.is_some_and(|it| !it.pod_volumes.is_empty())
}
