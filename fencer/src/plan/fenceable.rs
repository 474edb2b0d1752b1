//! Which addresses fence a node, or why none can be trusted to (promise P2).

pub mod vetting;

use std::net::IpAddr;
use std::time::Duration;

use foldhash::HashSet;
use ipnet::IpNet;
use kube::ResourceExt;
use picket_api::ceph_backend::FenceRoute;
use picket_api::failover::VolumeSource;
use picket_api::node_health::{FENCEABLE, HEARTBEAT, Report, SHARED_SYSTEM_UUID, WITNESSED};

use super::cluster::Cluster;
use super::pass::Pass;
use super::reason::{Reason, finding, names, set_condition};
use super::rota::Attended;
use super::{Action, News, blocklist, witness};
use crate::snapshot::{Node, says_fenceable};

/// Two missed heartbeats, and a minute for a restart of the agent.
const REPORT_LIFETIME: Duration = Duration::from_secs(2 * HEARTBEAT.as_secs() + 60);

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

/// What to fence on one backend.
#[derive(Debug)]
pub struct Target<'a> {
    pub backend: &'a str,
    pub via: &'a FenceRoute,
    pub covers: &'a [VolumeSource],
    pub cidrs: Vec<IpNet>,
}

/// The report, if it speaks for the machine and the boot that the kubelet does.
pub fn current_report<'a>(cluster: &Cluster<'a>, node: &Node) -> Result<&'a Report, Unfenceable> {
    let report = cluster.report(&node.name).ok_or(Unfenceable::NoReport)?;
    // Both times are from the node's own clock.
    let renewed = cluster.snapshot.leases.get(&node.name).and_then(|lease| lease.renew_time);
    let lag =
        renewed.and_then(|renewed| Duration::try_from(renewed.duration_since(report.time.0)).ok());
    // A deleted Node's Lease is gone too, so the last judgement of the report's age stands.
    let was_out_of_date = || {
        let status = cluster.snapshot.healths.get(&node.name).and_then(|it| it.status.as_ref());
        let mut conditions = status.into_iter().flat_map(|status| &status.conditions);
        conditions.any(|it| it.type_ == FENCEABLE && it.reason == "ReportOutOfDate")
    };
    if report.node_uid != node.uid {
        Err(Unfenceable::ReportOutOfDate("for an earlier Node of this name"))
    } else if report.boot_id != node.boot_id {
        Err(Unfenceable::ReportOutOfDate("from another boot than the kubelet's"))
    } else if lag > Some(REPORT_LIFETIME) || (node.is_deleted && was_out_of_date()) {
        Err(Unfenceable::ReportOutOfDate("much older than the kubelet's last heartbeat"))
    } else {
        Ok(report)
    }
}

/// The blocklist entries for these addresses of the node, if they would hit no other node.
pub fn cidrs(
    cluster: &Cluster,
    node: &Node,
    backend: &str,
    addresses: &[IpAddr],
) -> Result<Vec<IpNet>, Unfenceable> {
    for &address in addresses {
        if let Some(other) = cluster.users_of(address, backend).find(|it| it.name != node.name) {
            return Err(Unfenceable::AddressShared { address, other: other.name.clone() });
        }
        // ceph-csi takes ::ffff:10.0.0.1 for 10.0.0.1, which may be another node's.
        if address != address.to_canonical() || address.is_unspecified() || address.is_multicast() {
            return Err(Unfenceable::AddressInvalid(address));
        }
        if let Some(other) = vetting::rival(cluster, node, backend, address) {
            return Err(Unfenceable::AddressUnverified { address, other: other.to_owned() });
        }
    }
    Ok(addresses.iter().copied().map(IpNet::from).collect())
}

