//! Checks the links under the node's own address and under its routes to the monitors.

mod diagnosis;
mod expected;
pub mod link;
pub mod netlink;
mod topology;

use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::host::Reader;
use crate::observation::{Observation, Observations, Seen};
use diagnosis::Diagnosis;
pub(crate) use diagnosis::{BackendPath, Outcome, Paths};

/// Counters and lifetimes change with no event.
const SCAN_EVERY: Duration = Duration::from_secs(5);
/// Bounds the cost of a burst of events, and is the time after which a new finding is confirmed.
pub(crate) const LEAST_GAP: Duration = Duration::from_millis(150);

#[derive(Default)]
pub(crate) struct Examiner {
    reader: Reader,
    diagnosis: Diagnosis,
}

impl Examiner {
    pub async fn examine(&mut self, paths: &Paths) -> Result<Outcome, String> {
        let destinations = paths.destinations();
        let scan = self.reader.read(move || netlink::scan(&destinations)).await?;
        Ok(self.diagnosis.judge(&scan, paths, Instant::now()))
    }
}

/// Events are only hints to scan again, so one that is lost in an overrun costs nothing.
pub(crate) async fn observe(
    mut paths: watch::Receiver<Paths>,
    path_changed: &Notify,
    observations: Observations,
) {
    let mut examiner = Examiner::default();
    let mut hints = netlink::Hints::subscribe();
    let mut last_state = None;
    loop {
        let wanted = paths.borrow_and_update().clone();
        let outcome = examiner.examine(&wanted).await;
        let is_unsettled = outcome.as_ref().is_ok_and(|outcome| outcome.is_unsettled);
        let state = outcome
            .as_ref()
            .ok()
            .map(|outcome| (outcome.sources.clone(), outcome.findings.clone()));
        if state != last_state {
            last_state = state;
            path_changed.notify_one();
        }
        if observations.send(Observation::now(Seen::Network(outcome))).await.is_err() {
            return;
        }
        sleep(LEAST_GAP).await;
        if !is_unsettled {
            tokio::select! {
                _ = timeout(SCAN_EVERY, hints.next()) => {}
                Ok(()) = paths.changed() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests;
