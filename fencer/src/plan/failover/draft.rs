//! One failover's turn in a pass: the status that it is to have, and what it would do.
//!
//! P7 is kept here. A turn either stores a new status or acts, never both, so every action rests on
//! a status that is already stored, and a fencer that dies at any point leaves its successor all
//! that it knew.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{
    FENCED_TAINT, FailoverStatus, Fence, FenceState, Finding, OVERRIDE_IGNORED, Phase,
    TimelineEntry, WAITING,
};

use crate::plan::action::{Action, News};
use crate::plan::facts::{Coverage, Facts, Seen, objects_of};
use crate::plan::fence::scheduling;
use crate::plan::reason::{finding, set_condition, stem};
use crate::plan::rules::no_stampede::Admitted;
use crate::plan::rules::only_fenced::{self, Classified};
use crate::plan::rules::right_addresses::Target;
use crate::plan::rules::unfence_on_proof::MayUnfence;
use crate::snapshot::{Node, Pod};

/// Several times what one failover writes. Beyond it, entries go from the middle.
const MAX_TIMELINE: usize = 64;
/// Twice the pods that a large node holds. Beyond it, the oldest records go.
const MAX_PODS: usize = 1024;

pub enum Next {
    Commit(Box<Action>),
    Act(Vec<Action>),
    Wait,
}

/// The phases that take a permit can be entered only with it.
pub enum Entry {
    Fencing(Admitted, Finding),
    Observed(Admitted, Finding),
    Evacuating(Finding),
    Quarantined(Finding),
    Unfencing(MayUnfence),
    Completed(Finding),
    Aborted(Finding),
}

/// Fills in what the first release did not store, or stored only in the timeline.
fn upgrade(status: &mut FailoverStatus, failover: &Failover) {
    let has = |reason| status.timeline.iter().any(|entry| entry.reason == reason);
    status.machine_replaced = has("MachineReplaced");
    status.storm = has("Storm");
    status.held_by_limit = has("TooManyFenced") || has("Minority");
    // The spec has changed since a status was written behind the fence.
    let is_behind = |it: &i64| Some(*it) < failover.metadata.generation;
    status.override_after =
        status.observed_generation.filter(is_behind).filter(|_| status.phase.needs_fence());
}

pub struct Draft<'a> {
    pub facts: &'a Facts<'a>,
    pub failover: &'a Failover,
    /// The status to be.
    pub status: FailoverStatus,
    pub actions: Vec<Action>,
    /// Actions that only save time, and so need not wait for the status.
    pub preparations: Vec<Action>,
    news: Vec<News>,
    /// What it is waiting for, and whether that is trouble.
    waiting: Option<(Finding, bool)>,
}

impl<'a> Draft<'a> {
    pub fn of(facts: &'a Facts<'a>, failover: &'a Failover) -> Self {
        let mut status = failover.status.clone().unwrap_or_default();
        if status.object_uid.is_none() {
            upgrade(&mut status, failover);
        } else if status.object_uid != failover.metadata.uid {
            status.override_after = None;
        }
        status.object_uid.clone_from(&failover.metadata.uid);
        status.observed_generation = failover.metadata.generation;
        Self {
            facts,
            preparations: Vec::new(),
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
        self.facts.snapshot.nodes.get(self.node_name())
    }

    /// The Node, if it is still the machine that was fenced.
    pub fn node(&self) -> Option<&'a Node> {
        self.any_node().filter(|_| !self.facts.is_superseded(self.failover))
    }

    pub fn coverage(&self) -> Coverage {
        Coverage::of_fences(&self.status.fences)
    }

    pub fn classify<'p>(&self, pods: &'p [Pod]) -> Vec<Classified<'p>> {
        only_fenced::classify(
            self.facts,
            self.node_name(),
            &self.status.pods,
            pods,
            &self.coverage(),
        )
    }

    /// `None` until a list is there, in which case the turn should change nothing.
    pub fn pods(&mut self, max_age: Duration) -> Option<&'a [Pod]> {
        let pods = self.facts.pods(self.node_name(), max_age);
        if pods.is_none() {
            self.blame(&Action::ListPods { node: self.node_name().to_owned() });
        }
        pods
    }

    /// Adds a line to the timeline, and an event.
    pub fn record(&mut self, finding: Finding) {
        let timeline = &mut self.status.timeline;
        let now = self.facts.now.wall;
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

    /// The same, unless the timeline has a line with this reason.
    pub fn record_once(&mut self, finding: Finding) {
        if self.status.timeline.iter().all(|entry| entry.reason != finding.reason) {
            self.record(finding);
        }
    }

    pub fn enter(&mut self, entry: Entry) {
        let (phase, finding) = match entry {
            Entry::Fencing(Admitted { .. }, why) => (Phase::Fencing, why),
            Entry::Observed(Admitted { .. }, why) => (Phase::Observed, why),
            Entry::Evacuating(why) => (Phase::Evacuating, why),
            Entry::Quarantined(why) => (Phase::Quarantined, why),
            Entry::Unfencing(permit) => (Phase::Unfencing, permit.why()),
            Entry::Completed(why) => (Phase::Completed, why),
            Entry::Aborted(why) => (Phase::Aborted, why),
        };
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
            self.facts.now.wall,
        )
    }

    /// Says so in the status if the API server has refused this action.
    fn blame(&mut self, action: &Action) {
        let key = action.key();
        if let Some(error) = self.facts.snapshot.failures.get(&key) {
            self.wait(
                finding("ApiError", format!("{key} failed, and is being retried: {error}")),
                true,
            );
        }
    }

    /// Asks for the taint to be there, or not. Returns whether it is as asked already.
    pub fn set_tainted(&mut self, node: &Node, tainted: bool) -> bool {
        let failover = Some(Seen::of(self.failover));
        self.actions.extend(scheduling::taint(failover, node, FENCED_TAINT, tainted));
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

    /// Adds pods that are new to the record, and brings the others up to date.
    pub fn record_pods(&mut self, classified: &[Classified]) {
        let records = &mut self.status.pods;
        for it @ Classified { pod, stays, .. } in classified {
            let mut record = it.record();
            record.bound_late_by =
                pod.controller_uid.clone().filter(|_| self.status.phase > Phase::Fencing);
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
        let (conditions, now) = (&mut self.status.conditions, self.facts.now.wall);
        if set_condition(conditions, OVERRIDE_IGNORED, true, why.clone(), generation, now) {
            self.news.push(News::about(self.failover, true, why));
        }
    }

    pub fn finish(mut self) -> Next {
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
        if self.failover.status.as_ref() != Some(&self.status) {
            let failover =
                Box::new(Failover { status: Some(self.status), ..self.failover.clone() });
            let (from, news) = (self.failover.phase(), self.news);
            Next::Commit(Box::new(Action::SetFailoverStatus { failover, from, news }))
        } else if self.actions.is_empty() {
            Next::Wait
        } else {
            Next::Act(self.actions)
        }
    }
}
