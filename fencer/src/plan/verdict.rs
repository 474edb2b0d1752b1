//! Decides that a node is lost. Cached reports raise a suspicion; only a roll call confirms it.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use picket_api::failover::{Evidence, Trigger};
use picket_api::failover_policy::FailoverPolicySpec;
use picket_api::node_health::{PROBE_WINDOW, PeerState};

use super::cluster::Cluster;
use super::pass::{Pass, Topic};
use super::{Action, witness};
use crate::snapshot::Node;
use crate::time::Moment;

/// Kubelets renew their Leases every 10 s, so one that is alive has done so within this time.
pub const LEASE_WINDOW: Duration = Duration::from_secs(20);
const RENEWAL_PERIOD: Duration = Duration::from_secs(10);
/// Kubelets add up to 4% of jitter to that, and the write takes a moment.
const RENEWAL_OVERDUE: Duration = Duration::from_secs(11);
/// The suspect's time to answer. It is the last second of the silence, so it costs nothing.
const FAIR_TIME: Duration = PROBE_WINDOW;
/// With no witness to agree, a slow answer is the only thing that could save the node.
const FAIR_TIME_UNWITNESSED: Duration = Duration::from_secs(5);
/// How long after the fair time the answers still count as fresh.
const VERDICT_LIFETIME: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum SignOfLife {
    #[error("the node answered a roll call")]
    Answered,
    #[error("witness {0} reached the node")]
    Reached(String),
    #[error("the node's kubelet renewed its Lease")]
    LeaseRenewed,
}

/// A trigger whose clock is running.
pub struct Suspicion {
    trigger: Trigger,
    since: Moment,
    delay: Duration,
}

pub struct Verdict<'a> {
    pub trigger: Trigger,
    pub evidence: Evidence,
    /// When the node's last sign of life was.
    pub since: Moment,
    /// The nodes that the roll call showed to be alive.
    pub alive: BTreeSet<&'a str>,
}

pub fn suspicions(
    cluster: &Cluster,
    pass: &mut Pass,
    node: &Node,
    policy: &FailoverPolicySpec,
) -> Vec<Suspicion> {
    let silent = silent_since(cluster, pass, node).zip(policy.silence());
    let unheard = node
        .ready
        .is_none()
        .then(|| pass.since(&node.name, Topic::ReadyUnknown))
        .zip(policy.unwitnessed());
    if silent.is_none() && unheard.is_none() {
        return Vec::new();
    }
    // A Lease that this fencer has only just listed may have been renewed a moment before.
    let lease = cluster.snapshot.leases.get(&node.name).map(|lease| lease.unchanged_since);
    let last_life = lease.max(pass.recall(&node.name, Topic::SignOfLife));
    let suspicion = |(trigger, running): (Trigger, Option<(Moment, Duration)>)| {
        running.map(|(since, delay)| Suspicion {
            trigger,
            since: last_life.map_or(since, |life| life.max(since)),
            delay,
        })
    };
    [(Trigger::Silence, silent), (Trigger::Unwitnessed, unheard)]
        .into_iter()
        .filter_map(suspicion)
        .collect()
}

/// Since when a majority of the witnesses have, at the least, found the node silent.
fn silent_since(cluster: &Cluster, pass: &mut Pass, node: &Node) -> Option<Moment> {
    let mut starts = Vec::new();
    for (witness, said) in witness::testimonies(cluster, &node.name)
        .filter(|(_, said)| said.state == PeerState::Silent)
    {
        let start = pass.now.moment - Duration::from_millis(said.silent_for_ms.unwrap_or(0));
        starts.push(pass.earliest(
            &node.name,
            Topic::SilentTo { witness: witness.to_owned() },
            start,
        ));
    }
    starts.sort();
    starts.get(witness::majority(cluster.witnesses_of(&node.name).len()) - 1).copied()
}

/// Holds the roll calls that are due, and returns the first verdict that one of them gives.
pub fn confirm<'a>(
    cluster: &Cluster<'a>,
    pass: &mut Pass,
    node: &Node,
    suspicions: &[Suspicion],
) -> Option<Verdict<'a>> {
    let verdicts: Vec<_> = suspicions
        .iter()
        .filter_map(|suspicion| roll_call(cluster, pass, node, suspicion))
        .collect();
    verdicts.into_iter().next()
}

