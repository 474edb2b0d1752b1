//! Ends the faults, and does by hand what the docs ask of an administrator. Nothing more.

use std::net::IpAddr;

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{FENCED_TAINT, FenceState, Override, Phase, Trigger};
use picket_fencer::network_fence::{Progress, Wanted};

use crate::checker::{Exclusion, machines};
use crate::world::api::{self, OUT_OF_SERVICE};
use crate::world::ceph::Origin;
use crate::world::csi_addons::is_foreign;
use crate::world::layout::{NODES, cluster_named, node_named};
use crate::world::machine::Client;
use crate::world::time::{FOR_GOOD, MINUTE};
use crate::world::{Deed, World, csi_addons, executor, manifests, note};

const LEFTOVER: &str = "foreign-from-an-old-runbook";

/// Notes in the trace what the administrator does, and when.
macro_rules! attend {
    ($world:expr, $($what:tt)*) => {{
        $world.attended = $world.now;
        note!($world, "the administrator {}", format_args!($($what)*));
    }};
}

/// An `Unfenced` object, which csi-addons carries out again at each restart.
pub fn forget_an_unfence(world: &mut World) {
    let Some(node) = world.layout.leftover_for else { return };
    let address = world.machines[node].address;
    let fence = manifests::foreign_fence(LEFTOVER, 0, address, Wanted::Unfenced);
    let _ = world.api.fences.create(world.now, fence);
    world.foreign_fences.push((LEFTOVER.into(), FOR_GOOD));
}

pub fn set_override(world: &mut World, name: &str, to: Option<Override>) {
    attend!(world, "sets the override of {name} to {to:?}");
    let written = world.api.failovers.update(world.now, name, None, |failover| {
        failover.spec.override_ = to;
        executor::next_generation(&mut failover.metadata);
    });
    world.deeds.extend(written.ok().filter(|_| to.is_some()).map(Deed::Overridden));
}

/// Ends every fault but those that last until the repair.
pub fn calm(world: &mut World) {
    note!(world, "CALM: only the nodes that are lost for good stay so");
    let (now, csi) = (world.now, &mut world.csi_addons);
    let of_csi = [&mut csi.disconnected, &mut csi.failing, &mut csi.slow, &mut csi.hanging];
    let of_fencers = world.fencers.iter_mut().flat_map(|fencer| {
        let watches = fencer.process.iter_mut().flat_map(|process| &mut process.watches);
        [&mut fencer.cut_from_api, &mut fencer.crash_prone, &mut fencer.stale]
            .into_iter()
            .chain(watches.map(|watch| &mut watch.stalled))
    });
    (world.machines.iter_mut().flat_map(|machine| machine.outages()))
        .chain([&mut csi.second_cluster_down, &mut world.api.protects])
        .filter(|outage| outage.until < FOR_GOOD)
        .chain([&mut world.api.down, &mut world.api.slow])
        .chain(of_csi)
        .chain(world.monitors.outages())
        .chain(of_fencers)
        .for_each(|outage| outage.end(now));
    world.api.trouble.take_if(|trouble| trouble.until < FOR_GOOD);
    let passing = world.foreign_fences.iter_mut().filter(|(_, until)| *until < FOR_GOOD);
    passing.chain(&mut world.requests).for_each(|(_, until)| *until = now);
    // A machine that is back is back for everyone.
    let is_cut_off: Vec<_> = (0..world.layout.nodes)
        .map(|node| world.machines[world.machine_of(node)].cut_from_api.at(now))
        .collect();
    for machine in &mut world.machines {
        for (witness, is_cut) in is_cut_off.iter().enumerate() {
            if *is_cut || is_cut_off[machine.node] {
                machine.hidden_from[witness].extend(now, FOR_GOOD);
            } else {
                machine.hidden_from[witness].end(now);
            }
        }
    }
    world.fencers.iter_mut().for_each(|fencer| fencer.clock_skew = 0);
    world.set_keys(world.way.has_key());
    world.apply_configuration();
    world.disturb(now);
}

