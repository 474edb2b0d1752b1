//! Checks the links under the node's own address and under its routes to the monitors.

mod diagnosis;
mod expected;
pub mod link;
pub mod netlink;
mod topology;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::host::Reader;
use crate::observation::{Observation, Observations, Seen};
use diagnosis::Diagnosis;
pub(crate) use diagnosis::{BackendPath, Outcome, Paths};
use link::Link;

/// Lifetimes run out with no event.
const SCAN_EVERY: Duration = Duration::from_secs(5);
/// With no event and no change to a judged link, the links are listed only in every so many scans.
const LIST_LINKS_EVERY: u32 = 12;
/// Errors raise no event, and the kernel can hold one for a lost carrier back for a second. With
/// `LEAST_GAP`, this still has either reported within that second.
const GLANCE_EVERY: Duration = Duration::from_millis(500);
/// Bounds the cost of a burst of events, and is the time after which a new finding is confirmed.
pub(crate) const LEAST_GAP: Duration = Duration::from_millis(150);

#[derive(Default)]
pub(crate) struct Examiner {
    reader: Reader,
    diagnosis: Diagnosis,
    /// Those of the last scan.
    links: Option<BTreeMap<u32, Link>>,
    /// Shared with the thread that glances at the links.
    glancing: Arc<()>,
}

impl Examiner {
    pub async fn examine(&mut self, paths: &Paths) -> Result<Outcome, String> {
        self.examine_with(paths, false).await
    }

    async fn examine_with(&mut self, paths: &Paths, same_links: bool) -> Result<Outcome, String> {
        let (destinations, links) =
            (paths.destinations(), self.links.take().filter(|_| same_links));
        let scan = self.reader.read(move || netlink::scan(&destinations, links)).await?;
        let outcome = self.diagnosis.judge(&scan, paths, Instant::now());
        self.links = Some(scan.links);
        Ok(outcome)
    }

    /// Ends when one of these links has changed, or cannot be read. One thread does the waiting
    /// too, so that a glance wakes no other.
    async fn until_changed(&self, links: Vec<Link>) {
        // The last thread still waits for the kernel, which a scan then reports.
        if Arc::strong_count(&self.glancing) > 1 {
            return;
        }
        let glancing = self.glancing.clone();
        // Dropping this future drops the sender, which ends the thread's wait.
        let (_wanted, cancelled) = mpsc::channel::<()>();
        let glances = spawn_blocking(move || {
            let _glancing = glancing;
            let pause = || cancelled.recv_timeout(GLANCE_EVERY) == Err(RecvTimeoutError::Timeout);
            netlink::while_unchanged(&links, pause)
        });
        drop(glances.await);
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
    // The scans in a row that only time has brought on.
    let mut quiet_scans = 0;
    loop {
        let wanted = paths.borrow_and_update().clone();
        let outcome = examiner.examine_with(&wanted, quiet_scans > 0).await;
        let is_unsettled = outcome.as_ref().is_ok_and(|outcome| outcome.is_unsettled);
        let state = outcome
            .as_ref()
            .ok()
            .map(|outcome| (outcome.sources.clone(), outcome.findings.clone()));
        if state != last_state {
            last_state = state;
            path_changed.notify_one();
        }
        let judged = outcome.iter().flat_map(|outcome| &outcome.links);
        let links: Vec<_> = judged.map(|(_, link)| link.clone()).collect();
        let addresses = outcome.iter().flat_map(|outcome| &outcome.addresses).copied().collect();
        for seen in [Seen::Interfaces(addresses), Seen::Network(outcome)] {
            if observations.send(Observation::now(seen)).await.is_err() {
                return;
            }
        }
        sleep(LEAST_GAP).await;
        let is_quiet = !is_unsettled
            && tokio::select! {
                hint = timeout(SCAN_EVERY, hints.next()) => hint.is_err(),
                () = examiner.until_changed(links.clone()), if !links.is_empty() => false,
                Ok(()) = paths.changed() => false,
            };
        let knows_links = is_quiet && hints.is_subscribed();
        quiet_scans = if knows_links { (quiet_scans + 1) % LIST_LINKS_EVERY } else { 0 };
    }
}

#[cfg(test)]
mod tests;
