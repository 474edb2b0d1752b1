//! Once faults stop, every movable workload runs. Once the nodes are back, nothing is left over.

use std::net::IpAddr;

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::Phase;
use picket_fencer::network_fence::Wanted;

use super::verdicts::{budget, governed};
use super::workloads::{uses_ceph, why_immovable};
use super::{Exclusion, Promise, Violation, machines, require};
use crate::world::ceph::{Form, Origin};
use crate::world::layout::{NODES, Protection, cluster_named};
use crate::world::time::MINUTE;
use crate::world::{World, api, csi_addons};

/// Whether its latest pod can write to all its volumes, wherever that is.
fn runs(world: &World, workload: usize) -> bool {
    let volumes = world.layout.workloads[workload].volumes.len();
    let mut pods = world.live_pods().filter(|(_, pod)| pod.workload == workload);
    pods.any(|(pod, _)| {
        let writing = world.clients().filter(|(machine, client)| {
            client.pod == pod
                && !is_lost(world, machine.node)
                && !machine.is_replaced
                && world.can_write(machine, client)
        });
        writing.count() == volumes
    })
}

pub fn is_lost(world: &World, node: usize) -> bool {
    let machine = &world.machines[world.machine_of(node)];
    [machine.off, machine.cut_from_api].iter().any(|outage| outage.at(world.now + 10_000))
}

fn fences_of(world: &World, node: usize) -> impl Iterator<Item = &Failover> {
    let failovers = world.api.unfinished_failovers().map(|it| &**it);
    failovers.filter(move |it| it.spec.node_name == NODES[node] && it.phase() != Phase::Pending)
}

fn is_fenced(world: &World, node: usize) -> bool {
    fences_of(world, node).next().is_some()
}

/// The fence of an earlier machine of its name does nothing for a node's pods.
fn is_itself_fenced(world: &World, node: usize) -> bool {
    let boot = world.api.node(node).map(|it| api::boot_id(it));
    let shown = boot.and_then(|boot| world.machine_in_boot(boot));
    fences_of(world, node)
        .filter(|failover| failover.phase().needs_fence())
        .filter(|failover| boot.is_none_or(|it| !machines::is_boot_in_doubt(world, failover, it)))
        .any(|failover| shown.is_none_or(|it| machines::counts_as_fenced(world, failover, it)))
}

/// Whether someone else's object keeps asking csi-addons to lift the address, on that cluster or any.
fn is_contested(world: &World, cluster: Option<usize>, address: IpAddr) -> bool {
    let foreign = world.api.fences.all().filter(|it| csi_addons::is_foreign(it));
    foreign.filter(|it| it.spec.fence_state == Wanted::Unfenced).any(|it| {
        cluster.is_none_or(|cluster| csi_addons::cluster_of(it) == Some(cluster))
            && csi_addons::addresses(it).any(|it| it == address)
    })
}

/// Why a fence of the node, or of an address that it has inherited, cannot end before the repair.
fn why_it_stays_fenced(world: &World, node: usize) -> Option<Exclusion> {
    let address = world.machines[world.machine_of(node)].address.into();
    let statuses = world.api.unfinished_failovers().flat_map(|failover| &failover.status);
    let inherited = statuses.flat_map(|status| {
        let lifting = status.fences.iter().filter(|_| status.phase == Phase::Unfencing);
        status.ceded.iter().chain(lifting)
    });
    let inherited = inherited.filter(|it| it.cidrs.contains(&address));
    fences_of(world, node).flat_map(|it| it.fences()).chain(inherited).find_map(|fence| {
        let is_down = world.csi_addons.second_cluster_down.at(world.now);
        if is_down && cluster_named(&fence.backend) == Some(1) {
            return Some(Exclusion::ClusterNotFenced);
        }
        let is_contested = fence.monitors.is_none()
            && fence.cidrs.iter().any(|it| is_contested(world, None, it.addr()));
        is_contested.then_some(Exclusion::ForeignFence)
    })
}

/// Someone else's `Unfenced` object does not make Picket give its own fence up.
fn contested_fences_stand(world: &World) -> Result<(), Violation> {
    let failovers = world.api.unfinished_failovers().filter(|it| it.phase().needs_fence());
    for fence in failovers.flat_map(|failover| failover.fences()) {
        let is_up = |it: &usize| *it == 0 || !world.csi_addons.second_cluster_down.at(world.now);
        let Some(cluster) = cluster_named(&fence.backend).filter(is_up) else { continue };
        for address in fence.cidrs.iter().map(|cidr| cidr.addr()) {
            let is_lifted = is_contested(world, Some(cluster), address)
                && !world.blocklists[cluster].blocks(address)
                && !world.is_fence_path_stranded();
            require!(world, !is_lifted, Promise::Liveness, "{address} is not fenced again");
        }
    }
    Ok(())
}

