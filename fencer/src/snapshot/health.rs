//! What the fencer keeps of a `NodeHealth`, and how it finds one without reading them all.

use std::borrow::Cow;
use std::net::IpAddr;

use picket_api::NodeHealth;
use picket_api::checks::{Problem, VolumeNames};
use picket_api::node_health::{ClientsReport, FENCEABLE, PROTECTED, PeerState};

use super::{Cached, Store, Tag, packing};
use crate::network_fence::MANAGED_BY;
use crate::time::Moment;

const BY_PEER: u8 = 0;
const BY_ADDRESS: u8 = 1;
const WITH_SILENT_PEER: u8 = 2;
const NOT_FENCEABLE: u8 = 3;
const SICK_OR_HEALING: u8 = 4;
const NOT_PROTECTED: u8 = 5;
const UNANSWERED: u8 = 6;

fn silent_peers(health: &NodeHealth) -> impl Iterator<Item = &str> {
    let peers = health.report().into_iter().flat_map(|report| &report.peers);
    peers.filter(|peer| peer.state == PeerState::Silent).map(|peer| peer.name.as_str())
}

pub fn sick_volumes(health: &NodeHealth) -> impl Iterator<Item = (&Problem, &VolumeNames)> {
    let findings =
        health.status.iter().flat_map(|status| &status.checks).flat_map(|checks| &checks.findings);
    findings.filter_map(|problem| Some((problem, problem.volume.as_ref()?)))
}

fn says(health: &NodeHealth, type_: &str) -> bool {
    let mut conditions = health.status.iter().flat_map(|status| &status.conditions);
    conditions.any(|it| it.type_ == type_ && it.status == "True")
}

pub fn says_fenceable(health: &NodeHealth) -> bool {
    says(health, FENCEABLE)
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
        let is_sick = sick_volumes(self).next().is_some() || !self.spec.healing.is_empty();
        let is_unanswered = self.report().is_some_and(|it| it.roll_call < self.spec.roll_call);
        (peers.chain(addresses.map(|address| Tag::new(BY_ADDRESS, address))))
            .chain(silent_peers(self).next().map(|_| Tag::new(WITH_SILENT_PEER, ())))
            .chain((!says_fenceable(self)).then(|| Tag::new(NOT_FENCEABLE, ())))
            .chain((!says(self, PROTECTED)).then(|| Tag::new(NOT_PROTECTED, ())))
            .chain(is_sick.then(|| Tag::new(SICK_OR_HEALING, ())))
            .chain(is_unanswered.then(|| Tag::new(UNANSWERED, ())))
            .collect()
    }

    /// The list of clients is most of a busy node's report, and is read only for a rejoin.
    fn pack(mut self) -> (Option<Self>, Vec<u8>) {
        let mut packed = Vec::new();
        // A map takes 600 bytes, and new orders get this label anyway.
        self.metadata.labels.take_if(|all| {
            all.len() == 1 && all.get(MANAGED_BY.0).is_some_and(|by| by == MANAGED_BY.1)
        });
        if let Some(status) = &mut self.status {
            // They are for people to read.
            status.checks.iter_mut().for_each(|checks| checks.checks_off.clear());
            let clients = status.report.as_mut().and_then(|report| report.clients.take());
            packed = clients.as_ref().map(packing::pack).unwrap_or_default();
        }
        // A copy lacks the spare room that decoding leaves in every list.
        (Some(self.clone()), packed)
    }
}

