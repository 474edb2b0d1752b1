//! The snapshot, with the indexes that one pass needs.

use std::collections::BTreeMap;
use std::net::IpAddr;

use foldhash::{HashMap, HashMapExt, HashSet};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use picket_api::failover::Phase;
use picket_api::node_health::{NodeHealthSpec, PeerState, Report};
use picket_api::{Failover, NodeHealth};
use smallvec::SmallVec;

use super::backend::Backend;
use super::heirs::{self, Inheritance};
use super::policy::Policy;
use super::proof;
use super::witness::WITNESSES;
use super::workload::Volumes;
use crate::network_fence::Record;
use crate::snapshot::{Node, Snapshot};

/// The indexes are built for each pass, and a list on the heap for each entry would be most of that.
type Few<T> = SmallVec<[T; WITNESSES]>;

pub struct Cluster<'a> {
    pub snapshot: &'a Snapshot,
    /// The nodes that only their `NodeHealth` remembers.
    pub deleted: &'a [Node],
    pub inheritances: Vec<Inheritance<'a>>,
    pub backends: Vec<Backend<'a>>,
    pub policies: Vec<Policy<'a>>,
    leading: BTreeMap<&'a str, &'a Failover>,
    witnesses: HashMap<&'a str, Few<&'a str>>,
    /// The nodes that any report calls silent. The others' testimonies need no reading.
    silent: HashSet<&'a str>,
    /// Who uses each address: towards one backend, or, with `None`, as a Node's own.
    users: HashMap<IpAddr, Few<(&'a str, Option<&'a str>)>>,
}

impl<'a> Cluster<'a> {
    pub fn new(snapshot: &'a Snapshot, deleted: &'a [Node]) -> Self {
        let size = snapshot.nodes.values().len();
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
            witnesses: HashMap::with_capacity(size),
            silent: HashSet::default(),
            users: HashMap::with_capacity(2 * size),
        };
        for node in snapshot.nodes.values() {
            let name = node.name.as_str();
            for address in &node.addresses {
                cluster.users.entry(*address).or_default().push((name, None));
            }
            let Some(health) = snapshot.healths.get(name) else { continue };
            for peer in &health.spec.peers {
                cluster.witnesses.entry(&peer.name).or_default().push(name);
            }
            let said = health.report().into_iter().flat_map(|report| &report.peers);
            let silent = said.filter(|said| said.state == PeerState::Silent);
            cluster.silent.extend(silent.map(|said| said.name.as_str()));
            for backend in &health.spec.backends {
                for address in cluster.last_addresses(name, &backend.name) {
                    cluster.users.entry(*address).or_default().push((name, Some(&backend.name)));
                }
            }
        }
        cluster.leading = cluster.find_leading();
        cluster.note_deleted_users();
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

    /// A machine can outlive its Node. Once it is fenced, its addresses are free for an heir.
    fn note_deleted_users(&mut self) {
        for node in self.deleted {
            if self.failover_of(&node.name).is_some_and(|it| it.phase() != Phase::Pending) {
                continue;
            }
            for backend in self.last_orders(node).into_iter().flat_map(|orders| &orders.backends) {
                for address in self.last_addresses(&node.name, &backend.name) {
                    self.users.entry(*address).or_default().push((&node.name, Some(&backend.name)));
                }
            }
        }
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
                self.users.entry(cidr.addr()).or_default().retain(|(user, _)| *user != name);
            }
        }
    }

    /// The Node of that name, or what is remembered of it.
    pub fn node(&self, name: &str) -> Option<&'a Node> {
        self.snapshot.nodes.get(name).or_else(|| self.deleted.iter().find(|node| node.name == name))
    }

    /// Whether another machine has taken the name of the one that this failover fenced.
    pub fn is_superseded(&self, failover: &Failover) -> bool {
        let machine = failover.status.as_ref().and_then(|status| status.machine.as_ref());
        let node = self.node(&failover.spec.node_name);
        machine.zip(node).is_some_and(|(machine, node)| !proof::is_same_machine(machine, node))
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
    pub fn witnesses_of(&self, node: &str) -> &[&'a str] {
        self.witnesses.get(node).map_or(&[], Few::as_slice)
    }

    pub fn is_called_silent(&self, node: &str) -> bool {
        self.silent.contains(node)
    }

    pub fn is_in_use(&self, address: IpAddr) -> bool {
        self.users.contains_key(&address)
    }

    pub fn users_of(&self, address: IpAddr, backend: &str) -> impl Iterator<Item = &'a Node> {
        let users = self.users.get(&address).into_iter().flatten();
        users
            .filter(move |(_, towards)| towards.is_none_or(|it| self.are_one_cluster(it, backend)))
            .filter_map(|(user, _)| self.node(user))
    }

    fn are_one_cluster(&self, one: &str, other: &str) -> bool {
        let named = |name| self.backends.iter().find(|backend| backend.name == name);
        one == other || named(one).zip(named(other)).is_some_and(|(a, b)| a.is_same_cluster(b))
    }

    fn last_orders(&self, node: &Node) -> Option<&'a NodeHealthSpec> {
        self.snapshot.healths.get(&node.name).filter(|_| node.is_deleted).map(|health| &health.spec)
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
        self.selecting(node).filter(|_| !node.has_opted_out())
    }

    fn governs(&self, policy: &Policy, node: &Node) -> bool {
        self.policy_of(node).is_some_and(|first| first.name == policy.name)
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
