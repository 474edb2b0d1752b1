//! An address that two nodes report is not fenced. But a node whose agent is not there to report
//! cannot object, so while one uses Ceph, nobody's word alone puts a new address on record.

use std::net::IpAddr;
use std::time::Duration;

use super::current_report;
use crate::plan::backend::Backend;
use crate::plan::cluster::Cluster;
use crate::plan::failover::PODS_TO_WAIT;
use crate::plan::pass::{Pass, Topic};
use crate::plan::workload::Coverage;
use crate::snapshot::{Node, Pod};

/// More than these are likely an install under way, whose agents are about to report.
const FEW_RIVALS: usize = 16;
/// So their pods are listed only once their number has held for this long.
const RIVALS_SETTLE: Duration = Duration::from_secs(5);
/// With more, the first lists would be stale before the last were made.
const MOST_RIVALS: usize = 250;

/// The name of a node that may be the real user of an address which `node` reports.
pub fn rival<'c>(
    cluster: &'c Cluster,
    node: &Node,
    backend: &str,
    address: IpAddr,
) -> Option<&'c String> {
    let backend = cluster.backends.iter().find(|it| it.name == backend)?;
    let rivals = rivals(cluster, node, backend, address);
    let is_user = |name: &&String| {
        cluster.snapshot.pods.get(*name).is_none_or(|list| uses(cluster, backend, &list.pods))
    };
    rivals.iter().find(is_user).or(rivals.first())
}

/// What the node's orders are to keep as its addresses. A rival is ruled out here alone, because
/// that takes a fresh list of its pods.
pub fn for_the_record(
    cluster: &Cluster,
    pass: &mut Pass,
    node: &Node,
    backend: &Backend,
) -> Vec<IpAddr> {
    let last = cluster.last_addresses(&node.name, &backend.name);
    let each = last.iter().map(|address| rivals(cluster, node, backend, *address));
    let rivals = each.max_by_key(|rivals| rivals.len()).unwrap_or_default();
    let is_vetted = rivals.is_empty() || are_ruled_out(cluster, pass, node, backend, rivals);
    if is_vetted { last } else { cluster.recorded_addresses(&node.name, &backend.name) }.to_vec()
}

/// The answer is the same for every node of the backend.
fn are_ruled_out(
    cluster: &Cluster,
    pass: &mut Pass,
    node: &Node,
    backend: &Backend,
    rivals: &[String],
) -> bool {
    if let Some(known) = pass.vetted.get(&backend.name) {
        return *known;
    }
    // Lists go stale, so the work cannot wait for this node's next turn.
    pass.since(&node.name, Topic::Vetting);
    let is_worth_listing = rivals.len() <= FEW_RIVALS
        || (rivals.len() <= MOST_RIVALS
            && pass.has_lasted(&backend.name, Topic::Unheard(rivals.len()), RIVALS_SETTLE));
    let is_innocent = |name: &String| {
        pass.pods(name, PODS_TO_WAIT).is_some_and(|pods| !uses(cluster, backend, pods))
    };
    let are_ruled_out = is_worth_listing && rivals.iter().all(is_innocent);
    pass.vetted.insert(backend.name.clone(), are_ruled_out);
    are_ruled_out
}

/// None for an address that is on record, or that the node's kubelet lists.
fn rivals<'b>(
    cluster: &Cluster,
    node: &Node,
    backend: &'b Backend,
    address: IpAddr,
) -> &'b [String] {
    if node.addresses.contains(&address)
        || cluster.recorded_addresses(&node.name, &backend.name).contains(&address)
    {
        return &[];
    }
    let is_unheard = |node: &&Node| {
        node.ready == Some(true)
            && backend.nodes.contains(node)
            && (current_report(cluster, node).is_err()
                || cluster.last_addresses(&node.name, &backend.name).is_empty())
    };
    backend.unheard_nodes.get_or_init(|| {
        cluster.snapshot.nodes.values().filter(is_unheard).map(|node| node.name.clone()).collect()
    })
}

fn uses(cluster: &Cluster, backend: &Backend, pods: &[Pod]) -> bool {
    let coverage = Coverage::of(&backend.covers);
    let mut volumes = pods.iter().flat_map(|pod| cluster.volumes().of_pod(pod));
    volumes.any(|(_, volume)| coverage.covers(volume))
}
