//! `Silence`: most of the node's witnesses cannot reach it.

use crate::plan::facts::{Facts, majority};
use crate::plan::rules::fresh_evidence::{self, Suspicion, Verdict};
use crate::plan::timing::TIME_TO_ANSWER;
use crate::snapshot::Node;
use crate::time::Moment;

pub fn suspect(facts: &Facts, node: &Node) -> Option<Moment> {
    let starts = Some(facts.silences(node)).filter(|starts| !starts.is_empty())?;
    let of_most = *starts.get(majority(facts.witnesses_of(&node.name).len()) - 1)?;
    Some(of_most).max(super::last_life(facts, node))
}

pub fn confirm<'a>(facts: &Facts<'a>, node: &Node, suspicion: Suspicion) -> Option<Verdict<'a>> {
    let verdict = fresh_evidence::no_sign_of_life(facts, node, suspicion, TIME_TO_ANSWER)?;
    let needed = majority(facts.witnesses_of(&node.name).len());
    (verdict.evidence().confirmed_by.len() >= needed).then_some(verdict)
}