/// Brings every node back, and turns the machines off that have been replaced. Only a
/// workload's protection may stay.
pub fn repair(world: &mut World) {
    note!(world, "REPAIR: every node comes back");
    let now = world.now;
    for number in 0..world.machines.len() {
        if world.machines[number].is_replaced {
            world.power_off(number, FOR_GOOD);
        } else {
            world.machines[number].outages().for_each(|outage| outage.end(now));
        }
    }
    world.foreign_fences.iter_mut().for_each(|(_, until)| *until = now);
    world.csi_addons.second_cluster_down.end(now);
    world.api.trouble = None;
    world.disturb(now);
}

/// Looks after the nodes that are up. Returns what it had to undo in Picket's place.
pub fn make_rounds(world: &mut World) -> Vec<Exclusion> {
    for (node, name) in NODES.into_iter().enumerate().take(world.layout.nodes) {
        let number = world.machine_of(node);
        if !world.reaches_api(number) {
            continue;
        }
        world.api.set_taint(world.now, node, OUT_OF_SERVICE, false);
        let machine = &mut world.machines[number];
        let restarts_kubelet = world.api.node(node).is_none() && !machine.will_register;
        machine.will_register |= restarts_kubelet;
        // Picket's own cleanup is only for a node that it has fenced.
        let is_left_to_picket = world.layout.policy.cleanup != "Wait"
            && !world.layout.policy.observes
            && world.layout.opted_out_node != Some(node)
            && world.api.unfinished_failovers().any(|it| it.spec.node_name == name);
        let is_overdue = |since| world.now > since + MINUTE || !is_left_to_picket;
        let clients = machine.clients.len();
        machine.clients.retain(|it| !(it.is_stuck && it.old.is_some_and(|(at, _)| is_overdue(at))));
        if machine.clients.len() < clients || restarts_kubelet {
            attend!(world, "attends to n{node}");
            world.disturb(world.now);
        }
    }
    let mut undone = answer_failovers(world);
    undone.extend(lift_forgotten(world));
    undone.extend(reboot_protected(world));
    undone.extend(rehouse_csi_addons(world));
    undone.extend(reboot_intruder(world));
    undone.extend(mend_mounts(world));
    undone
}

/// Picket has had the time, so it has a reason to hold back, which its events give.
fn mend_mounts(world: &mut World) -> Option<Exclusion> {
    let (now, clients) = (world.now, world.machines.iter_mut().flat_map(|it| &mut it.clients));
    let mended =
        clients.filter_map(|it| it.broken_since.take_if(|since| now > *since + 2 * MINUTE));
    (mended.count() > 0).then(|| {
        attend!(world, "mends a broken mount");
        world.disturb(now);
        Exclusion::NotHealed
    })
}

fn is_held_by(failover: &Failover, reason: &str) -> bool {
    let mut blockers = failover.status.iter().flat_map(|status| &status.blockers);
    failover.waiting().is_some_and(|held| held.reason == reason)
        || blockers.any(|blocker| blocker.reason == reason)
}

/// A pod that Picket may not even mark keeps its old client, until someone else ends it.
fn reboot_protected(world: &mut World) -> Option<Exclusion> {
    let blocked = world.api.unfinished_failovers().filter(|it| is_held_by(it, "OldClient"));
    let number = blocked.filter_map(|it| world.machine_fenced_by(it)).find(|number| {
        let is_kept = |client: &Client| {
            let pod = &world.pods[client.pod];
            !pod.is_gone && !pod.is_failed && world.protection_of(pod.workload).is_some()
        };
        world.reaches_api(*number) && world.machines[*number].clients.iter().any(is_kept)
    })?;
    reboot(world, number);
    Some(Exclusion::DeletionRefused)
}

fn reboot(world: &mut World, number: usize) {
    attend!(world, "reboots m{number}");
    world.power_off(number, world.now + 1000);
}

