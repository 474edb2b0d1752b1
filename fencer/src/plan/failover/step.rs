//! One failover's turn in a pass. It either commits a new status or acts, never both, so every
//! action rests on a status that is already stored.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{
    FENCED_TAINT, FailoverStatus, Fence, FenceState, Finding, Machine, OVERRIDE_IGNORED, Phase,
    PodOutcome, PodRecord, TimelineEntry, WAITING,
};

use crate::network_fence::Progress;
use crate::plan::cluster::Cluster;
use crate::plan::fenceable::Target;
use crate::plan::pass::Pass;
use crate::plan::proof::Grounds;
use crate::plan::reason::{Reason, finding, set_condition, stem};
use crate::plan::workload::{self, Assessment, Coverage, Wishes};
use crate::plan::{Action, News, Seen, taint};
use crate::snapshot::{Node, Pod};

/// Several times what one failover writes. Beyond it, entries go from the middle.
const MAX_TIMELINE: usize = 64;
/// Twice the pods that a large node holds. Beyond it, the oldest records go.
const MAX_PODS: usize = 1024;

/// The names of all its `NetworkFence`s.
pub fn objects_of(status: &FailoverStatus) -> impl Iterator<Item = &String> {
    status.fences.iter().chain(&status.ceded).map(|fence| &fence.name).chain(&status.retired)
}

/// Fills in what the first release did not store, or stored only in the timeline.
fn upgrade(status: &mut FailoverStatus, failover: &Failover) {
    let has = |reason| status.timeline.iter().any(|entry| entry.reason == reason);
    status.machine_replaced = has("MachineReplaced");
    // The spec has changed since a status was written behind the fence.
    let is_behind = |it: &i64| Some(*it) < failover.metadata.generation;
    status.override_after =
        status.observed_generation.filter(is_behind).filter(|_| status.phase.needs_fence());
}

pub struct Step<'s, 'a, 'p> {
    pub cluster: &'s Cluster<'a>,
    pub pass: &'s mut Pass<'p>,
    pub failover: &'a Failover,
    /// The status to be.
    pub status: FailoverStatus,
    pub actions: Vec<Action>,
    news: Vec<News>,
    /// What it is waiting for, and whether that is trouble.
    waiting: Option<(Finding, bool)>,
}

impl<'s, 'a, 'p> Step<'s, 'a, 'p> {
    pub fn new(cluster: &'s Cluster<'a>, pass: &'s mut Pass<'p>, failover: &'a Failover) -> Self {
        let mut status = failover.status.clone().unwrap_or_default();
        if status.object_uid.is_none() {
            upgrade(&mut status, failover);
        } else if status.object_uid != failover.metadata.uid {
            status.override_after = None;
        }
        status.object_uid.clone_from(&failover.metadata.uid);
        status.observed_generation = failover.metadata.generation;
        Self {
            cluster,
            pass,
            failover,
            status,
            actions: Vec::new(),
            news: Vec::new(),
            waiting: None,
        }
    }

