//! P8: a fence of ours whose `Failover` is gone stays up, and gets a new one that waits for proof.

use std::collections::BTreeMap;

use kube::ResourceExt;
use picket_api::failover::{FailoverSpec, Fence, FenceState, Machine, Phase, Trigger};

use super::draft::{Draft, Entry};
use super::opening;
use crate::network_fence::Record;
use crate::plan::action::{Action, Plan};
use crate::plan::facts::{Facts, Identity, Seen, Sighting, Topic};
use crate::plan::reason::{finding, names};
use crate::plan::timing::ORPHANED_FOR;

fn is_same_machine(own: &Machine, fences: &[Fence], other: &Machine, fence: &Fence) -> bool {
    Sighting::fenced(own, fences).compare(&Sighting::fenced(other, [fence])) == Identity::Same
}

/// The guard `adoption`.
pub fn open(facts: &Facts, plan: &mut Plan) {
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for (object, record) in facts.orphans() {
        // It only repeated an unfence, and must not stay to lift a later fence.
        if record.fence.state == FenceState::Repeating {
            if facts.has_lasted(&record.fence.name, Topic::Orphaned, ORPHANED_FOR) {
                plan.act(Action::DiscardFence(Seen::of(object)));
            }
        } else if facts.failover_of(&record.node_name).is_none() {
            by_node.entry(record.node_name).or_default().push(Seen::of(object));
        }
    }
    for (node_name, fences) in by_node {
        if facts.has_lasted(&node_name, Topic::Orphaned, ORPHANED_FOR) {
            opening::create(
                facts,
                plan,
                FailoverSpec { node_name, trigger: Trigger::Adopted, ..Default::default() },
                fences,
            );
        }
    }
}

/// A stale cache can make a failover forget an object that it has replaced. That one would hold up
/// the unfence for ever, so an orphan that says nothing beyond what is being lifted is deleted.
pub fn retire_forgotten(draft: &mut Draft) {
    let Some(own) = &draft.status.machine else { return };
    for (object, Record { node_name, machine, fence }) in draft.facts.orphans() {
        let is_lifted = |cidr| {
            let mut lifted = draft.status.fences.iter().chain(&draft.status.ceded);
            lifted.any(|it| it.backend == fence.backend && it.cidrs.contains(cidr))
        };
        if node_name == draft.failover.spec.node_name
            && is_same_machine(own, &draft.status.fences, &machine, &fence)
            && machine.boot_ids.iter().all(|boot| own.boot_ids.contains(boot))
            && fence.state != FenceState::Repeating
            && fence.cidrs.iter().all(is_lifted)
            && draft.facts.has_lasted(&fence.name, Topic::Orphaned, ORPHANED_FOR)
        {
            draft.status.retired.push(object.name_any());
        }
    }
}

/// Adds the node's orphaned fences to its leading failover. Returns whether there were any.
pub fn take_over(draft: &mut Draft) -> bool {
    let leads = draft
        .facts
        .failover_of(draft.node_name())
        .is_some_and(|leader| leader.name_any() == draft.failover.name_any());
    // The grounds for an unfence that is under way were not about these.
    if !leads || draft.status.phase == Phase::Unfencing {
        return false;
    }
    let mut adopted = Vec::new();
    for (_, Record { node_name, machine, fence }) in draft.facts.orphans() {
        if node_name != draft.node_name() || fence.state == FenceState::Repeating {
            continue;
        }
        let own = draft.status.machine.get_or_insert_with(|| machine.clone());
        if is_same_machine(own, &draft.status.fences, &machine, &fence) {
            let earlier: Vec<_> =
                machine.boot_ids.into_iter().filter(|boot| !own.boot_ids.contains(boot)).collect();
            own.boot_ids.extend(earlier);
            adopted.push(fence.name.clone());
            draft.status.fences.push(fence);
        }
    }
    if !adopted.is_empty() {
        let message = format!(
            "NetworkFence {} had no Failover; it stands until there is proof",
            names(&adopted)
        );
        draft.enter(Entry::Quarantined(finding("Adopted", message)));
    }
    !adopted.is_empty()
}
