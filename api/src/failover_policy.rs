//! `FailoverPolicy`: which nodes are failed over, and when.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use crate::schema;

/// The key of the `NoSchedule` taint that `taintWhenCephUnreachable` sets.
pub const CEPH_UNREACHABLE_TAINT: &str = "picket.dev/ceph-unreachable";

/// Outlasts a link flap or a bond's switch-over, and spans one renewal of the kubelet's Lease.
pub const DEFAULT_SILENCE: Duration = Duration::from_secs(10);
/// With no witness the evidence is weaker, so three more Lease renewals have to be missed.
pub const DEFAULT_UNWITNESSED: Duration = Duration::from_secs(30);
/// Gives a kubelet that has just returned the time to show what it still holds.
pub const DEFAULT_SETTLE_FOR: Duration = Duration::from_secs(30);

/// Which nodes are failed over, and when. Of two policies for one node, the first by name applies.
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
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct FailoverPolicySpec {
    /// `Enforce` fences and moves. `Observe` only records what would be done.
    pub mode: Mode,
    /// The nodes that it applies to. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub triggers: Option<Triggers>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejoin: Option<Rejoin>,
    /// Keeps new pods off a node that reaches no monitor while most others do. Only in `Enforce`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub taint_when_ceph_unreachable: bool,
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
    #[schemars(schema_with = "unwitnessed_schema")]
    pub unwitnessed: Option<Delay>,
}

/// How a fenced node is let back in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rejoin {
    /// How long the proof that no old Ceph client is left must hold. Default: 30s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "settle_for_schema")]
    pub settle_for: Option<kube::core::Duration>,
}

/// A duration, or `Never`. The word is not `Off`, which YAML reads as a boolean.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Delay {
    Never,
    #[serde(untagged)]
    After(kube::core::Duration),
}

fn silence_schema(_: &mut SchemaGenerator) -> Schema {
    schema::duration("2s", Some("Never"))
}

fn unwitnessed_schema(_: &mut SchemaGenerator) -> Schema {
    schema::duration("10s", Some("Never"))
}

fn settle_for_schema(_: &mut SchemaGenerator) -> Schema {
    schema::duration("1s", None)
}

impl FailoverPolicySpec {
    /// `None` when the trigger is off.
    pub fn silence(&self) -> Option<Duration> {
        self.delay(|triggers| triggers.silence, DEFAULT_SILENCE)
    }

    /// `None` when the trigger is off.
    pub fn unwitnessed(&self) -> Option<Duration> {
        self.delay(|triggers| triggers.unwitnessed, DEFAULT_UNWITNESSED)
    }

    pub fn settle_for(&self) -> Duration {
        let set = self.rejoin.as_ref().and_then(|rejoin| rejoin.settle_for);
        set.map_or(DEFAULT_SETTLE_FOR, Duration::from)
    }

    fn delay(&self, field: fn(&Triggers) -> Option<Delay>, default: Duration) -> Option<Duration> {
        match self.triggers.as_ref().and_then(field) {
            None => Some(default),
            Some(Delay::Never) => None,
            Some(Delay::After(duration)) => Some(duration.into()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailoverPolicyStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Whether the policy is valid and has a ready CephBackend to fence on.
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
