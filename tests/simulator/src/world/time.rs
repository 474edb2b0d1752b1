//! Simulated time, which jumps from one event to the next.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;

/// Milliseconds since the world began.
pub type Ms = u64;

pub const SECOND: Ms = 1000;
pub const MINUTE: Ms = 60 * SECOND;
/// Later than any run lasts.
pub const FOR_GOOD: Ms = 1 << 40;

/// What a wall clock shows that is `skew` milliseconds ahead.
pub fn wall(now: Ms, skew: i64) -> Timestamp {
    Timestamp::from_millisecond(1_800_000_000_000 + now as i64 + skew).expect("a date in 2027")
}

/// The latest stretch of time in which something was broken.
#[derive(Clone, Copy, Default)]
pub struct Outage {
    pub from: Ms,
    pub until: Ms,
}

impl Outage {
    pub fn at(self, now: Ms) -> bool {
        now < self.until
    }

    /// Whether it was in effect at any time from `moment` on.
    pub fn since(self, moment: Ms) -> bool {
        self.until > moment
    }

    pub fn extend(&mut self, now: Ms, until: Ms) {
        if !self.at(now) {
            self.from = now;
        }
        self.until = self.until.max(until);
    }

    pub fn end(&mut self, now: Ms) {
        self.until = self.until.min(now);
    }
}

/// Each event is due at most once.
pub struct Agenda<E> {
    due: BTreeMap<E, Ms>,
    order: BTreeSet<(Ms, E)>,
}

impl<E> Default for Agenda<E> {
    fn default() -> Self {
        Self { due: BTreeMap::new(), order: BTreeSet::new() }
    }
}

impl<E: Copy + Ord> Agenda<E> {
    /// Does nothing if the event is due by then anyway.
    pub fn add(&mut self, event: E, at: Ms) {
        if self.due.get(&event).is_some_and(|due| *due <= at) {
            return;
        }
        self.cancel(event);
        self.due.insert(event, at);
        self.order.insert((at, event));
    }

    pub fn cancel(&mut self, event: E) {
        if let Some(due) = self.due.remove(&event) {
            self.order.remove(&(due, event));
        }
    }

    pub fn next_due(&self) -> Option<Ms> {
        self.order.first().map(|(at, _)| *at)
    }

    pub fn next_until(&mut self, limit: Ms) -> Option<(Ms, E)> {
        self.next_due().filter(|at| *at <= limit)?;
        let (at, event) = self.order.pop_first()?;
        self.due.remove(&event);
        Some((at, event))
    }
}
