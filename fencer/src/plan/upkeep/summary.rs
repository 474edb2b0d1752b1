//! Writes what `kubectl get` shows of each node, with the time at which that was last confirmed.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use picket_api::NodeHealth;
use picket_api::checks::Area;
use picket_api::node_health::Summary;

use crate::plan::action::{Action, Plan};
use crate::plan::facts::Facts;
use crate::plan::timing::{CONFIRM_EVERY, TURN_OF_NODE};
use crate::snapshot::Node;

/// The stored time, or the present if that is older than `period`. One that lies so far ahead is
/// from a clock that has been set back since.
pub fn checked_at(facts: &Facts, stored: Option<&Time>, period: Duration) -> Time {
    let is_recent = |it: &&Time| facts.now.wall.duration_since(it.0).unsigned_abs() < period;
    stored.filter(is_recent).cloned().unwrap_or(Time(facts.now.wall))
}

/// With no count, the stored one stands.
pub fn publish(
    facts: &Facts,
    plan: &mut Plan,
    node: &Node,
    health: &NodeHealth,
    unprotected_pods: Option<usize>,
) {
    let stored = health.status.as_ref().and_then(|status| status.summary.as_ref());
    // The Node's conditions are the agent's, unless it is gone.
    let reason = |area: Area| {
        let found = node.own_conditions.iter().find(|it| it.type_.ends_with(area.condition()));
        found.and_then(|it| it.reason.clone()).unwrap_or_else(|| "NotChecked".to_owned())
    };
    let period = CONFIRM_EVERY.max(TURN_OF_NODE * facts.snapshot.nodes.values().len() as u32);
    let summary = Summary {
        checked_at: checked_at(facts, stored.map(|it| &it.checked_at), period),
        network: reason(Area::Network),
        storage_path: reason(Area::StoragePath),
        mounts: reason(Area::Mounts),
        unprotected_pods: unprotected_pods.or(stored.map(|it| it.unprotected_pods)).unwrap_or(0),
    };
    if stored != Some(&summary) {
        let summary = Summary { checked_at: Time(facts.now.wall), ..summary };
        plan.act(Action::SetHealthSummary { node: node.name.clone(), summary });
    }
}
