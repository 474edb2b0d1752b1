//! `Remediation`: NodeHealthCheck finds the node unhealthy. It is a program, so the limits apply.

use picket_api::FailoverRemediation;
use picket_api::failover::Trigger;

use crate::plan::facts::Facts;
use crate::plan::rules::fresh_evidence::{self, Suspicion, Verdict};
use crate::plan::timing::VERDICT_LIFETIME;
use crate::snapshot::{Cached, Node};
use crate::time::Moment;

pub fn suspect(facts: &Facts, node: &Node) -> Option<Moment> {
    super::since(facts, node, Trigger::Remediation, facts.open_remediation(&node.name).is_some())
}

/// The request is deleted when the node is healthy again, which a stale cache would hide.
pub fn confirm<'a>(facts: &Facts<'a>, node: &Node, suspicion: Suspicion) -> Option<Verdict<'a>> {
    let key = FailoverRemediation::key(&facts.open_remediation(&node.name)?.metadata);
    let since = suspicion.since.max(facts.now.moment - VERDICT_LIFETIME);
    let still_stands = facts.has_read_remediation(key, since);
    fresh_evidence::declared(facts, node, suspicion).filter(|_| still_stands)
}
