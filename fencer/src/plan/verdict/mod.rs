//! Decides that a node is lost. Caches raise a suspicion; only a roll call or a fresh read confirms it.

mod kubelet_silence;
mod silence;
mod storage_loss;

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use picket_api::Failover;
use picket_api::failover::{Evidence, Trigger};
use picket_api::failover_policy::FailoverPolicySpec;
use picket_api::node_health::PeerState;

use super::cluster::Cluster;
use super::pass::{Pass, Topic};
use super::storage_path;
use super::witness::{self, CORROBORATED};
use crate::snapshot::Node;
use crate::time::Moment;
pub use silence::is_doubted;

/// Kubelets renew their Leases every 10 s, so one that is alive has done so within this time.
pub const LEASE_WINDOW: Duration = Duration::from_secs(20);
/// Kubelets add up to 4% of jitter to those 10 s, and the write takes a moment.
pub const RENEWAL_OVERDUE: Duration = Duration::from_secs(11);
/// How long the answers to a roll call count as fresh, once the time to give them is over.
const VERDICT_LIFETIME: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum SignOfLife {
    #[error("the node answered a roll call")]
    Answered,
    #[error("witness {0} reached the node")]
    Reached(String),
    #[error("the node's kubelet renewed its Lease")]
    LeaseRenewed,
    #[error("the node was no longer alone in reaching no monitor")]
    PathReturned,
}

/// A trigger whose clock is running.
pub struct Suspicion {
    pub trigger: Trigger,
    since: Moment,
    delay: Duration,
}

pub struct Verdict<'a> {
    pub trigger: Trigger,
    pub evidence: Evidence,
    /// Another node's life counts towards the quorum only from then on.
    pub since: Moment,
    /// The nodes that the roll call showed to be alive.
    pub alive: BTreeSet<&'a str>,
}

/// `None` when the policy has that trigger off.
pub fn delay_of(trigger: Trigger, policy: &FailoverPolicySpec) -> Option<Duration> {
    match trigger {
        Trigger::Silence => policy.silence(),
        Trigger::Unwitnessed => policy.unwitnessed(),
        Trigger::KubeletSilence => policy.kubelet_silence(),
        Trigger::StorageLoss => policy.storage_loss(),
        Trigger::NodeDeleted => policy.on_node_deleted().then_some(Duration::ZERO),
        Trigger::OutOfService => policy.on_out_of_service().then_some(Duration::ZERO),
        Trigger::Manual | Trigger::Adopted => None,
    }
}

/// Those that need the least proof come first.
pub fn suspicions(
    cluster: &Cluster,
    pass: &mut Pass,
    node: &Node,
    policy: &FailoverPolicySpec,
) -> Vec<Suspicion> {
    let name = node.name.as_str();
    let mut since =
        |trigger, holds: bool| holds.then(|| pass.since(name, Topic::Suspected(trigger)));
    let starts = if node.is_deleted {
        vec![(Trigger::NodeDeleted, since(Trigger::NodeDeleted, true))]
    } else {
        let is_cut_off = policy.storage_loss().is_some()
            && node.ready.is_some()
            && storage_path::lost_by(cluster, node).is_some();
        let out_of_service = since(Trigger::OutOfService, node.is_out_of_service());
        let cut_off = since(Trigger::StorageLoss, is_cut_off);
        let unheard = since(Trigger::Unwitnessed, node.ready.is_none());
        let silent = silence::silent_since(cluster, pass, node);
        if [out_of_service, cut_off, unheard, silent].iter().all(Option::is_none) {
            return Vec::new();
        }
        // A Lease that this fencer has only just listed may have been renewed a moment before.
        let renewed = cluster.snapshot.leases.get(name).map(|lease| lease.unchanged_since);
        let last_life = renewed.max(pass.recall(name, Topic::SignOfLife));
        vec![
            (Trigger::OutOfService, out_of_service),
            (Trigger::Silence, silent.and(silent.max(last_life))),
            (Trigger::Unwitnessed, unheard.and(unheard.max(last_life))),
            (Trigger::KubeletSilence, unheard.and(unheard.max(renewed))),
            (Trigger::StorageLoss, cut_off),
        ]
    };
    let suspicion = |(trigger, since): (Trigger, Option<Moment>)| {
        Some(Suspicion { trigger, since: since?, delay: delay_of(trigger, policy)? })
    };
    starts.into_iter().filter_map(suspicion).collect()
}

/// Holds the roll calls that are due, and returns the first verdict that one of them gives.
pub fn confirm<'a>(
    cluster: &Cluster<'a>,
    pass: &mut Pass,
    node: &Node,
    suspicions: &[Suspicion],
) -> Option<Verdict<'a>> {
    let each = suspicions.iter().filter_map(|suspicion| match suspicion.trigger {
        Trigger::Silence | Trigger::Unwitnessed => silence::confirm(cluster, pass, node, suspicion),
        Trigger::KubeletSilence => kubelet_silence::confirm(cluster, pass, node, suspicion),
        Trigger::StorageLoss => storage_loss::confirm(cluster, pass, node, suspicion),
        _ => declared(cluster, pass, node, suspicion),
    });
    each.collect::<Vec<_>>().into_iter().next()
}

