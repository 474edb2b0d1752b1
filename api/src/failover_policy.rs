//! `FailoverPolicy`: which nodes are failed over, and when.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, Time};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use crate::node_health::CleanupAction;
use crate::schema;

/// The key of the `NoSchedule` taint that `taintWhenCephUnreachable` sets.
pub const CEPH_UNREACHABLE_TAINT: &str = "picket.dev/ceph-unreachable";
/// The key of the `NoSchedule` taint on a node while `healVolumes` has a volume of it staged anew.
pub const HEALING_TAINT: &str = "picket.dev/healing";
/// On a Node, it turns automatic failovers off. On a pod, it keeps the pod from being moved. Any
/// value but `false` counts. Like the other keys, it may be a label or an annotation.
pub const EXCLUDE: &str = "picket.dev/exclude";
/// The key with which a pod's owner says that only its Ceph volumes matter. Only `true` counts.
pub const MOVE: &str = "picket.dev/move";
/// The reason of `Ready` while a policy asks for what only a privileged agent can do.
pub const AGENT_NOT_PRIVILEGED: &str = "AgentNotPrivileged";
/// The Node label with which medik8s is told the same.
pub const MEDIK8S_EXCLUDE: &str = "remediation.medik8s.io/exclude-from-remediation";
/// The key that pauses a Node until an RFC 3339 time.
pub const PAUSED_UNTIL: &str = "picket.dev/paused-until";

/// Outlasts a link flap or a bond's switch-over, and spans one renewal of the kubelet's Lease.
pub const DEFAULT_SILENCE: Duration = Duration::from_secs(10);
/// With no witness the evidence is weaker, so three more Lease renewals have to be missed.
pub const DEFAULT_UNWITNESSED: Duration = Duration::from_secs(30);
/// Comes a minute before Kubernetes evicts the pods with no fence.
pub const DEFAULT_KUBELET_SILENCE: Duration = Duration::from_secs(240);
/// Time for a switch to restart, and still ahead of Kubernetes' eviction.
pub const DEFAULT_STORM_WAIT: Duration = Duration::from_secs(240);
/// Gives a kubelet that has just returned the time to show what it still holds.
pub const DEFAULT_SETTLE_FOR: Duration = Duration::from_secs(30);
/// Outlasts the kubelet's longest pause between two tries at an unmount, which is two minutes.
pub const DEFAULT_REBOOT_AFTER: Duration = Duration::from_secs(180);

/// Which nodes are failed over, and when.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "picket.dev",
    version = "v1",
    kind = "FailoverPolicy",
    category = "picket",
    status = "FailoverPolicyStatus",
    derive = "PartialEq",
    doc = "Says which nodes Picket fails over, and when.",
    printcolumn(name = "Mode", type_ = "string", json_path = ".spec.mode"),
    printcolumn(name = "Ready", type_ = "boolean", json_path = ".status.ready"),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodes"),
    printcolumn(name = "Fenceable", type_ = "integer", json_path = ".status.fenceableNodes"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Protected", type_ = "integer", json_path = ".status.protectedNodes"),
    printcolumn(name = "Checked", type_ = "date", json_path = ".status.checkedAt"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message",
        priority = 1
    )
)]
#[serde(rename_all = "camelCase")]
pub struct FailoverPolicySpec {
    /// `Enforce` fences and moves. `Observe` only records what would be done, for a manual Failover
    /// too.
    pub mode: Mode,
    /// The nodes that it applies to. Default: all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::selector")]
    pub node_selector: Option<LabelSelector>,
    /// Of two policies that select one node, the one with the higher priority applies, or else the
    /// first by name. Default: 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = -1_000_000, max = 1_000_000))]
    pub priority: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub triggers: Option<Triggers>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
    /// No automatic failover starts before this time. Fenced nodes still rejoin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_until: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workloads: Option<Workloads>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejoin: Option<Rejoin>,
    /// Keeps new pods off a node that reaches no monitor while most others do. Only in `Enforce`.
    /// Default: false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub taint_when_ceph_unreachable: bool,
    /// Evicts the pods of a Ceph volume that only a new mount can mend: one that Ceph has evicted,
    /// that went read-only, or whose FUSE daemon died. Only in `Enforce`. Default: false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub heal_volumes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    Enforce,
    Observe,
}

