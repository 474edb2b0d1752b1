//! Checks the CSI mounts of every driver. Passive signals come first; then each filesystem gets
//! one probe at a time, which only asks for the attributes of what is mounted.

mod batch;
mod device;
mod diagnosis;
mod fault;
mod inventory;
mod probe;
mod prober;
pub mod rbd;
mod survey;
mod unseen;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};

use crate::host::{Host, Reader};
use crate::observation::{Observation, Observations, Seen};
pub use device::Device;
use diagnosis::Diagnosis;
pub(crate) use diagnosis::{CONFIRM_AFTER, Outcome, VolumeHealth};
pub(crate) use probe::answers;
pub use probe::serve as serve_probes;
use prober::Prober;

/// Two rounds confirm a fault, which is then still reported within 15 s.
const ROUND_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct Examiner {
    host: Host,
    reader: Reader,
    kept: survey::Kept,
    prober: Prober,
    diagnosis: Diagnosis,
}

impl Examiner {
    pub fn new(host: Host) -> Self {
        Self {
            host,
            reader: Reader::default(),
            kept: survey::Kept::default(),
            prober: Prober::default(),
            diagnosis: Diagnosis::default(),
        }
    }

    /// Reads the passive signals.
    pub async fn survey(&mut self) -> Result<Outcome, String> {
        let host = self.host.clone();
        let survey =
            self.reader.read_with(&mut self.kept, move |kept| survey::take(&host, kept)).await?;
        self.diagnosis.take_in(survey, Instant::now());
        Ok(self.diagnosis.outcome())
    }

    /// Probes what the last survey found.
    pub async fn probe(&mut self) -> Result<Outcome, String> {
        let answers = self.prober.probe(self.diagnosis.targets()).await;
        // An error may only mean that the volume was unmounted meanwhile.
        if self.diagnosis.hear(answers) {
            self.survey().await
        } else {
            Ok(self.diagnosis.outcome())
        }
    }
}

pub(crate) async fn observe(
    host: Host,
    observations: Observations,
    blocklisted_pods: watch::Sender<BTreeSet<String>>,
) {
    let mut examiner = Examiner::new(host);
    let mut rounds = interval(ROUND_EVERY);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut told = None;
    let mut tell = async |outcome: Result<Outcome, String>| {
        if told.as_ref() == Some(&outcome) {
            return true;
        }
        told = Some(outcome.clone());
        let pods = outcome.as_ref().map(|it| it.blocklisted_pods.clone());
        blocklisted_pods.send_replace(pods.unwrap_or_default());
        observations.send(Observation::now(Seen::Mounts(outcome))).await.is_ok()
    };
    loop {
        rounds.tick().await;
        // Told before the probes too, so that a hung one delays no other finding.
        let surveyed = examiner.survey().await;
        let can_probe = surveyed.is_ok();
        if !tell(surveyed).await || (can_probe && !tell(examiner.probe().await).await) {
            return;
        }
    }
}
