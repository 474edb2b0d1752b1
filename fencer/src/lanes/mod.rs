//! Chooses which of the planned actions start, so that a call that hangs holds up as little as
//! possible. It has no client and no clock.
//!
//! There is a lane for each node that has a failover or is suspected, one for what all failovers
//! share, and one for upkeep. Actions wait here, not in the executor, so each plan replaces them.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;

use crate::answer::Answer;
use crate::plan::{Action, Seen};
use crate::retry::{Outcome, Retries};
use crate::snapshot::Snapshot;
use crate::time::Moment;

/// So many actions of one pool run for one node.
const PER_NODE: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Node(String),
    Shared,
    Upkeep,
}

/// Actions that one cause makes hang together, such as a webhook on their kind of object. Each
/// pool has a bound of its own over all lanes, so a full one leaves the others free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Pool {
    Reads,
    /// An API server may decode every pod of the cluster for each, so more at once only time out.
    PodLists,
    /// A failover's writes to Picket's own objects.
    Records,
    /// A failover's writes to Nodes and `NetworkFence`s.
    Writes,
    /// These make a request for each pod or attachment.
    Deletions,
    /// Reads from Ceph's monitors.
    Blocklists,
    /// A failover's commands to them. Each has a connection to every monitor.
    Commands,
    UpkeepReads,
    UpkeepWrites,
    /// Listing and marking Ceph's daemons, which must not take the place of a fence's command.
    Daemons,
}

impl Pool {
    /// The pools that share a connection stay below the 100 requests that the API server takes on it.
    pub const fn bound(self) -> usize {
        match self {
            Self::PodLists | Self::UpkeepReads | Self::Daemons => 4,
            Self::Blocklists => 8,
            Self::Commands => 16,
            Self::Reads | Self::Records | Self::UpkeepWrites => 32,
            Self::Writes => 48,
            Self::Deletions => 64,
        }
    }

    pub fn is_upkeep(self) -> bool {
        matches!(self, Self::UpkeepReads | Self::UpkeepWrites)
    }
}

struct Waiting {
    key: String,
    action: Action,
    lane: Lane,
    pool: Pool,
    since: Moment,
}

struct Running {
    lane: Lane,
    pool: Pool,
    /// A read that a write has overtaken.
    is_outdated: bool,
}

#[derive(Default)]
pub struct Lanes {
    /// What is left of the latest plan, with the longest wait first.
    waiting: Vec<Waiting>,
    /// Since when each withdrawn action had waited, by key.
    waited: BTreeMap<String, Moment>,
    /// By key.
    running: BTreeMap<String, Running>,
    retries: Retries,
}

impl Lanes {
    /// For [`Snapshot::failures`]. A failure stands while its next try runs, however long that is.
    pub fn failures(&mut self, now: Moment) -> BTreeMap<String, String> {
        self.retries.failures_keeping(now, |key| self.running.contains_key(key))
    }

    /// Drops all that waits, so that two large plans are never in memory together. What the next
    /// plan has again keeps its place in the queue.
    pub(crate) fn withdraw(&mut self) {
        self.waited
            .extend(std::mem::take(&mut self.waiting).into_iter().map(|it| (it.key, it.since)));
    }

    /// Replaces all that waits with a new plan's actions.
    ///
    /// One whose key is running is dropped, not queued: it was planned without that answer, and
    /// the pass after the answer plans it again if it is still needed.
    pub fn offer(&mut self, actions: Vec<Action>, snapshot: &Snapshot, now: Moment) {
        self.withdraw();
        let before = std::mem::take(&mut self.waited);
        let is_failing_over = snapshot.failovers.values().any(|it| !it.phase().is_finished());
        for action in actions {
            let key = action.key();
            if !self.running.contains_key(&key) && self.retries.allows(&action, now) {
                let (lane, pool) = place(&action, snapshot, is_failing_over);
                let since = before.get(&key).copied().unwrap_or(now);
                self.waiting.push(Waiting { key, action, lane, pool, since });
            }
        }
        // The sort is stable, so the plan's order of urgency breaks ties.
        self.waiting.sort_by_key(|it| it.since);
    }

