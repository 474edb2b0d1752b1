//! Ranks each node's possible witnesses by rendezvous hashing, so that a node that comes or goes
//! changes only the few choices that it is part of.

use foldhash::{HashMap, HashSet};

use crate::plan::facts::WITNESSES;
use crate::plan::reason::weight;

/// A node, by the hashes of its name and of its zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seat {
    pub name: u64,
    pub zone: Option<u64>,
}

/// Lower is better. A witness in the node's own zone may go dark with it.
type Rank = (bool, u64);

/// The best so far, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Choice([Option<(Rank, Seat)>; WITNESSES]);

/// Ranking every pair anew would be most of a pass in a large cluster, so the result is kept. It
/// does not depend on the steps by which it was reached.
#[derive(Debug, Default, PartialEq)]
pub struct Ranking {
    able: HashSet<Seat>,
    /// By the hash of the node's name.
    choices: HashMap<u64, (Seat, Choice)>,
    /// The same hashes, of the witnesses that have gained or lost a node.
    changed: HashSet<u64>,
}

impl Choice {
    fn seats(self) -> impl Iterator<Item = Seat> {
        self.0.into_iter().flatten().map(|(_, seat)| seat)
    }

    fn with(mut self, node: Seat, candidates: &[Seat]) -> Self {
        for &candidate in candidates {
            let rank = (candidate.zone == node.zone, weight(node.name, candidate.name));
            let last = &mut self.0[WITNESSES - 1];
            if last.is_none_or(|(worst, _)| rank < worst) && candidate.name != node.name {
                *last = Some((rank, candidate));
                self.0.sort_unstable_by_key(|place| (place.is_none(), *place));
            }
        }
        self
    }
}

impl Ranking {
    pub fn update(&mut self, nodes: impl Iterator<Item = Seat>, able: impl Iterator<Item = Seat>) {
        let all: Vec<_> = able.collect();
        let new: Vec<_> = all.iter().copied().filter(|seat| !self.able.contains(seat)).collect();
        let has_lost_one = all.len() - new.len() < self.able.len();
        if has_lost_one || !new.is_empty() {
            self.able = all.iter().copied().collect();
        }
        let nodes: Vec<_> = nodes.collect();
        for &node in &nodes {
            let before = self.choices.get(&node.name);
            let stands = |(seat, old): &&(Seat, Choice)| {
                *seat == node && (!has_lost_one || old.seats().all(|it| self.able.contains(&it)))
            };
            let choice = match before.filter(stands) {
                Some(_) if new.is_empty() => continue,
                Some((_, old)) => old.with(node, &new),
                None => Choice::default().with(node, &all),
            };
            let old = before.map(|(_, old)| *old).unwrap_or_default();
            if old != choice {
                self.changed.extend(old.seats().chain(choice.seats()).map(|seat| seat.name));
            }
            self.choices.insert(node.name, (node, choice));
        }
        if self.choices.len() > nodes.len() {
            let names: HashSet<_> = nodes.iter().map(|node| node.name).collect();
            self.choices.retain(|name, _| names.contains(name));
        }
    }

    /// The seat that the last update gave this name, and whether it could be a witness.
    pub fn standing_of(&self, name: u64) -> Option<(Seat, bool)> {
        self.choices.get(&name).map(|(seat, _)| (*seat, self.able.contains(seat)))
    }

    /// The witnesses whose orders the updates since the last call may have changed.
    pub fn take_changed(&mut self) -> HashSet<u64> {
        std::mem::take(&mut self.changed)
    }

    pub fn witnesses_of(&self, node: Seat) -> impl Iterator<Item = Seat> + use<> {
        self.choices.get(&node.name).map(|(_, choice)| *choice).unwrap_or_default().seats()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::reason::hash;

    fn seat(number: u64, zone: u64) -> Seat {
        Seat { name: hash(&format!("n{number}")), zone: Some(zone) }
    }

    #[test]
    fn a_kept_ranking_is_that_of_sorting_every_pair() {
        let mut kept = Ranking::default();
        for step in 0..300 {
            // Now and then a node comes, goes, changes its zone or loses its agent.
            let roll = |number: u64, every: u64| weight(number, (step + number) / every) >> 60;
            let nodes: Vec<_> = (0..1 + step / 8)
                .filter(|n| roll(*n, 40) > 1)
                .map(|n| (n, seat(n, roll(n, 90) / 7)))
                .collect();
            let able: Vec<_> =
                nodes.iter().filter(|(n, _)| roll(*n, 25) > 3).map(|it| it.1).collect();
            let before: Vec<_> =
                nodes.iter().map(|it| Vec::from_iter(kept.witnesses_of(it.1))).collect();
            kept.update(nodes.iter().map(|it| it.1), able.iter().copied());
            let changed = kept.take_changed();
            assert_eq!(kept.choices.len(), nodes.len());
            for ((_, node), before) in nodes.into_iter().zip(before) {
                assert_eq!(kept.standing_of(node.name), Some((node, able.contains(&node))));
                let mut best: Vec<_> = able.iter().copied().filter(|it| *it != node).collect();
                best.sort_by_key(|it| (it.zone == node.zone, weight(node.name, it.name)));
                best.truncate(WITNESSES);
                assert_eq!(Vec::from_iter(kept.witnesses_of(node)), best, "step {step}");
                let mut concerned = before.iter().chain(&best);
                assert!(before == best || concerned.all(|it| changed.contains(&it.name)));
            }
        }
    }
}
