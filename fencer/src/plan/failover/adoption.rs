//! A fence of ours whose `Failover` is gone stays up, and gets a new one that waits for proof.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::ResourceExt;
use picket_api::failover::{FailoverSpec, Fence, FenceState, Machine, Phase, Trigger};

use super::opening;
use super::step::{Step, objects_of};
use crate::network_fence::{NetworkFence, Record};
use crate::plan::cluster::Cluster;
use crate::plan::identity::{Identity, Sighting};
use crate::plan::pass::{Pass, Topic};
use crate::plan::reason::{finding, names};
use crate::plan::{Action, Seen};

/// Fences and failovers come through separate watches, and either can be a little ahead.
const ORPHANED_FOR: Duration = Duration::from_secs(3);

fn orphans<'a>(cluster: &Cluster<'a>) -> impl Iterator<Item = (&'a NetworkFence, Record)> {
    let snapshot = cluster.snapshot;
    let is_owned = move |name: &str| {
        let unfinished =
            snapshot.failovers.values().filter(|failover| !failover.phase().is_finished());
        unfinished.flat_map(|failover| &failover.status).flat_map(objects_of).any(|own| own == name)
    };
    let unowned = snapshot
        .fences
        .iter()
        .filter(move |(name, object)| !object.is_being_deleted() && !is_owned(name));
    unowned.filter_map(|(_, object)| Some((object, object.record()?)))
}

fn is_same_machine(own: &Machine, fences: &[Fence], other: &Machine, fence: &Fence) -> bool {
    Sighting::fenced(own, fences).compare(&Sighting::fenced(other, [fence])) == Identity::Same
}

pub fn open(cluster: &Cluster, pass: &mut Pass) {
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for (object, record) in orphans(cluster) {
        // It only repeated an unfence, and must not stay to lift a later fence.
        if record.fence.state == FenceState::Repeating {
            if pass.has_lasted(&record.fence.name, Topic::Orphaned, ORPHANED_FOR) {
                pass.act(Action::DiscardFence(Seen::of(object)));
            }
        } else if cluster.failover_of(&record.node_name).is_none() {
            by_node.entry(record.node_name).or_default().push(Seen::of(object));
        }
    }
    for (node_name, fences) in by_node {
        if pass.has_lasted(&node_name, Topic::Orphaned, ORPHANED_FOR) {
            opening::create(
                pass,
                FailoverSpec { node_name, trigger: Trigger::Adopted, ..Default::default() },
                fences,
            );
        }
    }
}

/// A stale cache can make a failover forget an object that it has replaced. That one would hold up
/// the unfence for ever, so an orphan that says nothing beyond what is being lifted is deleted.
pub fn retire_forgotten(step: &mut Step) {
    let Some(own) = &step.status.machine else { return };
    for (object, Record { node_name, machine, fence }) in orphans(step.cluster) {
        let is_lifted = |cidr| {
            let mut lifted = step.status.fences.iter().chain(&step.status.ceded);
            lifted.any(|it| it.backend == fence.backend && it.cidrs.contains(cidr))
        };
        if node_name == step.failover.spec.node_name
            && is_same_machine(own, &step.status.fences, &machine, &fence)
            && machine.boot_ids.iter().all(|boot| own.boot_ids.contains(boot))
            && fence.state != FenceState::Repeating
            && fence.cidrs.iter().all(is_lifted)
            && step.pass.has_lasted(&fence.name, Topic::Orphaned, ORPHANED_FOR)
        {
            step.status.retired.push(object.name_any());
        }
    }
}

/// Adds the node's orphaned fences to its leading failover. Returns whether there were any.
pub fn take_over(step: &mut Step) -> bool {
    let leads = step
        .cluster
        .failover_of(step.node_name())
        .is_some_and(|leader| leader.name_any() == step.failover.name_any());
    // The grounds for an unfence that is under way were not about these.
    if !leads || step.status.phase == Phase::Unfencing {
        return false;
    }
    let mut adopted = Vec::new();
    for (_, Record { node_name, machine, fence }) in orphans(step.cluster) {
        if node_name != step.node_name() || fence.state == FenceState::Repeating {
            continue;
        }
        let own = step.status.machine.get_or_insert_with(|| machine.clone());
        if is_same_machine(own, &step.status.fences, &machine, &fence) {
            let earlier: Vec<_> =
                machine.boot_ids.into_iter().filter(|boot| !own.boot_ids.contains(boot)).collect();
            own.boot_ids.extend(earlier);
            adopted.push(fence.name.clone());
            step.status.fences.push(fence);
        }
    }
    if !adopted.is_empty() {
        let message = format!(
            "NetworkFence {} had no Failover; it stands until there is proof",
            names(&adopted)
        );
        step.enter(Phase::Quarantined, finding("Adopted", message));
    }
    !adopted.is_empty()
}