/// Someone has deleted or tainted the Node. All there is to confirm is that the cache is right.
fn declared<'a>(
    cluster: &Cluster<'a>,
    pass: &mut Pass,
    node: &Node,
    suspicion: &Suspicion,
) -> Option<Verdict<'a>> {
    let now = pass.now.moment;
    let is_read = pass.has_read_node(&node.name, suspicion.since.max(now - LEASE_WINDOW));
    is_read.then(|| Verdict {
        since: now - LEASE_WINDOW,
        ..suspicion.verdict(cluster, now, node, 0, Vec::new())
    })
}

impl Suspicion {
    fn verdict<'a>(
        &self,
        cluster: &Cluster<'a>,
        now: Moment,
        node: &Node,
        roll_call: i64,
        confirmed_by: Vec<String>,
    ) -> Verdict<'a> {
        let witnesses = if roll_call > 0 { cluster.witnesses_of(&node.name) } else { vec![] };
        Verdict {
            trigger: self.trigger,
            evidence: Evidence {
                roll_call,
                lease_renew_time: lease_renew_time(cluster, &node.name),
                confirmed_by,
                silent_for_ms: now.since(self.since).as_millis() as u64,
            },
            since: self.since,
            alive: shown_alive(cluster, &witnesses, roll_call),
        }
    }
}

/// If they are not, the trouble is more likely the control plane's than this node's.
fn most_leases_are_renewed(cluster: &Cluster, suspect: &str, now: Moment) -> bool {
    let others = || cluster.snapshot.nodes.values().filter(|node| node.name != suspect);
    let leases = others().filter_map(|node| cluster.snapshot.leases.get(&node.name));
    2 * leases.filter(|lease| lease.renewed_after(now - LEASE_WINDOW)).count() > others().count()
}

/// The witnesses that have answered, and the nodes that more than one of them has reached.
fn shown_alive<'a>(cluster: &Cluster<'a>, witnesses: &[&'a str], number: i64) -> BTreeSet<&'a str> {
    let reports = witnesses.iter().filter_map(|it| Some((*it, cluster.answer(it, number)?)));
    let named = reports.clone().flat_map(|(_, report)| &report.peers).map(|it| it.name.as_str());
    let reached = named.filter(|it| reached_by(cluster, it, number).count() >= CORROBORATED);
    reached.chain(reports.map(|(witness, _)| witness)).collect()
}

/// Those of the node's witnesses that have reached it since that roll call.
fn reached_by<'c, 'a>(
    cluster: &'c Cluster<'a>,
    node: &'c str,
    number: i64,
) -> impl Iterator<Item = &'a str> + 'c {
    let reaching = witness::testimonies(cluster, node).filter(move |(witness, said)| {
        said.state == PeerState::Alive && cluster.answers(witness, said.roll_call, number)
    });
    reaching.map(|(witness, _)| witness)
}

pub fn lease_renew_time(cluster: &Cluster, node: &str) -> Option<MicroTime> {
    cluster.snapshot.leases.get(node)?.renew_time.map(MicroTime)
}

fn answer(cluster: &Cluster, node: &str, number: i64) -> Option<SignOfLife> {
    if cluster.answer(node, number).is_some() {
        return Some(SignOfLife::Answered);
    }
    reached_by(cluster, node, number).next().map(|witness| SignOfLife::Reached(witness.to_owned()))
}

/// What calls this failover off, if anything has since its verdict. It needs no memory, so it
/// survives a restart of the fencer.
pub fn sign_of_life(cluster: &Cluster, failover: &Failover) -> Option<SignOfLife> {
    let (node, evidence) = (failover.spec.node_name.as_str(), failover.spec.evidence.as_ref()?);
    let renewed = (lease_renew_time(cluster, node) > evidence.lease_renew_time)
        .then_some(SignOfLife::LeaseRenewed);
    match failover.spec.trigger {
        Trigger::Silence | Trigger::Unwitnessed => {
            let answer = answer(cluster, node, evidence.roll_call);
            // The node's own word comes first, as it counts for more than a witness's.
            match answer {
                Some(SignOfLife::Reached(_)) => renewed.or(answer),
                _ => answer.or(renewed),
            }
        }
        Trigger::KubeletSilence => renewed,
        Trigger::StorageLoss => {
            cluster.answer(node, evidence.roll_call)?;
            let lost = storage_path::lost_by(cluster, cluster.snapshot.nodes.get(node)?);
            lost.is_none().then_some(SignOfLife::PathReturned)
        }
        Trigger::Manual | Trigger::Adopted | Trigger::NodeDeleted | Trigger::OutOfService => None,
    }
}

/// The same, unless it rests on the word of one other node. A rollback lifts the fence and restarts
/// the node's pods, whose replacements could then write beside those of a node that is still cut off.
pub fn sure_sign_of_life(cluster: &Cluster, failover: &Failover) -> Option<SignOfLife> {
    let (node, evidence) = (failover.spec.node_name.as_str(), failover.spec.evidence.as_ref()?);
    sign_of_life(cluster, failover).filter(|life| match life {
        SignOfLife::Answered | SignOfLife::LeaseRenewed => true,
        SignOfLife::Reached(_) => {
            reached_by(cluster, node, evidence.roll_call).count() >= CORROBORATED
        }
        SignOfLife::PathReturned => {
            cluster.node(node).is_some_and(|node| !storage_path::may_have_lost_one(cluster, node))
        }
    })
}