/// One target for each backend on which the node has an address.
pub fn targets<'c>(cluster: &'c Cluster, node: &Node) -> Result<Vec<Target<'c>>, Unfenceable> {
    let backends: Vec<_> = cluster.backends_of(node).collect();
    if backends.is_empty() {
        return Err(Unfenceable::NoBackend);
    }
    let report = current_report(cluster, node)?;
    if let Some(inherited) = cluster.inheritances.iter().find(|it| it.heir.name == node.name) {
        let (address, failover) = (inherited.address, inherited.failover.name_any());
        return Err(Unfenceable::AddressFenced { address, failover });
    }
    let mut targets = Vec::new();
    let mut unready = None;
    for backend in &backends {
        let cidrs = cidrs(cluster, node, &backend.name, report.addresses(&backend.name))?;
        let via = backend
            .route
            .as_ref()
            .map_err(|why| Unfenceable::BackendNotReady(backend.name.clone(), why.to_string()));
        if cidrs.is_empty() {
            unready = unready.or(via.err());
            continue;
        }
        // One of our own is deleted within moments, so it only delays a fence.
        if let Some((name, _)) = blocklist::unfences_of(cluster.snapshot, &cidrs)
            .find(|(_, object)| object.record().is_none())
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

/// How many of these are fenceable. One that is not attended to counts as its condition says.
pub fn count(cluster: &Cluster, nodes: &[&Node], attended: &Attended) -> usize {
    let said_not_to_be: HashSet<_> = cluster.snapshot.healths.not_fenceable().collect();
    let is_fenceable = |node: &&&Node| {
        if attended.includes(&node.name) {
            targets(cluster, node).is_ok()
        } else {
            !said_not_to_be.contains(node.name.as_str())
        }
    };
    nodes.iter().filter(is_fenceable).count()
}

/// Writes the conditions `Fenceable` and `Witnessed`.
pub fn publish(cluster: &Cluster, pass: &mut Pass, attended: &Attended) {
    for node in &attended.nodes {
        let Some(health) = cluster.snapshot.healths.get(&node.name) else { continue };
        let stored = health.status.iter().flat_map(|status| &status.conditions);
        let stored: Vec<_> = stored
            .filter(|condition| {
                [FENCEABLE, WITNESSED, SHARED_SYSTEM_UUID].contains(&condition.type_.as_str())
            })
            .cloned()
            .collect();
        let mut conditions = stored.clone();

        let (fenceable, why) = match targets(cluster, node) {
            Ok(targets) => {
                let each = targets
                    .iter()
                    .map(|target| format!("{} on {}", names(&target.cidrs), target.backend));
                (true, finding("AddressKnown", format!("a fence would cover {}", names(each))))
            }
            Err(unfenceable) => (false, unfenceable.finding()),
        };
        let changed =
            set_condition(&mut conditions, FENCEABLE, fenceable, why.clone(), None, pass.now.wall);
        let (witnessed, by) = witness::standing(cluster, node);
        set_condition(&mut conditions, WITNESSED, witnessed, by, None, pass.now.wall);

        let mut warning = None;
        // One name is enough, and in a cluster of clones a list would change with every node.
        if let Some(twin) = cluster.snapshot.nodes.twins_of(node).next() {
            let message = format!(
                "node {} has the same system UUID, {}, so after a fence this node rejoins by itself only if its addresses are unchanged; give each machine a UUID of its own",
                twin.name, node.system_uuid
            );
            let why = finding(SHARED_SYSTEM_UUID, message);
            warning = set_condition(
                &mut conditions,
                SHARED_SYSTEM_UUID,
                true,
                why.clone(),
                None,
                pass.now.wall,
            )
            .then(|| News::about(health, true, why));
        } else {
            conditions.retain(|it| it.type_ != SHARED_SYSTEM_UUID);
        }

        if conditions != stored {
            // A new node passes through several reasons on its way up, which is no news.
            let was_fenceable = says_fenceable(health);
            let news = (changed && (fenceable || was_fenceable || why.reason == "AddressFenced"))
                .then(|| News::about(health, !fenceable, why));
            pass.act(Action::SetHealthConditions {
                node: node.name.clone(),
                conditions,
                news: news.into_iter().chain(warning).collect(),
            });
        }
    }
}
