//! `Evacuating`: behind a confirmed fence, movable pods are removed and their volumes released.

use std::collections::BTreeSet;

use picket_api::failover::{Phase, PodOutcome, PodRecord};

use super::step::Step;
use super::{PODS_TO_ACT, PODS_TO_WAIT, fencing};
use crate::plan::Action;
use crate::plan::blocklist::ConfirmedFence;
use crate::plan::fenceable::{self, Target, Unfenceable};
use crate::plan::reason::{Reason, count, finding, names};
use crate::plan::workload::{self, Stay};
use crate::snapshot::{Node, Pod};

pub fn advance(step: &mut Step) {
    let Some(fence) = fencing::hold(step) else { return };
    if evacuate(step, fence).is_some() {
        let with = |outcome| step.status.pods.iter().filter(|pod| pod.outcome == outcome).count();
        let (moved, left) = (count(with(PodOutcome::Moved), "pod"), with(PodOutcome::Left));
        let message = format!("removed {moved} and released the volumes; {left} left on the node");
        step.enter(Phase::Quarantined, finding("VolumesReleased", message));
    }
}

/// Takes the next step, if there is one. When there is none, returns the pods that remain.
pub fn evacuate<'p>(step: &mut Step<'_, '_, 'p>, behind: ConfirmedFence) -> Option<&'p [Pod]> {
    let node = step.node();
    if node.is_none() && step.any_node().is_some() {
        // Another machine has taken the name. Our fence says nothing about its pods.
        return Some(&[]);
    }
    let pods = step.pods(PODS_TO_WAIT)?;
    let coverage = step.coverage();
    let mut assessments = workload::assess(step.cluster, pods, &coverage);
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
    let release = node.and_then(|node| {
        let keep = workload::volumes_to_keep(step.cluster, node, pods, &coverage);
        (keep != node.volumes_in_use).then(|| (node.resource_version.clone(), keep))
    });
    if movable.is_empty() && release.is_none() {
        return Some(pods);
    }

    step.pods(PODS_TO_ACT)?;
    if let Err(unfenceable) = node.map_or(Ok(()), |node| fence_new_addresses(step, node)) {
        step.wait(unfenceable.finding(), true);
        return None;
    }
    let node = step.node_name().to_owned();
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
    None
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
    if let (false, Some(machine)) = (is_known_boot, &mut step.status.machine) {
        machine.boot_ids.push(node.boot_id.clone());
    }
    Ok(())
}
