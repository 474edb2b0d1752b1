//! What the fencer keeps of a pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use picket_api::failover::Controller;
use picket_api::failover_policy::{EXCLUDE, MOVE};
use picket_daemon::clip;

use super::keys;
use super::pod_volumes::{self, PodVolume};
use super::tolerations::{seconds_on_unreachable, tolerates_fence};

/// The reason of the `DisruptionTarget` condition on a pod that Picket removes.
pub const FENCED_REASON: &str = "NodeFenced";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The kind of its controller.
    pub controller: Option<String>,
    pub controller_uid: Option<String>,
    pub terminating: bool,
    pub volumes: Vec<PodVolume>,
    pub labels: BTreeMap<String, String>,
    pub has_opted_out: bool,
    /// Whether the scheduler would put it on a fenced node.
    pub tolerates_fence: bool,
    /// Its controller in full, even if that is its Node.
    pub owner: Option<Controller>,
    pub created: Option<Timestamp>,
    pub deleted_at: Option<Timestamp>,
    pub priority: i32,
    /// The annotation or the label `picket.dev/move` as it was typed, unless it is `false`.
    pub move_annotation: Option<String>,
    /// What is wrong with its `picket.dev/` labels and annotations.
    pub unknown_keys: Vec<String>,
    /// By the name of an inline volume: its CSI driver, or its in-tree kind.
    pub inline_drivers: BTreeMap<String, String>,
    pub writes_to_host: bool,
    /// How long Kubernetes leaves it on a node that is unreachable. `None` for ever.
    pub tolerates_loss_for: Option<u64>,
}

impl Pod {
    /// Unlike an opt-out, this can do harm, so a misspelt `true` does not count.
    pub fn asks_to_move(&self) -> bool {
        self.move_annotation.as_ref().is_some_and(|it| it.trim().eq_ignore_ascii_case("true"))
    }

    /// `None` for a pod that has ended and so holds no volume, unless our removal is half done.
    pub fn from_api(pod: core::Pod) -> Option<Self> {
        let (metadata, status) = (pod.metadata, pod.status.unwrap_or_default());
        let ended = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        let marked = status
            .conditions
            .iter()
            .flatten()
            .any(|condition| condition.reason.as_deref() == Some(FENCED_REASON));
        if ended && (!marked || metadata.deletion_grace_period_seconds == Some(0)) {
            return None;
        }
        let (owner, deleted_at) = (controller_of(&metadata), deleted_at(&metadata));
        let (has_opted_out, move_annotation) =
            (keys::is_excluded(&metadata, EXCLUDE), keys::move_value(&metadata));
        let unknown_keys = keys::unknown(&metadata, [EXCLUDE, MOVE]);
        let name = metadata.name.unwrap_or_default();
        let spec = pod.spec.unwrap_or_default();
        let volumes = pod_volumes::of(&name, &spec);
        Some(Self {
            tolerates_fence: tolerates_fence(&spec),
            tolerates_loss_for: seconds_on_unreachable(&spec),
            priority: spec.priority.unwrap_or(0),
            labels: metadata.labels.unwrap_or_default(),
            has_opted_out,
            move_annotation,
            unknown_keys,
            volumes: volumes.shared,
            inline_drivers: volumes.inline_drivers,
            writes_to_host: volumes.writes_to_host,
            namespace: metadata.namespace.unwrap_or_default(),
            name,
            uid: metadata.uid.unwrap_or_default(),
            controller_uid: owner.as_ref().map(|owner| owner.uid.clone()),
            // A static pod is owned by its Node, which would not start it anywhere else.
            controller: owner.as_ref().map(|it| it.kind.clone()).filter(|kind| kind != "Node"),
            terminating: metadata.deletion_timestamp.is_some(),
            owner,
            created: metadata.creation_timestamp.map(|time| time.0),
            deleted_at,
        })
    }
}

pub(super) fn controller_of(metadata: &ObjectMeta) -> Option<Controller> {
    let mut owners = metadata.owner_references.iter().flatten();
    let owner = owners.find(|owner| owner.controller == Some(true))?;
    // The API server does not limit these, and they are stored in a `Failover`.
    let short = |text: &str, most| clip(text, most).to_owned();
    Some(Controller {
        api_version: short(&owner.api_version, 253),
        kind: short(&owner.kind, 63),
        name: short(&owner.name, 253),
        uid: short(&owner.uid, 63),
    })
}

/// The API server stores the end of the grace period. A huge one overflows there, and would give a
/// time that it refuses in a `Failover`.
fn deleted_at(metadata: &ObjectMeta) -> Option<Timestamp> {
    let grace = SignedDuration::from_secs(metadata.deletion_grace_period_seconds.unwrap_or(0));
    let deleted = metadata.deletion_timestamp.as_ref()?.0.checked_sub(grace).ok();
    deleted.filter(|time| *time >= Timestamp::UNIX_EPOCH)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_pods_owner_can_make_of_any_size_is_not_kept_so() {
        let long = "x".repeat(100_000);
        let owner = json!({"apiVersion": long, "kind": long, "name": long, "uid": long, "controller": true});
        let pod = |grace: i64| {
            let metadata = json!({
                "ownerReferences": [owner],
                "deletionTimestamp": "2272-01-01T00:00:30Z",
                "deletionGracePeriodSeconds": grace,
            });
            Pod::from_api(serde_json::from_value(json!({"metadata": metadata})).unwrap()).unwrap()
        };
        assert_eq!(pod(30).deleted_at, "2272-01-01T00:00:00Z".parse().ok());
        assert_eq!([99_999_999_999, i64::MAX].map(|grace| pod(grace).deleted_at), [None; 2]);
        assert!(json!((pod(0).owner, pod(0).controller_uid)).to_string().len() < 800);
    }
}
