//! Tells Ceph of the daemons that were lost with the node, so that no client waits for it to notice.
//!
//! The daemons are chosen once, and stored with what tells one run of each from the next. So one that
//! comes back is not marked again, whichever fencer goes on. Nothing waits for any of this.

use picket_api::failover::{DaemonInstance, Fence, LostDaemons};

use super::draft::Draft;
use crate::ceph_daemons::{Daemon, Probed, Search};
use crate::monitors::MonitorError;
use crate::plan::action::{Action, marking_key};
use crate::plan::facts::{Backend, Topic};
use crate::plan::reason::{finding, names};
use crate::plan::rules::only_lost_daemons::{self as rule, SilentHost};
use crate::plan::timing::MARKING_LASTS;
use crate::snapshot::CommandResult;
use crate::time::Moment;

const MARKED: &str = "DaemonsMarked";
const NOT_MARKED: &str = "DaemonsNotMarked";
const FAILED: &str = "MarkingFailed";

/// `standing` are the fences that are confirmed.
pub fn mark(draft: &mut Draft, standing: &[&Fence]) {
    let (facts, mut clusters) = (draft.facts, Vec::new());
    for fence in draft.failover.fences() {
        let Some(route) = fence.monitors.as_ref().map(|at| &at.via) else { continue };
        let Some(fsid) = route.fsid.as_deref().filter(|it| !clusters.contains(it)) else {
            continue;
        };
        let is_on = |it: &Backend| it.object.spec.mark_lost_daemons == Some(true);
        if !facts.backend_for(fence).is_some_and(is_on) {
            continue;
        }
        clusters.push(fsid);
        let own = draft.node().into_iter().flat_map(|node| node.addresses.iter().copied());
        let addresses = own.chain(fence.cidrs.iter().map(|cidr| cidr.addr())).collect();
        let search = Search { route: route.clone(), node: draft.node_name().to_owned(), addresses };
        Marking { draft, fsid, search }.advance(standing.contains(&fence));
    }
}

/// In one Ceph cluster.
struct Marking<'m, 'a> {
    draft: &'m mut Draft<'a>,
    fsid: &'a str,
    search: Search,
}

fn is_instance(daemon: &Daemon, chosen: &DaemonInstance) -> bool {
    daemon.name == chosen.name && daemon.instance == chosen.instance
}

