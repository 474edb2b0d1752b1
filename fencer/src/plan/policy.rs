//! A `FailoverPolicy`, and its status.

use kube::ResourceExt;
use picket_api::FailoverPolicy;
use picket_api::failover_policy::FailoverPolicyStatus;

use super::cluster::{Cluster, Selection};
use super::pass::Pass;
use super::reason::{Reason, count, finding, set_condition};
use super::{Action, fenceable};

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
enum Unready {
    #[error("spec.nodeSelector is invalid: {0}")]
    InvalidSelector(String),
    #[error("no CephBackend is ready, so no node can be fenced; see `kubectl get cephbackends`")]
    NoBackend,
}

pub struct Policy<'a> {
    pub name: String,
    pub nodes: Selection,
    pub object: &'a FailoverPolicy,
}

impl<'a> Policy<'a> {
    pub fn new(object: &'a FailoverPolicy) -> Self {
        Self {
            name: object.name_any(),
            nodes: Selection::new(object.spec.node_selector.as_ref()),
            object,
        }
    }
}

pub fn publish(cluster: &Cluster, pass: &mut Pass) {
    for policy in &cluster.policies {
        let object = policy.object;
        let no_backend = cluster.backends.iter().all(|backend| backend.route.is_err());
        let unready = policy
            .nodes
            .error()
            .map(Unready::InvalidSelector)
            .or(no_backend.then_some(Unready::NoBackend));
        let mut status = FailoverPolicyStatus {
            observed_generation: object.metadata.generation,
            ready: unready.is_none(),
            conditions: object
                .status
                .as_ref()
                .map(|status| status.conditions.clone())
                .unwrap_or_default(),
            nodes: cluster.nodes_of(policy).count(),
            fenceable_nodes: cluster
                .nodes_of(policy)
                .filter(|node| fenceable::targets(cluster, node).is_ok())
                .count(),
            slots: Vec::new(),
        };
        let applies = format!("applies to {}", count(status.nodes, "node"));
        let selected =
            cluster.snapshot.nodes.values().filter(|node| policy.nodes.contains(node)).count();
        let why = match (unready, selected - status.nodes) {
            (Some(unready), _) => unready.finding(),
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
            pass.act(Action::SetPolicyStatus { policy, deleted: Vec::new() });
        }
    }
}
