//! The snapshot, with what one pass derives from it. Making one reads only the nodes that stand out.

use std::collections::BTreeMap;
use std::net::IpAddr;

use foldhash::HashSet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use picket_api::failover::Phase;
use picket_api::node_health::{NodeHealthSpec, Report};
use picket_api::{Failover, NodeHealth};

use super::backend::Backend;
use super::heirs::{self, Inheritance};
use super::identity::Identity;
use super::policy::Policy;
use super::workload::Volumes;
use crate::network_fence::Record;
use crate::snapshot::{Node, Snapshot};

pub struct Cluster<'a> {
    pub snapshot: &'a Snapshot,
    /// The nodes that only their `NodeHealth` remembers.
    pub deleted: &'a [Node],
    pub inheritances: Vec<Inheritance<'a>>,
    pub backends: Vec<Backend<'a>>,
    pub policies: Vec<Policy<'a>>,
    leading: BTreeMap<&'a str, &'a Failover>,
    /// The nodes that any report calls silent. The others' testimonies need no reading.
    silent: HashSet<&'a str>,
    opted_out: HashSet<&'a str>,
    /// Addresses that these nodes last reported, and no longer count as using.
    ceded: Vec<(IpAddr, &'a str)>,
}

impl<'a> Cluster<'a> {
    pub fn new(snapshot: &'a Snapshot, deleted: &'a [Node]) -> Self {
        let silences = snapshot.healths.silences();
        let silences = silences.filter(|(witness, _)| snapshot.nodes.get(witness).is_some());
        let mut cluster = Self {
            snapshot,
            deleted,
            inheritances: Vec::new(),
            backends: snapshot
                .backends
                .values()
                .map(|backend| Backend::discover(snapshot, backend))
                .collect(),
            policies: snapshot.policies.values().map(Policy::new).collect(),
            leading: BTreeMap::new(),
            silent: silences.map(|(_, peer)| peer).collect(),
            opted_out: snapshot.nodes.opted_out().map(|node| node.name.as_str()).collect(),
            ceded: Vec::new(),
        };
        cluster.leading = cluster.find_leading();
        cluster.forget_ceded_addresses();
        cluster.inheritances = heirs::find(&cluster);
        cluster
    }

    fn find_leading(&self) -> BTreeMap<&'a str, &'a Failover> {
        let failovers = self.snapshot.failovers.values();
        let mut unfinished: Vec<_> = failovers
            .filter(|failover| !failover.phase().is_finished() && !self.is_superseded(failover))
            .collect();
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

    /// The last report of a node that is away must not keep its address's heir from being fenceable.
    fn forget_ceded_addresses(&mut self) {
        for failover in self.snapshot.failovers.values() {
            let name = failover.spec.node_name.as_str();
            let Some(status) = failover.status.as_ref().filter(|it| !it.ceded.is_empty()) else {
                continue;
            };
            let is_old = status
                .machine
                .as_ref()
                .zip(self.report(name))
                .is_some_and(|(machine, report)| machine.boot_ids.contains(&report.boot_id));
            let is_away = self.snapshot.nodes.get(name).is_some_and(|node| node.ready.is_none());
            for cidr in
                status.ceded.iter().flat_map(|fence| &fence.cidrs).filter(|_| is_old && is_away)
            {
                self.ceded.push((cidr.addr(), name));
            }
        }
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

    /// Those of our `NetworkFence`s that are for a node of this name.
    pub fn records_of(&self, node: &str) -> impl Iterator<Item = Record> {
        let records = self.snapshot.fences.values().filter_map(|object| object.record());
        records.filter(move |record| record.node_name == node)
    }

    /// The node's last report, however old.
    pub fn report(&self, node: &str) -> Option<&'a Report> {
        self.snapshot.healths.get(node).and_then(NodeHealth::report)
    }

    /// The node's addresses towards a backend or, while it knows none, those that it had before.
    pub fn last_addresses(&self, node: &str, backend: &str) -> &'a [IpAddr] {
        let reported = self.report(node).map(|report| report.addresses(backend));
        let known = reported.filter(|addresses| !addresses.is_empty());
        known.unwrap_or_else(|| self.recorded_addresses(node, backend))
    }

