//! Ends the faults, and does by hand what the docs ask of an administrator. Nothing more.

use std::net::IpAddr;

use ipnet::IpNet;
use kube::ResourceExt;
use picket_api::failover::{FENCED_TAINT, FenceState, Override, Phase, Trigger};
use picket_fencer::network_fence::{NetworkFence, NetworkFenceSpec, Wanted};

use crate::checker::Exclusion;
use crate::world::api::{self, OUT_OF_SERVICE};
use crate::world::layout::{CLUSTERS, NODES, RBD, cluster_named, node_named};
use crate::world::machine::Client;
use crate::world::time::{FOR_GOOD, MINUTE};
use crate::world::{World, csi_addons, executor, note};

pub const LEFTOVER: &str = "from-an-old-runbook";

/// An `Unfenced` object, which csi-addons carries out again at each restart.
pub fn forget_an_unfence(world: &mut World) {
    let Some(node) = world.layout.leftover_for else { return };
    let spec = NetworkFenceSpec {
        driver: RBD.into(),
        fence_state: Wanted::Unfenced,
        cidrs: vec![IpNet::from(world.machines[node].address).to_string()],
        parameters: [("clusterID".into(), CLUSTERS[0].into())].into(),
        ..Default::default()
    };
    let _ = world.api.fences.create(world.now, NetworkFence::new(LEFTOVER, spec));
}

/// Ends every fault but the loss of those machines that are lost for good.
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
        .filter(|outage| outage.until < FOR_GOOD)
        .chain([&mut world.api.down, &mut world.api.slow])
        .chain(of_csi)
        .chain(of_fencers)
        .for_each(|outage| outage.end(now));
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
    world.apply_configuration();
    world.disturb(now);
}

/// Brings every node back, and turns the machines off that have been replaced.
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
    let _ = world.api.fences.delete(now, LEFTOVER, None);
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
            && world.api.unfinished_failovers().any(|it| it.spec.node_name == name);
        let is_overdue = |since| world.now > since + MINUTE || !is_left_to_picket;
        let clients = machine.clients.len();
        machine.clients.retain(|it| !(it.is_stuck && it.old.is_some_and(|(at, _)| is_overdue(at))));
        if machine.clients.len() < clients || restarts_kubelet {
            note!(world, "the administrator attends to n{node}");
            world.disturb(world.now);
        }
    }
    answer_failovers(world);
    let mut undone = lift_forgotten(world);
    undone.extend(rehouse_csi_addons(world));
    undone.extend(reboot_intruder(world));
    undone
}

/// A pod that got past the fence, at a new address or while another hand had lifted it, cannot be
/// told from an old client. It blocks the rejoin, by name.
fn reboot_intruder(world: &mut World) -> Option<Exclusion> {
    let blocked = world
        .api
        .unfinished_failovers()
        .filter(|it| it.waiting().is_some_and(|held| held.reason == "OldClient"));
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
    note!(world, "the administrator reboots m{number}");
    world.power_off(number, world.now + 1000);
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
        note!(world, "the administrator finds csi-addons a place outside the nodes");
        world.move_csi_addons_away();
        Exclusion::NoNodeForCsiAddons
    })
}

fn answer_failovers(world: &mut World) {
    for failover in world.api.unfinished_failovers().cloned().collect::<Vec<_>>() {
        let recorded = failover.status.as_ref().and_then(|status| status.machine.as_ref());
        let is_off_for_good = world.machines.iter().any(|machine| {
            recorded.is_some_and(|recorded| recorded.system_uuid == machine.system_uuid)
                && machine.is_replaced
                && !machine.is_booted
        });
        let (now, name) = (world.now, failover.name_any());
        let is_refused = failover.waiting().is_some_and(|held| held.reason == "AddressShared");
        if is_off_for_good && failover.spec.override_.is_none() {
            note!(world, "the administrator overrides {name}");
            let _ = world.api.failovers.update(now, &name, None, |failover| {
                failover.spec.override_ = Some(Override::NodeIsOff);
                executor::next_generation(&mut failover.metadata);
            });
        } else if is_refused
            && (failover.spec.trigger, failover.phase()) == (Trigger::Manual, Phase::Pending)
        {
            note!(world, "the administrator withdraws {name}");
            let _ = world.api.failovers.delete(now, &name, None);
        }
    }
}

/// Whether someone deleted a failover of the node while it was fencing, or had fenced.
fn lost_its_record(world: &World, node: usize) -> bool {
    let mut deleted = world.api.failovers.history.iter().filter(|change| change.is_deletion);
    deleted.any(|it| it.object.spec.node_name == NODES[node] && it.object.phase() != Phase::Pending)
}

/// Whether a drill's object was deleted between its fence and its unfence.
fn lost_its_drill(world: &World, address: IpAddr) -> bool {
    let deleted = world.api.fences.history.iter().filter(|change| change.is_deletion);
    deleted.map(|change| &change.object).any(|fence| {
        fence.name_any().starts_with("picket-drill-")
            && fence.spec.fence_state == Wanted::Fenced
            && csi_addons::addresses(fence).any(|named| named == address)
    })
}

fn is_on_record(world: &World, cluster: usize, address: IpAddr) -> bool {
    let mut fences = world.api.unfinished_failovers().flat_map(|failover| failover.fences());
    fences.any(|fence| fence.backend == CLUSTERS[cluster] && fence.cidrs.contains(&address.into()))
        || world.api.fences.all().any(|fence| {
            csi_addons::cluster_of(fence) == Some(cluster)
                && fence.name_any() != LEFTOVER
                && csi_addons::addresses(fence).any(|named| named == address)
        })
}

/// Blocklist entries and taints that no object tells Picket of, for a reason that the docs give.
fn lift_forgotten(world: &mut World) -> Vec<Exclusion> {
    let mut undone = Vec::new();
    for cluster in 0..world.layout.clusters {
        for (address, lingered) in world.blocklists[cluster].clone() {
            let owners = world
                .machines
                .iter()
                .filter(|it| it.addresses.iter().any(|(had, _)| *had == address));
            let is_orphan = owners.into_iter().any(|owner| lost_its_record(world, owner.node))
                || lost_its_drill(world, address);
            let is_in_use =
                world.clients().any(|(_, it)| it.address == address && it.old.is_some());
            if (lingered || is_orphan) && !is_in_use && !is_on_record(world, cluster, address) {
                note!(world, "the administrator lifts {address} on Ceph {cluster}");
                world.blocklists[cluster].remove(&address);
                world.disturb(world.now);
                undone.push(if is_orphan {
                    Exclusion::EveryRecordDeleted
                } else {
                    Exclusion::LingeringRequest
                });
            }
        }
    }
    for (node, name) in NODES.into_iter().enumerate().take(world.layout.nodes) {
        let is_tainted = world.api.node(node).is_some_and(|it| api::has_taint(it, FENCED_TAINT));
        let has_failover = world.api.unfinished_failovers().any(|it| it.spec.node_name == name);
        let has_fence = || {
            let mut records = world.api.fences.all().filter_map(|fence| fence.record());
            records.any(|record| node_named(&record.node_name) == Some(node))
        };
        if is_tainted && !has_failover && lost_its_record(world, node) && !has_fence() {
            note!(world, "the administrator removes the taint of n{node}");
            world.api.set_taint(world.now, node, FENCED_TAINT, false);
            undone.push(Exclusion::EveryRecordDeleted);
        }
    }
    undone
}
