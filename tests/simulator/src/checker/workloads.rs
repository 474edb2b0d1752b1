//! P4: which pods may be removed, and which evicted.

use picket_api::failover::Phase;

use super::{Promise, Violation, require};
use crate::world::World;
use crate::world::layout::{Controller, NFS};

/// Whether it does not matter, or is said not to, if the workload's old pod still has this volume.
pub fn is_waived(world: &World, workload: usize, volume: usize) -> bool {
    let (layout, volume) = (&world.layout, &world.layout.volumes[volume]);
    volume.cluster.is_none()
        && (layout.workloads[workload].only_reads_others
            || world.is_annotated(workload)
            || (layout.policy.ignores_nfs && volume.driver == NFS))
}

pub fn uses_ceph(world: &World, workload: usize) -> bool {
    let volumes = &world.layout.workloads[workload].volumes;
    volumes.iter().any(|volume| world.layout.volumes[*volume].cluster.is_some())
}

/// Why the workload's pod must not be removed by force, whatever is fenced.
pub fn why_immovable(world: &World, workload: usize) -> Option<&'static str> {
    let layout = &world.layout;
    let it = &layout.workloads[workload];
    let is_safe = |volume: &usize| {
        layout.volumes[*volume].cluster.is_some_and(|n| n < layout.backends)
            || is_waived(world, workload, *volume)
    };
    if it.controller.is_none_or(|controller| controller == Controller::DaemonSet) {
        Some("nothing would start it elsewhere")
    } else if it.has_opted_out {
        Some("it has opted out")
    } else if !it.volumes.iter().all(is_safe) {
        Some("it has a volume that no fence covers")
    } else if !uses_ceph(world, workload) && !world.is_annotated(workload) {
        Some("it has no Ceph volume, and nobody has asked")
    } else {
        None
    }
}

pub fn pod_evicted(world: &World, pod: usize, failover: &str) -> Result<(), Violation> {
    let workload = world.pods[pod].workload;
    let it = &world.layout.workloads[workload];
    let mut versions = world.api.failovers.history.iter().map(|change| &change.object);
    let was_quarantined = versions.any(|it| {
        it.metadata.name.as_deref() == Some(failover) && it.phase() == Phase::Quarantined
    });
    for (holds, otherwise) in [
        (world.layout.policy.evicts_stateless, "the policy does not ask for that"),
        (was_quarantined, "its node was never quarantined"),
        (it.controller == Some(Controller::ReplicaSet), "it is no ReplicaSet's"),
        (it.only_reads_others && !uses_ceph(world, workload), "it can write to a volume"),
        (!it.has_opted_out && !it.tolerates_all, "it was meant to stay"),
    ] {
        require!(world, holds, Promise::P4, "p{pod} is evicted, but {otherwise}");
    }
    Ok(())
}

/// For an eviction from a node that works.
fn may_be_evicted(world: &World, pod: usize, why: (bool, &str)) -> Result<(), Violation> {
    let it = &world.layout.workloads[world.pods[pod].workload];
    for (holds, otherwise) in [
        (
            world.layout.has_every_option && !world.layout.policy.observes,
            "the policy does not ask for that",
        ),
        (it.controller.is_some(), "nothing would start it again"),
        (!it.has_opted_out, "it was meant to stay"),
        why,
    ] {
        require!(world, holds, Promise::P4, "p{pod} is evicted, but {otherwise}");
    }
    Ok(())
}

pub fn pod_drained(world: &World, pod: usize, failover: &str) -> Result<(), Violation> {
    let mut versions = world.api.failovers.history.iter().map(|change| &change.object);
    let had_turn = versions.any(|it| {
        it.metadata.name.as_deref() == Some(failover)
            && it.status.as_ref().is_some_and(|status| status.reboot.is_some())
    });
    may_be_evicted(world, pod, (had_turn, "its node was never to reboot"))
}

pub fn pod_healed(world: &World, pod: usize) -> Result<(), Violation> {
    may_be_evicted(world, pod, (world.pods[pod].was_sick, "its volumes were never sick"))
}
