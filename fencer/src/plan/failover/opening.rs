//! Opens a `Failover` for a node that is found lost.

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{FailoverSpec, Phase, Trigger};
use picket_api::failover_policy::Mode;

use super::PODS_TO_WAIT;
use crate::network_fence::MANAGED_BY;
use crate::plan::cluster::Cluster;
use crate::plan::pass::{Pass, Topic};
use crate::plan::reason::{finding, names, stem};
use crate::plan::workload::{self, Assessment, Coverage, Wishes};
use crate::plan::{Action, News, Seen, fenceable, storage_path, verdict};
use crate::snapshot::{Node, Pod};

pub fn open_for_lost_nodes(cluster: &Cluster, pass: &mut Pass) {
    let nodes = cluster.snapshot.nodes.values().chain(cluster.deleted);
    for node in nodes.filter(|node| cluster.failover_of(&node.name).is_none()) {
        let Some(policy) = cluster.policy_of(node).map(|policy| &policy.object.spec) else {
            continue;
        };
        let mut suspicions = verdict::suspicions(cluster, pass, node, policy);
        if policy.mode == Mode::Observe {
            suspicions.retain(|suspicion| !is_observed(cluster, pass, node, suspicion.trigger));
        }
        if suspicions.is_empty() {
            continue;
        }
        let Some(pods) = pass.pods(&node.name, PODS_TO_WAIT) else { continue };
        let assessments = foresee(cluster, node, pods);
        suspicions.retain(|suspicion| is_worth_it(cluster, node, &assessments, suspicion.trigger));
        if suspicions.is_empty() {
            report_stranded(pass, node, &assessments);
        } else if let Some(verdict) = verdict::confirm(cluster, pass, node, &suspicions) {
            let spec = FailoverSpec {
                node_name: node.name.clone(),
                trigger: verdict.trigger,
                evidence: Some(verdict.evidence),
                override_: None,
            };
            create(pass, spec, Vec::new());
        }
    }
}

/// What a fence would do for the node's pods. If it cannot be fenced, what one should do.
pub fn foresee<'p>(cluster: &Cluster, node: &Node, pods: &'p [Pod]) -> Vec<Assessment<'p>> {
    let coverage = match fenceable::targets(cluster, node) {
        Ok(targets) => Coverage::of(targets.iter().flat_map(|target| target.covers)),
        Err(_) => Coverage::of(cluster.backends_of(node).flat_map(|backend| &backend.covers)),
    };
    workload::assess(
        cluster,
        pods,
        &coverage,
        &Wishes { policy: cluster.selecting(node), records: &[] },
    )
}

/// Whether a fence for this reason would help any pod.
pub fn is_worth_it(
    cluster: &Cluster,
    node: &Node,
    assessments: &[Assessment],
    trigger: Trigger,
) -> bool {
    let mut movable = assessments.iter().filter(|it| it.stays.is_none()).map(|it| it.pod);
    match trigger {
        Trigger::StorageLoss => storage_path::lost_by(cluster, node).is_some_and(|backend| {
            let lost = Coverage::of(&backend.covers);
            movable
                .flat_map(|pod| cluster.volumes().of_pod(pod))
                .any(|(_, volume)| lost.covers(volume))
        }),
        // Kubernetes moves every pod of such a node, and may have done so already.
        Trigger::OutOfService => {
            let clients = cluster.report(&node.name).and_then(|report| report.clients.as_ref());
            assessments.iter().any(|it| it.is_cut_off)
                || clients.is_some_and(|it| !it.pod_volumes.is_empty())
        }
        _ => movable.next().is_some(),
    }
}

/// Whether this very loss is on record.
fn is_observed(cluster: &Cluster, pass: &mut Pass, node: &Node, trigger: Trigger) -> bool {
    if matches!(trigger, Trigger::StorageLoss | Trigger::NodeDeleted | Trigger::OutOfService) {
        return pass.recall(&node.name, Topic::Observed(trigger)).is_some();
    }
    let last_heard = verdict::lease_renew_time(cluster, &node.name);
    let observed =
        cluster.snapshot.failovers.values().filter(|failover| failover.phase() == Phase::Observed);
    let mut evidence = observed
        .filter(|failover| failover.spec.node_name == node.name)
        .flat_map(|failover| &failover.spec.evidence);
    evidence.any(|evidence| evidence.lease_renew_time == last_heard)
}

/// A lost node with no movable pod is left alone, but pods that are stuck on it are named once.
fn report_stranded(pass: &mut Pass, node: &Node, assessments: &[Assessment]) {
    if assessments.is_empty()
        || node.ready.is_some()
        || !pass.is_due(&node.name, Topic::NothingMovable, std::time::Duration::MAX)
    {
        return;
    }
    let each = assessments.iter().filter_map(|Assessment { pod, stays, .. }| {
        Some(format!("{}/{} ({})", pod.namespace, pod.name, stays.as_ref()?))
    });
    let why = finding(
        "NothingMovable",
        format!("not fenced, because no pod with a Ceph volume could move: {}", names(each)),
    );
    pass.announce(News::about_node(node, true, why));
}

pub fn create(pass: &mut Pass, spec: FailoverSpec, adopting: Vec<Seen>) {
    let name = format!("{}-{}", stem(&spec.node_name), pass.now.wall.strftime("%Y%m%d-%H%M%S"));
    let mut failover = Box::new(Failover::new(&name, spec));
    failover.labels_mut().insert(MANAGED_BY.0.into(), MANAGED_BY.1.into());
    pass.act(Action::CreateFailover { failover, adopting });
}