    /// The actions to start now. Each must be given to [`Self::finish`]. A standby only reads.
    pub fn start(&mut self, leads: bool) -> Vec<(Action, Pool)> {
        let running = &mut self.running;
        let mut in_pool = BTreeMap::<Pool, usize>::new();
        running.values().for_each(|it| *in_pool.entry(it.pool).or_default() += 1);
        // A Node counts only if it is read after its pod list was asked for.
        let lists_must_wait = in_pool.get(&Pool::PodLists) >= Some(&Pool::PodLists.bound());
        let lists = self.waiting.iter().filter(|it| lists_must_wait && it.pool == Pool::PodLists);
        let unlisted: BTreeSet<_> = lists.map(|it| it.lane.clone()).collect();
        let starts = self.waiting.extract_if(.., |it| {
            let (pool, taken) = (it.pool, in_pool.entry(it.pool).or_default());
            let alike = |other: &&Running| other.pool == pool && other.lane == it.lane;
            let may_start = *taken < pool.bound()
                && (leads || it.action.is_read())
                && !running.contains_key(&it.key)
                && !(matches!(it.action, Action::ReadNode { .. }) && unlisted.contains(&it.lane))
                && (!matches!(it.lane, Lane::Node(_))
                    || running.values().filter(alike).count() < PER_NODE);
            if may_start {
                *taken += 1;
                let lane = it.lane.clone();
                running.insert(it.key.clone(), Running { lane, pool, is_outdated: false });
            }
            may_start
        });
        starts.map(|it| (it.action, it.pool)).collect()
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Takes in the answer that came at `at`.
    pub fn finish(&mut self, action: &Action, answer: Answer, snapshot: &mut Snapshot, at: Moment) {
        let key = action.key();
        let is_outdated = self.running.remove(&key).is_some_and(|it| it.is_outdated);
        self.waiting.retain(|it| it.key != key);
        if let Some(read) = outdated_by(action).and_then(|read| self.running.get_mut(&read.key())) {
            read.is_outdated |= answer.outcome != Outcome::Conflict;
        }
        if !is_outdated {
            (answer.lesson)(snapshot, at);
        }
        self.retries.note(action, answer.outcome, at);
    }
}

/// The read that could bring back what this write has deleted, if it was running meanwhile.
fn outdated_by(write: &Action) -> Option<Action> {
    match write {
        Action::RemovePods { node, .. }
        | Action::StopPods { node, .. }
        | Action::DrainPods { node, .. }
        | Action::HealVolumes { node, .. }
        | Action::EvictPods { node, .. } => Some(Action::ListPods { node: node.clone() }),
        Action::DeleteAttachments { node, .. } => {
            Some(Action::ListAttachments { node: node.clone() })
        }
        Action::ClearFencePath { .. } => Some(Action::ReadFencePath { namespaces: Vec::new() }),
        _ => None,
    }
}

fn place(action: &Action, snapshot: &Snapshot, is_failing_over: bool) -> (Lane, Pool) {
    let of = |node: &str| Lane::Node(node.to_owned());
    let of_failover = |seen: &Seen| {
        snapshot.failovers.get(&seen.name).map_or(Lane::Shared, |it| of(&it.spec.node_name))
    };
    match action {
        Action::ListPods { node } => (of(node), Pool::PodLists),
        Action::ReadLease { node } | Action::ReadNode { node } => (of(node), Pool::Reads),
        Action::ReadFencePath { .. }
        | Action::ReadRemediation(_)
        | Action::ListAttachments { .. }
        | Action::ReadConfigMap { .. } => (Lane::Shared, Pool::Reads),
        Action::ReadBlocklist { .. } => (Lane::Shared, Pool::Blocklists),
        Action::ReadDaemons(search) => (of(&search.node), Pool::Daemons),
        Action::MarkDaemons { .. } => (Lane::Shared, Pool::Daemons),
        Action::ListPinnedPods | Action::ListPodStates { .. } => (Lane::Upkeep, Pool::UpkeepReads),
        Action::Block { failover, .. } => (of_failover(failover), Pool::Commands),
        Action::Unblock { leave, .. } => (of_failover(leave.failover()), Pool::Commands),
        Action::SetFinalizers { failover, .. } => (of_failover(failover), Pool::Records),

        Action::CreateFailover { failover, .. } | Action::SetFailoverStatus { failover, .. } => {
            (of(&failover.spec.node_name), Pool::Records)
        }
        // It claims the slots.
        Action::SetPolicyStatus { .. } if is_failing_over => (Lane::Shared, Pool::Records),
        Action::GiveOrders(new) => {
            let name = new.name_any();
            let stored = snapshot.healths.get(&name).map(|it| &it.spec);
            let is_awaited = new.spec.roll_call != stored.map_or(0, |it| it.roll_call)
                || new.spec.cleanup.as_ref() != stored.and_then(|it| it.cleanup.as_ref());
            if is_awaited { (of(&name), Pool::Records) } else { (Lane::Upkeep, Pool::UpkeepWrites) }
        }

        Action::SetTaints { node, .. }
        | Action::CloseNode { node, .. }
        | Action::ReleaseVolumes { node, .. } => (of(node), Pool::Writes),
        Action::CreateFence { .. }
        | Action::Unfence { .. }
        | Action::CreateUnfence { .. }
        | Action::DeleteFence { .. } => {
            (action.rests_on().0.map_or(Lane::Shared, of_failover), Pool::Writes)
        }
        // The object may be in a fence's way.
        Action::DiscardFence(_) if is_failing_over => (Lane::Shared, Pool::Writes),

        Action::RemovePods { node, .. }
        | Action::StopPods { node, .. }
        | Action::EvictPods { node, .. }
        | Action::DrainPods { node, .. }
        | Action::HealVolumes { node, .. }
        | Action::DeleteAttachments { node, .. } => (of(node), Pool::Deletions),
        Action::ClearFencePath { .. } => (Lane::Shared, Pool::Deletions),

        Action::ReadFencingFlag { .. } | Action::ReviewPods { .. } | Action::ListOsds(_) => {
            (Lane::Upkeep, Pool::UpkeepReads)
        }
        Action::SetBackendStatus { .. }
        | Action::SetPolicyStatus { .. }
        | Action::SetRemediationStatus(_)
        | Action::SetHealthConditions { .. }
        | Action::SetHealthSummary { .. }
        | Action::DeleteHealth(_)
        | Action::SetNodeConditions { .. }
        | Action::DeleteFailover(_)
        | Action::ReopenNode { .. }
        | Action::RetryStart { .. }
        | Action::StartDrill(_)
        | Action::UnfenceDrill(_)
        | Action::BlockDrill(_)
        | Action::UnblockDrill(_)
        | Action::DiscardFence(_) => (Lane::Upkeep, Pool::UpkeepWrites),
    }
}

#[cfg(test)]
mod tests;
