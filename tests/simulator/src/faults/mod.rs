//! All that goes wrong. Each seed draws from a few kinds only, so that these meet often.

mod monitors;
mod people;

use strum::{EnumCount, VariantArray};

use crate::Way;
use crate::dice::Dice;
use crate::world::api::{Kind, Symptom, Target, Trouble};
use crate::world::layout::NODES;
use crate::world::machine::{Identity, Machine};
use crate::world::time::{FOR_GOOD, Ms, SECOND};
use crate::world::{World, note};
use people::delete_node;

#[derive(Clone, Copy, Debug, PartialEq, strum::VariantArray, strum::IntoStaticStr)]
pub enum Fault {
    PowerCut,
    Isolation,
    SeveralLost,
    Return,
    Unprobeable,
    OneWayPartition,
    CutFromApi,
    CutFromCeph,
    CephDown,
    KubeletStops,
    AgentCrashes,
    AgentFreezes,
    NewAddress,
    RebootWithNewAddress,
    AddressReused,
    MachineReplaced,
    MachineCloned,
    NodeDeleted,
    NodeClockStep,
    ApiDown,
    ApiSlow,
    WritesHang,
    WritesFail,
    WritesDenied,
    StaleCache,
    RewoundCache,
    FencerCrashes,
    FencerCrashesAfterWrites,
    FencerCutFromApi,
    FencerClockStep,
    CsiAddonsRestarts,
    CsiAddonsDisconnected,
    CsiAddonsFails,
    CsiAddonsSlow,
    CsiAddonsHangs,
    SecondClusterDown,
    ManualFailover,
    OutOfService,
    PodDeleted,
    FenceDeleted,
    FenceFlipped,
    FailoverDeleted,
    PolicyDeleted,
    BackendDeleted,
    PolicyRenamed,
    BackendRenamed,
    ForeignFence,
    ForeignUnfence,
    FenceCopied,
    FenceRestored,
    FailoverRestored,
    CreatedWithOverride,
    Override,
    // Only seeds with a key have the rest.
    BlocklistCleared,
    BlocklistedByHand,
    MonitorsFrozen,
    CommandsLateOrTwice,
    SecretDeleted,
    AddForbidden,
    KeyRemoved,
    // Only seeds with every option have the rest.
    MountBreaks,
    RemediationRequested,
}

impl Fault {
    /// Those that can start a failover.
    pub fn loss(dice: &mut Dice) -> Self {
        match dice.below(20) {
            0..=4 => Self::PowerCut,
            5..=11 => Self::Isolation,
            12 | 13 => Self::SeveralLost,
            14 => Self::CutFromCeph,
            15 => dice.one_of([Self::KubeletStops, Self::CutFromApi]),
            16 => Self::NodeDeleted,
            17 => Self::ManualFailover,
            18 => Self::OutOfService,
            _ => Self::Unprobeable,
        }
    }

    pub fn selection(dice: &mut Dice, way: Way, has_every_option: bool) -> Vec<Self> {
        let (others, of_options) = Self::VARIANTS.split_at(Self::MountBreaks as usize);
        let (common, of_keys) = others.split_at(Self::BlocklistCleared as usize);
        let kinds = dice.one_of([2, 4, 6, 12]);
        let mut drawn: Vec<_> = (0..kinds).map(|_| common[dice.below(common.len())]).collect();
        if way.has_key() {
            drawn.extend((0..dice.within(1..=3)).map(|_| of_keys[dice.below(of_keys.len())]));
        }
        if has_every_option {
            drawn.extend((0..3).map(|_| of_options[dice.below(of_options.len())]));
        }
        drawn.push(Self::Return);
        drawn
    }

    fn may_outlast_the_calm(self) -> bool {
        use Fault::*;
        matches!(
            self,
            PowerCut | Isolation | SeveralLost | WritesHang | SecondClusterDown | ForeignUnfence
        )
    }

    /// Returns whether there was something for it to hit.
    pub fn strike(self, world: &mut World, node: usize) -> bool {
        let now = world.now;
        let lasts = match world.dice.below(10) {
            0 | 1 => world.dice.within(200..=3000),
            2..=7 => world.dice.within(3000..=20_000),
            _ => world.dice.within(20_000..=90_000),
        };
        let until = if self.may_outlast_the_calm() && world.dice.percent(40) {
            FOR_GOOD
        } else {
            now + lasts
        };
        note!(world, "FAULT {self:?}, n{node}, until {}", until / SECOND);
        world.disturb(until);
        let is_hit = self.hit_machine(world, node, until)
            || self.hit_machinery(world, until)
            || self.hit_monitors(world, node, until)
            || (!world.api.down.at(now) && self.meddle(world, node, until).is_some());
        if !is_hit {
            note!(world, "it hits nothing");
        }
        is_hit
    }

