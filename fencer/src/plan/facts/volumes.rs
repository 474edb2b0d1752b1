//! Pods' volumes, and which of them a fence covers.

use std::collections::BTreeSet;

use picket_api::failover::{Fence, Finding, VolumeSource};
use picket_api::node_health::VolumeId;

use super::Facts;
use crate::plan::reason::finding;
use crate::snapshot::{Node, Pod, PodVolume, Volume};

/// The in-tree kinds that Kubernetes attaches to one node at a time.
const ATTACHED_IN_TREE: [&str; 2] = ["fc", "iscsi"];

/// The volumes that a set of fences cuts a node off from.
#[derive(Clone, Debug, PartialEq)]
pub struct Coverage(BTreeSet<VolumeSource>);

/// How many bytes they take when they are stored.
pub fn size_of_covers(covers: &[VolumeSource]) -> usize {
    const JSON: usize = r#"{"driver":"","clusterID":""},"#.len();
    covers.iter().map(|source| source.driver.len() + source.cluster_id.len() + JSON).sum()
}

impl Coverage {
    pub fn of<'s>(sources: impl IntoIterator<Item = &'s VolumeSource>) -> Self {
        Self(sources.into_iter().cloned().collect())
    }

    pub fn of_fences<'f>(fences: impl IntoIterator<Item = &'f Fence>) -> Self {
        Self::of(fences.into_iter().flat_map(|fence| &fence.covers))
    }

    pub fn without(mut self, other: &Self) -> Self {
        self.0.retain(|source| !other.0.contains(source));
        self
    }

    pub fn covers(&self, volume: &Volume) -> bool {
        volume.source.as_ref().is_some_and(|source| self.0.contains(source))
    }
}

impl<'a> Facts<'a> {
    /// Two volumes are bound to one name for a moment when a claim is recreated.
    pub fn volume_of(&self, namespace: &str, claim: &str) -> Option<&'a Volume> {
        match self.snapshot.volumes.bound_to(namespace, claim)[..] {
            [volume] => Some(volume),
            _ => None,
        }
    }

    /// Whether the pod could write to this. A claim whose volume is not known could be anything.
    pub fn is_writable(&self, pod: &Pod, volume: &PodVolume) -> bool {
        match volume {
            PodVolume::Inline { .. } => true,
            PodVolume::Claim { name, read_only } => {
                !read_only && self.volume_of(&pod.namespace, name).is_none_or(|it| !it.read_only)
            }
        }
    }

    /// Says so if one of these volumes will stay attached to the node, since no fence covers it.
    pub fn held_attachment(
        &self,
        node: &Node,
        (namespace, volumes): (&str, &[PodVolume]),
        coverage: &Coverage,
    ) -> Option<Finding> {
        let is_attached = |volume: &Volume| match &volume.id {
            Some(VolumeId { driver, handle }) => {
                let entry = format!("kubernetes.io/csi/{driver}^{handle}");
                self.snapshot.nodes.volumes_in_use(node).contains(&entry)
            }
            None => volume.driver().is_some_and(|kind| ATTACHED_IN_TREE.contains(&kind)),
        };
        volumes.iter().find_map(|volume| {
            let PodVolume::Claim { name: claim, .. } = volume else { return None };
            let volume = self.volume_of(namespace, claim)?;
            (volume.single_node && !coverage.covers(volume) && is_attached(volume)).then_some(())?;
            let (driver, node) = (volume.driver()?, &node.name);
            Some(finding("AttachmentHeld", format!(
                "{claim} of {driver} stays attached to {node}, as no fence covers it. The replacement waits until {node} is back, or until Kubernetes detaches it by force after six minutes; to be quicker, power {node} off and taint it out-of-service"
            )))
        })
    }

    /// The pod's claims, each with its volume, where that is known.
    pub fn volumes_of<'p>(&self, pod: &'p Pod) -> Vec<(&'p str, &'a Volume)> {
        let bound = |volume: &'p PodVolume| match volume {
            PodVolume::Claim { name, .. } => {
                Some((name.as_str(), self.volume_of(&pod.namespace, name)?))
            }
            PodVolume::Inline { .. } => None,
        };
        pod.volumes.iter().filter_map(bound).collect()
    }

    pub fn volumes_used_by<'p>(
        &self,
        pods: impl IntoIterator<Item = &'p Pod>,
    ) -> BTreeSet<&'a VolumeId> {
        let volumes = pods.into_iter().flat_map(|pod| self.volumes_of(pod));
        volumes.filter_map(|(_, volume)| volume.id.as_ref()).collect()
    }

    /// Whether any of the pod's volumes is covered.
    pub fn uses(&self, pod: &Pod, coverage: &Coverage) -> bool {
        self.volumes_of(pod).iter().any(|(_, volume)| coverage.covers(volume))
    }
}
