//! Fencing at the monitors. A command may be carried out late or twice, so its answer counts for
//! nothing, and each step follows from the blocklist as it was last read.

use std::time::Duration;

use picket_api::Failover;
use picket_api::ceph_backend::MonitorRoute;
use picket_api::failover::{Fence, MonitorFence};

use super::Unlifted;
use crate::monitors::{Blocklist, Command, Entry, Key, MonitorError, keys_of};
use crate::network_fence::Wanted;
use crate::plan::action::Action;
use crate::plan::facts::{Facts, Seen, Topic, may_have_made, objects_of};
use crate::plan::rules::unfence_on_proof::MayUnfence;
use crate::plan::timing::{COMMAND_LINGERS, READ_BLOCKLIST_OFTEN};

pub fn command(fence: &Fence, route: &MonitorRoute, keys: Vec<Key>) -> Command {
    Command { subject: fence.name.clone(), route: route.clone(), keys }
}

/// An entry that is there already is never removed in order to be added again.
pub fn raise(failover: &Failover, fence: &Fence, at: &MonitorFence) -> Action {
    let command = command(fence, &at.via, keys_of(fence).collect());
    Action::Block { failover: Seen::of(failover), command }
}

/// Why the last try at this command failed.
pub fn error_of<'a>(facts: &Facts<'a>, action: &Action) -> Option<&'a MonitorError> {
    facts.snapshot.commands.get(&action.key())?.error.as_ref()
}

/// The fences that have to stand, and may be in this cluster.
fn needed_at<'f>(facts: &'f Facts, route: &'f MonitorRoute) -> impl Iterator<Item = &'f Fence> {
    facts
        .needed_fences()
        .filter(|it| it.monitors.as_ref().is_none_or(|at| at.via.fsid == route.fsid))
}

/// The guard `entry-needed`: whether another fence, or someone else's `NetworkFence`, counts on it.
/// That one lifts it in its turn.
fn is_needed(facts: &Facts, route: &MonitorRoute, entry: &Entry) -> bool {
    let is_on_record = |name: &str| {
        let statuses = facts.unfinished().flat_map(|failover| &failover.status);
        statuses.flat_map(objects_of).any(|its| its == name)
    };
    let is_asked_for = |cidr| {
        (facts.objects_naming(&[cidr], Wanted::Fenced))
            .any(|(name, object)| !object.is_being_deleted() && !is_on_record(name))
    };
    needed_at(facts, route).any(|other| may_have_made(other, entry))
        || matches!(entry.key, Key::Range(cidr) if is_asked_for(cidr))
}

/// The keys of the fence's entries that are in the list, and that nothing else needs.
pub fn entries_left(
    facts: &Facts,
    (failover, fence): (&Failover, &Fence),
    route: &MonitorRoute,
    list: &Blocklist,
) -> Vec<Key> {
    let listed = keys_of(fence).filter_map(|key| list.get(key));
    let left =
        listed.filter(|it| facts.has_made(failover, fence, it) && !is_needed(facts, route, it));
    left.map(|entry| entry.key).collect()
}

/// Whether a request to raise a fence that has been lifted has landed since.
pub fn is_back(facts: &Facts, (failover, fence): (&Failover, &Fence), at: &MonitorFence) -> bool {
    let read = facts.blocklist(&at.via, READ_BLOCKLIST_OFTEN).and_then(Result::ok);
    read.is_some_and(|it| !entries_left(facts, (failover, fence), &at.via, &it.list).is_empty())
}

/// Why the fence is not lifted yet, with the next command if one is needed. `None` once a blocklist
/// has been read that has none of its entries, and no command of its own is on its way.
pub fn lift(
    facts: &Facts,
    leave: MayUnfence,
    (failover, fence): (&Failover, &Fence),
    at: &MonitorFence,
) -> Option<(Unlifted, Option<Action>)> {
    let began = facts.since(&fence.name, Topic::Lifting);
    let unblocking = facts.recall(&fence.name, Topic::Unblocking);
    let read = match facts.blocklist(&at.via, READ_BLOCKLIST_OFTEN) {
        Some(Ok(read)) => read,
        Some(Err(error)) => return Some((Unlifted::Monitors(error.clone()), None)),
        None => return Some((Unlifted::NotReadBack, None)),
    };
    let keys = entries_left(facts, (failover, fence), &at.via, &read.list);
    let is_clear = keys.is_empty();
    let unblock =
        Action::Unblock { leave, command: command(fence, &at.via, keys), news: Vec::new() };
    let result = facts.snapshot.commands.get(&unblock.key());
    if !is_clear {
        facts.restart(&fence.name, Topic::Unblocking);
        let error = result.and_then(|it| it.error.clone());
        return Some((error.map_or(Unlifted::NotReadBack, Unlifted::Monitors), Some(unblock)));
    }
    // A late removal would lift the next fence of the node.
    let may_remove = unblocking.is_some_and(|asked| {
        !result.is_some_and(|it| it.received >= asked && it.error.is_none())
            && !facts.reached(asked + COMMAND_LINGERS)
    });
    // A late addition would fence a node that is back in service, unless that is fenced anew.
    let is_fenced_anew =
        fence.cidrs.iter().all(|cidr| needed_at(facts, &at.via).any(|it| it.cidrs.contains(cidr)));
    let may_add = (at.epoch.is_none() || at.last_seen.is_some()) && !is_fenced_anew;
    let settled = began + if may_add { COMMAND_LINGERS } else { Duration::ZERO };
    (may_remove || read.asked < settled).then_some((Unlifted::NotReadBack, None))
}
