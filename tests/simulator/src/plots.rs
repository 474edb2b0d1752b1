//! Seeds whose faults follow a script, for guards that matter only when several rare faults meet.
//! The seed still fixes every delay.

use std::ops::Range;

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::Phase;

use crate::Way;
use crate::dice::Dice;
use crate::faults::Fault;
use crate::world::World;
use crate::world::api::{Kind, Symptom, Target, Trouble};
use crate::world::layout::{Layout, Protection};
use crate::world::machine::Mover;
use crate::world::time::{Ms, SECOND};

pub const PLOTTED_SEEDS: Range<u64> = 1_000_000_000..1_000_000_100;
/// Outlasts every plot.
pub const THROUGHOUT: Ms = 90 * SECOND;

/// When the next faults strike.
#[derive(Clone, Copy)]
pub enum Cue {
    After(Ms),
    Entered(Phase),
}

type Act = (Cue, fn(&mut World));

pub struct Plot {
    pub way: Way,
    fencers: usize,
    pub script: &'static [Act],
}

const PLOTS: [Plot; 9] = [
    // A fence is flipped between its confirmation and the evacuation, behind the cache's back.
    Plot {
        way: Way::CsiAddons,
        fencers: 1,
        script: &[
            (Cue::After(12 * SECOND), |world| strike(world, Fault::Isolation, 1)),
            (Cue::Entered(Phase::Evacuating), |world| {
                stall(world, 0, &[Kind::Fences]);
                world.fencers[0].cut_from_api.extend(world.now, world.now + 3 * SECOND);
                strike(world, Fault::FenceFlipped, 1);
            }),
        ],
    },
    // One fencer uses the last slot, and another that has heard nothing of it finds a node lost.
    Plot {
        way: Way::CsiAddons,
        fencers: 2,
        script: &[
            (Cue::After(12 * SECOND), |world| {
                stall(world, 1, &[Kind::Policies, Kind::Failovers, Kind::Fences]);
                world.fencers[1].cut_from_api.extend(world.now, world.now + 20 * SECOND);
                world.power_off(world.machine_of(1), world.now + THROUGHOUT);
            }),
            (Cue::After(25 * SECOND), |world| {
                world.crash_fencer(0, world.now + THROUGHOUT);
                world.power_off(world.machine_of(2), world.now + THROUGHOUT);
            }),
        ],
    },
    // The witnesses freeze during a blip, and long after it the node's own agent dies.
    Plot {
        way: Way::CsiAddons,
        fencers: 1,
        script: &[
            (Cue::After(12 * SECOND), |world| {
                let (now, number) = (world.now, world.machine_of(1));
                let probes = &mut world.machines[number].hidden_from;
                probes.iter_mut().for_each(|probe| probe.extend(now, now + 5 * SECOND));
            }),
            (Cue::After(4 * SECOND), |world| {
                [0, 2, 3, 4].into_iter().for_each(|node| freeze(world, node))
            }),
            (Cue::After(15 * SECOND), |world| freeze(world, 1)),
        ],
    },
    // A failover is called off, and its node loses the API server before the unfence gets through.
    Plot {
        way: Way::CsiAddons,
        fencers: 1,
        script: &[
            (Cue::After(12 * SECOND), cut_off_while_fences_fail),
            (Cue::Entered(Phase::Fencing), |_| {}),
            (Cue::After(2 * SECOND), |world| strike(world, Fault::Return, 1)),
            (Cue::Entered(Phase::Unfencing), |world| {
                let (now, number) = (world.now, world.machine_of(1));
                world.machines[number].cut_from_api.extend(now, now + THROUGHOUT);
            }),
        ],
    },
    // During a quarantine, a backup from the end of an earlier failover takes this one's place.
    Plot {
        way: Way::CsiAddons,
        fencers: 1,
        script: &[
            (Cue::After(12 * SECOND), |world| cut_off(world, 1)),
            (Cue::Entered(Phase::Quarantined), |world| {
                let Some(own) = world.api.unfinished_failovers().next().cloned() else { return };
                let (now, name) = (world.now, own.name_any());
                let mut backup = Failover::new(&name, own.spec.clone());
                backup.status.clone_from(&own.status);
                backup.status.iter_mut().for_each(|status| status.phase = Phase::Unfencing);
                let _ = world.api.failovers.delete(now, &name, None);
                let _ = world.api.failovers.create(now, backup);
            }),
        ],
    },
    // While the fence fails, a person deletes the node's pods. Then all but its kubelet comes back.
    Plot {
        way: Way::CsiAddons,
        fencers: 1,
        script: &[
            (Cue::After(12 * SECOND), cut_off_while_fences_fail),
            (Cue::Entered(Phase::Fencing), |world| {
                for pod in Vec::from_iter(world.pods_on(1).map(|(pod, _)| pod)) {
                    world.remove_pod(pod, Mover::SomeoneElse);
                }
            }),
            (Cue::After(20 * SECOND), |world| {
                let (now, number) = (world.now, world.machine_of(1));
                strike(world, Fault::Return, 1);
                world.machines[number].kubelet_down.extend(now, now + THROUGHOUT);
            }),
        ],
    },
    // A removal that was refused is tried again, and hangs while the node reboots and proves clean.
    Plot {
        way: Way::CsiAddons,
        fencers: 1,
        script: &[
            (Cue::After(12 * SECOND), |world| {
                world.layout.workloads[0].protection = Some(Protection::FromAnyWrite);
                world.api.protects.extend(world.now, world.now + 25 * SECOND);
                world.power_off(world.machine_of(1), world.now + THROUGHOUT);
            }),
            (Cue::Entered(Phase::Quarantined), |world| {
                let (symptom, until) = (Symptom::Hangs(30 * SECOND), world.now + 12 * SECOND);
                world.api.trouble = Some(Trouble { target: Target::Pods, symptom, until });
            }),
            (Cue::After(12 * SECOND), |world| strike(world, Fault::Return, 1)),
        ],
    },
    // A fenced node's client reconnects from a new address behind the cache's back, just before its
    // pod is removed.
    Plot {
        way: Way::CsiAddons,
        fencers: 1,
        script: &[
            (Cue::After(12 * SECOND), |world| strike(world, Fault::ManualFailover, 1)),
            (Cue::Entered(Phase::Evacuating), |world| {
                stall(world, 0, &[Kind::Healths]);
                // The answer to a write would bring the report too.
                let (symptom, until) = (Symptom::IsDenied, world.now + THROUGHOUT);
                world.api.trouble = Some(Trouble { target: Target::Healths, symptom, until });
                strike(world, Fault::NewAddress, 1);
                let number = world.machine_of(1);
                let machine = &mut world.machines[number];
                machine.clients.iter_mut().for_each(|client| client.address = machine.address);
                world.fencers[0].cut_from_api.extend(world.now, world.now + 15 * SECOND);
            }),
        ],
    },
    // The blocklist is cleared just after a fence is read back, and the next read hangs.
    Plot {
        way: Way::Monitors,
        fencers: 1,
        script: &[
            (Cue::After(12 * SECOND), |world| cut_off(world, 1)),
            (Cue::Entered(Phase::Evacuating), |world| {
                world.fencers[0].cut_from_api.extend(world.now, world.now + 4 * SECOND);
                world.monitors.frozen.extend(world.now, world.now + 20 * SECOND);
                world.clear_blocklist(0);
            }),
        ],
    },
];

