//! Keeps new pods off a node: by a taint and, for a pod that tolerates every taint, by leaving the
//! Node no room for pods for a moment.
//!
//! A kubelet that starts while its Node has no room could refuse all its pods, static ones too. So
//! that is done only to a host that is silent, and undone as soon as it answers.

use k8s_openapi::api::core::v1::Taint;

use crate::plan::action::Action;
use crate::plan::facts::{Facts, Seen, Topic};
use crate::plan::timing::SCHEDULING_BLOCKED_FOR;
use crate::snapshot::Node;

/// The write that makes a `NoSchedule` taint be there or not, unless it is so already. It names the
/// failover that it is for, so that one which has ended since does not put its taint back.
pub fn taint(failover: Option<Seen>, node: &Node, key: &str, wanted: bool) -> Option<Action> {
    (node.has_taint(key) != wanted).then(|| {
        let mut taints: Vec<_> =
            node.taints.iter().filter(|taint| taint.key != key).cloned().collect();
        taints.extend(wanted.then(|| Taint {
            key: key.into(),
            effect: "NoSchedule".into(),
            ..Default::default()
        }));
        Action::SetTaints {
            failover,
            node: node.name.clone(),
            resource_version: node.resource_version.clone(),
            taints,
        }
    })
}

/// A witness that was lost with the node still says that it is alive.
fn answers(facts: &Facts, node: &Node) -> bool {
    facts.vouching_for(node).any(|witness| !facts.is_doubted(witness))
}

/// The write to wait for, if any.
pub fn block(facts: &Facts, node: &Node) -> Option<Action> {
    let (name, resource_version) = (node.name.clone(), node.resource_version.clone());
    let block = Action::CloseNode { node: name, resource_version };
    // A webhook may refuse it, and it only saves time.
    let is_done = node.is_closed
        || answers(facts, node)
        || facts.snapshot.failures.contains_key(&block.key());
    (!is_done).then_some(block)
}

pub fn unblock(facts: &Facts, node: &Node) -> Option<Action> {
    node.is_closed.then_some(())?;
    let is_due = facts.has_lasted(&node.name, Topic::SchedulingBlocked, SCHEDULING_BLOCKED_FOR)
        || answers(facts, node);
    // A running kubelet sees to that itself, and then it may not be us who blocked it.
    let lease = facts.snapshot.leases.get(&node.name);
    let is_running = facts.failover_of(&node.name).is_none()
        && lease.is_some_and(|lease| {
            !facts.reached(lease.unchanged_since + facts.renewal(&node.name).overdue())
        });
    let pods = node.pod_capacity.clone().filter(|pods| is_due && !is_running && pods != "0")?;
    let resource_version = node.resource_version.clone();
    Some(Action::ReopenNode { node: node.name.clone(), resource_version, pods })
}
