//! The nodes whose orders and conditions a pass brings up to date.
//!
//! That is most of a pass, and mostly finds nothing to do. So in a large cluster the nodes with no
//! news take turns. Whether a node is lost is judged for all of them in every pass.

use foldhash::HashSet;

use super::rendezvous::Ranking;
use crate::plan::facts::Facts;
use crate::plan::failover::Needs;
use crate::plan::reason::hash;
use crate::snapshot::Node;

/// In a cluster up to this size, every pass is every node's turn.
pub const SMALL: usize = 250;
/// How many have theirs in a larger one: no more than one pass can write to.
const TURNS: usize = 32;

/// What one pass leaves to the next.
#[derive(Default)]
pub struct Turns {
    next: usize,
    /// How far the changes to Nodes and to their `NodeHealth` have been seen.
    seen: (u64, u64),
}

pub struct NodesToUpdate<'a> {
    /// In the order of their names.
    pub nodes: Vec<&'a Node>,
    names: HashSet<&'a str>,
}

impl NodesToUpdate<'_> {
    pub fn includes(&self, name: &str) -> bool {
        self.names.contains(name)
    }
}

impl Turns {
    /// To be called once the failovers have said whom they need.
    pub fn next<'a>(
        &mut self,
        facts: &Facts<'a>,
        ranking: &mut Ranking,
        needs: &Needs,
    ) -> NodesToUpdate<'a> {
        let (all, healths) = (&facts.snapshot.nodes, &facts.snapshot.healths);
        let size = all.values().len().max(1);
        let turns = if size <= SMALL { size } else { TURNS };
        let (first, seen) = (self.next % size, self.seen);
        *self = Self { next: first + turns, seen: (all.changes(), healths.changes()) };

        let with_other_peers = ranking.take_changed();
        let all_have_orders = healths.has_keys_of(all);
        let changed = all.changed_since(seen.0).chain(healths.changed_since(seen.1));
        let timed = if turns < size { facts.timed() } else { Vec::new() };
        let needed = timed.iter().chain(needs.cleanups.keys()).map(String::as_str);
        let mut has_news: HashSet<&str> = changed.collect();
        has_news.extend(needed);
        let is_due = |(place, node): &(usize, &Node)| {
            (place + size - first) % size < turns
                || has_news.contains(node.name.as_str())
                || facts.failover_of(&node.name).is_some()
                || (!with_other_peers.is_empty() && with_other_peers.contains(&hash(&node.name)))
                || (!all_have_orders && healths.get(&node.name).is_none())
        };
        let nodes: Vec<_> = all.values().enumerate().filter(is_due).map(|(_, node)| node).collect();
        NodesToUpdate { names: nodes.iter().map(|node| node.name.as_str()).collect(), nodes }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::time::Duration;

    use k8s_openapi::jiff::Timestamp;
    use picket_api::NodeHealth;
    use serde_json::json;

    use super::*;
    use crate::plan::facts::{Timers, Topic};
    use crate::plan::upkeep::rendezvous::Seat;
    use crate::snapshot::Snapshot;
    use crate::time::{Moment, Now};

    const SIZE: usize = 8 * TURNS;

    fn add_node(snapshot: &mut Snapshot, name: &str) {
        let node = serde_json::from_value(json!({"metadata": {"name": name}})).unwrap();
        snapshot.nodes.put(node, Moment::default());
    }

    fn add_health(snapshot: &mut Snapshot, name: &str) {
        snapshot.healths.put(NodeHealth::new(name, Default::default()), Moment::default());
    }

    fn cluster_of(size: usize) -> Snapshot {
        let mut snapshot = Snapshot::default();
        for name in (0..size).map(|number| format!("n{number:04}")) {
            add_node(&mut snapshot, &name);
            add_health(&mut snapshot, &name);
        }
        snapshot
    }

    type Memory = (Timers, Ranking, Turns);

    fn pass(snapshot: &Snapshot, memory: &mut Memory, first: fn(&Facts)) -> BTreeSet<String> {
        let (timers, ranking, turns) = memory;
        let now = Now { moment: Moment::default(), wall: Timestamp::UNIX_EPOCH };
        let facts = Facts::new(snapshot, &[], std::mem::take(timers), now);
        first(&facts);
        let to_update = turns.next(&facts, ranking, &Needs::default());
        *timers = facts.finish().0;
        to_update.nodes.iter().map(|node| node.name.clone()).collect()
    }

    #[test]
    fn all_are_updated_at_first_and_then_in_turns_unless_they_are_few() {
        for size in [0, 3, SMALL, SIZE, SIZE - 1] {
            let (snapshot, mut memory) = (cluster_of(size), Memory::default());
            assert_eq!(pass(&snapshot, &mut memory, |_| {}).len(), size);
            let turns = [(); 8].map(|()| pass(&snapshot, &mut memory, |_| {}));
            let each = if size > SMALL { TURNS } else { size };
            assert!(turns.iter().all(|turn| turn.len() == each), "{size}");
            assert_eq!(BTreeSet::from_iter(turns.into_iter().flatten()).len(), size);
        }
    }

    #[test]
    fn a_node_with_news_does_not_wait_for_its_turn() {
        let (mut snapshot, mut memory) = (cluster_of(SIZE), Memory::default());
        add_node(&mut snapshot, "without-orders");
        pass(&snapshot, &mut memory, |facts| facts.restart("n0001", Topic::AgentAway));
        add_node(&mut snapshot, "n0002");
        add_health(&mut snapshot, "n0003");
        let seat = |name| [Seat { name: hash(name), zone: None }].into_iter();
        memory.1.update(seat("n0007"), seat("n0006"));
        let mut updated = pass(&snapshot, &mut memory, |facts| {
            facts.roll_call("n0004", Topic::Proof, &["n0005"], Duration::MAX);
        });
        updated.retain(|name| !("n0032".."n0064").contains(&name.as_str()));
        let expected = ["n0001", "n0002", "n0003", "n0004", "n0005", "n0006", "without-orders"];
        assert_eq!(Vec::from_iter(updated), expected);
    }
}
