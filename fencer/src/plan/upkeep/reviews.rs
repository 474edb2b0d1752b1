//! Lists each node's pods in turn, to know whether they would come back. The fencer has no watch on
//! pods, as that would be most of its memory.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};

use foldhash::fast::FixedState;

use super::nodes_to_update::NodesToUpdate;
use crate::plan::facts::{Facts, Read};
use crate::plan::protection::{Gaps, Tally};
use crate::plan::timing::{REVIEW_EVERY, REVIEW_GIVEN_UP, REVIEWS_APART, TURN_OF_NODE};
use crate::snapshot::{Node, Pod};
use crate::time::Moment;

/// After each list there is a rest of this many times as long, which spares a busy API server.
const REST: u32 = 20;

/// What the last list of a node's pods has shown.
pub struct Review {
    pub tally: Tally,
    pub unknown_key: Option<String>,
}

#[derive(Default)]
struct Entry {
    review: Option<Review>,
    /// When its pods were last asked for, and a digest of what else the review rested on then.
    asked: Option<(Moment, u64)>,
    /// A digest of the pods' volumes in the report, and the version of the object that had them.
    volumes: (u64, String),
}

#[derive(Default)]
pub struct Reviews {
    by_node: BTreeMap<String, Entry>,
    asking: Option<(String, Moment)>,
    rested: Moment,
}

pub fn unknown_keys_of_node(node: &Node) -> impl Iterator<Item = String> {
    node.unknown_keys.iter().map(|it| format!("Node {} has {it}", node.name))
}

pub fn unknown_keys_of(pods: &[Pod]) -> impl Iterator<Item = String> {
    pods.iter().flat_map(|pod| {
        pod.unknown_keys.iter().map(|it| format!("pod {}/{} has {it}", pod.namespace, pod.name))
    })
}

fn digest(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

impl Entry {
    /// Changes when the review is likely to.
    fn basis(&mut self, facts: &Facts, node: &Node, gaps: &Gaps) -> u64 {
        let health = facts.snapshot.healths.get(&node.name);
        let version =
            health.and_then(|it| it.metadata.resource_version.as_deref()).unwrap_or_default();
        if self.volumes.1 != version {
            let clients = facts.snapshot.healths.clients_of(&node.name);
            let volumes = clients.iter().flat_map(|it| &it.pod_volumes);
            self.volumes =
                (digest(Vec::from_iter(volumes.map(|it| &it.pod_uid))), version.to_owned());
        }
        let policy = facts.selecting(node).map(|it| (&it.name, it.object.metadata.generation));
        let backends =
            Vec::from_iter(facts.backends_of(node).map(|it| (&it.drivers, it.covers.len())));
        let partial = gaps.partial.as_ref().map(|(why, _)| &why.message);
        digest((&node.uid, self.volumes.0, policy, backends, partial, facts.is_down(node)))
    }
}

impl Reviews {
    pub fn of(&self, node: &str) -> Option<&Review> {
        self.by_node.get(node)?.review.as_ref()
    }

    /// `gaps` are those of the nodes to update, in their order.
    pub fn advance(&mut self, facts: &Facts, to_update: &NodesToUpdate, gaps: &[Gaps]) {
        let (all, now) = (&facts.snapshot.nodes, facts.now.moment);
        if self.by_node.len() > all.values().len() {
            self.by_node.retain(|name, _| all.get(name).is_some());
        }
        self.take_in(facts);
        // A failover lists the pods for itself, and then they are not those that were reviewed.
        facts.leading_failovers().for_each(|it| drop(self.by_node.remove(&it.spec.node_name)));
        if self.asking.is_none() && self.rested <= now {
            let period = REVIEW_EVERY.max(TURN_OF_NODE * all.values().len() as u32);
            let idle = to_update
                .nodes
                .iter()
                .zip(gaps)
                .filter(|(it, _)| facts.failover_of(&it.name).is_none());
            let due = idle.filter_map(|(node, gaps)| {
                let entry = self.by_node.entry(node.name.clone()).or_default();
                let basis = entry.basis(facts, node, gaps);
                let is_current =
                    entry.asked.is_some_and(|(at, then)| then == basis && now < at + period);
                (!is_current).then_some((entry.asked, &node.name, basis))
            });
            if let Some((_, node, basis)) = due.min() {
                self.by_node.entry(node.clone()).or_default().asked = Some((now, basis));
                self.asking = Some((node.clone(), now));
            }
        }
        self.asking.iter().for_each(|(node, _)| facts.ask_for(Read::PodsToReview(node.clone())));
    }

    fn take_in(&mut self, facts: &Facts) {
        let Some((name, since)) = self.asking.take() else { return };
        let list = facts
            .snapshot
            .reviewed
            .as_ref()
            .filter(|(its, list)| *its == name && list.asked >= since);
        if let Some(((_, list), node)) = list.zip(facts.snapshot.nodes.get(&name)) {
            let tally = Tally::of(facts, node, &list.pods, &Gaps::of(facts, node));
            let review = Review { tally, unknown_key: unknown_keys_of(&list.pods).next() };
            self.by_node.entry(name).or_default().review = Some(review);
            let rest = list.received.since(list.asked) * REST;
            self.rested = list.received + rest.clamp(REVIEWS_APART, REVIEW_EVERY);
        } else if facts.now.moment < since + REVIEW_GIVEN_UP {
            self.asking = Some((name, since));
        }
    }
}
