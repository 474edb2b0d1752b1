//! What keeps automatic failovers from becoming a stampede.

use picket_api::failover::Phase;

use super::cluster::Cluster;
use super::fenceable;
use super::policy::Policy;
use super::verdict::{LEASE_WINDOW, Verdict};
use crate::snapshot::Node;
use crate::time::Moment;

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum Limit {
    #[error(
        "at most {limit} of the policy's nodes may be fenced; {fenced} are, and {suspects} more are lost. If this one is really down, create a Failover for it by hand"
    )]
    TooManyFenced { limit: usize, fenced: usize, suspects: usize },
    #[error(
        "fewer than half of the policy's {nodes} nodes have shown life since this one was lost, so the fencer may be the one that is cut off"
    )]
    Minority { nodes: usize },
}

/// With more suspects than room, all are held: nothing says which of them to believe.
pub fn budget(cluster: &Cluster, policy: &Policy) -> Result<(), Limit> {
    let (mut nodes, mut fenced, mut suspects) = (0usize, 0, 0);
    for node in cluster.nodes_of(policy) {
        nodes += 1;
        match cluster.failover_of(&node.name).map(|failover| failover.phase()) {
            Some(Phase::Pending) => {
                suspects += usize::from(fenceable::targets(cluster, node).is_ok())
            }
            Some(_) => fenced += 1,
            None => {}
        }
    }
    let limit = nodes.div_ceil(3);
    if fenced + suspects > limit {
        Err(Limit::TooManyFenced { limit, fenced, suspects })
    } else {
        Ok(())
    }
}

/// Life from before the loss proves nothing: that node may have gone with the suspect.
pub fn quorum(
    cluster: &Cluster,
    policy: &Policy,
    verdict: &Verdict,
    now: Moment,
) -> Result<(), Limit> {
    let since = verdict.since.max(now - LEASE_WINDOW);
    let is_alive = |node: &&Node| {
        let lease = cluster.snapshot.leases.get(&node.name);
        verdict.alive.contains(node.name.as_str())
            || lease.is_some_and(|lease| lease.renewed_after(since))
    };
    let (nodes, alive) =
        (cluster.nodes_of(policy).count(), cluster.nodes_of(policy).filter(is_alive).count());
    if 2 * alive < nodes { Err(Limit::Minority { nodes }) } else { Ok(()) }
}
