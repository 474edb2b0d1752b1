//! Removes the entry of a fence that has been lifted, when a request to raise it lands afterwards.

use std::net::IpAddr;

use picket_api::Failover;
use picket_api::failover::{FENCED_TAINT, Fence, Phase};

use crate::plan::action::{Action, News, Plan};
use crate::plan::facts::{Facts, Topic, is_restored};
use crate::plan::fence::monitors;
use crate::plan::reason::{LATE_ENTRY, finding, names};
use crate::plan::rules::unfence_on_proof::MayUnfence;
use crate::plan::timing::READ_BLOCKLIST_OFTEN;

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
    // In `Unfencing` the failover sees to that itself.
    if failover.phase() == Phase::Unfencing || !facts.has_just_ended(failover) {
        return None;
    }
    at.earlier.as_ref()?;
    let route = facts.present_route(fence).unwrap_or(&at.via);
    let list = &facts.blocklist(route, READ_BLOCKLIST_OFTEN)?.ok()?.list;
    let mut keys = monitors::entries_left(facts, (failover, fence), route, list);
    keys.retain(|key| {
        let mut addresses = fence.cidrs.iter().map(|cidr| cidr.addr());
        addresses.any(|address| key.covers(address) && is_in_service(facts, fence, address))
    });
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
fn is_in_service(facts: &Facts, fence: &Fence, address: IpAddr) -> bool {
    let seen = facts.since(&fence.name, Topic::LateEntry(address.to_string()));
    facts.users_of(address, &fence.backend).all(|node| {
        !node.is_deleted && !node.has_taint(FENCED_TAINT) && facts.has_read_node(&node.name, seen)
    })
}
