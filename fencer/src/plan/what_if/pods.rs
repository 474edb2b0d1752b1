//! What would happen to each of a node's pods, and when.

use std::cmp::Reverse;

use picket_api::failover::Finding;
use serde::Serialize;

use crate::plan::facts::{Coverage, Facts, LeftToKubernetes};
use crate::plan::reason::Reason;
use crate::plan::rules::only_fenced::Classified;
use crate::plan::rules::only_stateless::is_evictable;
use crate::snapshot::{Node, Pod};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum PodAction {
    /// As soon as the fence is confirmed.
    Move,
    /// Once the others have moved.
    Evict,
    Leave,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodOutlook {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub priority: i32,
    /// What a failover does with it.
    pub action: PodAction,
    /// Why it is left although it has a Ceph volume, or what will hold its replacement up.
    pub why: Option<Finding>,
    /// What Kubernetes does by itself if it stays on the lost node.
    pub otherwise: Finding,
    /// From the loss until Kubernetes deletes it.
    pub deleted_after_seconds: Option<u64>,
}

/// In the order in which a failover would come to them.
pub fn outlooks(
    facts: &Facts,
    node: &Node,
    pods: &[Pod],
    classified: &[Classified],
) -> Vec<PodOutlook> {
    let coverage = Coverage::of(facts.backends_of(node).flat_map(|backend| &backend.covers));
    let outlook = |pod: &Pod| {
        let held = || facts.held_attachment(node, (&pod.namespace, &pod.volumes), &coverage);
        let (action, why) = match classified.iter().find(|it| it.pod.uid == pod.uid) {
            Some(Classified { stays: Some(why), .. }) => (PodAction::Leave, Some(why.finding())),
            Some(Classified { stays: None, .. }) => (PodAction::Move, held()),
            None if is_evictable(facts, &node.name, pod) => (PodAction::Evict, held()),
            None => (PodAction::Leave, None),
        };
        let otherwise = LeftToKubernetes::of(pod);
        PodOutlook {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            priority: pod.priority,
            action,
            why,
            deleted_after_seconds: otherwise.after_seconds(),
            otherwise: otherwise.finding(),
        }
    };
    let mut outlooks: Vec<_> = pods.iter().map(outlook).collect();
    outlooks.sort_by_key(|it| (it.action, Reverse(it.priority)));
    outlooks
}
