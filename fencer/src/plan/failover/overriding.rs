//! `spec.override`, the way out of every state that a failover can be stuck in.

use picket_api::failover::{FenceState, OVERRIDE_IGNORED, Phase};

use super::draft::{Draft, Entry};
use crate::monitors::{Key, keys_of};
use crate::plan::facts::{Topic, objects_of};
use crate::plan::reason::{Reason, finding, names};
use crate::plan::rules::unfence_on_proof::overridden;
use crate::plan::timing::OVERRIDE_GRACE;

/// Stores from when on an override counts, and says so if one does not.
pub fn note(draft: &mut Draft) {
    let (is_set, phase) = (draft.failover.spec.override_.is_some(), draft.status.phase);
    if !is_set && (phase.needs_fence() || draft.is_stuck) {
        draft.status.override_after = draft.failover.metadata.generation;
    }
    // In these it has done its work, or has none to do.
    let is_spent = phase.is_finished() || (phase == Phase::Unfencing && !draft.is_stuck);
    if !is_set || draft.status.override_after.is_some() || is_spent {
        return draft.status.conditions.retain(|it| it.type_ != OVERRIDE_IGNORED);
    }
    let why = finding(
        OVERRIDE_IGNORED,
        "spec.override was set too early to count: before the fence was requested, or before the unfence got stuck. If you mean it now, remove it and then set it again, which can corrupt data if the machine still runs",
    );
    if draft.set_condition(OVERRIDE_IGNORED, true, why.clone()) {
        draft.warn(why);
    }
}

/// Before the quarantine, an override ends only a failover that is not about to get there.
/// Returns whether it has.
pub fn cuts_short(draft: &mut Draft) -> bool {
    let permit = match overridden(draft.facts, draft.failover) {
        Some(Ok(permit)) => permit,
        Some(Err(blocker)) => {
            draft.wait(blocker.finding(), true);
            return false;
        }
        None => return false,
    };
    let is_due = draft.facts.has_lasted(&draft.key(), Topic::Overridden, OVERRIDE_GRACE);
    if is_due {
        draft.enter(Entry::Unfencing(permit));
    }
    is_due
}

/// Ends a failover whose fence cannot be lifted. Upkeep deletes its objects.
pub fn abandon(draft: &mut Draft) {
    let fences = draft.status.fences.iter().chain(&draft.status.ceded);
    let unlifted = fences.filter(|it| it.state != FenceState::Lifted || it.unanswered);
    let message = format!(
        "an administrator has ended it before it was done. Lift by hand, with `ceph osd blocklist range rm`, what Ceph may still blocklist: {}",
        names(unlifted.flat_map(|fence| {
            let as_typed = |key| match key {
                Key::Range(cidr) => format!("{cidr} on {}", fence.backend),
                Key::Address(_) => format!("{key} on {} (without `range`)", fence.backend),
            };
            keys_of(fence).map(as_typed)
        }))
    );
    draft.status.retired = objects_of(&draft.status).cloned().collect();
    let why = finding("FenceAbandoned", message);
    draft.warn(why.clone());
    draft.enter(Entry::Aborted(why));
}
