//! Fences that a failover adds after it has begun, for a new address or another Ceph cluster.

use picket_api::failover::{FenceState, Finding};

use super::draft::Draft;
use crate::plan::facts::Coverage;
use crate::plan::reason::{Reason, finding, names};
use crate::plan::rules::fence_first::NotFenced;
use crate::plan::rules::only_fenced::{Classified, NotMovable, Releasable};
use crate::plan::rules::right_addresses::{self, Target, Unfenceable};
use crate::plan::timing::PODS_TO_WAIT;
use crate::snapshot::Pod;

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
        fence_new_backends(draft, pods, &draft.classify(pods));
    }
}

/// A pod that stays for want of a CephBackend can move once there is one, and so can a volume whose
/// pod has gone already. Returns whether there is one.
pub fn fence_new_backends(draft: &mut Draft, pods: &[Pod], classified: &[Classified]) -> bool {
    let facts = draft.facts;
    let Some(node) = facts.node(draft.node_name()).filter(|_| !draft.status.node_returned) else {
        return false;
    };
    let known = draft.status.fences.iter().chain(&draft.status.ceded);
    let known: Vec<_> = known.filter_map(|fence| facts.backend_for(fence)).collect();
    let is_new = |name: &str| known.iter().all(|backend| backend.name != name);
    if !facts.backends_of(node).any(|backend| is_new(&backend.name)) {
        return false;
    }
    let mut new = right_addresses::targets(facts, node).map(|it| it.each).unwrap_or_default();
    new.retain(|target| is_new(target.backend));
    let has_none = draft.status.fences.iter().all(|it| it.state != FenceState::Confirmed);
    let is_wanted = classified.iter().any(|it| match it.stays {
        // With no Ceph volume, it moves behind a fence on any cluster.
        None => !it.is_cut_off && has_none,
        Some(ref why) => matches!(why, NotMovable::UnfencedCluster(..)),
    });
    let frees_a_volume = |target: &Target| {
        let (own, added) = (draft.coverage(), Coverage::of(target.covers));
        let kept = |coverage| Releasable::new(facts, pods, coverage).to_keep(node);
        // What the present fences free goes first.
        kept(&own).is_none() && kept(&added).is_some()
    };
    new.retain(|target| is_wanted || frees_a_volume(target));
    let mut is_any = false;
    if right_addresses::once_all_have_reported(facts, &new).is_ok() {
        for target in new {
            let message = format!("fencing {} on {} too", names(&target.cidrs), target.backend);
            is_any |= add_fence(draft, target, finding("NewBackend", message));
        }
    }
    is_any
}
