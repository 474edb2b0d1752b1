//! `CephBackend`: one Ceph cluster that nodes can be fenced from.

use std::time::Duration;

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::failover_policy::Delay;

/// The condition that says whether the last drill fenced and unfenced.
pub const DRILLED: &str = "Drilled";
/// The condition that is false when ceph-csi could lift one of Picket's fences.
pub const EXCLUSIVE: &str = "Exclusive";
/// The condition that says whether the fencer can read the blocklist with `spec.monitorSecret`.
pub const BLOCKLIST_READABLE: &str = "BlocklistReadable";
/// The reason of `Ready` while `spec.drivers` lacks a driver that the cluster's volumes use.
pub const DRIVER_LEFT_OUT: &str = "DriverLeftOut";
pub const DEFAULT_DRILL_EVERY: Duration = Duration::from_secs(24 * 3600);

/// The most monitors that a backend can have.
pub const MAX_MONITORS: usize = 32;

/// One Ceph cluster. Whatever is left out is discovered and shown in the status.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "picket.dev",
    version = "v1",
    kind = "CephBackend",
    category = "picket",
    status = "CephBackendStatus",
    derive = "PartialEq",
    doc = "A Ceph cluster that Picket can fence nodes from.",
    printcolumn(name = "Ready", type_ = "boolean", json_path = ".status.ready"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(
        name = "Drill",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Drilled\")].reason"
    ),
    printcolumn(name = "Driver", type_ = "string", json_path = ".status.fenceVia.driver"),
    printcolumn(name = "Monitors", type_ = "string", json_path = ".status.monitors"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Checked", type_ = "date", json_path = ".status.checkedAt"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message",
        priority = 1
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.fenceSecret) || !has(self.networkFenceClassName)",
    "message": "set fenceSecret or networkFenceClassName, not both",
}, {
    "rule": "!has(self.monitorSecret) || (self.monitorSecret.name + self.monitorSecret.__namespace__).matches('^[-.a-z0-9]+$')",
    "message": "monitorSecret's name and namespace may have only lower-case letters, digits, '-' and '.'",
}, {
    "rule": "!has(self.markLostDaemons) || !self.markLostDaemons || has(self.monitorSecret)",
    "message": "markLostDaemons needs monitorSecret",
}]))]
pub struct CephBackendSpec {
    /// The namespace in which ceph-csi runs.
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: String,
    /// The `clusterID` parameter of the StorageClasses that use this cluster.
    #[serde(rename = "clusterID")]
    #[schemars(length(min = 1, max = 253))]
    pub cluster_id: String,
    /// The nodes that use this cluster. Default: all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::selector")]
    pub node_selector: Option<LabelSelector>,
    /// The name of ceph-csi's ConfigMap in that namespace. It has to be among the Helm value
    /// `fencer.configMaps`. Default: `ceph-csi-config`, or else `rook-ceph-csi-config`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub config_map: Option<String>,
    /// Each as Ceph's `mon_host` takes it, such as `10.0.0.1:6789` or
    /// `[v2:10.0.0.1:3300,v1:10.0.0.1:6789]`. Default: those in ceph-csi's ConfigMap.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_MONITORS), inner(length(min = 1, max = 300)))]
    pub monitors: Option<Vec<String>>,
    /// Other clusterIDs of the same cluster. Default: those that share a monitor with it.
    #[serde(rename = "siblingClusterIDs", skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), inner(length(min = 1, max = 253)))]
    pub sibling_cluster_ids: Option<Vec<String>>,
    /// The CSI drivers that serve it. Default: those of its StorageClasses and volumes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(min = 1, max = 8),
        inner(length(max = 63), regex(pattern = r"^(.+\.)?(rbd|cephfs)\.csi\.ceph\.com$"))
    )]
    pub drivers: Option<Vec<String>>,
    /// A Secret with `userID` and `userKey`, or `adminID` and `adminKey`, of a Ceph user that may
    /// edit the blocklist. With it the fencer fences at the monitors, and reads its fences back.
    /// The fencer needs a Role that lets it get this Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monitor_secret: Option<SecretName>,
    /// Once a silent node is fenced, mark its OSDs down and fail its MDS, so that no client waits
    /// for Ceph to notice. It needs monitorSecret, with the caps of the Rook example. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark_lost_daemons: Option<bool>,
    /// The Secret that csi-addons fences with. Default: a StorageClass's provisioner secret, RBD's
    /// if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence_secret: Option<SecretName>,
    /// Instead of fenceSecret, a NetworkFenceClass from which to take the driver, clusterID and
    /// secret to fence with.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub network_fence_class_name: Option<String>,
    /// What each node's path to the monitors should be. The agents report one that is not.
    /// Only what is set is checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<ExpectedNetwork>,
    /// How often to fence and unfence an unused address, besides after each change of this object.
    /// From 1m to 90d. Never turns all drills off. Default: 24h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "drill_every_schema")]
    pub drill_every: Option<Delay>,
}

