//! The life of a `Failover`, with one file for each phase.

mod adoption;
mod cleanup;
mod draft;
mod evacuating;
mod fencing;
mod handover;
mod inherited_status;
mod opening;
mod overriding;
mod pending;
mod quarantined;
mod requests;
mod rollback;
mod suspects;
mod unfencing;

use std::collections::BTreeMap;

use picket_api::failover::Phase;
use picket_api::node_health::CleanupOrder;

use super::action::Plan;
use super::facts::{Facts, is_restored};
use super::rules::no_stampede::Claim;
use crate::snapshot::unsupported;
use draft::{Draft, Next};
use suspects::Counted;

/// What the failovers need upkeep to write for them.
#[derive(Default)]
pub struct Needs {
    pub claims: Vec<Claim>,
    /// By node.
    pub cleanups: BTreeMap<String, CleanupOrder>,
}

/// Takes each failover a step further, and opens one for each lost node and each fence with none.
pub fn advance_all(facts: &Facts, plan: &mut Plan) -> Needs {
    let (mut needs, mut suspects) = (Needs::default(), Counted::default());
    for failover in facts.snapshot.failovers.values().filter(|it| !it.phase().is_finished()) {
        if let Some(why) = unsupported(failover) {
            inherited_status::keep_unsupported(facts, failover, why, plan);
            continue;
        }
        let mut draft = Draft::of(facts, failover);
        inherited_status::upgrade(&mut draft);
        if is_restored(failover) {
            inherited_status::end_restored(&mut draft);
        } else if !adoption::take_over(&mut draft) {
            match failover.phase() {
                Phase::Pending => pending::advance(&mut draft, &mut needs.claims, &mut suspects),
                Phase::Fencing => fencing::advance(&mut draft),
                Phase::Evacuating => evacuating::advance(&mut draft),
                Phase::Quarantined => quarantined::advance(&mut draft, &mut needs.cleanups),
                Phase::Unfencing => unfencing::advance(&mut draft),
                Phase::Completed | Phase::Aborted | Phase::Observed => {}
            }
        }
        draft.explain_wait(plan);
        overriding::note(&mut draft);
        match draft.finish() {
            Next::Commit(status) => plan.act(*status),
            Next::Act(actions) => plan.actions.extend(actions),
            Next::Wait => {}
        }
    }
    adoption::open(facts, plan);
    opening::open_for_lost_nodes(facts, plan);
    plan.read(facts);
    needs
}
