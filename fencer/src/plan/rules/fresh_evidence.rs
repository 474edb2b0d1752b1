//! P6: our own trouble is no evidence.
//!
//! What is in the caches may be stale, so it only raises a [`Suspicion`]. A [`Verdict`] takes
//! answers to a roll call that began afterwards, or a read past the cache. A witness that does not
//! answer confirms nothing. There are four ways to one, and each trigger uses one of them.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use picket_api::Failover;
use picket_api::failover::{Evidence, Trigger};
use picket_api::node_health::{PeerReport, PeerState};

use crate::plan::facts::{Backend, CORROBORATED, Facts, Topic, WITNESSES, majority};
use crate::plan::timing::{NODE_READ_LIFETIME, Renewal, TIME_FOR_HANDSHAKES, VERDICT_LIFETIME};
use crate::snapshot::Node;
use crate::time::Moment;

/// A trigger whose clock is running.
#[derive(Clone, Copy)]
pub struct Suspicion {
    pub trigger: Trigger,
    pub since: Moment,
    pub delay: Duration,
}

/// This node is lost, by this trigger.
pub struct Verdict<'a> {
    trigger: Trigger,
    evidence: Evidence,
    since: Moment,
    alive: BTreeSet<&'a str>,
}

impl<'a> Verdict<'a> {
    fn new(
        facts: &Facts<'a>,
        node: &Node,
        suspicion: Suspicion,
        roll_call: i64,
        confirmed_by: Vec<String>,
    ) -> Self {
        let Suspicion { trigger, since, .. } = suspicion;
        let witnesses = if roll_call > 0 { facts.witnesses_of(&node.name) } else { vec![] };
        let evidence = Evidence {
            roll_call,
            lease_renew_time: lease_renew_time(facts, &node.name),
            confirmed_by,
            silent_for_ms: facts.now.moment.since(since).as_millis() as u64,
        };
        Self { trigger, evidence, since, alive: shown_alive(facts, &witnesses, roll_call) }
    }

    pub fn trigger(&self) -> Trigger {
        self.trigger
    }

    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    /// Another node's life counts towards the quorum only from then on.
    pub fn since(&self) -> Moment {
        self.since
    }

    /// The other nodes that the roll call showed to be alive.
    pub fn alive(&self) -> impl Iterator<Item = &'a str> {
        self.alive.iter().copied()
    }
}

/// The node has had `time_to_answer` to answer a roll call, no witness has reached it since, and
/// a read after that shows no new renewal of its Lease. The witnesses that confirm the whole silence
/// are in the evidence, for the trigger to count.
pub fn no_sign_of_life<'a>(
    facts: &Facts<'a>,
    node: &Node,
    suspicion: Suspicion,
    time_to_answer: Duration,
) -> Option<Verdict<'a>> {
    let (name, Suspicion { trigger, since, delay }) = (node.name.as_str(), suspicion);
    if !facts.reached(since + delay - time_to_answer) || !facts.may_be_called(name) {
        return None;
    }
    let (witnesses, lifetime) = (facts.witnesses_of(name), time_to_answer + VERDICT_LIFETIME);
    let number = facts.roll_call(name, Topic::Suspected(trigger), &witnesses, lifetime);
    if answer(facts, name, number).is_some() {
        facts.restart(name, Topic::SignOfLife);
        return None;
    }
    let mut time_is_up = facts.delivered(name, number)? + time_to_answer;
    // A delay that is meant to span a renewal must not end just before one, however seldom this
    // kubelet renews. And a lone witness may be lying, so the kubelet has to miss its turn too.
    let renewal = facts.renewal(name);
    let spans_renewal = delay >= renewal.min(Renewal::DEFAULT).period();
    let lease = facts.snapshot.leases.get(name);
    if let Some(lease) = lease.filter(|_| spans_renewal || witnesses.len() < CORROBORATED) {
        time_is_up = time_is_up.max(lease.unchanged_since + renewal.overdue());
    }
    if !facts.reached(time_is_up) || !facts.has_read_lease(name, time_is_up) {
        return None;
    }
    let confirming = facts.witness_reports(name).filter(|(witness, said)| {
        let long_enough = Duration::from_millis(said.silent_for_ms.unwrap_or(0)) >= delay;
        is_fresh(facts, witness, said, number) && said.state == PeerState::Silent && long_enough
    });
    let confirmed_by = confirming.map(|(witness, _)| witness.to_owned()).collect();
    Some(Verdict::new(facts, node, suspicion, number, confirmed_by))
}