fn roll_call<'a>(
    cluster: &Cluster<'a>,
    pass: &mut Pass,
    node: &Node,
    suspicion: &Suspicion,
) -> Option<Verdict<'a>> {
    let (name, &Suspicion { trigger, since, delay }) = (node.name.as_str(), suspicion);
    let (topic, fair_time) = if trigger == Trigger::Silence {
        (Topic::Silence, FAIR_TIME)
    } else {
        (Topic::Unwitnessed, FAIR_TIME_UNWITNESSED)
    };
    if !pass.reached(since + delay - fair_time) {
        return None;
    }
    let witnesses = cluster.witnesses_of(name);
    let number = pass.roll_call(name, topic, witnesses, fair_time + VERDICT_LIFETIME);
    if answer(cluster, name, number).is_some() {
        pass.remember(name, Topic::SignOfLife, pass.now.moment);
        return None;
    }
    // The fair time starts once the number is in the API, however long writing it took.
    cluster.snapshot.healths.get(name).filter(|health| health.spec.roll_call >= number)?;
    let fair_time_over = pass.since(name, Topic::Summoned(number)) + fair_time;
    // A delay that is meant to span a renewal must not end just before one.
    let lease = cluster.snapshot.leases.get(name).filter(|_| delay >= RENEWAL_PERIOD);
    let time_is_up = lease.map_or(fair_time_over, |lease| {
        fair_time_over.max(lease.unchanged_since + RENEWAL_OVERDUE)
    });
    if !pass.reached(time_is_up) {
        return None;
    }
    if cluster.snapshot.lease_reads.get(name).is_none_or(|read| *read < time_is_up) {
        pass.act(Action::ReadLease { node: name.to_owned() });
        return None;
    }

    let confirming = witness::testimonies(cluster, name).filter(|(_, said)| {
        let long_enough = Duration::from_millis(said.silent_for_ms.unwrap_or(0)) >= delay;
        said.roll_call >= number && said.state == PeerState::Silent && long_enough
    });
    let confirmed_by: Vec<_> = confirming.map(|(witness, _)| witness.to_owned()).collect();
    let confirmed = match trigger {
        Trigger::Silence => confirmed_by.len() >= witness::majority(witnesses.len()),
        _ => most_leases_are_renewed(cluster, name, pass.now.moment),
    };
    confirmed.then(|| Verdict {
        trigger,
        evidence: Evidence {
            roll_call: number,
            lease_renew_time: lease_renew_time(cluster, name),
            confirmed_by,
            silent_for_ms: pass.now.moment.since(since).as_millis() as u64,
        },
        since,
        alive: shown_alive(cluster, witnesses, number),
    })
}

/// If they are not, the trouble is more likely the control plane's than this node's.
fn most_leases_are_renewed(cluster: &Cluster, suspect: &str, now: Moment) -> bool {
    let others = || cluster.snapshot.nodes.values().filter(|node| node.name != suspect);
    let leases = others().filter_map(|node| cluster.snapshot.leases.get(&node.name));
    2 * leases.filter(|lease| lease.renewed_after(now - LEASE_WINDOW)).count() > others().count()
}

fn shown_alive<'a>(cluster: &Cluster<'a>, witnesses: &[&'a str], number: i64) -> BTreeSet<&'a str> {
    let mut alive = BTreeSet::new();
    for witness in witnesses {
        let Some(report) = cluster.report(witness).filter(|report| report.roll_call >= number)
        else {
            continue;
        };
        let reached = report
            .peers
            .iter()
            .filter(|peer| peer.roll_call >= number && peer.state == PeerState::Alive);
        alive.extend(reached.map(|peer| peer.name.as_str()).chain([*witness]));
    }
    alive
}

pub fn lease_renew_time(cluster: &Cluster, node: &str) -> Option<MicroTime> {
    cluster.snapshot.leases.get(node)?.renew_time.map(MicroTime)
}

fn answer(cluster: &Cluster, node: &str, number: i64) -> Option<SignOfLife> {
    if cluster.report(node).is_some_and(|report| report.roll_call >= number) {
        return Some(SignOfLife::Answered);
    }
    let mut testimonies = witness::testimonies(cluster, node);
    let (witness, _) =
        testimonies.find(|(_, said)| said.roll_call >= number && said.state == PeerState::Alive)?;
    Some(SignOfLife::Reached(witness.to_owned()))
}

/// Any sign of life since the verdict. It needs no memory, so it survives a restart of the fencer.
pub fn sign_of_life(cluster: &Cluster, node: &str, evidence: &Evidence) -> Option<SignOfLife> {
    let renewed = lease_renew_time(cluster, node) > evidence.lease_renew_time;
    answer(cluster, node, evidence.roll_call).or(renewed.then_some(SignOfLife::LeaseRenewed))
}
