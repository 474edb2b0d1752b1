//! `Failover`: one incident, as both its state machine and its record.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, MicroTime, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ceph_backend::{FenceRoute, MonitorRoute};
use crate::node_health::{CleanupAction, MAX_ADDRESSES};

/// The key of the `NoSchedule` taint on a node that is fenced, or about to be.
pub const FENCED_TAINT: &str = "picket.dev/fenced";
/// The key of the `NoSchedule` taint on a node that uses an address which is fenced for another.
pub const FENCED_ADDRESS_TAINT: &str = "picket.dev/fenced-address";
/// Keeps a `Failover` that is the only record of its fence, as no `NetworkFence` tells of that.
pub const FENCE_FINALIZER: &str = "picket.dev/fence";
/// The condition that is true when Kubernetes may have moved volumes ahead of the fence.
pub const BEST_EFFORT: &str = "BestEffort";
/// The condition that a failover has only while its `spec.override` does not count.
pub const OVERRIDE_IGNORED: &str = "OverrideIgnored";
/// The condition whose reason says what a failover is waiting for.
pub const WAITING: &str = "Waiting";

/// To fail a node over by hand, set `nodeName` alone.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "picket.dev",
    version = "v1",
    kind = "Failover",
    category = "picket",
    status = "FailoverStatus",
    derive = "PartialEq",
    doc = "One node's way from lost, through fenced, to rejoined.",
    selectable = ".spec.nodeName",
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"),
    printcolumn(name = "Trigger", type_ = "string", json_path = ".spec.trigger"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Waiting\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Fenced",
        type_ = "string",
        json_path = ".status.fences[?(@.state==\"Confirmed\")].cidrs",
        priority = 1
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Waiting\")].message",
        priority = 1
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.evidence) != (self.trigger in ['Manual', 'Adopted'])",
        "message": "trigger and evidence are the fencer's to set; a manual Failover needs nodeName alone",
    },
]))]
pub struct FailoverSpec {
    /// The node to fence, and to move pods from. It cannot be changed.
    #[schemars(length(min = 1, max = 253), extend("x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "nodeName cannot change; create another Failover"},
    ]))]
    pub node_name: String,
    /// What started it.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self == oldSelf", "message": "trigger cannot change"},
    ]))]
    pub trigger: Trigger,
    /// What the fencer's verdict rests on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
    /// `NodeIsOff` lifts the fence without the node's proof. If the machine still runs, that can
    /// corrupt data. It counts only if it is added to this object after the fence was requested.
    #[serde(rename = "override", skip_serializing_if = "Option::is_none")]
    pub override_: Option<Override>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
)]
pub enum Trigger {
    #[default]
    Manual,
    Silence,
    Unwitnessed,
    Adopted,
    KubeletSilence,
    StorageLoss,
    NodeDeleted,
    OutOfService,
    Remediation,
}

