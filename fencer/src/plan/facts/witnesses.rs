//! What the witnesses say of a node.

use std::time::Duration;

use picket_api::node_health::{PeerReport, PeerState};

use super::{Facts, Topic};
use crate::snapshot::Node;
use crate::time::Moment;

/// The fewest that still give a majority with one of them down.
pub const WITNESSES: usize = 3;
/// Any one report may be false, so what only other nodes can tell takes this many to agree.
pub const CORROBORATED: usize = 2;

pub fn majority(witnesses: usize) -> usize {
    witnesses / 2 + 1
}

impl<'a> Facts<'a> {
    /// The nodes whose orders name this one as a peer.
    pub fn witnesses_of(&self, node: &str) -> Vec<&'a str> {
        let mut witnesses = self.snapshot.healths.watching(node);
        witnesses.retain(|witness| self.snapshot.nodes.get(witness).is_some());
        witnesses
    }

    /// What each of the node's witnesses last said about it.
    pub fn witness_reports(&self, node: &str) -> impl Iterator<Item = (&'a str, &'a PeerReport)> {
        let witnesses = self.witnesses_of(node).into_iter();
        witnesses.filter_map(move |witness| Some((witness, self.report(witness)?.peer(node)?)))
    }

    /// Those of them that find it silent.
    pub fn silent_to(&self, node: &str) -> impl Iterator<Item = (&'a str, &'a PeerReport)> {
        let all = self.silent.contains(node).then(|| self.witness_reports(node));
        all.into_iter().flatten().filter(|(_, said)| said.state == PeerState::Silent)
    }

    /// Those of the node's witnesses that have reached it since that roll call.
    pub fn reached_by(&self, node: &str, roll_call: i64) -> impl Iterator<Item = &'a str> {
        let reaching = self.witness_reports(node).filter(move |(witness, said)| {
            said.state == PeerState::Alive && self.answers(witness, said.roll_call, roll_call)
        });
        reaching.map(|(witness, _)| witness)
    }

    /// The witnesses that last found the host alive, and are themselves in touch.
    pub fn vouching_for(&self, node: &Node) -> impl Iterator<Item = &'a Node> {
        let alive = self.witness_reports(&node.name).filter(|it| it.1.state == PeerState::Alive);
        let witnesses = alive.filter_map(|(witness, _)| self.snapshot.nodes.get(witness));
        witnesses.filter(|witness| witness.ready.is_some())
    }

    /// Since when each witness that finds the node silent has done so, the earliest first.
    pub fn silences(&self, node: &Node) -> Vec<Moment> {
        let start = |(witness, said): (&str, &PeerReport)| {
            let start = self.now.moment - Duration::from_millis(said.silent_for_ms.unwrap_or(0));
            self.earliest(&node.name, Topic::SilentTo { witness: witness.to_owned() }, start)
        };
        let mut starts: Vec<_> = self.silent_to(&node.name).map(start).collect();
        starts.sort();
        starts
    }

    /// Whether the node is down as a person would say it. That alone is no ground for a fence.
    pub fn is_down(&self, node: &Node) -> bool {
        let is_heard =
            |witness| self.snapshot.nodes.get(witness).is_some_and(|it| it.ready.is_some());
        let finding_silent =
            self.silent_to(&node.name).filter(|(witness, _)| is_heard(witness)).count();
        node.ready.is_none()
            || (finding_silent > 0
                && finding_silent >= majority(self.witnesses_of(&node.name).len())
                && self.is_doubted(node))
    }

    /// Whether the node may well be lost. One witness is enough: the others may have gone with it.
    pub fn is_doubted(&self, node: &Node) -> bool {
        let lease = || self.snapshot.leases.get(&node.name);
        let is_silent = (self.silences(node).last())
            .is_some_and(|start| lease().is_none_or(|lease| !lease.renewed_after(*start)));
        is_silent || (node.ready.is_none() && self.vouching_for(node).next().is_none())
    }
}
