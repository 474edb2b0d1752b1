//! `evictStateless`: once the pods with volumes have gone, those with none follow them.

use std::cmp::Reverse;

use picket_api::failover::{PodOutcome, PodRecord};

use super::draft::Draft;
use super::pod_records::MAX_FOLLOWED;
use crate::plan::action::Action;
use crate::plan::reason::{count, finding};
use crate::plan::rules::only_stateless::{is_evictable, to_evict};
use crate::snapshot::Pod;

/// They are chosen once, as the quarantine begins, so that a ReplicaSet which keeps putting pods on
/// the node is not fought for ever.
pub fn choose(draft: &mut Draft, pods: &[Pod]) {
    let is_recorded = |pod: &Pod| draft.status.pods.iter().any(|it| it.uid == pod.uid);
    let is_chosen =
        |pod: &&Pod| is_evictable(draft.facts, draft.node_name(), pod) && !is_recorded(pod);
    let mut chosen: Vec<_> = pods.iter().filter(is_chosen).collect();
    chosen.sort_by_key(|pod| Reverse(pod.priority));
    for pod in chosen.into_iter().take(MAX_FOLLOWED) {
        draft.expect_replacement(pod);
        draft.status.evicted.push(PodRecord {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            ..Default::default()
        });
    }
    if !draft.status.evicted.is_empty() {
        let pods = count(draft.status.evicted.len(), "pod");
        draft.record(finding("Evicting", format!("evicting {pods} with no writable volume")));
    }
}

pub fn evict(draft: &mut Draft, pods: &[Pod]) {
    let (facts, node) = (draft.facts, draft.node_name());
    let is_another_machine = draft.node().is_none() && draft.status.machine_replaced;
    let mut records = std::mem::take(&mut draft.status.evicted);
    records.retain_mut(|record| {
        match pods.iter().find(|pod| pod.uid == record.uid && !pod.terminating) {
            _ if record.outcome != PodOutcome::Movable => true,
            Some(pod) => is_evictable(facts, node, pod),
            // Its pods are not listed, and may run on there.
            None if is_another_machine => false,
            None => {
                record.outcome = PodOutcome::Moved;
                draft.tell_moved(record, "Evicted", "evicted from");
                true
            }
        }
    });
    draft.status.evicted = records;
    let evict = |stateless| Action::EvictPods { stateless, node: node.to_owned() };
    draft.actions.extend(to_evict(facts, draft.failover, pods).map(evict));
}
