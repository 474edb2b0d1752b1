//! What the agent's checks of the network and the mounts report.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most problems that one report lists. The counts cover the rest.
pub const MAX_PROBLEMS: usize = 64;

/// Sets Picket's conditions on a Node apart from the others.
pub const NODE_CONDITION_PREFIX: &str = "Picket";

/// Each has a condition.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
pub enum Area {
    Network,
    StoragePath,
    Mounts,
}

impl Area {
    /// Its condition on the `NodeHealth`.
    pub fn condition(self) -> &'static str {
        match self {
            Self::Network => "NetworkHealthy",
            Self::StoragePath => "StoragePathHealthy",
            Self::Mounts => "MountsHealthy",
        }
    }

    /// The same condition on the Node.
    pub fn node_condition(self) -> String {
        format!("{NODE_CONDITION_PREFIX}{}", self.condition())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checks {
    pub counts: Counts,
    #[serde(default)]
    #[schemars(length(max = MAX_PROBLEMS))]
    pub findings: Vec<Problem>,
    /// What the agent cannot check on this node.
    #[serde(default)]
    pub checks_off: Vec<CheckOff>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Counts {
    /// Those under the node's address and its routes to the monitors.
    pub links: usize,
    pub monitors: usize,
    pub unreachable_monitors: usize,
    pub volumes: usize,
    pub sick_volumes: usize,
    /// Including those that are not listed.
    pub findings: usize,
}

/// Something that is sick.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub area: Area,
    pub reason: String,
    /// The link, address, monitor, backend, volume or device.
    pub subject: String,
    /// What is wrong, and the remedy.
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<VolumeNames>,
}

/// The names of a volume, as far as they are known.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase", default)]
pub struct VolumeNames {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persistent_volume: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handle: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<NamespacedName>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<PodName>,
    /// It stays broken until every pod on the node has let go of it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_new_mount: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct NamespacedName {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct PodName {
    pub uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// Names that only the API server knows, for what the agent has found sick.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KnownNames {
    /// By pod UID.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pods: BTreeMap<String, NamespacedName>,
    /// By the name of the PersistentVolume.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub claims: BTreeMap<String, NamespacedName>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct CheckOff {
    pub check: String,
    /// Why, and how to turn it on.
    pub message: String,
}

/// The shape of `spec.features` in Node Feature Discovery's `NodeFeature`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Features {
    pub attributes: BTreeMap<String, Elements<BTreeMap<String, String>>>,
    pub instances: BTreeMap<String, Elements<Vec<Instance>>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Elements<T> {
    pub elements: T,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Instance {
    pub attributes: BTreeMap<String, String>,
}
