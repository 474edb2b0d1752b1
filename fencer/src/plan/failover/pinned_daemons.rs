//! Lets Rook's monitors and OSDs back on a fenced node, when Ceph cannot go on without them.
//!
//! One that was evicted while its node was away can run nowhere else, and waits behind the taint. The
//! taint goes only after an unfence, which needs a quorum of monitors, which may need that very pod. So
//! the taint is lifted until the scheduler has placed it. The fence stays, and nothing is removed from a
//! node that lacks the taint. Another pod that comes in meanwhile is treated as one that was bound late.

use picket_api::failover::FENCED_TAINT;

use super::draft::Draft;
use crate::plan::facts::Topic;
use crate::plan::reason::{finding, names};
use crate::plan::timing::{
    LIFT_TAINT_EVERY, READ_PATH_OFTEN, READ_PINNED_PODS, TAINT_LIFTED_FOR, WAIT_OVERDUE,
};
use crate::time::Moment;

/// By the stored status.
pub fn is_taint_lifted(draft: &Draft) -> bool {
    draft.failover.status.as_ref().is_some_and(|status| status.taint_lifted)
}

/// Decides whether the taint is to be off. `is_held` is whether the failover waits for Ceph.
pub fn review(draft: &mut Draft, is_held: bool) {
    let (facts, key, is_lifted) = (draft.facts, draft.key(), is_taint_lifted(draft));
    draft.status.taint_lifted = false;
    let Some(node) = draft.node().filter(|node| is_held && node.ready == Some(true)) else {
        return;
    };
    let is_in_touch = facts.recent_renewal(node).is_some() && !facts.is_doubted(node);
    if !is_in_touch || !facts.has_lasted(&key, Topic::HeldByCeph, WAIT_OVERDUE) {
        return;
    }
    // Its time starts once the status says that it is lifted, and starts anew each time.
    let is_recent = |last: &Moment| !facts.reached(*last + LIFT_TAINT_EVERY);
    let last_lifted = facts.recall(&key, Topic::TaintLifted).filter(is_recent);
    if is_lifted && last_lifted.is_none() {
        facts.restart(&key, Topic::TaintLifted);
    }
    let waiting =
        facts.pinned_pods(if is_lifted { READ_PATH_OFTEN } else { READ_PINNED_PODS }).iter();
    // Behind a cordon, or any other taint, it would wait all the same.
    let waiting = waiting.filter(|pod| pod.is_kept_off_only_by(node, FENCED_TAINT));
    let waiting = Vec::from_iter(waiting.map(|pod| format!("{}/{}", pod.namespace, pod.name)));
    if waiting.is_empty() {
        return;
    }
    if is_lifted {
        draft.status.taint_lifted =
            last_lifted.is_none_or(|it| !facts.reached(it + TAINT_LIFTED_FOR));
    } else if last_lifted.is_none() {
        draft.status.taint_lifted = true;
        let message = format!(
            "Ceph does not answer, and {} can run only on this node; lifting the taint until the scheduler has put it there. Any fence stays",
            names(waiting)
        );
        draft.record_warning(finding("TaintLifted", message));
    }
}