/// When a node counts as lost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Triggers {
    /// How long most of a node's witnesses must fail to reach it, or Never. Default: 10s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "silence_schema")]
    pub silence: Option<Delay>,
    /// How long Ready must be Unknown when the witnesses cannot tell, or Never. Default: 30s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "slow_trigger_schema")]
    pub unwitnessed: Option<Delay>,
    /// How long Ready must be Unknown while the host is alive, or Never. Default: 4m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "slow_trigger_schema")]
    pub kubelet_silence: Option<Delay>,
    /// How long a live node must reach no monitor while most others do, or Never. Default: Never.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "slow_trigger_schema")]
    pub storage_loss: Option<Delay>,
    /// Whether to fence a node whose Node is deleted while it has movable pods. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_deleted: Option<bool>,
    /// Whether to fence a node that someone taints out-of-service. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out_of_service: Option<bool>,
}

/// What holds automatic failovers back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// How many of its nodes may be fenced at once: a number, or a percentage, which is rounded up.
    /// Default: a third.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "max_fenced_schema")]
    pub max_fenced: Option<IntOrString>,
    /// How long to wait first when more than two nodes are lost together. Default: 4m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "storm_wait_schema")]
    pub storm_wait: Option<kube::core::Duration>,
}

/// Which pods are moved. A fence cuts those that stay off from Ceph too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Workloads {
    /// Namespaces whose pods are not moved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 1024),
        inner(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))
    )]
    pub exclude_namespaces: Vec<String>,
    /// Pods that are not moved, by their labels. An empty selector matches every pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::selector")]
    pub exclude_pods: Option<LabelSelector>,
    /// Volumes that do not keep a pod from moving, though nothing fences them, so that the old pod
    /// can still write to them. Each is the name of a CSI driver, or an in-tree kind such as `nfs`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "ignore_drivers_schema")]
    pub ignore_drivers: Vec<String>,
    /// Whether a failover also evicts the pods of ReplicaSets that have no writable volume, as
    /// Kubernetes would five minutes later. Default: false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub evict_stateless: bool,
}

/// How a fenced node is let back in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rejoin {
    /// How long the proof that no old Ceph client is left must hold. Default: 30s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "settle_for_schema")]
    pub settle_for: Option<kube::core::Duration>,
    /// What to do about old Ceph clients on a node that has returned. All but Wait need a
    /// privileged agent. Default: Wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cleanup: Option<Cleanup>,
    /// With UnmountThenReboot: how long unmounting may fail before the node is rebooted. Default: 3m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "reboot_after_schema")]
    pub reboot_after: Option<kube::core::Duration>,
    /// Whether the agent kills the pods whose volume Ceph has blocklisted, even while it cannot
    /// reach the API server. It needs a privileged agent. Only in `Enforce`. Default: false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stop_old_pods: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Cleanup {
    Wait,
    Unmount,
    Reboot,
    UnmountThenReboot,
}

/// A duration, or `Never`. The word is not `Off`, which YAML reads as a boolean.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Delay {
    Never,
    #[serde(untagged)]
    After(#[serde(deserialize_with = "duration_or_days")] kube::core::Duration),
}

fn duration_or_days<'de, D: Deserializer<'de>>(from: D) -> Result<kube::core::Duration, D::Error> {
    let text = String::deserialize(from)?;
    let of = |unit, hours| {
        let number: u16 = text.strip_suffix(unit)?.parse().ok()?;
        Some(Duration::from_hours(u64::from(number) * hours).into())
    };
    of('d', 24).or(of('w', 7 * 24)).map_or_else(|| text.parse().map_err(D::Error::custom), Ok)
}

impl Delay {
    pub fn duration(self) -> Option<Duration> {
        match self {
            Self::Never => None,
            Self::After(duration) => Some(duration.into()),
        }
    }
}

