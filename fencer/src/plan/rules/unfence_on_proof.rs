//! P3: an old client that is let back in overwrites the new owner's data, so a fence is lifted only
//! on one of four grounds. Nothing has moved; the fenced machine has proven that it is clean; an
//! administrator says that it is off; or the address has passed to another machine.
//!
//! The first three take a failover to `Unfencing`, and the last puts the address in `status.ceded`.
//! Only once that is stored does [`MayUnfence::stored`] let the requests go out.

use std::net::IpAddr;
use std::time::Duration;

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{
    FENCED_ADDRESS_TAINT, FailoverStatus, Fence, FenceState, Finding, Override, Phase,
};
use picket_api::failover_policy::DEFAULT_SETTLE_FOR;
use picket_api::node_health::{CephClient, ClientKind, ClientsReport, PodVolume, Report};

use super::fresh_evidence::SignOfLife;
use super::right_addresses::Unfenceable;
use crate::plan::facts::{Coverage, Facts, Identity, NewHolder, Seen, Topic};
use crate::plan::reason::{OVERRIDE, finding};
use crate::plan::timing::{ANSWER_LIFETIME, FLAPPING, TIME_TO_ANSWER, TIME_TO_OBJECT};
use crate::snapshot::{Node, Pod};

/// Eight minutes on the default, which leaves a few failovers an hour at most.
const MOST_DOUBLINGS: usize = 4;

/// This failover's fences may be lifted, for this reason.
#[derive(Clone, Debug, PartialEq)]
pub struct MayUnfence {
    failover: Seen,
    why: Finding,
}

impl MayUnfence {
    fn new(failover: &Failover, reason: &str, message: impl AsRef<str>) -> Self {
        Self { failover: Seen::of(failover), why: finding(reason, message) }
    }

    /// For the fences of a failover in `Unfencing`, and in any phase for those in `ceded`.
    pub(in crate::plan) fn stored(failover: &Failover, fence: &Fence) -> Option<Self> {
        let status = failover.status.as_ref()?;
        let is_ceded = status.ceded.iter().any(|ceded| ceded.name == fence.name);
        (status.phase == Phase::Unfencing || is_ceded).then(|| Self::new(failover, "Stored", ""))
    }

    /// For a fence that has been lifted, and whose entry has landed again since.
    pub(in crate::plan) fn lifted(failover: &Failover, fence: &Fence) -> Option<Self> {
        (fence.state == FenceState::Lifted).then(|| Self::new(failover, "Lifted", ""))
    }

    pub fn failover(&self) -> &Seen {
        &self.failover
    }

    pub(in crate::plan) fn why(self) -> Finding {
        self.why
    }
}

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum Blocker {
    #[error(
        "the node has not answered a roll call since it was fenced; if it is off for good, {OVERRIDE}"
    )]
    NodeAway,
    #[error("the Node is deleted; once its machine is off for good, {OVERRIDE}")]
    NodeDeleted,
    #[error(
        "the Node is now another machine than the fenced one, {0}, or cannot be told from a clone of it; once the fenced one is off for good or has rebooted, {OVERRIDE}"
    )]
    MachineReplaced(String),
    #[error(
        "the node has booted, and its agent has yet to report the addresses that show it to be the fenced machine; if that lasts, check the agent and its path to the monitors"
    )]
    Unidentified,
    #[error(
        "node {holder} reports the fenced address {address} as its own, but nothing in its Node says so, and one report lifts no fence; once the fenced machine is off for good, {OVERRIDE}"
    )]
    AddressClaimed { holder: String, address: IpAddr },
    #[error(
        "node {holder} now has the fenced address {address}, which floats between nodes, so the fenced machine may still have it too; move it off {holder}, or bring the fenced machine back, or once that is off for good, {OVERRIDE}"
    )]
    AddressFloating { holder: String, address: IpAddr },
    #[error("the node's kubelet is not Ready, or is not renewing its Lease")]
    KubeletNotReady,
    #[error("{0}")]
    ReportOutOfDate(String),
    #[error("the agent has yet to answer the last roll call in full")]
    AwaitingAnswer,
    #[error("a request to remove one of its pods got no answer, and may still be carried out")]
    RemovalUnanswered,
    #[error("the agent cannot rule out old Ceph clients: {0}")]
    ClientsUnknown(String),
    #[error("an old Ceph client is still on the node, and could write again: {name}; {}, or reboot the node", remedy(*kind))]
    OldClient { kind: ClientKind, name: String },
    #[error(
        "the kubelet has not cleaned up volume {volume} of a removed pod; if it has not after a minute and nothing is mounted there, delete pods/{pod_uid}/volumes/kubernetes.io~csi/{volume} under the kubelet's directory (usually /var/lib/kubelet), or reboot the node"
    )]
    VolumeDirectory { pod_uid: String, volume: String },
    #[error("the agent could not carry out the policy's rejoin.cleanup: {0}")]
    CleanupFailed(String),
    #[error("the node reaches no monitor of {0}")]
    MonitorsUnreachable(String),
    #[error(
        "the node has no monitor of {0} to ask, because no CephBackend for that cluster selects it; apply the CephBackend again"
    )]
    BackendMissing(String),
    #[error("the node has the out-of-service taint; remove it once the node is repaired")]
    OutOfService,
    #[error("the node is clean, and has to stay so for {0:?}")]
    Settling(Duration),
}

