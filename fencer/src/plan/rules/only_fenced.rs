//! P4: a pod that could still write somewhere that the fence does not cover is never removed by
//! force, unless its owner has said that those volumes do not matter. Only fenced volumes are released.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Deref;

use picket_api::Failover;
use picket_api::ceph_csi::DriverKind;
use picket_api::failover::{Finding, PodOutcome, PodRecord, VolumeSource};
use picket_api::failover_policy::MOVE;
use picket_api::node_health::VolumeId;
use picket_daemon::clip;

use super::fence_first::Fenced;
use super::right_addresses::{self, Targets};
use crate::plan::facts::{Coverage, Facts, Policy};
use crate::plan::reason::Reason;
use crate::plan::timing::RETRY_REFUSED;
use crate::snapshot::{Attachment, Node, Pod, PodVolume, Volume};

/// A failover records up to a thousand pods.
pub const MAX_WHY: usize = 256;

/// These pods can write nowhere that matters but behind this fence. The highest priority comes first.
#[derive(Clone, Debug, PartialEq)]
pub struct Movable {
    behind: Fenced,
    pods: Vec<Pod>,
}

impl Movable {
    pub fn pods(&self) -> &[Pod] {
        &self.pods
    }
}

impl Deref for Movable {
    type Target = Fenced;

    fn deref(&self) -> &Fenced {
        &self.behind
    }
}

/// `None` if no pod is.
pub fn movable(
    facts: &Facts,
    failover: &Failover,
    behind: &Fenced,
    pods: &[Pod],
) -> Option<Movable> {
    let records = failover.status.as_ref().map_or(&[][..], |status| &status.pods);
    let node = &failover.spec.node_name;
    let classified = classify_for_removal(facts, node, records, pods, behind.coverage());
    let mut pods: Vec<_> = to_remove(facts, failover, &classified).cloned().collect();
    pods.sort_by_key(|pod| Reverse(pod.priority));
    (!pods.is_empty()).then(|| Movable { behind: behind.clone(), pods })
}

/// The movable pods, and those whose refused removal is to be tried again. That ends when the node
/// is back: it may then be unfenced, and a removal must not land after that.
pub fn to_remove<'p>(
    facts: &Facts,
    failover: &Failover,
    classified: &[Classified<'p>],
) -> impl Iterator<Item = &'p Pod> {
    let is_away = failover.status.as_ref().is_none_or(|status| !status.node_returned)
        || facts.node(&failover.spec.node_name).is_none_or(|node| facts.is_down(node));
    let is_due = move |it: &&Classified| {
        let last = facts.snapshot.refusals.get(&it.pod.uid);
        it.is_refused()
            && is_away
            && last.is_none_or(|it| facts.reached(it.received + RETRY_REFUSED))
    };
    movable_among(classified).chain(classified.iter().filter(is_due).map(|it| it.pod))
}

#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
pub enum NotMovable {
    #[error("nothing would recreate it")]
    NoController,
    #[error("it belongs to a DaemonSet")]
    DaemonSet,
    #[error("its controller keeps putting pods on this node, as with spec.nodeName")]
    ComesBack,
    #[error("it has opted out, by picket.dev/exclude or by the policy's `workloads`")]
    OptedOut,
    #[error("it shares its volumes with {0}, which owns it or is owned by it, and stays")]
    TiedToPod(String),
    #[error("claim {0} is not bound to one known volume")]
    UnknownVolume(String),
    /// With the remedy, where that could help.
    #[error("it can write to {0}, which is not a ceph-csi volume{1}")]
    OtherDriver(String, String),
    #[error("its {MOVE} is {0:?}, and only \"true\" moves it")]
    InvalidAnnotation(String),
    /// With the remedy.
    #[error("it can write to {0}, on a Ceph cluster that is not fenced; {1}")]
    UnfencedCluster(String, String),
    #[error("the client of {0} runs in another network namespace, whose address is not fenced")]
    OtherNetworkNamespace(String),
    #[error("it shares the single-node volume {claim} with {other}, which stays")]
    SharedVolume { claim: String, other: String },
    /// In the words of the API server.
    #[error("{0}")]
    DeletionRefused(String),
}

pub struct Classified<'p> {
    pub pod: &'p Pod,
    /// `None` for a movable pod.
    pub stays: Option<NotMovable>,
    /// Whether the fence breaks any of its mounts.
    pub is_cut_off: bool,
    /// Only its annotation makes it a failover's concern.
    by_annotation: bool,
}

