//! Counts the nodes that could be failed over soon. Verdicts come moments apart, so the limits have
//! to count a node before it has one.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use picket_api::failover::{Phase, Trigger};

use crate::plan::facts::{Facts, Policy};
use crate::plan::rules::no_stampede::{Suspects, pause};
use crate::plan::rules::only_fenced::{classify_unfenced, movable_among};
use crate::plan::rules::right_addresses;
use crate::plan::timing::PODS_TO_WAIT;
use crate::plan::triggers;
use crate::snapshot::Node;

/// Once in a pass for each policy and trigger.
#[derive(Default)]
pub struct Counted(BTreeMap<(String, Trigger), Suspects>);

impl Counted {
    pub fn beside(&mut self, facts: &Facts, policy: &Policy, trigger: Trigger) -> Suspects {
        let counted = self.0.entry((policy.name.clone(), trigger));
        counted.or_insert_with(|| count(facts, policy, trigger)).clone()
    }
}

fn count(facts: &Facts, policy: &Policy, trigger: Trigger) -> Suspects {
    let mut suspects = BTreeSet::new();
    let mut is_complete = true;
    for node in facts.nodes_of(policy).chain(facts.deleted_of(policy)) {
        if !is_suspected(facts, policy, node, trigger)
            || pause(facts, policy, node).is_err()
            || right_addresses::targets(facts, node).is_err()
        {
            continue;
        }
        let pods = facts.pods(&node.name, PODS_TO_WAIT);
        is_complete &= pods.is_some();
        if movable_among(&classify_unfenced(facts, node, pods.unwrap_or_default())).next().is_some()
        {
            suspects.insert(node.name.clone());
        }
    }
    is_complete.then(|| Rc::new(suspects))
}

fn is_suspected(facts: &Facts, policy: &Policy, node: &Node, trigger: Trigger) -> bool {
    if let Some(failover) = facts.failover_of(&node.name) {
        return failover.phase() == Phase::Pending;
    }
    let suspicions = triggers::suspicions(facts, node, &policy.object.spec);
    // A node behind a firewall is silent for ever, and must not hold up the others.
    let is_alike = trigger != Trigger::Silence && suspicions.iter().any(|it| it.trigger == trigger);
    is_alike || if node.is_deleted { !suspicions.is_empty() } else { facts.is_doubted(node) }
}
