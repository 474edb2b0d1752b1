//! Stopwatches and roll calls. They are all that the planner remembers of earlier passes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use picket_api::failover::Trigger;

use super::{Facts, Read};
use crate::time::Moment;

/// What a stopwatch or a roll call is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    SilentTo {
        witness: String,
    },
    SignOfLife,
    Suspected(Trigger),
    Observed(Trigger),
    /// The node has been sent this roll call.
    Summoned(i64),
    /// The suspect waits for its turn to have a roll call.
    Queued,
    /// That turn began.
    HasTurn,
    NothingMovable,
    /// NodeHealthCheck asks for a node whose last pod list has nothing that could move.
    NothingToRemediate,
    Storm,
    Held,
    SlotOrphaned,
    Clearing,
    PathObstructed,
    SchedulingBlocked,
    Detaching,
    /// A removal of the pod was last asked for.
    Removing,
    /// The last removal of this pod was known to have been refused.
    Refused,
    /// A fenced node counts as back.
    Back,
    /// A failover has this pod on record as one to remove.
    Recorded(String),
    /// Its Node has shown a boot that neither the failover nor the node's orders have on record.
    UnrecordedBoot,
    /// A deleted Node had no attachment left to delete, while it had this many pods.
    Detached(usize),
    Quarantined,
    MachineGone,
    /// The fences stand after this many reassertions.
    Standing(u32),
    Lingering,
    Handover,
    Return,
    Dirty,
    Clean,
    Proof,
    CalledOff,
    Restarting,
    Ending,
    FirstReport,
    NewReport,
    Orphaned,
    NodeGone,
    AgentAway,
    CutOffFromCeph,
    DrillUnanswered,
    Verifying,
    /// A backend has this many nodes whose addresses are not known.
    Unreported(usize),
    Announced(String),
    /// A failover has waited for this reason.
    Waiting(String),
    Unfencing,
    Overridden,
    /// This fencer has known the fence since before it was sent, and has never seen its object.
    Unsent,
    /// A fence may have been lifted, or an object in this version may have lifted one.
    Doubted,
    TaintOnly,
    /// The taint has been asked for, on this version of the Node.
    Tainting(String),
    /// A failover has given this object up, and has yet to delete it.
    Retired,
    /// A failover was about to fence, or this fence was planned.
    AboutToFence,
    /// Until then a request of this failover's may land, though it has lifted its fences.
    LateEntriesEnd,
    /// The last blocklist that had this fence's entries was asked for.
    Listed,
    /// This fence is to be lifted at the monitors.
    Lifting,
    /// A command to lift it was last asked for.
    Unblocking,
    /// The blocklist has this entry of a fence that was lifted.
    LateEntry(String),
    Blocklisted,
    MonitorsFailing,
    /// The node is silent, and its fence is not confirmed yet.
    BeforeMarking,
    /// The node's daemons could be marked in the cluster with this fsid.
    Marking(String),
    /// The node is in touch, and Ceph neither confirms its fence nor lifts it.
    HeldByCeph,
    /// Its taint was last lifted for Ceph's own pods.
    TaintLifted,
    TaintBack,
    /// A sample of the nodes is asked to show life.
    Sample,
    /// A verdict waits for that sample.
    Quorum,
    /// A drill at the monitors is due for this generation of the backend.
    DrillDue(i64),
    /// A failover waits for the replacement of this pod.
    Following(String),
    /// That pod has none.
    NoReplacement(String),
    /// The replacement with this UID has a node, and nothing of it runs yet.
    Starting(String),
    /// The agent has its order to unmount, and old clients are left.
    Unmounting,
    /// Every pod that was to leave the node before its reboot has been evicted.
    Drained,
    /// This PersistentVolume needs a new mount.
    Sick(String),
    /// The node is asked whether it reaches Ceph, before pods of sick volumes are evicted.
    Healing,
    /// The node has a record of healing, which time alone can change.
    HealingRecord,
    /// This PersistentVolume has a record of healing on the node, and is sick on no node.
    Well(String),
}

impl Topic {
    /// These count from an event in a failover's life, and are kept under its UID until it ends. A
    /// pass that cannot get as far as asking, as for want of a pod list, must not start them again.
    fn outlasts_breaks(&self) -> bool {
        matches!(
            self,
            Self::Storm | Self::Held | Self::Lingering | Self::Restarting | Self::TaintLifted
        )
    }
}

/// The name of a node or of another object, and the topic.
type Key = (String, Topic);

/// An entry that a pass does not ask for is forgotten, so each stands for something that has held
/// without a break. Losing all of them only delays a decision.
#[derive(Default)]
pub struct Timers {
    moments: BTreeMap<Key, Moment>,
    roll_calls: BTreeMap<Key, (i64, Moment)>,
    last_roll_call: i64,
}

/// What the questions of this pass leave behind.
#[derive(Default)]
pub(super) struct Notes {
    before: Timers,
    after: Timers,
    /// The highest roll call that each node has to answer.
    summoned: BTreeMap<String, i64>,
    wake: Option<Moment>,
    pub reads: Vec<Read>,
}

impl Notes {
    pub fn after(before: Timers) -> Self {
        let after = Timers { last_roll_call: before.last_roll_call, ..Default::default() };
        Self { before, after, ..Default::default() }
    }
}

