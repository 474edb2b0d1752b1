//! P8: a fence of ours whose `Failover` is gone stays up, and gets a new one that waits for proof.

use std::collections::BTreeMap;

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{
    FENCED_TAINT, FailoverSpec, FailoverStatus, Fence, FenceState, Machine, Phase, Trigger,
};

use super::draft::{Draft, Entry};
use super::opening;
use crate::network_fence::{Progress, Record};
use crate::plan::action::{Action, Plan};
use crate::plan::facts::{Facts, Identity, Seen, Sighting, Topic, is_restored};
use crate::plan::fence::scheduling;
use crate::plan::reason::{OVERRIDE, finding, names};
use crate::plan::rules::right_addresses::size_of_fence;
use crate::plan::rules::unfence_on_proof::overridden;
use crate::plan::timing::{ORPHANED_FOR, WRITE_LINGERS};

fn is_same_machine(own: &Machine, fences: &[Fence], other: &Machine, fence: &Fence) -> bool {
    Sighting::fenced(own, fences).compare(&Sighting::fenced(other, [fence])) == Identity::Same
}

/// The guard `adoption`.
pub fn open(facts: &Facts, plan: &mut Plan) {
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for (object, Record { node_name, fence, .. }) in facts.orphans() {
        // It only repeated an unfence, and must not stay to lift a later fence.
        if fence.state == FenceState::Repeating {
            if facts.has_lasted(&fence.name, Topic::Orphaned, ORPHANED_FOR) {
                plan.act(Action::DiscardFence(Seen::of(*object)));
            }
        } else if needs_a_failover(facts, node_name) {
            by_node.entry(node_name).or_default().push(Seen::of(*object));
        }
    }
    for node in facts.snapshot.nodes.values().filter(|node| node.has_taint(FENCED_TAINT)) {
        let name = &node.name;
        if facts.failovers_of(name).next().is_none() && facts.orphans_of(name).next().is_none() {
            let due = facts.since(name, Topic::TaintOnly) + ORPHANED_FOR;
            if facts.reached(due) && facts.has_read_node(name, due) {
                if is_taint_late(facts, name) {
                    plan.actions.extend(scheduling::taint(None, node, FENCED_TAINT, false));
                } else {
                    by_node.entry(name).or_default();
                }
            }
        }
    }
    for (node, fences) in by_node {
        let spec = FailoverSpec {
            node_name: node.clone(),
            trigger: Trigger::Adopted,
            ..Default::default()
        };
        opening::create(facts, plan, spec, fences);
    }
}

/// Whether the node's last failover has just ended before it sent a fence. The request to taint can
/// land after that, if it was another fencer's.
fn is_taint_late(facts: &Facts, node: &str) -> bool {
    let own = facts.snapshot.failovers.values().filter(|it| it.spec.node_name == node);
    let last = own.max_by_key(|it| it.creation_timestamp()).filter(|it| !is_restored(it));
    last.and_then(|it| it.status.as_ref()).is_some_and(|status| {
        let ended = status.timeline.last().map(|entry| facts.now.wall.duration_since(entry.time.0));
        !status.fences.is_empty()
            && status.fences.iter().all(|fence| status.unsent.contains(&fence.name))
            && ended.is_some_and(|ago| ago.unsigned_abs() < WRITE_LINGERS + ORPHANED_FOR)
    })
}

/// A failover that is under way takes an orphan over, unless it is `Unfencing`. Then it either deletes
/// the orphan as one that it had forgotten, or would wait for it for ever.
fn needs_a_failover(facts: &Facts, node: &str) -> bool {
    match facts.failover_of(node).map(Failover::waiting) {
        None => facts.has_lasted(node, Topic::Orphaned, ORPHANED_FOR),
        Some(Some(held)) if held.reason == "AddressStillFenced" => {
            facts.has_lasted(node, Topic::Orphaned, 2 * ORPHANED_FOR)
        }
        Some(_) => false,
    }
}

