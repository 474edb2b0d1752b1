//! A seeded simulator around Picket's real planner and its agent's real judgement.

mod administrator;
mod checker;
mod dice;
mod faults;
pub mod guards;
mod plots;
mod run;
mod tally;
mod way;
mod world;

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

pub use checker::{Promise, Violation};
pub use plots::PLOTTED_SEEDS;
pub use run::{Outcome, run};
pub use tally::Tally;
pub use way::{EVERY_OPTION_FROM, Way};

#[derive(Default)]
pub struct Survey {
    pub tally: Tally,
    /// By seed, in order.
    pub violations: Vec<(u64, Violation)>,
}

/// Runs the seeds, but starts no more of them once `enough` have had a violation.
pub fn survey(seeds: Range<u64>, threads: usize, enough: usize) -> Survey {
    let (next, survey) = (AtomicU64::new(seeds.start), Mutex::new(Survey::default()));
    let work = || {
        let claim = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| *seed < seeds.end);
        while let Some(seed) = claim() {
            let outcome = run(seed, false);
            let mut survey = survey.lock().expect("no panic while counting");
            survey.tally.absorb(outcome.tally);
            survey.violations.extend(outcome.violation.map(|violation| (seed, violation)));
            if survey.violations.len() >= enough {
                return;
            }
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let mut survey = survey.into_inner().expect("no panic while counting");
    survey.violations.sort_by_key(|(seed, _)| *seed);
    survey
}
