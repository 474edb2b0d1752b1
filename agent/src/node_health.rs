//! The agent's one object in the API: its orders come from it, and its report goes into it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::core::DeserializeGuard;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use picket_api::NodeHealth;
use picket_api::node_health::{HEARTBEAT, NodeHealthStatus, Report};
use picket_daemon::client;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::health::{Assessment, State};
use crate::metrics::Metrics;

/// The answers to one roll call come within milliseconds of each other, and share a write.
const COALESCE: Duration = Duration::from_millis(10);
/// After a failed write, unless the object changes sooner.
const RETRY: Duration = Duration::from_secs(1);
/// Findings come in bursts, and the first of a burst is written at once.
const CHECKS_GAP: Duration = Duration::from_millis(500);

/// All that the agent has to say.
#[derive(Clone)]
pub(crate) struct Statement {
    /// Of the orders that it follows.
    pub generation: Option<i64>,
    pub report: Report,
    pub hardware_addresses: Vec<String>,
    pub assessment: Arc<Assessment>,
}

#[derive(Clone)]
pub(crate) enum Stored {
    NotListed,
    Absent,
    Present(Box<NodeHealth>),
}

pub(crate) async fn follow(
    client: Client,
    node: &str,
    stored: watch::Sender<Stored>,
    trouble: &Notify,
) {
    let only_ours = watcher::Config::default().fields(&format!("metadata.name={node}"));
    let mut events = pin!(client::watch::<NodeHealth>(Api::all(client), only_ours));
    let mut listed = Stored::Absent;
    let mut failing = false;
    while let Some(event) = events.next().await {
        let event = match event {
            Ok(event) => event,
            Err(error) => {
                trouble.notify_one();
                if !std::mem::replace(&mut failing, true) {
                    let error = client::describe_watch(&error);
                    tracing::warn!(error, "cannot watch this node's NodeHealth; retrying");
                }
                continue;
            }
        };
        let latest = match event {
            Event::Init => {
                listed = Stored::Absent;
                continue;
            }
            Event::InitApply(object) => {
                listed = decode(object);
                continue;
            }
            Event::InitDone => std::mem::replace(&mut listed, Stored::Absent),
            Event::Apply(object) => decode(object),
            Event::Delete(_) => Stored::Absent,
        };
        failing = false;
        stored.send_replace(latest);
    }
}

fn decode(object: DeserializeGuard<NodeHealth>) -> Stored {
    match object.0 {
        Ok(health) => Stored::Present(Box::new(health)),
        Err(error) => {
            tracing::warn!(%error, "cannot read this node's NodeHealth");
            Stored::Absent
        }
    }
}

/// Whether `new` says anything that `old` does not, other than that time has passed.
pub fn is_news(old: &Report, new: &Report) -> bool {
    let mut aged = old.clone();
    aged.time = new.time.clone();
    for (peer, newer) in aged.peers.iter_mut().zip(&new.peers) {
        peer.silent_for_ms = newer.silent_for_ms;
    }
    for (backend, newer) in aged.backends.iter_mut().zip(&new.backends) {
        for (monitor, newer) in backend.monitors.iter_mut().zip(&newer.monitors) {
            monitor.latency_us = newer.latency_us;
        }
    }
    aged != *new
}

