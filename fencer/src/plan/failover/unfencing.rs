//! `Unfencing`: each fence is lifted and its object deleted, and then the taint goes.

use ipnet::IpNet;
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{Fence, FenceState};

use super::draft::{Draft, Entry};
use super::requests::{self, lift_all};
use super::{adoption, overriding, pinned_daemons, rollback};
use crate::plan::facts::{Topic, share_blocklist};
use crate::plan::fence::Unlifted;
use crate::plan::reason::{Reason, finding};
use crate::plan::rules::unfence_on_proof::is_overridden;
use crate::plan::timing::{REQUEST_LINGERS, WAIT_OVERDUE, WRITE_LINGERS};

pub fn advance(draft: &mut Draft) {
    let (facts, key) = (draft.facts, draft.key());
    draft.is_stuck = facts.has_lasted(&key, Topic::Unfencing, WAIT_OVERDUE);
    if is_overridden(draft.failover) {
        let is_refused =
            facts.snapshot.failures.contains_key(&format!("SetTaints {}", draft.node_name()));
        if untaint(draft) || is_refused {
            overriding::abandon(draft);
        }
        return;
    }
    let successor = hand_over_if_lost_again(draft);
    requests::delete_retired(draft);
    adoption::retire_forgotten(draft);
    let ceded = lift_all(draft, |status| &mut status.ceded);
    if let Some(unlifted) = lift_all(draft, |status| &mut status.fences).or(ceded) {
        if successor.is_none() {
            let_ceph_back(draft);
        }
        return draft.wait(unlifted.why(), unlifted.is_trouble());
    }
    let is_rollback = draft.status.called_off && successor.is_none();
    if is_rollback && pinned_daemons::is_taint_lifted(draft) {
        draft.status.taint_lifted = !taint_again(draft);
        return;
    }
    draft.status.taint_lifted = false;
    if is_rollback && !rollback::restart_pods(draft) {
        return;
    }
    if !untaint(draft) {
        return;
    }
    if let Some(name) = draft.status.retired.first() {
        return draft.wait(Unlifted::FenceNotDeleted(name.clone()).finding(), false);
    }
    if draft.taint_asked.is_some_and(|asked| !facts.reached(asked + WRITE_LINGERS)) {
        let message = "the request to taint the node got no answer, and may still be carried out";
        draft.is_stuck = false;
        return draft.wait_out(finding("TaintUnanswered", message));
    }
    // A cached Node may be from before the taint, which nothing would remove after this.
    if repeat_if_need_be(draft)
        || !facts.has_read_node(draft.node_name(), facts.since(&key, Topic::Ending))
    {
        return;
    }
    let why = match (successor, draft.status.called_off) {
        (Some(next), _) => {
            finding("LostAgain", format!("Failover {} has taken the fence over", next.name_any()))
        }
        (None, false) if draft.status.node_returned && draft.node().is_some() => {
            finding("Rejoined", "the fence and the taint are gone")
        }
        (None, false) => finding(
            "Released",
            "the fence and the taint are gone, and the fenced machine has not come back",
        ),
        (None, true) if draft.status.fences.is_empty() => {
            finding("LostAgain", "a later Failover has taken the fence over")
        }
        (None, true) if rollback::has_sent_any(draft) => finding(
            "RolledBack",
            "the fence and the taint are gone, and pods with Ceph volumes were restarted",
        ),
        (None, true) => finding("RolledBack", "no fence had been sent, so no pod was touched"),
    };
    draft.enter(if draft.status.called_off { Entry::Aborted(why) } else { Entry::Completed(why) });
}

/// Nothing else in this phase puts the taint back, so the status says that it is lifted until it is.
fn let_ceph_back(draft: &mut Draft) {
    pinned_daemons::review(draft, true);
    if !pinned_daemons::is_taint_lifted(draft) {
        return;
    }
    if draft.status.taint_lifted {
        untaint(draft);
    } else {
        draft.status.taint_lifted = !taint_again(draft);
    }
}

