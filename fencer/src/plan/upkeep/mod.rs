//! All that is not a failover: orders, conditions, healing, the drill and pruning.

mod backend_status;
mod blocklist_readable;
mod blocklisted;
mod drill;
mod exclusive;
mod healing;
mod health_conditions;
mod late_entries;
mod node_conditions;
mod nodes_to_update;
mod orders;
mod policy_status;
mod portion;
mod remediations;
mod rendezvous;
pub mod reviews;
mod sick_volumes;
mod summary;
pub mod witnesses;

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{FENCE_FINALIZER, FENCED_ADDRESS_TAINT, Phase, Trigger};
use picket_api::failover_policy::HEALING_TAINT;

use super::action::{Action, News, Plan};
use super::facts::{Facts, Seen, Topic, is_restored};
use super::failover::Needs;
use super::fence::{network_fence, scheduling};
use super::reason::Reason;
use super::rules::no_stampede::pause_of;
use crate::network_fence::MANAGED_BY;
use nodes_to_update::Turns;
use rendezvous::Ranking;
use reviews::Reviews;

/// Finished failovers are the audit record, so many are kept.
const KEEP_FINISHED: usize = 200;

/// What spares the next pass work.
#[derive(Default)]
pub struct Shortcuts {
    ranking: Ranking,
    turns: Turns,
    reviews: Reviews,
}

pub fn run(facts: &Facts, shortcuts: &mut Shortcuts, mut needs: Needs, plan: &mut Plan) {
    let Shortcuts { ranking, turns, reviews } = shortcuts;
    let healing = healing::advance_all(facts, plan, &mut needs.cleanups);
    let nodes = turns.next(facts, ranking, &needs);
    policy_status::publish(facts, plan, &nodes, &needs.claims);
    late_entries::remove_all(facts, plan);
    backend_status::publish(facts, plan);
    orders::give(facts, plan, &nodes, ranking, needs.cleanups, healing);
    let being_healed = healing::under_way(facts);
    for node in facts.snapshot.nodes.values() {
        plan.actions.extend(scheduling::unblock(facts, node));
        // A node whose address is fenced for another machine must get no new pods.
        let is_holder = facts.new_holders.iter().any(|it| it.node.name == node.name);
        plan.actions.extend(scheduling::taint(None, node, FENCED_ADDRESS_TAINT, is_holder));
        let is_healing = being_healed.contains(node.name.as_str());
        plan.actions.extend(scheduling::taint(None, node, HEALING_TAINT, is_healing));
        // The API server does not check an annotation, so a typo would show only when it is too late.
        if let Err(invalid) = pause_of(node)
            && facts.is_due(&node.name, Topic::Announced(invalid.to_string()), News::LIFETIME)
        {
            plan.news.push(News::about_node(node, true, invalid.finding()));
        }
    }
    health_conditions::publish(facts, plan, &nodes, reviews);
    node_conditions::publish(facts, plan, &nodes);
    sick_volumes::announce(facts, plan);
    remediations::publish(facts, plan);
    drill::sweep(facts, plan);
    remove_finalizers(facts, plan);
    prune(facts, plan);
}

/// A `Failover` with no fence is free to go. A pending one has the finalizer only if it is a copy.
fn remove_finalizers(facts: &Facts, plan: &mut Plan) {
    let has_no_fence = |it: &&Failover| it.phase().is_finished() || it.phase() == Phase::Pending;
    for failover in facts.snapshot.failovers.values().filter(has_no_fence) {
        let others = failover.finalizers().iter().filter(|it| *it != FENCE_FINALIZER);
        let finalizers: Vec<_> = others.cloned().collect();
        if finalizers != failover.finalizers() {
            plan.act(Action::SetFinalizers { failover: Seen::of(failover), finalizers });
        }
    }
}

/// Deletes the objects of failovers that were given up, and the oldest finished failovers among
/// those that the fencer created.
fn prune(facts: &Facts, plan: &mut Plan) {
    let finished = facts.snapshot.failovers.values().filter(|it| it.phase().is_finished());
    for failover in finished.clone().filter(|it| !is_restored(it)) {
        let retired = failover.status.iter().flat_map(|status| &status.retired);
        let objects = retired.filter_map(|name| facts.snapshot.fences.get(name));
        plan.actions.extend(objects.filter_map(|object| network_fence::delete(failover, object)));
    }
    let ours = |failover: &&Failover| {
        failover.spec.trigger != Trigger::Manual
            && failover.labels().get(MANAGED_BY.0).is_some_and(|by| by == MANAGED_BY.1)
    };
    let mut finished: Vec<_> = finished.filter(ours).collect();
    finished.sort_by_key(|failover| std::cmp::Reverse(failover.creation_timestamp()));
    for failover in finished.into_iter().skip(KEEP_FINISHED) {
        plan.act(Action::DeleteFailover(Seen::of(failover)));
    }
}
