//! P5: no automatic failover starts during a pause, beyond the budget, in the first minutes of a
//! storm, or from the minority side.
//!
//! The slots of the budget are in the policy's status. A failover is admitted only once its slot is
//! stored there, so of two fencers only one can take the last.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{FailoverStatus, Phase, Trigger};
use picket_api::failover_policy::{Mode, PAUSED_UNTIL, Slot};

use super::fresh_evidence::Verdict;
use super::quorum_sample;
use crate::plan::facts::{Facts, Policy, Topic};
use crate::plan::timing::SLOT_WITHOUT_FAILOVER;
use crate::snapshot::Node;

/// Two nodes can fail together. More are likelier to be a switch.
pub(super) const MOST_WITHOUT_STORM: usize = 2;

/// This failover may leave `Pending`.
pub struct Admitted(());

impl Admitted {
    /// A person has asked for it, with a `Failover` or with a taint, so no limit holds it.
    pub fn on_request(failover: &Failover, verdict: Option<&Verdict>) -> Option<Self> {
        let is_declared = verdict.is_some_and(|verdict| verdict.trigger().skips_limits());
        (failover.spec.trigger == Trigger::Manual || is_declared).then_some(Self(()))
    }
}

#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum Limit {
    #[error(
        "{by} pauses failovers until {until}; end that with `kubectl picket resume`, or if this node is down, create a Failover for it by hand"
    )]
    Paused { by: String, until: Timestamp },
    #[error(
        "the Node's {PAUSED_UNTIL} is {0:?}, not a time such as 2030-01-31T18:00:00Z, so the node stays paused; correct or remove it"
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

pub enum Hold {
    Limit(Limit),
    /// The budget or the quorum: many nodes are in trouble, and the last to return get more time.
    Widespread {
        limit: Limit,
        starts_storm: bool,
    },
    StormStarts(Duration),
    RollCall,
    /// For pod lists, which is a matter of milliseconds.
    Read,
    /// For this to be stored.
    Slot(Claim),
}

/// A slot that is asked for, with the name of its policy.
pub type Claim = (String, Slot);

/// The nodes that could be failed over soon, held against the budget.
pub struct Suspects {
    count: usize,
    budget: Result<(), Limit>,
    /// The same, if all the lost nodes whose pods are not listed turn out to have movable ones.
    most: usize,
    fit_for_certain: bool,
}

impl Suspects {
    pub fn new(
        facts: &Facts,
        policy: &Policy,
        listed: BTreeSet<String>,
        mut unlisted: BTreeSet<String>,
    ) -> Self {
        let (count, of_listed) = (listed.len(), budget(facts, policy, &listed));
        unlisted.extend(listed);
        let fit_for_certain = unlisted.len() == count || budget(facts, policy, &unlisted).is_ok();
        Self { count, budget: of_listed, most: unlisted.len(), fit_for_certain }
    }
}

/// The verdict has to hold now: the one that opened the failover may be days old. It is asked for
/// only when no limit holds, as each takes a roll call.
pub fn admit<'v>(
    facts: &Facts,
    (failover, status): (&Failover, &FailoverStatus),
    (node, policy): (&Node, &Policy),
    suspects: &Suspects,
    verdict: impl FnOnce() -> Option<Verdict<'v>>,
) -> Result<Admitted, Hold> {
    let (key, storm_wait) = (failover.uid().unwrap_or_default(), policy.object.spec.storm_wait());
    // The status keeps these two across a restart of the fencer, which starts their waits again.
    let in_storm = status.storm && !facts.has_lasted(&key, Topic::Storm, storm_wait);
    let last_held = status.held_by_limit.then(|| facts.since(&key, Topic::Held));
    let widespread = |limit, starts_storm| {
        facts.restart(&key, Topic::Held);
        Hold::Widespread { limit, starts_storm }
    };

    pause(facts, policy, node).map_err(Hold::Limit)?;
    let starts_storm = suspects.count > MOST_WITHOUT_STORM && !status.storm;
    suspects.budget.clone().map_err(|limit| widespread(limit, starts_storm))?;
    if starts_storm {
        return Err(Hold::StormStarts(storm_wait));
    } else if in_storm {
        return Err(Hold::Limit(Limit::Storm(storm_wait)));
    }
    let verdict = verdict();
    // Until its next roll call shows a quorum, it has to count as held for want of one.
    if facts.is_queued(&node.name) && failover.waiting().is_some_and(|it| it.reason == "Minority") {
        facts.restart(&key, Topic::Held);
    }
    // Among hundreds of lists one is always late, so it is waited for only if it could matter.
    if !suspects.fit_for_certain || (suspects.most > MOST_WITHOUT_STORM && !status.storm) {
        return Err(Hold::Read);
    }
    let verdict = verdict.ok_or(Hold::RollCall)?;
    if let Err(limit) = quorum(facts, policy, &verdict) {
        let due = verdict.since() + facts.headcount(policy).slowest.quorum_due();
        if facts.reached(due) {
            return Err(widespread(limit, false));
        }
        quorum_sample::is_enough(facts, policy, node, verdict.since())
            .ok_or(Hold::RollCall)?
            .then_some(())
            .ok_or(Hold::Limit(limit))?;
    }
    // The nodes behind one switch do not all come back in the same moment.
    let its_turn = facts.renewal(&node.name).overdue();
    if last_held.is_some_and(|held| !facts.reached(held + its_turn)) {
        return Err(Hold::Limit(Limit::Stragglers(its_turn)));
    }
    if policy.object.spec.mode == Mode::Enforce && !has_slot(policy, failover) {
        return Err(Hold::Slot((policy.name.clone(), slot_of(failover))));
    }
    Ok(Admitted(()))
}

