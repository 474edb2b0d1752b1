//! One planning pass.

use std::collections::BTreeSet;

use super::action::{Action, Plan};
use super::facts::{Facts, Timers, deleted_nodes};
use super::failover;
use super::upkeep::{self, Shortcuts};
use crate::snapshot::Snapshot;
use crate::time::Now;

/// What one pass hands to the next. Losing all of it only delays a decision.
#[derive(Default)]
pub struct Memory {
    timers: Timers,
    shortcuts: Shortcuts,
}

pub fn plan(snapshot: &Snapshot, memory: &mut Memory, now: Now) -> Plan {
    let deleted = deleted_nodes(snapshot);
    let facts = Facts::new(snapshot, &deleted, std::mem::take(&mut memory.timers), now);
    let mut plan = Plan::default();
    let needs = failover::advance_all(&facts, &mut plan);
    upkeep::run(&facts, &mut memory.shortcuts, needs, &mut plan);
    plan.read(&facts);
    (memory.timers, plan.wake) = facts.finish();

    // These are all that several failovers can ask for in one pass.
    let is_shared = |action: &Action| {
        action.is_read()
            || matches!(action, Action::ClearFencePath { .. } | Action::CloseNode { .. })
    };
    let mut shared = BTreeSet::new();
    plan.actions.retain(|action| !is_shared(action) || shared.insert(action.key()));
    plan
}
