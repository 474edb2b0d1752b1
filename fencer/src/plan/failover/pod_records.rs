//! Keeps the record of a failover's pods, and tells their owners what has become of them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use picket_api::failover::{Phase, PodOutcome, PodRecord, Replacement};

use super::draft::Draft;
use super::replacements;
use crate::plan::action::News;
use crate::plan::facts::LeftToKubernetes;
use crate::plan::reason::{Reason, finding};
use crate::plan::rules::only_fenced::Classified;
use crate::snapshot::Pod;

/// Twice the pods that a large node holds. Beyond it, the oldest records go.
const MAX_PODS: usize = 1024;
/// As many as a node of OpenShift holds. With more than half of `MAX_PODS` on record, a `Failover`
/// has no room for any replacement.
pub const MAX_FOLLOWED: usize = 250;

impl Draft<'_> {
    /// Adds pods that are new to the record, and brings the others up to date.
    pub fn record_pods(&mut self, classified: &[Classified]) {
        for it @ Classified { pod, stays, .. } in classified {
            let mut record = it.record();
            record.bound_late_by =
                pod.controller_uid.clone().filter(|_| self.status.phase > Phase::Fencing);
            if stays.is_none() {
                self.expect_replacement(pod);
            }
            match self.status.pods.iter_mut().find(|old| old.uid == pod.uid) {
                Some(old) => {
                    record.bound_late_by = old.bound_late_by.take();
                    *old = record;
                }
                // Such a pod comes back whenever it is stopped, and is not from before the fence.
                None if stays.is_some() && self.status.node_returned => {}
                None => self.status.pods.push(record),
            }
        }
        let records = &mut self.status.pods;
        records.drain(..records.len().saturating_sub(MAX_PODS));
        if records.len() > MAX_PODS / 2 {
            self.status.replacements.clear();
            self.status.evicted.clear();
        }
    }

    /// What it takes to find a pod's replacement is stored while the pod is still there.
    pub fn expect_replacement(&mut self, pod: &Pod) {
        // A pod that another pod owns, as with KubeVirt's hotplug, has no life of its own.
        let Some(controller) = pod.owner.clone().filter(|it| it.kind != "Pod") else { return };
        // It is itself the replacement of a pod that has gone, and has come to this node again.
        // A stale list can still show it after its own replacement is Ready.
        let has_come_back = pod.created >= replacements::earliest_creation(self)
            && self.failover.status.as_ref().is_some_and(|stored| {
                let is_recorded = stored.record_of(&pod.uid).is_some();
                let could_be = |it: &&Replacement| {
                    it.controller == controller
                        && (controller.kind != "StatefulSet"
                            || stored.record_of(&it.replaces).is_some_and(|it| it.name == pod.name))
                };
                stored
                    .replacements
                    .iter()
                    .filter(could_be)
                    .any(|it| it.is_followed() || is_recorded)
            });
        let has_room = self.status.replacements.len() < MAX_FOLLOWED;
        if has_room && !has_come_back && self.status.replacement_of(&pod.uid).is_none() {
            let (replaces, not_before) = (pod.uid.clone(), pod.deleted_at.map(Time));
            let replacement =
                Replacement { replaces, controller, not_before, ..Default::default() };
            self.status.replacements.push(replacement);
        }
    }

    /// A failover that has ended moves no more pods.
    pub fn forget_unmoved(&mut self) {
        let mut replacements = std::mem::take(&mut self.status.replacements);
        let is_moved = |record: &PodRecord| record.outcome == PodOutcome::Moved;
        replacements.retain(|it| self.status.record_of(&it.replaces).is_some_and(is_moved));
        self.status.replacements = replacements;
    }

    /// For a pod that has been removed, or evicted.
    pub fn tell_moved(&mut self, record: &PodRecord, reason: &str, what: &str) {
        let (node, failover) = (self.node_name(), self.failover.name_any());
        let why =
            finding(reason, format!("{what} node {node}, which Failover {failover} has fenced"));
        let controller = self.status.replacement_of(&record.uid).map(|it| it.controller.clone());
        let pod = [&*record.namespace, &record.name, &record.uid];
        self.tell(News::about_pod(pod, controller.as_ref(), false, why));
    }

    /// Once the others have gone.
    pub fn tell_staying(&mut self, pods: &[Pod]) {
        let (node, status) = (self.node_name(), &self.status);
        let is_lost = !self.facts.runs_other_pods(node);
        let news = pods.iter().flat_map(|pod| {
            let record = status.record_of(&pod.uid);
            let stays = record.map_or(is_lost, |record| record.outcome == PodOutcome::Left);
            let why = record.and_then(|record| Some(record.why.as_ref()?.message.clone()));
            stays.then(|| news_of_staying(node, pod, why)).into_iter().flatten()
        });
        self.tell(Vec::from_iter(news));
    }
}

/// `why` is there for a pod that has a Ceph volume. Of the others, the node's own are no news.
pub fn news_of_staying(node: &str, pod: &Pod, why: Option<String>) -> Vec<News> {
    let then = LeftToKubernetes::of(pod);
    if why.is_none() && then == LeftToKubernetes::BelongsToNode {
        return Vec::new();
    }
    let why = why.unwrap_or_else(|| "it has no Ceph volume".to_owned());
    let message = format!(
        "Picket leaves it on node {node}: {why}. If the node stays lost, {}",
        then.finding().message
    );
    let about = [&*pod.namespace, &pod.name, &pod.uid];
    News::about_pod(about, pod.owner.as_ref(), true, finding("NotMoved", message)).collect()
}
