//! Has a fence follow its `CephBackend` when that gains or loses a way to fence. Where the backend
//! has gone, or offers nothing better, the fence goes on as it was recorded.

use picket_api::failover::{Fence, FenceState, MonitorFence};

use super::draft::Draft;
use crate::monitors::{Key, MonitorError};
use crate::plan::facts::for_the_record;
use crate::plan::fence::monitors;
use crate::plan::reason::finding;
use crate::plan::timing::READ_BLOCKLIST_OFTEN;

const WAY_CHANGED: &str = "WayChanged";

/// Takes up a key that works, and the monitors' present addresses.
pub fn follow_backends(draft: &mut Draft) {
    let (facts, failover, status) = (draft.facts, draft.failover, &mut draft.status);
    let mut changed = None;
    let open = |it: &&mut Fence| matches!(it.state, FenceState::Planned | FenceState::Confirmed);
    for fence in status.fences.iter_mut().chain(&mut status.ceded).filter(open) {
        let Some(route) = facts.present_route(fence) else { continue };
        if let Some(at) = &mut fence.monitors {
            at.via.clone_from(route);
        } else if let Some(Ok(read)) = facts.blocklist(route, READ_BLOCKLIST_OFTEN) {
            let mut at = MonitorFence { via: route.clone(), ..Default::default() };
            // Its NetworkFence may have added the ranges by now, so those are the fence's to lift.
            let plain =
                fence.cidrs.iter().filter_map(|cidr| read.list.get(Key::Address(cidr.addr())));
            // If the fence began with a key, its last command may have landed after all.
            let is_ours = |it| facts.is_pickets(it) || facts.looks_sent_by(failover, it);
            let (ours, earlier): (Vec<_>, Vec<_>) = plain.partition(|it| is_ours(*it));
            at.second_key = !ours.is_empty();
            let earlier = earlier.into_iter().map(for_the_record);
            at.earlier = (!status.unsent.contains(&fence.name)).then(|| earlier.collect());
            // A request that lands late is seen from now on.
            (fence.monitors, fence.unanswered) = (Some(at), false);
            changed = Some(fence.backend.clone());
        }
        let through = facts.backend_for(fence).and_then(|backend| backend.route.as_ref().ok());
        if let Some(via) = through.filter(|_| fence.via.is_empty()) {
            fence.via.clone_from(via);
        }
    }
    if let Some(backend) = changed {
        let message = format!("CephBackend {backend} has a key now; going on at its monitors");
        draft.record(finding(WAY_CHANGED, message));
    }
}

/// Goes on through csi-addons where the key no longer works, if no command can have added an entry
/// for the plain address. That would stay, as only the key can lift it.
pub fn fall_back(draft: &mut Draft) {
    let (facts, failover) = (draft.facts, draft.failover);
    for (index, fence) in failover.fences().iter().enumerate() {
        let at = draft.status.fences[index].monitors.as_ref().filter(|at| at.epoch.is_none());
        let (Some(at), Some(backend)) = (at, facts.backend_for(fence)) else { continue };
        let via = backend.route.as_ref().ok().filter(|_| backend.monitor_route.is_none());
        let Some(via) = via.filter(|_| fence.monitors.is_some()) else { continue };
        let is_unsent = !draft.was_sent(fence);
        let block = monitors::raise(failover, fence, at);
        if is_unsent
            || matches!(monitors::error_of(facts, &block), Some(MonitorError::CannotAdd(..)))
        {
            draft.preparations.retain(|it| it.key() != block.key());
            let has_object = at.earlier.is_some();
            let stored = &mut draft.status.fences[index];
            (stored.monitors, stored.via) = (None, via.clone());
            if has_object {
                draft.send_again(index);
            }
            let message = format!(
                "CephBackend {} has no key that works; going on through csi-addons",
                backend.name
            );
            draft.record(finding(WAY_CHANGED, message));
        }
    }
}
