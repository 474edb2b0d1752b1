//! The snapshot, with the indexes that one pass needs.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use picket_api::failover::{Phase, Trigger};
use picket_api::node_health::Report;
use picket_api::{Failover, NodeHealth};

use super::backend::Backend;
use super::policy::Policy;
use super::workload::Volumes;
use crate::snapshot::{Node, Snapshot};

pub struct Cluster<'a> {
    pub snapshot: &'a Snapshot,
    pub backends: Vec<Backend<'a>>,
    pub policies: Vec<Policy<'a>>,
    leading: BTreeMap<&'a str, &'a Failover>,
    witnesses: HashMap<&'a str, Vec<&'a str>>,
    /// Who uses each address: towards one backend, or, with `None`, as a Node's own.
    users: HashMap<IpAddr, Vec<(&'a str, Option<&'a str>)>>,
    volumes: OnceCell<Volumes<'a>>,
}

impl<'a> Cluster<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut cluster = Self {
            snapshot,
            backends: snapshot
                .backends
                .values()
                .map(|backend| Backend::discover(snapshot, backend))
                .collect(),
            policies: snapshot.policies.values().map(Policy::new).collect(),
            leading: leading_failovers(snapshot),
            witnesses: HashMap::new(),
            users: HashMap::new(),
            volumes: OnceCell::new(),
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
            for backend in &health.spec.backends {
                for address in cluster.last_addresses(name, &backend.name) {
                    cluster.users.entry(*address).or_default().push((name, Some(&backend.name)));
                }
            }
        }
        cluster
    }

    /// The node's last report, however old.
    pub fn report(&self, node: &str) -> Option<&'a Report> {
        self.snapshot.healths.get(node).and_then(NodeHealth::report)
    }

    /// The node's addresses towards a backend or, while it knows none, those that it had before.
    pub fn last_addresses(&self, node: &str, backend: &str) -> &'a [IpAddr] {
        let reported = self.report(node).map(|report| report.addresses(backend));
        let mut ordered =
            self.snapshot.healths.get(node).into_iter().flat_map(|health| &health.spec.backends);
        let earlier = ordered
            .find(|ordered| ordered.name == backend)
            .map(|ordered| &ordered.last_addresses[..]);
        reported.filter(|addresses| !addresses.is_empty()).or(earlier).unwrap_or_default()
    }

    /// Of the node's unfinished failovers, the one that any others yield to.
    pub fn failover_of(&self, node: &str) -> Option<&'a Failover> {
        self.leading.get(node).copied()
    }

    /// The nodes whose orders name this one as a peer.
    pub fn witnesses_of(&self, node: &str) -> &[&'a str] {
        self.witnesses.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn other_user_of(&self, address: IpAddr, backend: &str, node: &str) -> Option<&'a str> {
        let mut users = self.users.get(&address)?.iter();
        users
            .find(|(user, towards)| *user != node && towards.is_none_or(|name| name == backend))
            .map(|(user, _)| *user)
    }

    pub fn backends_of(&self, node: &Node) -> impl Iterator<Item = &Backend<'a>> {
        self.backends.iter().filter(|backend| backend.nodes.contains(node))
    }

    pub fn policy_of(&self, node: &Node) -> Option<&Policy<'a>> {
        self.policies.iter().find(|policy| policy.nodes.contains(node))
    }

    pub fn nodes_of(&self, policy: &Policy) -> impl Iterator<Item = &'a Node> {
        let governed =
            move |node: &&Node| self.policy_of(node).is_some_and(|first| first.name == policy.name);
        self.snapshot.nodes.values().filter(governed)
    }

    /// Built on first use: a pass with no suspect needs no volumes.
    pub fn volumes(&self) -> &Volumes<'a> {
        self.volumes.get_or_init(|| Volumes::index(self.snapshot))
    }
}

fn leading_failovers(snapshot: &Snapshot) -> BTreeMap<&str, &Failover> {
    let mut unfinished: Vec<_> =
        snapshot.failovers.values().filter(|failover| !failover.phase().is_finished()).collect();
    // One that has begun leads. Among the rest a manual one does, because it skips the limits.
    unfinished.sort_by_key(|failover| {
        (
            failover.phase() == Phase::Pending,
            failover.spec.trigger != Trigger::Manual,
            failover.creation_timestamp(),
        )
    });
    unfinished
        .into_iter()
        .rev()
        .map(|failover| (failover.spec.node_name.as_str(), failover))
        .collect()
}

/// The nodes that a `nodeSelector` picks. An invalid one picks none.
pub struct Selection(Result<Selector, String>);

impl Selection {
    pub fn new(selector: Option<&LabelSelector>) -> Self {
        Self(
            Selector::try_from(selector.cloned().unwrap_or_default())
                .map_err(|error| error.to_string()),
        )
    }

    pub fn contains(&self, node: &Node) -> bool {
        self.0.as_ref().is_ok_and(|selector| selector.matches(&node.labels))
    }

    pub fn error(&self) -> Option<String> {
        self.0.as_ref().err().cloned()
    }
}
