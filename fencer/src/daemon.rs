//! The fencer's one loop: take in changes, plan, carry the plan out.

use std::time::{Duration, Instant};

use anyhow::bail;
use clap::Parser;
use futures::future::join_all;
use picket_api::daemon::endpoint::Readiness;
use picket_api::daemon::{client, endpoint};
use prometheus::Registry;
use tokio::sync::{mpsc, watch};
use tracing::level_filters::LevelFilter;

use crate::cache::{self, Change};
use crate::events;
use crate::executor::Executor;
use crate::metrics::Metrics;
use crate::plan::{self, Memory};
use crate::retry::Retries;
use crate::snapshot::Snapshot;
use crate::time::Clock;

/// A full queue makes the watches wait, and loses nothing.
const CHANGE_QUEUE: usize = 4096;
/// The plan lists what is urgent first, so a flood of status writes cannot hold up a failover.
const ACTIONS_PER_PASS: usize = 32;
/// Lets the answers to one roll call share a pass, and bounds the load of a busy cluster.
const LEAST_PAUSE: Duration = Duration::from_millis(5);
/// A pass with no news is cheap, and picks up whatever waited for a retry.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Older than any pod list or Lease read that the planner would still use.
const KEEP_READS: Duration = Duration::from_secs(60);

/// Notices a lost node, fences it from Ceph, moves its pods, and lets it back in on proof.
#[derive(Parser)]
#[command(name = "picket-fencer", version)]
pub struct Settings {
    /// Serves /metrics, /healthz and /readyz.
    #[arg(long, default_value_t = 9742)]
    port: u16,
    /// Names this process in events.
    #[arg(long, env = "POD_NAME")]
    instance: Option<String>,
    /// One of error, warn, info, debug and trace.
    #[arg(long, default_value = "info")]
    pub log_level: LevelFilter,
}

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let listener = endpoint::listen(settings.port).await?;
    let client = client::connect().await?;
    let registry = Registry::new();
    let metrics = Metrics::new(&registry)?;
    let clock = Clock::start();
    tracing::info!(port = settings.port, "fencer started");

    let (change, changes) = mpsc::channel(CHANGE_QUEUE);
    let (announcer, announcements) = events::queue();
    let (ready, readiness) = watch::channel(Err("starting".to_owned()));
    let executor = Executor { client: client.clone(), clock, announcer, metrics: &metrics };
    tokio::select! {
        () = endpoint::serve(listener, registry, readiness) => {}
        () = cache::watch_all(client.clone(), clock, change) => {}
        () = events::publish(client, settings.instance, announcements) => {}
        () = plan_and_execute(&executor, changes, ready) => {}
    }
    bail!("a part of the fencer has stopped")
}

async fn plan_and_execute(
    executor: &Executor<'_>,
    mut changes: mpsc::Receiver<Change>,
    ready: watch::Sender<Readiness>,
) {
    let clock = executor.clock;
    let mut snapshot = Snapshot::default();
    let mut memory = Memory::default();
    let mut retries = Retries::default();
    loop {
        while let Ok(change) = changes.try_recv() {
            change(&mut snapshot);
        }
        let unlisted = snapshot.unlisted();
        let pause = if unlisted.is_empty() {
            let _ = ready.send_replace(Ok(()));
            pass(executor, &mut snapshot, &mut memory, &mut retries).await
        } else {
            let _ = ready.send_replace(Err(format!("cannot list {} yet", unlisted.join(", "))));
            LONGEST_PAUSE
        };
        let oldest = clock.moment() - KEEP_READS;
        snapshot.pods.retain(|_, list| list.received > oldest);
        snapshot.lease_reads.retain(|_, asked| *asked > oldest);
        match tokio::time::timeout(pause, changes.recv()).await {
            Ok(Some(change)) => change(&mut snapshot),
            Ok(None) => return,
            Err(_) => {}
        }
        tokio::time::sleep(LEAST_PAUSE).await;
    }
}

/// Returns how long the next pass can wait if nothing changes.
async fn pass(
    executor: &Executor<'_>,
    snapshot: &mut Snapshot,
    memory: &mut Memory,
    retries: &mut Retries,
) -> Duration {
    let (now, started) = (executor.clock.now(), Instant::now());
    snapshot.failures = retries.failures(now.moment);
    let plan = plan::plan(snapshot, memory, now);
    executor.metrics.show(snapshot, started.elapsed());
    plan.news.iter().for_each(|news| executor.announcer.announce(news));

    let allowed = plan.actions.iter().filter(|action| retries.allows(action, now.moment));
    let batch: Vec<_> = allowed.take(ACTIONS_PER_PASS).collect();
    if batch.is_empty() {
        return plan
            .wake
            .map_or(LONGEST_PAUSE, |wake| wake.since(executor.clock.moment()).min(LONGEST_PAUSE));
    }
    let results = join_all(batch.iter().map(|action| executor.execute(action))).await;
    for (action, (outcome, change)) in batch.into_iter().zip(results) {
        executor.metrics.count_action(action, &outcome);
        retries.note(action, outcome, executor.clock.moment());
        change(snapshot);
    }
    Duration::ZERO
}
