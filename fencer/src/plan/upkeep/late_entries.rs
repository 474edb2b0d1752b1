//! Removes the entry of a fence that has been lifted, when a request to raise it lands afterwards.

use ipnet::IpNet;
use picket_api::Failover;
use picket_api::failover::{FENCED_TAINT, Fence, Phase};

use crate::monitors::Key;
use crate::plan::action::{Action, News, Plan};
use crate::plan::facts::{Facts, Topic, is_restored};
use crate::plan::fence::monitors;
use crate::plan::reason::{LATE_ENTRY, finding, names};
use crate::plan::rules::unfence_on_proof::MayUnfence;
use crate::plan::timing::{LATE_ENTRIES_FOR, READ_BLOCKLIST_OFTEN, READ_BLOCKLIST_SELDOM};

/// The guard `late-entry`.
pub fn remove_all(facts: &Facts, plan: &mut Plan) {
    for failover in facts.snapshot.failovers.values().filter(|it| !is_restored(it)) {
        let statuses = failover.status.iter();
        let fences = statuses.flat_map(|status| status.fences.iter().chain(&status.ceded));
        plan.actions.extend(fences.filter_map(|fence| removal(facts, failover, fence)));
    }
}

fn removal(facts: &Facts, failover: &Failover, fence: &Fence) -> Option<Action> {
    let (at, leave) = (fence.monitors.as_ref()?, MayUnfence::lifted(failover, fence)?);
    let last_step = failover.status.as_ref()?.timeline.last()?.time.0;
    let is_recent = failover.phase() == Phase::Unfencing
        || last_step.checked_add(LATE_ENTRIES_FOR).is_ok_and(|end| facts.now.wall < end);
    let route = facts.present_route(fence).or(is_recent.then_some(&at.via))?;
    let period = if is_recent { READ_BLOCKLIST_OFTEN } else { READ_BLOCKLIST_SELDOM };
    let list = &facts.blocklist(route, period)?.ok()?.list;

    let mut keys = monitors::own_entries_left(facts, fence, list);
    if is_recent {
        let shared = monitors::left_by_network_fence(facts, (failover, fence), route, list);
        keys.extend(
            shared.into_iter().filter(|it| is_in_service(facts, fence, *it)).map(Key::range),
        );
    }
    if keys.is_empty() {
        return None;
    }
    let message = format!(
        "a request to fence reached Ceph after the unfence, and {} has been removed again. Pods that used Ceph at that address meanwhile may need a restart",
        names(&keys)
    );
    let news = vec![News::about(failover, true, finding(LATE_ENTRY, message))];
    Some(Action::Unblock { leave, command: monitors::command(fence, route, keys), news })
}

/// The entry could also be that of a new failover which our caches do not show yet. That one would
/// have tainted the node at this address, so the Node is read past the cache.
fn is_in_service(facts: &Facts, fence: &Fence, cidr: IpNet) -> bool {
    let seen = facts.since(&fence.name, Topic::LateEntry(cidr.to_string()));
    let mut users = facts.users_of(cidr.addr(), &fence.backend).peekable();
    users.peek().is_some()
        && users.all(|node| {
            !node.is_deleted
                && !node.has_taint(FENCED_TAINT)
                && facts.has_read_node(&node.name, seen)
        })
}
