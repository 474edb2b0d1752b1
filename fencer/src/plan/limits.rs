//! What keeps automatic failovers from becoming a stampede (promise P5).

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use picket_api::failover::{Phase, Trigger};
use picket_api::failover_policy::PAUSED_UNTIL;

use super::cluster::Cluster;
use super::failover::{PODS_TO_WAIT, foresee};
use super::pass::{Pass, Topic};
use super::policy::Policy;
use super::reason::Reason;
use super::verdict::{self, LEASE_WINDOW, Verdict};
use super::{News, fenceable, slots};
use crate::snapshot::Node;
use crate::time::Moment;

/// Two nodes can fail together. More are likelier to be a switch.
pub const MOST_WITHOUT_STORM: usize = 2;

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum Limit {
    #[error(
        "{by} pauses failovers until {until}; to fence this node sooner, create a Failover for it by hand"
    )]
    Paused { by: String, until: Timestamp },
    #[error(
        "the Node's annotation {PAUSED_UNTIL} is {0:?}, not a time such as 2030-01-31T18:00:00Z, so the node stays paused; correct or remove it"
    )]
    InvalidPause(String),
    #[error(
        "at most {limit} of the policy's nodes may be fenced; {fenced} are, and {suspects} more are lost. If this one is really down, create a Failover for it by hand"
    )]
    TooManyFenced { limit: usize, fenced: usize, suspects: usize },
    #[error(
        "more than {MOST_WITHOUT_STORM} nodes were lost together, which is likelier to be the network; waiting {0:?} for them. If this one is really down, create a Failover for it by hand"
    )]
    Storm(Duration),
    #[error(
        "fewer than half of the policy's {nodes} nodes have shown life since this one was lost, so the fencer may be the one that is cut off"
    )]
    Minority { nodes: usize },
    #[error(
        "a limit has just stopped holding; waiting {0:?} in case this node is on its way back too"
    )]
    Stragglers(Duration),
}

/// The only use of the wall clock in a decision: a pause is given as a time of day.
pub fn pause(pass: &mut Pass, policy: &Policy, node: &Node) -> Result<(), Limit> {
    let of_policy = policy.object.spec.paused_until.as_ref().map(|until| until.0);
    for (until, kind, name) in
        [(pause_of(node)?, "Node", &node.name), (of_policy, "FailoverPolicy", &policy.name)]
    {
        if let Some(until) = until.filter(|until| !pass.reached_by_wall(*until)) {
            return Err(Limit::Paused { by: format!("{kind} {name}"), until });
        }
    }
    Ok(())
}

fn pause_of(node: &Node) -> Result<Option<Timestamp>, Limit> {
    let parse = |text: &String| text.trim().parse().map_err(|_| Limit::InvalidPause(text.clone()));
    node.paused_until.as_ref().map(parse).transpose()
}

/// The API server does not check an annotation, so a typo would show only when the node is lost.
pub fn announce_invalid_pauses(cluster: &Cluster, pass: &mut Pass) {
    for node in cluster.snapshot.nodes.values() {
        if let Err(invalid) = pause_of(node)
            && pass.is_due(&node.name, Topic::Announced(invalid.to_string()), News::LIFETIME)
        {
            pass.announce(News::about_node(node, true, invalid.finding()));
        }
    }
}

/// The policy's nodes that could be failed over soon, beside one with this trigger. Verdicts come
/// moments apart, so a node counts before it has one. `None` until their pods are listed.
pub fn suspects(
    cluster: &Cluster,
    pass: &mut Pass,
    policy: &Policy,
    trigger: Trigger,
) -> Option<Rc<BTreeSet<String>>> {
    let key = (policy.name.clone(), trigger);
    if let Some(known) = pass.suspects.get(&key) {
        return known.clone();
    }
    let mut suspects = BTreeSet::new();
    let mut is_complete = true;
    for node in cluster.nodes_of(policy).chain(cluster.deleted_of(policy)) {
        if !is_suspected(cluster, pass, policy, node, trigger)
            || pause(pass, policy, node).is_err()
            || fenceable::targets(cluster, node).is_err()
        {
            continue;
        }
        let pods = pass.pods(&node.name, PODS_TO_WAIT);
        is_complete &= pods.is_some();
        if foresee(cluster, node, pods.unwrap_or_default()).iter().any(|pod| pod.stays.is_none()) {
            suspects.insert(node.name.clone());
        }
    }
    let suspects = is_complete.then(|| Rc::new(suspects));
    pass.suspects.insert(key, suspects.clone());
    suspects
}

fn is_suspected(
    cluster: &Cluster,
    pass: &mut Pass,
    policy: &Policy,
    node: &Node,
    trigger: Trigger,
) -> bool {
    if let Some(failover) = cluster.failover_of(&node.name) {
        return failover.phase() == Phase::Pending;
    }
    let suspicions = verdict::suspicions(cluster, pass, node, &policy.object.spec);
    // A node behind a firewall is silent for ever, and must not hold up the others.
    let is_alike = trigger != Trigger::Silence && suspicions.iter().any(|it| it.trigger == trigger);
    is_alike
        || if node.is_deleted {
            !suspicions.is_empty()
        } else {
            verdict::is_doubted(cluster, pass, node)
        }
}

/// With more suspects than room, all are held: nothing says which of them to believe.
pub fn budget(
    cluster: &Cluster,
    pass: &mut Pass,
    policy: &Policy,
    suspects: &BTreeSet<String>,
) -> Result<(), Limit> {
    let slots = slots::in_use(cluster, pass, policy).slots;
    let fenced: BTreeSet<_> =
        slots.iter().map(|slot| &slot.node).filter(|node| !suspects.contains(*node)).collect();
    let deleted = cluster.deleted_of(policy).filter(|node| suspects.contains(&node.name));
    let limit = policy.object.spec.max_fenced(cluster.nodes_of(policy).chain(deleted).count());
    if fenced.len() + suspects.len() > limit {
        Err(Limit::TooManyFenced { limit, fenced: fenced.len(), suspects: suspects.len() })
    } else {
        Ok(())
    }
}

/// Life from before the loss proves nothing: that node may have gone with the suspect.
pub fn quorum(
    cluster: &Cluster,
    policy: &Policy,
    verdict: &Verdict,
    now: Moment,
) -> Result<(), Limit> {
    let since = verdict.since.max(now - LEASE_WINDOW);
    let is_alive = |node: &&&Node| {
        let lease = cluster.snapshot.leases.get(&node.name);
        verdict.alive.contains(node.name.as_str())
            || lease.is_some_and(|lease| lease.renewed_after(since))
    };
    let mut nodes: Vec<_> = cluster.nodes_of(policy).collect();
    // A policy's only node could never have a quorum of its own.
    if nodes.len() < 2 {
        nodes = cluster.snapshot.nodes.values().collect();
    }
    let (nodes, alive) = (nodes.len(), nodes.iter().filter(is_alive).count());
    if 2 * alive < nodes { Err(Limit::Minority { nodes }) } else { Ok(()) }
}
