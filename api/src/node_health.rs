//! `NodeHealth`: the fencer's orders to one node's agent, and the agent's report.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::ceph_backend::ExpectedNetwork;
use crate::checks::{Checks, Features, KnownNames};

/// The condition that says whether the node could be fenced now.
pub const FENCEABLE: &str = "Fenceable";
/// The condition that says whether its witnesses could confirm its silence.
pub const WITNESSED: &str = "Witnessed";
/// The condition that a node has only while another has the same system UUID.
pub const SHARED_SYSTEM_UUID: &str = "SharedSystemUUID";
/// The condition that a node has only while Ceph blocklists it, and no `Failover` explains that.
pub const BLOCKLISTED: &str = "Blocklisted";
/// The condition that says whether the node's pods with Ceph volumes would come back if it died now.
pub const PROTECTED: &str = "Protected";
/// The condition that a node has only while Ceph sees it at an address that is on none of its links.
pub const ADDRESS_TRANSLATED: &str = "AddressTranslated";
/// The condition that a node has only while it or one of its pods has a `picket.dev/` label or
/// annotation that Picket does not know.
pub const UNKNOWN_KEY: &str = "UnknownKey";
/// The conditions that the fencer writes. The agent writes the others.
pub const FENCERS_CONDITIONS: [&str; 7] = [
    FENCEABLE,
    WITNESSED,
    SHARED_SYSTEM_UUID,
    BLOCKLISTED,
    PROTECTED,
    ADDRESS_TRANSLATED,
    UNKNOWN_KEY,
];

/// An agent with no news still reports this often, so that its absence shows.
pub const HEARTBEAT: Duration = Duration::from_secs(300);
/// How long a witness waits for an answer: far above any round trip inside a cluster.
pub const PROBE_WINDOW: Duration = Duration::from_secs(1);

pub const MAX_BACKENDS: usize = 32;
pub const MAX_ADDRESSES: usize = 128;
pub const MAX_HARDWARE_ADDRESSES: usize = 32;
pub const MAX_PEERS: usize = 128;
/// How many OSDs an agent is given to try.
pub const MAX_OSDS: usize = 4;
/// The most clients, and the most pod volumes, that one report lists.
pub const MAX_LISTED: usize = 256;
/// A volume with more pods on one node is not healed.
pub const MAX_HEALED_PODS: usize = 64;

/// The fencer's orders to the agent.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "picket.dev",
    version = "v1",
    kind = "NodeHealth",
    plural = "nodehealths",
    category = "picket",
    status = "NodeHealthStatus",
    derive = "PartialEq",
    doc = "One node's orders from the fencer, and its agent's report. Named after the node.",
    printcolumn(
        name = "Fenceable",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Fenceable\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Fenceable\")].reason"
    ),
    printcolumn(
        name = "Witnessed",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Witnessed\")].status"
    ),
    printcolumn(name = "Network", type_ = "string", json_path = ".status.summary.network"),
    printcolumn(
        name = "Storage-Path",
        type_ = "string",
        json_path = ".status.summary.storagePath"
    ),
    printcolumn(name = "Mounts", type_ = "string", json_path = ".status.summary.mounts"),
    printcolumn(
        name = "Addresses",
        type_ = "string",
        json_path = ".status.report.backends[*].addresses"
    ),
    printcolumn(name = "Reported", type_ = "date", json_path = ".status.report.time"),
    printcolumn(
        name = "Protected",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Protected\")].status"
    ),
    printcolumn(
        name = "Because",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Protected\")].reason"
    ),
    printcolumn(name = "Checked", type_ = "date", json_path = ".status.summary.checkedAt"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Fenceable\")].message",
        priority = 1
    )
)]
#[serde(rename_all = "camelCase")]
pub struct NodeHealthSpec {
    /// The Node that these orders are for.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    /// Raised to ask for fresh answers. Each observation carries the number that it began under.
    #[serde(default)]
    pub roll_call: i64,
    /// The Ceph clusters whose monitors the agent asks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_BACKENDS))]
    pub backends: Vec<BackendOrders>,
    /// The nodes that this one is a witness of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PEERS))]
    pub peers: Vec<Peer>,
    /// Node Feature Discovery is installed, so the agent is to write a NodeFeature.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub node_feature: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub names: Option<KnownNames>,
    /// What the fencer needs in order to fence the node after its Node is deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeRecord>,
    /// The Node's own addresses, by which its machine is recognised after the Node is deleted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ADDRESSES))]
    pub node_addresses: Vec<IpAddr>,
    /// Another node has been seen with this one's system UUID, even if it is gone by now.
    #[serde(rename = "sharesSystemUUID", default, skip_serializing_if = "std::ops::Not::not")]
    pub shares_system_uuid: bool,
    /// Set while a policy's `rejoin.cleanup` is to rid the node of old Ceph clients.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cleanup: Option<CleanupOrder>,
    /// The policy's `rejoin.stopOldPods`. The agent needs it most when it can no longer be told.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stop_old_pods: bool,
    /// The fencer's record of what `healVolumes` is doing on the node, and has done lately.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = crate::checks::MAX_PROBLEMS))]
    pub healing: Vec<Healing>,
}

