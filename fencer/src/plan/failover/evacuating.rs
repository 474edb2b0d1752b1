//! `Evacuating`: behind a confirmed fence, movable pods are removed and their volumes released.

use picket_api::failover::PodOutcome;

use super::draft::{Draft, Entry};
use super::further_fences::{self, catch_up, fence_new_backends};
use super::{attachments, fencing, overriding, requests, stateless};
use crate::plan::action::Action;
use crate::plan::facts::Topic;
use crate::plan::fence::scheduling;
use crate::plan::reason::{Reason, count, finding};
use crate::plan::rules::fence_first::{self, Fenced};
use crate::plan::rules::only_fenced::{self, Classified, Releasable, movable_among};
use crate::plan::timing::{PODS_TO_WAIT, WRITE_LINGERS};
use crate::snapshot::{Attachment, Pod};

pub fn advance(draft: &mut Draft) {
    unanswered_removals(draft);
    if overriding::cuts_short(draft) {
        return;
    }
    if fencing::hold(draft).is_empty() {
        return further_fences::try_other_clusters(draft);
    }
    if let Some(Remaining { pods, are_released: true }) = evacuate(draft) {
        let with = |outcome| draft.status.pods.iter().filter(|pod| pod.outcome == outcome).count();
        let (moved, left) = (count(with(PodOutcome::Moved), "pod"), with(PodOutcome::Left));
        let done = format!("removed {moved}, with {left} left on the node");
        let Some(why) = attachments::outcome(draft, pods, &done) else { return };
        stateless::choose(draft, pods);
        draft.tell_staying(pods);
        draft.enter(Entry::Quarantined(why));
    }
}

/// The node's pods, once none of them is movable.
pub struct Remaining<'p> {
    pub pods: &'p [Pod],
    /// Whether the release of the others' volumes has been asked for. A live kubelet can undo that again and again.
    pub are_released: bool,
}

/// Takes the next step, if there is one.
pub fn evacuate<'a>(draft: &mut Draft<'a>) -> Option<Remaining<'a>> {
    let (facts, node) = (draft.facts, draft.node());
    // Our fence says nothing about that machine's pods, even after its Node is deleted.
    if node.is_none() && draft.status.machine_replaced {
        return Some(Remaining { pods: &[], are_released: true });
    }
    requests::clear_attachers(draft);
    let is_list_new_enough = is_list_newer_than_records(draft);
    let pods = if draft.status.node_returned {
        facts.pods(draft.node_name(), PODS_TO_WAIT)?
    } else {
        facts.pods_while_away(draft.node_name())?
    };
    if !is_list_new_enough {
        return None;
    }
    let (name, coverage) = (draft.node_name(), draft.coverage());
    let classified =
        only_fenced::classify_for_removal(facts, name, &draft.status.pods, pods, &coverage);
    if fence_new_backends(draft, pods, &classified) {
        return None;
    }
    draft.record_pods(&classified);
    let is_away = !draft.status.node_returned;
    note_removals(draft, pods, &classified);
    warn_of_attachment(draft, &classified);
    if let Some(Classified { pod, stays: Some(why), .. }) =
        classified.iter().find(|it| is_away && it.is_refused())
    {
        let message = format!(
            "pod {}/{} cannot be removed, and is being tried again: {why}",
            pod.namespace, pod.name
        );
        draft.wait(finding(why.into(), message), true);
    }
    let to_remove: Vec<_> = only_fenced::to_remove(facts, draft.failover, &classified).collect();
    let are_moved = movable_among(&classified).next().is_none();
    let releasable = Releasable::new(facts, pods, &coverage);
    let attachments = match node {
        None if are_moved => attachments::to_delete(draft, pods)?,
        _ => Vec::new(),
    };
    let are_released =
        attachments.is_empty() && node.is_none_or(|it| releasable.to_keep(it).is_none());
    if !to_remove.is_empty() || !are_released {
        match fence_first::fenced(facts, draft.failover) {
            Ok(behind) => act(draft, behind, pods, &attachments),
            Err(why) => catch_up(draft, why),
        }
    }
    are_moved.then_some(Remaining { pods, are_released })
}

fn note_removals(draft: &mut Draft, pods: &[Pod], classified: &[Classified]) {
    let (is_away, mut records) =
        (!draft.status.node_returned, std::mem::take(&mut draft.status.pods));
    for record in records.iter_mut().filter(|it| pods.iter().all(|pod| pod.uid != it.uid)) {
        if record.outcome == PodOutcome::Movable
            || (is_away && only_fenced::refusal_in(record).is_some())
        {
            (record.outcome, record.why) = (PodOutcome::Moved, None);
            draft.tell_moved(record, "Moved", "removed from");
        }
    }
    // Its annotation has been taken back.
    records.retain(|record| {
        let is_classified = classified.iter().any(|it| it.pod.uid == record.uid);
        let was_tried =
            record.outcome == PodOutcome::Moved || only_fenced::refusal_in(record).is_some();
        is_classified || !record.by_annotation || was_tried
    });
    draft.status.pods = records;
}

