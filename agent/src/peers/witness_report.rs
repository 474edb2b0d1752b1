//! What one witness can say about one peer.

use std::time::{Duration, Instant};

use picket_api::node_health::{PeerReport, PeerState};

use super::Echo;

/// Probes overlap, so a gap this long between them means that the witness itself stood still.
const LONGEST_GAP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct WitnessReport {
    roll_call: i64,
    last_answer: Option<Instant>,
    /// The start of the first unanswered probe, and the end of the last.
    silence: Option<(Instant, Instant)>,
    in_trouble: bool,
}

impl WitnessReport {
    pub fn hear(&mut self, echo: Echo, roll_call: i64, began: Instant, ended: Instant) {
        let overtaken = self.last_answer.is_some_and(|answer| answer > began);
        if overtaken && echo != Echo::Answer {
            return;
        }
        self.roll_call = self.roll_call.max(roll_call);
        self.in_trouble = echo == Echo::OwnTrouble;
        self.silence = match (echo, self.silence) {
            (Echo::Nothing, Some((since, until))) if began <= until + LONGEST_GAP => {
                Some((since, ended))
            }
            (Echo::Nothing, _) => Some((began, ended)),
            (Echo::Answer | Echo::OwnTrouble, _) => None,
        };
        if echo == Echo::Answer {
            self.last_answer = Some(ended);
        }
    }

    pub fn report(&self, name: &str) -> PeerReport {
        // Without one answer, a firewall between the two would pass for a dead peer.
        let counts = self.last_answer.is_some() && !self.in_trouble;
        let silent_for = self.silence.filter(|_| counts).map(|(since, until)| until - since);
        PeerReport {
            name: name.to_owned(),
            roll_call: self.roll_call,
            state: match silent_for {
                Some(_) => PeerState::Silent,
                None if counts => PeerState::Alive,
                None => PeerState::Unknown,
            },
            silent_for_ms: silent_for.map(|time| time.as_millis() as u64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Echo::{Answer, Nothing, OwnTrouble};
    use super::*;

    /// Each probe is its echo, its roll call, and its start and end in milliseconds.
    fn after(probes: &[(Echo, i64, u64, u64)]) -> (PeerState, i64, Option<u64>) {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let mut witness = WitnessReport::default();
        for &(echo, roll_call, began, ended) in probes {
            witness.hear(echo, roll_call, at(began), at(ended));
        }
        let report = witness.report("n2");
        (report.state, report.roll_call, report.silent_for_ms)
    }

    #[test]
    fn silence_runs_from_the_first_unanswered_probe() {
        let probes = [(Answer, 0, 0, 1), (Nothing, 0, 250, 1250), (Nothing, 7, 500, 1500)];
        assert_eq!(after(&probes), (PeerState::Silent, 7, Some(1250)));
    }

    #[test]
    fn a_peer_that_never_answered_is_unknown() {
        assert_eq!(after(&[(Nothing, 7, 0, 1000)]), (PeerState::Unknown, 7, None));
    }

    #[test]
    fn a_lost_probe_does_not_outvote_a_later_answer() {
        assert_eq!(
            after(&[(Answer, 3, 250, 251), (Nothing, 3, 0, 1000)]),
            (PeerState::Alive, 3, None)
        );
    }

    #[test]
    fn time_in_which_the_witness_did_not_probe_is_no_silence() {
        let paused = [(Answer, 0, 0, 1), (Nothing, 0, 250, 1250), (Nothing, 0, 60_000, 61_000)];
        assert_eq!(after(&paused), (PeerState::Silent, 0, Some(1000)));
        let troubled = [(Answer, 0, 0, 1), (Nothing, 0, 250, 1250), (OwnTrouble, 0, 500, 1500)];
        assert_eq!(after(&troubled), (PeerState::Unknown, 0, None));
    }
}