fn drill_every_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    crate::schema::period()
}

impl CephBackendSpec {
    /// `None` when drills are off.
    pub fn drill_every(&self) -> Option<Duration> {
        self.drill_every.map_or(Some(DEFAULT_DRILL_EVERY), Delay::duration)
    }
}

/// Only what is set is checked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExpectedNetwork {
    /// The network that the node's address towards the monitors is in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::cidr")]
    pub cidr: Option<IpNet>,
    /// The VLAN that the path to the monitors is on.
    #[serde(rename = "vlanID", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 4094))]
    pub vlan_id: Option<u16>,
    /// The MTU of that path.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 576, max = 65535))]
    pub mtu: Option<u32>,
    /// How many working members the bond on the path has.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 32))]
    pub bond_members: Option<u8>,
}

/// Names a Secret.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct SecretName {
    /// The name of the Secret.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The namespace of the Secret.
    #[schemars(length(min = 1, max = 63))]
    pub namespace: String,
}

/// What a `NetworkFence` needs in order to reach one Ceph cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FenceRoute {
    pub driver: String,
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
    pub secret: SecretName,
}

impl FenceRoute {
    /// Whether it is the default, which stands for a cluster with no csi-addons.
    pub fn is_empty(&self) -> bool {
        self.driver.is_empty()
    }
}

/// What the fencer needs in order to command one Ceph cluster's monitors.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct MonitorRoute {
    pub secret: SecretName,
    pub monitors: Vec<String>,
    /// Monitors with another are not asked. It is unset only until the first connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fsid: Option<String>,
}

impl std::fmt::Display for SecretName {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CephBackendStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// When a fencer last confirmed this status. It does so every minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked_at: Option<Time>,
    /// Whether Picket knows all that it needs to fence on this cluster, and it selects a node.
    #[serde(default)]
    pub ready: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "crate::schema::conditions")]
    pub conditions: Vec<Condition>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub monitors: Vec<String>,
    /// The clusterID of the spec, and its siblings.
    #[serde(rename = "clusterIDs", default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_ids: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drivers: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence_via: Option<FenceRoute>,
    /// Of the Ceph cluster that answered the first connection with `spec.monitorSecret`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fsid: Option<String>,
    /// The last drill through csi-addons that passed. The condition `Drilled` tells of the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drill: Option<Drill>,
    /// The last drill at the monitors that passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monitor_drill: Option<MonitorDrill>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MonitorDrill {
    pub passed_at: Time,
    /// The generation of the CephBackend that it tried.
    pub generation: i64,
    /// The range that it fenced and unfenced.
    pub cidr: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drill {
    pub passed_at: Time,
    /// The generation of the CephBackend that it tried.
    pub generation: i64,
    pub via: FenceRoute,
    /// The range that it fenced and unfenced.
    pub cidr: String,
    /// Of its NetworkFence.
    #[serde(rename = "fenceUID")]
    pub fence_uid: String,
}
