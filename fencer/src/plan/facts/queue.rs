//! Lets only a few suspects have a roll call at once. Hundreds together would take longer to write
//! than their answers count, so each would be raised again and again, and none would give a verdict.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Facts, Topic};
use crate::plan::timing::{TIME_FOR_HANDSHAKES, TIME_TO_ANSWER_UNWITNESSED, VERDICT_LIFETIME};

/// Each takes four writes, and a busy API server does about 30 in a second.
const MOST_AT_ONCE: usize = 16;

/// A turn outlasts any one roll call. It ends sooner when the node needs no verdict any more.
fn length_of_turn() -> Duration {
    TIME_TO_ANSWER_UNWITNESSED.max(TIME_FOR_HANDSHAKES) + VERDICT_LIFETIME
}

/// The turns that can begin in this pass.
pub(super) struct Queue {
    /// Those that have waited longest.
    next: BTreeSet<String>,
    /// For any others.
    free: usize,
}

impl Facts<'_> {
    /// Whether it is this suspect's turn. If not, it is in the queue for as long as it asks.
    pub fn may_be_called(&self, node: &str) -> bool {
        let began = self.recall(node, Topic::HasTurn);
        if began.is_some_and(|began| self.now.moment < began + length_of_turn()) {
            return true;
        }
        let mut queue = self.queue.borrow_mut();
        let Queue { next, free } = queue.get_or_insert_with(|| self.read_queue());
        if !next.remove(node) {
            let Some(left) = free.checked_sub(1) else {
                self.since(node, Topic::Queued);
                return false;
            };
            *free = left;
        }
        self.restart(node, Topic::HasTurn);
        true
    }

    pub fn is_queued(&self, node: &str) -> bool {
        self.has_come_up(node, Topic::Queued)
    }

    fn read_queue(&self) -> Queue {
        let mut running = self.stopwatches_of_last_pass(&Topic::HasTurn);
        running.retain(|(began, _)| self.now.moment < *began + length_of_turn());
        let room = MOST_AT_ONCE.saturating_sub(running.len());
        let waiting = self.stopwatches_of_last_pass(&Topic::Queued);
        let next: BTreeSet<_> = waiting.into_iter().take(room).map(|(_, node)| node).collect();
        Queue { free: room - next.len(), next }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use k8s_openapi::jiff::Timestamp;

    use super::*;
    use crate::plan::facts::Timers;
    use crate::snapshot::Snapshot;
    use crate::time::{Moment, Now};

    /// Returns those that may be called.
    fn pass(timers: &mut Timers, after: Duration, suspects: Range<usize>) -> Vec<usize> {
        let snapshot = Snapshot::default();
        let now = Now { moment: Moment::default() + after, wall: Timestamp::UNIX_EPOCH };
        let facts = Facts::new(&snapshot, &[], std::mem::take(timers), now);
        let may = |number: &usize| {
            let node = format!("n{number:03}");
            let may = facts.may_be_called(&node);
            assert_eq!((facts.may_be_called(&node), facts.is_queued(&node)), (may, !may));
            may
        };
        let called = suspects.filter(may).collect();
        *timers = facts.finish().0;
        called
    }

    #[test]
    fn a_few_suspects_never_wait() {
        let mut timers = Timers::default();
        for half in 0..5 {
            let called = pass(&mut timers, length_of_turn() * half / 2, 0..MOST_AT_ONCE);
            assert_eq!(called.len(), MOST_AT_ONCE);
        }
    }

    #[test]
    fn suspects_that_get_no_verdict_do_not_keep_the_others_waiting() {
        let mut timers = Timers::default();
        for (half, group) in (0..).zip([0, 0, 1, 1, 2, 2, 0]) {
            let called = pass(&mut timers, length_of_turn() * half / 2, 0..3 * MOST_AT_ONCE);
            assert_eq!(called, Vec::from_iter(group * MOST_AT_ONCE..(group + 1) * MOST_AT_ONCE));
        }
    }

    #[test]
    fn a_turn_passes_on_when_its_node_needs_no_verdict_any_more() {
        let mut timers = Timers::default();
        pass(&mut timers, Duration::ZERO, 0..100);
        pass(&mut timers, Duration::ZERO, 1..100);
        assert_eq!(pass(&mut timers, Duration::ZERO, 1..100), Vec::from_iter(1..=MOST_AT_ONCE));
    }
}