fn remedy(kind: ClientKind) -> &'static str {
    match kind {
        ClientKind::Mount => "unmount it wherever it is mounted",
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
            Self::AwaitingAnswer
                | Self::RemovalUnanswered
                | Self::Settling(_)
                | Self::KubeletNotReady
                | Self::Unidentified
        )
    }
}

/// Nothing has moved, so the old clients are still the rightful ones.
pub fn nothing_moved(
    facts: &Facts,
    failover: &Failover,
    life: &SignOfLife,
    node: &Node,
    pods: &[Pod],
) -> Option<MayUnfence> {
    let status = failover.status.as_ref()?;
    let same_node = status.machine.as_ref().is_some_and(|machine| machine.node_uid == node.uid)
        && facts.identify(failover, node) == Identity::Same;
    let message = format!("{life} before anything had moved; rolling the fence back");
    (same_node && are_in_place(status, pods) && !node.is_out_of_service())
        .then(|| MayUnfence::new(failover, "CalledOff", message))
}

/// The guard `nothing-moved`. Someone else's deletion may have started a replacement.
fn are_in_place(status: &FailoverStatus, pods: &[Pod]) -> bool {
    let is_there = |uid: &String| pods.iter().any(|pod| pod.uid == *uid && !pod.terminating);
    status.pods.iter().filter(|record| !record.by_annotation).all(|record| is_there(&record.uid))
}

/// The guard `own-override`: whether someone has added the override to this very object, after its
/// fence was requested. One that came with the object, as from Git or a backup, was given for
/// another incident or for none.
pub fn is_overridden(failover: &Failover) -> bool {
    let was_added = failover.status.as_ref().is_some_and(|status| {
        status.object_uid == failover.metadata.uid
            && status.override_after.is_some_and(|it| Some(it) < failover.metadata.generation)
    });
    failover.spec.override_ == Some(Override::NodeIsOff) && was_added
}

/// An administrator's word, in place of the node's.
pub fn overridden(facts: &Facts, failover: &Failover) -> Option<Result<MayUnfence, Blocker>> {
    is_overridden(failover).then_some(())?;
    if facts.snapshot.nodes.get(&failover.spec.node_name).is_some_and(Node::is_out_of_service) {
        return Some(Err(Blocker::OutOfService));
    }
    let message = "an administrator says that the machine is off; lifting the fence without proof";
    Some(Ok(MayUnfence::new(failover, "Overridden", message)))
}

/// Every address has been handed over, so no fence is left to lift.
pub fn all_handed_over(failover: &Failover) -> Option<MayUnfence> {
    let status = failover.status.as_ref()?;
    let message = "every fenced address now belongs to another machine";
    (status.fences.is_empty() && !status.ceded.is_empty())
        .then(|| MayUnfence::new(failover, "AllInherited", message))
}

