//! The triggers `Silence` and `Unwitnessed`: nothing at all is heard from the node.

use std::time::Duration;

use picket_api::failover::Trigger;
use picket_api::node_health::{PROBE_WINDOW, PeerState};

use super::{
    RENEWAL_OVERDUE, Suspicion, VERDICT_LIFETIME, Verdict, answer, most_leases_are_renewed,
};
use crate::plan::cluster::Cluster;
use crate::plan::pass::{Pass, Topic};
use crate::plan::witness;
use crate::snapshot::Node;
use crate::time::Moment;

const RENEWAL_PERIOD: Duration = Duration::from_secs(10);
/// The suspect's time to answer. It is the last second of the silence, so it costs nothing.
const FAIR_TIME: Duration = PROBE_WINDOW;
/// With no witness to agree, a slow answer is the only thing that could save the node.
const FAIR_TIME_UNWITNESSED: Duration = Duration::from_secs(5);

/// Since when each witness that finds the node silent has done so, the earliest first.
fn silences(cluster: &Cluster, pass: &mut Pass, node: &Node) -> Vec<Moment> {
    let mut starts = Vec::new();
    for (witness, said) in witness::silent_to(cluster, &node.name) {
        let start = pass.now.moment - Duration::from_millis(said.silent_for_ms.unwrap_or(0));
        starts.push(pass.earliest(
            &node.name,
            Topic::SilentTo { witness: witness.to_owned() },
            start,
        ));
    }
    starts.sort();
    starts
}

/// Since when a majority of the witnesses have, at the least, found the node silent.
pub(super) fn silent_since(cluster: &Cluster, pass: &mut Pass, node: &Node) -> Option<Moment> {
    let starts = Some(silences(cluster, pass, node)).filter(|starts| !starts.is_empty())?;
    starts.get(witness::majority(cluster.witnesses_of(&node.name).len()) - 1).copied()
}

/// Whether the node may well be lost. One witness is enough, as the others may have gone with it.
pub fn is_doubted(cluster: &Cluster, pass: &mut Pass, node: &Node) -> bool {
    let lease = || cluster.snapshot.leases.get(&node.name);
    let is_silent = (silences(cluster, pass, node).last())
        .is_some_and(|start| lease().is_none_or(|lease| !lease.renewed_after(*start)));
    is_silent || (node.ready.is_none() && !witness::reaches(cluster, node))
}

pub(super) fn confirm<'a>(
    cluster: &Cluster<'a>,
    pass: &mut Pass,
    node: &Node,
    suspicion: &Suspicion,
) -> Option<Verdict<'a>> {
    let (name, &Suspicion { trigger, since, delay }) = (node.name.as_str(), suspicion);
    let fair_time = if trigger == Trigger::Silence { FAIR_TIME } else { FAIR_TIME_UNWITNESSED };
    if !pass.reached(since + delay - fair_time) {
        return None;
    }
    let witnesses = cluster.witnesses_of(name);
    let number =
        pass.roll_call(name, Topic::Suspected(trigger), &witnesses, fair_time + VERDICT_LIFETIME);
    if answer(cluster, name, number).is_some() {
        pass.remember(name, Topic::SignOfLife, pass.now.moment);
        return None;
    }
    let fair_time_over = pass.delivered(name, number)? + fair_time;
    // A delay that is meant to span a renewal must not end just before one. And a lone witness
    // may be lying, so the kubelet has to bear it out by missing its turn.
    let awaits_renewal = delay >= RENEWAL_PERIOD || witnesses.len() < witness::CORROBORATED;
    let lease = cluster.snapshot.leases.get(name).filter(|_| awaits_renewal);
    let time_is_up = lease.map_or(fair_time_over, |lease| {
        fair_time_over.max(lease.unchanged_since + RENEWAL_OVERDUE)
    });
    if !pass.reached(time_is_up) || !pass.has_read_lease(name, time_is_up) {
        return None;
    }

    let confirming = witness::testimonies(cluster, name).filter(|(witness, said)| {
        let is_fresh = cluster.answers(witness, said.roll_call, number);
        let long_enough = Duration::from_millis(said.silent_for_ms.unwrap_or(0)) >= delay;
        is_fresh && said.state == PeerState::Silent && long_enough
    });
    let confirmed_by: Vec<_> = confirming.map(|(witness, _)| witness.to_owned()).collect();
    let confirmed = match trigger {
        Trigger::Silence => confirmed_by.len() >= witness::majority(witnesses.len()),
        _ => most_leases_are_renewed(cluster, name, pass.now.moment),
    };
    confirmed.then(|| suspicion.verdict(cluster, pass.now.moment, node, number, confirmed_by))
}
