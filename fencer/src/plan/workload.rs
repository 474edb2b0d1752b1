//! Which pods a fence makes safe to move, and which volumes to release (promise P4).

use std::collections::BTreeSet;

use picket_api::failover::{PodOutcome, PodRecord, VolumeSource};
use picket_api::node_health::VolumeId;

use super::cluster::Cluster;
use super::policy::Policy;
use crate::snapshot::{Node, Pod, PodVolume, Store, Volume};

#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
pub enum Stay {
    #[error("nothing would recreate it")]
    NoController,
    #[error("it belongs to a DaemonSet")]
    DaemonSet,
    #[error("its controller keeps putting pods on this node, as with spec.nodeName")]
    ComesBack,
    #[error("it has opted out, by its annotation or by the policy's `workloads`")]
    OptedOut,
    #[error("it shares its volumes with {0}, which owns it or is owned by it, and stays")]
    TiedToPod(String),
    #[error("claim {0} is not bound to one known volume")]
    UnknownVolume(String),
    #[error("it can write to {0}, which is not a ceph-csi volume")]
    OtherDriver(String),
    #[error(
        "it can write to {0}, on a Ceph cluster that is not fenced; create a CephBackend for it"
    )]
    UnfencedCluster(String),
    #[error("the client of {0} runs in another network namespace, whose address is not fenced")]
    OtherNetworkNamespace(String),
    #[error("it shares the single-node volume {claim} with {other}, which stays")]
    SharedVolume { claim: String, other: String },
}

#[derive(Clone, Copy)]
pub struct Volumes<'a>(pub &'a Store<Volume>);

impl<'a> Volumes<'a> {
    /// Two volumes are bound to one name for a moment when a claim is recreated.
    fn of_claim(&self, pod: &Pod, claim: &str) -> Option<&'a Volume> {
        match self.0.bound_to(&pod.namespace, claim)[..] {
            [volume] => Some(volume),
            _ => None,
        }
    }

    /// Static PersistentVolumes may share a handle.
    pub fn with_id(&self, driver: &str, handle: &str) -> Vec<&'a Volume> {
        self.0.with_id(driver, handle)
    }

    /// The pod's claims, each with its volume, where that is known.
    pub fn of_pod<'p>(&self, pod: &'p Pod) -> Vec<(&'p str, &'a Volume)> {
        let bound = |volume: &'p PodVolume| match volume {
            PodVolume::Claim { name, .. } => Some((name.as_str(), self.of_claim(pod, name)?)),
            PodVolume::Inline { .. } => None,
        };
        pod.volumes.iter().filter_map(bound).collect()
    }

    pub fn used_by(&self, pods: &[Pod]) -> BTreeSet<&'a VolumeId> {
        pods.iter()
            .flat_map(|pod| self.of_pod(pod))
            .filter_map(|(_, volume)| volume.id.as_ref())
            .collect()
    }
}

/// The volumes that a set of fences cuts a node off from.
pub struct Coverage(BTreeSet<VolumeSource>);

impl Coverage {
    pub fn of<'s>(sources: impl IntoIterator<Item = &'s VolumeSource>) -> Self {
        Self(sources.into_iter().cloned().collect())
    }

    pub fn covers(&self, volume: &Volume) -> bool {
        volume.source.as_ref().is_some_and(|source| self.0.contains(source))
    }
}

pub struct Assessment<'p> {
    pub pod: &'p Pod,
    /// `None` for a movable pod.
    pub stays: Option<Stay>,
    /// Whether the fence breaks any of its mounts.
    pub is_cut_off: bool,
}

/// What, besides its volumes, decides about a pod.
pub struct Wishes<'w> {
    pub policy: Option<&'w Policy<'w>>,
    /// What the failover has found before.
    pub records: &'w [PodRecord],
}

impl Wishes<'_> {
    fn record(&self, pod: &Pod) -> Option<&PodRecord> {
        self.records.iter().find(|record| record.uid == pod.uid)
    }

    /// Deleting the policy does not take back what it has excluded.
    fn keep(&self, pod: &Pod) -> bool {
        let was_excluded = || {
            let why = self.record(pod).and_then(|record| record.why.as_ref());
            why.is_some_and(|why| why.reason == <&str>::from(Stay::OptedOut))
        };
        pod.has_opted_out || self.policy.map_or_else(was_excluded, |policy| policy.excludes(pod))
    }
}

/// KubeVirt attaches a hotplugged volume to a second pod, but it is the owner that writes to it.
fn are_tied(a: &Pod, b: &Pod) -> bool {
    a.controller_uid.as_ref() == Some(&b.uid) || b.controller_uid.as_ref() == Some(&a.uid)
}