fn silence_schema(_: &mut SchemaGenerator) -> Schema {
    schema::duration("2s", Some("Never"))
}

fn slow_trigger_schema(_: &mut SchemaGenerator) -> Schema {
    schema::duration("10s", Some("Never"))
}

fn storm_wait_schema(_: &mut SchemaGenerator) -> Schema {
    schema::duration("0s", None)
}

fn max_fenced_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "x-kubernetes-validations": [{
            "rule": "type(self) == int ? self >= 1 && self <= 100000 : self.matches('^(([1-9][0-9]?|100)%|[1-9][0-9]{0,4})$')",
            "message": "must be a number from 1, or a percentage from 1% to 100%",
        }],
    })
}

fn ignore_drivers_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "maxItems": 64,
        "items": {
            "type": "string",
            "maxLength": 63,
            "x-kubernetes-validations": [{
                "rule": "self.matches('^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$')",
                "message": "must be the name of one CSI driver, or an in-tree kind such as nfs",
            }, {
                "rule": "!self.matches('(?i)(^|[.])(rbd|cephfs)[.]csi[.]ceph[.]com$')",
                "message": "the volumes of ceph-csi cannot be ignored; create a CephBackend for their cluster",
            }],
        },
    })
}

fn settle_for_schema(_: &mut SchemaGenerator) -> Schema {
    schema::duration("1s", None)
}

fn reboot_after_schema(_: &mut SchemaGenerator) -> Schema {
    schema::duration("10s", None)
}

impl FailoverPolicySpec {
    /// `None` when the trigger is off.
    pub fn silence(&self) -> Option<Duration> {
        self.delay(|triggers| triggers.silence, Some(DEFAULT_SILENCE))
    }

    /// `None` when the trigger is off.
    pub fn unwitnessed(&self) -> Option<Duration> {
        self.delay(|triggers| triggers.unwitnessed, Some(DEFAULT_UNWITNESSED))
    }

    /// `None` when the trigger is off.
    pub fn kubelet_silence(&self) -> Option<Duration> {
        self.delay(|triggers| triggers.kubelet_silence, Some(DEFAULT_KUBELET_SILENCE))
    }

    /// `None` when the trigger is off.
    pub fn storage_loss(&self) -> Option<Duration> {
        self.delay(|triggers| triggers.storage_loss, None)
    }

    pub fn on_node_deleted(&self) -> bool {
        self.triggers.as_ref().and_then(|triggers| triggers.node_deleted).unwrap_or(true)
    }

    pub fn on_out_of_service(&self) -> bool {
        self.triggers.as_ref().and_then(|triggers| triggers.out_of_service).unwrap_or(true)
    }

    /// For a policy with this many nodes. A value that the schema would refuse allows none.
    pub fn max_fenced(&self, nodes: usize) -> usize {
        match self.limits.as_ref().and_then(|limits| limits.max_fenced.as_ref()) {
            None => nodes.div_ceil(3),
            Some(IntOrString::Int(count)) => usize::try_from(*count).unwrap_or(0),
            Some(IntOrString::String(text)) if let Ok(count) = text.parse() => count,
            Some(IntOrString::String(text)) => {
                let percent = text.strip_suffix('%').and_then(|number| number.parse::<u8>().ok());
                (nodes * usize::from(percent.unwrap_or(0))).div_ceil(100)
            }
        }
    }

    pub fn storm_wait(&self) -> Duration {
        let set = self.limits.as_ref().and_then(|limits| limits.storm_wait);
        set.map_or(DEFAULT_STORM_WAIT, Duration::from)
    }

    /// What is tried first.
    pub fn cleanup(&self) -> Option<CleanupAction> {
        match self.rejoin.as_ref()?.cleanup? {
            Cleanup::Wait => None,
            Cleanup::Unmount | Cleanup::UnmountThenReboot => Some(CleanupAction::Unmount),
            Cleanup::Reboot => Some(CleanupAction::Reboot),
        }
    }

