//! The two kinds through which NodeHealthCheck asks Picket to fail a node over.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The annotation that names the node. Without it, the object's name does.
pub const NODE_NAME: &str = "remediation.medik8s.io/node-name";
/// The annotation with which NodeHealthCheck says that it has gone on to its next remediator.
pub const TIMED_OUT: &str = "remediation.medik8s.io/nhc-timed-out";
pub const PROCESSING: &str = "Processing";
/// If it is false, NodeHealthCheck goes on to its next remediator at once.
pub const SUCCEEDED: &str = "Succeeded";

/// It has no settings: the node's FailoverPolicy applies.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "picket.dev",
    version = "v1",
    kind = "FailoverRemediation",
    namespaced,
    status = "FailoverRemediationStatus",
    derive = "PartialEq",
    doc = "NodeHealthCheck's request to fail a node over. Deleting it lifts no fence.",
    printcolumn(name = "Failover", type_ = "string", json_path = ".status.failover"),
    printcolumn(
        name = "Succeeded",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Succeeded\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Processing\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct FailoverRemediationSpec {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailoverRemediationStatus {
    /// `Processing`, and once that is false, `Succeeded`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "crate::schema::conditions")]
    pub conditions: Vec<Condition>,
    /// The name of the Failover that carries it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failover: Option<String>,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "picket.dev",
    version = "v1",
    kind = "FailoverRemediationTemplate",
    namespaced,
    doc = "What a NodeHealthCheck names to use Picket. It belongs in the fencer's namespace."
)]
pub struct FailoverRemediationTemplateSpec {
    pub template: Template,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Template {
    pub spec: FailoverRemediationSpec,
}

impl FailoverRemediation {
    pub fn node_name(&self) -> &str {
        let named = self.annotations().get(NODE_NAME).or(self.metadata.name.as_ref());
        named.map_or("", String::as_str)
    }

    /// Whether NodeHealthCheck has stopped asking.
    pub fn is_withdrawn(&self) -> bool {
        self.annotations().contains_key(TIMED_OUT) || self.metadata.deletion_timestamp.is_some()
    }

    /// Whether it has had its final answer.
    pub fn is_answered(&self) -> bool {
        let mut conditions = self.status.iter().flat_map(|status| &status.conditions);
        conditions.any(|it| it.type_ == SUCCEEDED && it.status != "Unknown")
    }
}
