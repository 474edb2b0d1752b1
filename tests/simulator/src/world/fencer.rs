//! The fencer's real planner, snapshot and lanes, in a stand-in for its loop and its watches.
//!
//! There is no leader election. Where there are two fencers, both act.

use std::time::Duration;

use kube::Resource;
use picket_fencer::answer::{Answer, Error};
use picket_fencer::lanes::Lanes;
use picket_fencer::plan::{self, Memory};
use picket_fencer::snapshot::{Cached, Snapshot, Store};
use picket_fencer::time::{Moment, Now};
use strum::EnumCount;

use super::api::Kind;
use super::executor::Pending;
use super::table::Table;
use super::time::{FOR_GOOD, Ms, Outage, wall};
use super::{Basis, Event, World, manifests, note};

#[derive(Default)]
pub struct Fencer {
    pub process: Option<Box<Process>>,
    pub down: Outage,
    pub cut_from_api: Outage,
    /// Any of its writes may be its last.
    pub crash_prone: Outage,
    /// One of its watches is behind.
    pub stale: Outage,
    pub clock_skew: i64,
}

#[derive(Default)]
pub struct Process {
    started: Ms,
    next_pass: Ms,
    /// Until then, a plan would be the same as the last, unless there is news or its clock steps.
    pub due: Ms,
    skew: i64,
    snapshot: Snapshot,
    memory: Memory,
    lanes: Lanes,
    pub watches: [Watch; Kind::COUNT],
    /// Plans are made while these wait for their answers.
    pub running: Vec<Pending>,
    /// Whether a clock is running or a failover is open, so that a renewed Lease could matter.
    pub is_attentive: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Watch {
    delivered: usize,
    pub stalled: Outage,
    /// It lists again, from a server that is at this time.
    pub rewind_to: Option<Ms>,
}

impl Process {
    pub fn moment(&self, at: Ms) -> Moment {
        moment(self.started, at)
    }
}

fn moment(started: Ms, at: Ms) -> Moment {
    Moment::default() + Duration::from_millis(at.saturating_sub(started))
}

fn listed<T: Cached>(objects: impl IntoIterator<Item = T::Object>, seen: Moment) -> Store<T> {
    let mut store = Store::default();
    objects.into_iter().for_each(|object| store.put(object, seen));
    store
}

/// Brings stores up to date, as far as their watches get by now.
struct Delivery {
    now: Ms,
    started: Ms,
    outages: [Outage; 2],
    /// The time of the first change that it had to hold back.
    complete_until: Ms,
    has_news: bool,
}

impl Delivery {
    fn feed<T: Cached<Object: PartialEq>>(
        &mut self,
        watch: &mut Watch,
        table: &Table<T::Object>,
        store: &mut Store<T>,
    ) {
        let listing = watch.rewind_to.take().or((!store.is_listed()).then_some(self.now));
        if let Some(as_of) = listing {
            self.has_news = true;
            watch.delivered = table.history.partition_point(|change| change.at <= as_of);
            let objects = table.as_of(watch.delivered).map(|object| T::Object::clone(object));
            store.replace(listed(objects, moment(self.started, self.now)));
        }
        for change in &table.history[watch.delivered..] {
            let outages = self.outages.iter().chain([&watch.stalled]);
            let delays = outages.filter(|outage| outage.from <= change.at);
            let arrives = delays.fold(change.at, |at, outage| at.max(outage.until));
            if arrives > self.now {
                self.complete_until = self.complete_until.min(change.at);
                return;
            }
            if change.is_deletion {
                store.remove(change.object.meta());
            } else {
                store.put(T::Object::clone(&change.object), moment(self.started, arrives));
            }
            watch.delivered += 1;
            self.has_news = true;
        }
    }
}

impl World {
    pub fn crash_fencer(&mut self, number: usize, until: Ms) {
        note!(self, "fencer {number} dies");
        self.fencers[number].process = None;
        self.fencers[number].down.extend(self.now, until);
        self.agenda.add(Event::Fencer(number), until);
    }

    fn start_process(&self) -> Box<Process> {
        let mut process = Box::new(Process { started: self.now, ..Default::default() });
        let (layout, snapshot, at) = (&self.layout, &mut process.snapshot, Moment::default());
        let classes = (0..layout.clusters).map(manifests::storage_class);
        snapshot.storage_classes.replace(listed(classes, at));
        snapshot
            .volumes
            .replace(listed(layout.volumes.iter().map(manifests::persistent_volume), at));
        snapshot.csi_configs[0].replace(listed([manifests::csi_config(layout)], at));
        snapshot.csi_configs[1].replace(Store::default());
        snapshot.namespace = manifests::FENCERS_NAMESPACE.into();
        snapshot.fence_classes.replace(Store::default());
        process
    }

