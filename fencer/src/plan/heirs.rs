//! Live nodes that use an address which is fenced for another machine, and so cannot reach Ceph.

use std::net::IpAddr;

use picket_api::Failover;
use picket_api::failover::{FENCED_ADDRESS_TAINT, Fence, FenceState};

use super::cluster::Cluster;
use super::pass::Pass;
use super::{fenceable, taint};
use crate::snapshot::Node;

pub struct Inheritance<'a> {
    pub heir: &'a Node,
    pub address: IpAddr,
    pub fence: &'a Fence,
    pub failover: &'a Failover,
}

impl Inheritance<'_> {
    /// Whether the heir's kubelet lists the address too. An agent cannot write its Node.
    pub fn is_corroborated(&self) -> bool {
        self.heir.addresses.contains(&self.address)
    }
}

pub fn find<'a>(cluster: &Cluster<'a>) -> Vec<Inheritance<'a>> {
    let mut found = Vec::new();
    for failover in cluster.snapshot.failovers.values().filter(|it| !it.phase().is_finished()) {
        let Some(status) = &failover.status else { continue };
        let is_owner =
            |node: &Node| node.name == failover.spec.node_name && !cluster.is_superseded(failover);
        let standing = (status.fences.iter().chain(&status.ceded))
            .filter(|fence| matches!(fence.state, FenceState::Planned | FenceState::Confirmed));
        for (fence, address) in
            standing.flat_map(|it| it.cidrs.iter().map(move |cidr| (it, cidr.addr())))
        {
            let reports_it = |node: &&Node| {
                let report = fenceable::current_report(cluster, node);
                report.is_ok_and(|report| report.addresses(&fence.backend).contains(&address))
            };
            let heirs = cluster
                .users_of(address, &fence.backend)
                .filter(|node| !node.is_deleted && !is_owner(node));
            found.extend(heirs.filter(reports_it).map(|heir| Inheritance {
                heir,
                address,
                fence,
                failover,
            }));
        }
    }
    found
}

/// Keeps new pods off each heir, for as long as it is one.
pub fn taint(cluster: &Cluster, pass: &mut Pass) {
    for node in cluster.snapshot.nodes.values() {
        let is_heir = cluster.inheritances.iter().any(|it| it.heir.name == node.name);
        if let Some(action) = taint::set(node, FENCED_ADDRESS_TAINT, is_heir) {
            pass.act(action);
        }
    }
}