/// The taint is all that is left of a failover, so nothing says what Ceph still blocklists, or
/// whether pods have moved. Only an administrator can find out. Returns whether that is so.
pub fn report_lost_records(draft: &mut Draft) -> bool {
    let (facts, node) = (draft.facts, draft.node_name());
    let is_first = facts
        .failovers_of(node)
        .min_by_key(|it| it.spec.trigger == Trigger::Adopted)
        .is_some_and(|it| it.uid() == draft.failover.uid());
    let is_lost = is_first && draft.any_node().is_some_and(|node| node.has_taint(FENCED_TAINT));
    match overridden(facts, draft.failover) {
        _ if !is_lost => {}
        Some(Ok(permit)) => draft.enter(Entry::Unfencing(permit)),
        Some(Err(_)) | None => {
            let message = format!(
                "the node has the taint {FENCED_TAINT}, but its Failover and NetworkFences were deleted. If `ceph osd blocklist ls` has its address, reboot the node and then lift that with `ceph osd blocklist range rm` and, if it is listed without `cidr:` too, `ceph osd blocklist rm`. Then remove the taint, or {OVERRIDE}"
            );
            draft.wait(finding("RecordsLost", message), true);
            draft.is_stuck = true;
        }
    }
    is_lost
}

/// Whether the record names only this failover's machine, and only addresses among these fences.
fn adds_nothing(status: &FailoverStatus, known: &[&[Fence]], record: &Record) -> bool {
    let Record { machine, fence, .. } = record;
    let has_second_key = |fence: &Fence| fence.monitors.as_ref().is_some_and(|at| at.second_key);
    let is_known = |cidr| {
        let mut known = known.iter().copied().flatten();
        known.any(|it| {
            it.backend == fence.backend
                && it.cidrs.contains(cidr)
                && (has_second_key(it) || !has_second_key(fence))
        })
    };
    status.machine.as_ref().is_some_and(|own| {
        is_same_machine(own, &status.fences, machine, fence)
            && machine.boot_ids.iter().all(|boot| own.boot_ids.contains(boot))
    }) && fence.state != FenceState::Repeating
        && fence.cidrs.iter().all(is_known)
}

/// A stale cache can make a failover forget an object that it has replaced. That one would hold up
/// the unfence for ever, so an orphan that says nothing beyond what is being lifted is deleted.
/// One that appears after the unfence, as from a backup, has fenced anew, and is left to be adopted.
pub fn retire_forgotten(draft: &mut Draft) {
    for (object, record) in draft.facts.orphans_of(draft.node_name()) {
        let is_lifted = |own: &Fence| {
            own.state == FenceState::Lifted
                && own.monitors.is_none()
                && own.cidrs.iter().any(|cidr| record.fence.cidrs.contains(cidr))
        };
        if adds_nothing(&draft.status, &[&draft.status.fences, &draft.status.ceded], record)
            && !draft.status.fences.iter().chain(&draft.status.ceded).any(is_lifted)
            && draft.facts.has_lasted(&record.fence.name, Topic::Orphaned, ORPHANED_FOR)
        {
            draft.status.retired.push(object.name_any());
        }
    }
}

/// Adds the node's orphaned fences to its leading failover. Returns whether there were any.
pub fn take_over(draft: &mut Draft) -> bool {
    let (facts, node) = (draft.facts, draft.node_name());
    let leads = facts.failover_of(node).is_some_and(|leader| leader.uid() == draft.failover.uid());
    // The grounds for an unfence that is under way were not about these.
    if !leads || draft.status.phase == Phase::Unfencing {
        return false;
    }
    let (mut adopted, mut has_retired) = (Vec::new(), false);
    let orphans = facts.orphans_of(node).filter(|it| it.1.fence.state != FenceState::Repeating);
    for (object, record @ Record { machine, fence, .. }) in orphans {
        // One that it has replaced itself. Adopted, it would be sent again too, and so multiply.
        if draft.status.phase > Phase::Fencing
            && fence.name.starts_with(&draft.fence_prefix())
            && adds_nothing(&draft.status, &[&draft.status.fences], record)
        {
            draft.status.retired.push(fence.name.clone());
            has_retired = true;
            continue;
        }
        let has_room = draft.has_room(size_of_fence(fence));
        let own = draft.status.machine.get_or_insert_with(|| machine.clone());
        if has_room && is_same_machine(own, &draft.status.fences, machine, fence) {
            draft.add_boots(machine.boot_ids.clone());
            draft.status.fences.push(fence.clone());
            // Whatever was known to have lifted it was on the lost record, so it is sent again.
            let is_done = object.progress() == Progress::Done;
            draft.status.doubted.extend(is_done.then(|| fence.name.clone()));
            adopted.push(&fence.name);
        }
    }
    if !adopted.is_empty() {
        let message = format!(
            "NetworkFence {} had no Failover; it stands until there is proof",
            names(&adopted)
        );
        // An override from before was not given for these.
        draft.status.override_after = None;
        draft.enter(Entry::Quarantined(finding("Adopted", message)));
    }
    has_retired || !adopted.is_empty()
}