/// The old machine cannot use an address that has passed to another node. But the new holder has to
/// show that it is not that machine with its old clients. Its report alone is not enough: a false
/// one would unfence a machine that is cut off and still writes.
pub fn is_handed_over(facts: &Facts, holder: &NewHolder, owner: Option<&Node>) -> bool {
    let &NewHolder { node, address, fence, .. } = holder;
    if !holder.is_corroborated() || holder.is_floating {
        return false;
    }
    let others: Vec<_> = owner.iter().map(|owner| owner.name.as_str()).collect();
    let number = facts.roll_call(&node.name, Topic::Handover, &others, ANSWER_LIFETIME);
    let owner_has_lost_it = owner.is_none_or(|owner| {
        let report = facts.report(&owner.name);
        let claims = report.is_none_or(|it| it.addresses(&fence.backend).contains(&address));
        let answered = facts.answer(&owner.name, number).is_some();
        let had_time = (facts.delivered(&owner.name, number))
            .is_some_and(|asked| facts.reached(asked + TIME_TO_OBJECT));
        if answered { !claims } else { had_time && owner.ready.is_none() }
    });
    let Ok(report) = facts.current_report(node) else { return false };
    let has_no_client = facts.snapshot.healths.clients_of(&node.name).is_some_and(|clients| {
        facts.answers(&node.name, clients.roll_call, number)
            && clients.found.is_empty()
            && clients.incomplete.is_none()
    });
    // Behind NAT, the old machine could still be using it too. The address that a network plugin
    // gives a node is that node's alone, though it may be on no interface.
    let owns_it = node.pod_network.is_given(address)
        || report.backend(&fence.backend).is_some_and(|it| it.local_addresses.contains(&address));
    owner_has_lost_it
        && has_no_client
        && owns_it
        && node.has_taint(FENCED_ADDRESS_TAINT)
        && facts.reaches(&node.name, &fence.backend, number) == Some(true)
}

/// The fenced machine, back and in touch.
pub struct Returned<'a> {
    pub node: &'a Node,
    pub report: &'a Report,
    roll_call: i64,
}

/// `None` while the node has not had the time to answer, as just after a restart of the fencer.
pub fn returned<'a>(
    facts: &Facts<'a>,
    failover: &Failover,
) -> Option<Result<Returned<'a>, Blocker>> {
    let name = failover.spec.node_name.as_str();
    let Some(node) = facts.snapshot.nodes.get(name) else {
        return Some(Err(Blocker::NodeDeleted));
    };
    let identity = facts.identify(failover, node);
    if identity == Identity::Other {
        let machine = failover.status.as_ref().and_then(|status| status.machine.as_ref());
        let uuid = machine.map(|machine| machine.system_uuid.clone()).unwrap_or_default();
        return Some(Err(Blocker::MachineReplaced(uuid)));
    }
    let roll_call = facts.roll_call(name, Topic::Return, &[], Duration::MAX);
    let had_time = facts.has_lasted(name, Topic::Summoned(roll_call), TIME_TO_ANSWER);
    let identified = |it| (identity == Identity::Same).then_some(it).ok_or(Blocker::Unidentified);
    Some(in_touch(facts, node, roll_call).and_then(identified))
        .filter(|found| had_time || !matches!(found, Err(Blocker::NodeAway)))
}

fn in_touch<'a>(
    facts: &Facts<'a>,
    node: &'a Node,
    roll_call: i64,
) -> Result<Returned<'a>, Blocker> {
    let name = node.name.as_str();
    facts.answer(name, roll_call).ok_or(Blocker::NodeAway)?;
    let report = facts.current_report(node).map_err(|why| {
        facts.ask_for_a_new_report(name);
        Blocker::ReportOutOfDate(Unfenceable::from(why).to_string())
    })?;
    // Ready alone says nothing: it stays True for most of a minute after a node is lost.
    let renewing =
        facts.snapshot.leases.get(name).is_some_and(|lease| {
            !facts.reached(lease.unchanged_since + facts.renewal(name).window())
        });
    if node.ready != Some(true) || !renewing {
        return Err(Blocker::KubeletNotReady);
    }
    Ok(Returned { node, report, roll_call })
}

/// The node has to be clean in one roll call, stay so for `settleFor`, and be so in another.
pub fn prove(
    facts: &Facts,
    returned: &Returned,
    failover: &Failover,
    status: &FailoverStatus,
    pods: &[Pod],
) -> Result<MayUnfence, Vec<Blocker>> {
    let Returned { node, report, roll_call } = *returned;
    let blockers = blockers(facts, node, report, roll_call, status, pods);
    if !blockers.is_empty() {
        return Err(blockers);
    }
    let settle_for = settle_for(facts, node, failover);
    let settled = facts.has_lasted(&node.name, Topic::Clean, settle_for) && {
        let second = facts.roll_call(&node.name, Topic::Proof, &[], ANSWER_LIFETIME);
        self::blockers(facts, node, report, second, status, pods).is_empty()
    };
    if !settled {
        return Err(vec![Blocker::Settling(settle_for)]);
    }
    let message =
        format!("the node has had no old Ceph client for {settle_for:?}; lifting the fence");
    Ok(MayUnfence::new(failover, "ProvenClean", message))
}

