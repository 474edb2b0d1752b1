//! Fencing at the monitors. A command may be carried out late or twice, so its answer counts for
//! nothing, and each step follows from the blocklist as it was last read.
//!
//! A fence has up to two entries for an address. One is its own, under a port that no other has.
//! Its `NetworkFence` makes the other, which has no port, and which it shares with every other
//! `NetworkFence` for that address, with ceph-csi and with an administrator.

use std::time::Duration;

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::ceph_backend::MonitorRoute;
use picket_api::failover::{BlocklistEntry, Fence, MonitorFence};

use super::Unlifted;
use crate::monitors::{Blocklist, Command, Entry, Key, MonitorError, own_keys};
use crate::network_fence::Wanted;
use crate::plan::action::Action;
use crate::plan::facts::{Facts, Seen, Topic, objects_of};
use crate::plan::reason::hash;
use crate::plan::rules::unfence_on_proof::MayUnfence;
use crate::plan::timing::{COMMAND_LINGERS, READ_BLOCKLIST_OFTEN};

/// A `NetworkFence` adds an entry for five years, and ceph-csi by itself one for three.
const FOUR_YEARS: Duration = Duration::from_secs(4 * 365 * 24 * 3600);

/// The guard `own-port`: one that no fence on record has for any of these addresses.
fn free_port(facts: &Facts, name: &str, cidrs: &[IpNet]) -> u16 {
    let statuses = facts.snapshot.failovers.values().flat_map(|failover| &failover.status);
    let fences = statuses.flat_map(|status| status.fences.iter().chain(&status.ceded));
    let alike = fences.filter(|fence| fence.cidrs.iter().any(|cidr| cidrs.contains(cidr)));
    let taken: Vec<_> = alike.filter_map(|fence| Some(fence.monitors.as_ref()?.port)).collect();
    let first = (hash(name) as u16).max(1);
    (first..=u16::MAX).chain(1..first).find(|port| !taken.contains(port)).unwrap_or(first)
}

/// What to store for a new fence of this name.
pub fn plan(facts: &Facts, name: &str, cidrs: &[IpNet], via: &MonitorRoute) -> MonitorFence {
    MonitorFence { via: via.clone(), port: free_port(facts, name, cidrs), ..Default::default() }
}

pub fn command(fence: &Fence, route: &MonitorRoute, keys: Vec<Key>) -> Command {
    Command { subject: fence.name.clone(), route: route.clone(), keys }
}

pub fn raise(failover: &Failover, fence: &Fence, at: &MonitorFence) -> Action {
    let command = command(fence, &at.via, own_keys(fence).collect());
    Action::Block { failover: Seen::of(failover), command }
}

/// Why the last try at this command failed.
pub fn error_of<'a>(facts: &Facts<'a>, action: &Action) -> Option<&'a MonitorError> {
    facts.snapshot.commands.get(&action.key())?.error.as_ref()
}

pub fn for_the_record(entry: &Entry) -> BlocklistEntry {
    BlocklistEntry { address: entry.key.to_string(), until: MicroTime(entry.until) }
}

/// The entries where the fence's `NetworkFence` would make them, whoever has.
pub fn shared_entries<'l>(list: &'l Blocklist, fence: &Fence) -> impl Iterator<Item = &'l Entry> {
    fence.cidrs.iter().filter_map(|cidr| list.get(Key::range(*cidr)))
}

/// The guard `earlier-entry`. One that was there before keeps its expiry, and so can be told.
fn may_have_made(fence: &Fence, entry: &Entry) -> bool {
    let is_new = |earlier: &Vec<_>| !earlier.contains(&for_the_record(entry));
    !fence.via.is_empty()
        && fence.monitors.as_ref().is_none_or(|at| at.earlier.as_ref().is_some_and(is_new))
}

/// The guard `entry-needed`: whether another fence, or someone else's `NetworkFence`, counts on it.
fn is_needed(facts: &Facts, route: &MonitorRoute, cidr: IpNet, entry: &Entry) -> bool {
    let counts_on_it = |other: &Fence| {
        other.cidrs.contains(&cidr)
            && other.monitors.as_ref().is_none_or(|at| at.via.fsid == route.fsid)
            && may_have_made(other, entry)
    };
    let is_on_record = |name: &str| {
        let statuses = facts.unfinished().flat_map(|failover| &failover.status);
        statuses.flat_map(objects_of).any(|its| its == name)
    };
    facts.needed_fences().any(counts_on_it)
        || (facts.objects_naming(&[cidr], Wanted::Fenced))
            .any(|(name, object)| !object.is_being_deleted() && !is_on_record(name))
}

/// The addresses for which the fence's `NetworkFence` has made an entry that nothing else needs.
pub fn left_by_network_fence(
    facts: &Facts,
    (failover, fence): (&Failover, &Fence),
    route: &MonitorRoute,
    list: &Blocklist,
) -> Vec<IpNet> {
    let began = failover.creation_timestamp().map_or(facts.now.wall, |created| created.0);
    let is_left = |cidr: &IpNet| {
        list.get(Key::range(*cidr)).is_some_and(|entry| {
            began.checked_add(FOUR_YEARS).is_ok_and(|least| entry.until >= least)
                && may_have_made(fence, entry)
                && !is_needed(facts, route, *cidr, entry)
        })
    };
    fence.cidrs.iter().copied().filter(is_left).collect()
}

/// The fence's own entries that are in the list, unless an adopted copy of it still needs them.
pub fn own_entries_left(facts: &Facts, fence: &Fence, list: &Blocklist) -> Vec<Key> {
    let is_free = |key: &Key| facts.needed_fences().flat_map(own_keys).all(|its| its != *key);
    own_keys(fence).filter(|key| list.get(*key).is_some() && is_free(key)).collect()
}

/// Why the fence is not lifted yet, with the next command if one is needed. `None` once a blocklist
/// has been read that has none of its entries.
pub fn lift(
    facts: &Facts,
    leave: MayUnfence,
    (failover, fence): (&Failover, &Fence),
    at: &MonitorFence,
) -> Option<(Unlifted, Option<Action>)> {
    // A command to raise it may be on its way, unless the last one has been read back.
    let is_settled = at.epoch.is_some() && at.last_seen.is_none();
    let settled = facts.since(&fence.name, Topic::Lifting)
        + if is_settled { Duration::ZERO } else { COMMAND_LINGERS };
    let read = match facts.blocklist(&at.via, READ_BLOCKLIST_OFTEN) {
        Some(Ok(read)) => read,
        Some(Err(error)) => return Some((Unlifted::Monitors(error.clone()), None)),
        None => return Some((Unlifted::NotReadBack, None)),
    };
    let mut keys = own_entries_left(facts, fence, &read.list);
    let shared = left_by_network_fence(facts, (failover, fence), &at.via, &read.list);
    keys.extend(shared.into_iter().map(Key::range));
    if keys.is_empty() {
        return (read.asked < settled).then_some((Unlifted::NotReadBack, None));
    }
    let unblock =
        Action::Unblock { leave, command: command(fence, &at.via, keys), news: Vec::new() };
    let why = error_of(facts, &unblock).cloned().map_or(Unlifted::NotReadBack, Unlifted::Monitors);
    Some((why, Some(unblock)))
}
