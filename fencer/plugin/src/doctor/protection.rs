//! Checks of what would become of the pods with Ceph volumes, and of the keys that decide it.

use picket_fencer::plan::count;

use super::facts::ALL_PODS;
use super::nodes::by_finding;
use super::{Facts, Judgement, or_ok, problem, split_fix, warning};

/// Someone has asked for these.
const CHOSEN: [&str; 3] = ["OptedOut", "Observe", "Paused"];
const MOST_UNKNOWN_KEYS: usize = 10;

pub fn pods(facts: &Facts) -> Judgement {
    const FIX: &str = "see `kubectl picket what-if NODE`";
    facts.need(ALL_PODS)?;
    facts.inventory.lack().map_or(Ok(()), Err)?;
    let idle = facts.outlooks.iter().filter(|it| it.failover.is_none());
    let all: Vec<_> = idle.flat_map(|it| it.protection.iter().map(move |pod| (it, pod))).collect();
    let named = all.iter().filter_map(|(outlook, pod)| {
        let fate = if outlook.is_down { "is down with" } else { "would not come back from" };
        Some((
            format!("{}/{} {fate} {}", pod.namespace, pod.name, outlook.node),
            pod.why.as_ref()?,
            outlook.is_down,
        ))
    });
    let (chosen, faults): (Vec<_>, Vec<_>) =
        named.partition(|(_, why, is_down)| CHOSEN.contains(&&*why.reason) && !is_down);
    let mut remarks = by_finding(faults.iter().map(|it| (&it.0, it.1)), FIX, problem);
    remarks.extend(by_finding(chosen.iter().map(|it| (&it.0, it.1)), FIX, warning));
    or_ok(
        remarks,
        format!("{} on Ceph would come back if a node died now", count(all.len(), "pod")),
    )
}

pub fn keys(facts: &Facts) -> Judgement {
    facts.need("nodes")?;
    facts.need(ALL_PODS)?;
    let unknown = facts.outlooks.iter().flat_map(|it| &it.unknown_keys).take(MOST_UNKNOWN_KEYS);
    let remarks =
        unknown.map(|it| split_fix(it, "correct it")).map(|(what, fix)| warning(what, fix));
    or_ok(remarks, "Picket knows every picket.dev/ label and annotation on Nodes and pods")
}