/// The only use of the wall clock in a decision: a pause is given as a time of day.
pub fn pause(facts: &Facts, policy: &Policy, node: &Node) -> Result<(), Limit> {
    let of_policy = policy.object.spec.paused_until.as_ref().map(|until| until.0);
    for (until, kind, name) in
        [(pause_of(node)?, "Node", &node.name), (of_policy, "FailoverPolicy", &policy.name)]
    {
        if let Some(until) = until.filter(|until| !facts.reached_by_wall(*until)) {
            return Err(Limit::Paused { by: format!("{kind} {name}"), until });
        }
    }
    Ok(())
}

pub fn pause_of(node: &Node) -> Result<Option<Timestamp>, Limit> {
    let parse = |text: &String| text.trim().parse().map_err(|_| Limit::InvalidPause(text.clone()));
    node.paused_until.as_ref().map(parse).transpose()
}

/// The guard `budget`. With more suspects than room, all are held: nothing says which to believe.
/// A node that is claiming a slot in this pass is among the suspects.
pub fn budget(facts: &Facts, policy: &Policy, suspects: &BTreeSet<String>) -> Result<(), Limit> {
    let slots = slots_in_use(facts, policy, &[]).slots;
    let fenced: BTreeSet<_> =
        slots.iter().map(|slot| &slot.node).filter(|node| !suspects.contains(*node)).collect();
    let deleted = facts.deleted_of(policy).filter(|node| suspects.contains(&node.name));
    let limit = policy.object.spec.max_fenced(facts.headcount(policy).governed + deleted.count());
    if fenced.len() + suspects.len() > limit {
        Err(Limit::TooManyFenced { limit, fenced: fenced.len(), suspects: suspects.len() })
    } else {
        Ok(())
    }
}

/// The guard `quorum`. Life from before the loss proves nothing: that node may have gone with the
/// suspect.
fn quorum(facts: &Facts, policy: &Policy, verdict: &Verdict) -> Result<(), Limit> {
    let (count, since) = (facts.headcount(policy), verdict.since());
    let only_reached =
        verdict.alive().filter_map(|name| facts.snapshot.nodes.get(name)).filter(|it| {
            (count.takes_all() || facts.governs(policy, it))
                && facts.recent_renewal(it) <= Some(since)
        });
    let (nodes, alive) = (count.voters, count.renewed_after(since) + only_reached.count());
    if 2 * alive < nodes { Err(Limit::Minority { nodes }) } else { Ok(()) }
}

#[derive(Default)]
pub struct InUse {
    pub slots: Vec<Slot>,
    /// The failovers whose slots are left out because the cache does not have them.
    pub deleted: Vec<String>,
}

fn slot_of(failover: &Failover) -> Slot {
    Slot { node: failover.spec.node_name.clone(), failover: failover.name_any() }
}

fn stored<'a>(policy: &Policy<'a>) -> &'a [Slot] {
    policy.object.status.as_ref().map_or(&[], |status| &status.slots)
}

/// The guard `slot`.
fn has_slot(policy: &Policy, failover: &Failover) -> bool {
    stored(policy).contains(&slot_of(failover))
}

/// Neither of these is ever undone, so a stale cache can only keep a slot too long.
fn needs_slot(failover: &Failover) -> bool {
    !failover.phase().is_finished()
        && failover.status.as_ref().is_none_or(|status| !status.slot_freed)
}

pub fn slots_in_use(facts: &Facts, policy: &Policy, claims: &[Claim]) -> InUse {
    let mut in_use = InUse::default();
    for slot in stored(policy) {
        match facts.snapshot.failovers.get(&slot.failover) {
            Some(failover) if !needs_slot(failover) => {}
            None if facts.has_lasted(
                &slot.failover,
                Topic::SlotOrphaned,
                SLOT_WITHOUT_FAILOVER,
            ) && facts.fences_for(&slot.node).next().is_none() =>
            {
                in_use.deleted.push(slot.failover.clone());
            }
            None if facts
                .failover_of(&slot.node)
                .is_some_and(|it| it.phase() != Phase::Pending) =>
            {
                in_use.deleted.push(slot.failover.clone());
            }
            _ => in_use.slots.push(slot.clone()),
        }
    }
    // A manual or an adopted failover asks for no slot, but takes one.
    let governs = |failover: &Failover| {
        let node = facts.node(&failover.spec.node_name);
        node.and_then(|node| facts.policy_of(node)).is_some_and(|its| its.name == policy.name)
    };
    let begun = facts.leading_failovers().filter(|failover| {
        failover.phase() != Phase::Pending && needs_slot(failover) && governs(failover)
    });
    let claims = claims.iter().filter(|(name, _)| *name == policy.name);
    let mut taken: BTreeSet<_> =
        in_use.slots.iter().map(|it| (it.node.clone(), it.failover.clone())).collect();
    let wanted = begun.map(slot_of).chain(claims.map(|(_, slot)| slot.clone()));
    in_use.slots.extend(wanted.filter(|it| taken.insert((it.node.clone(), it.failover.clone()))));
    in_use
}
