//! The slots of a policy's budget. They are in its status, so that of two fencers only one can
//! claim the last.

use std::time::Duration;

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::Phase;
use picket_api::failover_policy::Slot;

use super::cluster::Cluster;
use super::pass::{Pass, Topic};
use super::policy::Policy;

/// A deleted failover's fences are adopted well within this time, and keep its slot.
const KEEP_WITHOUT_FAILOVER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct InUse {
    pub slots: Vec<Slot>,
    /// The failovers whose slots are left out because the cache does not have them.
    pub deleted: Vec<String>,
}

pub fn of(failover: &Failover) -> Slot {
    Slot { node: failover.spec.node_name.clone(), failover: failover.name_any() }
}

fn stored<'a>(policy: &Policy<'a>) -> &'a [Slot] {
    policy.object.status.as_ref().map_or(&[], |status| &status.slots)
}

/// Returns whether the slot is the failover's already.
pub fn claim(pass: &mut Pass, policy: &Policy, failover: &Failover) -> bool {
    let is_claimed = stored(policy).contains(&of(failover));
    if !is_claimed {
        pass.claims.push((policy.name.clone(), of(failover)));
    }
    is_claimed
}

/// Neither of these is ever undone, so a stale cache can only keep a slot too long.
fn needs_slot(failover: &Failover) -> bool {
    !failover.phase().is_finished()
        && failover.status.as_ref().is_none_or(|status| !status.slot_freed)
}

pub fn in_use(cluster: &Cluster, pass: &mut Pass, policy: &Policy) -> InUse {
    let mut in_use = InUse::default();
    for slot in stored(policy) {
        match cluster.snapshot.failovers.get(&slot.failover) {
            Some(failover) if !needs_slot(failover) => {}
            None if pass.has_lasted(&slot.failover, Topic::SlotOrphaned, KEEP_WITHOUT_FAILOVER)
                && cluster.records_of(&slot.node).next().is_none() =>
            {
                in_use.deleted.push(slot.failover.clone());
            }
            None if cluster
                .failover_of(&slot.node)
                .is_some_and(|it| it.phase() != Phase::Pending) =>
            {
                in_use.deleted.push(slot.failover.clone());
            }
            _ => in_use.slots.push(slot.clone()),
        }
    }
    // A manual or an adopted failover asks for no slot, but takes one.
    let governs = |failover: &Failover| {
        let node = cluster.node(&failover.spec.node_name);
        node.and_then(|node| cluster.policy_of(node)).is_some_and(|its| its.name == policy.name)
    };
    let begun = cluster.leading_failovers().filter(|failover| {
        failover.phase() != Phase::Pending && needs_slot(failover) && governs(failover)
    });
    let claims = pass.claims.iter().filter(|(name, _)| *name == policy.name);
    for slot in begun.map(of).chain(claims.map(|(_, slot)| slot.clone())) {
        if !in_use.slots.contains(&slot) {
            in_use.slots.push(slot);
        }
    }
    in_use
}