impl Store<NodeHealth> {
    /// Those in the node's report, where the field itself may be packed away.
    pub(crate) fn clients_of(&self, node: &str) -> Option<Cow<'_, ClientsReport>> {
        let whole = self.get(node)?.report()?.clients.as_ref();
        whole.map(Cow::Borrowed).or_else(|| packing::unpack(self.packed(node)).map(Cow::Owned))
    }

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

    /// Those with a sick volume, or a record of healing one.
    pub(crate) fn sick_or_healing(&self) -> impl Iterator<Item = (&str, &NodeHealth)> {
        self.tagged_with_keys(Tag::new(SICK_OR_HEALING, ()))
    }

    pub(crate) fn not_protected(&self) -> impl Iterator<Item = &str> {
        self.keys_tagged(Tag::new(NOT_PROTECTED, ()))
    }

    pub(crate) fn not_fenceable(&self) -> impl Iterator<Item = &str> {
        self.keys_tagged(Tag::new(NOT_FENCEABLE, ()))
    }

    /// How many agents have yet to answer a roll call.
    pub(crate) fn unanswered(&self) -> usize {
        self.keys_tagged(Tag::new(UNANSWERED, ())).count()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn packed_clients_are_those_of_the_latest_report() {
        let mut store = Store::<NodeHealth>::default();
        let client =
            json!({"kind": "Mapping", "name": "rbd0", "volume": {"driver": "d", "handle": "h"}});
        let puts =
            [Store::put_packed, Store::put, Store::put_packed, Store::put_packed, Store::put];
        let found =
            [json!({"rollCall": 1, "found": [client]}), json!(null), json!({"rollCall": 2})];
        for (put, clients) in puts.into_iter().cycle().zip(found.iter().cycle()).take(15) {
            let report = json!({"time": "2030-01-01T00:00:00Z", "nodeUID": "1", "bootID": "1", "rollCall": 0, "clients": clients});
            let health = json!({"metadata": {"name": "n1"}, "spec": {"nodeUID": "1"}, "status": {"report": report}});
            put(&mut store, serde_json::from_value(health).unwrap(), Moment::default());
            assert_eq!(json!(store.clients_of("n1")), *clients);
        }
    }

    #[test]
    fn a_roll_call_is_unanswered_until_the_report_has_its_number() {
        let mut store = Store::<NodeHealth>::default();
        for (sent, said, unanswered) in [(0, 0, 0), (7, 0, 1), (8, 7, 1), (8, 8, 0)] {
            let report = json!({"time": "2030-01-01T00:00:00Z", "nodeUID": "1", "bootID": "1", "rollCall": said});
            let health = json!({"metadata": {"name": "n1"}, "spec": {"nodeUID": "1", "rollCall": sent}, "status": {"report": report}});
            store.put_packed(serde_json::from_value(health).unwrap(), Moment::default());
            assert_eq!(store.unanswered(), unanswered, "{sent} {said}");
        }
    }

    #[test]
    fn packing_keeps_the_labels_that_others_have_set() {
        let (key, ours) = MANAGED_BY;
        for (labels, is_kept) in [
            (json!({key: ours}), false),
            (json!({key: "argocd"}), true),
            (json!({key: ours, "team": "storage"}), true),
        ] {
            let health = json!({"metadata": {"labels": labels}, "spec": {"nodeUID": "1"}});
            let kept = serde_json::from_value::<NodeHealth>(health).unwrap().pack().0.unwrap();
            assert_eq!(json!(kept.metadata.labels), json!(is_kept.then_some(labels)));
        }
    }

    #[test]
    fn the_answer_to_a_write_stays_packed_when_it_comes_after_the_watchs_event() {
        let report = json!({"time": "2030-01-01T00:00:00Z", "nodeUID": "1", "bootID": "1", "rollCall": 0, "clients": {"rollCall": 7}});
        let health = json!({"metadata": {"name": "n1", "resourceVersion": "5"}, "spec": {"nodeUID": "1"}, "status": {"report": report}});
        let mut store = Store::<NodeHealth>::default();
        for put in [Store::put_packed, Store::learn] {
            put(&mut store, serde_json::from_value(health.clone()).unwrap(), Moment::default());
            assert_eq!(store.get("n1").unwrap().report().unwrap().clients, None);
            assert_eq!(store.clients_of("n1").unwrap().roll_call, 7);
        }
    }
}