/// The guard `fresh-witness`.
fn is_fresh(facts: &Facts, witness: &str, said: &PeerReport, roll_call: i64) -> bool {
    facts.answers(witness, said.roll_call, roll_call)
}

/// The host shows life in a roll call, while reads made since show that its kubelet does not.
pub fn only_the_host_answers<'a>(
    facts: &Facts<'a>,
    node: &Node,
    suspicion: Suspicion,
) -> Option<Verdict<'a>> {
    let (name, topic) = (node.name.as_str(), Topic::Suspected(suspicion.trigger));
    let missed = facts
        .snapshot
        .leases
        .get(name)
        .map(|it| it.unchanged_since + facts.renewal(name).overdue());
    facts
        .reached(missed.unwrap_or(suspicion.since).max(suspicion.since + suspicion.delay))
        .then_some(())?;
    facts.may_be_called(name).then_some(())?;
    let number = facts.roll_call(name, topic, &facts.witnesses_of(name), VERDICT_LIFETIME);
    let asked = facts.delivered(name, number)?;
    let is_read = facts.has_read_lease(name, asked) & facts.has_read_node(name, asked);
    (is_read && answer(facts, name, number).is_some())
        .then(|| Verdict::new(facts, node, suspicion, number, Vec::new()))
}

/// In one roll call the node reaches no monitor and others do. Their earlier reports may be from
/// before Ceph itself failed.
pub fn alone_without_ceph<'a>(
    facts: &Facts<'a>,
    node: &Node,
    suspicion: Suspicion,
    backend: &Backend,
) -> Option<Verdict<'a>> {
    facts.reached(suspicion.since + suspicion.delay).then_some(())?;
    facts.may_be_called(&node.name).then_some(())?;
    let others: Vec<_> = facts.reaching(backend).take(WITNESSES).collect();
    let (topic, lifetime) =
        (Topic::Suspected(suspicion.trigger), TIME_FOR_HANDSHAKES + VERDICT_LIFETIME);
    let number = facts.roll_call(&node.name, topic, &others, lifetime);
    let reaches = |node| facts.reaches(node, &backend.name, number);
    let confirming = others.iter().filter(|other| reaches(other) == Some(true));
    let confirmed_by: Vec<_> = confirming.map(ToString::to_string).collect();
    let needed = majority(others.len()).max(CORROBORATED);
    (reaches(&node.name) == Some(false) && confirmed_by.len() >= needed)
        .then(|| Verdict::new(facts, node, suspicion, number, confirmed_by))
}

/// Someone has deleted or tainted the Node, or asked for its remediation. All there is to confirm is that the cache is right.
pub fn declared<'a>(facts: &Facts<'a>, node: &Node, suspicion: Suspicion) -> Option<Verdict<'a>> {
    let now = facts.now.moment;
    let is_read = facts.has_read_node(&node.name, suspicion.since.max(now - NODE_READ_LIFETIME));
    let verdict = || Verdict::new(facts, node, suspicion, 0, Vec::new());
    // Nothing says when the node was lost. Where a person has acted, any recent life of another
    // counts. NodeHealthCheck may be on the minority side too, so there only life since its request.
    let since = if suspicion.trigger == Trigger::Remediation {
        suspicion.since
    } else {
        now - Duration::MAX
    };
    is_read.then(|| Verdict { since, ..verdict() })
}

/// If they are not, the trouble is more likely the control plane's than this node's.
pub fn most_leases_are_renewed(facts: &Facts, suspect: &Node) -> bool {
    let others = facts.snapshot.nodes.values().len().saturating_sub(1);
    let own = usize::from(facts.recent_renewal(suspect).is_some());
    2 * facts.renewing_nodes().saturating_sub(own) > others
}

