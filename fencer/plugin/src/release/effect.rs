//! What an override would do to a `Failover`, and whether the one that it has counts.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use picket_api::Failover;
use picket_api::failover::Phase;

/// csi-addons and the monitors answer in seconds, unless they are broken.
const LONGEST_ANSWER: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    LiftFence,
    /// Pods may be left to move, so the fencer first gives the failover time to go on.
    LiftFenceIfStuck,
    GiveUpUnfence,
    /// The records of the fence are lost.
    RemoveTaint,
}

impl Effect {
    /// `None` if the fencer would not obey an override now.
    pub fn of(failover: &Failover, now: Timestamp) -> Option<Self> {
        let is_open = override_after(failover).is_some();
        // One that does not count keeps the fencer from writing `overrideAfter`.
        let is_set = failover.spec.override_.is_some();
        let reason = failover.waiting().map_or("", |it| &it.reason);
        match failover.phase() {
            Phase::Quarantined => Some(Self::LiftFence),
            Phase::Fencing | Phase::Evacuating => {
                (is_open || is_set).then_some(Self::LiftFenceIfStuck)
            }
            Phase::Unfencing => (is_open || (is_set && unfence_is_stuck(failover, reason, now)))
                .then_some(Self::GiveUpUnfence),
            Phase::Pending => {
                (is_open || (is_set && reason == "RecordsLost")).then_some(Self::RemoveTaint)
            }
            Phase::Completed | Phase::Aborted | Phase::Observed => None,
        }
    }

    pub fn lifts_fence(self) -> bool {
        matches!(self, Self::LiftFence | Self::LiftFenceIfStuck)
    }
}

/// The generation after which an override counts. A status from a backup is another object's.
pub fn override_after(failover: &Failover) -> Option<i64> {
    let status = failover.status.as_ref()?;
    status.override_after.filter(|_| status.object_uid == failover.metadata.uid)
}

/// Whether it has an override that counts, or one that has done its work.
pub fn is_released(failover: &Failover, now: Timestamp) -> bool {
    let counts = override_after(failover).is_some_and(|it| Some(it) < failover.metadata.generation);
    let is_obeyed = failover.phase() == Phase::Unfencing && Effect::of(failover, now).is_none();
    failover.spec.override_.is_some() && (counts || is_obeyed)
}

fn unfence_is_stuck(failover: &Failover, reason: &str, now: Timestamp) -> bool {
    match reason {
        "" | "PodsStopping" | "Repeating" | "TaintUnanswered" | "OtherFailover" => false,
        "UnfenceUnanswered" | "NotReadBack" | "FenceNotDeleted" | "ClearingFencePath" => {
            let timeline = failover.status.iter().flat_map(|status| &status.timeline);
            let first = timeline.rev().take_while(|it| it.phase == Phase::Unfencing).last();
            first.is_some_and(|it| now.duration_since(it.time.0) > LONGEST_ANSWER)
        }
        _ => true,
    }
}
