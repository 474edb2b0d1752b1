//! Elects the replica that acts. That only saves duplicate work: no promise rests on it.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Api, Client};
use picket_daemon::client::{call, describe};
use picket_daemon::endpoint::Readiness;
use tokio::sync::watch;

use crate::time::{Clock, Moment, Now};

pub const LEASE: &str = "picket-fencer";
/// With a standby's polling, a takeover takes 7 s at most, which is less than the default `silence`.
const TERM: Duration = Duration::from_secs(5);
/// Two renewals can fail before the term is over.
const RENEW_EVERY: Duration = Duration::from_millis(1500);
const POLL_EVERY: Duration = Duration::from_secs(1);

/// When this replica's term ends, if it has had one.
pub type Term = Option<Moment>;

pub fn leads(term: &Term, now: Moment) -> bool {
    term.is_some_and(|end| now < end)
}

/// Times the holder on this process's own clock, by how long the Lease has not changed.
#[derive(Default)]
struct Candidate {
    seen: Option<(LeaseSpec, Moment)>,
}

impl Candidate {
    /// What to write in order to lead, if that is this replica's right.
    fn claim(&mut self, identity: &str, stored: LeaseSpec, now: Now) -> Option<LeaseSpec> {
        self.seen.take_if(|(seen, _)| *seen != stored);
        let (_, since) = self.seen.get_or_insert_with(|| (stored.clone(), now.moment));
        let holder = stored.holder_identity.as_deref().unwrap_or_default();
        let time = Some(MicroTime(now.wall));
        if holder == identity {
            return Some(LeaseSpec { renew_time: time, ..stored });
        }
        (holder.is_empty() || *since + TERM <= now.moment).then(|| LeaseSpec {
            holder_identity: Some(identity.to_owned()),
            lease_duration_seconds: Some(TERM.as_secs() as i32),
            lease_transitions: Some(stored.lease_transitions.map_or(0, |n| n.saturating_add(1))),
            acquire_time: time.clone(),
            renew_time: time,
            ..Default::default()
        })
    }

    /// Returns whether this replica leads.
    async fn stand(
        &mut self,
        api: &Api<Lease>,
        identity: &str,
        clock: Clock,
    ) -> kube::Result<bool> {
        let mut lease = call(api.get_opt(LEASE)).await?.unwrap_or_default();
        lease.spec = self.claim(identity, lease.spec.unwrap_or_default(), clock.now());
        if lease.spec.is_none() {
            return Ok(false);
        }
        let params = PostParams::default();
        let written = match lease.metadata.name.replace(LEASE.to_owned()) {
            Some(_) => call(api.replace(LEASE, &params, &lease)).await,
            None => call(api.create(&params, &lease)).await,
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            written => written.map(|_| true),
        }
    }
}

pub async fn campaign(
    client: Client,
    clock: Clock,
    identity: &str,
    mut readiness: watch::Receiver<Readiness>,
    term: watch::Sender<Term>,
) {
    let api = Api::default_namespaced(client);
    let mut candidate = Candidate::default();
    let (mut led, mut failing) = (false, false);
    // A replica that cannot plan must not keep the Lease from one that can.
    while readiness.wait_for(Result::is_ok).await.is_ok() {
        let began = clock.moment();
        let outcome = candidate.stand(&api, identity, clock).await;
        match &outcome {
            Ok(leads) => {
                term.send_replace(leads.then_some(began + TERM));
                if std::mem::replace(&mut led, *leads) != *leads {
                    tracing::info!("{}", if *leads { "leading" } else { "standing by" });
                }
            }
            Err(error) if !failing => {
                tracing::warn!(
                    error = describe(error),
                    "cannot claim the leader's Lease; retrying"
                );
            }
            Err(_) => {}
        }
        failing = outcome.is_err();
        let pause = if matches!(outcome, Ok(true)) { RENEW_EVERY } else { POLL_EVERY };
        tokio::time::sleep((began + pause).since(clock.moment())).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use k8s_openapi::jiff::Timestamp;

    fn at(seconds: u64, wall: i64) -> Now {
        let moment = Moment::default() + Duration::from_secs(seconds);
        Now { moment, wall: Timestamp::from_second(wall).unwrap() }
    }

    #[test]
    fn a_standby_takes_over_one_term_after_the_last_renewal_that_it_saw() {
        let (mut leader, mut standby) = (Candidate::default(), Candidate::default());
        let first = leader.claim("a", LeaseSpec::default(), at(0, 0)).unwrap();
        assert_eq!(standby.claim("b", first.clone(), at(0, 9000)), None, "whatever its clock says");
        let renewed = leader.claim("a", first, at(3, 3)).unwrap();
        assert_eq!(standby.claim("b", renewed.clone(), at(4, 9004)), None);
        assert_eq!(standby.claim("b", renewed.clone(), at(8, 9008)), None);
        let taken = standby.claim("b", renewed, at(9, 9009)).unwrap();
        assert_eq!(taken.holder_identity.as_deref(), Some("b"));
        assert_eq!(leader.claim("a", taken, at(60, 60)), None);
    }
}