impl Facts<'_> {
    /// The timers for the next pass, and when the passing of time alone could change an answer.
    pub fn finish(self) -> (Timers, Option<Moment>) {
        let unfinished: BTreeSet<_> = self.unfinished().flat_map(|it| &it.metadata.uid).collect();
        let mut notes = self.notes.into_inner();
        for (key, moment) in notes.before.moments {
            if key.1.outlasts_breaks() && unfinished.contains(&key.0) {
                notes.after.moments.entry(key).or_insert(moment);
            }
        }
        (notes.after, notes.wake)
    }

    /// The names that have a roll call coming, or a stopwatch that must keep running.
    pub fn timed(&self) -> Vec<String> {
        let notes = self.notes.borrow();
        let timed = notes.before.moments.keys().map(|(name, _)| name);
        timed.chain(notes.summoned.keys()).cloned().collect()
    }

    /// When each began and whose it is, the earliest first.
    pub(super) fn stopwatches_of_last_pass(&self, topic: &Topic) -> Vec<(Moment, String)> {
        let notes = self.notes.borrow();
        let found = notes.before.moments.iter().filter(|((_, its), _)| its == topic);
        let mut found = Vec::from_iter(found.map(|((name, _), began)| (*began, name.clone())));
        found.sort_unstable();
        found
    }

    /// Whether it has in this pass. Asking does not keep a stopwatch running.
    pub(super) fn has_come_up(&self, name: &str, topic: Topic) -> bool {
        self.notes.borrow().after.moments.contains_key(&(name.to_owned(), topic))
    }

    /// Whether `deadline` has come. If not, there will be a pass when it does.
    pub fn reached(&self, deadline: Moment) -> bool {
        if deadline > self.now.moment {
            let wake = &mut self.notes.borrow_mut().wake;
            *wake = Some(wake.map_or(deadline, |wake| wake.min(deadline)));
        }
        deadline <= self.now.moment
    }

    /// The same for a time of day.
    pub fn reached_by_wall(&self, time: Timestamp) -> bool {
        let ahead = Duration::try_from(time.duration_since(self.now.wall)).unwrap_or_default();
        self.reached(self.now.moment + ahead)
    }

    pub fn recall(&self, name: &str, topic: Topic) -> Option<Moment> {
        let (key, notes) = ((name.to_owned(), topic), &mut *self.notes.borrow_mut());
        let moment = *notes.after.moments.get(&key).or_else(|| notes.before.moments.get(&key))?;
        notes.after.moments.insert(key, moment);
        Some(moment)
    }

    /// Starts the stopwatch again.
    pub fn restart(&self, name: &str, topic: Topic) {
        self.restart_at(name, topic, self.now.moment);
    }

    pub fn restart_at(&self, name: &str, topic: Topic, start: Moment) {
        self.notes.borrow_mut().after.moments.insert((name.to_owned(), topic), start);
    }

    /// The earliest `start` that has been given for this topic.
    pub fn earliest(&self, name: &str, topic: Topic, start: Moment) -> Moment {
        let (key, notes) = ((name.to_owned(), topic), &mut *self.notes.borrow_mut());
        let known = notes.before.moments.get(&key).copied().unwrap_or(start);
        let moment = notes.after.moments.entry(key).or_insert(known);
        *moment = start.min(*moment);
        *moment
    }

    /// When this topic first came up.
    pub fn since(&self, name: &str, topic: Topic) -> Moment {
        self.earliest(name, topic, self.now.moment)
    }

    pub fn has_lasted(&self, name: &str, topic: Topic, duration: Duration) -> bool {
        self.reached(self.since(name, topic) + duration)
    }

    /// True when this topic first comes up, and then once in each `period`.
    pub fn is_due(&self, name: &str, topic: Topic, period: Duration) -> bool {
        let last = self.recall(name, topic.clone());
        let is_due = last.is_none_or(|last| last + period <= self.now.moment);
        if is_due {
            self.restart(name, topic);
        }
        is_due
    }

    /// The number of the roll call that `node` and `others` are to answer on this topic. Answers
    /// go stale, so after `lifetime` it is a new one.
    pub fn roll_call(&self, node: &str, topic: Topic, others: &[&str], lifetime: Duration) -> i64 {
        let key = (node.to_owned(), topic);
        let running = {
            let Notes { before, after, .. } = &*self.notes.borrow();
            after.roll_calls.get(&key).or_else(|| before.roll_calls.get(&key)).copied()
        };
        let running = running.filter(|(_, raised)| !self.reached(*raised + lifetime));
        let (number, raised) = running.unwrap_or_else(|| (self.next_number(), self.now.moment));
        let notes = &mut *self.notes.borrow_mut();
        notes.after.roll_calls.insert(key, (number, raised));
        for name in others.iter().chain([&node]) {
            let summoned = notes.summoned.entry((*name).to_owned()).or_default();
            *summoned = number.max(*summoned);
        }
        number
    }

    /// Above every number in the cache, and above those that a stale cache has missed unless the
    /// clock has stepped back as well.
    fn next_number(&self) -> i64 {
        let Notes { before, after: Timers { last_roll_call: last, .. }, .. } =
            &mut *self.notes.borrow_mut();
        if *last == before.last_roll_call {
            *last =
                self.snapshot.healths.values().map(|it| it.spec.roll_call).fold(*last, i64::max);
        }
        *last = last.saturating_add(1).max(self.now.wall.as_millisecond());
        *last
    }

    /// The highest roll call that `node` has to answer.
    pub fn summoned(&self, node: &str) -> Option<i64> {
        self.notes.borrow().summoned.get(node).copied()
    }

    /// Since when that roll call has been in the node's orders, however long writing it took.
    pub fn delivered(&self, node: &str, number: i64) -> Option<Moment> {
        self.snapshot.healths.get(node).filter(|health| health.spec.roll_call >= number)?;
        Some(self.since(node, Topic::Summoned(number)))
    }
}