/// A pod that got past the fence, at a new address or while another hand had lifted it, cannot be
/// told from an old client. It blocks the rejoin, by name.
fn reboot_intruder(world: &mut World) -> Option<Exclusion> {
    let blocked = world.api.unfinished_failovers().filter(|it| is_held_by(it, "OldClient"));
    let number = blocked.into_iter().find_map(|failover| {
        let number = world.machine_of(node_named(&failover.spec.node_name)?);
        let recorded = failover.status.as_ref()?.machine.as_ref()?;
        let is_same_boot = recorded.boot_ids.first() == Some(&world.machines[number].boot_id);
        let is_late = |client: &Client| {
            let is_fenced_by_now =
                failover.fences().iter().any(|it| it.cidrs.contains(&client.address.into()));
            let mut versions =
                world.api.failovers.history.iter().filter(|it| it.at < client.mounted);
            versions.any(|it| {
                let mut confirmed =
                    it.object.fences().iter().filter(|it| it.state == FenceState::Confirmed);
                it.object.uid() == failover.uid()
                    && confirmed.any(|fence| {
                        (fence.cidrs.contains(&client.address.into())
                            || is_same_boot
                            || is_fenced_by_now)
                            && cluster_named(&fence.backend)
                                == world.layout.volumes[client.volume].cluster
                    })
            })
        };
        (world.reaches_api(number) && world.machines[number].clients.iter().any(is_late))
            .then_some(number)
    })?;
    reboot(world, number);
    Some(Exclusion::MountedPastTheFence)
}

/// With every node lost or tainted, its pods have nowhere to run, and no fence can be lifted.
fn rehouse_csi_addons(world: &mut World) -> Option<Exclusion> {
    let has_room = (0..world.layout.nodes).any(|node| {
        world.reaches_api(world.machine_of(node))
            && world.api.node(node).is_none_or(|it| api::taints(it).is_empty())
    });
    let is_up = (0..world.layout.nodes).any(|node| world.reaches_api(world.machine_of(node)));
    (is_up && !has_room && world.is_fence_path_stranded()).then(|| {
        attend!(world, "finds csi-addons a place outside the nodes");
        world.move_csi_addons_away();
        Exclusion::NoNodeForCsiAddons
    })
}

fn answer_failovers(world: &mut World) -> Vec<Exclusion> {
    let mut undone = Vec::new();
    for failover in world.api.unfinished_failovers().cloned().collect::<Vec<_>>() {
        let name = failover.name_any();
        if is_held_by(&failover, "AddressShared")
            && (failover.spec.trigger, failover.phase()) == (Trigger::Manual, Phase::Pending)
        {
            attend!(world, "withdraws {name}");
            let _ = world.api.failovers.delete(world.now, &name, None);
        }
        let fenced = world.machine_fenced_by(&failover).filter(|_| failover.phase().needs_fence());
        let Some(number) = fenced else { continue };
        let machine = &world.machines[number];
        if machine.is_replaced && !machine.is_booted {
            vouch(world, &failover);
        } else if is_held_by(&failover, "MachineReplaced")
            && world.reaches_api(number)
            && machines::is_in_doubt(world, number)
        {
            undone.push(Exclusion::MachineInDoubt);
            if machine.clients.iter().any(|client| world.is_blocklisted(client)) {
                reboot(world, number);
            } else {
                vouch(world, &failover);
            }
        }
    }
    undone
}

/// An override that came too early does not count. It is removed, and set again once it will.
fn vouch(world: &mut World, failover: &Failover) {
    let counts = failover.status.as_ref().is_some_and(|status| status.override_after.is_some());
    match (failover.spec.override_, counts) {
        (None, true) => set_override(world, &failover.name_any(), Some(Override::NodeIsOff)),
        (Some(_), false) => set_override(world, &failover.name_any(), None),
        (None, false) | (Some(_), true) => {}
    }
}

/// Whether someone deleted a failover of the node while it was fencing, or had fenced.
fn lost_its_record(world: &World, node: usize) -> bool {
    let mut deleted = world.api.failovers.history.iter().filter(|change| change.is_deletion);
    deleted.any(|it| it.object.spec.node_name == NODES[node] && it.object.phase() != Phase::Pending)
}

/// Whether a drill's object was deleted before its unfence was done, and while it asked for this.
fn lost_its_drill(world: &World, address: IpAddr, wanted: Wanted) -> bool {
    let deleted = world.api.fences.history.iter().filter(|change| change.is_deletion);
    deleted.map(|change| &change.object).any(|fence| {
        fence.name_any().starts_with("picket-drill-")
            && fence.spec.fence_state == wanted
            && (wanted == Wanted::Fenced || fence.progress() != Progress::Done)
            && csi_addons::addresses(fence).any(|named| named == address)
    })
}