/// Judges those of one node's pods that have a Ceph volume.
pub fn assess<'p>(
    cluster: &Cluster,
    pods: &'p [Pod],
    coverage: &Coverage,
    wishes: &Wishes,
) -> Vec<Assessment<'p>> {
    let volumes = cluster.volumes();
    let is_covered =
        |pod: &Pod| volumes.of_pod(pod).iter().any(|(_, volume)| coverage.covers(volume));
    let mut assessments = Vec::new();
    let mut staying = Vec::new();
    for pod in pods {
        // By its record, an owner is still known when its other half has been removed.
        let is_cut_off = is_covered(pod)
            || pods.iter().any(|other| are_tied(pod, other) && is_covered(other))
            || wishes.record(pod).is_some_and(|record| record.outcome == PodOutcome::Movable);
        let stays =
            why_it_stays(cluster, pod, coverage).or(wishes.keep(pod).then_some(Stay::OptedOut));
        if stays.is_some() || (!is_cut_off && pods.iter().all(|other| !are_tied(pod, other))) {
            staying.push(pod);
        }
        let has_ceph_volume = volumes.of_pod(pod).iter().any(|(_, volume)| volume.source.is_some());
        if is_cut_off || (stays.is_some() && has_ceph_volume) {
            assessments.push(Assessment { pod, stays, is_cut_off });
        }
    }
    // A pod that stays keeps its volumes attached, which can hold back another, and so on.
    while let Some(other) = staying.pop() {
        let held = volumes.of_pod(other);
        for assessment in assessments.iter_mut().filter(|assessment| assessment.stays.is_none()) {
            let is_held = |volume: &Volume| {
                volume.single_node && held.iter().any(|(_, theirs)| same_volume(volume, theirs))
            };
            let shared =
                volumes.of_pod(assessment.pod).into_iter().find(|(_, volume)| is_held(volume));
            let other_name = || other.name.clone();
            assessment.stays = are_tied(assessment.pod, other)
                .then(|| Stay::TiedToPod(other_name()))
                .or(shared.map(|(claim, _)| Stay::SharedVolume {
                    claim: claim.to_owned(),
                    other: other_name(),
                }));
            staying.extend(assessment.stays.is_some().then_some(assessment.pod));
        }
    }
    assessments
}

fn same_volume(a: &Volume, b: &Volume) -> bool {
    a.claim == b.claim || (a.id.is_some() && a.id == b.id)
}

fn why_it_stays(cluster: &Cluster, pod: &Pod, coverage: &Coverage) -> Option<Stay> {
    match pod.controller.as_deref() {
        None => Some(Stay::NoController),
        Some("DaemonSet") => Some(Stay::DaemonSet),
        Some(_) => pod.volumes.iter().find_map(|volume| uncovered(cluster, pod, volume, coverage)),
    }
}

fn uncovered(
    cluster: &Cluster,
    pod: &Pod,
    volume: &PodVolume,
    coverage: &Coverage,
) -> Option<Stay> {
    let claim = match volume {
        PodVolume::Inline { name } => return Some(Stay::OtherDriver(name.clone())),
        PodVolume::Claim { read_only: true, .. } => return None,
        PodVolume::Claim { name, .. } => name.clone(),
    };
    let Some(volume) = cluster.volumes().of_claim(pod, &claim) else {
        return Some(Stay::UnknownVolume(claim));
    };
    if volume.read_only || coverage.covers(volume) {
        return None;
    }
    Some(match &volume.source {
        None => Stay::OtherDriver(claim),
        Some(source)
            if cluster.backends.iter().any(|backend| backend.out_of_reach.contains(source)) =>
        {
            Stay::OtherNetworkNamespace(claim)
        }
        Some(_) => Stay::UnfencedCluster(claim),
    })
}

/// The fenced volumes that none of a node's pods needs.
pub struct Releasable<'c, 'a> {
    volumes: Volumes<'a>,
    coverage: &'c Coverage,
    needed: BTreeSet<&'a VolumeId>,
}

impl<'c, 'a> Releasable<'c, 'a> {
    pub fn new(cluster: &Cluster<'a>, pods: &[Pod], coverage: &'c Coverage) -> Self {
        Self { volumes: cluster.volumes(), coverage, needed: cluster.volumes().used_by(pods) }
    }

    pub fn contains(&self, driver: &str, handle: &str) -> bool {
        let volumes = self.volumes.with_id(driver, handle);
        let is_free = |volume: &&Volume| {
            self.coverage.covers(volume)
                && volume.id.as_ref().is_none_or(|id| !self.needed.contains(id))
        };
        !volumes.is_empty() && volumes.iter().all(is_free)
    }

    /// The rest of the node's `volumesInUse`.
    pub fn to_keep(&self, node: &Node) -> Vec<String> {
        let can_go = |entry: &str| {
            let id = entry.strip_prefix("kubernetes.io/csi/").and_then(|id| id.split_once('^'));
            id.is_some_and(|(driver, handle)| self.contains(driver, handle))
        };
        node.volumes_in_use.iter().filter(|entry| !can_go(entry)).cloned().collect()
    }
}
