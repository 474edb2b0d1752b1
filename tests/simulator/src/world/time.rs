//! Simulated time, which jumps from one event to the next.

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
    /// The next is last. There are too few for a tree to be quicker.
    events: Vec<(Ms, E)>,
}

impl<E> Default for Agenda<E> {
    fn default() -> Self {
        Self { events: Vec::new() }
    }
}

impl<E: Copy + Ord> Agenda<E> {
    /// Does nothing if the event is due by then anyway.
    pub fn add(&mut self, event: E, at: Ms) {
        match self.events.iter().rposition(|(_, it)| *it == event) {
            Some(index) if self.events[index].0 <= at => return,
            Some(index) => drop(self.events.remove(index)),
            None => {}
        }
        let place = self.events.partition_point(|later| *later > (at, event));
        self.events.insert(place, (at, event));
    }

    pub fn cancel(&mut self, event: E) {
        self.events.retain(|(_, it)| *it != event);
    }

    pub fn next_due(&self) -> Option<Ms> {
        self.events.last().map(|(at, _)| *at)
    }

    pub fn next_until(&mut self, limit: Ms) -> Option<(Ms, E)> {
        self.events.pop_if(|(at, _)| *at <= limit)
    }
}
