//! When a fence may be lifted (promise P3).

use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{FailoverStatus, Finding, Override, Phase};
use picket_api::failover_policy::DEFAULT_SETTLE_FOR;
use picket_api::node_health::{CephClient, ClientKind, ClientsReport, PodVolume, Report};

use super::cluster::Cluster;
use super::fenceable;
use super::identity::Identity;
use super::pass::{Pass, Topic};
use super::reason::finding;
use super::verdict::{LEASE_WINDOW, SignOfLife};
use super::workload::Coverage;
use crate::snapshot::{Node, Pod};

/// A live agent answers a roll call in a fraction of this.
const TIME_TO_ANSWER: Duration = Duration::from_secs(1);
/// Time for a search of the node and a round of handshakes, with room for a retry of each.
pub const ANSWER_LIFETIME: Duration = Duration::from_secs(20);
/// Failovers of one node that begin within this time are one spell of flapping.
const FLAPPING: SignedDuration = SignedDuration::from_hours(1);
/// Eight minutes on the default, which leaves a few failovers an hour at most.
const MOST_DOUBLINGS: usize = 4;

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum Blocker {
    #[error(
        "the node has not answered a roll call since it was fenced; if it is off for good, set spec.override to NodeIsOff"
    )]
    NodeAway,
    #[error(
        "the Node is deleted; once its machine is off for good, set spec.override to NodeIsOff"
    )]
    NodeDeleted,
    #[error(
        "the Node is now another machine than the fenced one, {0}, or cannot be told from a clone of it; once the fenced one is off for good or has rebooted, set spec.override to NodeIsOff"
    )]
    MachineReplaced(String),
    #[error(
        "the node has booted, and its agent has yet to report the addresses that show it to be the fenced machine; if that lasts, check the agent and its path to the monitors"
    )]
    Unidentified,
    #[error(
        "node {heir} reports the fenced address {address} as its own, but its Node does not list it, and one report lifts no fence; once the fenced machine is off for good, set spec.override to NodeIsOff"
    )]
    AddressClaimed { heir: String, address: IpAddr },
    #[error("the node's kubelet is not Ready, or is not renewing its Lease")]
    KubeletNotReady,
    #[error("{0}")]
    ReportOutOfDate(String),
    #[error("the agent has yet to answer the last roll call in full")]
    AwaitingAnswer,
    #[error("the agent cannot rule out old Ceph clients: {0}")]
    ClientsUnknown(String),
    #[error("an old Ceph client is still on the node, and could write again: {name}; {}, or reboot the node", remedy(*kind))]
    OldClient { kind: ClientKind, name: String },
    #[error(
        "the kubelet has not cleaned up volume {volume} of a removed pod; if that lasts and nothing is mounted there, delete pods/{pod_uid}/volumes/kubernetes.io~csi/{volume} in its directory, or reboot the node"
    )]
    VolumeDirectory { pod_uid: String, volume: String },
    #[error("the agent could not carry out the policy's rejoin.cleanup: {0}")]
    CleanupFailed(String),
    #[error("the node reaches no monitor of {0}")]
    MonitorsUnreachable(String),
    #[error("the node has the out-of-service taint; remove it once the node is repaired")]
    OutOfService,
    #[error("the node is clean, and has to stay so for {0:?}")]
    Settling(Duration),
}

fn remedy(kind: ClientKind) -> &'static str {
    match kind {
        ClientKind::Mount => "unmount it",
        ClientKind::DetachedMount => "end the process that holds it open",
        ClientKind::Mapping => "unmap it",
        ClientKind::Process => "end it",
    }
}

impl Blocker {
    /// Whether someone may have to act.
    pub fn is_trouble(&self) -> bool {
        !matches!(
            self,
            Self::AwaitingAnswer | Self::Settling(_) | Self::KubeletNotReady | Self::Unidentified
        )
    }
}

/// Why a fence may be lifted. Only this module can make one.
pub struct Grounds(Finding);

impl Grounds {
    pub fn finding(self) -> Finding {
        self.0
    }
}

/// Nothing has moved, so the old clients are still the rightful ones.
pub fn nothing_moved(
    life: &SignOfLife,
    identity: Identity,
    status: &FailoverStatus,
    node: &Node,
    pods: &[Pod],
) -> Option<Grounds> {
    let same_node = status
        .machine
        .as_ref()
        .is_some_and(|machine| machine.node_uid == node.uid && identity == Identity::Same);
    // Someone else's deletion, or the out-of-service taint, may have started a replacement.
    let in_place = status
        .pods
        .iter()
        .all(|record| pods.iter().any(|pod| pod.uid == record.uid && !pod.terminating));
    (same_node && in_place && !node.is_out_of_service()).then(|| {
        Grounds(finding(
            "CalledOff",
            format!("{life} before anything had moved; rolling the fence back"),
        ))
    })
}

