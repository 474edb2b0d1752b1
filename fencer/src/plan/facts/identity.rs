//! Whether a Node is the machine that was fenced.
//!
//! No single identifier proves that. Cloned VMs and cheap boards share a system UUID, and a machine
//! that is installed afresh takes over its name, and often its Node. So the UUID has to be borne out
//! by something else, and a machine about which there is doubt counts as another.

use std::net::IpAddr;

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{Fence, Machine};

use super::{Facts, Topic};
use crate::snapshot::Node;

/// More than a kubelet lists. They are stored with each fence.
const MAX_NODE_ADDRESSES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Identity {
    Same,
    /// It has booted since, and its agent has yet to say enough about it.
    Unproven,
    Other,
}

/// A machine, and the addresses at which Ceph sees it.
pub struct Sighting<'m> {
    machine: &'m Machine,
    ceph_addresses: Vec<IpAddr>,
}

fn overlap<T: PartialEq>(some: &[T], others: &[T]) -> bool {
    some.iter().any(|it| others.contains(it))
}

impl<'m> Sighting<'m> {
    pub fn fenced<'f>(machine: &'m Machine, fences: impl IntoIterator<Item = &'f Fence>) -> Self {
        let cidrs = fences.into_iter().flat_map(|fence| &fence.cidrs);
        Self { machine, ceph_addresses: cidrs.map(|cidr| cidr.addr()).collect() }
    }

    pub fn compare(&self, later: &Sighting) -> Identity {
        let (then, now) = (self.machine, later.machine);
        let same_cards = same_cards(&then.hardware_addresses, &now.hardware_addresses);
        if !same_uuid(then, now) || same_cards == Some(false) {
            return Identity::Other;
        }
        if overlap(&then.boot_ids, &now.boot_ids) {
            return Identity::Same;
        }
        let awaits_cards = same_cards.is_none() && !then.hardware_addresses.is_empty();
        if awaits_cards || later.ceph_addresses.is_empty() {
            return Identity::Unproven;
        }
        if self.is_borne_out(later, same_cards.is_some()) {
            Identity::Same
        } else {
            Identity::Other
        }
    }

    /// The guard `clone`: whether more than the UUID says that a later boot is of this machine.
    fn is_borne_out(&self, later: &Sighting, same_cards: bool) -> bool {
        let (then, now) = (self.machine, later.machine);
        let same_object = then.node_uid == now.node_uid;
        // This one can change at an ordinary reboot, where it is on the pod network.
        let same_ceph_address = overlap(&self.ceph_addresses, &later.ceph_addresses);
        let has_twin = then.shares_system_uuid || now.shares_system_uuid;
        // The first release recorded none.
        let same_node_address = if then.node_addresses.is_empty() || now.node_addresses.is_empty() {
            same_ceph_address || !has_twin
        } else {
            overlap(&then.node_addresses, &now.node_addresses)
        };
        match (same_cards, has_twin) {
            (true, false) => true,
            // A clone may have been given its original's cards too.
            (true, true) => same_node_address,
            (false, false) => same_node_address && (same_object || same_ceph_address),
            (false, true) => same_node_address && same_ceph_address,
        }
    }
}

/// The guard `same-machine`. With no identity from the hardware or the OS, only the same Node
/// object will do.
fn same_uuid(then: &Machine, now: &Machine) -> bool {
    match then.system_uuid.as_str() {
        "" => then.node_uid == now.node_uid,
        uuid => uuid == now.system_uuid,
    }
}

/// The guard `hardware-addresses`. `None` unless both are known. A card may have been added or
/// taken out, but one in common is not enough: the link to the BMC has the same address in every
/// server of a model.
fn same_cards(then: &[String], now: &[String]) -> Option<bool> {
    let within = |some: &[String], all: &[String]| some.iter().all(|card| all.contains(card));
    (!then.is_empty() && !now.is_empty()).then(|| within(then, now) || within(now, then))
}

impl Facts<'_> {
    /// Whether another node has this one's system UUID, or has had it.
    pub fn shares_system_uuid(&self, node: &Node) -> bool {
        let orders = self.snapshot.healths.get(&node.name).map(|health| &health.spec);
        let was_seen = orders.is_some_and(|orders| {
            orders.shares_system_uuid
                && orders.node.as_ref().is_some_and(|it| it.system_uuid == node.system_uuid)
        });
        was_seen || self.snapshot.nodes.twins_of(node).next().is_some()
    }

    /// Those that its Node lists, or last listed.
    pub fn node_addresses(&self, node: &Node) -> Vec<IpAddr> {
        let listed = self.last_orders(node).map_or(&node.addresses, |it| &it.node_addresses);
        listed.iter().copied().take(MAX_NODE_ADDRESSES).collect()
    }

    /// All that is known of the machine that is this node now.
    pub fn machine(&self, node: &Node) -> Machine {
        let status = self.snapshot.healths.get(&node.name).and_then(|it| it.status.as_ref());
        let of_this_boot =
            status.filter(|it| it.report.as_ref().is_some_and(|it| it.boot_id == node.boot_id));
        Machine {
            node_uid: node.uid.clone(),
            system_uuid: node.system_uuid.clone(),
            boot_ids: vec![node.boot_id.clone()],
            node_addresses: self.node_addresses(node),
            hardware_addresses: of_this_boot.map_or(Vec::new(), |it| it.hardware_addresses.clone()),
            shares_system_uuid: self.shares_system_uuid(node),
        }
    }

    /// Whether another machine has had the name. If a Node is deleted before its new boot is on
    /// record, nothing is left to say which machine that was, or what it has mounted.
    pub fn was_replaced(&self, failover: &Failover) -> bool {
        let (name, key) = (&failover.spec.node_name, failover.uid().unwrap_or_default());
        let Some(node) = self.snapshot.nodes.get(name) else {
            return self.recall(&key, Topic::UnrecordedBoot).is_some()
                || self.is_superseded(failover);
        };
        let fenced = failover.status.iter().flat_map(|it| &it.machine).flat_map(|it| &it.boot_ids);
        let ordered = self.snapshot.healths.get(name).and_then(|it| it.spec.node.as_ref());
        if fenced.chain(ordered.map(|it| &it.boot_id)).all(|boot| *boot != node.boot_id) {
            self.since(&key, Topic::UnrecordedBoot);
        }
        self.is_superseded(failover)
    }

    /// A failover that has recorded no machine yet is about whichever has the name.
    pub fn identify(&self, failover: &Failover, node: &Node) -> Identity {
        let Some(status) = &failover.status else { return Identity::Same };
        let Some(fenced) = &status.machine else { return Identity::Same };
        let report = self.report(&node.name).filter(|report| report.boot_id == node.boot_id);
        let addresses = report.iter().flat_map(|it| &it.backends).flat_map(|it| &it.addresses);
        let now =
            Sighting { machine: &self.machine(node), ceph_addresses: addresses.copied().collect() };
        match Sighting::fenced(fenced, &status.fences).compare(&now) {
            Identity::Unproven if status.machine_replaced => Identity::Other,
            identity => identity,
        }
    }
}
