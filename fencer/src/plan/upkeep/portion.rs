//! Bounds the routine writes in one plan. A new cluster needs one for each node, of which only a few
//! hundred can start before the next plan, and the rest would only take memory.

use crate::plan::action::{Action, Plan};
use crate::plan::facts::Facts;

/// No fewer than the nodes of a cluster in which every pass is every node's turn.
const MOST: usize = super::nodes_to_update::SMALL;

/// Counts the writes of one kind.
#[derive(Default)]
pub struct Portion(usize);

impl Portion {
    /// A write that keeps failing does not count, or it could keep the others out for ever.
    pub fn add(&mut self, facts: &Facts, plan: &mut Plan, write: Action) {
        let failures = &facts.snapshot.failures;
        if !failures.is_empty() && failures.contains_key(&write.key()) {
            plan.act(write);
        } else if self.0 < MOST {
            self.0 += 1;
            plan.act(write);
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;
    use crate::snapshot::Snapshot;
    use crate::time::{Moment, Now};

    #[test]
    fn writes_that_fail_leave_room_for_the_others() {
        let write = |number| Action::SetNodeConditions {
            node: format!("n{number}"),
            conditions: Vec::new(),
            news: Vec::new(),
        };
        for failing in [0, MOST] {
            let failures = (0..failing).map(|it| (write(it).key(), "denied".into())).collect();
            let snapshot = Snapshot { failures, ..Default::default() };
            let now = Now { moment: Moment::default(), wall: Timestamp::UNIX_EPOCH };
            let facts = Facts::new(&snapshot, &[], Default::default(), now);
            let (mut portion, mut plan) = (Portion::default(), Plan::default());
            (0..3 * MOST).for_each(|it| portion.add(&facts, &mut plan, write(it)));
            assert_eq!(plan.actions, Vec::from_iter((0..failing + MOST).map(write)));
        }
    }
}
