//! What the planner would do about a node that it has not been asked to do anything about.

mod outlook;
mod pods;
mod rehearsal;

use kube::ResourceExt;
use picket_api::failover::{Finding, Phase, Trigger};
use serde::Serialize;

pub use super::protection::PodProtection;
use super::reason::finding;
use super::timing::REHEARSAL_HORIZON;
use crate::snapshot::Snapshot;
use crate::time::Now;
pub use outlook::{Addresses, Outlook, outlooks};
pub use pods::{PodAction, PodOutlook};
use rehearsal::Rehearsal;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The nodes lose power, all at once.
    Loss,
    /// Someone creates a `Failover` for each.
    Request,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Outcome {
    Fenced,
    /// A `Failover` would record it, and end there.
    Observed,
    /// A `Failover` would wait in `Pending`.
    Held,
    LeftAlone,
    /// The node has a failover that is past `Pending`.
    UnderWay,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub outcome: Outcome,
    pub why: Finding,
    pub trigger: Option<Trigger>,
    /// From the cause to the decision to fence.
    pub after_seconds: Option<u64>,
    #[serde(flatten)]
    pub outlook: Outlook,
}

/// Plays the cause on the snapshot, with the planner itself deciding. A name that is no node's
/// gets no forecast. A node that has no pod list counts as having no pods.
pub fn what_if(snapshot: Snapshot, nodes: &[String], cause: Cause, now: Now) -> Vec<Forecast> {
    let outlooks = outlooks(&snapshot, now, |name| nodes.iter().any(|node| node == name));
    let known: Vec<_> = outlooks.iter().map(|it| foregone(&snapshot, it, cause)).collect();
    let open = outlooks.iter().zip(&known).filter(|(_, known)| known.is_none());
    let open: Vec<_> = open.map(|(outlook, _)| outlook.node.clone()).collect();
    let mut decisions = Rehearsal::new(snapshot, nodes, cause, now).play(&open);

    let forecast = |(outlook, known): (Outlook, Option<_>)| {
        let Some(decision) = decisions.remove(&outlook.node) else {
            let (outcome, why) = known.unwrap_or_else(|| (Outcome::LeftAlone, unnoticed()));
            return Forecast { outcome, why, trigger: None, after_seconds: None, outlook };
        };
        let outcome = match decision.phase {
            Phase::Pending => Outcome::Held,
            Phase::Observed => Outcome::Observed,
            Phase::Aborted => Outcome::LeftAlone,
            Phase::Fencing
            | Phase::Evacuating
            | Phase::Quarantined
            | Phase::Unfencing
            | Phase::Completed => Outcome::Fenced,
        };
        let is_decided = matches!(outcome, Outcome::Fenced | Outcome::Observed);
        let after_seconds = is_decided.then_some(decision.after.as_secs());
        Forecast {
            outcome,
            why: decision.why,
            trigger: Some(decision.trigger),
            after_seconds,
            outlook,
        }
    };
    outlooks.into_iter().zip(known).map(forecast).collect()
}

/// The cases in which the planner would say nothing at all, so that a rehearsal shows no reason.
fn foregone(snapshot: &Snapshot, outlook: &Outlook, cause: Cause) -> Option<(Outcome, Finding)> {
    if let Some(failover) = outlook.failover.as_ref().and_then(|it| snapshot.failovers.get(it))
        && failover.phase() != Phase::Pending
    {
        let message = format!("Failover {} is {} already", failover.name_any(), failover.phase());
        return Some((Outcome::UnderWay, finding("UnderWay", message)));
    }
    if cause == Cause::Request {
        return None;
    }
    let ungoverned = outlook.gaps.first().filter(|_| !outlook.is_governed).cloned();
    let idle = (outlook.movable().next().is_none())
        .then(|| finding("NothingMovable", "it has no pod that a fence would free"));
    Some((Outcome::LeftAlone, ungoverned.or(idle)?))
}

fn unnoticed() -> Finding {
    let minutes = REHEARSAL_HORIZON.as_secs() / 60;
    let message = format!(
        "no trigger would fire within {minutes} minutes; check the policy's triggers, and that other nodes are alive to witness it"
    );
    finding("Unnoticed", message)
}