impl<'a> Marking<'_, 'a> {
    fn advance(&mut self, is_fenced: bool) {
        let (facts, failover) = (self.draft.facts, self.draft.failover);
        let mut records = failover.status.iter().flat_map(|status| &status.lost_daemons);
        let chosen = records.find(|it| it.fsid == self.fsid).map(|it| &it.to_mark[..]);
        if chosen.is_some_and(<[_]>::is_empty) {
            return;
        }
        self.take_answers(chosen.unwrap_or_default());
        let Some(host) = rule::silent_host(facts, failover) else {
            let message = |names| format!("leaving {names} to Ceph: the node answers again");
            return self.settle(|_| true, NOT_MARKED, message);
        };
        if !is_fenced && chosen.is_none() {
            // It is read while the fence is on its way, because the probes take a moment.
            if !facts.has_lasted(&self.draft.key(), Topic::BeforeMarking, MARKING_LASTS) {
                facts.daemons(&self.search);
            }
            return;
        }
        let list = facts.daemons(&self.search);
        let topic = Topic::Marking(self.fsid.to_owned());
        let is_late = facts.has_lasted(&self.draft.key(), topic, MARKING_LASTS);
        match (list.map(|it| (it.asked, &it.daemons)), chosen) {
            (Some((_, Err(error))), _) if is_late || !error.may_pass() => self.give_up(error),
            (Some((_, Ok(list))), None) => self.choose(list),
            (Some((asked, Ok(list))), Some(chosen)) if !is_late => {
                self.drop_those_not_lost(list);
                self.send(&host, list, chosen, asked);
            }
            _ if is_late => self.give_up(&self.last_error(chosen.unwrap_or_default())),
            _ => {}
        }
    }

    fn record(&mut self) -> &mut LostDaemons {
        let records = &mut self.draft.status.lost_daemons;
        let place = records.iter().position(|it| it.fsid == self.fsid).unwrap_or(records.len());
        if place == records.len() {
            records.push(LostDaemons { fsid: self.fsid.to_owned(), ..Default::default() });
        }
        &mut records[place]
    }

    fn choose(&mut self, list: &[Probed]) {
        let judged = rule::judge(list);
        let lost = judged.iter().filter(|(_, why)| why.is_none()).map(|(daemon, _)| daemon);
        let instance =
            |it: &&Daemon| DaemonInstance { name: it.name.clone(), instance: it.instance };
        let to_mark: Vec<_> = lost.map(instance).collect();
        if !to_mark.is_empty() {
            let lost = names(to_mark.iter().map(|it| &it.name));
            let message =
                format!("telling Ceph what was lost with the node, and is silent: {lost}");
            self.draft.record(finding("MarkingDaemons", message));
        }
        self.record().to_mark = to_mark;
        let spared =
            judged.iter().filter_map(|(it, why)| Some(format!("{} ({})", it.name, (*why)?)));
        let spared: Vec<_> = spared.collect();
        if !spared.is_empty() {
            self.draft.record(finding(NOT_MARKED, format!("leaving to Ceph: {}", names(spared))));
        }
    }

    /// Takes the daemons that `is_meant` picks off the list, with a line in the timeline if there are any.
    fn settle(
        &mut self,
        is_meant: impl Fn(&DaemonInstance) -> bool,
        reason: &str,
        message: impl FnOnce(String) -> String,
    ) {
        let mut records = self.draft.status.lost_daemons.iter_mut();
        let Some(record) = records.find(|it| it.fsid == self.fsid) else { return };
        let settled: Vec<_> =
            record.to_mark.extract_if(.., |it| is_meant(it)).map(|it| it.name).collect();
        if settled.is_empty() {
            return;
        }
        let why = finding(reason, message(names(&settled)));
        if reason == MARKED {
            record.marked.extend(settled);
        }
        if reason == FAILED { self.draft.record_warning(why) } else { self.draft.record(why) }
    }

    fn note_marked(&mut self, is_meant: impl Fn(&DaemonInstance) -> bool) {
        self.settle(is_meant, MARKED, |names| format!("Ceph has marked as lost: {names}"));
    }

    fn note_failed(&mut self, is_meant: impl Fn(&DaemonInstance) -> bool, error: &MonitorError) {
        self.settle(is_meant, FAILED, |names| format!("leaving {names} to Ceph: {error}"));
    }

    fn give_up(&mut self, error: &MonitorError) {
        if self.record().to_mark.is_empty() {
            let message = format!("leaving the node's daemons to Ceph: {error}");
            self.draft.record_warning(finding(FAILED, message));
        }
        self.note_failed(|_| true, error);
    }

    fn answer_for(&self, daemon: &str) -> Option<&'a CommandResult> {
        let key = marking_key(&self.draft.key(), &self.search.route, daemon);
        self.draft.facts.snapshot.commands.get(&key)
    }

    fn last_error(&self, chosen: &[DaemonInstance]) -> MonitorError {
        let mut errors = chosen.iter().filter_map(|it| self.answer_for(&it.name)?.error.clone());
        errors.next().unwrap_or(MonitorError::NoQuorum)
    }

    fn take_answers(&mut self, chosen: &[DaemonInstance]) {
        let answers = chosen.iter().filter_map(|it| Some((it, &self.answer_for(&it.name)?.error)));
        let answers: Vec<_> = answers.collect();
        self.note_marked(|daemon| answers.contains(&(daemon, &None)));
        for error in answers.iter().flat_map(|(_, error)| *error).filter(|it| !it.may_pass()) {
            let is_its = |daemon: &_| {
                answers.iter().any(|it| it.0 == daemon && it.1.as_ref() == Some(error))
            };
            self.note_failed(is_its, error);
        }
    }

    /// One that is no longer up was marked by a command whose answer was lost, or by Ceph itself.
    fn drop_those_not_lost(&mut self, list: &[Probed]) {
        self.note_marked(|chosen| list.iter().all(|it| !is_instance(&it.daemon, chosen)));
        for (daemon, why) in rule::judge(list) {
            let Some(why) = why else { continue };
            let message = |name| format!("leaving to Ceph: {name} ({why})");
            self.settle(|chosen| is_instance(daemon, chosen), NOT_MARKED, message);
        }
    }

    /// A command that got no answer is sent again only on a list that was asked for after it.
    fn send(
        &mut self,
        host: &SilentHost,
        list: &[Probed],
        chosen: &[DaemonInstance],
        asked: Moment,
    ) {
        let is_due = |daemon: &Daemon| {
            chosen.iter().any(|it| is_instance(daemon, it))
                && (self.answer_for(&daemon.name)).is_none_or(|it| {
                    it.error.as_ref().is_some_and(|e| e.may_pass()) && it.received < asked
                })
        };
        for lost in rule::lost(host, list, is_due) {
            let (failover_uid, route) = (self.draft.key(), self.search.route.clone());
            self.draft.preparations.push(Action::MarkDaemons { failover_uid, route, lost });
        }
    }
}
