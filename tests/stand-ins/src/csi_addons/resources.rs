//! The parts of csi-addons' resources that the stand-ins use.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::SecretReference;
use kube::CustomResource;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "csiaddons.openshift.io", version = "v1alpha1")]
#[kube(kind = "NetworkFence", schema = "disabled")]
#[serde(rename_all = "camelCase")]
pub struct NetworkFenceSpec {
    #[serde(default)]
    pub driver: String,
    pub fence_state: FenceState,
    pub cidrs: Vec<String>,
    #[serde(default)]
    pub secret: SecretReference,
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum FenceState {
    Fenced,
    Unfenced,
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "csiaddons.openshift.io", version = "v1alpha1", namespaced)]
#[kube(kind = "CSIAddonsNode", root = "CsiAddonsNode", schema = "disabled")]
pub struct CsiAddonsNodeSpec {
    pub driver: Driver,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Driver {
    pub name: String,
    pub endpoint: String,
    #[serde(rename = "nodeID")]
    pub node_id: String,
}