/// Whether someone has added the override to this very object, after its fence was requested. One
/// that came with the object, as from Git or a backup, was given for another incident or for none.
pub fn is_overridden(failover: &Failover) -> bool {
    let was_added = failover.status.as_ref().is_some_and(|status| {
        status.object_uid == failover.metadata.uid
            && status.override_after.is_some_and(|it| Some(it) < failover.metadata.generation)
    });
    failover.spec.override_ == Some(Override::NodeIsOff) && was_added
}

/// An administrator's word, in place of the node's.
pub fn overridden(
    failover: &Failover,
    node: Option<&Node>,
) -> Option<Result<Grounds, Vec<Blocker>>> {
    is_overridden(failover).then_some(())?;
    Some(if node.is_some_and(Node::is_out_of_service) {
        Err(vec![Blocker::OutOfService])
    } else {
        Ok(Grounds(finding(
            "Overridden",
            "an administrator says that the machine is off; lifting the fence without proof",
        )))
    })
}

/// Every address has passed to an heir, so no fence is left to lift.
pub fn all_ceded(status: &FailoverStatus) -> Option<Grounds> {
    (status.fences.is_empty() && !status.ceded.is_empty()).then(|| {
        Grounds(finding("AllInherited", "every fenced address now belongs to another machine"))
    })
}

/// The fenced machine, back and in touch.
pub struct Returned<'a> {
    pub node: &'a Node,
    pub report: &'a Report,
    roll_call: i64,
}

/// `None` while the node has not had the time to answer, as just after a restart of the fencer.
pub fn returned<'a>(
    cluster: &Cluster<'a>,
    pass: &mut Pass,
    failover: &Failover,
) -> Option<Result<Returned<'a>, Blocker>> {
    let name = failover.spec.node_name.as_str();
    let Some(node) = cluster.snapshot.nodes.get(name) else {
        return Some(Err(Blocker::NodeDeleted));
    };
    let identity = cluster.identify(failover, node);
    if identity == Identity::Other {
        let machine = failover.status.as_ref().and_then(|status| status.machine.as_ref());
        let uuid = machine.map(|machine| machine.system_uuid.clone()).unwrap_or_default();
        return Some(Err(Blocker::MachineReplaced(uuid)));
    }
    let roll_call = pass.roll_call(name, Topic::Return, &[], Duration::MAX);
    let had_time = pass.has_lasted(name, Topic::Summoned(roll_call), TIME_TO_ANSWER);
    let identified = |it| (identity == Identity::Same).then_some(it).ok_or(Blocker::Unidentified);
    Some(in_touch(cluster, pass, node, roll_call).and_then(identified))
        .filter(|found| had_time || !matches!(found, Err(Blocker::NodeAway)))
}

fn in_touch<'a>(
    cluster: &Cluster<'a>,
    pass: &mut Pass,
    node: &'a Node,
    roll_call: i64,
) -> Result<Returned<'a>, Blocker> {
    let name = node.name.as_str();
    cluster.answer(name, roll_call).ok_or(Blocker::NodeAway)?;
    let report = fenceable::current_report(cluster, node)
        .map_err(|why| Blocker::ReportOutOfDate(why.to_string()))?;
    // Ready alone says nothing: it stays True for most of a minute after a node is lost.
    let renewing = cluster
        .snapshot
        .leases
        .get(name)
        .is_some_and(|lease| !pass.reached(lease.unchanged_since + LEASE_WINDOW));
    if node.ready != Some(true) || !renewing {
        return Err(Blocker::KubeletNotReady);
    }
    Ok(Returned { node, report, roll_call })
}

/// The node has to be clean in one roll call, stay so for `settleFor`, and be so in another.
pub fn prove(
    cluster: &Cluster,
    pass: &mut Pass,
    returned: &Returned,
    failover: &Failover,
    status: &FailoverStatus,
    pods: &[Pod],
) -> Result<Grounds, Vec<Blocker>> {
    let Returned { node, report, roll_call } = *returned;
    let blockers = blockers(cluster, node, report, roll_call, status, pods);
    if !blockers.is_empty() {
        return Err(blockers);
    }
    let settle_for = settle_for(cluster, node, failover);
    let settled = pass.has_lasted(&node.name, Topic::Clean, settle_for) && {
        let closing = pass.roll_call(&node.name, Topic::Proof, &[], ANSWER_LIFETIME);
        self::blockers(cluster, node, report, closing, status, pods).is_empty()
    };
    if !settled {
        return Err(vec![Blocker::Settling(settle_for)]);
    }
    Ok(Grounds(finding(
        "ProvenClean",
        format!("the node has had no old Ceph client for {settle_for:?}; lifting the fence"),
    )))
}