/// With some nodes still lost. Returns why those workloads that do not run need not.
pub fn workloads_run(world: &World) -> Result<Vec<Exclusion>, Violation> {
    contested_fences_stand(world)?;
    super::entries::own_entries_stand(world)?;
    let controlled =
        world.layout.workloads.iter().enumerate().filter(|(_, it)| it.controller.is_some());
    let stopped =
        controlled.map(|(workload, _)| workload).filter(|workload| !runs(world, *workload));
    let excuse = |workload| {
        let why = why_it_need_not_run(world, workload);
        why.ok_or_else(|| Violation {
            promise: Promise::Liveness,
            at: world.now,
            what: format!("w{workload} does not run"),
        })
    };
    stopped.map(excuse).collect()
}

/// Whether P4 keeps its pod where it is, for its own sake or for one that shares its volume.
pub fn stays(world: &World, workload: usize) -> bool {
    let layout = &world.layout;
    let shares =
        |other: usize| layout.workloads[other].volumes[0] == layout.workloads[workload].volumes[0];
    let is_tied =
        world.live_pods().any(|(_, pod)| pod.workload != workload && shares(pod.workload));
    why_immovable(world, workload).is_some() || is_tied
}

fn why_it_need_not_run(world: &World, workload: usize) -> Option<Exclusion> {
    let layout = &world.layout;
    if stays(world, workload) {
        let is_concerned = uses_ceph(world, workload) || world.is_annotated(workload);
        return Some(if is_concerned { Exclusion::NotMovable } else { Exclusion::NoCephVolume });
    }
    let is_held = |volume: &usize| {
        let attachment = world.kubernetes.attachments[*volume];
        layout.volumes[*volume].cluster.is_none()
            && attachment.is_some_and(|it| {
                world.pods_on(it.node).all(|(_, pod)| pod.workload != workload || pod.is_failed)
            })
    };
    if layout.workloads[workload].volumes.iter().any(is_held) {
        return Some(Exclusion::AttachmentHeld);
    }
    let is_blocked = |node: usize| {
        let address = world.machines[world.machine_of(node)].address;
        let is_others = |machine: &crate::world::machine::Machine| {
            (machine.node != node || machine.is_replaced) && machine.has_had(address)
        };
        world.blocklists.iter().any(|list| list.blocks(address))
            && world.machines.iter().any(is_others)
    };
    let Some(node) = world.live_pods().filter(|(_, pod)| pod.workload == workload).last()?.1.node
    else {
        let has_room = (0..layout.nodes).any(|node| {
            !is_lost(world, node) && !is_blocked(node) && why_it_stays_fenced(world, node).is_none()
        });
        return (!has_room).then_some(Exclusion::NowhereToRun);
    };
    let were_here =
        world.pods.iter().filter(|pod| pod.workload == workload && pod.node == Some(node));
    if layout.workloads[workload].tolerates_all && were_here.count() > 1 && is_fenced(world, node) {
        return Some(Exclusion::ComesBack);
    }
    // A ReplicaSet has a new pod elsewhere while the old one still holds the volume.
    let mut nodes =
        world.live_pods().filter(|it| it.1.workload == workload).flat_map(|it| it.1.node);
    if world.protection_of(workload) == Some(Protection::FromAnyWrite)
        && nodes.any(|node| is_fenced(world, node))
    {
        return Some(Exclusion::DeletionRefused);
    }
    let attached = layout.workloads[workload]
        .volumes
        .iter()
        .filter_map(|it| world.kubernetes.attachments[*it]);
    let mut holders = attached.map(|attachment| attachment.node).chain([node]);
    let uses_second =
        layout.workloads[workload].volumes.iter().any(|it| layout.volumes[*it].cluster == Some(1));
    // An unfence is repeated only once every cluster has carried out the first.
    let is_being_lifted = !is_lost(world, node) && !is_itself_fenced(world, node);
    let held = holders.clone().filter_map(|node| why_it_stays_fenced(world, node));
    if let Some(why) = held
        .into_iter()
        .find(|why| *why != Exclusion::ClusterNotFenced || uses_second || is_being_lifted)
    {
        return Some(why);
    }
    // With no csi-addons to try, a cluster whose monitors do not answer gets no fence at all.
    if uses_second && world.way.has_key() && world.csi_addons.second_cluster_down.at(world.now) {
        return Some(Exclusion::ClusterNotFenced);
    }
    match holders.find(|node| is_lost(world, *node)) {
        Some(lost) => why_it_is_not_fenced(world, lost),
        None if has_foreign_fence_for_good(world, node) => Some(Exclusion::ForeignFence),
        None => is_blocked(node).then_some(Exclusion::AddressInherited),
    }
}