    /// `None` unless a reboot is to follow an unmount that fails.
    pub fn reboot_after(&self) -> Option<Duration> {
        let rejoin = self.rejoin.as_ref()?;
        (rejoin.cleanup == Some(Cleanup::UnmountThenReboot))
            .then(|| rejoin.reboot_after.map_or(DEFAULT_REBOOT_AFTER, Duration::from))
    }

    pub fn stops_old_pods(&self) -> bool {
        self.rejoin.as_ref().is_some_and(|rejoin| rejoin.stop_old_pods)
    }

    pub fn settle_for(&self) -> Duration {
        let set = self.rejoin.as_ref().and_then(|rejoin| rejoin.settle_for);
        set.map_or(DEFAULT_SETTLE_FOR, Duration::from)
    }

    fn delay(
        &self,
        field: fn(&Triggers) -> Option<Delay>,
        default: Option<Duration>,
    ) -> Option<Duration> {
        self.triggers.as_ref().and_then(field).map_or(default, Delay::duration)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailoverPolicyStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// When a fencer last confirmed this status. It does so every minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked_at: Option<Time>,
    /// Whether the policy is valid, applies to a node, and has a ready CephBackend to fence on.
    #[serde(default)]
    pub ready: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "crate::schema::conditions")]
    pub conditions: Vec<Condition>,
    /// How many nodes it applies to.
    #[serde(default)]
    pub nodes: usize,
    /// How many of them could be fenced now.
    #[serde(default)]
    pub fenceable_nodes: usize,
    /// How many of them have the condition `Protected`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protected_nodes: Option<usize>,
    /// The part of `maxFenced` that is in use. A failover claims its slot here before it fences.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slots: Vec<Slot>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Slot {
    pub node: String,
    pub failover: String,
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn the_mode_alone_gives_the_defaults() {
        let spec: FailoverPolicySpec = serde_json::from_value(json!({"mode": "Enforce"})).unwrap();
        assert_eq!(spec.silence(), Some(Duration::from_secs(10)));
        assert_eq!(spec.unwitnessed(), Some(Duration::from_secs(30)));
        assert_eq!(spec.settle_for(), Duration::from_secs(30));
        assert_eq!(spec.kubelet_silence(), Some(Duration::from_secs(240)));
        assert_eq!((spec.storage_loss(), spec.cleanup()), (None, None));
        assert!(spec.on_node_deleted() && spec.on_out_of_service());
        assert_eq!([1, 3, 4, 9].map(|nodes| spec.max_fenced(nodes)), [1, 1, 2, 3]);
    }

    #[test]
    fn the_budget_is_a_count_or_a_share_rounded_up() {
        for (limit, of_seven) in
            [(json!(2), 2), (json!("2"), 2), (json!("50%"), 4), (json!("1%"), 1), (json!("x"), 0)]
        {
            let spec = json!({"mode": "Enforce", "limits": {"maxFenced": limit}});
            let spec: FailoverPolicySpec = serde_json::from_value(spec).unwrap();
            assert_eq!(spec.max_fenced(7), of_seven, "{limit}");
        }
    }

    #[test]
    fn a_duration_may_have_a_fraction_or_be_in_days_or_weeks() {
        for (typed, seconds) in [("1.5m", 90), ("168h", 604_800), ("7d", 604_800), ("1w", 604_800)]
        {
            let delay: Delay = serde_json::from_value(json!(typed)).unwrap();
            assert_eq!(delay.duration(), Some(Duration::from_secs(seconds)), "{typed}");
        }
    }

    #[test]
    fn a_trigger_is_a_duration_or_never() {
        let triggers = json!({"silence": "1m30s", "unwitnessed": "Never"});
        let spec: FailoverPolicySpec =
            serde_json::from_value(json!({"mode": "Enforce", "triggers": triggers})).unwrap();
        assert_eq!(spec.silence(), Some(Duration::from_secs(90)));
        assert_eq!(spec.unwitnessed(), None);
        assert_eq!(serde_json::to_value(&spec).unwrap()["triggers"]["unwitnessed"], "Never");
    }
}
