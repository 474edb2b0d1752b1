//! The life of a `Failover`, with one module for each phase.

mod adoption;
mod evacuating;
mod fencing;
mod pending;
mod quarantined;
mod step;
mod unfencing;

use std::time::Duration;

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{FailoverSpec, Phase, Trigger};
use picket_api::failover_policy::Mode;

use super::cluster::Cluster;
use super::pass::{Pass, Topic};
use super::reason::{finding, names};
use super::workload::{self, Assessment, Coverage};
use super::{Action, News, Seen, fenceable, verdict, witness};
use crate::network_fence::MANAGED_BY;
use crate::snapshot::{Node, Pod};
use step::Step;

/// The age of a pod list that is good enough to wait on. A node may be away for months.
const PODS_TO_WAIT: Duration = Duration::from_secs(10);
/// The age of a pod list that is good enough to act on.
const PODS_TO_ACT: Duration = Duration::from_secs(2);
/// Finished failovers are the audit record, so many are kept.
const KEEP_FINISHED: usize = 200;
/// Leaves room for the suffixes of the objects that are named after a node.
const MAX_STEM: usize = 100;

pub fn advance_all(cluster: &Cluster, pass: &mut Pass) {
    for failover in
        cluster.snapshot.failovers.values().filter(|failover| !failover.phase().is_finished())
    {
        let mut step = Step::new(cluster, pass, failover);
        if !adoption::take_over(&mut step) {
            match failover.phase() {
                Phase::Pending => pending::advance(&mut step),
                Phase::Fencing => fencing::advance(&mut step),
                Phase::Evacuating => evacuating::advance(&mut step),
                Phase::Quarantined => quarantined::advance(&mut step),
                Phase::Unfencing => unfencing::advance(&mut step),
                Phase::Completed | Phase::Aborted | Phase::Observed => {}
            }
        }
        step.finish();
    }
}

/// Opens a failover for each node that is found lost, and for each fence that has none.
pub fn open_new(cluster: &Cluster, pass: &mut Pass) {
    adoption::open(cluster, pass);
    for node in
        cluster.snapshot.nodes.values().filter(|node| cluster.failover_of(&node.name).is_none())
    {
        let Some(policy) = cluster.policy_of(node).map(|policy| &policy.object.spec) else {
            continue;
        };
        let suspicions = verdict::suspicions(cluster, pass, node, policy);
        if suspicions.is_empty() || (policy.mode == Mode::Observe && is_observed(cluster, node)) {
            continue;
        }
        let Some(pods) = pass.pods(&node.name, PODS_TO_WAIT) else { continue };
        let assessments = foresee(cluster, node, pods);
        if assessments.iter().all(|assessment| assessment.stays.is_some()) {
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
fn foresee<'p>(cluster: &Cluster, node: &Node, pods: &'p [Pod]) -> Vec<Assessment<'p>> {
    let coverage = match fenceable::targets(cluster, node) {
        Ok(targets) => Coverage::of(targets.iter().flat_map(|target| target.covers)),
        Err(_) => Coverage::of(cluster.backends_of(node).flat_map(|backend| &backend.covers)),
    };
    workload::assess(cluster, pods, &coverage)
}

/// Whether this very loss is on record: the kubelet has not been heard from since.
fn is_observed(cluster: &Cluster, node: &Node) -> bool {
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
        || !pass.is_due(&node.name, Topic::NothingMovable, Duration::MAX)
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

fn create(pass: &mut Pass, spec: FailoverSpec, adopting: Vec<Seen>) {
    let name = format!("{}-{}", stem(&spec.node_name), pass.now.wall.strftime("%Y%m%d-%H%M%S"));
    let mut failover = Box::new(Failover::new(&name, spec));
    failover.labels_mut().insert(MANAGED_BY.0.into(), MANAGED_BY.1.into());
    pass.act(Action::CreateFailover { failover, adopting });
}

/// `name`, or a shorter stand-in that is as unique, to build other names on.
fn stem(name: &str) -> String {
    if name.len() <= MAX_STEM {
        return name.to_owned();
    }
    let start = picket_api::daemon::clip(name, MAX_STEM - 17).trim_end_matches(['.', '-']);
    format!("{start}-{:016x}", witness::hash(name))
}

/// Deletes the oldest finished failovers among those that the fencer created.
pub fn prune(cluster: &Cluster, pass: &mut Pass) {
    let ours = |failover: &&Failover| {
        failover.spec.trigger != Trigger::Manual
            && failover.labels().get(MANAGED_BY.0).is_some_and(|by| by == MANAGED_BY.1)
    };
    let mut finished: Vec<_> = cluster
        .snapshot
        .failovers
        .values()
        .filter(|failover| failover.phase().is_finished())
        .filter(ours)
        .collect();
    finished.sort_by_key(|failover| std::cmp::Reverse(failover.creation_timestamp()));
    for failover in finished.into_iter().skip(KEEP_FINISHED) {
        pass.act(Action::DeleteFailover(Seen::of(failover)));
    }
}
