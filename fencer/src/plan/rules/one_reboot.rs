//! A node that has returned may run Ceph and the control plane again, and other pods too. So when
//! unmounting has failed, only one node is rebooted at a time, and its pods are evicted first.
//!
//! A failover stores its turn, and only then looks for others'. Of two that have taken one at the
//! same moment, each then sees the other.

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{Phase, Reboot};
use picket_api::node_health::CleanupAction;

use super::fresh_evidence::is_in_touch;
use crate::plan::facts::{Coverage, Facts, Seen, Topic};
use crate::plan::timing::LONGEST_DRAIN;
use crate::snapshot::{Node, Pod};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum Hold {
    #[error(
        "unmounting has failed, and the node is to be rebooted once {0} is back from its own reboot"
    )]
    OtherReboot(String),
    #[error(
        "unmounting has failed, but a reboot could cost etcd its majority while {0} is not Ready"
    )]
    ControlPlaneDown(String),
}

/// This failover may evict these pods, so that its node can be rebooted.
#[derive(Clone, Debug, PartialEq)]
pub struct Drain {
    failover: Seen,
    pods: Vec<Pod>,
}

impl Drain {
    pub fn failover(&self) -> &Seen {
        &self.failover
    }

    pub fn pods(&self) -> &[Pod] {
        &self.pods
    }
}

pub enum Step {
    Evict(Drain),
    Wait,
    Reboot,
}

fn turn_of(failover: &Failover) -> Option<&Reboot> {
    let status = failover.status.as_ref().filter(|it| it.phase == Phase::Quarantined)?;
    status.reboot.as_ref().filter(|reboot| !reboot.done)
}

/// The guard `one-reboot`.
fn others_with_turn<'a>(facts: &Facts<'a>, failover: &Failover) -> Vec<&'a Failover> {
    let others = facts.unfinished().filter(|it| it.metadata.name != failover.metadata.name);
    others.filter(|it| turn_of(it).is_some()).collect()
}

/// One that has only just taken its turn yields to one that is earlier by name.
fn ahead_of<'a>(facts: &Facts<'a>, failover: &Failover) -> Option<&'a Failover> {
    let is_ahead = |other: &&Failover| {
        let ordered = other.status.as_ref().and_then(|status| status.cleanup.as_ref());
        turn_of(failover).is_none()
            || other.name_any() < failover.name_any()
            || ordered.is_some_and(|it| it.action == CleanupAction::Reboot)
    };
    others_with_turn(facts, failover).into_iter().find(is_ahead)
}

pub fn is_its_turn(facts: &Facts, failover: &Failover, node: &Node) -> Result<(), Hold> {
    if let Some(other) = ahead_of(facts, failover) {
        return Err(Hold::OtherReboot(other.spec.node_name.clone()));
    }
    let runs_control_plane = |node: &Node| node.labels.contains_key(CONTROL_PLANE);
    let mut peers = facts.snapshot.nodes.values().filter(|it| runs_control_plane(it));
    let down =
        peers.find(|it| it.name != node.name && (it.ready != Some(true) || facts.is_doubted(it)));
    match down.filter(|_| runs_control_plane(node)) {
        Some(down) => Err(Hold::ControlPlaneDown(down.name.clone())),
        None => Ok(()),
    }
}

/// For a failover whose turn is stored.
pub fn next_step(facts: &Facts, failover: &Failover, node: &Node, pods: &[Pod]) -> Step {
    let is_alone = others_with_turn(facts, failover).is_empty();
    let Some(turn) = turn_of(failover).filter(|_| is_alone) else { return Step::Wait };
    let (fenced, policy) = (Coverage::of_fences(failover.fences()), facts.selecting(node));
    // A reboot only restarts a pod with no controller, while an eviction would lose it. One with a
    // fenced volume is what hangs, and one that has come back in spite of the taint would again.
    let is_to_leave = |pod: &&Pod| {
        pod.controller.as_ref().is_some_and(|kind| kind != "DaemonSet")
            && !facts.uses(pod, &fenced)
            && pod.created <= Some(turn.since.0)
            && !pod.has_opted_out
            && !policy.is_some_and(|policy| policy.excludes(pod))
    };
    let (ending, running): (Vec<_>, Vec<_>) =
        pods.iter().filter(is_to_leave).cloned().partition(|pod| pod.terminating);
    if !running.is_empty() {
        let drain = Drain { failover: Seen::of(failover), pods: running };
        return if is_in_touch(facts, node) { Step::Evict(drain) } else { Step::Wait };
    }
    let is_drained =
        ending.is_empty() || facts.has_lasted(&node.name, Topic::Drained, LONGEST_DRAIN);
    if is_drained { Step::Reboot } else { Step::Wait }
}