/// The guard `in-touch`: whether the node has reached the API server in the last few seconds, so
/// that its kubelet will stop a pod that is deleted gracefully.
pub fn is_in_touch(facts: &Facts, node: &Node) -> bool {
    let number = facts.roll_call(&node.name, Topic::Restarting, &[], VERDICT_LIFETIME);
    let has_renewed = facts.recent_renewal(node) > Some(facts.now.moment - VERDICT_LIFETIME);
    (facts.answer(&node.name, number).is_some() || has_renewed) && !facts.is_doubted(node)
}

/// The witnesses that have answered, and the nodes that more than one of them has reached.
fn shown_alive<'a>(facts: &Facts<'a>, witnesses: &[&'a str], number: i64) -> BTreeSet<&'a str> {
    let reports = witnesses.iter().filter_map(|it| Some((*it, facts.answer(it, number)?)));
    let named = reports.clone().flat_map(|(_, report)| &report.peers).map(|it| it.name.as_str());
    let reached = named.filter(|it| facts.reached_by(it, number).count() >= CORROBORATED);
    reached.chain(reports.map(|(witness, _)| witness)).collect()
}

pub fn lease_renew_time(facts: &Facts, node: &str) -> Option<MicroTime> {
    facts.snapshot.leases.get(node)?.renew_time.map(MicroTime)
}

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

/// The guard `sign-of-life`.
fn has_answered(facts: &Facts, node: &str, roll_call: i64) -> bool {
    facts.answer(node, roll_call).is_some()
}

fn answer(facts: &Facts, node: &str, number: i64) -> Option<SignOfLife> {
    if has_answered(facts, node, number) {
        return Some(SignOfLife::Answered);
    }
    facts.reached_by(node, number).next().map(|witness| SignOfLife::Reached(witness.to_owned()))
}

/// What calls this failover off, if anything has since its verdict. It needs no memory, so it
/// survives a restart of the fencer.
pub fn sign_of_life(facts: &Facts, failover: &Failover) -> Option<SignOfLife> {
    let (node, evidence) = (failover.spec.node_name.as_str(), failover.spec.evidence.as_ref()?);
    let renewed = (lease_renew_time(facts, node) > evidence.lease_renew_time)
        .then_some(SignOfLife::LeaseRenewed);
    match failover.spec.trigger {
        Trigger::Silence | Trigger::Unwitnessed => {
            // The node's own word comes first, as it counts for more than a witness's.
            match answer(facts, node, evidence.roll_call) {
                reached @ Some(SignOfLife::Reached(_)) => renewed.or(reached),
                answer => answer.or(renewed),
            }
        }
        Trigger::KubeletSilence => renewed,
        Trigger::StorageLoss => {
            facts.answer(node, evidence.roll_call)?;
            let lost = facts.lost_backend(facts.snapshot.nodes.get(node)?);
            lost.is_none().then_some(SignOfLife::PathReturned)
        }
        Trigger::Manual
        | Trigger::Adopted
        | Trigger::NodeDeleted
        | Trigger::OutOfService
        | Trigger::Remediation => None,
    }
}

/// The same, unless it rests on the word of one other node. A rollback lifts the fence and restarts
/// the node's pods, whose replacements could then write beside those of a node that is still cut off.
pub fn sure_sign_of_life(facts: &Facts, failover: &Failover) -> Option<SignOfLife> {
    let (node, evidence) = (failover.spec.node_name.as_str(), failover.spec.evidence.as_ref()?);
    sign_of_life(facts, failover).filter(|life| match life {
        SignOfLife::Answered | SignOfLife::LeaseRenewed => true,
        SignOfLife::Reached(_) => {
            facts.reached_by(node, evidence.roll_call).count() >= CORROBORATED
        }
        SignOfLife::PathReturned => {
            facts.node(node).is_some_and(|node| !facts.may_have_lost_a_backend(node))
        }
    })
}
