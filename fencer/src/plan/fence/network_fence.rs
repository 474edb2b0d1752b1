//! Fencing through csi-addons. Ceph's blocklist counts no references, and csi-addons replays every
//! object when it restarts, so two objects for one address can undo each other.

use ipnet::IpNet;
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{Fence, FenceState, Phase};

use super::Unlifted;
use crate::network_fence::{NetworkFence, NetworkFenceSpec, Progress, Record, Wanted};
use crate::plan::action::Action;
use crate::plan::facts::{Facts, Seen, Standing, share_blocklist};
use crate::plan::rules::unfence_on_proof::MayUnfence;

fn object_for(failover: &Failover, fence: &Fence, wanted: Wanted) -> Box<NetworkFence> {
    let machine =
        failover.status.as_ref().and_then(|status| status.machine.clone()).unwrap_or_default();
    let record =
        Record { node_name: failover.spec.node_name.clone(), machine, fence: fence.clone() };
    Box::new(NetworkFence::from_record(&record, wanted))
}

/// A creation has no precondition. If it lands late, it had better fence than unfence.
fn create(failover: &Failover, fence: &Fence) -> Action {
    let fence = object_for(failover, fence, Wanted::Fenced);
    Action::CreateFence { failover: Seen::of(failover), fence }
}

/// Deleting an object changes nothing in Ceph. `None` if that is under way.
pub fn delete(failover: &Failover, object: &NetworkFence) -> Option<Action> {
    let (failover, fence) = (Seen::of(failover), Seen::of(object));
    (!object.is_being_deleted()).then_some(Action::DeleteFence { failover, fence })
}

/// Whether the fence has to do with no `NetworkFence`.
fn is_absent(facts: &Facts, fence: &Fence) -> bool {
    fence.monitors.is_some() && (fence.via.is_empty() || facts.snapshot.fences.is_unserved())
}

/// The next request that makes the fence stand, if one is needed.
pub fn raise(facts: &Facts, failover: &Failover, fence: &Fence) -> Option<Action> {
    match facts.standing(fence) {
        _ if is_absent(facts, fence) => None,
        Standing::Missing => Some(create(failover, fence)),
        // Flipping it back would leave the old success in its status, so it is replaced.
        Standing::Disturbed(object) => delete(failover, object),
        Standing::Intact(_) => None,
    }
}

/// Why the fence is not lifted yet, with the next request if one is needed. `None` once csi-addons
/// has confirmed the unfence.
pub fn lift(
    facts: &Facts,
    failover: &Failover,
    leave: MayUnfence,
    fence: &Fence,
) -> Option<(Unlifted, Option<Action>)> {
    let name = fence.name.clone();
    let object = facts.snapshot.fences.get(&name);
    if let Some(object) = object {
        let intact = object.spec == NetworkFenceSpec::of(fence, object.spec.fence_state);
        match (object.spec.fence_state, object.progress()) {
            (Wanted::Unfenced, Progress::Done) if intact => return None,
            _ if object.is_being_deleted() || !intact => {
                return Some((Unlifted::FenceDisturbed(name), delete(failover, object)));
            }
            (Wanted::Unfenced, Progress::Failed(error)) => {
                return Some((Unlifted::UnfenceFailed(name, error.to_owned()), None));
            }
            (Wanted::Unfenced, _) => return Some((Unlifted::UnfenceUnanswered(name), None)),
            (Wanted::Fenced, _) => {}
        }
    }
    let request = match (object, still_needed_by(facts, &fence.cidrs)) {
        (None, Some(_)) if fence.state == FenceState::Repeating => return None,
        (None, None) if fence.state == FenceState::Repeating => {
            Action::CreateUnfence { leave, fence: object_for(failover, fence, Wanted::Unfenced) }
        }
        (None, _) => create(failover, fence),
        (Some(_), Some(other)) => return Some((Unlifted::AddressStillFenced(other), None)),
        (Some(object), None) => match could_overtake(facts, fence) {
            Some(earlier) => return Some((Unlifted::UnfenceUnanswered(earlier.to_owned()), None)),
            None => Action::Unfence { leave, fence: Seen::of(object) },
        },
    };
    Some((Unlifted::UnfenceUnanswered(name), Some(request)))
}

/// An earlier object of ours, for which csi-addons may still be working on the request to fence. That
/// could land after this unfence, and once the object is deleted nothing would undo it.
fn could_overtake<'a>(facts: &Facts<'a>, fence: &Fence) -> Option<&'a str> {
    let mut others = facts.objects_naming(&fence.cidrs, Wanted::Unfenced);
    let (name, _) = others.find(|(_, object)| {
        object.progress() == Progress::Unanswered
            && object.record().is_some_and(|record| share_blocklist(&record.fence, fence))
    })?;
    Some(name)
}

/// Another failover counts from the moment that it has recorded the address. A fence at the
/// monitors does not count, as it has a second entry that no `NetworkFence` lifts.
fn still_needed_by(facts: &Facts, cidrs: &[IpNet]) -> Option<String> {
    let overlaps = |fence: &Fence| {
        fence.monitors.is_none() && fence.cidrs.iter().any(|cidr| cidrs.contains(cidr))
    };
    let needs_it = |it: &&Failover| it.phase().needs_fence() && it.fences().iter().any(overlaps);
    if let Some(other) = facts.unfinished().find(needs_it) {
        return Some(format!("Failover {}", other.name_any()));
    }
    let is_dispensable = |name: &str| {
        let mut dispensable = facts.unfinished().flat_map(|it| &it.status).flat_map(|status| {
            let is_lifted = status.phase == Phase::Unfencing;
            let fences = status.fences.iter().filter(move |it| is_lifted || it.monitors.is_some());
            fences.chain(&status.ceded)
        });
        dispensable.any(|fence| fence.name == name)
    };
    let (name, _) = facts.objects_naming(cidrs, Wanted::Fenced).find(|it| !is_dispensable(it.0))?;
    Some(format!("NetworkFence {name}"))
}