impl Plot {
    pub fn of(seed: u64) -> Option<&'static Self> {
        PLOTTED_SEEDS.contains(&seed).then(|| &PLOTS[seed as usize % PLOTS.len()])
    }

    pub fn layout(&self, dice: &mut Dice) -> Layout {
        Layout { fencers: self.fencers, ..Layout::plain(dice) }
    }
}

fn strike(world: &mut World, fault: Fault, node: usize) {
    fault.strike(world, node);
}

/// It still reaches Ceph.
fn cut_off(world: &mut World, node: usize) {
    let (now, number) = (world.now, world.machine_of(node));
    let machine = &mut world.machines[number];
    for outage in machine.hidden_from.iter_mut().chain([&mut machine.cut_from_api]) {
        outage.extend(now, now + THROUGHOUT);
    }
}

fn cut_off_while_fences_fail(world: &mut World) {
    world.csi_addons.failing.extend(world.now, world.now + 45 * SECOND);
    cut_off(world, 1);
}

fn stall(world: &mut World, fencer: usize, kinds: &[Kind]) {
    let (now, fencer) = (world.now, &mut world.fencers[fencer]);
    fencer.stale.extend(now, now + THROUGHOUT);
    if let Some(process) = &mut fencer.process {
        for kind in kinds {
            process.watches[*kind as usize].stalled.extend(now, now + THROUGHOUT);
        }
    }
}

fn freeze(world: &mut World, node: usize) {
    let (now, number) = (world.now, world.machine_of(node));
    let machine = &mut world.machines[number];
    machine.agent_down.extend(now, now + THROUGHOUT);
    machine.agent.iter_mut().for_each(|agent| agent.freeze());
}
