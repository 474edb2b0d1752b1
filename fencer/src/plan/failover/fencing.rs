//! `Fencing`: the node is tainted and the fences are raised. No pod is touched.

use picket_api::failover::{FenceState, Phase};

use super::step::Step;
use super::{PODS_TO_ACT, requests};
use crate::plan::blocklist::{self, ConfirmedFence};
use crate::plan::pass::Topic;
use crate::plan::reason::{Reason, finding, names};
use crate::plan::{proof, verdict};

pub fn advance(step: &mut Step) {
    let life = verdict::sure_sign_of_life(step.cluster, step.failover);
    if let Some((life, node)) = life.zip(step.node()) {
        // A list from before the sign of life may lack a deletion, and so a new owner elsewhere.
        let is_fresh = step.pass.has_listed_since(&node.name, Topic::CalledOff);
        let Some(pods) = step.pods(PODS_TO_ACT).filter(|_| is_fresh) else { return };
        let identity = step.cluster.identify(step.failover, node);
        if let Some(grounds) = proof::nothing_moved(&life, identity, &step.status, node, pods) {
            // A pod that was bound just before the taint may have lost its mounts too.
            step.record_pods(&step.assess(pods));
            step.status.called_off = true;
            return step.unfence(grounds);
        }
    }
    if hold(step).is_some() {
        let addresses = names(step.status.fences.iter().flat_map(|fence| &fence.cidrs));
        step.enter(
            Phase::Evacuating,
            finding("FenceConfirmed", format!("Ceph has blocklisted {addresses}")),
        );
    }
}

/// Keeps the taint and the fences standing, in this phase and the two after it.
pub fn hold(step: &mut Step) -> Option<ConfirmedFence> {
    step.correct_secrets();
    // Without the taint, a removed pod's replacement could be scheduled straight back.
    let tainted = step.node().is_none_or(|node| step.set_tainted(node, true));
    requests::delete_retired(step);
    match blocklist::raise(step.cluster.snapshot, step.failover, &mut step.actions) {
        Err(unconfirmed) => {
            step.wait(unconfirmed.finding(), unconfirmed.is_trouble());
            requests::send_when_clear(step);
            None
        }
        Ok(confirmed) => {
            step.status.fences.iter_mut().for_each(|fence| fence.state = FenceState::Confirmed);
            tainted.then_some(confirmed)
        }
    }
}
