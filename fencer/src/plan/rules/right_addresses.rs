//! P2: only addresses that Ceph sees this node at are fenced, and never one that another node uses.
//!
//! An address that two nodes report is not fenced. But a node whose agent is not there to report
//! cannot object. So while such a node uses Ceph, a new address needs verification: the kubelet has
//! to list it too.

use std::net::IpAddr;

use ipnet::IpNet;
use kube::ResourceExt;
use picket_api::ceph_backend::FenceRoute;
use picket_api::failover::VolumeSource;

use crate::plan::facts::{Backend, Coverage, Facts, OutOfDate, Topic};
use crate::plan::reason::names;
use crate::plan::timing::{FIRST_REPORT_DUE, PODS_TO_WAIT, UNREPORTED_SETTLE};
use crate::snapshot::{Node, Pod};

/// More unreported nodes than these are likely an install under way.
const FEW_UNREPORTED: usize = 16;
/// With more, the first pod lists would be stale before the last were made.
const MOST_UNREPORTED: usize = 250;

#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
pub enum Unfenceable {
    #[error("no CephBackend selects this node; create one")]
    NoBackend,
    #[error("CephBackend {0} is not ready: {1}")]
    BackendNotReady(String, String),
    #[error("the node's agent has never reported; check the picket-agent pod on it")]
    NoReport,
    #[error("the agent's report is {0}; check the picket-agent pod on this node")]
    ReportOutOfDate(&'static str),
    #[error("no monitor of {0} has told the node its address; check its path to the monitors")]
    NoAddress(String),
    #[error(
        "Ceph sees this node as {address}, which {other} uses too, so a fence would cut off both; give each node its own address towards Ceph"
    )]
    AddressShared { address: IpAddr, other: String },
    #[error(
        "only the node's own report says that {address} is its address, and it could be that of {other}, which has not reported its own; check the picket-agent pod on {other}"
    )]
    AddressUnverified { address: IpAddr, other: String },
    #[error(
        "the node reports {0}, which no picket-agent would; find out who else has the token of its agent"
    )]
    AddressInvalid(IpAddr),
    #[error(
        "the node's address {address} is fenced for another machine by Failover {failover}, so it cannot use Ceph; see what that Failover is waiting for, or give the node another address"
    )]
    AddressFenced { address: IpAddr, failover: String },
    #[error(
        "NetworkFence {0} is Unfenced and names this node's address, so csi-addons could lift a new fence at any time; delete it"
    )]
    UnfenceLeftover(String),
}

impl From<OutOfDate> for Unfenceable {
    fn from(why: OutOfDate) -> Self {
        match why {
            OutOfDate::Missing => Self::NoReport,
            OutOfDate::Is(how) => Self::ReportOutOfDate(how),
        }
    }
}

/// What to fence on one backend.
#[derive(Debug)]
pub struct Target<'a> {
    pub backend: &'a str,
    pub via: &'a FenceRoute,
    pub covers: &'a [VolumeSource],
    pub cidrs: Vec<IpNet>,
}

/// The guard `shared-address`: the blocklist entries for these addresses of the node, if they
/// would hit no other node.
pub fn cidrs(
    facts: &Facts,
    node: &Node,
    backend: &str,
    addresses: &[IpAddr],
) -> Result<Vec<IpNet>, Unfenceable> {
    for &address in addresses {
        if let Some(other) = facts.users_of(address, backend).find(|it| it.name != node.name) {
            return Err(Unfenceable::AddressShared { address, other: other.name.clone() });
        }
        // ceph-csi takes ::ffff:10.0.0.1 for 10.0.0.1, which may be another node's.
        if address != address.to_canonical() || address.is_unspecified() || address.is_multicast() {
            return Err(Unfenceable::AddressInvalid(address));
        }
        if let Some(other) = possible_user(facts, node, backend, address) {
            return Err(Unfenceable::AddressUnverified { address, other: other.to_owned() });
        }
    }
    Ok(addresses.iter().copied().map(IpNet::from).collect())
}

