//! Fences that a failover adds after it has begun, for a new address or another Ceph cluster.

use picket_api::failover::Finding;

use super::draft::Draft;
use crate::plan::reason::{Reason, finding, names};
use crate::plan::rules::fence_first::NotFenced;
use crate::plan::rules::only_fenced::{Classified, NotMovable};
use crate::plan::rules::right_addresses::{self, Target, Unfenceable};
use crate::plan::timing::PODS_TO_WAIT;

/// Adds to the status what the fence lacks, or says why that cannot be done.
pub fn catch_up(draft: &mut Draft, why: NotFenced) {
    match why {
        NotFenced::NotYet => {}
        NotFenced::Unfenceable(why) => wait_until_fenceable(draft, &why),
        NotFenced::Changed { targets, boot } => {
            for target in targets {
                let addresses = names(target.cidrs.iter().map(|cidr| cidr.addr()));
                let message = format!("Ceph now sees the node as {addresses}; fencing that too");
                if !add_fence(draft, target, finding("NewAddress", message)) {
                    return;
                }
            }
            draft.add_boots(boot);
        }
    }
}

pub fn wait_until_fenceable(draft: &mut Draft, why: &Unfenceable) {
    if matches!(why, Unfenceable::ReportOutOfDate(_)) {
        draft.facts.ask_for_a_new_report(draft.node_name());
    }
    draft.wait(why.finding(), true);
}

/// Returns whether there was room for it.
fn add_fence(draft: &mut Draft, target: Target, why: Finding) -> bool {
    let has_room = draft.has_room(target.size());
    if has_room {
        draft.record(why);
        draft.plan_fence(target);
    } else {
        draft.wait(Unfenceable::TooManyFences(target.backend.to_owned()).finding(), true);
    }
    has_room
}

/// A fence that fails must not hold back the pods of a cluster that can be fenced by now.
pub fn try_other_clusters(draft: &mut Draft) {
    if draft.is_in_trouble()
        && (draft.node().is_some() || !draft.status.machine_replaced)
        && let Some(pods) = draft.facts.pods(draft.node_name(), PODS_TO_WAIT)
    {
        fence_new_backends(draft, &draft.classify(pods));
    }
}

/// A pod that stays for want of a CephBackend can move once there is one. Returns whether there is.
pub fn fence_new_backends(draft: &mut Draft, pods: &[Classified]) -> bool {
    let is_wanted = pods.iter().any(|it| matches!(it.stays, Some(NotMovable::UnfencedCluster(..))));
    let facts = draft.facts;
    let node = facts.node(draft.node_name()).filter(|_| is_wanted && !draft.status.node_returned);
    let targets = node.and_then(|node| right_addresses::targets(facts, node).ok());
    let mut new = targets.map(|targets| targets.each).unwrap_or_default();
    let known = draft.status.fences.iter().chain(&draft.status.ceded);
    let known: Vec<_> = known.filter_map(|fence| facts.backend_for(fence)).collect();
    new.retain(|target| known.iter().all(|backend| backend.name != target.backend));
    let mut is_any = false;
    if right_addresses::once_all_have_reported(facts, &new).is_ok() {
        for target in new {
            let message = format!("fencing {} on {} too", names(&target.cidrs), target.backend);
            is_any |= add_fence(draft, target, finding("NewBackend", message));
        }
    }
    is_any
}
