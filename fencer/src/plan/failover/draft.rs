//! One failover's turn in a pass: the status that it is to have, and what it would do.
//!
//! P7 is kept here. A turn either stores a new status or acts, never both, so every action rests on
//! a status that is already stored, and a fencer that dies at any point leaves its successor all
//! that it knew.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{
    FENCED_TAINT, FailoverStatus, Fence, FenceState, Finding, MonitorFence, Phase, TimelineEntry,
    WAITING,
};

use crate::plan::action::{Action, News, Plan};
use crate::plan::facts::{Coverage, Facts, Seen, Topic, objects_of};
use crate::plan::fence::scheduling;
use crate::plan::reason::{finding, set_condition, stem};
use crate::plan::rules::no_stampede::Admitted;
use crate::plan::rules::only_fenced::{self, Classified};
use crate::plan::rules::right_addresses::{MAX_FENCES_KIB, Target, size_of_fence};
use crate::plan::rules::unfence_on_proof::MayUnfence;
use crate::plan::timing::WAIT_OVERDUE;
use crate::snapshot::{Node, Pod};
use crate::time::Moment;

/// Several times what one failover writes. Beyond it, entries go from the middle.
const MAX_TIMELINE: usize = 64;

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

/// The last ones are kept: an earlier boot cannot come back.
const MAX_BOOTS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Concern {
    /// Someone may have to act.
    Trouble,
    /// It should be over in moments, and is trouble if it is not.
    Brief,
    /// It ends at a set time.
    Timed,
}

pub fn api_error(facts: &Facts, key: &str) -> Option<Finding> {
    let error = facts.snapshot.failures.get(key)?;
    Some(finding("ApiError", format!("{key} failed, and is being retried: {error}")))
}

/// A refused removal is named with its pod, and an error of the monitors with its fence. The lists of
/// Ceph's waiting pods and of replacements hold nothing up.
fn is_explained(facts: &Facts, action: &Action) -> bool {
    action.monitor_route().is_some()
        || matches!(action, Action::ListPinnedPods | Action::ListPodStates { .. })
        || matches!(action, Action::RemovePods { pods, .. } if pods.iter().all(|pod| facts.snapshot.refusals.contains_key(&pod.uid)))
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
    waiting: Option<(Finding, Concern)>,
    /// It needs no fence, and cannot end without an override.
    pub is_stuck: bool,
    /// When the taint was last asked for, if the Node is unchanged, so that the write could land.
    pub taint_asked: Option<Moment>,
}

impl<'a> Draft<'a> {
    pub fn of(facts: &'a Facts<'a>, failover: &'a Failover) -> Self {
        let mut status = failover.status.clone().unwrap_or_default();
        status.observed_generation = failover.metadata.generation;
        let node = facts.snapshot.nodes.get(&failover.spec.node_name);
        let taint_asked = node.filter(|node| !node.has_taint(FENCED_TAINT)).and_then(|node| {
            facts.recall(&node.name, Topic::Tainting(node.resource_version.clone()))
        });
        Self {
            taint_asked,
            facts,
            preparations: Vec::new(),
            failover,
            status,
            actions: Vec::new(),
            news: Vec::new(),
            waiting: None,
            is_stuck: false,
        }
    }