    fn hit_machine(self, world: &mut World, node: usize, until: Ms) -> bool {
        let (now, number, nodes) = (world.now, world.machine_of(node), world.layout.nodes);
        let (dice, machine) = (&mut world.dice, &mut world.machines[number]);
        match self {
            Self::PowerCut => world.power_off(number, until),
            Self::Isolation => isolate(world, &[node], until),
            Self::SeveralLost => {
                let lost: Vec<_> =
                    (0..nodes).filter(|it| *it == node || dice.percent(45)).collect();
                note!(world, "lost together: {lost:?}");
                if world.dice.percent(50) {
                    isolate(world, &lost, until);
                } else {
                    lost.iter().for_each(|node| world.power_off(world.machine_of(*node), until));
                }
            }
            Self::Return => machine.outages().for_each(|outage| outage.end(now)),
            Self::Unprobeable => {
                machine.hidden_from.iter_mut().for_each(|it| it.extend(now, until))
            }
            Self::OneWayPartition => {
                for machine in &mut world.machines {
                    if dice.percent(70) {
                        machine.hidden_from[node].extend(now, until);
                    }
                }
            }
            Self::CutFromApi => {
                machine.cut_from_api.extend(now, until + dice.one_of([0, 60 * SECOND]))
            }
            Self::CutFromCeph => machine.cut_from_ceph.extend(now, until),
            Self::CephDown => {
                world.machines.iter_mut().for_each(|it| it.cut_from_ceph.extend(now, until))
            }
            Self::KubeletStops => {
                machine.kubelet_down.extend(now, until + dice.one_of([0, 60 * SECOND]));
                machine.will_register = true;
            }
            Self::AgentCrashes | Self::AgentFreezes => {
                machine.agent_down.extend(now, until);
                machine.agent.take_if(|_| self == Self::AgentCrashes);
                machine.agent.iter_mut().for_each(|agent| agent.freeze());
            }
            Self::NewAddress if machine.is_booted => {
                let address = world.fresh_address();
                world.readdress(number, address);
            }
            Self::RebootWithNewAddress => {
                let address = world.fresh_address();
                reboot_as(world, number, address);
            }
            Self::AddressReused => {
                let address = machine.address;
                let others = (0..nodes).filter(|other| *other != node);
                let Some(holder) = dice.any(others).filter(|_| !machine.is_booted) else {
                    return false;
                };
                reboot_as(world, world.machine_of(holder), address);
            }
            Self::MachineReplaced | Self::MachineCloned => {
                replace(world, number, self == Self::MachineCloned)
            }
            Self::MountBreaks => return world.break_mount(number),
            Self::RemediationRequested if !world.api.down.at(now) => {
                world.request_remediation(node, until)
            }
            Self::NodeClockStep => machine.clock_skew += clock_step(dice),
            _ => return false,
        }
        let machine = &world.machines[number];
        for end in [machine.cut_from_api.until, machine.kubelet_down.until] {
            world.disturb(end.max(now));
        }
        true
    }

