//! P2: only addresses that Ceph sees this node at are fenced, and never one that another node uses.
//!
//! An address that two nodes report is not fenced. But a node whose agent is not there to report
//! cannot object. So while such a node uses Ceph, a new address needs verification: the kubelet has
//! to list it too.

use std::net::IpAddr;

use ipnet::IpNet;
use kube::ResourceExt;
use picket_api::ceph_backend::{FenceRoute, MonitorRoute};
use picket_api::failover::{Fence, VolumeSource};

use crate::network_fence::Wanted;
use crate::plan::facts::{Backend, Coverage, Facts, OutOfDate, Topic, size_of_covers};
use crate::plan::reason::names;
use crate::plan::timing::{FIRST_REPORT_DUE, PODS_TO_WAIT, UNREPORTED_SETTLE};
use crate::snapshot::{Node, Pod};

/// What all the fences of one failover may list. With its pods and its timeline, that keeps a
/// `Failover` below the 1.5 MiB that etcd stores.
pub const MAX_FENCES_KIB: usize = 512;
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
    #[error(
        "a Failover has room for {MAX_FENCES_KIB} KiB of fences, and one more on {0} would not fit; set spec.siblingClusterIDs on the CephBackends to the clusterIDs that are in use"
    )]
    TooManyFences(String),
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
    pub monitors: Option<&'a MonitorRoute>,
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

impl Target<'_> {
    pub fn size(&self) -> usize {
        size(self.covers, &self.cidrs, self.monitors)
    }
}

/// No less than it takes when it is stored.
pub fn size_of_fence(fence: &Fence) -> usize {
    size(&fence.covers, &fence.cidrs, fence.monitors.as_ref().map(|at| &at.via))
}

fn size(covers: &[VolumeSource], cidrs: &[IpNet], monitors: Option<&MonitorRoute>) -> usize {
    let at_monitors = monitors.map_or(0, |route| {
        512 + route.monitors.iter().map(|it| it.len() + 3).sum::<usize>() + 256 * cidrs.len()
    });
    1024 + size_of_covers(covers) + 48 * cidrs.len() + at_monitors
}

/// One target for each backend on which the node can be fenced. There is at least one.
pub struct Targets<'a> {
    pub each: Vec<Target<'a>>,
    /// Why it cannot be fenced on another. That holds back only the pods which use that one.
    pub gap: Option<Unfenceable>,
}

impl Targets<'_> {
    pub fn coverage(&self) -> Coverage {
        Coverage::of(self.each.iter().flat_map(|target| target.covers))
    }
}

pub fn targets<'f>(facts: &'f Facts, node: &Node) -> Result<Targets<'f>, Unfenceable> {
    let backends: Vec<_> = facts.backends_of(node).collect();
    if backends.is_empty() {
        return Err(Unfenceable::NoBackend);
    }
    let report = facts.current_report(node)?;
    if let Some(held) = facts.new_holders.iter().find(|it| it.node.name == node.name) {
        let (address, failover) = (held.address, held.failover.name_any());
        return Err(Unfenceable::AddressFenced { address, failover });
    }
    let (mut found, mut gaps, mut room) = (Vec::new(), Vec::new(), MAX_FENCES_KIB * 1024);
    for backend in backends.iter().filter(|it| !report.addresses(&it.name).is_empty()) {
        match target(facts, node, backend, report.addresses(&backend.name)) {
            Ok(target) if target.size() <= room => {
                room -= target.size();
                found.push((backend, target));
            }
            Ok(_) => gaps.push((backend, Unfenceable::TooManyFences(backend.name.clone()))),
            // Nothing in such a report can be trusted.
            Err(invalid @ Unfenceable::AddressInvalid(_)) => return Err(invalid),
            Err(why) => gaps.push((backend, why)),
        }
    }
    // Two backends of one cluster may see the node at different addresses, and then it takes both.
    found.retain(|(backend, _)| gaps.iter().all(|(other, _)| !backend.is_same_cluster(other)));
    let gap = gaps.into_iter().next().map(|(_, why)| why);
    if found.is_empty() {
        let no_address = || Unfenceable::NoAddress(names(backends.iter().map(|it| &it.name)));
        let unready = || backends.iter().find_map(|backend| route(backend).err());
        return Err(gap.or_else(unready).unwrap_or_else(no_address));
    }
    Ok(Targets { each: found.into_iter().map(|(_, target)| target).collect(), gap })
}

fn route<'b>(backend: &'b Backend) -> Result<&'b FenceRoute, Unfenceable> {
    let route = backend.route.as_ref();
    route.map_err(|why| Unfenceable::BackendNotReady(backend.name.clone(), why.to_string()))
}

fn target<'b>(
    facts: &Facts,
    node: &Node,
    backend: &'b Backend,
    addresses: &[IpAddr],
) -> Result<Target<'b>, Unfenceable> {
    let cidrs = cidrs(facts, node, &backend.name, addresses)?;
    // One of our own is deleted within moments, so it only delays a fence.
    let foreign = facts.objects_naming(&cidrs, Wanted::Unfenced).find(|it| it.1.record().is_none());
    // A fence at the monitors has a second entry, which it cannot lift.
    let monitors = backend.monitor_route.as_ref();
    if let Some((name, _)) = foreign.filter(|_| monitors.is_none()) {
        return Err(Unfenceable::UnfenceLeftover(name.to_owned()));
    }
    Ok(Target {
        backend: &backend.name,
        via: route(backend)?,
        monitors,
        covers: &backend.covers,
        cidrs,
    })
}

/// When a backend is deleted and applied again, only a lost node still has its address on record.
/// A node that shares it has to be given the time to say so.
pub fn once_all_have_reported(facts: &Facts, targets: &[Target]) -> Result<(), Unfenceable> {
    let targeted = facts.backends.iter().filter(|it| targets.iter().any(|t| t.backend == it.name));
    for Backend { name, late_node, .. } in targeted {
        let is_late = |node: &&Node| {
            facts.backends_of(node).any(|its| its.name == *name)
                && facts.report(&node.name).is_some_and(|it| it.backend(name).is_none())
        };
        let find = || facts.snapshot.nodes.values().find(is_late).map(|node| node.name.clone());
        if let Some(other) = late_node.get_or_init(find)
            && !facts.has_lasted(name, Topic::FirstReport, FIRST_REPORT_DUE)
        {
            let why = format!("{other} has yet to report its address, which may be the same");
            return Err(Unfenceable::BackendNotReady(name.clone(), why));
        }
    }
    Ok(())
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
