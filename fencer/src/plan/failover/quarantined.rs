//! `Quarantined`: the fence stands until there are grounds to lift it, however long that takes.

use std::collections::BTreeMap;

use picket_api::node_health::{CleanupOrder, Report};

use super::draft::{Draft, Entry};
use super::{
    attachments, cleanup, evacuating, fencing, further_fences, handover, rebooting, requests,
    stateless,
};
use crate::plan::facts::Topic;
use crate::plan::reason::{Reason, finding};
use crate::plan::rules::unfence_on_proof::{self as proof, Blocker, MayUnfence, Returned};
use crate::plan::timing::{PODS_TO_WAIT, SLOT_KEPT_FOR};
use crate::snapshot::Pod;

/// How many blockers the status lists.
const MAX_BLOCKERS: usize = 20;

pub fn advance(draft: &mut Draft, cleanups: &mut BTreeMap<String, CleanupOrder>) {
    let (facts, failover) = (draft.facts, draft.failover);
    free_slot(draft);
    evacuating::unanswered_removals(draft);
    if let Some(permit) = proof::all_handed_over(failover) {
        return draft.enter(Entry::Unfencing(permit));
    }
    untaint_replacement(draft);
    let returned = proof::returned(facts, failover);
    if matches!(returned, Some(Ok(_))) {
        facts.since(draft.node_name(), Topic::Back);
    } else if returned.is_some() {
        rebooting::give_up_turn(draft);
    }
    // Pods can be bound late, and a live kubelet writes `volumesInUse` back.
    let standing = fencing::hold(draft);
    if standing.is_empty() && matches!(returned, Some(Err(_))) {
        further_fences::try_other_clusters(draft);
    }
    let remaining = (!standing.is_empty()).then(|| evacuating::evacuate(draft)).flatten();
    let remaining = remaining.map(|it| it.pods);
    if let Some(pods) = remaining {
        stateless::evict(draft, pods);
        attachments::follow(draft, pods);
    }
    // A list that is late says nothing against the node. The second roll call still has to pass.
    if matches!(returned, Some(Ok(_))) && facts.pods(draft.node_name(), PODS_TO_WAIT).is_none() {
        for topic in [Topic::Clean, Topic::Dirty, Topic::Unmounting, Topic::Drained] {
            facts.recall(draft.node_name(), topic);
        }
    }
    let permit = match (proof::overridden(facts, failover), returned.zip(remaining)) {
        (Some(overridden), _) => overridden.map_err(|blocker| vec![blocker]),
        (None, Some((Ok(returned), pods))) => rejoin(draft, &returned, pods, cleanups),
        (None, Some((Err(away), _))) => Err(with_claim(draft, away)),
        (None, None) => Err(Vec::new()),
    };
    let blockers = match permit {
        Ok(permit) => return draft.enter(Entry::Unfencing(permit)),
        Err(blockers) => blockers,
    };
    if let Some(first) = blockers.first() {
        draft.status.blockers = blockers.iter().take(MAX_BLOCKERS).map(Reason::finding).collect();
        match first {
            Blocker::Settling(_) => draft.wait_out(first.finding()),
            _ => draft.wait(first.finding(), first.is_trouble()),
        }
    }
    let is_quiet = handover::lift(draft) && !blockers.is_empty();
    let is_settling = matches!(blockers[..], [Blocker::Settling(_)]);
    requests::reassert(draft, &standing, is_quiet && !is_settling);
    if is_quiet && draft.status.retired.is_empty() && !evacuating::removal_may_hit_successor(draft)
    {
        handover::consider(draft);
    }
}

/// A claim on its address is more pressing than that the node is away, but only a consequence of
/// its machine's being replaced.
fn with_claim(draft: &Draft, away: Blocker) -> Vec<Blocker> {
    let mut blockers: Vec<_> = handover::unsettled_claim(draft).into_iter().collect();
    let place = if matches!(away, Blocker::MachineReplaced(_)) { 0 } else { blockers.len() };
    blockers.insert(place, away);
    blockers
}

fn free_slot(draft: &mut Draft) {
    if draft.status.slot_freed {
        return;
    }
    let key = draft.key();
    let is_gone = draft.node().is_none() && {
        let since = draft.facts.since(&key, Topic::MachineGone);
        draft.facts.has_read_node(draft.node_name(), since)
    };
    draft.status.slot_freed =
        draft.facts.has_lasted(&key, Topic::Quarantined, SLOT_KEPT_FOR) || is_gone;
}

/// A new machine that has taken over the Node object has taken over its taint. Its first report
/// shows whether it has inherited an address too.
fn untaint_replacement(draft: &mut Draft) {
    let facts = draft.facts;
    let has_address = |report: &Report| report.backends.iter().any(|it| !it.addresses.is_empty());
    if let Some(node) = draft.any_node()
        && facts.is_superseded(draft.failover)
        && facts.failover_of(&node.name).is_none()
        && facts.current_report(node).is_ok_and(has_address)
        && facts.new_holders.iter().all(|holder| holder.node.name != node.name)
    {
        draft.set_tainted(node, false);
    }
}

fn rejoin(
    draft: &mut Draft,
    returned: &Returned,
    pods: &[Pod],
    cleanups: &mut BTreeMap<String, CleanupOrder>,
) -> Result<MayUnfence, Vec<Blocker>> {
    if !draft.status.node_returned {
        // Pods that are not on record by then count as having come after the fence.
        if !draft.facts.has_listed_since(draft.node_name(), Topic::Return) {
            return Err(vec![Blocker::AwaitingAnswer]);
        }
        draft.status.node_returned = true;
        draft.record(finding(
            "NodeReturned",
            "the node is in touch again; waiting for proof that no old Ceph client is left",
        ));
    }
    draft.actions.extend(cleanup::stop_pods_on_return(draft, returned.node, pods));
    let leftovers = returned.leftovers(draft.facts, &draft.status, pods);
    let order = cleanup::order(draft, returned, leftovers, pods);
    let complaint =
        order.as_ref().and(returned.report.cleanup_error.clone()).map(Blocker::CleanupFailed);
    cleanups.extend(order.map(|order| (returned.node.name.clone(), order)));
    let permit = proof::prove(draft.facts, returned, draft.failover, &draft.status, pods)
        .map_err(|blockers| Vec::from_iter(complaint.into_iter().chain(blockers)))?;
    // Only this fencer knows of it. Were it to come first, a second one would keep writing another
    // status, and neither would get to stop the pod.
    if evacuating::removal_may_land(draft, pods) {
        return Err(vec![Blocker::RemovalUnanswered]);
    }
    Ok(permit)
}