/// Doubles with each recent loss, so that a node that flaps does not take pods in between.
fn settle_for(cluster: &Cluster, node: &Node, failover: &Failover) -> Duration {
    let is_recent_loss = |earlier: &&Failover| {
        let was_fenced = earlier.phase() == Phase::Completed
            || earlier.status.as_ref().is_some_and(|status| status.called_off);
        // Both times are from the API server's clock.
        let times = earlier.creation_timestamp().zip(failover.creation_timestamp());
        earlier.spec.node_name == node.name
            && earlier.spec.evidence.is_some()
            && was_fenced
            && times.is_some_and(|(then, now)| now.0.duration_since(then.0) < FLAPPING)
    };
    let losses =
        cluster.snapshot.failovers.values().filter(is_recent_loss).take(MOST_DOUBLINGS).count();
    let policy = cluster.selecting(node);
    policy
        .map_or(DEFAULT_SETTLE_FOR, |policy| policy.object.spec.settle_for())
        .saturating_mul(1 << losses)
}

fn blockers(
    cluster: &Cluster,
    node: &Node,
    report: &Report,
    roll_call: i64,
    status: &FailoverStatus,
    pods: &[Pod],
) -> Vec<Blocker> {
    let is_fresh = |said| cluster.answers(&node.name, said, roll_call);
    let Some(clients) = report.clients.as_ref().filter(|clients| is_fresh(clients.roll_call))
    else {
        return vec![Blocker::AwaitingAnswer];
    };
    let Leftovers { clients: old, directories } = leftovers(cluster, report, clients, status, pods);
    let mut blockers: Vec<_> = (old.into_iter())
        .map(|client| Blocker::OldClient { kind: client.kind, name: client.name.clone() })
        .chain(directories.into_iter().map(|directory| Blocker::VolumeDirectory {
            pod_uid: directory.pod_uid.clone(),
            volume: directory.persistent_volume.clone(),
        }))
        .chain(clients.incomplete.clone().map(Blocker::ClientsUnknown))
        .collect();
    for fence in &status.fences {
        let monitors = report.backend(&fence.backend).map_or(&[][..], |backend| &backend.monitors);
        let mut reachable = monitors.iter().filter(|monitor| monitor.reachable).peekable();
        if reachable.peek().is_none() && !monitors.is_empty() {
            blockers.push(Blocker::MonitorsUnreachable(fence.backend.clone()));
        } else if !reachable.any(|monitor| is_fresh(monitor.roll_call)) {
            blockers.push(Blocker::AwaitingAnswer);
        }
    }
    blockers.extend(node.is_out_of_service().then_some(Blocker::OutOfService));
    blockers
}

/// What is on a node from before its fence.
#[derive(Default)]
pub struct Leftovers<'r> {
    pub clients: Vec<&'r CephClient>,
    pub directories: Vec<&'r PodVolume>,
}

impl Leftovers<'_> {
    pub fn is_empty(&self) -> bool {
        self.clients.is_empty() && self.directories.is_empty()
    }
}

impl<'a> Returned<'a> {
    /// Nothing until the agent has searched the node since its return.
    pub fn leftovers(
        &self,
        cluster: &Cluster,
        status: &FailoverStatus,
        pods: &[Pod],
    ) -> Leftovers<'a> {
        (self.report.clients.as_ref())
            .filter(|it| cluster.answers(&self.node.name, it.roll_call, self.roll_call))
            .map(|clients| leftovers(cluster, self.report, clients, status, pods))
            .unwrap_or_default()
    }
}

/// Unknown is not clean: a client is harmless only if it can be tied to a volume that shows it to be.
fn leftovers<'r>(
    cluster: &Cluster,
    report: &Report,
    clients: &'r ClientsReport,
    status: &FailoverStatus,
    pods: &[Pod],
) -> Leftovers<'r> {
    let rebooted =
        status.machine.as_ref().is_some_and(|machine| !machine.boot_ids.contains(&report.boot_id));
    let coverage = Coverage::of(status.fences.iter().flat_map(|fence| &fence.covers));
    let still_here = cluster.volumes().used_by(pods);
    let is_harmless = |client: &CephClient| {
        client.volume.as_ref().is_some_and(|id| {
            let volumes = cluster.volumes().with_id(&id.driver, &id.handle);
            let unfenced =
                !volumes.is_empty() && !volumes.iter().any(|volume| coverage.covers(volume));
            unfenced || (rebooted && still_here.contains(id))
        })
    };
    let old_clients = clients.found.iter().filter(|client| !is_harmless(client));
    // In a later boot the kubelet has never run those pods, and it often fails to remove what they left.
    let directories = clients.pod_volumes.iter().filter(|_| !rebooted).filter(|directory| {
        let volume = cluster.snapshot.volumes.get(&directory.persistent_volume);
        volume.is_some_and(|volume| coverage.covers(volume))
            && pods.iter().all(|pod| pod.uid != directory.pod_uid)
    });
    Leftovers { clients: old_clients.collect(), directories: directories.collect() }
}
