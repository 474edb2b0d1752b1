//! Keeps a fence at the monitors standing: raises it, reads it back, and puts it back when it has gone.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::ceph_backend::MonitorRoute;
use picket_api::failover::{FENCE_FINALIZER, Fence, FenceState, MonitorFence, Phase};

use super::draft::Draft;
use crate::monitors::{Blocklist, Entry, both_keys, keys_of};
use crate::plan::action::Action;
use crate::plan::facts::{Facts, Seen, Topic, for_the_record};
use crate::plan::fence::{monitors, network_fence};
use crate::plan::reason::{EARLIER_ENTRY, FENCE_GONE, FENCE_RESTORED, finding, names};
use crate::plan::rules::fence_first::{self, Unconfirmed};
use crate::plan::timing::READ_BLOCKLIST_OFTEN;
use crate::snapshot::ReadBack;

pub fn hold(
    draft: &mut Draft,
    index: usize,
    fence: &Fence,
    at: &MonitorFence,
) -> Result<(), Unconfirmed> {
    let (facts, failover) = (draft.facts, draft.failover);
    draft.status.doubted.retain(|name| *name != fence.name);
    let is_on_record = keep_record(draft);
    // Nothing waits for it. It follows the command, so that it cannot delay that at the monitors,
    // and comes when no rollback is possible, so that it cannot land after one.
    if at.earlier.is_some() && failover.phase() != Phase::Fencing {
        draft.preparations.extend(network_fence::raise(facts, failover, fence));
    }
    let mut why = match fence_first::read_back(facts, failover, fence, at) {
        Ok(read) => {
            facts.restart_at(&fence.name, Topic::Listed, read.asked);
            note_listed(draft, index, &read.list);
            return Ok(());
        }
        Err(why) => why,
    };
    facts.recall(&fence.name, Topic::Listed);
    match facts.blocklist(&at.via, READ_BLOCKLIST_OFTEN) {
        Some(Ok(read)) if at.earlier.is_some() => {
            let is_open = |cidr| both_keys(cidr).iter().all(|key| read.list.get(*key).is_none());
            // Another fencer may have read it back from a newer map than ours.
            let is_newer = at.epoch.is_some_and(|epoch| epoch < read.list.epoch);
            if at.last_seen.is_none() && is_newer && fence.cidrs.iter().copied().any(is_open) {
                note_gone(draft, index, fence);
            }
            choose_keys(draft, index, &read.list);
            // No write of the status holds this up.
            if keys_of(fence).any(|key| read.list.get(key).is_none()) {
                let block = monitors::raise(failover, fence, at);
                why = monitors::error_of(facts, &block).cloned().map_or(why, Unconfirmed::Monitors);
                draft.preparations.push(block);
            }
        }
        _ if at.earlier.is_none() => {
            if let Some(read) = list_before_fence(facts, failover, &at.via).filter(|_| is_on_record)
            {
                prepare(draft, index, &read.list);
            }
        }
        _ => {}
    }
    draft.wait(why.why(), why.is_trouble());
    Err(why)
}

/// A list that has every entry from before the failover.
pub fn list_before_fence<'a>(
    facts: &Facts<'a>,
    failover: &Failover,
    route: &MonitorRoute,
) -> Option<&'a ReadBack> {
    facts.blocklist_since(route, facts.since(&failover.name_any(), Topic::AboutToFence))
}

/// The entries for the fence's addresses that no failover has made.
fn of_others<'l>(facts: &Facts, fence: &Fence, list: &'l Blocklist) -> Vec<&'l Entry> {
    let covers = |entry: &&Entry| fence.cidrs.iter().any(|cidr| entry.key.covers(cidr.addr()));
    list.entries.iter().filter(covers).filter(|entry| !facts.is_pickets(entry)).collect()
}

