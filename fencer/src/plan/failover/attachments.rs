//! A volume is released when its VolumeAttachment is gone, and not when Picket has asked for that.

use picket_api::failover::Finding;

use super::draft::Draft;
use crate::plan::facts::Topic;
use crate::plan::reason::{finding, names};
use crate::plan::rules::only_fenced::Releasable;
use crate::plan::timing::{DETACH_DUE, READ_ATTACHMENTS_OFTEN, READ_ATTACHMENTS_SELDOM};
use crate::snapshot::{Attachment, Pod};

const RELEASED: &str = "VolumesReleased";
const STILL_ATTACHED: &str = "StillAttached";

fn is_overdue(draft: &Draft) -> bool {
    draft.facts.has_lasted(draft.node_name(), Topic::Detaching, DETACH_DUE)
}

/// Those of the fenced volumes that no pod on the node needs. `None` until they are listed.
fn left(draft: &Draft, pods: &[Pod]) -> Option<Vec<Attachment>> {
    let (facts, node, coverage) = (draft.facts, draft.node_name(), draft.coverage());
    // The list is of all nodes, and so is not made again once none is left.
    if facts.recall(node, Topic::Detached(pods.len())).is_some() {
        return Some(Vec::new());
    }
    let period = if is_overdue(draft) { READ_ATTACHMENTS_SELDOM } else { READ_ATTACHMENTS_OFTEN };
    let listed = facts.attachments(node, facts.since(node, Topic::Detaching), period)?;
    let left = Releasable::new(facts, pods, &coverage).among(listed);
    if left.is_empty() {
        facts.since(node, Topic::Detached(pods.len()));
    }
    Some(left)
}

/// Kubernetes keeps a deleted Node's volumes attached for seven minutes. And with its own fencing
/// on, ceph-csi fails to detach them for ever, as it looks the Node up. The fence has done all that a
/// detach would. `None` until they are listed.
pub fn to_delete(draft: &Draft, pods: &[Pod]) -> Option<Vec<Attachment>> {
    Some(
        left(draft, pods)?.into_iter().filter(|it| !it.is_being_deleted || it.is_stuck()).collect(),
    )
}

/// What the quarantine begins with, or `None` while the attacher has its time. `done` is what has
/// been done with the pods.
pub fn outcome(draft: &Draft, pods: &[Pod], done: &str) -> Option<Finding> {
    // Our fence says nothing about another machine's volumes.
    let is_ours = draft.node().is_some() || !draft.status.machine_replaced;
    let left = if is_ours { left(draft, pods) } else { Some(Vec::new()) };
    if left.as_ref().is_some_and(Vec::is_empty) {
        return Some(finding(RELEASED, format!("{done}, and the volumes are released")));
    }
    let each = left.iter().flatten().map(|it| match &it.detach_error {
        Some(error) => format!("{} ({error})", it.volume),
        None => it.volume.clone(),
    });
    let which = if left.is_some() { names(each) } else { "they cannot be listed".to_owned() };
    let message = format!(
        "{done}, but volumes are still attached, and their pods wait; check the driver's attacher: {which}"
    );
    is_overdue(draft).then(|| finding(STILL_ATTACHED, message))
}

/// Says so when those that were still attached at the start of the quarantine are released.
pub fn follow(draft: &mut Draft, pods: &[Pod]) {
    if draft.has_recorded(STILL_ATTACHED)
        && !draft.has_recorded(RELEASED)
        && left(draft, pods).is_some_and(|it| it.is_empty())
    {
        draft.record(finding(RELEASED, "the volumes are released"));
    }
}
