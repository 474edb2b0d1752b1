//! `Evacuating`: behind a confirmed fence, movable pods are removed and their volumes released.

use std::collections::BTreeSet;

use picket_api::failover::{Phase, PodOutcome, PodRecord};

use super::step::Step;
use super::{PODS_TO_ACT, PODS_TO_WAIT, fencing, requests};
use crate::plan::blocklist::ConfirmedFence;
use crate::plan::fenceable::{self, Target, Unfenceable};
use crate::plan::identity::Identity;
use crate::plan::pass::Topic;
use crate::plan::reason::{Reason, count, finding, names};
use crate::plan::workload::{Assessment, Releasable, Stay};
use crate::plan::{Action, closing};
use crate::snapshot::{Attachment, Node, Pod};

const REPLACED: &str = "MachineReplaced";

pub fn advance(step: &mut Step) {
    let Some(fence) = fencing::hold(step) else { return };
    if evacuate(step, fence).is_some_and(|remaining| remaining.are_released) {
        let with = |outcome| step.status.pods.iter().filter(|pod| pod.outcome == outcome).count();
        let (moved, left) = (count(with(PodOutcome::Moved), "pod"), with(PodOutcome::Left));
        let message = format!("removed {moved} and released the volumes; {left} left on the node");
        step.enter(Phase::Quarantined, finding("VolumesReleased", message));
    }
}

/// The node's pods, once none of them is movable.
pub struct Remaining<'p> {
    pub pods: &'p [Pod],
    /// Whether the volumes of the others are. A live kubelet can undo that again and again.
    pub are_released: bool,
}

/// Takes the next step, if there is one.
pub fn evacuate<'p>(step: &mut Step<'_, '_, 'p>, behind: ConfirmedFence) -> Option<Remaining<'p>> {
    let node = step.node();
    let is_superseded = step.cluster.is_superseded(step.failover);
    if is_superseded && !step.status.machine_replaced {
        step.status.machine_replaced = true;
        step.record(finding(REPLACED, "another machine has taken the node's name"));
    }
    // Our fence says nothing about that machine's pods, even after its Node is deleted.
    if node.is_none() && step.status.machine_replaced {
        return Some(Remaining { pods: &[], are_released: true });
    }
    requests::clear_attachers(step);
    let pods = step.pods(PODS_TO_WAIT)?;
    let coverage = step.coverage();
    let mut assessments = step.assess(pods);
    if fence_new_backends(step, &assessments) {
        return None;
    }
    for assessment in assessments.iter_mut().filter(|it| comes_back(&step.status.pods, it.pod)) {
        assessment.stays.get_or_insert(Stay::ComesBack);
    }
    step.record_pods(&assessments);
    for record in step.status.pods.iter_mut().filter(|record| record.outcome == PodOutcome::Movable)
    {
        if pods.iter().all(|pod| pod.uid != record.uid) {
            record.outcome = PodOutcome::Moved;
        }
    }
    let movable: Vec<_> = assessments
        .iter()
        .filter(|assessment| assessment.stays.is_none())
        .map(|assessment| assessment.pod.clone())
        .collect();
    let releasable = Releasable::new(step.cluster, pods, &coverage);
    let release = node.and_then(|node| {
        let keep = releasable.to_keep(node);
        (keep != node.volumes_in_use).then(|| (node.resource_version.clone(), keep))
    });
    let attachments = if node.is_none() && movable.is_empty() {
        attachments_to_delete(step, pods, &releasable)?
    } else {
        Vec::new()
    };
    let are_released = release.is_none() && attachments.is_empty();
    let remaining = movable.is_empty().then_some(Remaining { pods, are_released });
    if !movable.is_empty() || !are_released {
        act(step, behind, movable, release, attachments);
    }
    remaining
}

/// `release` is the Node's version, and the `volumesInUse` that it is to keep.
fn act(
    step: &mut Step,
    behind: ConfirmedFence,
    movable: Vec<Pod>,
    release: Option<(String, Vec<String>)>,
    attachments: Vec<Attachment>,
) {
    // A cached Node may hide a reboot, or another machine, that is running these pods.
    let listed = step.pods(PODS_TO_ACT).and(step.cluster.snapshot.pods.get(step.node_name()));
    let since = listed.map_or(step.pass.now.moment, |list| list.asked);
    if !step.pass.has_read_node(step.node_name(), since) || listed.is_none() {
        return;
    }
    let last_known = step.cluster.node(step.node_name());
    if let Err(unfenceable) = last_known.map_or(Ok(()), |node| fence_new_addresses(step, node)) {
        step.wait(unfenceable.finding(), true);
        return;
    }
    if step.node().is_some_and(|node| {
        movable.iter().any(|pod| pod.tolerates_fence)
            && !closing::close(step.cluster, step.pass, node)
    }) {
        return;
    }
    let node = step.node_name().to_owned();
    if !attachments.is_empty() {
        step.actions.push(Action::DeleteAttachments {
            behind: behind.clone(),
            node: node.clone(),
            attachments,
        });
    }
    if let Some((resource_version, keep)) = release {
        step.actions.push(Action::ReleaseVolumes {
            behind: behind.clone(),
            node: node.clone(),
            resource_version,
            keep,
        });
    }
    if !movable.is_empty() {
        step.actions.push(Action::RemovePods { behind, node, pods: movable });
    }
}

