//! `NodeDeleted`: the Node is gone, but its machine may not be.

use picket_api::failover::Trigger;

use crate::plan::facts::Facts;
use crate::plan::rules::fresh_evidence::{self, Suspicion, Verdict};
use crate::snapshot::Node;
use crate::time::Moment;

pub fn suspect(facts: &Facts, node: &Node) -> Option<Moment> {
    super::since(facts, node, Trigger::NodeDeleted, node.is_deleted)
}

pub fn confirm<'a>(facts: &Facts<'a>, node: &Node, suspicion: Suspicion) -> Option<Verdict<'a>> {
    fresh_evidence::declared(facts, node, suspicion)
}
