//! The planner: from a snapshot and the time to actions. It has no client, clock or randomness.

mod action;
mod backend;
mod blocklist;
mod closing;
mod cluster;
mod drill;
mod exclusive;
mod failover;
mod fence_path;
mod fenceable;
mod heirs;
mod identity;
mod limits;
mod mirror;
mod orders;
mod pass;
mod policy;
mod proof;
pub(crate) mod reason;
mod rendezvous;
mod rota;
mod sick_volumes;
mod slots;
mod storage_path;
mod taint;
mod verdict;
pub mod what_if;
mod witness;
mod workload;

use crate::snapshot::{Node, Snapshot};
use crate::time::{Moment, Now};
pub use action::{Action, News, Seen};
use cluster::Cluster;
pub use pass::Memory;
use pass::Pass;
pub use reason::{count, names};

#[derive(Default)]
pub struct Plan {
    /// The most urgent come first. None depends on another, so any subset may be carried out.
    pub actions: Vec<Action>,
    /// Events that tell of no write. Each is in one plan only.
    pub news: Vec<News>,
    /// When the passing of time alone could change the plan.
    pub wake: Option<Moment>,
}

pub fn plan(snapshot: &Snapshot, memory: &mut Memory, now: Now) -> Plan {
    let deleted = deleted_nodes(snapshot);
    let cluster = Cluster::new(snapshot, &deleted);
    let mut pass = Pass::new(snapshot, std::mem::take(memory), now);
    failover::advance_all(&cluster, &mut pass);
    failover::open_new(&cluster, &mut pass);
    let attended = rota::attended(&cluster, &mut pass);
    policy::publish(&cluster, &mut pass, &attended);
    backend::publish(&cluster, &mut pass);
    orders::give(&cluster, &mut pass, &attended);
    closing::reopen(&cluster, &mut pass);
    heirs::taint(&cluster, &mut pass);
    fenceable::publish(&cluster, &mut pass, &attended);
    mirror::publish(&cluster, &mut pass, &attended);
    sick_volumes::announce(&cluster, &mut pass);
    drill::sweep(&cluster, &mut pass);
    limits::announce_invalid_pauses(&cluster, &mut pass);
    failover::prune(&cluster, &mut pass);
    let plan;
    (plan, *memory) = pass.finish();
    plan
}

/// The nodes that only their `NodeHealth` remembers.
fn deleted_nodes(snapshot: &Snapshot) -> Vec<Node> {
    if snapshot.healths.has_keys_of(&snapshot.nodes) {
        return Vec::new();
    }
    let outlived = snapshot.healths.iter().filter(|(name, _)| snapshot.nodes.get(name).is_none());
    outlived.filter_map(|(name, health)| Node::deleted(name, health)).collect()
}

#[cfg(test)]
mod tests;