/// Kubernetes keeps a deleted Node's volumes attached for seven minutes. `None` until they are listed.
fn attachments_to_delete(
    step: &mut Step,
    pods: &[Pod],
    releasable: &Releasable,
) -> Option<Vec<Attachment>> {
    let (snapshot, node) = (step.cluster.snapshot, step.node_name());
    // They cannot be listed by node, and a deleted Node gets no new ones.
    if step.pass.recall(node, Topic::Detached(pods.len())).is_some() {
        return Some(Vec::new());
    }
    let since = step.pass.since(node, Topic::Detaching);
    let Some((_, attachments)) =
        snapshot.attachments.get(node).filter(|(asked, _)| *asked >= since)
    else {
        step.actions.push(Action::ListAttachments { node: node.to_owned() });
        return None;
    };
    let is_free = |attachment: &&Attachment| {
        let id = snapshot.volumes.get(&attachment.volume).and_then(|volume| volume.id.as_ref());
        id.is_some_and(|id| releasable.contains(&id.driver, &id.handle))
    };
    let free: Vec<_> = attachments.iter().filter(is_free).cloned().collect();
    if free.is_empty() {
        step.pass.since(node, Topic::Detached(pods.len()));
    }
    Some(free)
}

/// One pod can be bound just before the taint lands. A controller that sends another after that
/// one is removed ignores the taint, and removing its pods would go on for ever.
fn comes_back(records: &[PodRecord], pod: &Pod) -> bool {
    let is_under_way =
        |record: &PodRecord| record.uid == pod.uid && record.outcome == PodOutcome::Movable;
    let came_before = |record: &PodRecord| {
        record.outcome == PodOutcome::Moved
            && record.bound_late_by.is_some()
            && record.bound_late_by == pod.controller_uid
    };
    records.iter().any(came_before) && !records.iter().any(is_under_way)
}

/// A pod that stays for want of a CephBackend can move once there is one. Returns whether there is.
fn fence_new_backends(step: &mut Step, assessments: &[Assessment]) -> bool {
    let is_wanted = assessments.iter().any(|it| matches!(it.stays, Some(Stay::UnfencedCluster(_))));
    let cluster = step.cluster;
    let node = cluster.node(step.node_name()).filter(|_| is_wanted && !step.status.node_returned);
    let mut new = node.and_then(|node| fenceable::targets(cluster, node).ok()).unwrap_or_default();
    let known = step.status.fences.iter().chain(&step.status.ceded);
    new.retain(|target| known.clone().all(|fence| fence.backend != target.backend));
    let is_any = !new.is_empty();
    for target in new {
        let message = format!("fencing {} on {} too", names(&target.cidrs), target.backend);
        step.record(finding("NewBackend", message));
        step.plan_fence(target);
    }
    is_any
}

/// A node that has rebooted or changed its address may be writing past the fence. Whatever this
/// adds to the status is committed, and so confirmed, before the step acts.
fn fence_new_addresses(step: &mut Step, node: &Node) -> Result<(), Unfenceable> {
    let cluster = step.cluster;
    let is_known_boot = step.machine().boot_ids.contains(&node.boot_id);
    let report = match fenceable::current_report(cluster, node) {
        Ok(report) => report,
        // What this boot reported is fenced, and a lost report takes nothing away from that.
        Err(_)
            if is_known_boot
                && step.status.ceded.is_empty()
                && cluster
                    .report(&node.name)
                    .is_none_or(|report| report.boot_id == node.boot_id) =>
        {
            return Ok(());
        }
        Err(unfenceable) => return Err(unfenceable),
    };
    let fences = step.status.fences.clone();
    let mut backends = BTreeSet::new();
    for fence in fences.iter().filter(|fence| backends.insert(&fence.backend)) {
        let reported = report.addresses(&fence.backend);
        if reported.is_empty() && !is_known_boot {
            return Err(Unfenceable::NoAddress(fence.backend.clone()));
        }
        let fenced: Vec<_> = fences
            .iter()
            .filter(|other| other.backend == fence.backend)
            .flat_map(|other| &other.cidrs)
            .collect();
        let new: Vec<_> = reported
            .iter()
            .copied()
            .filter(|address| !fenced.contains(&&(*address).into()))
            .collect();
        let cidrs = fenceable::cidrs(cluster, node, &fence.backend, &new)?;
        if !cidrs.is_empty() {
            step.record(finding(
                "NewAddress",
                format!("Ceph now sees the node as {}; fencing that too", names(&new)),
            ));
            step.plan_fence(Target {
                backend: &fence.backend,
                via: &fence.via,
                covers: &fence.covers,
                cidrs,
            });
        }
    }
    if cluster.identify(step.failover, node) != Identity::Same {
        return Err(Unfenceable::ReportOutOfDate("too short to tell which machine it is"));
    }
    if let (false, Some(machine)) = (is_known_boot, &mut step.status.machine) {
        machine.boot_ids.push(node.boot_id.clone());
    }
    Ok(())
}
