//! Lets an automatic failover leave `Pending`, or says which limit holds it.

use std::time::Duration;

use kube::ResourceExt;
use picket_api::failover::Finding;
use picket_api::failover_policy::Mode;

use super::step::Step;
use crate::plan::limits::{self, Limit, MOST_WITHOUT_STORM};
use crate::plan::pass::Topic;
use crate::plan::policy::Policy;
use crate::plan::reason::{Reason, finding};
use crate::plan::slots;
use crate::plan::verdict::{self, RENEWAL_OVERDUE, Suspicion};
use crate::snapshot::Node;

/// The nodes behind one switch do not all come back in the same moment.
const STRAGGLERS: Duration = RENEWAL_OVERDUE;
/// Until every live kubelet has had its turn to renew, a missing quorum is only unproven.
const QUORUM_DUE: Duration = Duration::from_secs(12);

pub enum Hold {
    Limit(Limit),
    /// The last limit that was found still stands, while a new roll call is under way.
    Still(Finding),
    RollCall,
    /// For a read or a write, which is a matter of milliseconds.
    Moment,
}

impl From<Limit> for Hold {
    fn from(limit: Limit) -> Self {
        Self::Limit(limit)
    }
}

impl Hold {
    pub fn show(self, step: &mut Step) {
        match self {
            Self::Limit(limit) => step.wait(limit.finding(), true),
            Self::Still(why) => step.wait(why, true),
            Self::RollCall => step.wait(
                finding(
                    "RollCall",
                    "waiting for a roll call to confirm that the node is still lost",
                ),
                false,
            ),
            Self::Moment => {}
        }
    }
}

/// The verdict has to hold now: the one that opened the failover may be days old.
pub fn admit(
    step: &mut Step,
    node: &Node,
    policy: &Policy,
    suspicions: &[Suspicion],
) -> Result<(), Hold> {
    let (cluster, key) = (step.cluster, step.failover.name_any());
    // The timeline keeps these two across a restart of the fencer, which starts their waits again.
    let storm_wait = policy.object.spec.storm_wait();
    let in_storm =
        step.has_recorded("Storm") && !step.pass.has_lasted(&key, Topic::Storm, storm_wait);
    let was_held = step.has_recorded("TooManyFenced") || step.has_recorded("Minority");
    let last_held = was_held.then(|| step.pass.since(&key, Topic::Held));

    if let Some(skipping) = suspicions.iter().position(|it| it.trigger.skips_limits()) {
        let verdict = verdict::confirm(cluster, step.pass, node, &suspicions[skipping..=skipping]);
        return verdict.map(drop).ok_or(Hold::Moment);
    }
    limits::pause(step.pass, policy, node)?;
    let suspects = limits::suspects(cluster, step.pass, policy, step.failover.spec.trigger);
    let within_limits = suspects.ok_or(Hold::Moment).and_then(|suspects| {
        let storm_begins = suspects.len() > MOST_WITHOUT_STORM && !step.has_recorded("Storm");
        if storm_begins {
            step.record(Limit::Storm(storm_wait).finding());
        }
        limits::budget(cluster, step.pass, policy, &suspects).map_err(|limit| note(step, limit))?;
        if storm_begins || in_storm { Err(Limit::Storm(storm_wait).into()) } else { Ok(()) }
    });
    if let Err(hold @ Hold::Limit(_)) = within_limits {
        return Err(hold);
    }
    let verdict = verdict::confirm(cluster, step.pass, node, suspicions);
    within_limits?;
    let Some(verdict) = verdict else {
        let held = step
            .failover
            .waiting()
            .filter(|held| ["Minority", "Stragglers"].contains(&held.reason.as_str()));
        return Err(
            held.map_or(Hold::RollCall, |held| Hold::Still(finding(&held.reason, &held.message)))
        );
    };
    limits::quorum(cluster, policy, &verdict, step.pass.now.moment).map_err(|limit| {
        if step.pass.reached(verdict.since + QUORUM_DUE) { note(step, limit) } else { limit.into() }
    })?;
    if last_held.is_some_and(|held| !step.pass.reached(held + STRAGGLERS)) {
        return Err(Limit::Stragglers(STRAGGLERS).into());
    }
    let has_slot =
        policy.object.spec.mode == Mode::Observe || slots::claim(step.pass, policy, step.failover);
    has_slot.then_some(()).ok_or(Hold::Moment)
}

/// Notes that many nodes are in trouble, so that the last of them to return get a moment more.
fn note(step: &mut Step, limit: Limit) -> Hold {
    step.pass.remember(&step.failover.name_any(), Topic::Held, step.pass.now.moment);
    if !step.has_recorded((&limit).into()) {
        step.record(limit.finding());
    }
    limit.into()
}
