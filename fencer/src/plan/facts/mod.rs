//! What is so: the snapshot, its indexes, and how long each thing has been true.
//!
//! Every later layer gets `&Facts`, and cannot change the cluster through it. A question can leave
//! a trace, though: it may start a stopwatch, raise a roll call or ask for a read, so that a later
//! pass has the answer. `timers.rs` and `reads.rs` keep those, `queue.rs` counts the turns that a
//! pass gives out, and nothing else here changes.

mod addresses;
mod backend;
mod entries;
mod fences;
mod identity;
mod leases;
mod left_pods;
mod policy;
mod queue;
mod reads;
mod remediations;
mod reports;
mod timers;
mod volumes;
mod witnesses;

use std::cell::{OnceCell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use foldhash::HashSet;
use kube::{Resource, ResourceExt};
use picket_api::Failover;
use picket_api::failover::{Fence, FenceState, Phase, Trigger};
use picket_api::node_health::NodeHealthSpec;

use super::timing::OLDER_THAN_OBJECT;
use crate::snapshot::{Node, Snapshot, unsupported};
use crate::time::Now;
pub use addresses::NewHolder;
pub use backend::{Backend, NOT_READ_YET, Unready};
pub use entries::{for_the_record, may_have_made};
use fences::FenceIndex;
pub use fences::{Standing, objects_of, share_blocklist};
pub use identity::{Identity, Sighting};
pub use left_pods::LeftToKubernetes;
pub use policy::Policy;
use queue::Queue;
pub use reads::Read;
pub use reports::OutOfDate;
use timers::Notes;
pub use timers::{Timers, Topic};
pub use volumes::{Coverage, size_of_covers};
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
    /// In the order in which they take nodes.
    pub policies: Vec<Policy<'a>>,
    pub new_holders: Vec<NewHolder<'a>>,
    /// The unfinished failovers of each node name.
    by_node: BTreeMap<&'a str, Vec<&'a Failover>>,
    leading: BTreeMap<&'a str, &'a Failover>,
    fences: FenceIndex<'a>,
    renewing_nodes: OnceCell<usize>,
    /// The nodes that any witness calls silent. The others' witness reports need no reading.
    silent: HashSet<&'a str>,
    opted_out: HashSet<&'a str>,
    /// Addresses that these nodes last reported, and have handed over since.
    handed_over: Vec<(IpAddr, &'a str)>,
    notes: RefCell<Notes>,
    queue: RefCell<Option<Queue>>,
}

/// The nodes that only their `NodeHealth` remembers.
pub fn deleted_nodes(snapshot: &Snapshot) -> Vec<Node> {
    if snapshot.healths.has_keys_of(&snapshot.nodes) {
        return Vec::new();
    }
    let outlived = snapshot.healths.iter().filter(|(name, _)| snapshot.nodes.get(name).is_none());
    outlived.filter_map(|(name, health)| Node::deleted(name, health)).collect()
}

/// The guard `restored-status`: whether its status was written for another object, and so tells of
/// another time.
pub fn is_restored(failover: &Failover) -> bool {
    let Some(status) = &failover.status else { return false };
    match (&status.object_uid, status.timeline.first().zip(failover.creation_timestamp())) {
        (Some(uid), _) => Some(uid) != failover.metadata.uid.as_ref(),
        // The first release stored no UID.
        (None, times) => times.is_some_and(|(began, created)| {
            created.0.duration_since(began.time.0).as_secs() > OLDER_THAN_OBJECT.as_secs() as i64
        }),
    }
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
            by_node: BTreeMap::new(),
            leading: BTreeMap::new(),
            fences: FenceIndex::new(snapshot),
            renewing_nodes: OnceCell::new(),
            silent: silences.map(|(_, peer)| peer).collect(),
            opted_out: snapshot.nodes.opted_out().map(|node| node.name.as_str()).collect(),
            handed_over: Vec::new(),
            notes: RefCell::new(Notes::after(timers)),
            queue: RefCell::default(),
        };
        // The sort is stable, and they were in the order of their names.
        facts.policies.sort_by_key(|it| Reverse(it.object.spec.priority.unwrap_or(0)));
        for failover in facts.unfinished() {
            facts.by_node.entry(&failover.spec.node_name).or_default().push(failover);
        }
        facts.leading = facts.find_leading();
        facts.handed_over = facts.find_handed_over();
        facts.new_holders = facts.find_new_holders();
        facts
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &'a Failover> + use<'a> {
        self.snapshot.failovers.values().filter(|it| !it.phase().is_finished() && !is_restored(it))
    }

    /// The unfinished ones, whichever machine each is for.
    pub fn failovers_of(&self, node: &str) -> impl Iterator<Item = &'a Failover> + Clone {
        self.by_node.get(node).into_iter().flatten().copied()
    }

    fn find_leading(&self) -> BTreeMap<&'a str, &'a Failover> {
        // One that only reports something must not keep a lost node from being fenced.
        let only_reports = |it: &Failover| {
            let has_none_to_adopt = it.spec.trigger == Trigger::Adopted
                && self.orphans_of(&it.spec.node_name).next().is_none();
            it.fences().is_empty() && (has_none_to_adopt || unsupported(it).is_some())
        };
        let mut unfinished: Vec<_> =
            self.unfinished().filter(|it| !self.is_superseded(it) && !only_reports(it)).collect();
        // One that has begun leads, unless it is on its way out. Then one that skips the limits does.
        unfinished.sort_by_key(|it| {
            let (is_ending, is_pending) =
                (it.phase() == Phase::Unfencing, it.phase() == Phase::Pending);
            (is_ending, is_pending, !it.spec.trigger.skips_limits(), it.creation_timestamp())
        });
        let by_node = |failover: &'a Failover| (failover.spec.node_name.as_str(), failover);
        unfinished.into_iter().rev().map(by_node).collect()
    }

    /// Whether the node's loss would need a new failover. One that is being unfenced can be lost
    /// again, unless an administrator may have said that it is off, and its fence still stands.
    pub fn is_open_to_failover(&self, node: &str) -> bool {
        self.failover_of(node).is_none_or(|it| {
            let is_called_off = it.status.as_ref().is_some_and(|status| status.called_off);
            let is_lifted =
                |fence: &Fence| matches!(fence.state, FenceState::Lifted | FenceState::Repeating);
            it.phase() == Phase::Unfencing
                && (is_called_off
                    || it.spec.override_.is_none()
                    || it.fences().iter().all(is_lifted)
                    // A cluster that cannot be unfenced must not hold the pods of another.
                    || it.waiting().is_some_and(|held| held.reason == "UnfenceFailed"))
        })
    }

    /// The Node of that name, or what is remembered of it.
    pub fn node(&self, name: &str) -> Option<&'a Node> {
        let deleted = || self.deleted.binary_search_by(|node| node.name.as_str().cmp(name)).ok();
        self.snapshot.nodes.get(name).or_else(|| self.deleted.get(deleted()?))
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

    pub fn governs(&self, policy: &Policy, node: &Node) -> bool {
        self.policy_of(node).is_some_and(|first| std::ptr::eq(first.object, policy.object))
    }

    pub fn deleted_of(&self, policy: &Policy) -> impl Iterator<Item = &'a Node> {
        self.deleted.iter().filter(move |node| self.governs(policy, node))
    }

    pub fn nodes_of(&self, policy: &Policy) -> impl Iterator<Item = &'a Node> {
        self.snapshot.nodes.values().filter(move |node| self.governs(policy, node))
    }
}