    pub(super) fn fencer_reaches_api(&self, number: usize) -> bool {
        !self.api.down.at(self.now) && !self.fencers[number].cut_from_api.at(self.now)
    }

    pub(super) fn run_fencer(&mut self, number: usize) {
        let fencer = &mut self.fencers[number];
        if fencer.down.at(self.now) {
            return self.agenda.add(Event::Fencer(number), fencer.down.until);
        }
        let mut process = match fencer.process.take() {
            Some(process) => process,
            None if self.fencer_reaches_api(number) => self.start_process(),
            None => return,
        };
        if self.now < process.next_pass {
            self.agenda.add(Event::Fencer(number), process.next_pass);
        } else {
            let (view, has_news) = self.deliver(number, &mut process);
            let skew = self.fencers[number].clock_skew;
            if has_news || process.due <= self.now || process.skew != skew {
                (process.next_pass, process.skew) = (self.now + self.layout.plans_every, skew);
                take_answers(&mut process, self.now);
                self.pass(number, &mut process, view);
            }
            if process.due < FOR_GOOD {
                self.agenda.add(Event::Fencer(number), process.due);
            }
        }
        self.fencers[number].process = Some(process);
    }

    /// Returns until when the caches are complete, and whether they have changed.
    fn deliver(&self, number: usize, process: &mut Process) -> (Ms, bool) {
        let outages = [self.api.down, self.fencers[number].cut_from_api];
        let (now, started) = (self.now, process.started);
        let mut delivery = Delivery { now, started, outages, complete_until: now, has_news: false };
        let (api, snapshot) = (&self.api, &mut process.snapshot);
        let [nodes, leases, backends, policies, healths, failovers, fences, remediations] =
            &mut process.watches;
        delivery.feed(nodes, &api.nodes, &mut snapshot.nodes);
        delivery.feed(leases, &api.leases, &mut snapshot.leases);
        delivery.feed(backends, &api.backends, &mut snapshot.backends);
        delivery.feed(policies, &api.policies, &mut snapshot.policies);
        delivery.feed(healths, &api.healths, &mut snapshot.healths);
        delivery.feed(failovers, &api.failovers, &mut snapshot.failovers);
        delivery.feed(remediations, &api.remediations, &mut snapshot.remediations);
        if self.way == crate::Way::Monitors {
            snapshot.fences.mark_unserved();
        } else {
            delivery.feed(fences, &api.fences, &mut snapshot.fences);
        }
        (delivery.complete_until, delivery.has_news)
    }

    fn pass(&mut self, number: usize, process: &mut Process, view: Ms) {
        let (moment, skew) = (process.moment(self.now), self.fencers[number].clock_skew);
        let Process { snapshot, memory, lanes, .. } = process;
        snapshot.forget_old_reads(moment);
        snapshot.failures = lanes.failures(moment);
        let plan = plan::plan(snapshot, memory, Now { moment, wall: wall(self.now, skew) });
        self.passes += 1;

        let is_held_back = !plan.actions.is_empty();
        process.is_attentive = self.api.unfinished_failovers().next().is_some()
            || plan.wake.is_some_and(|wake| wake.since(moment) < Duration::from_secs(60));
        lanes.offer(plan.actions, snapshot, moment);
        let basis = Basis { fencer: number, view, planned: self.now, checked: self.now, skew };
        let started = lanes.start(true).into_iter();
        process.running.extend(started.map(|(action, _)| self.call(action, basis)));

        let over = process.running.iter().map(|pending| pending.over_at).min();
        let wake = plan.wake.map(|wake| self.now + (wake.since(moment).as_millis() as Ms).max(1));
        // The daemon makes a pass every second, of which only these can lead to anything.
        let retry = is_held_back.then_some(self.now + 1000);
        process.due = [over, wake, retry].into_iter().flatten().min().unwrap_or(FOR_GOOD);
    }
}

fn take_answers(process: &mut Process, now: Ms) {
    let mut over: Vec<_> = process.running.extract_if(.., |it| it.over_at <= now).collect();
    over.sort_by_key(|pending| pending.over_at);
    for Pending { action, answer, over_at, .. } in over {
        let timeout = || Answer::to(&action, Err(Error::Unknown("no answer in time".into())));
        let (answer, at) = (answer.unwrap_or_else(timeout), process.moment(over_at));
        process.lanes.finish(&action, answer, &mut process.snapshot, at);
    }
}
