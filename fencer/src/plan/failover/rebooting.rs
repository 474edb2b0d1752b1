//! `UnmountThenReboot`: goes from an order to unmount that has not helped to an order to reboot.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use picket_api::failover::Reboot;
use picket_api::node_health::CleanupAction;

use super::draft::Draft;
use crate::plan::action::Action;
use crate::plan::facts::Topic;
use crate::plan::reason::{Reason, finding};
use crate::plan::rules::one_reboot::{self, Step};
use crate::snapshot::{Node, Pod};

fn ordered(draft: &Draft) -> Option<CleanupAction> {
    draft.status.cleanup.as_ref().map(|ordered| ordered.action)
}

/// Returns whether the node is to reboot now.
pub fn advance(draft: &mut Draft, node: &Node, pods: &[Pod], after: Duration) -> bool {
    let (facts, failover) = (draft.facts, draft.failover);
    if ordered(draft) != Some(CleanupAction::Unmount) {
        return ordered(draft).is_some();
    }
    // An agent that cannot unmount cannot reboot either, and the pods would leave for nothing.
    if facts.snapshot.agents.is_unprivileged_on(&node.name) {
        give_up_turn(draft);
        return false;
    }
    let has_turn = draft.status.reboot.is_some();
    if !facts.has_lasted(&node.name, Topic::Unmounting, after) && !has_turn {
        return false;
    }
    if let Err(hold) = one_reboot::is_its_turn(facts, failover, node) {
        give_up_turn(draft);
        draft.wait(hold.finding(), true);
        return false;
    }
    if !has_turn {
        draft.status.reboot = Some(Reboot { since: Time(facts.now.wall), done: false });
        let message = format!(
            "unmounting has failed for {after:?}; evicting the node's pods, in order to reboot it"
        );
        draft.record_warning(finding("UnmountFailed", message));
    }
    match one_reboot::next_step(facts, failover, node, pods) {
        Step::Reboot => return true,
        Step::Evict(drain) => {
            draft.actions.push(Action::DrainPods { drain, node: node.name.clone() })
        }
        Step::Wait => {}
    }
    draft.wait(
        finding("Draining", "the node's pods are being evicted, before it is rebooted"),
        true,
    );
    false
}

/// For a node that is away, or needs no reboot any more. One that has its order may be rebooting.
pub fn give_up_turn(draft: &mut Draft) {
    let is_ordered = ordered(draft) == Some(CleanupAction::Reboot);
    draft.status.reboot.take_if(|reboot| !reboot.done && !is_ordered);
}
