//! Keeps the scheduler off a dead node for a moment, even with a pod that tolerates every taint, by
//! leaving the Node no room for pods.
//!
//! A kubelet that starts while its Node is closed could refuse all its pods, static ones too. So only
//! a host that is silent is closed, and it is reopened as soon as it answers.

use std::time::Duration;

use picket_api::node_health::PeerState;

use super::cluster::Cluster;
use super::pass::{Pass, Topic};
use super::verdict::{self, RENEWAL_OVERDUE};
use super::{Action, witness};
use crate::snapshot::Node;

/// Outlasts a Job's first backoff, and an election of the controller manager.
const CLOSED_FOR: Duration = Duration::from_secs(30);

/// A witness that was lost with the node still says that it is alive.
fn answers(cluster: &Cluster, pass: &mut Pass, node: &Node) -> bool {
    witness::testimonies(cluster, &node.name)
        .filter(|(_, said)| said.state == PeerState::Alive)
        .filter_map(|(witness, _)| cluster.snapshot.nodes.get(witness))
        .any(|witness| witness.ready.is_some() && !verdict::is_doubted(cluster, pass, witness))
}

/// Returns whether to go on.
pub fn close(cluster: &Cluster, pass: &mut Pass, node: &Node) -> bool {
    let (name, resource_version) = (node.name.clone(), node.resource_version.clone());
    let close = Action::CloseNode { node: name, resource_version };
    // A webhook may refuse it, and it only saves time.
    let is_done = node.is_closed
        || answers(cluster, pass, node)
        || cluster.snapshot.failures.contains_key(&close.key());
    if !is_done {
        pass.act(close);
    }
    is_done
}

pub fn reopen(cluster: &Cluster, pass: &mut Pass) {
    for node in cluster.snapshot.nodes.values().filter(|node| node.is_closed) {
        let is_due =
            pass.has_lasted(&node.name, Topic::Closed, CLOSED_FOR) || answers(cluster, pass, node);
        // A running kubelet sees to that itself, and then it may not be us who closed it.
        let lease = cluster.snapshot.leases.get(&node.name);
        let is_running = cluster.failover_of(&node.name).is_none()
            && lease.is_some_and(|lease| !pass.reached(lease.unchanged_since + RENEWAL_OVERDUE));
        if let Some(pods) =
            node.pod_capacity.clone().filter(|pods| is_due && !is_running && pods != "0")
        {
            let resource_version = node.resource_version.clone();
            pass.act(Action::ReopenNode { node: node.name.clone(), resource_version, pods });
        }
    }
}
