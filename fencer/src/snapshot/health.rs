//! What the fencer keeps of a `NodeHealth`, and how it finds one without reading them all.

use std::net::IpAddr;

use picket_api::NodeHealth;
use picket_api::node_health::{FENCEABLE, PeerState};

use super::{Cached, Store, Tag};
use crate::time::Moment;

const BY_PEER: u8 = 0;
const BY_ADDRESS: u8 = 1;
const WITH_SILENT_PEER: u8 = 2;
const NOT_FENCEABLE: u8 = 3;

fn silent_peers(health: &NodeHealth) -> impl Iterator<Item = &str> {
    let peers = health.report().into_iter().flat_map(|report| &report.peers);
    peers.filter(|peer| peer.state == PeerState::Silent).map(|peer| peer.name.as_str())
}

pub fn says_fenceable(health: &NodeHealth) -> bool {
    let mut conditions = health.status.iter().flat_map(|status| &status.conditions);
    conditions.any(|it| it.type_ == FENCEABLE && it.status == "True")
}

impl Cached for NodeHealth {
    type Object = Self;

    fn from_api(mut health: Self, _: Moment) -> Self {
        health.metadata.managed_fields = None;
        // They only repeat the checks for Node Feature Discovery, and would take a third of the room.
        health.status.iter_mut().for_each(|status| status.features = None);
        health
    }

    fn is_routine(health: &Self) -> bool {
        silent_peers(health).next().is_none()
    }

    fn tags(&self) -> Vec<Tag> {
        let peers = self.spec.peers.iter().map(|peer| Tag::new(BY_PEER, peer.name.as_str()));
        let recorded = self.spec.backends.iter().flat_map(|backend| &backend.last_addresses);
        let reported = self.report().into_iter().flat_map(|report| &report.backends);
        let addresses = reported.flat_map(|backend| &backend.addresses).chain(recorded);
        (peers.chain(addresses.map(|address| Tag::new(BY_ADDRESS, address))))
            .chain(silent_peers(self).next().map(|_| Tag::new(WITH_SILENT_PEER, ())))
            .chain((!says_fenceable(self)).then(|| Tag::new(NOT_FENCEABLE, ())))
            .collect()
    }
}

impl Store<NodeHealth> {
    /// The names of those whose orders have this peer.
    pub(crate) fn watching(&self, peer: &str) -> Vec<&str> {
        let found = self.tagged_with_keys(Tag::new(BY_PEER, peer));
        let found = found.filter(|(_, health)| health.spec.peers.iter().any(|it| it.name == peer));
        found.map(|(name, _)| name).collect()
    }

    /// Those that may have this address, in their orders or in their report.
    pub(crate) fn mentioning(&self, address: IpAddr) -> impl Iterator<Item = (&str, &NodeHealth)> {
        self.tagged_with_keys(Tag::new(BY_ADDRESS, address))
    }

    /// Each witness, with a peer that it reports as silent.
    pub(crate) fn silences(&self) -> impl Iterator<Item = (&str, &str)> {
        let found = self.tagged_with_keys(Tag::new(WITH_SILENT_PEER, ()));
        found.flat_map(|(witness, health)| silent_peers(health).map(move |peer| (witness, peer)))
    }

    pub(crate) fn not_fenceable(&self) -> impl Iterator<Item = &str> {
        self.tagged_with_keys(Tag::new(NOT_FENCEABLE, ())).map(|(name, _)| name)
    }
}