    fn hit_machinery(self, world: &mut World, until: Ms) -> bool {
        let (now, dice) = (world.now, &mut world.dice);
        let number = dice.below(world.fencers.len());
        let (fencer, csi_addons) = (&mut world.fencers[number], &mut world.csi_addons);
        match self {
            Self::ApiDown => world.api.down.extend(now, until),
            Self::ApiSlow => world.api.slow.extend(now, until),
            Self::WritesHang | Self::WritesFail | Self::WritesDenied => {
                let symptom = match self {
                    Self::WritesHang => Symptom::Hangs(dice.within(10 * SECOND..=30 * SECOND)),
                    Self::WritesFail => Symptom::Fails,
                    _ => Symptom::IsDenied,
                };
                let any = Target::VARIANTS[dice.below(Target::VARIANTS.len())];
                let target = if until == FOR_GOOD { Target::Pods } else { any };
                world.api.trouble = Some(Trouble { target, symptom, until });
                note!(world, "{target:?}: {symptom:?}");
            }
            Self::StaleCache | Self::RewoundCache => {
                let Some(process) = &mut fencer.process else { return false };
                let kinds =
                    Kind::Remediations as usize + usize::from(world.layout.has_every_option);
                let (only, are_all) = (dice.below(kinds), dice.percent(25));
                let rewind_to = now.saturating_sub(dice.within(SECOND..=40 * SECOND));
                for kind in (0..Kind::COUNT).filter(|kind| are_all || *kind == only) {
                    let watch = &mut process.watches[kind];
                    watch.stalled.extend(now, until);
                    if self == Self::RewoundCache {
                        (watch.rewind_to, watch.stalled.from) = (Some(rewind_to), 0);
                    }
                }
                fencer.stale.extend(now, until);
                note!(world, "of fencer {number}: {:?}", (!are_all).then(|| Kind::VARIANTS[only]));
            }
            Self::FencerCrashes => world.crash_fencer(number, until.min(now + 8 * SECOND)),
            Self::FencerCrashesAfterWrites => fencer.crash_prone.extend(now, until),
            Self::FencerCutFromApi => fencer.cut_from_api.extend(now, until),
            Self::FencerClockStep => fencer.clock_skew += clock_step(dice),
            Self::CsiAddonsRestarts => world.restart_csi_addons(),
            Self::CsiAddonsDisconnected => csi_addons.disconnected.extend(now, until),
            Self::CsiAddonsFails => csi_addons.failing.extend(now, until),
            Self::CsiAddonsSlow => csi_addons.slow.extend(now, until),
            Self::CsiAddonsHangs => csi_addons.hanging.extend(now, until),
            Self::SecondClusterDown if world.layout.backends == 2 => {
                csi_addons.second_cluster_down.extend(now, until)
            }
            _ => return false,
        }
        true
    }
}

fn clock_step(dice: &mut Dice) -> i64 {
    dice.one_of([-1, 1]) * dice.one_of([2, 30, 900, 86_400]) * 1000
}

/// They still reach one another, and mostly Ceph.
fn isolate(world: &mut World, nodes: &[usize], until: Ms) {
    let (now, keep_ceph) = (world.now, world.dice.percent(70));
    for machine in world.machines.iter_mut().filter(|machine| !machine.is_replaced) {
        let is_inside = nodes.contains(&machine.node);
        for other in (0..NODES.len()).filter(|other| nodes.contains(other) != is_inside) {
            machine.hidden_from[other].extend(now, until);
        }
        if is_inside {
            machine.cut_from_api.extend(now, until);
        }
        if is_inside && !keep_ceph {
            machine.cut_from_ceph.extend(now, until);
        }
    }
}

fn reboot_as(world: &mut World, number: usize, address: std::net::IpAddr) {
    let until = world.now + world.dice.within(500..=6000);
    world.machines[number].next_address = Some(address);
    world.machines[number].outages().for_each(|outage| outage.end(world.now));
    world.power_off(number, until);
}

/// The old machine is not always off, and the new one does not always get a Node of its own.
fn replace(world: &mut World, old: usize, is_clone: bool) {
    let (now, Machine { node, address, hidden_from, .. }) = (world.now, &world.machines[old]);
    let (node, mut address, hidden_from) = (*node, *address, *hidden_from);
    if !world.machines[old].is_booted || world.dice.percent(40) {
        world.power_off(old, FOR_GOOD);
    }
    if world.machines[old].is_booted || world.dice.percent(50) {
        address = world.fresh_address();
    }
    world.machines[old].is_replaced = true;
    if world.dice.percent(50) && !world.api.down.at(now) {
        delete_node(world, node);
    }
    let new = world.machines.len();
    let mut identity = Identity::unique(&world.layout, new);
    let original = world.machines[old].identity.clone();
    if world.dice.percent(70) {
        identity.internal_ip = original.internal_ip;
    }
    if is_clone {
        identity.system_uuid = original.system_uuid;
    }
    if is_clone && world.dice.percent(15) {
        identity.hardware_addresses = original.hardware_addresses;
    }
    note!(world, "m{new} replaces m{old}: {identity:?}");
    world.machines.push(Machine { hidden_from, ..Machine::new(identity, node, address) });
    world.machines[new].outages().for_each(|outage| outage.end(now));
    let until = now + world.dice.within(500..=15_000);
    world.power_off(new, until);
}