/// Why the record says that its removal was refused, if it does.
pub fn refusal_in(record: &PodRecord) -> Option<&String> {
    let refused = <&str>::from(NotMovable::DeletionRefused(String::new()));
    record.why.as_ref().filter(|why| why.reason == refused).map(|why| &why.message)
}

impl Classified<'_> {
    pub fn is_refused(&self) -> bool {
        matches!(self.stays, Some(NotMovable::DeletionRefused(_)))
    }

    pub fn record(&self) -> PodRecord {
        PodRecord {
            namespace: self.pod.namespace.clone(),
            name: self.pod.name.clone(),
            uid: self.pod.uid.clone(),
            outcome: if self.stays.is_some() { PodOutcome::Left } else { PodOutcome::Movable },
            bound_late_by: None,
            by_annotation: self.by_annotation,
            why: (self.stays.as_ref().map(Reason::finding))
                .map(|why| Finding { message: clip(&why.message, MAX_WHY).to_owned(), ..why }),
        }
    }
}

pub fn movable_among<'p>(classified: &[Classified<'p>]) -> impl Iterator<Item = &'p Pod> {
    classified.iter().filter(|it| it.stays.is_none()).map(|it| it.pod)
}

/// What, besides its volumes, decides about a pod.
struct OptOuts<'w> {
    policy: Option<&'w Policy<'w>>,
    /// What the failover has found before.
    records: &'w [PodRecord],
}

impl OptOuts<'_> {
    fn record(&self, pod: &Pod) -> Option<&PodRecord> {
        self.records.iter().find(|record| record.uid == pod.uid)
    }

    /// Deleting the policy does not take back what it has excluded.
    fn keep(&self, pod: &Pod) -> bool {
        let was_excluded = || {
            let why = self.record(pod).and_then(|record| record.why.as_ref());
            why.is_some_and(|why| why.reason == <&str>::from(NotMovable::OptedOut))
        };
        pod.has_opted_out || self.policy.map_or_else(was_excluded, |policy| policy.excludes(pod))
    }
}

/// KubeVirt attaches a hotplugged volume to a second pod, but it is the owner that writes to it.
fn are_tied(a: &Pod, b: &Pod) -> bool {
    a.controller_uid.as_ref() == Some(&b.uid) || b.controller_uid.as_ref() == Some(&a.uid)
}

/// Classifies those of one node's pods that have a Ceph volume, or the annotation that moves them.
pub fn classify<'p>(
    facts: &Facts,
    node: &str,
    records: &[PodRecord],
    pods: &'p [Pod],
    coverage: &Coverage,
) -> Vec<Classified<'p>> {
    let opt_outs = OptOuts { policy: facts.node(node).and_then(|it| facts.selecting(it)), records };
    let is_covered = |pod: &Pod| facts.uses(pod, coverage);
    let is_lost = !facts.runs_other_pods(node);
    let mut classified = Vec::new();
    let mut staying = Vec::new();
    for pod in pods {
        // By its record, an owner is still known when its other half has been removed.
        let is_cut_off = is_covered(pod)
            || pods.iter().any(|other| are_tied(pod, other) && is_covered(other))
            || (opt_outs.record(pod))
                .is_some_and(|it| it.outcome == PodOutcome::Movable && !it.by_annotation);
        // Its removal may be on its way, and has to land before the node is let back in.
        let is_under_way = opt_outs.record(pod).is_some_and(|it| it.outcome == PodOutcome::Movable);
        let is_concerned =
            is_cut_off || ((is_lost || is_under_way) && pod.move_annotation.is_some());
        let stays = why_it_stays(facts, opt_outs.policy, pod, coverage)
            .or(opt_outs.keep(pod).then_some(NotMovable::OptedOut));
        let needs_annotation =
            stays.as_ref().map_or(!is_cut_off, |it| matches!(it, NotMovable::OtherDriver(..)));
        let misspelt =
            pod.move_annotation.clone().filter(|_| needs_annotation && !pod.asks_to_move());
        let mut stays = misspelt.map(NotMovable::InvalidAnnotation).or(stays);
        if let Some(NotMovable::OtherDriver(_, remedy)) = &mut stays
            && !(pod.asks_to_move() || opt_outs.keep(pod))
        {
            *remedy = format!("; if that does not matter, annotate it {MOVE}=true");
        }
        if stays.is_some() || (!is_concerned && pods.iter().all(|other| !are_tied(pod, other))) {
            staying.push(pod);
        }
        let has_ceph_volume =
            facts.volumes_of(pod).iter().any(|(_, volume)| volume.source.is_some());
        if is_concerned || (stays.is_some() && has_ceph_volume) {
            let by_annotation = !is_cut_off && !has_ceph_volume;
            classified.push(Classified { pod, stays, is_cut_off, by_annotation });
        }
    }
    // A pod that stays keeps its volumes attached, which can hold back another, and so on.
    while let Some(other) = staying.pop() {
        let held = facts.volumes_of(other);
        for it in classified.iter_mut().filter(|it| it.stays.is_none()) {
            let is_held = |volume: &Volume| {
                volume.single_node && held.iter().any(|(_, theirs)| same_volume(volume, theirs))
            };
            let shared = facts.volumes_of(it.pod).into_iter().find(|(_, volume)| is_held(volume));
            let other_name = || other.name.clone();
            it.stays =
                are_tied(it.pod, other).then(|| NotMovable::TiedToPod(other_name())).or(shared
                    .map(|(claim, _)| NotMovable::SharedVolume {
                        claim: claim.to_owned(),
                        other: other_name(),
                    }));
            staying.extend(it.stays.is_some().then_some(it.pod));
        }
    }
    classified
}

