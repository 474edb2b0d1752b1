//! What is so: the snapshot, its indexes, and how long each thing has been true.
//!
//! Every later layer gets `&Facts`, and cannot change the cluster through it. A question can leave
//! a trace, though: it may start a stopwatch, raise a roll call or ask for a read, so that a later
//! pass has the answer. `timers.rs` and `reads.rs` keep those, and nothing else here changes.

mod addresses;
mod backend;
mod fences;
mod identity;
mod policy;
mod reads;
mod reports;
mod timers;
mod volumes;
mod witnesses;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;

use foldhash::HashSet;
use kube::{Resource, ResourceExt};
use picket_api::Failover;
use picket_api::failover::Phase;
use picket_api::node_health::NodeHealthSpec;

use crate::snapshot::{Node, Snapshot};
use crate::time::Now;
pub use addresses::NewHolder;
pub use backend::Backend;
pub use fences::{Standing, objects_of};
pub use identity::{Identity, Sighting};
pub use policy::Policy;
pub use reads::Read;
pub use reports::OutOfDate;
use timers::Notes;
pub use timers::{Timers, Topic};
pub use volumes::Coverage;
pub use witnesses::{CORROBORATED, WITNESSES, majority};

/// One version of a cluster-scoped object.
#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub name: String,
    pub resource_version: String,
}

impl Seen {
    pub fn of(object: &impl Resource) -> Self {
        Self {
            name: object.name_any(),
            resource_version: object.resource_version().unwrap_or_default(),
        }
    }
}

/// Making one reads only the nodes that stand out.
pub struct Facts<'a> {
    pub snapshot: &'a Snapshot,
    pub now: Now,
    /// The nodes that only their `NodeHealth` remembers.
    pub deleted: &'a [Node],
    pub backends: Vec<Backend<'a>>,
    pub policies: Vec<Policy<'a>>,
    pub new_holders: Vec<NewHolder<'a>>,
    leading: BTreeMap<&'a str, &'a Failover>,
    /// The nodes that any witness calls silent. The others' witness reports need no reading.
    silent: HashSet<&'a str>,
    opted_out: HashSet<&'a str>,
    /// Addresses that these nodes last reported, and have handed over since.
    handed_over: Vec<(IpAddr, &'a str)>,
    notes: RefCell<Notes>,
}

/// The nodes that only their `NodeHealth` remembers.
pub fn deleted_nodes(snapshot: &Snapshot) -> Vec<Node> {
    if snapshot.healths.has_keys_of(&snapshot.nodes) {
        return Vec::new();
    }
    let outlived = snapshot.healths.iter().filter(|(name, _)| snapshot.nodes.get(name).is_none());
    outlived.filter_map(|(name, health)| Node::deleted(name, health)).collect()
}

impl<'a> Facts<'a> {
    pub fn new(snapshot: &'a Snapshot, deleted: &'a [Node], timers: Timers, now: Now) -> Self {
        let silences = snapshot.healths.silences();
        let silences = silences.filter(|(witness, _)| snapshot.nodes.get(witness).is_some());
        let discover = |backend| Backend::discover(snapshot, backend);
        let mut facts = Self {
            snapshot,
            now,
            deleted,
            backends: snapshot.backends.values().map(discover).collect(),
            policies: snapshot.policies.values().map(Policy::new).collect(),
            new_holders: Vec::new(),
            leading: BTreeMap::new(),
            silent: silences.map(|(_, peer)| peer).collect(),
            opted_out: snapshot.nodes.opted_out().map(|node| node.name.as_str()).collect(),
            handed_over: Vec::new(),
            notes: RefCell::new(Notes::after(timers)),
        };
        facts.leading = facts.find_leading();
        facts.handed_over = facts.find_handed_over();
        facts.new_holders = facts.find_new_holders();
        facts
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &'a Failover> + use<'a> {
        self.snapshot.failovers.values().filter(|failover| !failover.phase().is_finished())
    }

    fn find_leading(&self) -> BTreeMap<&'a str, &'a Failover> {
        let mut unfinished: Vec<_> =
            self.unfinished().filter(|failover| !self.is_superseded(failover)).collect();
        // One that has begun leads. Among the rest, one that skips the limits does.
        unfinished.sort_by_key(|failover| {
            (
                failover.phase() == Phase::Pending,
                !failover.spec.trigger.skips_limits(),
                failover.creation_timestamp(),
            )
        });
        let by_node = |failover: &'a Failover| (failover.spec.node_name.as_str(), failover);
        unfinished.into_iter().rev().map(by_node).collect()
    }

    /// The Node of that name, or what is remembered of it.
    pub fn node(&self, name: &str) -> Option<&'a Node> {
        self.snapshot.nodes.get(name).or_else(|| self.deleted.iter().find(|node| node.name == name))
    }

    /// Whether another machine has taken the name of the one that this failover fenced.
    pub fn is_superseded(&self, failover: &Failover) -> bool {
        let node = self.node(&failover.spec.node_name);
        node.is_some_and(|node| self.identify(failover, node) == Identity::Other)
    }

    pub fn leading_failovers(&self) -> impl Iterator<Item = &'a Failover> {
        self.leading.values().copied()
    }

    /// Of the node's unfinished failovers, the one that any others yield to.
    pub fn failover_of(&self, node: &str) -> Option<&'a Failover> {
        self.leading.get(node).copied()
    }

    fn last_orders(&self, node: &Node) -> Option<&'a NodeHealthSpec> {
        let health = node.is_deleted.then(|| self.snapshot.healths.get(&node.name));
        health.flatten().map(|health| &health.spec)
    }

    pub fn backends_of<'c>(&'c self, node: &Node) -> impl Iterator<Item = &'c Backend<'a>> {
        let orders = self.last_orders(node);
        self.backends.iter().filter(move |backend| match orders {
            Some(orders) => orders.backends.iter().any(|ordered| ordered.name == backend.name),
            None => backend.nodes.contains(node),
        })
    }

    /// The first policy that selects the node, even if the node has opted out.
    pub fn selecting(&self, node: &Node) -> Option<&Policy<'a>> {
        let last =
            self.last_orders(node).map(|it| it.node.as_ref().and_then(|it| it.policy.as_ref()));
        self.policies.iter().find(|policy| match last {
            Some(name) => name == Some(&policy.name),
            None => policy.nodes.contains(node),
        })
    }

    pub fn policy_of(&self, node: &Node) -> Option<&Policy<'a>> {
        self.selecting(node).filter(|_| !self.has_opted_out(node))
    }

    pub fn has_opted_out(&self, node: &Node) -> bool {
        self.opted_out.contains(node.name.as_str())
    }

    fn governs(&self, policy: &Policy, node: &Node) -> bool {
        self.policy_of(node).is_some_and(|first| std::ptr::eq(first.object, policy.object))
    }

    pub fn deleted_of(&self, policy: &Policy) -> impl Iterator<Item = &'a Node> {
        self.deleted.iter().filter(move |node| self.governs(policy, node))
    }

    pub fn nodes_of(&self, policy: &Policy) -> impl Iterator<Item = &'a Node> {
        self.snapshot.nodes.values().filter(move |node| self.governs(policy, node))
    }
}
