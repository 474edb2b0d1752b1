//! Time as the planner is given it.

use std::ops::{Add, Sub};
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

/// Milliseconds on this process's monotonic clock. Every duration in a decision comes from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(i64);

fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

impl Moment {
    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub moment: Moment,
    /// For names and records only.
    pub wall: Timestamp,
}

#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn moment(self) -> Moment {
        Moment(millis(self.0.elapsed()))
    }

    pub fn now(self) -> Now {
        Now { moment: self.moment(), wall: Timestamp::now() }
    }
}
