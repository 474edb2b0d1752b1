//! Keeps a fence at the monitors standing: raises it, reads it back, and puts it back when it has gone.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use picket_api::failover::{FENCE_FINALIZER, Fence, FenceState, MonitorFence};

use super::draft::Draft;
use crate::monitors::{Blocklist, Key, own_keys};
use crate::plan::action::Action;
use crate::plan::facts::{Seen, Topic};
use crate::plan::fence::{monitors, network_fence};
use crate::plan::reason::{EARLIER_ENTRY, FENCE_GONE, FENCE_RESTORED, finding, names};
use crate::plan::rules::fence_first::{self, Unconfirmed};
use crate::plan::timing::READ_BLOCKLIST_OFTEN;

/// Returns whether the fence stands.
pub fn hold(draft: &mut Draft, index: usize, fence: &Fence, at: &MonitorFence) -> bool {
    let (facts, failover) = (draft.facts, draft.failover);
    draft.status.doubted.retain(|name| *name != fence.name);
    let is_on_record = keep_record(draft, fence);
    // Nothing waits for it. It follows the fence's own entry, so that it cannot delay that one at the
    // monitors, and cannot land after the rollback of a fence that was never confirmed.
    if at.earlier.is_some() {
        draft.preparations.extend(network_fence::raise(facts, failover, fence));
    }
    let mut why = match fence_first::read_back(facts, fence, at) {
        Ok(read) => {
            facts.restart_at(&fence.name, Topic::Listed, read.asked);
            note_listed(draft, index, fence, &read.list);
            return true;
        }
        Err(why) => why,
    };
    facts.recall(&fence.name, Topic::Listed);
    if let Some(Ok(read)) = facts.blocklist(&at.via, READ_BLOCKLIST_OFTEN) {
        // Another fencer may have read it back from a newer map than ours.
        if at.last_seen.is_none() && at.epoch.is_some_and(|epoch| epoch < read.list.epoch) {
            note_gone(draft, index, fence);
        }
        let block = monitors::raise(failover, fence, at);
        why = monitors::error_of(facts, &block).cloned().map_or(why, Unconfirmed::Monitors);
        restore(draft, fence, block, is_on_record);
    }
    draft.wait(why.why(), why.is_trouble());
    false
}

/// The guard `restore`. That a fence is no longer unsent is stored before it is sent, so a rollback
/// knows what it has to undo. After that, no write of the status holds a command up.
fn restore(draft: &mut Draft, fence: &Fence, block: Action, is_on_record: bool) {
    let stored = draft.failover.status.as_ref();
    if stored.is_some_and(|status| !status.unsent.contains(&fence.name)) {
        draft.preparations.push(block);
    } else if is_on_record {
        draft.status.unsent.retain(|name| *name != fence.name);
    }
}

/// The guard `finalizer`, for P8. With no `NetworkFence`, nothing but the `Failover` tells whose the
/// entry is, and what proof lifts it. Returns false while the finalizer is on its way.
fn keep_record(draft: &mut Draft, fence: &Fence) -> bool {
    let (facts, failover) = (draft.facts, draft.failover);
    let has_it = failover.finalizers().iter().any(|it| it == FENCE_FINALIZER);
    if failover.metadata.deletion_timestamp.is_some() {
        if has_it {
            let message = "it is the only record of its fence, so it stays until that is lifted";
            draft.record_once(finding("DeletionHeld", message));
        }
        return true;
    }
    if has_it || !network_fence::is_absent(facts, fence) {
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
    let entries = names(own_keys(fence));
    let message = format!("someone has removed {entries} from Ceph's blocklist; putting it back");
    draft.record_warning(finding(FENCE_GONE, message));
}

fn note_listed(draft: &mut Draft, index: usize, fence: &Fence, list: &Blocklist) {
    let facts = draft.facts;
    draft.status.unsent.retain(|name| *name != fence.name);
    let stored = &mut draft.status.fences[index];
    stored.state = FenceState::Confirmed;
    let Some(at) = &mut stored.monitors else { return };
    let (last_seen, is_first) = (at.last_seen.take(), at.earlier.is_none());
    if last_seen.is_some() || at.epoch.is_none() {
        at.epoch = Some(list.epoch);
    }
    if is_first {
        let shared = monitors::shared_entries(list, fence);
        at.earlier = Some(shared.map(monitors::for_the_record).collect());
        name_earlier_entries(draft, fence, list);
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

fn name_earlier_entries(draft: &mut Draft, fence: &Fence, list: &Blocklist) {
    let facts = draft.facts;
    let is_pickets = |key: Key| {
        let fences = facts.unfinished().flat_map(|failover| failover.fences());
        fences.filter(|it| it.state != FenceState::Lifted).any(|it| {
            let may_share =
                !it.via.is_empty() && it.monitors.as_ref().is_none_or(|at| at.earlier.is_some());
            own_keys(it).any(|own| own == key)
                || (may_share && it.cidrs.iter().any(|cidr| Key::range(*cidr) == key))
        })
    };
    let covers_node = |key: Key| fence.cidrs.iter().any(|cidr| key.covers(cidr.addr()));
    let others = list.entries.iter().filter(|it| covers_node(it.key) && !is_pickets(it.key));
    let others: Vec<_> = others.map(|it| format!("{} until {:.0}", it.key, it.until)).collect();
    if !others.is_empty() {
        let message = format!(
            "Ceph's blocklist had {} already. Picket has added an entry of its own, and will lift only that",
            names(others)
        );
        draft.record_warning(finding(EARLIER_ENTRY, message));
    }
}