/// The last try to have one volume staged anew.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Healing {
    pub persistent_volume: String,
    /// By the fencer's clock.
    pub began: Time,
    /// How often its pods have been evicted lately, on any node.
    pub tries: u8,
    /// The UIDs of the pods to evict. Empty once the try is over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_HEALED_PODS))]
    pub pods: Vec<String>,
}

impl Healing {
    pub fn is_under_way(&self) -> bool {
        !self.pods.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeRecord {
    #[serde(rename = "systemUUID")]
    pub system_uuid: String,
    /// As the kubelet last gave it.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// The FailoverPolicy that applies to the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// The Node's annotation.
    #[serde(rename = "pausedUntil", skip_serializing_if = "Option::is_none")]
    pub paused_until: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CleanupOrder {
    pub action: CleanupAction,
    /// An agent in any other boot ignores the order.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// The name of the Failover that it is for. Empty if it is for `healVolumes`.
    pub failover: String,
    /// Those of the report that keep the node from rejoining.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_LISTED))]
    pub clients: Vec<CephClient>,
    /// Those of the report that keep the node from rejoining.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_LISTED))]
    pub pod_volumes: Vec<PodVolume>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CleanupAction {
    Unmount,
    Reboot,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BackendOrders {
    /// The name of the CephBackend.
    pub name: String,
    #[schemars(length(max = crate::ceph_backend::MAX_MONITORS))]
    pub monitors: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<ExpectedNetwork>,
    /// The last addresses that the node reported. They count as its own while it knows none, as
    /// after a reboot, so that another node behind the same NAT does not look safe to fence.
    #[serde(rename = "lastAddresses", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ADDRESSES))]
    pub last_addresses: Vec<IpAddr>,
    /// A few OSDs on other hosts, of which the node should reach one. Empty if the fencer has no
    /// key that may list them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_OSDS))]
    pub osds: Vec<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    pub name: String,
    /// Its InternalIP.
    pub address: IpAddr,
    /// Where silence on the agent's port is confirmed.
    pub kubelet_port: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeHealthStatus {
    /// The generation of the orders that the report follows.
    #[serde(
        default,
        deserialize_with = "unless_unreadable",
        skip_serializing_if = "Option::is_none"
    )]
    pub observed_generation: Option<i64>,
    /// `NetworkHealthy`, `StoragePathHealthy` and `MountsHealthy` are the agent's last word. The
    /// others, such as `Protected`, `Fenceable` and `Witnessed`, are from the fencer.
    #[serde(default, deserialize_with = "readable_ones", skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "crate::schema::conditions")]
    pub conditions: Vec<Condition>,
    #[serde(
        default,
        deserialize_with = "unless_unreadable",
        skip_serializing_if = "Option::is_none"
    )]
    pub report: Option<Report>,
    /// The permanent addresses of the network cards of the machine that wrote the report. They
    /// tell it from a clone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_HARDWARE_ADDRESSES), inner(length(max = 96)))]
    pub hardware_addresses: Vec<String>,
    #[serde(
        default,
        deserialize_with = "unless_unreadable",
        skip_serializing_if = "Option::is_none"
    )]
    pub checks: Option<Checks>,
    #[serde(
        default,
        deserialize_with = "unless_unreadable",
        skip_serializing_if = "Option::is_none"
    )]
    pub features: Option<Features>,
    #[serde(
        default,
        deserialize_with = "unless_unreadable",
        skip_serializing_if = "Option::is_none"
    )]
    pub summary: Option<Summary>,
}