/// What a fence would do for the node's pods. If it cannot be fenced, what one should do.
pub fn classify_unfenced<'p>(facts: &Facts, node: &Node, pods: &'p [Pod]) -> Vec<Classified<'p>> {
    let with = |coverage| classify(facts, &node.name, &[], pods, &coverage);
    let found = right_addresses::targets(facts, node).ok();
    match found.map(|targets| (with(targets.coverage()), targets)) {
        Some((classified, Targets { gap, .. }))
            if gap.is_none() || movable_among(&classified).next().is_some() =>
        {
            classified
        }
        _ => with(Coverage::of(facts.backends_of(node).flat_map(|backend| &backend.covers))),
    }
}

/// As [`classify`], once pods may have been removed.
pub fn classify_for_removal<'p>(
    facts: &Facts,
    node: &str,
    records: &[PodRecord],
    pods: &'p [Pod],
    coverage: &Coverage,
) -> Vec<Classified<'p>> {
    let mut classified = classify(facts, node, records, pods, coverage);
    let is_away = facts.node(node).is_none_or(|node| node.ready.is_none());
    for it in classified.iter_mut().filter(|it| it.stays.is_none()) {
        let refused = refusal(facts, records, it.pod).map(NotMovable::DeletionRefused);
        // With no kubelet to end it, a deleted pod would keep its volumes from its replacement.
        let comes_back = comes_back(records, it.pod)
            && !(it.pod.terminating && is_away)
            && !facts.is_older_than_failover(node, it.pod);
        it.stays = refused.or(comes_back.then_some(NotMovable::ComesBack));
    }
    classified
}

/// The guard `refused-pod`: a pod that the API server will not remove stays, like any other that
/// cannot move, and so holds up neither the quarantine nor the rejoin.
fn refusal(facts: &Facts, records: &[PodRecord], pod: &Pod) -> Option<String> {
    let latest = facts.snapshot.refusals.get(&pod.uid).map(|refusal| &refusal.message);
    latest.or_else(|| records.iter().find(|it| it.uid == pod.uid).and_then(refusal_in)).cloned()
}

/// One pod can be bound just before the taint lands. A controller that sends another after that
/// one is removed ignores the taint, and removing its pods would go on for ever.
fn comes_back(records: &[PodRecord], pod: &Pod) -> bool {
    let is_under_way =
        |record: &PodRecord| record.uid == pod.uid && record.outcome == PodOutcome::Movable;
    let came_before = |record: &PodRecord| {
        record.outcome == PodOutcome::Moved
            && record.bound_late_by.is_some()
            && record.bound_late_by == pod.controller_uid
    };
    records.iter().any(came_before) && !records.iter().any(is_under_way)
}

fn same_volume(a: &Volume, b: &Volume) -> bool {
    a.claim == b.claim || (a.id.is_some() && a.id == b.id)
}

fn why_it_stays(
    facts: &Facts,
    policy: Option<&Policy>,
    pod: &Pod,
    coverage: &Coverage,
) -> Option<NotMovable> {
    let mut volumes = pod.volumes.iter().filter(|it| !is_waived(facts, policy, pod, it));
    match pod.controller.as_deref() {
        None => Some(NotMovable::NoController),
        Some("DaemonSet") => Some(NotMovable::DaemonSet),
        Some(_) => volumes.find_map(|volume| uncovered(facts, pod, volume, coverage)),
    }
}

