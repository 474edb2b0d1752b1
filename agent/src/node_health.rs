//! The agent's one object in the API: its orders come from it, and its report goes into it.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::core::DeserializeGuard;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use picket_api::NodeHealth;
use picket_api::daemon::client;
use picket_api::node_health::{HEARTBEAT, NodeHealthStatus, Report};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::metrics::Metrics;

/// The answers to one roll call come within milliseconds of each other, and share a write.
const COALESCE: Duration = Duration::from_millis(25);
/// After a failed write, unless the object changes sooner.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Stored {
    NotListed,
    Absent,
    Present(Box<NodeHealth>),
}

pub async fn follow(client: Client, node: &str, stored: watch::Sender<Stored>) {
    let only_ours = watcher::Config::default().fields(&format!("metadata.name={node}"));
    let mut events = pin!(client::watch::<NodeHealth>(Api::all(client), only_ours));
    let mut listed = Stored::Absent;
    let mut failing = false;
    while let Some(event) = events.next().await {
        let event = match event {
            Ok(event) => event,
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!(%error, "cannot watch this node's NodeHealth; retrying");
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
    aged != *new
}

/// Keeps the stored report equal to the latest one, which comes with its orders' generation.
pub async fn report(
    client: Client,
    mut stored: watch::Receiver<Stored>,
    mut reports: watch::Receiver<Option<(Option<i64>, Report)>>,
    metrics: &Metrics,
) {
    let api = Api::<NodeHealth>::all(client);
    let mut known = Stored::NotListed;
    let mut due = Instant::now() + HEARTBEAT;
    let mut failing = false;
    loop {
        tokio::select! {
            Ok(()) = stored.changed() => stored.mark_changed(),
            Ok(()) = reports.changed() => {}
            () = sleep_until(due) => {}
        }
        sleep(COALESCE).await;
        if stored.has_changed().unwrap_or(false) {
            known = stored.borrow_and_update().clone();
        }
        let latest = reports.borrow_and_update().clone();
        let (Stored::Present(health), Some((generation, mut report))) = (&known, latest) else {
            due = Instant::now() + HEARTBEAT;
            continue;
        };
        let observed = health.status.as_ref().and_then(|status| status.observed_generation);
        let is_stored = health.report().is_some_and(|old| !is_news(old, &report));
        if is_stored && observed == generation && Instant::now() < due {
            continue;
        }
        report.time = Time(Timestamp::now());
        let outcome = write(&api, health, generation, report).await;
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
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!(error = client::describe(&error), "cannot report; retrying");
                }
            }
        }
    }
}

async fn write(
    api: &Api<NodeHealth>,
    health: &NodeHealth,
    observed_generation: Option<i64>,
    report: Report,
) -> kube::Result<NodeHealth> {
    let status =
        NodeHealthStatus { observed_generation, conditions: Vec::new(), report: Some(report) };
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