/// Keeps the stored status equal to the latest statement.
pub(crate) async fn report(
    client: Client,
    mut stored: watch::Receiver<Stored>,
    mut statements: watch::Receiver<Option<Statement>>,
    metrics: &Metrics,
    trouble: &Notify,
) {
    let api = Api::<NodeHealth>::all(client);
    let mut known = Stored::NotListed;
    let (mut due, mut quiet_until) = (Instant::now() + HEARTBEAT, Instant::now());
    let mut failing = false;
    loop {
        tokio::select! {
            Ok(()) = stored.changed() => stored.mark_changed(),
            Ok(()) = statements.changed() => {}
            () = sleep_until(due) => {}
        }
        sleep(COALESCE).await;
        if stored.has_changed().unwrap_or(false) {
            known = stored.borrow_and_update().clone();
        }
        let latest = statements.borrow_and_update().clone();
        let (Stored::Present(health), Some(statement)) = (&known, latest) else {
            due = Instant::now() + HEARTBEAT;
            continue;
        };
        let old = health.status.clone().unwrap_or_default();
        let new = status(&old, statement, Time(Timestamp::now()));
        if !is_urgent(&old, &new) && Instant::now() < due {
            if says_more(&old, &new) {
                due = due.min(quiet_until);
            }
            if Instant::now() < due {
                continue;
            }
        }
        let outcome = write(&api, health, new).await;
        quiet_until = Instant::now() + CHECKS_GAP;
        due = Instant::now() + if outcome.is_ok() { HEARTBEAT } else { RETRY };
        match outcome {
            Ok(health) => {
                metrics.count_write("ok");
                known = Stored::Present(Box::new(health));
                failing = false;
            }
            Err(kube::Error::Api(status)) if status.is_conflict() => {
                metrics.count_write("conflict")
            }
            Err(error) => {
                metrics.count_write("error");
                trouble.notify_one();
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!(error = client::describe(&error), "cannot report; retrying");
                }
            }
        }
    }
}

/// The agent's part of the status. The fencer's conditions are not in it.
fn status(old: &NodeHealthStatus, statement: Statement, now: Time) -> NodeHealthStatus {
    let condition = |state: &State| {
        let unchanged = old
            .conditions
            .iter()
            .find(|old| old.type_ == state.type_ && old.status == state.status);
        Condition {
            type_: state.type_.to_owned(),
            status: state.status.to_owned(),
            reason: state.reason.to_owned(),
            message: state.message.clone(),
            last_transition_time: unchanged
                .map_or(now.clone(), |old| old.last_transition_time.clone()),
            observed_generation: None,
        }
    };
    NodeHealthStatus {
        observed_generation: statement.generation,
        conditions: statement.assessment.conditions.iter().map(condition).collect(),
        checks: Some(statement.assessment.checks.clone()),
        features: Some(statement.assessment.features.clone()),
        report: Some(Report { time: now, ..statement.report }),
        hardware_addresses: statement.hardware_addresses,
        summary: None,
    }
}

/// A roll call is waiting for the report, and for what says whose it is. Nobody is waiting for the
/// checks.
fn is_urgent(old: &NodeHealthStatus, new: &NodeHealthStatus) -> bool {
    old.hardware_addresses != new.hardware_addresses
        || old.report.as_ref().zip(new.report.as_ref()).is_none_or(|(old, new)| is_news(old, new))
}

fn says_more(old: &NodeHealthStatus, new: &NodeHealthStatus) -> bool {
    (old.observed_generation, &old.checks, &old.features)
        != (new.observed_generation, &new.checks, &new.features)
        || new.conditions.iter().any(|condition| !old.conditions.contains(condition))
}

async fn write(
    api: &Api<NodeHealth>,
    health: &NodeHealth,
    status: NodeHealthStatus,
) -> kube::Result<NodeHealth> {
    let patch = Patch::Apply(serde_json::json!({
        "apiVersion": "picket.dev/v1",
        "kind": "NodeHealth",
        // With the version, a write that timed out cannot land on top of a later one.
        "metadata": {"resourceVersion": health.metadata.resource_version},
        "status": status,
    }));
    let params = PatchParams::apply("picket-agent").force();
    client::call(api.patch_status(&health.name_any(), &params, &patch)).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judgement::Judgement;

    #[test]
    fn another_network_card_is_written_at_once() {
        let with = |address: &str| {
            let now = Time(Timestamp::now());
            let statement = Statement {
                generation: None,
                report: Judgement::new("boot".into(), Vec::new()).report(now.clone()),
                hardware_addresses: vec![address.to_owned()],
                assessment: Arc::default(),
            };
            status(&NodeHealthStatus::default(), statement, now)
        };
        assert!(!is_urgent(&with("0a"), &with("0a")));
        assert!(is_urgent(&with("0a"), &with("0b")));
    }
}