fn was_abandoned(world: &World, address: IpAddr) -> bool {
    let versions = world.api.failovers.history.iter().map(|change| &change.object);
    let mut abandoned = versions.filter(|it| {
        it.status.iter().flat_map(|it| &it.timeline).any(|it| it.reason == "FenceAbandoned")
    });
    abandoned.any(|it| it.fences().iter().any(|fence| fence.cidrs.contains(&address.into())))
        || lost_its_drill(world, address, Wanted::Unfenced)
}

/// With a key, Picket removes a late entry itself, for as long as it has the failover.
fn was_lifted_at_the_monitors(world: &World, cluster: usize, address: IpAddr) -> bool {
    let failovers = world
        .api
        .failovers
        .all()
        .filter_map(|it| it.status.as_ref().filter(|status| status.object_uid == it.uid()));
    failovers.flat_map(|status| status.fences.iter().chain(&status.ceded)).any(|fence| {
        fence.state == FenceState::Lifted
            && fence.monitors.as_ref().is_some_and(|at| at.earlier.is_some())
            && cluster_named(&fence.backend) == Some(cluster)
            && fence.cidrs.contains(&address.into())
    })
}

fn is_on_record(world: &World, cluster: usize, address: IpAddr) -> bool {
    let mut fences = world.api.unfinished_failovers().flat_map(|failover| failover.fences());
    fences.any(|fence| {
        cluster_named(&fence.backend) == Some(cluster) && fence.cidrs.contains(&address.into())
    }) || world.api.fences.all().any(|fence| {
        csi_addons::cluster_of(fence) == Some(cluster)
            && !(is_foreign(fence) && fence.spec.fence_state == Wanted::Unfenced)
            && csi_addons::addresses(fence).any(|named| named == address)
    })
}

/// Blocklist entries and taints that no object tells Picket of, for a reason that the docs give.
fn lift_forgotten(world: &mut World) -> Vec<Exclusion> {
    let mut undone = Vec::new();
    for cluster in 0..world.layout.clusters {
        for (key @ (address, _), entry) in world.blocklists[cluster].entries.clone() {
            let owners = world.machines.iter().filter(|it| it.has_had(address));
            let is_orphan = owners.into_iter().any(|owner| lost_its_record(world, owner.node))
                || lost_its_drill(world, address, Wanted::Fenced)
                || world.deleted_unadopted.contains(&address);
            let is_in_use =
                world.clients().any(|(_, it)| it.address == address && it.old.is_some());
            let is_left_to_picket = was_lifted_at_the_monitors(world, cluster, address);
            let why = match entry.origin {
                Origin::Foreign => Exclusion::ForeignFence,
                _ if was_abandoned(world, address) => Exclusion::FenceAbandoned,
                _ if is_orphan => Exclusion::EveryRecordDeleted,
                Origin::Lingering if !is_left_to_picket => Exclusion::LingeringRequest,
                Origin::Lingering | Origin::Picket => continue,
            };
            if !is_in_use && !is_on_record(world, cluster, address) {
                attend!(world, "lifts {address} on Ceph {cluster}");
                world.blocklists[cluster].remove(key);
                world.disturb(world.now);
                undone.push(why);
            }
        }
    }
    for (node, name) in NODES.into_iter().enumerate().take(world.layout.nodes) {
        let is_tainted = world.api.node(node).is_some_and(|it| api::has_taint(it, FENCED_TAINT));
        let is_told = (world.api.unfinished_failovers())
            .any(|it| it.spec.node_name == name && is_held_by(it, "RecordsLost"));
        let has_fence = || {
            let mut records = world.api.fences.all().filter_map(|fence| fence.record());
            records.any(|record| node_named(&record.node_name) == Some(node))
        };
        if is_tainted && is_told && lost_its_record(world, node) && !has_fence() {
            attend!(world, "removes the taint of n{node}");
            world.api.set_taint(world.now, node, FENCED_TAINT, false);
            undone.push(Exclusion::EveryRecordDeleted);
        }
    }
    undone
}