/// Doubles with each recent loss, so that a node that flaps does not take pods in between.
fn settle_for(facts: &Facts, node: &Node, failover: &Failover) -> Duration {
    let is_recent_loss = |earlier: &&Failover| {
        let was_fenced = earlier.phase() == Phase::Completed
            || earlier.status.as_ref().is_some_and(|status| status.called_off);
        // Both times are from the API server's clock.
        let times = earlier.creation_timestamp().zip(failover.creation_timestamp());
        earlier.spec.node_name == node.name
            && earlier.spec.evidence.is_some()
            && was_fenced
            && times.is_some_and(|(then, now)| {
                now.0.duration_since(then.0).as_secs() < FLAPPING.as_secs() as i64
            })
    };
    let losses =
        facts.snapshot.failovers.values().filter(is_recent_loss).take(MOST_DOUBLINGS).count();
    let policy = facts.selecting(node);
    policy
        .map_or(DEFAULT_SETTLE_FOR, |policy| policy.object.spec.settle_for())
        .saturating_mul(1 << losses)
}

fn blockers(
    facts: &Facts,
    node: &Node,
    report: &Report,
    roll_call: i64,
    status: &FailoverStatus,
    pods: &[Pod],
) -> Vec<Blocker> {
    let is_fresh = |said| facts.answers(&node.name, said, roll_call);
    let clients = facts.snapshot.healths.clients_of(&node.name);
    let Some(clients) = clients.filter(|clients| is_fresh(clients.roll_call)) else {
        return vec![Blocker::AwaitingAnswer];
    };
    let Leftovers { clients: old, directories } = leftovers(facts, report, &clients, status, pods);
    let mut blockers: Vec<_> = (old.into_iter())
        .map(|client| Blocker::OldClient { kind: client.kind, name: client.name })
        .chain(directories.into_iter().map(|directory| Blocker::VolumeDirectory {
            pod_uid: directory.pod_uid,
            volume: directory.persistent_volume,
        }))
        .chain(clients.incomplete.clone().map(Blocker::ClientsUnknown))
        .collect();
    for fence in &status.fences {
        let reports = facts.reports_on(report, fence);
        let mut monitors = reports.iter().flat_map(|backend| &backend.monitors);
        let mut reachable = monitors.clone().filter(|monitor| monitor.reachable).peekable();
        if reports.is_empty() {
            blockers.push(Blocker::BackendMissing(fence.backend.clone()));
        } else if reachable.peek().is_none() && monitors.next().is_some() {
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
pub struct Leftovers {
    pub clients: Vec<CephClient>,
    pub directories: Vec<PodVolume>,
}

impl Leftovers {
    pub fn is_empty(&self) -> bool {
        self.clients.is_empty() && self.directories.is_empty()
    }
}

impl Returned<'_> {
    /// Nothing until the agent has searched the node since its return.
    pub fn leftovers(&self, facts: &Facts, status: &FailoverStatus, pods: &[Pod]) -> Leftovers {
        (facts.snapshot.healths.clients_of(&self.node.name))
            .filter(|it| facts.answers(&self.node.name, it.roll_call, self.roll_call))
            .map(|clients| leftovers(facts, self.report, &clients, status, pods))
            .unwrap_or_default()
    }
}

/// The guard `old-clients`. Unknown is not clean: a client is harmless only if it can be tied to a
/// volume that shows it to be.
fn leftovers(
    facts: &Facts,
    report: &Report,
    clients: &ClientsReport,
    status: &FailoverStatus,
    pods: &[Pod],
) -> Leftovers {
    let rebooted =
        status.machine.as_ref().is_some_and(|machine| !machine.boot_ids.contains(&report.boot_id));
    let coverage = Coverage::of_fences(&status.fences);
    let still_here = facts.volumes_used_by(pods);
    let is_harmless = |client: &CephClient| {
        client.volume.as_ref().is_some_and(|id| {
            let volumes = facts.snapshot.volumes.with_id(&id.driver, &id.handle);
            let unfenced =
                !volumes.is_empty() && !volumes.iter().any(|volume| coverage.covers(volume));
            unfenced || (rebooted && still_here.contains(id))
        })
    };
    let old_clients = clients.found.iter().filter(|client| !is_harmless(client));
    // In a later boot the kubelet has never run those pods, and it often fails to remove what they left.
    let directories = clients.pod_volumes.iter().filter(|_| !rebooted).filter(|directory| {
        let volume = facts.snapshot.volumes.get(&directory.persistent_volume);
        volume.is_some_and(|volume| coverage.covers(volume))
            && pods.iter().all(|pod| pod.uid != directory.pod_uid)
    });
    Leftovers {
        clients: old_clients.cloned().collect(),
        directories: directories.cloned().collect(),
    }
}
