//! What the fencer keeps of a pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use picket_api::failover::FENCED_TAINT;
use picket_api::failover_policy::EXCLUDE;

/// The reason of the `DisruptionTarget` condition on a pod that Picket removes.
pub const FENCED_REASON: &str = "NodeFenced";

/// Volumes that live on the node or cannot be written, so no two nodes can collide in them.
const LOCAL_SOURCES: [&str; 8] =
    ["configMap", "downwardAPI", "emptyDir", "gitRepo", "hostPath", "image", "projected", "secret"];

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
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodVolume {
    Claim {
        name: String,
        read_only: bool,
    },
    /// Writable, shared with other nodes, and declared in the pod itself.
    Inline {
        name: String,
    },
}

impl Pod {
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
        let name = metadata.name.unwrap_or_default();
        let controller = metadata
            .owner_references
            .into_iter()
            .flatten()
            .find(|owner| owner.controller == Some(true));
        let spec = pod.spec.unwrap_or_default();
        let tolerates_fence = tolerates_fence(&spec);
        let volumes = spec.volumes.unwrap_or_default();
        Some(Self {
            tolerates_fence,
            labels: metadata.labels.unwrap_or_default(),
            has_opted_out: metadata.annotations.is_some_and(|all| super::is_set(all.get(EXCLUDE))),
            volumes: volumes
                .into_iter()
                .filter_map(|volume| PodVolume::from_api(&name, volume))
                .collect(),
            namespace: metadata.namespace.unwrap_or_default(),
            name,
            uid: metadata.uid.unwrap_or_default(),
            controller_uid: controller.as_ref().map(|owner| owner.uid.clone()),
            // A static pod is owned by its Node, which would not start it anywhere else.
            controller: controller.map(|owner| owner.kind).filter(|kind| kind != "Node"),
            terminating: metadata.deletion_timestamp.is_some(),
        })
    }
}

pub(super) fn tolerates_fence(spec: &core::PodSpec) -> bool {
    let is_blank_or = |field: &Option<String>, value: &str| {
        field.as_deref().is_none_or(|field| field.is_empty() || field == value)
    };
    let mut tolerations = spec.tolerations.iter().flatten();
    tolerations
        .any(|it| is_blank_or(&it.key, FENCED_TAINT) && is_blank_or(&it.effect, "NoSchedule"))
}

impl PodVolume {
    fn from_api(pod: &str, volume: core::Volume) -> Option<Self> {
        if let Some(claim) = volume.persistent_volume_claim {
            return Some(Self::Claim {
                name: claim.claim_name,
                read_only: claim.read_only == Some(true),
            });
        }
        if volume.ephemeral.is_some() {
            return Some(Self::Claim { name: format!("{pod}-{}", volume.name), read_only: false });
        }
        // A source that is newer than this build matches nothing, and so counts as writable.
        let fields = serde_json::json!(volume);
        let harmless = fields.as_object().into_iter().flatten().any(|(source, settings)| {
            LOCAL_SOURCES.contains(&source.as_str())
                || settings.get("readOnly") == Some(&true.into())
        });
        (!harmless).then_some(Self::Inline { name: volume.name })
    }
}
