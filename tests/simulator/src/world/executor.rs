//! A stand-in for the fencer's executor, around the fencer's model of its actions. Here a write
//! always lands after its check: at times long after, and at times after the fencer has died.

use std::rc::Rc;

use picket_fencer::answer::{Answer, Error};
use picket_fencer::model;
pub use picket_fencer::model::next_generation;
use picket_fencer::plan::Action;
use picket_fencer::retry::Outcome;

use super::api::{Symptom, Target};
use super::storage::Storage;
use super::time::{Ms, SECOND};
use super::{Basis, Event, World, note, trace};

/// As in the daemons' API client: for a read, and for any call to a server that is dead.
const CALL_DEADLINE: Ms = 5 * SECOND;
const WRITE_DEADLINE: Ms = 35 * SECOND;
/// The API server gives a request up after this long.
const LATEST_LANDING: Ms = 60 * SECOND;
/// The way of an answer back to the fencer.
const RETURN: Ms = 5;

/// An action as the fencer waits for it.
pub struct Pending {
    call: usize,
    pub action: Rc<Action>,
    pub over_at: Ms,
    /// `None` for a timeout.
    pub answer: Option<Answer>,
}

/// The same, on its way to the API server.
pub struct Call {
    action: Rc<Action>,
    pub basis: Basis,
    sent: Ms,
    is_checked: bool,
    lands_at: Ms,
}

/// `None` for a read, and for a write that no trouble is aimed at.
fn target_of(action: &Action) -> Option<Target> {
    use Action::*;
    match action {
        RemovePods { .. } | StopPods { .. } | EvictPods { .. } => Some(Target::Pods),
        DrainPods { .. } | HealVolumes { .. } => Some(Target::Pods),
        SetTaints { .. } | CloseNode { .. } | ReopenNode { .. } => Some(Target::Nodes),
        ReleaseVolumes { .. } | SetNodeConditions { .. } => Some(Target::Nodes),
        DeleteAttachments { .. } => Some(Target::Attachments),
        CreateFence { .. } | CreateUnfence { .. } | Unfence { .. } => Some(Target::Fences),
        DeleteFence { .. } | DiscardFence(_) | StartDrill(_) | UnfenceDrill(_) => {
            Some(Target::Fences)
        }
        CreateFailover { .. }
        | SetFailoverStatus { .. }
        | SetFinalizers { .. }
        | SetRemediationStatus(_)
        | DeleteFailover(_) => Some(Target::Failovers),
        SetPolicyStatus { .. } => Some(Target::Policies),
        GiveOrders(_) | SetHealthConditions { .. } | SetHealthSummary { .. } | DeleteHealth(_) => {
            Some(Target::Healths)
        }
        _ => None,
    }
}

impl World {
    pub(super) fn symptom_for(&self, action: &Action) -> Option<Symptom> {
        let trouble = self.api.trouble.filter(|trouble| self.now < trouble.until)?;
        (target_of(action) == Some(trouble.target)).then_some(trouble.symptom)
    }

    pub(super) fn call(&mut self, action: Action, basis: Basis) -> Pending {
        let (action, now) = (Rc::new(action), self.now);
        self.calls_made += 1;
        let call = self.calls_made;
        let (is_slow, is_for_ceph) = (self.api.slow.at(now), action.monitor_route().is_some());
        let checked_at = now + self.dice.within(if is_slow { 2..=1500 } else { 2..=10 });
        let lands_at = checked_at
            + match is_slow.then(|| self.dice.below(10)) {
                _ if let Some(Symptom::Hangs(hang)) = self.symptom_for(&action) => hang,
                _ if is_for_ceph && self.monitors.frozen.at(now) => CALL_DEADLINE,
                // It reads the Secret first.
                Some(_) if is_for_ceph => self.dice.within(2..=CALL_DEADLINE),
                None => self.dice.within(2..=30),
                Some(0) => self.dice.within(CALL_DEADLINE..=LATEST_LANDING),
                Some(1 | 2) => self.dice.within(CALL_DEADLINE..=2 * CALL_DEADLINE),
                Some(_) => self.dice.within(2..=2000),
            };
        let mut over_at = checked_at + CALL_DEADLINE;
        if self.fencer_reaches_api(basis.fencer) {
            over_at = checked_at
                + if action.is_read() && !is_for_ceph { CALL_DEADLINE } else { WRITE_DEADLINE };
            let action = action.clone();
            self.calls.insert(call, Call { action, basis, sent: now, is_checked: false, lands_at });
            self.agenda.add(Event::Call(call), checked_at);
        }
        Pending { call, action, over_at, answer: None }
    }