/// The fencer's view of the node. Unlike the agent's conditions, it changes when the agent is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// When a fencer last confirmed this and its conditions.
    pub checked_at: Time,
    /// The reason of `NetworkHealthy`, or `AgentGone`.
    pub network: String,
    /// The same for `StoragePathHealthy`.
    pub storage_path: String,
    /// The same for `MountsHealthy`.
    pub mounts: String,
    /// How many of its pods with Ceph volumes would not come back if it died now, or are down with it.
    pub unprotected_pods: usize,
}

/// The schema lets through more than the types do. An agent's part that cannot be read counts as
/// missing, so that the orders beside it stay readable, and the agent can write it anew.
fn unless_unreadable<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    from: D,
) -> Result<Option<T>, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(from)?).ok())
}

fn readable_ones<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Condition>, D::Error> {
    let all = Option::<Vec<Value>>::deserialize(from)?.unwrap_or_default();
    Ok(all.into_iter().filter_map(|one| serde_json::from_value(one).ok()).collect())
}

/// What the agent has seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// By the node's own clock.
    pub time: Time,
    /// From the orders.
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    /// From the kernel. It ties the report to the machine whose kubelet gives the same one.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// The last roll call that the agent has seen.
    pub roll_call: i64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_BACKENDS))]
    pub backends: Vec<BackendReport>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PEERS))]
    pub peers: Vec<PeerReport>,
    /// Absent until the node has been searched once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clients: Option<ClientsReport>,
    /// Why the cleanup in the orders could not be carried out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cleanup_error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BackendReport {
    pub name: String,
    /// Every address from which Ceph may see a client of this node: what a fence has to cover.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ADDRESSES))]
    pub addresses: Vec<IpAddr>,
    /// Those of them that are on one of the node's own interfaces.
    #[serde(rename = "localAddresses", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ADDRESSES))]
    pub local_addresses: Vec<IpAddr>,
    /// Those of them that look as if they move between nodes, as with kube-vip or keepalived.
    #[serde(rename = "floatingAddresses", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ADDRESSES))]
    pub floating_addresses: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub monitors: Vec<MonitorReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MonitorReport {
    /// As the orders spell it.
    pub name: String,
    pub roll_call: i64,
    /// Whether its last handshake succeeded.
    pub reachable: bool,
    /// How long it took, when the report was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_us: Option<u64>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PeerReport {
    pub name: String,
    pub roll_call: i64,
    /// `Unknown` until the peer has answered once, and whenever the fault is on this node.
    pub state: PeerState,
    /// For how long every probe has gone unanswered, on the witness's monotonic clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silent_for_ms: Option<u64>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
)]
pub enum PeerState {
    #[default]
    Unknown,
    Alive,
    Silent,
}

/// The Ceph clients on the node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientsReport {
    pub roll_call: i64,
    /// Why the lists may lack something. While it is set, they prove nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_LISTED))]
    pub found: Vec<CephClient>,
    /// The kubelet's directories for pods' Ceph volumes, mounted or not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_LISTED))]
    pub pod_volumes: Vec<PodVolume>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CephClient {
    pub kind: ClientKind,
    /// Where to find it: a mount point, a device or a process.
    pub name: String,
    /// The volume that it serves, where that can be known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<VolumeId>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
pub enum ClientKind {
    Mount,
    DetachedMount,
    Mapping,
    Process,
}

/// A volume as its CSI driver knows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct VolumeId {
    pub driver: String,
    pub handle: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodVolume {
    #[serde(rename = "podUID")]
    pub pod_uid: String,
    pub persistent_volume: String,
}

impl NodeHealth {
    pub fn report(&self) -> Option<&Report> {
        self.status.as_ref()?.report.as_ref()
    }
}

impl Report {
    pub fn backend(&self, name: &str) -> Option<&BackendReport> {
        self.backends.iter().find(|backend| backend.name == name)
    }

    pub fn addresses(&self, backend: &str) -> &[IpAddr] {
        self.backend(backend).map_or(&[], |backend| &backend.addresses)
    }

    pub fn peer(&self, name: &str) -> Option<&PeerReport> {
        self.peers.iter().find(|peer| peer.name == name)
    }
}
