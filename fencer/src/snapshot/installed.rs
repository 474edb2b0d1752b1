//! What the fencer keeps of the agents' pods, and of Node Feature Discovery.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use super::{Cached, Store, Tag};
use crate::time::Moment;

/// Picks the agents among the pods of the fencer's own namespace.
pub const AGENT_LABELS: &str = "app.kubernetes.io/name=picket,app.kubernetes.io/component=agent";
pub const NODE_FEATURE_CRD: &str = "nodefeatures.nfd.k8s-sigs.io";

pub struct AgentPod {
    pub node: String,
    pub is_ready: bool,
    /// Whether it obeys orders to clean up.
    pub is_privileged: bool,
}

impl Cached for AgentPod {
    type Object = Pod;

    fn from_api(pod: Pod, _: Moment) -> Self {
        let is_ready = is_ready(&pod);
        let spec = pod.spec.unwrap_or_default();
        let mut arguments = spec.containers.iter().flat_map(|it| &it.args).flatten();
        let is_privileged = arguments.any(|it| it == "--allow-cleanup");
        Self { node: spec.node_name.unwrap_or_default(), is_ready, is_privileged }
    }

    fn is_routine(_: &Pod) -> bool {
        true
    }

    fn tags(&self) -> Vec<Tag> {
        vec![Tag::new(BY_NODE, self.node.as_str())]
    }
}

const BY_NODE: u8 = 0;

impl Store<AgentPod> {
    pub(crate) fn is_ready_on(&self, node: &str) -> bool {
        self.tagged(Tag::new(BY_NODE, node)).any(|pod| pod.is_ready && pod.node == node)
    }

    /// Whether the node's agent is known to refuse an order to clean up.
    pub(crate) fn is_unprivileged_on(&self, node: &str) -> bool {
        self.tagged(Tag::new(BY_NODE, node)).any(|pod| !pod.is_privileged && pod.node == node)
    }
}

pub(super) fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub struct Definition {
    pub is_served: bool,
}

impl Cached for Definition {
    type Object = CustomResourceDefinition;

    fn from_api(definition: CustomResourceDefinition, _: Moment) -> Self {
        let conditions = definition.status.and_then(|status| status.conditions).unwrap_or_default();
        let is_established = conditions
            .iter()
            .any(|condition| condition.type_ == "Established" && condition.status == "True");
        Self { is_served: is_established && definition.metadata.deletion_timestamp.is_none() }
    }
}