/// Returns whether the taint is back, and a rollback knows of the pods that came in without it.
fn taint_again(draft: &mut Draft) -> bool {
    let Some(node) = draft.node() else { return true };
    draft.set_tainted(node, true)
        && (!draft.status.called_off || rollback::record_newcomers(draft, node))
}

/// Returns whether the taint is gone, or is another failover's.
fn untaint(draft: &mut Draft) -> bool {
    let facts = draft.facts;
    let needs_it = |other: &Failover| other.phase().needs_fence() && !facts.is_superseded(other);
    facts.failovers_of(draft.node_name()).any(needs_it)
        || draft.any_node().is_none_or(|node| draft.set_tainted(node, false))
}

/// A node that is lost again gets a new failover at once. What that one has an object for is no
/// longer this one's to lift. Returns it, once it has one for each of its fences.
fn hand_over_if_lost_again<'a>(draft: &mut Draft<'a>) -> Option<&'a Failover> {
    let (facts, node) = (draft.facts, draft.node_name());
    // One whose machine has been replaced since would wait for this one, and this one for it.
    let has_ours = |other: &&Failover| {
        let mut theirs = other.fences().iter().flat_map(|fence| &fence.cidrs);
        theirs.any(|cidr| draft.status.fences.iter().any(|own| own.cidrs.contains(cidr)))
    };
    let mut later =
        facts.failover_of(node).into_iter().chain(facts.failovers_of(node).filter(has_ours));
    let next = later.find(|it| it.phase().needs_fence())?;
    drop(later);
    let objects = &facts.snapshot.fences;
    let is_raised =
        |it: &Fence| it.state == FenceState::Confirmed || objects.get(&it.name).is_some();
    let mut index = 0;
    while let Some(own) = draft.status.fences.get(index).cloned() {
        // At the monitors there is nothing to hand over: an entry that is needed is not removed.
        let is_taken = |cidr: &IpNet| {
            let mut raised =
                next.fences().iter().filter(|it| is_raised(it) && it.monitors.is_none());
            raised.any(|theirs| theirs.cidrs.contains(cidr) && share_blocklist(theirs, &own))
        };
        let is_open = own.monitors.is_none() && (own.state != FenceState::Lifted || own.unanswered);
        if is_open && own.cidrs.iter().any(is_taken) {
            let mut rest = draft.successor_of(&own);
            rest.cidrs.retain(|cidr| !is_taken(cidr));
            let rest = (!rest.cidrs.is_empty() && draft.was_sent(&own)).then_some(rest);
            draft.status.fences.splice(index..=index, rest);
            draft.status.retired.push(own.name);
        } else {
            index += 1;
        }
    }
    next.fences().iter().all(is_raised).then_some(next)
}

/// A request to fence that got no answer may land after the unfence, so that is sent again once it
/// cannot. Returns whether that is still to come.
fn repeat_if_need_be(draft: &mut Draft) -> bool {
    let facts = draft.facts;
    let is_another =
        |other: &Failover| other.uid() != draft.failover.uid() && !facts.is_superseded(other);
    // No late fence can harm a node that is gone or lost again, but a late unfence could.
    if draft.status.fences.iter().all(|fence| !fence.unanswered)
        || draft.node().is_none()
        || facts.failovers_of(draft.node_name()).any(is_another)
    {
        return false;
    }
    (draft.status.slot_freed, draft.is_stuck) = (true, false);
    let message = "the node is back in service, but an earlier request to fence it may still land; the unfence will be sent again";
    draft.wait_out(finding("Repeating", message));
    if facts.has_lasted(&draft.key(), Topic::Lingering, REQUEST_LINGERS) {
        for index in 0..draft.status.fences.len() {
            let fence = &draft.status.fences[index];
            if fence.unanswered {
                draft.status.fences[index] =
                    Fence { state: FenceState::Repeating, ..draft.successor_of(fence) };
            }
        }
    }
    true
}