/// Without csi-addons, the object keeps its finalizer. So it does while its request hangs.
fn has_foreign_fence_for_good(world: &World, node: usize) -> bool {
    let address = world.machines[world.machine_of(node)].address;
    let is_asked_for = world.api.fences.all().any(|it| {
        csi_addons::is_foreign(it)
            && it.spec.fence_state == Wanted::Fenced
            && csi_addons::addresses(it).any(|its| its == address)
    });
    (world.is_fence_path_stranded() || is_asked_for)
        && world.blocklists.iter().any(|list| {
            list.entries.get(&(address, Form::Range)).is_some_and(|it| it.origin == Origin::Foreign)
        })
}

fn why_it_is_not_fenced(world: &World, node: usize) -> Option<Exclusion> {
    let layout = &world.layout;
    let nodes = governed(world).filter(|node| world.api.node(*node).is_some());
    let is_lost = |node: &usize| is_lost(world, *node);
    let all = (0..layout.nodes).filter(|node| world.api.node(*node).is_some());
    if all.clone().all(|node| is_lost(&node)) {
        Some(Exclusion::NowhereToRun)
    } else if !is_fenceable(world, node) {
        Some(Exclusion::NotFenceable)
    } else if is_itself_fenced(world, node) {
        None
    } else if layout.policy.observes || layout.opted_out_node == Some(node) {
        Some(Exclusion::NotEnforced)
    } else if 2 * nodes.clone().filter(is_lost).count() > nodes.clone().count()
        || 2 * all.clone().filter(is_lost).count() > all.count()
    {
        Some(Exclusion::Minority)
    } else {
        let wanted =
            governed(world).filter(|node| is_lost(node) || is_fenced(world, *node)).count();
        (wanted > budget(world, nodes.count())).then_some(Exclusion::OverBudget)
    }
}

/// Whether the node, before it was lost, told of addresses that are safe to fence.
fn is_fenceable(world: &World, node: usize) -> bool {
    let report_of = |node: usize| world.api.healths.get(NODES[node])?.report();
    let (Some(report), Some(object)) = (report_of(node), world.api.node(node)) else {
        return false;
    };
    let lease =
        world.api.leases.get(NODES[node]).and_then(|it| it.spec.as_ref()?.renew_time.as_ref());
    let is_current = report.boot_id == api::boot_id(object)
        && object.uid().as_ref() == Some(&report.node_uid)
        && lease.is_none_or(|renewed| renewed.0.duration_since(report.time.0).as_secs() < 660);
    let is_taken = |address| {
        let others = world.machines.iter().filter(|machine| machine.node != node);
        let mut had = others.flat_map(|machine| &machine.addresses).map(|(had, _)| *had);
        had.any(|had| had == address)
            || (!world.way.has_key() && is_contested(world, None, address))
    };
    is_current
        && world.backend_names[..world.layout.backends].iter().all(|backend| {
            let addresses = report.addresses(backend);
            !addresses.is_empty() && !addresses.iter().copied().any(is_taken)
        })
}

/// With every node back and clean. However often the fencer died, this is the one end state.
pub fn all_is_well(world: &World) -> Result<(), Violation> {
    let open = world.api.unfinished_failovers().next();
    let state =
        open.map(|it| (it.name_any(), it.phase(), it.waiting().map(|held| held.reason.clone())));
    require!(world, state.is_none(), Promise::Liveness, "a failover does not end: {state:?}");
    let object = world.api.fences.all().next().map(|fence| fence.name_any());
    require!(
        world,
        object.is_none(),
        Promise::P8,
        "a NetworkFence is left with no failover: {object:?}"
    );
    // That of a drill at the monitors expires by itself.
    let mut entries = world.blocklists.iter().flat_map(|list| &list.entries);
    let entry = entries.find(|(_, it)| it.lasts > 10 * MINUTE).map(|(key, _)| key);
    require!(world, entry.is_none(), Promise::P7, "an address stays in the blocklist: {entry:?}");
    let taint = world.api.nodes.all().flat_map(|node| api::taints(node)).next().map(|it| &it.key);
    require!(world, taint.is_none(), Promise::P7, "a taint is left: {taint:?}");
    let slot =
        world.api.policies.all().flat_map(|policy| &policy.status).flat_map(|it| &it.slots).next();
    require!(world, slot.is_none(), Promise::P7, "a slot stays taken: {slot:?}");
    for (number, workload) in world.layout.workloads.iter().enumerate() {
        let is_down = workload.controller.is_some() && !runs(world, number);
        require!(world, !is_down, Promise::Liveness, "w{number} does not run with every node back");
    }
    let statuses = world
        .api
        .failovers
        .all()
        .filter_map(|it| it.status.as_ref().filter(|status| status.object_uid == it.uid()));
    // One that was being deleted anyway may have no replacement of its own.
    let unseen = statuses.flat_map(|it| it.followed()).find(|(_, it)| it.not_before.is_none());
    let unseen = unseen.map(|(old, it)| (&old.uid, &it.waiting));
    require!(
        world,
        unseen.is_none(),
        Promise::Liveness,
        "a replacement is not seen Ready: {unseen:?}"
    );
    Ok(())
}
