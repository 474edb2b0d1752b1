//! What the fencer keeps of a monitor's or an OSD's pod that waits for its node.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Pod, Taint, Toleration};

use super::{Node, tolerates};

/// Rook pins these to their nodes.
pub const PINNED_DAEMONS: &str = "app in (rook-ceph-mon,rook-ceph-osd)";
const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PinnedPod {
    pub namespace: String,
    pub name: String,
    node_selector: BTreeMap<String, String>,
    tolerations: Vec<Toleration>,
}

impl PinnedPod {
    /// `None` for one that has a node, could go to several, or is not to be scheduled.
    pub fn from_api(pod: Pod) -> Option<Self> {
        let spec = pod.spec?;
        let is_waiting = spec.node_name.is_none_or(|name| name.is_empty())
            && spec.scheduling_gates.is_none_or(|gates| gates.is_empty())
            && pod.metadata.deletion_timestamp.is_none();
        Some(Self {
            namespace: pod.metadata.namespace?,
            name: pod.metadata.name?,
            node_selector: spec
                .node_selector
                .filter(|it| is_waiting && it.contains_key(HOSTNAME))?,
            tolerations: spec.tolerations.unwrap_or_default(),
        })
    }

    /// Whether it is pinned to the node, and could go there without this taint, but not with it.
    pub fn is_kept_off_only_by(&self, node: &Node, key: &str) -> bool {
        let is_barred_by = |taint: &Taint| {
            taint.effect != "PreferNoSchedule"
                && !self.tolerations.iter().any(|it| tolerates(it, taint))
        };
        self.node_selector.iter().all(|(label, value)| node.labels.get(label) == Some(value))
            && is_barred_by(&Taint {
                key: key.into(),
                effect: "NoSchedule".into(),
                ..Default::default()
            })
            && !node.taints.iter().any(|taint| taint.key != key && is_barred_by(taint))
    }
}
