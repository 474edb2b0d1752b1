//! Whose an entry in Ceph's blocklist is.
//!
//! Ceph records no owner and counts no references, and an entry that is added again keeps its first
//! expiry. So a fence notes the entries that are there before it is sent, each with its expiry, and
//! takes for its own only one that is not among them and that lasts as long as Picket's do.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{BlocklistEntry, Fence, FenceState};

use super::{Facts, Topic, is_restored};
use crate::monitors::{Entry, FENCE_LASTS, keys_of};
use crate::plan::timing::{CLOCK_SKEW, LATE_ENTRIES_FOR, OUR_ENTRIES_OUTLAST};

pub fn for_the_record(entry: &Entry) -> BlocklistEntry {
    BlocklistEntry { address: entry.key.to_string(), until: MicroTime(entry.until) }
}

/// The guard `earlier-entry`. A fence that is not read back has never looked, and takes any range.
fn is_new_to(fence: &Fence, entry: &Entry) -> bool {
    let is_new = |earlier: &Vec<_>| !earlier.contains(&for_the_record(entry));
    fence.monitors.as_ref().is_none_or(|at| at.earlier.as_ref().is_some_and(is_new))
}

/// Whether the fence has put the entry there, or counts on having done so.
pub fn may_have_made(fence: &Fence, entry: &Entry) -> bool {
    keys_of(fence).any(|key| key == entry.key) && is_new_to(fence, entry)
}

impl Facts<'_> {
    pub fn has_made(&self, failover: &Failover, fence: &Fence, entry: &Entry) -> bool {
        let began = failover.creation_timestamp().map_or(self.now.wall, |created| created.0);
        began.checked_add(OUR_ENTRIES_OUTLAST).is_ok_and(|least| entry.until >= least)
            && may_have_made(fence, entry)
    }

    /// Whether a request of this failover's may yet land, though its fences have been lifted.
    pub fn has_just_ended(&self, failover: &Failover) -> bool {
        let last_step = failover.status.as_ref().and_then(|status| status.timeline.last());
        let end = last_step.and_then(|step| step.time.0.checked_add(LATE_ENTRIES_FOR).ok());
        let left = end.and_then(|end| Duration::try_from(end.duration_since(self.now.wall)).ok());
        // The stopwatch goes on when the clock is stepped forward.
        let name = failover.name_any();
        if let Some(left) = left {
            self.restart_at(
                &name,
                Topic::LateEntriesEnd,
                self.now.moment + left.min(LATE_ENTRIES_FOR),
            );
        }
        self.recall(&name, Topic::LateEntriesEnd).is_some_and(|end| self.now.moment < end)
    }

    /// Whether it was added during this failover, and for just as long as the fencer adds one.
    pub fn looks_sent_by(&self, failover: &Failover, entry: &Entry) -> bool {
        let began = failover.creation_timestamp().map_or(self.now.wall, |created| created.0);
        let added = entry.until.checked_sub(FENCE_LASTS);
        added.is_ok_and(|added| {
            let outside = began.duration_since(added).max(added.duration_since(self.now.wall));
            Duration::try_from(outside).unwrap_or_default() < CLOCK_SKEW
        })
    }

    /// Whether some failover is to lift it, or would take it for one that has landed late.
    pub fn is_pickets(&self, entry: &Entry) -> bool {
        self.snapshot.failovers.values().filter(|it| !is_restored(it)).any(|failover| {
            let is_open = |fence: &Fence| match fence.state {
                FenceState::Lifted => fence.monitors.is_some() && self.has_just_ended(failover),
                FenceState::Planned | FenceState::Confirmed | FenceState::Repeating => {
                    let status = failover.status.as_ref();
                    !failover.phase().is_finished()
                        && status.is_some_and(|it| !it.unsent.contains(&fence.name))
                }
            };
            failover.fences().iter().any(|it| is_open(it) && self.has_made(failover, it, entry))
        })
    }
}
