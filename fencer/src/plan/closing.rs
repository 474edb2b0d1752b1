//! Keeps the scheduler off a dead node for a moment, even with a pod that tolerates every taint, by
//! leaving the Node no room for pods.
//!
//! A kubelet that starts while its Node is closed could refuse all its pods, static ones too. So only
//! a host that is silent is closed, and it is reopened as soon as it answers.

use std::time::Duration;

use super::cluster::Cluster;
use super::pass::{Pass, Topic};
use super::verdict::RENEWAL_OVERDUE;
use super::{Action, witness};
use crate::snapshot::Node;

/// Outlasts a Job's first backoff, and an election of the controller manager.
const CLOSED_FOR: Duration = Duration::from_secs(30);

/// Returns whether to go on.
pub fn close(cluster: &Cluster, pass: &mut Pass, node: &Node) -> bool {
    let (name, resource_version) = (node.name.clone(), node.resource_version.clone());
    let close = Action::CloseNode { node: name, resource_version };
    // A webhook may refuse it, and it only saves time.
    let is_done = node.is_closed
        || witness::reaches(cluster, node)
        || cluster.snapshot.failures.contains_key(&close.key());
    if !is_done {
        pass.act(close);
    }
    is_done
}

pub fn reopen(cluster: &Cluster, pass: &mut Pass) {
    for node in cluster.snapshot.nodes.values().filter(|node| node.is_closed) {
        let is_due = pass.has_lasted(&node.name, Topic::Closed, CLOSED_FOR)
            || witness::reaches(cluster, node);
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