/// One target for each backend on which the node has an address.
pub fn targets<'c>(facts: &'c Facts, node: &Node) -> Result<Vec<Target<'c>>, Unfenceable> {
    let backends: Vec<_> = facts.backends_of(node).collect();
    if backends.is_empty() {
        return Err(Unfenceable::NoBackend);
    }
    let report = facts.current_report(node)?;
    if let Some(held) = facts.new_holders.iter().find(|it| it.node.name == node.name) {
        let (address, failover) = (held.address, held.failover.name_any());
        return Err(Unfenceable::AddressFenced { address, failover });
    }
    let mut targets = Vec::new();
    let mut unready = None;
    for backend in &backends {
        let cidrs = cidrs(facts, node, &backend.name, report.addresses(&backend.name))?;
        let via = backend
            .route
            .as_ref()
            .map_err(|why| Unfenceable::BackendNotReady(backend.name.clone(), why.to_string()));
        if cidrs.is_empty() {
            unready = unready.or(via.err());
            continue;
        }
        // One of our own is deleted within moments, so it only delays a fence.
        if let Some((name, _)) =
            facts.unfences_of(&cidrs).find(|(_, object)| object.record().is_none())
        {
            return Err(Unfenceable::UnfenceLeftover(name.to_owned()));
        }
        targets.push(Target { backend: &backend.name, via: via?, covers: &backend.covers, cidrs });
    }
    if targets.is_empty() {
        return Err(unready.unwrap_or_else(|| {
            Unfenceable::NoAddress(names(backends.iter().map(|backend| &backend.name)))
        }));
    }
    Ok(targets)
}

/// When a backend is deleted and applied again, only a lost node still has its address on record.
/// A node that shares it has to be given the time to say so.
pub fn once_all_have_reported<'t>(
    facts: &Facts,
    targets: Vec<Target<'t>>,
) -> Result<Vec<Target<'t>>, Unfenceable> {
    for Target { backend, .. } in &targets {
        let is_late = |node: &&Node| {
            facts.backends_of(node).any(|its| its.name == *backend)
                && facts.report(&node.name).is_some_and(|it| it.backend(backend).is_none())
        };
        if let Some(other) = facts.snapshot.nodes.values().find(is_late)
            && !facts.has_lasted(backend, Topic::FirstReport, FIRST_REPORT_DUE)
        {
            let why =
                format!("{} has yet to report its address, which may be the same", other.name);
            return Err(Unfenceable::BackendNotReady(backend.to_string(), why));
        }
    }
    Ok(targets)
}

/// An address that is on record, or that the node's kubelet lists, needs no verification.
fn is_verified(facts: &Facts, node: &Node, backend: &Backend, address: IpAddr) -> bool {
    node.addresses.contains(&address)
        || facts.recorded_addresses(&node.name, &backend.name).contains(&address)
}

/// The name of an unreported node that may be the real user of an address which `node` reports.
fn possible_user<'f>(
    facts: &'f Facts,
    node: &Node,
    backend: &str,
    address: IpAddr,
) -> Option<&'f String> {
    let backend = facts.backends.iter().find(|it| it.name == backend);
    let backend = backend.filter(|backend| !is_verified(facts, node, backend, address))?;
    let is_user = |name: &&String| {
        facts.snapshot.pods.get(*name).is_none_or(|list| any_uses(facts, backend, &list.pods))
    };
    let unreported = facts.unreported_nodes(backend);
    unreported.iter().find(is_user).or(unreported.first())
}

/// What the node's orders are to keep as its addresses. An unreported node is ruled out here
/// alone, because that takes a fresh list of its pods.
pub fn for_the_record(facts: &Facts, node: &Node, backend: &Backend) -> Vec<IpAddr> {
    let last = facts.last_addresses(&node.name, &backend.name);
    let is_safe = last.iter().all(|address| is_verified(facts, node, backend, *address))
        || facts.unreported_nodes(backend).is_empty()
        || *backend.has_no_unreported_user.get_or_init(|| are_ruled_out(facts, node, backend));
    if is_safe { last } else { facts.recorded_addresses(&node.name, &backend.name) }.to_vec()
}

fn are_ruled_out(facts: &Facts, node: &Node, backend: &Backend) -> bool {
    // Lists go stale, so the work cannot wait for this node's next turn.
    facts.since(&node.name, Topic::Verifying);
    let unreported = facts.unreported_nodes(backend);
    let has_settled =
        || facts.has_lasted(&backend.name, Topic::Unreported(unreported.len()), UNREPORTED_SETTLE);
    let is_no_user = |name: &String| {
        facts.pods(name, PODS_TO_WAIT).is_some_and(|pods| !any_uses(facts, backend, pods))
    };
    (unreported.len() <= FEW_UNREPORTED || (unreported.len() <= MOST_UNREPORTED && has_settled()))
        && unreported.iter().all(is_no_user)
}

fn any_uses(facts: &Facts, backend: &Backend, pods: &[Pod]) -> bool {
    let coverage = Coverage::of(&backend.covers);
    pods.iter().any(|pod| facts.uses(pod, &coverage))
}