    /// Those in the node's orders, which its agent cannot write.
    pub fn recorded_addresses(&self, node: &str, backend: &str) -> &'a [IpAddr] {
        let mut ordered =
            self.snapshot.healths.get(node).into_iter().flat_map(|health| &health.spec.backends);
        ordered.find(|it| it.name == backend).map_or(&[], |ordered| &ordered.last_addresses)
    }

    /// Whether a number in the node's report answers that roll call. One that the node has not
    /// been sent would answer all those to come, even after the node is lost.
    pub fn answers(&self, node: &str, said: i64, roll_call: i64) -> bool {
        let sent = self.snapshot.healths.get(node).map(|health| health.spec.roll_call);
        sent.is_some_and(|sent| (roll_call..=sent).contains(&said))
    }

    /// The node's report, if it answers that roll call.
    pub fn answer(&self, node: &str, roll_call: i64) -> Option<&'a Report> {
        self.report(node).filter(|report| self.answers(node, report.roll_call, roll_call))
    }

    /// Of the node's unfinished failovers, the one that any others yield to.
    pub fn failover_of(&self, node: &str) -> Option<&'a Failover> {
        self.leading.get(node).copied()
    }

    /// The nodes whose orders name this one as a peer.
    pub fn witnesses_of(&self, node: &str) -> Vec<&'a str> {
        let mut witnesses = self.snapshot.healths.watching(node);
        witnesses.retain(|witness| self.snapshot.nodes.get(witness).is_some());
        witnesses
    }

    pub fn is_called_silent(&self, node: &str) -> bool {
        self.silent.contains(node)
    }

    pub fn is_in_use(&self, address: IpAddr) -> bool {
        !self.users(address).is_empty() || self.ceded.iter().any(|(ceded, _)| *ceded == address)
    }

    pub fn users_of(&self, address: IpAddr, backend: &str) -> impl Iterator<Item = &'a Node> {
        (self.users(address).into_iter())
            .filter(move |(_, towards)| towards.is_none_or(|it| self.are_one_cluster(it, backend)))
            .map(|(user, _)| user)
    }

    /// Who uses the address: towards one backend, or, with `None`, as a Node's own.
    fn users(&self, address: IpAddr) -> Vec<(&'a Node, Option<&'a str>)> {
        let own = self.snapshot.nodes.with_address(address);
        let mut users: Vec<_> = own.map(|node| (node, None)).collect();
        for (name, health) in self.snapshot.healths.mentioning(address) {
            // A machine can outlive its Node. Once it is fenced, its addresses are free for an heir.
            let is_fenced = self.failover_of(name).is_some_and(|it| it.phase() != Phase::Pending);
            let Some(node) = self.node(name).filter(|node| !(node.is_deleted && is_fenced)) else {
                continue;
            };
            let backends = health.spec.backends.iter().map(|backend| backend.name.as_str());
            let towards = backends.filter(|it| self.last_addresses(name, it).contains(&address));
            users.extend(towards.map(|backend| (node, Some(backend))));
        }
        users.retain(|(node, _)| !self.ceded.contains(&(address, &node.name)));
        users.sort_by_key(|(node, _)| (node.is_deleted, &node.name));
        users
    }

    fn are_one_cluster(&self, one: &str, other: &str) -> bool {
        let named = |name| self.backends.iter().find(|backend| backend.name == name);
        one == other || named(one).zip(named(other)).is_some_and(|(a, b)| a.is_same_cluster(b))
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

    pub fn volumes(&self) -> Volumes<'a> {
        Volumes(&self.snapshot.volumes)
    }
}

/// What a label selector picks. An invalid one picks nothing.
pub struct Selection(Result<Selector, String>);

impl Selection {
    pub fn new(selector: Option<&LabelSelector>) -> Self {
        Self(
            Selector::try_from(selector.cloned().unwrap_or_default())
                .map_err(|error| error.to_string()),
        )
    }

    pub fn contains(&self, node: &Node) -> bool {
        self.matches(&node.labels)
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.as_ref().is_ok_and(|selector| selector.matches(labels))
    }

    pub fn error(&self) -> Option<String> {
        self.0.as_ref().err().cloned()
    }
}
