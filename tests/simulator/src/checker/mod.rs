//! Judges Picket by the world's truth. It uses nothing of the fencer but the `NetworkFence` type.

mod addresses;
mod data;
mod entries;
mod exclusions;
pub mod liveness;
pub mod machines;
pub mod patience;
mod rollback;
mod verdicts;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::Phase;

use crate::world::layout::node_named;
use crate::world::time::Ms;
use crate::world::{Basis, Deed, World};
pub use exclusions::Exclusion;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    P1,
    P2,
    P3,
    P4,
    P5,
    P6,
    P7,
    P8,
    /// No old client writes after the new owner.
    OneWriter,
    Liveness,
    NoPanic,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub promise: Promise,
    pub at: Ms,
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {:.3} s: {}", self.promise, self.at as f64 / 1000.0, self.what)
    }
}

/// Returns from the function with a violation, unless the condition holds.
macro_rules! require {
    ($world:expr, $holds:expr, $promise:expr, $($what:tt)*) => {
        if !$holds {
            let (promise, at, what) = ($promise, $world.now, format!($($what)*));
            return Err($crate::checker::Violation { promise, at, what });
        }
    };
}
use require;

#[derive(Default)]
pub struct Checker {
    /// Those that have applied in this run.
    pub exclusions: BTreeSet<Exclusion>,
    /// How long each fence that was cleared has stayed so.
    pub gaps: Vec<Ms>,
    /// By cluster and address: when its fence was cleared.
    cleared: BTreeMap<(usize, IpAddr), Ms>,
    /// By client: why it is not Picket's fault if it writes beside a new owner.
    excuses: BTreeMap<usize, Exclusion>,
    /// By workload: the latest client that has been able to write, with its pod and its boot.
    owners: BTreeMap<usize, (usize, usize, String)>,
    /// By UID: the generation that someone set to `Unfenced`, and when.
    flips: BTreeMap<Option<String>, (Option<i64>, Ms)>,
    /// By cluster and address: why the entry was last lifted, if that was not Picket's doing.
    lifts: BTreeMap<(usize, IpAddr), data::Lift>,
    /// The UIDs of the failovers that someone has overridden after their fence was requested.
    overridden: BTreeSet<Option<String>>,
    /// By cluster and address: why Picket may lift the entry without proof, and since when.
    waivers: BTreeMap<(usize, IpAddr), (Exclusion, Ms)>,
    /// The fences that had not been requested when their failover was called off.
    dropped: BTreeSet<String>,
    /// The UIDs of the failovers that had no other.
    untouched: BTreeSet<Option<String>>,
    /// The machine that an agent rebooted last, and the boot that this ended.
    last_reboot: Option<(usize, String)>,
}

impl Checker {
    /// To be called after every step of the world, with what that step did.
    pub fn judge(&mut self, world: &World, deeds: &[Deed]) -> Result<(), Violation> {
        for deed in deeds {
            match deed {
                Deed::FailoverWritten { before, after, basis } => {
                    self.failover_written(world, before.as_deref(), after, *basis)?;
                }
                Deed::FenceCreated(fence) => {
                    addresses::fence_created(world, fence)?;
                    self.must_not_be_dropped(world, fence)?;
                }
                Deed::PodStopped { pod, failover, basis } => {
                    self.pod_stopped(world, *pod, failover, *basis)?;
                }
                Deed::PodEvicted { pod, failover } => {
                    workloads::pod_evicted(world, *pod, failover)?
                }
                Deed::PodDrained { pod, failover } => {
                    workloads::pod_drained(world, *pod, failover)?
                }
                Deed::PodHealed { pod } => workloads::pod_healed(world, *pod)?,
                Deed::Rebooted { machine } => self.rebooted(world, *machine)?,
                Deed::Overridden(failover) if is_before_its_fence(failover) => {
                    self.overridden.remove(&failover.uid());
                }
                Deed::Overridden(failover) => drop(self.overridden.insert(failover.uid())),
                Deed::PodRemoved { pod, basis } => self.pod_removed(world, *pod, *basis)?,
                Deed::VolumeReleased { node, volume, basis } => {
                    self.volume_released(world, *node, *volume, *basis)?;
                }
                Deed::Displaced { client } => self.displaced(world, *client),
                Deed::Unblocked { cluster, address, by, lingered } => {
                    self.unblocked(world, *cluster, *address, by, *lingered)?;
                }
                Deed::Blocked { cluster, address } => {
                    let cleared = self.cleared.remove(&(*cluster, *address));
                    self.gaps.extend(cleared.map(|at| world.now - at));
                }
                Deed::EntryRemoved { cluster, key, entry, failover, basis } => {
                    entries::entry_removed(world, (*cluster, *key), *entry, failover, *basis)?;
                }
                Deed::FailoverGone(failover) => entries::failover_gone(world, failover)?,
                Deed::Flipped(fence) => {
                    self.flips.insert(fence.uid(), (fence.metadata.generation, world.now));
                }
            }
        }
        self.one_writer(world)
    }

    fn failover_written(
        &mut self,
        world: &World,
        before: Option<&Failover>,
        after: &Failover,
        basis: Basis,
    ) -> Result<(), Violation> {
        let (Some(before), Some(node)) = (before, node_named(&after.spec.node_name)) else {
            return Ok(());
        };
        let (from, to, name) = (before.phase(), after.phase(), after.name_any());
        require!(world, to >= from, Promise::P7, "{name} goes back from {from} to {to}");
        self.fences_recorded(world, before, after, basis)?;
        self.note_calling_off(world, before, after)?;
        match (from, to) {
            (Phase::Pending, Phase::Fencing) => self.fencing_begins(world, node, after, basis),
            (_, Phase::Unfencing) if from != to => self.unfencing_begins(world, after, basis),
            _ => Ok(()),
        }
    }
}

/// One that reports lost records is `Pending` too, but its fence came before it.
fn is_before_its_fence(failover: &Failover) -> bool {
    failover.phase() == Phase::Pending
        && failover.waiting().is_none_or(|held| held.reason != "RecordsLost")
}