/// The timeline names the first pod. Each one's replacement says the same for itself.
fn warn_of_attachment(draft: &mut Draft, classified: &[Classified]) {
    let (facts, coverage) = (draft.facts, draft.coverage());
    let held = movable_among(classified).find_map(|pod| {
        let why =
            facts.held_attachment(draft.node()?, (&pod.namespace, &pod.volumes), &coverage)?;
        Some(finding(&why.reason, format!("pod {}/{}: {}", pod.namespace, pod.name, why.message)))
    });
    if let Some(held) = held.filter(|it| !draft.has_recorded(&it.reason)) {
        draft.record_warning(held);
    }
}

/// Another fencer may have recorded a pod that was bound after our list was made, and may be removing
/// it now. So a pod counts as gone only if it is missing from a list that is newer than its record.
fn is_list_newer_than_records(draft: &Draft) -> bool {
    let (facts, node) = (draft.facts, draft.node_name());
    let listed = facts.snapshot.pods.get(node).map_or(&[][..], |list| &list.pods);
    let late = draft.status.pods.iter().filter(|it| it.bound_late_by.is_some());
    let late = late.filter(|it| it.outcome == PodOutcome::Movable);
    let stale = late.filter(|record| {
        let topic = Topic::Recorded(record.uid.clone());
        facts.since(node, topic.clone());
        listed.iter().all(|pod| pod.uid != record.uid) && !facts.has_listed_since(node, topic)
    });
    stale.count() == 0
}

fn act(draft: &mut Draft, behind: Fenced, pods: &[Pod], attachments: &[Attachment]) {
    let (facts, failover) = (draft.facts, draft.failover);
    if let Some(why) = behind.withheld() {
        draft.wait(why.finding(), true);
    }
    let movable = only_fenced::movable(facts, failover, &behind, pods);
    let tolerates_taint = movable.iter().flat_map(|it| it.pods()).any(|pod| pod.tolerates_fence);
    let node = draft.node().filter(|_| tolerates_taint);
    if let Some(block) = node.and_then(|node| scheduling::block(facts, node)) {
        return draft.preparations.push(block);
    }
    let node = || failover.spec.node_name.clone();
    let releasable = Releasable::new(draft.facts, pods, behind.coverage());
    let attachments = releasable.among(attachments);
    if !attachments.is_empty() {
        let behind = behind.clone();
        draft.actions.push(Action::DeleteAttachments { behind, node: node(), attachments });
    }
    if let Some((keep, object)) = draft.node().and_then(|it| releasable.to_keep(it).zip(Some(it))) {
        let (behind, resource_version) = (behind.clone(), object.resource_version.clone());
        draft.actions.push(Action::ReleaseVolumes { behind, node: node(), resource_version, keep });
    }
    if let Some(behind) = movable {
        let pods = behind.pods().to_vec();
        draft.actions.push(Action::RemovePods { behind, node: node(), pods });
    }
}

/// The pods whose removal got no answer, and may still be carried out. It has to be asked in every
/// pass, because the snapshot forgets an answer sooner than a request can land.
pub fn unanswered_removals<'a>(draft: &Draft<'a>) -> Vec<&'a str> {
    let facts = draft.facts;
    let records = draft.failover.status.iter().flat_map(|status| &status.pods);
    let tried = records
        .filter(|it| it.outcome == PodOutcome::Movable || only_fenced::refusal_in(it).is_some());
    let is_unanswered = |uid: &&str| {
        let Some(asked) = facts.recall(uid, Topic::Removing) else { return false };
        if facts.snapshot.refusals.get(*uid).is_some_and(|it| it.received >= asked) {
            facts.restart(uid, Topic::Refused);
        }
        facts.recall(uid, Topic::Refused).is_none_or(|refused| refused <= asked)
            && !facts.reached(asked + WRITE_LINGERS)
    };
    tried.map(|record| record.uid.as_str()).filter(is_unanswered).collect()
}

/// The guard `late-removal`. Were such a removal to land after the unfence, it would take a pod that
/// is writing again.
pub fn removal_may_land(draft: &Draft, pods: &[Pod]) -> bool {
    let unanswered = unanswered_removals(draft);
    pods.iter().any(|pod| unanswered.contains(&pod.uid.as_str()))
}

/// The same where another machine has the node's name. It runs the pods that are left, which are
/// no longer listed.
pub fn removal_may_hit_successor(draft: &Draft) -> bool {
    draft.status.machine_replaced && !unanswered_removals(draft).is_empty()
}