impl Trigger {
    /// Whether a person asked for it, so that neither the limits nor a pause hold it.
    pub fn skips_limits(self) -> bool {
        matches!(self, Self::Manual | Self::OutOfService)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Override {
    NodeIsOff,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    /// The roll call that confirmed it, or 0 if the trigger needs none.
    pub roll_call: i64,
    /// The kubelet's last renewal of its Lease, by the node's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease_renew_time: Option<MicroTime>,
    /// The witnesses that confirmed the silence.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub confirmed_by: Vec<String>,
    /// How long the node had given no sign of life, or had been as the trigger says.
    pub silent_for_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailoverStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The Failover that this status was written for. One that is restored from a backup has
    /// another UID.
    #[serde(rename = "objectUID", skip_serializing_if = "Option::is_none")]
    pub object_uid: Option<String>,
    /// A generation at which the fence had been requested and `spec.override` was not set. Only an
    /// override that is added after it counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub override_after: Option<i64>,
    #[serde(default)]
    pub phase: Phase,
    /// `Waiting` says what holds the failover, or how it ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "crate::schema::conditions")]
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<Machine>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fences: Vec<Fence>,
    /// Addresses that another node has taken over. They are unfenced without this node's proof.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ceded: Vec<Fence>,
    /// NetworkFences that have been succeeded by others, and are to be deleted without an unfence.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retired: Vec<String>,
    /// The fences for which no request has been made yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unsent: Vec<String>,
    /// The fences that an `Unfenced` object may have lifted, and that are to be sent again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubted: Vec<String>,
    /// How often the standing fences have been sent to Ceph again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reassertions: Option<u32>,
    /// The node was lost together with more than one other, so it waits for `stormWait`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub storm: bool,
    /// The budget or the quorum has held it back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held_by_limit: bool,
    /// Another machine has had the node's name since it was fenced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub machine_replaced: bool,
    /// It no longer counts towards `maxFenced`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub slot_freed: bool,
    /// With `markLostDaemons`: what each Ceph cluster is told of the node's own daemons.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lost_daemons: Vec<LostDaemons>,
    /// What the node's agent was told to do about old Ceph clients.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cleanup: Option<OrderedCleanup>,
    /// With `UnmountThenReboot`: unmounting has failed, and the node has had its turn to reboot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboot: Option<Reboot>,
    /// The node's pods with Ceph volumes or the annotation `picket.dev/move`, and what became of each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<PodRecord>,
    /// With `evictStateless`: the pods that are deleted gracefully.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evicted: Vec<PodRecord>,
    /// The pods that take the place of those that are moved or evicted, followed until they are Ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replacements: Vec<Replacement>,
    /// The node showed life before anything had moved, so the fence is being rolled back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub called_off: bool,
    /// The node has been back since it was fenced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub node_returned: bool,
    /// The taint is off for a moment, so that a monitor or an OSD can be scheduled to the node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub taint_lifted: bool,
    /// What keeps a quarantined node from rejoining.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<Finding>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<TimelineEntry>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
pub enum Phase {
    #[default]
    Pending,
    Fencing,
    Evacuating,
    Quarantined,
    Unfencing,
    Completed,
    Aborted,
    Observed,
}

impl Phase {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Completed | Self::Aborted | Self::Observed)
    }

    /// Whether the failover's addresses have to be in Ceph's blocklist.
    pub fn needs_fence(self) -> bool {
        matches!(self, Self::Fencing | Self::Evacuating | Self::Quarantined)
    }
}

/// The machine that was fenced. Only this one can prove that it is clean.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Machine {
    #[serde(rename = "nodeUID")]
    pub node_uid: String,
    #[serde(rename = "systemUUID")]
    pub system_uuid: String,
    /// The boots during which it may have had clients before the fence.
    #[serde(rename = "bootIDs")]
    pub boot_ids: Vec<String>,
    /// Those that its kubelet listed in the Node.
    #[serde(rename = "nodeAddresses", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ADDRESSES))]
    pub node_addresses: Vec<IpAddr>,
    /// The permanent addresses of its network cards.
    #[serde(rename = "hardwareAddresses", default, skip_serializing_if = "Vec::is_empty")]
    pub hardware_addresses: Vec<String>,
    /// Another node has been seen with the same system UUID.
    #[serde(rename = "sharesSystemUUID", default, skip_serializing_if = "std::ops::Not::not")]
    pub shares_system_uuid: bool,
}

/// One fence on one Ceph cluster, with all that is needed to raise it and to lift it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fence {
    pub name: String,
    /// The name of the CephBackend.
    pub backend: String,
    /// How its NetworkFence reaches Ceph. Unset if it has none.
    #[serde(default, skip_serializing_if = "FenceRoute::is_empty")]
    pub via: FenceRoute,
    /// Set if it is raised at the monitors, and read back from them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monitors: Option<MonitorFence>,
    #[schemars(schema_with = "cidrs")]
    pub cidrs: Vec<IpNet>,
    /// The volumes that it cuts the node off from.
    pub covers: Vec<VolumeSource>,
    pub state: FenceState,
    /// A request to raise it got no answer, and may yet reach Ceph.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unanswered: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MonitorFence {
    pub via: MonitorRoute,
    /// Each address is blocklisted as a plain address too, and not only as a range.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub second_key: bool,
    /// The OSD map in which it was first read back, or was read back after it had gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<u64>,
    /// While it is gone from the blocklist: when it was last known to be there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_seen: Option<MicroTime>,
    /// The entries that someone else had made for its addresses, and that are not Picket's to lift.
    /// Unset until the blocklist has been read, and nothing is sent till then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Vec<BlocklistEntry>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BlocklistEntry {
    /// As `ceph osd blocklist ls` prints it.
    pub address: String,
    pub until: MicroTime,
}