    pub fn node_name(&self) -> &'a str {
        &self.failover.spec.node_name
    }

    /// The Node of that name, whichever machine it is now.
    pub fn any_node(&self) -> Option<&'a Node> {
        self.cluster.snapshot.nodes.get(self.node_name())
    }

    pub fn machine(&self) -> Machine {
        self.status.machine.clone().unwrap_or_default()
    }

    /// The Node, if it is still the machine that was fenced.
    pub fn node(&self) -> Option<&'a Node> {
        self.any_node().filter(|_| !self.cluster.is_superseded(self.failover))
    }

    pub fn coverage(&self) -> Coverage {
        Coverage::of(self.status.fences.iter().flat_map(|fence| &fence.covers))
    }

    pub fn assess<'q>(&self, pods: &'q [Pod]) -> Vec<Assessment<'q>> {
        let policy =
            self.cluster.node(self.node_name()).and_then(|node| self.cluster.selecting(node));
        workload::assess(
            self.cluster,
            pods,
            &self.coverage(),
            &Wishes { policy, records: &self.status.pods },
        )
    }

    pub fn has_recorded(&self, reason: &str) -> bool {
        self.status.timeline.iter().any(|entry| entry.reason == reason)
    }

    /// `None` until a list is there, in which case the step should change nothing.
    pub fn pods(&mut self, max_age: Duration) -> Option<&'p [Pod]> {
        let pods = self.pass.pods(self.node_name(), max_age);
        if pods.is_none() {
            self.blame(&Action::ListPods { node: self.node_name().to_owned() });
        }
        pods
    }

    /// Adds a line to the timeline, and an event.
    pub fn record(&mut self, finding: Finding) {
        let timeline = &mut self.status.timeline;
        let now = self.pass.now.wall;
        let elapsed = timeline
            .first()
            .and_then(|first| u64::try_from(now.duration_since(first.time.0).as_millis()).ok());
        if timeline.len() >= MAX_TIMELINE {
            timeline.remove(MAX_TIMELINE / 2);
        }
        let Finding { reason, message } = finding.clone();
        timeline.push(TimelineEntry {
            time: MicroTime(now),
            elapsed_ms: elapsed.unwrap_or(0),
            phase: self.status.phase,
            reason,
            message,
        });
        self.news.push(News::about(self.failover, false, finding));
    }

    pub fn enter(&mut self, phase: Phase, finding: Finding) {
        debug_assert!(phase != Phase::Unfencing, "unfencing needs grounds");
        self.change_phase(phase, finding);
    }

    pub fn unfence(&mut self, grounds: Grounds) {
        self.change_phase(Phase::Unfencing, grounds.finding());
    }

    fn change_phase(&mut self, phase: Phase, finding: Finding) {
        self.status.phase = phase;
        self.status.blockers.clear();
        self.waiting = None;
        self.record(finding.clone());
        // Whoever looks at the Node should learn why its pods have gone.
        if let (Phase::Fencing | Phase::Completed, Some(node)) = (phase, self.any_node()) {
            let message = format!("Failover {}: {}", self.failover.name_any(), finding.message);
            self.news.push(News::about_node(
                node,
                phase == Phase::Fencing,
                Finding { message, ..finding.clone() },
            ));
        }
        self.set_waiting(false, finding);
    }

    pub fn wait(&mut self, why: Finding, is_trouble: bool) {
        self.waiting = Some((why, is_trouble));
    }

    fn set_waiting(&mut self, waiting: bool, why: Finding) -> bool {
        let generation = self.status.observed_generation;
        set_condition(
            &mut self.status.conditions,
            WAITING,
            waiting,
            why,
            generation,
            self.pass.now.wall,
        )
    }

    /// Says so in the status if the API server has refused this action.
    fn blame(&mut self, action: &Action) {
        let key = action.key();
        if let Some(error) = self.cluster.snapshot.failures.get(&key) {
            self.wait(
                finding("ApiError", format!("{key} failed, and is being retried: {error}")),
                true,
            );
        }
    }

    /// Asks for the taint to be there, or not. Returns whether it is as asked already.
    pub fn set_tainted(&mut self, node: &Node, tainted: bool) -> bool {
        let failover = Some(Seen::of(self.failover));
        self.actions.extend(taint::set_for(failover, node, FENCED_TAINT, tainted));
        node.has_taint(FENCED_TAINT) == tainted
    }

    /// The UID makes the name new for each attempt, even if a `Failover`'s name is used again.
    fn next_fence_name(&self) -> String {
        let uid = self.failover.uid().unwrap_or_default();
        let attempt = uid.split('-').next().unwrap_or_default();
        let prefix = format!("picket-{}-{attempt}-", stem(self.node_name()));
        let numbers = objects_of(&self.status)
            .filter_map(|name| name.strip_prefix(&prefix)?.parse::<u32>().ok());
        format!("{prefix}{}", numbers.max().map_or(0, |last| u64::from(last) + 1))
    }

    /// The same fence under a new name, not yet sent.
    pub fn successor_of(&self, fence: &Fence) -> Fence {
        Fence {
            name: self.next_fence_name(),
            state: FenceState::Planned,
            unanswered: false,
            ..fence.clone()
        }
    }

    pub fn plan_fence(&mut self, target: Target) {
        self.status.fences.push(Fence {
            name: self.next_fence_name(),
            backend: target.backend.to_owned(),
            via: target.via.clone(),
            cidrs: target.cidrs,
            covers: target.covers.to_vec(),
            state: FenceState::Planned,
            unanswered: false,
        });
    }

    /// Takes up a corrected secret for a fence that csi-addons has failed with the recorded one.
    pub fn correct_secrets(&mut self) {
        for fence in self.status.fences.iter_mut().chain(&mut self.status.ceded) {
            let object = self.cluster.snapshot.fences.get(&fence.name);
            let has_failed =
                object.is_some_and(|object| matches!(object.progress(), Progress::Failed(_)));
            let backend =
                self.cluster.backends.iter().find(|backend| backend.name == fence.backend);
            let route = backend.and_then(|backend| backend.route.as_ref().ok());
            if let Some(route) =
                route.filter(|route| has_failed && route.cluster_id == fence.via.cluster_id)
            {
                fence.via.secret = route.secret.clone();
            }
        }
    }

    /// Adds pods that are new to the record, and brings the others up to date.
    pub fn record_pods(&mut self, assessments: &[Assessment]) {
        let records = &mut self.status.pods;
        for Assessment { pod, stays, .. } in assessments {
            let mut record = PodRecord {
                bound_late_by: pod
                    .controller_uid
                    .clone()
                    .filter(|_| self.status.phase > Phase::Fencing),
                namespace: pod.namespace.clone(),
                name: pod.name.clone(),
                uid: pod.uid.clone(),
                outcome: if stays.is_some() { PodOutcome::Left } else { PodOutcome::Movable },
                why: stays.as_ref().map(Reason::finding),
            };
            match records.iter_mut().find(|old| old.uid == pod.uid) {
                Some(old) => {
                    record.bound_late_by = old.bound_late_by.take();
                    *old = record;
                }
                // Such a pod comes back whenever it is stopped, and is not from before the fence.
                None if stays.is_some() && self.status.node_returned => {}
                None => records.push(record),
            }
        }
        records.drain(..records.len().saturating_sub(MAX_PODS));
    }

    /// Notes from when on an override counts, and says so if one does not.
    fn await_override(&mut self) {
        let (is_set, generation) =
            (self.failover.spec.override_.is_some(), self.failover.metadata.generation);
        if !is_set && self.status.phase.needs_fence() {
            self.status.override_after = generation;
        }
        if !is_set || self.status.override_after.is_some() {
            return self.status.conditions.retain(|it| it.type_ != OVERRIDE_IGNORED);
        }
        let why = finding(
            OVERRIDE_IGNORED,
            "spec.override was not added to this Failover after its fence was requested, so it does not count; if the machine is off, remove it and then set it again",
        );
        let (conditions, now) = (&mut self.status.conditions, self.pass.now.wall);
        if set_condition(conditions, OVERRIDE_IGNORED, true, why.clone(), generation, now) {
            self.news.push(News::about(self.failover, true, why));
        }
    }

    pub fn finish(mut self) {
        for action in self.actions.clone() {
            self.blame(&action);
        }
        if let Some((why, is_trouble)) = self.waiting.take()
            && self.set_waiting(true, why.clone())
            && is_trouble
        {
            self.news.push(News::about(self.failover, true, why));
        }
        self.await_override();
        if self.failover.status.as_ref() == Some(&self.status) {
            self.actions.into_iter().for_each(|action| self.pass.act(action));
        } else {
            let failover =
                Box::new(Failover { status: Some(self.status), ..self.failover.clone() });
            self.pass.act(Action::SetFailoverStatus {
                failover,
                from: self.failover.phase(),
                news: self.news,
            });
        }
    }
}
