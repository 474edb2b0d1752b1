//! One planning pass: its actions, its stopwatches and its roll calls.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use picket_api::failover::Trigger;
use picket_api::failover_policy::Slot;
use picket_api::node_health::CleanupOrder;

use super::rendezvous::Ranking;
use super::rota::Rota;
use super::{Action, News, Plan};
use crate::snapshot::{Pod, Snapshot};
use crate::time::{Moment, Now};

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
    NothingMovable,
    Storm,
    Held,
    SlotOrphaned,
    Clearing,
    PathObstructed,
    Closed,
    Detaching,
    /// A deleted Node had no attachment left to delete, while it had this many pods.
    Detached(usize),
    Quarantined,
    MachineGone,
    /// The fences stand after this many reassertions.
    Standing(u32),
    Lingering,
    Inheritance,
    Return,
    Dirty,
    Clean,
    Proof,
    CalledOff,
    Restarting,
    Ending,
    Unsurveyed,
    Orphaned,
    NodeGone,
    AgentAway,
    CutOffFromCeph,
    DrillUnanswered,
    Vetting,
    /// A backend has this many nodes whose addresses are not known.
    Unheard(usize),
    Announced(String),
}

/// The name of a node or of another object, and the topic.
type Key = (String, Topic);

/// What one pass hands to the next. An entry that a pass does not ask for is forgotten, so each
/// stands for something that has held without a break. Losing all of it only delays a decision.
#[derive(Default)]
pub struct Memory {
    moments: BTreeMap<Key, Moment>,
    roll_calls: BTreeMap<Key, (i64, Moment)>,
    last_roll_call: i64,
    ranking: Ranking,
    rota: Rota,
}

pub struct Pass<'a> {
    pub now: Now,
    /// The slots that failovers ask for, each with the name of its policy.
    pub claims: Vec<(String, Slot)>,
    /// For the orders of each node.
    pub cleanups: BTreeMap<String, CleanupOrder>,
    /// Counted once for each policy and trigger.
    pub suspects: BTreeMap<(String, Trigger), Option<Rc<BTreeSet<String>>>>,
    /// For each backend, whether none of its unheard nodes uses it.
    pub vetted: BTreeMap<String, bool>,
    snapshot: &'a Snapshot,
    before: Memory,
    after: Memory,
    summoned: BTreeMap<String, i64>,
    shared: BTreeSet<String>,
    plan: Plan,
}

impl<'a> Pass<'a> {
    pub fn new(snapshot: &'a Snapshot, mut before: Memory, now: Now) -> Self {
        let after = Memory {
            last_roll_call: before.last_roll_call,
            ranking: std::mem::take(&mut before.ranking),
            rota: std::mem::take(&mut before.rota),
            ..Default::default()
        };
        Self {
            now,
            claims: Vec::new(),
            cleanups: BTreeMap::new(),
            suspects: BTreeMap::new(),
            vetted: BTreeMap::new(),
            snapshot,
            before,
            after,
            summoned: BTreeMap::new(),
            shared: BTreeSet::new(),
            plan: Plan::default(),
        }
    }

    pub fn finish(self) -> (Plan, Memory) {
        (self.plan, self.after)
    }

    pub fn ranking(&mut self) -> &mut Ranking {
        &mut self.after.ranking
    }

    pub fn rota(&mut self) -> &mut Rota {
        &mut self.after.rota
    }

    /// The nodes that have a roll call or a cleanup coming, or a stopwatch that must keep running.
    pub fn concerns(&self) -> impl Iterator<Item = &str> {
        let timed = self.before.moments.keys().map(|(name, _)| name);
        timed.chain(self.summoned.keys()).chain(self.cleanups.keys()).map(String::as_str)
    }

    pub fn act(&mut self, action: Action) {
        // These are all that several failovers can ask for in one pass.
        let is_shared = action.is_read()
            || matches!(action, Action::ClearFencePath { .. } | Action::CloseNode { .. });
        if !is_shared || self.shared.insert(action.key()) {
            self.plan.actions.push(action);
        }
    }

    pub fn announce(&mut self, news: News) {
        self.plan.news.push(news);
    }

    /// Whether `deadline` has come. If not, there will be a pass when it does.
    pub fn reached(&mut self, deadline: Moment) -> bool {
        if deadline > self.now.moment {
            self.plan.wake = Some(self.plan.wake.map_or(deadline, |wake| wake.min(deadline)));
        }
        deadline <= self.now.moment
    }

    /// The same for a time of day.
    pub fn reached_by_wall(&mut self, time: Timestamp) -> bool {
        let ahead = Duration::try_from(time.duration_since(self.now.wall)).unwrap_or_default();
        self.reached(self.now.moment + ahead)
    }

