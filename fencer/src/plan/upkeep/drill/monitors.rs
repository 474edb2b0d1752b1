//! The drill at the monitors: an entry is added, read back, removed, and read back again.

use std::time::Duration;

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use picket_api::ceph_backend::MonitorDrill;

use super::{Outcome, addresses_for, is_busy, is_due};
use crate::monitors::{Command, both_keys};
use crate::plan::action::{Action, Plan};
use crate::plan::facts::{Backend, Facts, Topic};
use crate::plan::timing::{READ_BLOCKLIST_SELDOM, RETRY_DRILL};

/// `None` if the backend has no key.
pub fn advance(
    facts: &Facts,
    plan: &mut Plan,
    backend: &Backend,
    every: Duration,
    last: &mut Option<MonitorDrill>,
) -> Option<Outcome> {
    let route = backend.key.as_ref()?;
    let generation = backend.object.metadata.generation.unwrap_or_default();
    let current = last.clone().filter(|last| last.generation == generation);
    // A repeat that is going well does not take back the last result.
    let so_far = current.as_ref().map_or(Outcome::Running, |it| Outcome::Passed(it.cidr.clone()));
    // The first address is that of the drill through csi-addons.
    let Some(network) = addresses_for(facts, backend).nth(1).map(IpNet::from) else {
        return Some(Outcome::NoFreeAddress);
    };
    if !is_due(facts, current.as_ref().map(|last| &last.passed_at), every) {
        return Some(so_far);
    }
    let began = facts.since(&backend.name, Topic::DrillDue(generation));
    let list = match facts.blocklist(route, READ_BLOCKLIST_SELDOM) {
        Some(Ok(read)) if route.fsid.is_some() => &read.list,
        Some(Err(_)) => return Some(Outcome::BlocklistUnreadable),
        Some(Ok(_)) | None => return Some(so_far),
    };

    // Beside csi-addons every fence has both keys.
    let keys =
        both_keys(network)[..if facts.snapshot.fences.is_unserved() { 1 } else { 2 }].to_vec();
    let is_listed = keys.iter().any(|key| list.get(*key).is_some());
    let command = Command { subject: backend.name.clone(), route: route.clone(), keys };
    let (add, remove) = (Action::BlockDrill(command.clone()), Action::UnblockDrill(command));
    let result_of = |action: &Action| {
        facts.snapshot.commands.get(&action.key()).filter(|result| result.received >= began)
    };
    let done_at = |action| result_of(action).filter(|it| it.error.is_none()).map(|it| it.received);
    if !is_listed && done_at(&add).is_some_and(|added| done_at(&remove) >= Some(added)) {
        let (cidr, passed_at) = (network.to_string(), Time(facts.now.wall));
        *last = Some(MonitorDrill { passed_at, generation, cidr: cidr.clone() });
        return Some(Outcome::Passed(cidr));
    }
    // A user may be allowed one of the keys and not the other.
    let is_added = result_of(&add).is_none_or(|it| it.error.is_none());
    let next = if is_listed && is_added { remove } else { add };
    let result = result_of(&next);
    if result.is_none_or(|it| facts.reached(it.received + RETRY_DRILL)) && !is_busy(facts) {
        plan.act(next);
    }
    Some(result.and_then(|it| it.error.clone()).map_or(so_far, Outcome::Monitors))
}