/// The guard `never-ceph`: whether the pod's owner or the policy says that this volume does not
/// matter. Neither can say so of a volume that is, or may be, of ceph-csi.
fn is_waived(facts: &Facts, policy: Option<&Policy>, pod: &Pod, volume: &PodVolume) -> bool {
    let driver = match volume {
        PodVolume::Inline { name } => pod.inline_drivers.get(name).map(String::as_str),
        PodVolume::Claim { name, .. } => {
            facts.volume_of(&pod.namespace, name).and_then(Volume::driver)
        }
    };
    driver.is_some_and(|driver| {
        DriverKind::of(driver).is_none()
            && (pod.asks_to_move() || policy.is_some_and(|policy| policy.ignores(driver)))
    })
}

/// The guard `other-driver`: why this volume could still be written to.
fn uncovered(
    facts: &Facts,
    pod: &Pod,
    volume: &PodVolume,
    coverage: &Coverage,
) -> Option<NotMovable> {
    let claim = match volume {
        _ if !facts.is_writable(pod, volume) => return None,
        PodVolume::Inline { name } => {
            return Some(NotMovable::OtherDriver(name.clone(), String::new()));
        }
        PodVolume::Claim { name, .. } => name.clone(),
    };
    let Some(volume) = facts.volume_of(&pod.namespace, &claim) else {
        return Some(NotMovable::UnknownVolume(claim));
    };
    if coverage.covers(volume) {
        return None;
    }
    Some(match &volume.source {
        None => NotMovable::OtherDriver(claim, String::new()),
        Some(source)
            if facts.backends.iter().any(|backend| backend.out_of_reach.contains(source)) =>
        {
            NotMovable::OtherNetworkNamespace(claim)
        }
        Some(source) => NotMovable::UnfencedCluster(claim, remedy_for(facts, source)),
    })
}

fn remedy_for(facts: &Facts, source: &VolumeSource) -> String {
    match facts.backends.iter().find(|backend| backend.left_out.contains(source)) {
        Some(backend) => {
            format!("add {} to spec.drivers of CephBackend {}", source.driver, backend.name)
        }
        None => {
            "create a CephBackend for it, or see why the NodeHealth is not Fenceable".to_owned()
        }
    }
}

/// The fenced volumes that none of a node's pods needs.
pub struct Releasable<'r> {
    facts: &'r Facts<'r>,
    coverage: &'r Coverage,
    needed: BTreeSet<&'r VolumeId>,
}

impl<'r> Releasable<'r> {
    pub fn new(facts: &'r Facts, pods: &[Pod], coverage: &'r Coverage) -> Self {
        // One that could not be deleted, but has Failed, will not run again.
        let has_failed =
            |pod: &Pod| facts.snapshot.refusals.get(&pod.uid).is_some_and(|it| it.is_marked_failed);
        Self {
            facts,
            coverage,
            needed: facts.volumes_used_by(pods.iter().filter(|it| !has_failed(it))),
        }
    }

    /// Static PersistentVolumes may share a handle.
    fn contains(&self, driver: &str, handle: &str) -> bool {
        let volumes = self.facts.snapshot.volumes.with_id(driver, handle);
        let is_free = |volume: &&Volume| {
            self.coverage.covers(volume)
                && volume.id.as_ref().is_none_or(|id| !self.needed.contains(id))
        };
        !volumes.is_empty() && volumes.iter().all(is_free)
    }

    /// The rest of the node's `volumesInUse`, if any of them can go.
    pub fn to_keep(&self, node: &Node) -> Option<Vec<String>> {
        let can_go = |entry: &&String| {
            let id = entry.strip_prefix("kubernetes.io/csi/").and_then(|id| id.split_once('^'));
            id.is_some_and(|(driver, handle)| self.contains(driver, handle))
        };
        let in_use = self.facts.snapshot.nodes.volumes_in_use(node);
        let keep: Vec<_> = in_use.iter().filter(|it| !can_go(it)).cloned().collect();
        (keep != *in_use).then_some(keep)
    }

    pub fn among(&self, attachments: &[Attachment]) -> Vec<Attachment> {
        let is_free = |attachment: &&Attachment| {
            let volume = self.facts.snapshot.volumes.get(&attachment.volume);
            let id = volume.and_then(|volume| volume.id.as_ref());
            id.is_some_and(|id| self.contains(&id.driver, &id.handle))
        };
        attachments.iter().filter(is_free).cloned().collect()
    }
}