    pub fn recall(&mut self, node: &str, topic: Topic) -> Option<Moment> {
        let key = (node.to_owned(), topic);
        let moment = *self.after.moments.get(&key).or_else(|| self.before.moments.get(&key))?;
        self.after.moments.insert(key, moment);
        Some(moment)
    }

    pub fn remember(&mut self, node: &str, topic: Topic, moment: Moment) {
        self.after.moments.insert((node.to_owned(), topic), moment);
    }

    /// The earliest `start` that has been given for this topic.
    pub fn earliest(&mut self, node: &str, topic: Topic, start: Moment) -> Moment {
        let start = self.recall(node, topic.clone()).map_or(start, |known| known.min(start));
        self.remember(node, topic, start);
        start
    }

    /// When this topic first came up.
    pub fn since(&mut self, node: &str, topic: Topic) -> Moment {
        self.earliest(node, topic, self.now.moment)
    }

    pub fn has_lasted(&mut self, node: &str, topic: Topic, duration: Duration) -> bool {
        let since = self.since(node, topic);
        self.reached(since + duration)
    }

    /// True when this topic first comes up, and then once in each `period`.
    pub fn is_due(&mut self, node: &str, topic: Topic, period: Duration) -> bool {
        let is_due =
            self.recall(node, topic.clone()).is_none_or(|last| last + period <= self.now.moment);
        if is_due {
            self.remember(node, topic, self.now.moment);
        }
        is_due
    }

    /// The number of the roll call that `node` and `others` are to answer on this topic. Answers
    /// go stale, so after `lifetime` it is a new one.
    pub fn roll_call(
        &mut self,
        node: &str,
        topic: Topic,
        others: &[&str],
        lifetime: Duration,
    ) -> i64 {
        let key = (node.to_owned(), topic);
        let running =
            self.after.roll_calls.get(&key).or_else(|| self.before.roll_calls.get(&key)).copied();
        let running = running.filter(|(_, raised)| !self.reached(*raised + lifetime));
        let (number, raised) = running.unwrap_or_else(|| (self.next_number(), self.now.moment));
        self.after.roll_calls.insert(key, (number, raised));
        for name in others.iter().chain([&node]) {
            let summoned = self.summoned.entry((*name).to_owned()).or_default();
            *summoned = number.max(*summoned);
        }
        number
    }

    /// Above every number in the cache, and above those that a stale cache has missed unless the
    /// clock has stepped back as well.
    fn next_number(&mut self) -> i64 {
        let ordered = self.snapshot.healths.values().map(|health| health.spec.roll_call);
        let highest = ordered.fold(self.after.last_roll_call, i64::max);
        self.after.last_roll_call = highest.saturating_add(1).max(self.now.wall.as_millisecond());
        self.after.last_roll_call
    }

    /// The highest roll call that `node` has to answer.
    pub fn summoned(&self, node: &str) -> Option<i64> {
        self.summoned.get(node).copied()
    }

    /// Since when that roll call has been in the node's orders, however long writing it took.
    pub fn delivered(&mut self, node: &str, number: i64) -> Option<Moment> {
        self.snapshot.healths.get(node).filter(|health| health.spec.roll_call >= number)?;
        Some(self.since(node, Topic::Summoned(number)))
    }

    /// Whether the node's Lease has been read past the cache since then. If not, it will be.
    pub fn has_read_lease(&mut self, node: &str, since: Moment) -> bool {
        let read = self.snapshot.lease_reads.get(node);
        self.is_read(read.copied(), since, Action::ReadLease { node: node.to_owned() })
    }

    /// The same for the Node.
    pub fn has_read_node(&mut self, node: &str, since: Moment) -> bool {
        let read = self.snapshot.node_reads.get(node);
        self.is_read(read.copied(), since, Action::ReadNode { node: node.to_owned() })
    }

    fn is_read(&mut self, asked: Option<Moment>, since: Moment, read: Action) -> bool {
        let is_fresh = asked >= Some(since);
        if !is_fresh {
            self.act(read);
        }
        is_fresh
    }

    /// Whether the node's pod list was asked for after this topic came up. If not, one will be.
    pub fn has_listed_since(&mut self, node: &str, topic: Topic) -> bool {
        let since = self.since(node, topic);
        let asked = self.snapshot.pods.get(node).map(|list| list.asked);
        self.is_read(asked, since, Action::ListPods { node: node.to_owned() })
    }

    /// The node's pods, from a list no older than `max_age`. A new one is fetched in good time.
    pub fn pods(&mut self, node: &str, max_age: Duration) -> Option<&'a [Pod]> {
        let list = self.snapshot.pods.get(node);
        if list.is_none_or(|list| self.reached(list.received + max_age / 2)) {
            self.act(Action::ListPods { node: node.to_owned() });
        }
        list.filter(|list| self.now.moment <= list.received + max_age)
            .map(|list| list.pods.as_slice())
    }
}
