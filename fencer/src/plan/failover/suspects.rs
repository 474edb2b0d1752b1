//! Counts the nodes that could be failed over soon. Verdicts come moments apart, so the limits have
//! to count a node before it has one.

use std::collections::{BTreeMap, BTreeSet};

use picket_api::failover::{Phase, Trigger};

use crate::plan::facts::{Facts, Policy};
use crate::plan::rules::no_stampede::{Suspects, pause};
use crate::plan::rules::only_fenced::{classify_unfenced, movable_among};
use crate::plan::rules::right_addresses;
use crate::plan::triggers;
use crate::snapshot::Node;

/// Once in a pass for each policy and trigger.
#[derive(Default)]
pub struct Counted(BTreeMap<(String, Trigger), Suspects>);

impl Counted {
    pub fn beside(&mut self, facts: &Facts, policy: &Policy, trigger: Trigger) -> &Suspects {
        let counted = self.0.entry((policy.name.clone(), trigger));
        counted.or_insert_with(|| count(facts, policy, trigger))
    }
}

fn count(facts: &Facts, policy: &Policy, trigger: Trigger) -> Suspects {
    let (mut listed, mut unlisted) = (BTreeSet::new(), BTreeSet::new());
    for node in facts.nodes_of(policy).chain(facts.deleted_of(policy)) {
        if !is_suspected(facts, policy, node, trigger)
            || pause(facts, policy, node).is_err()
            || right_addresses::targets(facts, node).is_err()
        {
            continue;
        }
        let has_movable =
            |pods| movable_among(&classify_unfenced(facts, node, pods)).next().is_some();
        match facts.pods_while_away(&node.name).map(has_movable) {
            Some(true) => listed.extend([node.name.clone()]),
            Some(false) => {}
            None => unlisted.extend([node.name.clone()]),
        }
    }
    Suspects::new(facts, policy, listed, unlisted)
}

fn is_suspected(facts: &Facts, policy: &Policy, node: &Node, trigger: Trigger) -> bool {
    if !facts.is_open_to_failover(&node.name) {
        return facts.failover_of(&node.name).is_some_and(|it| it.phase() == Phase::Pending);
    }
    let suspicions = triggers::suspicions(facts, node, &policy.object.spec);
    // A node behind a firewall is silent for ever, and must not hold up the others.
    let is_alike = trigger != Trigger::Silence && suspicions.iter().any(|it| it.trigger == trigger);
    is_alike || if node.is_deleted { !suspicions.is_empty() } else { facts.is_doubted(node) }
}
