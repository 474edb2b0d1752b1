//! A status that this release did not write for this object: an earlier release's, a later one's,
//! or one that was restored from a backup.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{FENCED_TAINT, FenceState};

use super::draft::{Draft, Entry};
use crate::plan::action::{News, Plan};
use crate::plan::facts::{Facts, Seen, Standing, Topic};
use crate::plan::fence::{monitors, network_fence, scheduling};
use crate::plan::reason::{finding, names};
use crate::plan::rules::fence_first;
use crate::plan::timing::READ_BLOCKLIST_OFTEN;

/// Fills in what the first release did not store, or stored only in the timeline.
pub fn upgrade(draft: &mut Draft) {
    let (failover, node) = (draft.failover, draft.node());
    let status = &mut draft.status;
    if status.object_uid.is_some() {
        return;
    }
    status.object_uid = failover.uid();
    let has = |reason| status.timeline.iter().any(|entry| entry.reason == reason);
    (status.machine_replaced, status.storm, status.held_by_limit) =
        (has("MachineReplaced"), has("Storm"), has("TooManyFenced") || has("Minority"));
    // The spec has changed since a status was written behind the fence.
    let observed = failover.status.as_ref().and_then(|status| status.observed_generation);
    status.override_after = observed
        .filter(|it| Some(*it) < failover.metadata.generation && status.phase.needs_fence());
    if let Some((machine, node)) = status.machine.as_mut().zip(node)
        && machine.boot_ids.contains(&node.boot_id)
    {
        let known = draft.facts.machine(node);
        machine.node_addresses = known.node_addresses;
        machine.shares_system_uuid = known.shares_system_uuid;
    }
}

/// Going on from a backup would fence, move or unfence on what was true back then.
pub fn end_restored(draft: &mut Draft) {
    let addresses = names(draft.status.fences.iter().flat_map(|fence| &fence.cidrs));
    let message = format!(
        "its status was written for another object, as in a backup, so nothing is done by it. Each NetworkFence that still exists gets a new Failover. If none does, see whether `ceph osd blocklist ls` still has its addresses: {addresses}"
    );
    draft.enter(Entry::Aborted(finding("Restored", message)));
}

/// Its status cannot be written, so all that is done is to keep standing what stood, and to say so.
pub fn keep_unsupported(facts: &Facts, failover: &Failover, why: &Condition, plan: &mut Plan) {
    if facts.is_due(&failover.name_any(), Topic::Announced(why.message.clone()), News::LIFETIME) {
        plan.news.push(News::about(failover, true, finding(&why.reason, &why.message)));
    }
    let stood = failover.fences().iter().filter(|it| it.state == FenceState::Confirmed);
    let stood: Vec<_> = stood.filter(|_| failover.phase().needs_fence()).collect();
    let deleted = stood.iter().filter(|it| matches!(facts.standing(it), Standing::Missing));
    plan.actions.extend(deleted.filter_map(|it| network_fence::raise(facts, failover, it)));
    for (fence, at) in stood.iter().filter_map(|it| Some((it, it.monitors.as_ref()?))) {
        let is_readable = matches!(facts.blocklist(&at.via, READ_BLOCKLIST_OFTEN), Some(Ok(_)));
        if is_readable && fence_first::read_back(facts, failover, fence, at).is_err() {
            plan.act(monitors::raise(failover, fence, at));
        }
    }
    let node = facts.snapshot.nodes.get(&failover.spec.node_name);
    if let Some(node) = node.filter(|_| !stood.is_empty() && !facts.is_superseded(failover)) {
        plan.actions.extend(scheduling::taint(Some(Seen::of(failover)), node, FENCED_TAINT, true));
    }
}
