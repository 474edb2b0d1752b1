//! Runs the planner on a snapshot of its own, and plays the kubelets and the agents for it. Nothing
//! here decides anything, and it stops where the first fence would be made.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{FailoverSpec, Finding, Phase, Trigger};
use picket_api::node_health::PeerState;

use super::Cause;
use super::outlook::working_agents;
use crate::answer::Kind;
use crate::model::{self, Cluster as _};
use crate::plan::action::Action;
use crate::plan::facts::{Facts, Timers};
use crate::plan::pass::{Memory, plan};
use crate::plan::reason::finding;
use crate::plan::timing::{HELD_AFTER, REHEARSAL_HORIZON, REHEARSAL_TICK, UNKNOWN_AFTER};
use crate::snapshot::{Cached, Pod, Snapshot};
use crate::time::{Moment, Now};

/// Several times the writes that can follow from each other with no time passing.
const MOST_PASSES: usize = 20;

pub struct Decision {
    pub phase: Phase,
    pub trigger: Trigger,
    pub why: Finding,
    pub after: Duration,
}

pub struct Rehearsal {
    snapshot: Snapshot,
    memory: Memory,
    start: Moment,
    now: Now,
    cause: Cause,
    lost: BTreeSet<String>,
    kubelets: Vec<String>,
    agents: Vec<String>,
    /// Each node's failover, and since when it has been pending.
    followed: BTreeMap<String, (String, Moment)>,
}

impl Rehearsal {
    pub fn new(snapshot: Snapshot, nodes: &[String], cause: Cause, now: Now) -> Self {
        let lost: BTreeSet<_> = nodes.iter().filter(|_| cause == Cause::Loss).cloned().collect();
        let facts = Facts::new(&snapshot, &[], Timers::default(), now);
        // Ready stays True for most of a minute after a node is lost.
        let is_silent = |failover: &Failover| {
            matches!(failover.spec.trigger, Trigger::Silence | Trigger::Unwitnessed)
                && failover.status.as_ref().is_none_or(|status| !status.node_returned)
        };
        let lives =
            |name: &&str| !lost.contains(*name) && !facts.failover_of(name).is_some_and(is_silent);
        let heard = snapshot.nodes.values().filter(|node| node.ready.is_some());
        let names = heard.map(|node| node.name.as_str());
        let kubelets = names.filter(lives).map(str::to_owned).collect();
        let agents = working_agents(&facts).into_iter().filter(lives).map(str::to_owned).collect();
        let pending = facts.leading_failovers().filter(|it| it.phase() == Phase::Pending);
        let followed =
            pending.map(|it| (it.spec.node_name.clone(), (it.name_any(), now.moment))).collect();
        let (memory, start) = (Memory::default(), now.moment);
        Self { snapshot, memory, start, now, cause, lost, kubelets, agents, followed }
    }

    /// What becomes of each of these nodes' failovers. A node that gets none is left out.
    pub fn play(mut self, nodes: &[String]) -> BTreeMap<String, Decision> {
        if self.cause == Cause::Request {
            for node in nodes {
                let spec = FailoverSpec { node_name: node.clone(), ..Default::default() };
                let failover = self.store(Failover::new(&format!("what-if/{node}"), spec));
                self.follow(&failover);
            }
        }
        let mut decisions = BTreeMap::new();
        while decisions.len() < nodes.len() && self.elapsed() <= REHEARSAL_HORIZON {
            for _ in 0..MOST_PASSES {
                self.play_agents();
                if !self.play_fencer() {
                    break;
                }
            }
            for node in nodes {
                if let Some(decision) = self.decision(node) {
                    decisions.entry(node.clone()).or_insert(decision);
                }
            }
            self.now = Now {
                moment: self.now.moment + REHEARSAL_TICK,
                wall: self.now.wall + REHEARSAL_TICK,
            };
            self.play_kubelets();
        }
        decisions
    }

    fn elapsed(&self) -> Duration {
        self.now.moment.since(self.start)
    }