/// Stores what the blocklist has before the first command, and that the fence is no longer unsent.
/// So an unfence knows what to leave, and a rollback what it has to undo.
fn prepare(draft: &mut Draft, index: usize, list: &Blocklist) {
    let fence = &mut draft.status.fences[index];
    let others = of_others(draft.facts, fence, list);
    let keys: Vec<_> = fence.cidrs.iter().copied().flat_map(both_keys).collect();
    let earlier = others.iter().filter(|entry| keys.contains(&entry.key));
    let earlier = Some(earlier.map(|entry| for_the_record(entry)).collect());
    fence.monitors.iter_mut().for_each(|at| at.earlier.clone_from(&earlier));
    draft.status.unsent.retain(|name| *name != fence.name);
    choose_keys(draft, index, list);
    if !others.is_empty() {
        let message = format!(
            "Ceph's blocklist had {} already. Picket adds an entry of its own, and will lift only that",
            names(others.iter().map(|it| format!("{} until {:.0}", it.key, it.until)))
        );
        draft.record_warning(finding(EARLIER_ENTRY, message));
    }
}

fn choose_keys(draft: &mut Draft, index: usize, list: &Blocklist) {
    let fence = &mut draft.status.fences[index];
    let is_needed = fence_first::needs_second_key(draft.facts, draft.failover, fence, list);
    fence.monitors.iter_mut().for_each(|at| at.second_key |= is_needed);
}

/// The guard `finalizer`, for P8. A `NetworkFence` comes later or never, so nothing but the `Failover`
/// tells whose the entry is, and what proof lifts it. Returns false while the finalizer is on its way.
fn keep_record(draft: &mut Draft) -> bool {
    let (facts, failover) = (draft.facts, draft.failover);
    let has_it = failover.finalizers().iter().any(|it| it == FENCE_FINALIZER);
    if failover.metadata.deletion_timestamp.is_some() {
        if has_it {
            let message =
                "it is the record of a fence at the monitors, so it stays until that is lifted";
            draft.record_once(finding("DeletionHeld", message));
        }
        return true;
    }
    if has_it {
        return true;
    }
    let finalizers = [failover.finalizers(), &[FENCE_FINALIZER.to_owned()]].concat();
    let request = Action::SetFinalizers { failover: Seen::of(failover), finalizers };
    // A webhook may refuse it, and the fence matters more.
    let has_failed = facts.snapshot.failures.contains_key(&request.key());
    draft.preparations.push(request);
    has_failed
}

fn note_gone(draft: &mut Draft, index: usize, fence: &Fence) {
    let (now, listed) = (draft.facts.now, draft.facts.recall(&fence.name, Topic::Listed));
    let last_seen = listed.and_then(|asked| now.wall.checked_sub(now.moment.since(asked)).ok());
    // A fencer that has just started knows only that the fence is no older than its failover.
    let last_seen = last_seen.or(draft.failover.creation_timestamp().map(|created| created.0));
    let stored = &mut draft.status.fences[index];
    stored.state = FenceState::Planned;
    stored.monitors.iter_mut().for_each(|at| at.last_seen = last_seen.map(MicroTime));
    let entries = names(&fence.cidrs);
    let message = format!("someone has removed {entries} from Ceph's blocklist; putting it back");
    draft.record_warning(finding(FENCE_GONE, message));
}

fn note_listed(draft: &mut Draft, index: usize, list: &Blocklist) {
    let facts = draft.facts;
    let stored = &mut draft.status.fences[index];
    stored.state = FenceState::Confirmed;
    let Some(at) = &mut stored.monitors else { return };
    let last_seen = at.last_seen.take();
    if last_seen.is_some() || at.epoch.is_none() {
        at.epoch = Some(list.epoch);
    }
    if let Some(last_seen) = last_seen {
        let seconds = facts.now.wall.duration_since(last_seen.0).as_secs_f64().max(0.0);
        let message = format!(
            "the node was not fenced for up to {seconds:.1} s, and is again. If it was running, its old Ceph clients could write in that time; check the data of the pods that were moved"
        );
        draft.record_warning(finding(FENCE_RESTORED, message));
        // What the node has shown before says nothing of what it did meanwhile.
        if facts.recall(draft.node_name(), Topic::Clean).is_some() {
            facts.restart(draft.node_name(), Topic::Clean);
        }
    }
}
