//! Who uses which address.

use std::net::IpAddr;

use picket_api::Failover;
use picket_api::failover::{Fence, FenceState, Phase};

use super::Facts;
use crate::snapshot::Node;

/// A live node that uses an address which is fenced for another machine, and so cannot reach Ceph.
pub struct NewHolder<'a> {
    pub node: &'a Node,
    pub address: IpAddr,
    pub fence: &'a Fence,
    pub failover: &'a Failover,
    /// The fenced machine had it as a floating address. If it is only cut off, both may have it now.
    pub is_floating: bool,
    /// The fenced machine's Node no longer exists, so its pod CIDR can have passed to another.
    is_old_node_gone: bool,
}

impl NewHolder<'_> {
    /// Whether its Node has the address too, from the kubelet, the network plugin or the controller
    /// manager. An agent cannot write its Node.
    pub fn is_corroborated(&self) -> bool {
        let Node { addresses, pod_network, .. } = self.node;
        addresses.contains(&self.address)
            || pod_network.is_given(self.address)
            || (self.is_old_node_gone && pod_network.is_allocated(self.address))
    }
}

impl<'a> Facts<'a> {
    /// The last report of a node that is away must not keep the new holder from being fenceable.
    pub(super) fn find_handed_over(&self) -> Vec<(IpAddr, &'a str)> {
        let mut found = Vec::new();
        for failover in self.snapshot.failovers.values() {
            let name = failover.spec.node_name.as_str();
            let Some(status) = failover.status.as_ref().filter(|it| !it.ceded.is_empty()) else {
                continue;
            };
            let is_old = (status.machine.as_ref().zip(self.report(name)))
                .is_some_and(|(machine, report)| machine.boot_ids.contains(&report.boot_id));
            let is_away = self.snapshot.nodes.get(name).is_some_and(|node| node.ready.is_none());
            let cidrs = status.ceded.iter().flat_map(|fence| &fence.cidrs);
            found.extend(cidrs.filter(|_| is_old && is_away).map(|cidr| (cidr.addr(), name)));
        }
        found
    }

    pub(super) fn find_new_holders(&self) -> Vec<NewHolder<'a>> {
        let mut found = Vec::new();
        for failover in self.unfinished() {
            let is_owner =
                |node: &Node| node.name == failover.spec.node_name && !self.is_superseded(failover);
            let machine = failover.status.as_ref().and_then(|status| status.machine.as_ref());
            let old_node = self.snapshot.nodes.get(&failover.spec.node_name);
            let is_old_node_gone =
                old_node.is_none_or(|node| machine.is_some_and(|it| it.node_uid != node.uid));
            let fences = failover.status.iter().flat_map(|it| it.fences.iter().chain(&it.ceded));
            let stands =
                |it: &&Fence| matches!(it.state, FenceState::Planned | FenceState::Confirmed);
            for fence in fences.filter(stands) {
                for address in fence.cidrs.iter().map(|cidr| cidr.addr()) {
                    let holders = self.users_of(address, &fence.backend).filter(|node| {
                        let report = self.current_report(node);
                        !node.is_deleted
                            && !is_owner(node)
                            && report
                                .is_ok_and(|it| it.addresses(&fence.backend).contains(&address))
                    });
                    let old = self
                        .report(&failover.spec.node_name)
                        .and_then(|it| it.backend(&fence.backend));
                    found.extend(holders.map(|node| NewHolder {
                        is_floating: old.is_some_and(|it| it.floating_addresses.contains(&address)),
                        node,
                        address,
                        fence,
                        failover,
                        is_old_node_gone,
                    }));
                }
            }
        }
        found
    }

    /// The node's addresses towards a backend or, while it knows none, those that it had before.
    pub fn last_addresses(&self, node: &str, backend: &str) -> &'a [IpAddr] {
        let reported = self.report(node).map(|report| report.addresses(backend));
        let known = reported.filter(|addresses| !addresses.is_empty());
        known.unwrap_or_else(|| self.recorded_addresses(node, backend))
    }

    /// Those in the node's orders, which its agent cannot write.
    pub fn recorded_addresses(&self, node: &str, backend: &str) -> &'a [IpAddr] {
        let mut ordered =
            self.snapshot.healths.get(node).into_iter().flat_map(|health| &health.spec.backends);
        ordered.find(|it| it.name == backend).map_or(&[], |ordered| &ordered.last_addresses)
    }

    pub fn is_in_use(&self, address: IpAddr) -> bool {
        !self.users(address).is_empty() || self.handed_over.iter().any(|(it, _)| *it == address)
    }

    pub fn users_of(&self, address: IpAddr, backend: &str) -> impl Iterator<Item = &'a Node> {
        (self.users(address).into_iter())
            .filter(move |(_, towards)| towards.is_none_or(|it| self.are_one_cluster(it, backend)))
            .map(|(user, _)| user)
    }

    /// Who uses the address: towards one backend or, with `None`, towards any.
    fn users(&self, address: IpAddr) -> Vec<(&'a Node, Option<&'a str>)> {
        let own = self.snapshot.nodes.with_address(address);
        let mut users: Vec<_> = own.map(|node| (node, None)).collect();
        for (name, health) in self.snapshot.healths.mentioning(address) {
            let is_free = |node: &Node| node.is_deleted && self.has_given_up(name, address);
            let Some(node) = self.node(name).filter(|node| !is_free(node)) else { continue };
            // A node that is away keeps its report, and a deleted one its orders, when a backend is
            // deleted and then applied again, perhaps under another name.
            let ordered = health.spec.backends.iter().map(|backend| backend.name.as_str());
            let reported = health.report().into_iter().flat_map(|report| &report.backends);
            let unordered = reported
                .map(|it| it.name.as_str())
                .filter(|it| !ordered.clone().any(|name| name == *it));
            let towards = ordered
                .clone()
                .chain(unordered)
                .filter(|it| self.last_addresses(name, it).contains(&address));
            let exists = |name: &&str| self.backends.iter().any(|backend| backend.name == *name);
            users.extend(towards.map(|backend| (node, Some(backend).filter(exists))));
        }
        users.retain(|(node, _)| !self.handed_over.contains(&(address, &node.name)));
        users.sort_by_key(|(node, _)| (node.is_deleted, &node.name));
        users
    }

    /// A machine can outlive its Node. Once it is fenced, its addresses are free for another, but
    /// not one that it has booted at since.
    fn has_given_up(&self, node: &str, address: IpAddr) -> bool {
        let failover = self.failover_of(node).filter(|it| it.phase() != Phase::Pending);
        let Some(status) = failover.and_then(|it| it.status.as_ref()) else { return false };
        let mut fences = status.fences.iter().chain(&status.ceded);
        (status.machine.as_ref().zip(self.report(node)))
            .is_none_or(|(machine, report)| machine.boot_ids.contains(&report.boot_id))
            || fences.any(|fence| fence.cidrs.contains(&address.into()))
    }

    fn are_one_cluster(&self, one: &str, other: &str) -> bool {
        let named = |name| self.backends.iter().find(|backend| backend.name == name);
        one == other || named(one).zip(named(other)).is_some_and(|(a, b)| a.is_same_cluster(b))
    }
}