    fn decision(&self, node: &str) -> Option<Decision> {
        let (name, since) = self.followed.get(node)?;
        let failover = self.snapshot.failovers.get(name)?;
        let why = match failover.phase() {
            Phase::Pending => {
                let waiting = failover.waiting()?;
                let has_lasted = self.now.moment.since(*since) >= HELD_AFTER;
                let why = finding(&waiting.reason, &waiting.message);
                (has_lasted && waiting.reason != "RollCall").then_some(why)?
            }
            Phase::Fencing
            | Phase::Evacuating
            | Phase::Quarantined
            | Phase::Unfencing
            | Phase::Completed
            | Phase::Aborted
            | Phase::Observed => {
                let mut timeline = failover.status.as_ref()?.timeline.iter();
                let entry = timeline.find(|entry| entry.phase != Phase::Pending)?;
                finding(&entry.reason, &entry.message)
            }
        };
        let (phase, trigger) = (failover.phase(), failover.spec.trigger);
        Some(Decision { phase, trigger, why, after: self.elapsed() })
    }

    fn play_kubelets(&mut self) {
        for name in &self.kubelets {
            self.snapshot.leases.edit(name, |lease| {
                // Any new value is a renewal. A larger step would make the node's report look old.
                let step = Duration::from_micros(1);
                let renew_time = lease.renew_time.and_then(|time| time.checked_add(step).ok());
                let spec = LeaseSpec {
                    renew_time: renew_time.map(MicroTime),
                    lease_duration_seconds: lease.duration_seconds(),
                    ..Default::default()
                };
                let object = Lease { spec: Some(spec), ..Default::default() };
                let mut renewed = crate::snapshot::Lease::from_api(object, self.now.moment);
                renewed.succeed(lease, true);
                *lease = renewed;
            });
        }
        if self.elapsed() >= UNKNOWN_AFTER {
            for name in &self.lost {
                self.snapshot.nodes.edit(name, |node| node.ready = None);
            }
        }
    }

    /// Each answers its roll call with what it saw last, except that the lost nodes are silent.
    fn play_agents(&mut self) {
        let elapsed = self.elapsed().as_millis() as u64;
        for name in &self.agents {
            let Some(health) = self.snapshot.healths.get(name) else { continue };
            let Some(mut report) = health.report().cloned() else { continue };
            report.roll_call = health.spec.roll_call;
            for peer in &mut report.peers {
                peer.roll_call = report.roll_call;
                if peer.state == PeerState::Alive && self.lost.contains(&peer.name) {
                    peer.state = PeerState::Silent;
                }
                if peer.state == PeerState::Silent {
                    peer.silent_for_ms = peer.silent_for_ms.max(Some(elapsed));
                }
            }
            if health.report() != Some(&report) {
                self.snapshot.healths.edit(name, |health| {
                    health.status.get_or_insert_default().report = Some(report);
                });
            }
        }
    }

    /// Returns whether anything has changed.
    fn play_fencer(&mut self) -> bool {
        let actions = plan(&self.snapshot, &mut self.memory, self.now).actions;
        actions.iter().filter(|action| self.carry_out(action)).count() > 0
    }

    /// Returns false for an action that has no bearing on the decision to fence.
    fn carry_out(&mut self, action: &Action) -> bool {
        match action {
            Action::GiveOrders(health) if health.resource_version().is_some() => {}
            Action::ListPods { .. }
            | Action::ReadLease { .. }
            | Action::ReadNode { .. }
            | Action::SetPolicyStatus { .. }
            | Action::CreateFailover { .. }
            | Action::SetFailoverStatus { from: Phase::Pending, .. } => {}
            _ => return false,
        }
        let now = self.now.moment;
        (model::carry_out(self, action, now).lesson)(&mut self.snapshot, now);
        if let Action::CreateFailover { failover, .. } = action {
            self.follow(failover);
        }
        true
    }

    fn follow(&mut self, failover: &Failover) {
        let followed = (failover.name_any(), self.now.moment);
        self.followed.insert(failover.spec.node_name.clone(), followed);
    }
}

impl model::Cluster for Rehearsal {
    fn get<K: Kind>(&mut self, name: &str) -> Option<K> {
        K::store(&mut self.snapshot).get(name).cloned()
    }

    fn store<K: Kind>(&mut self, mut object: K) -> K {
        object.meta_mut().creation_timestamp.get_or_insert(Time(self.now.wall));
        K::store(&mut self.snapshot).put(object.clone(), self.now.moment);
        object
    }

    fn pods(&mut self, node: &str) -> Vec<Pod> {
        self.snapshot.pods.remove(node).map(|list| list.pods).unwrap_or_default()
    }
}
