//! A `FailoverPolicy`, and its status.

use kube::ResourceExt;
use picket_api::FailoverPolicy;
use picket_api::failover::Finding;
use picket_api::failover_policy::FailoverPolicyStatus;

use super::cluster::{Cluster, Selection};
use super::pass::Pass;
use super::reason::{Reason, count, finding, names, set_condition};
use super::rota::Attended;
use super::slots::{self, InUse};
use super::{Action, fenceable};
use crate::prerequisites;
use crate::snapshot::Pod;

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
enum Unready {
    #[error("spec.{0} is invalid: {1}")]
    InvalidSelector(&'static str, String),
    #[error("no CephBackend is ready, so no node can be fenced; see `kubectl get cephbackends`")]
    NoBackend,
}

pub struct Policy<'a> {
    pub name: String,
    pub nodes: Selection,
    pub object: &'a FailoverPolicy,
    excluded_pods: Option<Selection>,
}

impl<'a> Policy<'a> {
    pub fn new(object: &'a FailoverPolicy) -> Self {
        Self {
            name: object.name_any(),
            nodes: Selection::new(object.spec.node_selector.as_ref()),
            object,
            excluded_pods: (object.spec.workloads.iter().flat_map(|it| &it.exclude_pods).next())
                .map(|selector| Selection::new(Some(selector))),
        }
    }

    /// A selector that cannot be read might have meant any pod.
    pub fn excludes(&self, pod: &Pod) -> bool {
        let workloads = self.object.spec.workloads.as_ref();
        workloads.is_some_and(|workloads| workloads.exclude_namespaces.contains(&pod.namespace))
            || (self.excluded_pods.as_ref())
                .is_some_and(|it| it.error().is_some() || it.matches(&pod.labels))
    }

    /// What the check of the fencer's prerequisites has written, and alone withdraws.
    fn lack(&self) -> Option<Finding> {
        let mut conditions = self.object.status.iter().flat_map(|status| &status.conditions);
        let lack =
            conditions.find(|it| it.type_ == "Ready" && prerequisites::is_lack(&it.reason))?;
        Some(finding(&lack.reason, &lack.message))
    }

    fn invalid_selector(&self) -> Option<Unready> {
        let of_pods = self.excluded_pods.as_ref().and_then(Selection::error);
        (self.nodes.error().map(|error| Unready::InvalidSelector("nodeSelector", error)))
            .or(of_pods.map(|error| Unready::InvalidSelector("workloads.excludePods", error)))
    }
}

pub fn publish(cluster: &Cluster, pass: &mut Pass, attended: &Attended) {
    for policy in &cluster.policies {
        let object = policy.object;
        let no_backend = cluster.backends.iter().all(|backend| backend.route.is_err());
        let unready = policy.invalid_selector().or(no_backend.then_some(Unready::NoBackend));
        let unready = policy.lack().or(unready.map(|unready| unready.finding()));
        let InUse { slots, deleted } = slots::in_use(cluster, pass, policy);
        let nodes: Vec<_> = cluster.nodes_of(policy).collect();
        let mut status = FailoverPolicyStatus {
            observed_generation: object.metadata.generation,
            ready: unready.is_none(),
            conditions: object
                .status
                .as_ref()
                .map(|status| status.conditions.clone())
                .unwrap_or_default(),
            nodes: nodes.len(),
            fenceable_nodes: fenceable::count(cluster, &nodes, attended),
            slots,
        };
        let selected = cluster.snapshot.nodes.values().filter(|node| policy.nodes.contains(node));
        let (opted_out, selected): (Vec<_>, Vec<_>) =
            selected.partition(|node| cluster.has_opted_out(node));
        let mut applies = format!("applies to {}", count(status.nodes, "node"));
        if !opted_out.is_empty() {
            applies +=
                &format!(", and not to {}, by a label", names(opted_out.iter().map(|it| &it.name)));
        }
        let pause =
            object.spec.paused_until.as_ref().filter(|until| !pass.reached_by_wall(until.0));
        let why = match (unready, selected.len() - status.nodes) {
            (Some(unready), _) => unready,
            (None, _) if let Some(until) = pause => {
                finding("Paused", format!("{applies}, but starts no failover until {}", until.0))
            }
            (None, 0) => finding("Accepted", applies),
            (None, taken) => finding(
                "Overlapping",
                format!("{applies}; a policy earlier by name has taken {taken} more"),
            ),
        };
        set_condition(
            &mut status.conditions,
            "Ready",
            status.ready,
            why,
            status.observed_generation,
            pass.now.wall,
        );
        if object.status.as_ref() != Some(&status) {
            let policy = Box::new(FailoverPolicy { status: Some(status), ..object.clone() });
            pass.act(Action::SetPolicyStatus { policy, deleted });
        }
    }
}
