//! What becomes of a pod that Picket leaves on a node.

use picket_api::failover::{Phase, Trigger};

use super::Facts;
use crate::plan::timing::UNKNOWN_AFTER;
use crate::snapshot::Pod;

/// These start another pod as soon as one is being deleted.
const DO_NOT_WAIT: [&str; 3] = ["Job", "ReplicaSet", "ReplicationController"];

/// What Kubernetes does by itself if the node stays lost. A number is seconds from the loss.
#[derive(Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
pub enum LeftToKubernetes {
    #[error("it belongs to the node, and waits for it")]
    BelongsToNode,
    #[error("it tolerates an unreachable node, so Kubernetes never evicts it")]
    NeverEvicted,
    #[error(
        "Kubernetes evicts it about {0} s after the loss, and its controller then starts another"
    )]
    ReplacedLater(u64),
    #[error(
        "Kubernetes deletes it about {0} s after the loss, but it stays Terminating, and keeps its name, until the node is back or its Node is deleted"
    )]
    StaysTerminating(u64),
    #[error("Kubernetes deletes it about {0} s after the loss, and nothing recreates it")]
    NotRecreated(u64),
    #[error("it is being deleted already, so its controller does not wait for it")]
    BeingDeleted,
}

impl LeftToKubernetes {
    pub fn of(pod: &Pod) -> Self {
        let kind = pod.owner.as_ref().map(|owner| owner.kind.as_str());
        let after = pod.tolerates_loss_for.map(|it| it.saturating_add(UNKNOWN_AFTER.as_secs()));
        match (kind, after) {
            (Some("DaemonSet" | "Node"), _) => Self::BelongsToNode,
            (Some(kind), _) if pod.terminating && DO_NOT_WAIT.contains(&kind) => Self::BeingDeleted,
            (_, None) => Self::NeverEvicted,
            (None, Some(after)) => Self::NotRecreated(after),
            (Some(kind), Some(after)) if DO_NOT_WAIT.contains(&kind) => Self::ReplacedLater(after),
            (Some(_), Some(after)) => Self::StaysTerminating(after),
        }
    }

    pub fn after_seconds(&self) -> Option<u64> {
        match *self {
            Self::BelongsToNode | Self::NeverEvicted | Self::BeingDeleted => None,
            Self::ReplacedLater(after)
            | Self::StaysTerminating(after)
            | Self::NotRecreated(after) => Some(after),
        }
    }
}

impl Facts<'_> {
    /// Whether a node in a failover still runs the pods that need no Ceph: it is back, has lost only
    /// Ceph, or was fenced by hand while it worked. Ready alone outlasts a loss by most of a minute.
    pub fn runs_other_pods(&self, name: &str) -> bool {
        let failover = self.failover_of(name).filter(|it| it.phase() != Phase::Unfencing);
        let node = self.node(name).filter(|node| node.ready.is_some());
        let Some((failover, node)) = failover.zip(node) else { return false };
        let is_renewing = || {
            let lease = self.snapshot.leases.get(name);
            lease.is_some_and(|it| !self.reached(it.unchanged_since + self.renewal(name).window()))
        };
        failover.spec.trigger == Trigger::StorageLoss
            || failover.status.as_ref().is_some_and(|status| status.node_returned)
            || (!self.is_doubted(node) && is_renewing())
    }

    /// Whether the pod was created before its node's failover. Both times are the API server's.
    pub fn is_older_than_failover(&self, node: &str, pod: &Pod) -> bool {
        let began = self.failover_of(node).and_then(|it| it.metadata.creation_timestamp.as_ref());
        pod.created.zip(began).is_some_and(|(created, began)| created < began.0)
    }
}
