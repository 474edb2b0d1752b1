//! Whose kubelet renews its Lease.

use super::{Facts, Policy};
use crate::plan::timing::Renewal;
use crate::snapshot::{Lease, Node};
use crate::time::Moment;

/// A policy's nodes, counted once in a pass.
pub struct Headcount {
    pub governed: usize,
    /// Those whose life makes up its quorum.
    pub voters: usize,
    /// Their recent renewals, in order.
    renewals: Vec<Moment>,
    pub slowest: Renewal,
}

impl Headcount {
    pub fn renewed_after(&self, moment: Moment) -> usize {
        self.renewals.len() - self.renewals.partition_point(|renewed| *renewed <= moment)
    }

    /// A policy's only node could never have a quorum of its own, so then every node counts.
    pub fn takes_all(&self) -> bool {
        self.governed < 2
    }
}

impl Facts<'_> {
    pub fn renewal(&self, node: &str) -> Renewal {
        Renewal::of(self.snapshot.leases.get(node).and_then(|lease| lease.duration_seconds()))
    }

    /// When this fencer saw the node's Lease renewed, if that is as recent as a live kubelet's.
    pub fn recent_renewal(&self, node: &Node) -> Option<Moment> {
        self.recent_renewal_of(self.snapshot.leases.get(&node.name)?)
    }

    fn recent_renewal_of(&self, lease: &Lease) -> Option<Moment> {
        let oldest = self.now.moment - Renewal::of(lease.duration_seconds()).window();
        lease.renewed_after(oldest).then_some(lease.unchanged_since)
    }

    pub fn renewing_nodes(&self) -> usize {
        let count =
            || self.snapshot.nodes.values().filter_map(|it| self.recent_renewal(it)).count();
        *self.renewing_nodes.get_or_init(count)
    }

    pub fn headcount<'p>(&self, policy: &'p Policy) -> &'p Headcount {
        policy.headcount.get_or_init(|| {
            let governed = self.nodes_of(policy).count();
            let mut count =
                Headcount { governed, voters: 0, renewals: vec![], slowest: Renewal::DEFAULT };
            let takes_all = count.takes_all();
            for node in
                self.snapshot.nodes.values().filter(|it| takes_all || self.governs(policy, it))
            {
                count.voters += 1;
                let Some(lease) = self.snapshot.leases.get(&node.name) else { continue };
                count.renewals.extend(self.recent_renewal_of(lease));
                count.slowest = count.slowest.max(Renewal::of(lease.duration_seconds()));
            }
            count.renewals.sort_unstable();
            count
        })
    }
}
