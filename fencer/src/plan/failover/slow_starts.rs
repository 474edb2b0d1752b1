//! Cuts short a kubelet's pause after a failed try at a replacement.
//!
//! A kubelet can hear of a pod before the API server's node authorizer does, and is then refused the
//! pod's claims. It tries again after 10 to 15 s, or as soon as the pod's annotations change. Only an
//! event tells of the refusal, and events are costly to list, so every slow pod is annotated, once.

use super::draft::Draft;
use crate::plan::action::Action;
use crate::plan::facts::Topic;
use crate::plan::timing::RETRY_START_AFTER;
use crate::snapshot::{PodState, Stage};

pub fn retry(draft: &Draft, namespace: &str, pod: &PodState) -> Option<Action> {
    let is_starting =
        matches!(pod.stage, Stage::Starting | Stage::NotAttached(_) | Stage::NotMounted(_));
    let is_due = is_starting
        && !pod.was_retried
        && pod.node.as_deref() != Some(draft.node_name())
        && draft.facts.has_lasted(
            &draft.key(),
            Topic::Starting(pod.uid.clone()),
            RETRY_START_AFTER,
        );
    is_due.then(|| Action::RetryStart {
        namespace: namespace.to_owned(),
        name: pod.name.clone(),
        uid: pod.uid.clone(),
    })
}
