//! A ReplicaSet starts another pod as soon as one is deleted, while the old one may still run. So a
//! pod with no fenced volume is evicted only if it can write nowhere, and only if Kubernetes would
//! soon evict it anyway.

use picket_api::Failover;
use picket_api::failover::{Phase, PodOutcome};

use crate::plan::facts::{Facts, Seen};
use crate::plan::timing::DEFAULT_TOLERATION;
use crate::snapshot::Pod;

/// This failover may evict these pods. The highest priority comes first.
#[derive(Clone, Debug, PartialEq)]
pub struct Stateless {
    failover: Seen,
    pods: Vec<Pod>,
}

impl Stateless {
    pub fn failover(&self) -> &Seen {
        &self.failover
    }

    pub fn pods(&self) -> &[Pod] {
        &self.pods
    }
}

/// The guard `stateless`. Ceph's own daemons are ReplicaSets' pods that write to their host.
fn writes_nowhere(facts: &Facts, pod: &Pod) -> bool {
    !pod.writes_to_host && pod.volumes.iter().all(|volume| !facts.is_writable(pod, volume))
}

pub fn is_evictable(facts: &Facts, node: &str, pod: &Pod) -> bool {
    let policy = facts.node(node).and_then(|node| facts.selecting(node));
    policy.is_some_and(|policy| policy.evicts_stateless() && !policy.excludes(pod))
        && !facts.runs_other_pods(node)
        && pod.controller.as_deref() == Some("ReplicaSet")
        && writes_nowhere(facts, pod)
        && pod.tolerates_loss_for.is_some_and(|it| it <= DEFAULT_TOLERATION.as_secs())
        // Its replacement could come straight back.
        && !pod.tolerates_fence
        && !pod.has_opted_out
        && !pod.terminating
}

/// Of the pods that the stored status names. `None` if none is left.
pub fn to_evict(facts: &Facts, failover: &Failover, pods: &[Pod]) -> Option<Stateless> {
    let status = failover.status.as_ref().filter(|it| it.phase == Phase::Quarantined)?;
    let due = status.evicted.iter().filter(|record| record.outcome == PodOutcome::Movable);
    let due = due.filter_map(|record| pods.iter().find(|pod| pod.uid == record.uid));
    let pods: Vec<_> =
        due.filter(|pod| is_evictable(facts, &failover.spec.node_name, pod)).cloned().collect();
    (!pods.is_empty()).then(|| Stateless { failover: Seen::of(failover), pods })
}