/// The daemons are chosen once, so that none is marked twice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LostDaemons {
    /// Of the Ceph cluster.
    pub fsid: String,
    /// Those that Ceph has yet to be told of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub to_mark: Vec<DaemonInstance>,
    /// Those that it has marked since, such as `osd.3`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marked: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DaemonInstance {
    pub name: String,
    /// The epoch since which an OSD is up, or the gid of an MDS.
    pub instance: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OrderedCleanup {
    pub action: CleanupAction,
    /// The boot that it is for. A node is rebooted once at most.
    #[serde(rename = "bootID")]
    pub boot_id: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reboot {
    /// When its turn began. The pods that are older are evicted first.
    pub since: Time,
    /// The node is back in another boot, so it is the next one's turn.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub done: bool,
}

fn cidrs(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "array", "items": {"type": "string", "format": "cidr"}})
}

/// The volumes of one driver on one clusterID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct VolumeSource {
    pub driver: String,
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FenceState {
    Planned,
    Confirmed,
    Lifted,
    Repeating,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodRecord {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub outcome: PodOutcome,
    /// For a pod that came to the node in spite of the taint: the UID of its controller.
    #[serde(rename = "boundLateBy", skip_serializing_if = "Option::is_none")]
    pub bound_late_by: Option<String>,
    /// Why it is left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<Finding>,
    /// It has no Ceph volume, and is on record only because of its annotation.
    #[serde(rename = "byAnnotation", default, skip_serializing_if = "std::ops::Not::not")]
    pub by_annotation: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    /// The UID of the old pod.
    pub replaces: String,
    /// What is to create it.
    pub controller: Controller,
    /// When someone else had deleted the old pod, so that this one may be older than the failover.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// From the node's loss until the pod was Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_after_seconds: Option<u64>,
    /// What keeps it from being Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Finding>,
    /// None was created, and Picket has stopped looking.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub given_up: bool,
}

impl Replacement {
    pub fn is_followed(&self) -> bool {
        self.ready_after_seconds.is_none() && !self.given_up
    }
}

/// The controller of a pod, in the pod's namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Controller {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PodOutcome {
    #[default]
    Movable,
    Moved,
    Left,
}

/// A reason for programs, and a message for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TimelineEntry {
    /// By the fencer's clock.
    pub time: MicroTime,
    /// Since the first entry.
    pub elapsed_ms: u64,
    /// The phase that the failover was in afterwards.
    pub phase: Phase,
    pub reason: String,
    pub message: String,
}

impl FailoverStatus {
    pub fn record_of(&self, uid: &str) -> Option<&PodRecord> {
        self.pods.iter().chain(&self.evicted).find(|record| record.uid == uid)
    }

    pub fn replacement_of(&self, uid: &str) -> Option<&Replacement> {
        self.replacements.iter().find(|it| it.replaces == uid)
    }

    /// The pods that have been moved or evicted, and whose replacements are not Ready yet.
    pub fn followed(&self) -> impl Iterator<Item = (&PodRecord, &Replacement)> {
        let followed = self.replacements.iter().filter(|it| it.is_followed());
        let followed = followed.filter_map(|it| Some((self.record_of(&it.replaces)?, it)));
        followed.filter(|(old, _)| old.outcome == PodOutcome::Moved)
    }
}

impl Failover {
    pub fn phase(&self) -> Phase {
        self.status.as_ref().map(|status| status.phase).unwrap_or_default()
    }

    pub fn fences(&self) -> &[Fence] {
        self.status.as_ref().map_or(&[], |status| &status.fences)
    }

    /// The condition `Waiting`, while it is true.
    pub fn waiting(&self) -> Option<&Condition> {
        let conditions = &self.status.as_ref()?.conditions;
        conditions.iter().find(|condition| condition.type_ == WAITING && condition.status == "True")
    }
}
