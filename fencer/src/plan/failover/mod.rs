//! The life of a `Failover`, with one file for each phase.

mod adoption;
mod attachments;
mod change_of_way;
mod cleanup;
mod draft;
mod evacuating;
mod fencing;
mod further_fences;
mod handover;
mod inherited_status;
mod lost_daemons;
mod opening;
mod overriding;
mod pending;
mod pinned_daemons;
mod pod_records;
mod quarantined;
mod read_back;
mod rebooting;
mod replacements;
mod requests;
mod rollback;
mod slow_starts;
mod stateless;
mod suspects;
mod unfencing;

use std::collections::BTreeMap;

use picket_api::failover::Phase;
use picket_api::node_health::CleanupOrder;

use super::action::Plan;
use super::facts::{Facts, is_restored};
use super::reason::finding;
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
    let mut claims = replacements::Claims::default();
    for failover in facts.snapshot.failovers.values().filter(|it| !it.phase().is_finished()) {
        if let Some(why) = unsupported(failover) {
            inherited_status::keep_unsupported(facts, failover, why, plan);
            continue;
        }
        let mut draft = Draft::of(facts, failover);
        if is_restored(failover) {
            inherited_status::end_restored(&mut draft);
        } else {
            inherited_status::upgrade(&mut draft);
            take_turn(&mut draft, &mut needs, &mut suspects);
        }
        draft.explain_wait(plan);
        overriding::note(&mut draft);
        finish(draft, &mut claims, plan);
    }
    adoption::open(facts, plan);
    opening::open_for_lost_nodes(facts, plan);
    for failover in facts.snapshot.failovers.values().filter(|it| it.phase().is_finished()) {
        let is_following =
            failover.status.as_ref().is_some_and(|it| it.followed().next().is_some());
        if is_following && unsupported(failover).is_none() {
            finish(Draft::of(facts, failover), &mut claims, plan);
        }
    }
    plan.read(facts);
    needs
}

fn finish(mut draft: Draft, claims: &mut replacements::Claims, plan: &mut Plan) {
    if !is_restored(draft.failover) {
        replacements::follow(&mut draft, claims, plan);
    }
    match draft.finish() {
        Next::Commit(status) => plan.act(*status),
        Next::Act(actions) => plan.actions.extend(actions),
        Next::Wait => {}
    }
}

fn take_turn(draft: &mut Draft, needs: &mut Needs, suspects: &mut Counted) {
    if adoption::take_over(draft) {
        return;
    }
    let is_fenced = draft.failover.phase().needs_fence();
    if is_fenced && !draft.status.machine_replaced && draft.facts.was_replaced(draft.failover) {
        draft.status.machine_replaced = true;
        draft.record(finding("MachineReplaced", "another machine has taken the node's name"));
    }
    match draft.failover.phase() {
        Phase::Pending => pending::advance(draft, &mut needs.claims, suspects),
        Phase::Fencing => fencing::advance(draft),
        Phase::Evacuating => evacuating::advance(draft),
        Phase::Quarantined => quarantined::advance(draft, &mut needs.cleanups),
        Phase::Unfencing => unfencing::advance(draft),
        Phase::Completed | Phase::Aborted | Phase::Observed => {}
    }
}
