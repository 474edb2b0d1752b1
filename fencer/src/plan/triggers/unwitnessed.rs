//! `Unwitnessed`: Ready is Unknown and nothing is heard, whether or not a witness can tell.

use picket_api::failover::Trigger;

use crate::plan::facts::Facts;
use crate::plan::rules::fresh_evidence::{self, Suspicion, Verdict};
use crate::plan::timing::TIME_TO_ANSWER_UNWITNESSED;
use crate::snapshot::Node;
use crate::time::Moment;

pub fn suspect(facts: &Facts, node: &Node) -> Option<Moment> {
    let unknown = super::since(facts, node, Trigger::Unwitnessed, node.ready.is_none())?;
    Some(unknown).max(super::last_life(facts, node))
}

pub fn confirm<'a>(facts: &Facts<'a>, node: &Node, suspicion: Suspicion) -> Option<Verdict<'a>> {
    fresh_evidence::no_sign_of_life(facts, node, suspicion, TIME_TO_ANSWER_UNWITNESSED)
        .filter(|_| fresh_evidence::most_leases_are_renewed(facts, node))
}