    /// What its stopwatches are kept under.
    pub fn key(&self) -> String {
        self.failover.uid().unwrap_or_default()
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

    /// The guard `unsent`: whether a request to raise this fence may have been made.
    pub fn was_sent(&self, fence: &Fence) -> bool {
        !self.status.unsent.contains(&fence.name)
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

    /// The same, with an event that is a warning.
    pub fn record_warning(&mut self, finding: Finding) {
        self.record(finding);
        self.news.iter_mut().next_back().into_iter().for_each(|news| news.warning = true);
    }

    /// The same as `record`, unless the timeline has a line with this reason.
    pub fn record_once(&mut self, finding: Finding) {
        if !self.has_recorded(&finding.reason) {
            self.record(finding);
        }
    }

    pub fn has_recorded(&self, reason: &str) -> bool {
        self.status.timeline.iter().any(|entry| entry.reason == reason)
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
        if phase.is_finished() {
            self.forget_unmoved();
        }
        (self.waiting, self.is_stuck) = (None, false);
        // In `Unfencing` an override means something else, and has to be given anew.
        self.status.override_after.take_if(|_| !phase.needs_fence());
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
        self.set_condition(WAITING, false, finding);
    }

    /// Trouble that has been named stays in front.
    pub fn wait(&mut self, why: Finding, is_trouble: bool) {
        if !self.is_in_trouble() {
            self.waiting = Some((why, if is_trouble { Concern::Trouble } else { Concern::Brief }));
        }
    }

    /// The same for a wait that ends at a set time.
    pub fn wait_out(&mut self, why: Finding) {
        if !self.is_in_trouble() {
            self.waiting = Some((why, Concern::Timed));
        }
    }

    pub fn is_in_trouble(&self) -> bool {
        matches!(self.waiting, Some((_, Concern::Trouble)))
    }

    /// Returns whether its status or reason has changed.
    pub fn set_condition(&mut self, type_: &str, holds: bool, why: Finding) -> bool {
        let (generation, now) = (self.status.observed_generation, self.facts.now.wall);
        set_condition(&mut self.status.conditions, type_, holds, why, generation, now)
    }

    /// An event, once the status is stored.
    pub fn warn(&mut self, why: Finding) {
        self.news.push(News::about(self.failover, true, why));
    }

    /// The same for events about other objects.
    pub fn tell(&mut self, news: impl IntoIterator<Item = News>) {
        self.news.extend(news);
    }

    /// Whether a change to the status would cost nothing: it is to be stored anyway, or no write
    /// that could succeed rests on the stored one.
    pub fn is_free_to_change(&self) -> bool {
        let is_failing = |it: &Action| self.facts.snapshot.failures.contains_key(&it.key());
        self.actions.iter().all(|it| it.is_read() || is_failing(it))
            || self.failover.status.as_ref() != Some(&self.status)
    }

    /// If the action with this key is failing, that is the true cause of the wait.
    pub fn blame(&mut self, key: &str) {
        self.waiting =
            api_error(self.facts, key).map(|why| (why, Concern::Trouble)).or(self.waiting.take());
    }

    /// Asks for the taint to be there, or not. Returns whether it is as asked already.
    pub fn set_tainted(&mut self, node: &Node, tainted: bool) -> bool {
        let failover = Some(Seen::of(self.failover));
        self.actions.extend(scheduling::taint(failover, node, FENCED_TAINT, tainted));
        node.has_taint(FENCED_TAINT) == tainted
    }

    /// The UID makes the name new for each attempt, even if a `Failover`'s name is used again.
    /// How the name of every object that this failover makes begins.
    pub fn fence_prefix(&self) -> String {
        let uid = self.failover.uid().unwrap_or_default();
        let attempt = uid.split('-').next().unwrap_or_default();
        format!("picket-{}-{attempt}-", stem(self.node_name()))
    }

    fn next_fence_name(&self) -> String {
        let prefix = self.fence_prefix();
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

    /// Whether the status can take a fence of this size more.
    pub fn has_room(&self, size: usize) -> bool {
        let fences = self.status.fences.iter().chain(&self.status.ceded);
        size + fences.map(size_of_fence).sum::<usize>() <= MAX_FENCES_KIB * 1024
    }

    /// Puts a successor in the place of this fence. csi-addons acts only on a new object.
    pub fn send_again(&mut self, index: usize) -> String {
        let successor = self.successor_of(&self.status.fences[index]);
        let name = successor.name.clone();
        self.status.retired.push(std::mem::replace(&mut self.status.fences[index], successor).name);
        name
    }

    pub fn add_boots(&mut self, boots: impl IntoIterator<Item = String>) {
        let Some(known) = self.status.machine.as_mut().map(|it| &mut it.boot_ids) else { return };
        let new: Vec<_> = boots.into_iter().filter(|boot| !known.contains(boot)).collect();
        known.extend(new);
        known.drain(..known.len().saturating_sub(MAX_BOOTS));
    }

    pub fn plan_fence(&mut self, target: Target) {
        let name = self.next_fence_name();
        self.status.unsent.push(name.clone());
        self.status.fences.push(Fence {
            monitors: target
                .monitors
                .map(|via| MonitorFence { via: via.clone(), ..Default::default() }),
            name,
            backend: target.backend.to_owned(),
            via: target.via.clone(),
            cidrs: target.cidrs,
            covers: target.covers.to_vec(),
            state: FenceState::Planned,
            unanswered: false,
        });
    }

    /// Sets `Waiting`, so that no failover is stuck without naming the cause. Hands over the reads
    /// and the preparations too.
    pub fn explain_wait(&mut self, plan: &mut Plan) {
        let (facts, node) = (self.facts, self.node_name());
        let first_read = plan.actions.len();
        plan.read(facts);
        let mut needed: Vec<_> =
            self.actions.iter().filter(|it| !is_explained(facts, it)).map(Action::key).collect();
        if self.waiting.is_none() {
            let reads = plan.actions[first_read..].iter().filter(|it| !is_explained(facts, it));
            needed.extend(reads.map(Action::key));
        }
        if facts.summoned(node) > facts.snapshot.healths.get(node).map(|it| it.spec.roll_call) {
            needed.push(format!("GiveOrders {node}"));
        }
        plan.actions.append(&mut self.preparations);
        if self.status.phase == self.failover.phase() {
            needed.iter().for_each(|key| self.blame(key));
        }
        // These two cannot be said by a change of the status.
        let mut unsaid =
            api_error(facts, &format!("SetFailoverStatus {}", self.failover.name_any()));
        if let Some((why, concern)) = self.waiting.take() {
            let topic = Topic::Waiting(why.reason.clone());
            if concern == Concern::Brief && facts.has_lasted(&self.key(), topic, WAIT_OVERDUE) {
                unsaid = unsaid.or(Some(why.clone()));
            }
            if self.set_condition(WAITING, true, why.clone()) && concern == Concern::Trouble {
                self.warn(why);
            }
        }
        let is_due = |why: &Finding| {
            facts.is_due(&self.key(), Topic::Announced(why.reason.clone()), News::LIFETIME)
        };
        plan.news.extend(unsaid.filter(is_due).map(|why| News::about(self.failover, true, why)));
    }

    pub fn finish(mut self) -> Next {
        let FailoverStatus { fences, unsent, doubted, .. } = &mut self.status;
        for names in [unsent, doubted] {
            names.retain(|name| fences.iter().any(|fence| fence.name == *name));
        }
        if self.failover.status.as_ref() != Some(&self.status) {
            let failover =
                Box::new(Failover { status: Some(self.status), ..self.failover.clone() });
            let (from, news) = (self.failover.phase(), self.news);
            Next::Commit(Box::new(Action::SetFailoverStatus { failover, from, news }))
        } else if self.actions.is_empty() {
            Next::Wait
        } else {
            self.actions.iter().for_each(|action| self.note_asked(action));
            Next::Act(self.actions)
        }
    }

    /// An unfence waits while these writes may still land. Those of a turn that stores a status are
    /// never sent, and so must not count.
    fn note_asked(&self, action: &Action) {
        match action {
            Action::RemovePods { pods, .. } => {
                pods.iter().for_each(|pod| self.facts.restart(&pod.uid, Topic::Removing));
            }
            Action::SetTaints { node, resource_version, taints, .. }
                if taints.iter().any(|taint| taint.key == FENCED_TAINT) =>
            {
                self.facts.restart(node, Topic::Tainting(resource_version.clone()));
            }
            _ => {}
        }
    }
}