    fn waiting_for(&mut self, fencer: usize, call: usize) -> Option<&mut Pending> {
        let mut running = self.fencers[fencer].process.as_mut()?.running.iter_mut();
        running.find(|pending| pending.call == call && pending.over_at > self.now)
    }

    pub(super) fn advance_call(&mut self, id: usize) {
        let Some(mut call) = self.calls.remove(&id) else { return };
        let (now, fencer) = (self.now, call.basis.fencer);
        let answer = if !call.is_checked {
            if self.waiting_for(fencer, id).is_none() || !self.fencer_reaches_api(fencer) {
                return self.end_wait(fencer, id, now + CALL_DEADLINE);
            }
            (call.is_checked, call.basis.checked) = (true, now);
            let mut storage = Storage { world: self, basis: call.basis };
            let Err(error) = model::check(&mut storage, &call.action) else {
                self.agenda.add(Event::Call(id), call.lands_at);
                self.calls.insert(id, call);
                return;
            };
            Answer::to(&call.action, Err(error))
        } else if self.api.down.at(now) {
            // A frozen server carries out, when it thaws, what it had taken in.
            if self.api.down.until <= call.basis.checked + LATEST_LANDING {
                self.agenda.add(Event::Call(id), self.api.down.until);
                self.calls.insert(id, call);
            }
            return self.end_wait(fencer, id, now + CALL_DEADLINE);
        } else {
            let process = self.fencers[fencer].process.as_ref();
            let asked = process.map(|it| it.moment(call.sent)).unwrap_or_default();
            let fails = self.symptom_for(&call.action) == Some(Symptom::Fails);
            let landed = (!fails || self.dice.percent(30)).then(|| {
                model::land(&mut Storage { world: self, basis: call.basis }, &call.action, asked)
            });
            let failure = || Answer::to(&call.action, Err(Error::Unknown("etcd timed out".into())));
            landed.filter(|_| !fails).unwrap_or_else(failure)
        };
        let outcome = match answer.outcome {
            Outcome::Ok => "",
            Outcome::Conflict => "CONFLICT ",
            Outcome::Error(_) => "ERROR ",
        };
        let age = now - call.basis.planned;
        note!(
            self,
            "fencer {fencer}, planned {age} ms ago: {outcome}{}",
            trace::action(&call.action)
        );
        let is_last = !call.action.is_read() && self.fencers[fencer].crash_prone.at(now);
        if let Some(pending) = self.waiting_for(fencer, id) {
            pending.answer = Some(answer);
            self.end_wait(fencer, id, now + RETURN);
            if is_last && self.dice.percent(40) {
                let until = now + self.dice.within(10..=1000);
                self.crash_fencer(fencer, until);
            }
        }
    }

    /// Has the fencer stop waiting for the call by then.
    fn end_wait(&mut self, fencer: usize, call: usize, by: Ms) {
        if let Some(pending) = self.waiting_for(fencer, call) {
            pending.over_at = pending.over_at.min(by);
            self.fencers[fencer].process.iter_mut().for_each(|it| it.due = it.due.min(by));
            self.agenda.add(Event::Fencer(fencer), by);
        }
    }
}
