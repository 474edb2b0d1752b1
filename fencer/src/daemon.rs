//! The fencer's one loop: take in changes, plan, carry the plan out.

use std::time::Duration;

use anyhow::bail;
use clap::Parser;
use futures::FutureExt;
use futures::future::join_all;
use picket_api::daemon::endpoint::Readiness;
use picket_api::daemon::logging::LogFormat;
use picket_api::daemon::{client, endpoint, until_one_ends};
use prometheus::Registry;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::Instrument;
use tracing::level_filters::LevelFilter;

use crate::cache::{self, Update};
use crate::executor::Executor;
use crate::leader::{self, Term};
use crate::metrics::Metrics;
use crate::plan::{self, Memory};
use crate::prerequisites::{self, Clearance};
use crate::retry::Retries;
use crate::snapshot::Snapshot;
use crate::time::Clock;
use crate::{events, log_context};

/// A full queue makes the watches wait, and loses nothing.
const CHANGE_QUEUE: usize = 4096;
/// The plan lists what is urgent first, so a flood of status writes cannot hold up a failover.
const ACTIONS_PER_PASS: usize = 32;
/// Lets the answers to one roll call share a pass, and bounds the load of a busy cluster.
const LEAST_PAUSE: Duration = Duration::from_millis(5);
/// A pass with no news is cheap, and picks up whatever waited for a retry.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Routine work rests this many times as long as it took, which only a large cluster notices.
const REST: u32 = 20;

#[derive(Parser)]
#[command(name = "picket-fencer", version)]
pub struct Settings {
    /// Serves /metrics, /healthz and /readyz.
    #[arg(long, default_value_t = 9742)]
    port: u16,
    /// The name of this process's pod, for its condition, its events and the leader's Lease.
    #[arg(long, env = "POD_NAME")]
    instance: Option<String>,
    /// One of error, warn, info, debug and trace.
    #[arg(long, default_value = "info")]
    pub log_level: LevelFilter,
    /// With json, each line of the log is one object.
    #[arg(long, value_enum, default_value_t)]
    pub log_format: LogFormat,
}

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let listener = endpoint::listen(settings.port).await?;
    let client = client::connect().await?;
    let registry = Registry::new();
    let metrics = Metrics::new(&registry)?;
    let operational = prerequisites::gauge(&registry)?;
    let clock = Clock::start();
    tracing::info!(port = settings.port, "fencer started");

    let (change, changes) = mpsc::channel(CHANGE_QUEUE);
    let (announcer, announcements) = events::queue();
    let (ready, readiness) = watch::channel(Err("starting".to_owned()));
    let executor = Executor { client: client.clone(), clock, announcer, metrics: &metrics };
    let (elected, term) = watch::channel(None);
    let (clear, clearance) = watch::channel(Err("cannot read the CRDs yet".to_owned()));
    let pod = settings.instance.clone();
    let identity = (settings.instance.clone())
        .unwrap_or_else(|| format!("fencer-{}", clock.now().wall.as_microsecond()));
    until_one_ends([
        leader::campaign(client.clone(), clock, &identity, readiness.clone(), elected)
            .boxed_local(),
        endpoint::serve(listener, registry, readiness).boxed_local(),
        cache::watch_all(client.clone(), clock, change).boxed_local(),
        prerequisites::check(client.clone(), clock, pod, operational, term.clone(), clear)
            .boxed_local(),
        events::publish(client, settings.instance, announcements).boxed_local(),
        plan_and_execute(&executor, changes, clearance, ready, term).boxed_local(),
    ])
    .await;
    bail!("a part of the fencer has stopped")
}

/// What the loop keeps from one pass to the next.
struct State {
    snapshot: Snapshot,
    memory: Memory,
    retries: Retries,
    /// Routine changes start no pass before this.
    rested: Instant,
    gauges_due: Instant,
}

async fn plan_and_execute(
    executor: &Executor<'_>,
    mut updates: mpsc::Receiver<Update>,
    mut clearance: watch::Receiver<Clearance>,
    ready: watch::Sender<Readiness>,
    mut term: watch::Receiver<Term>,
) {
    let clock = executor.clock;
    let mut state = State {
        snapshot: Snapshot::default(),
        memory: Memory::default(),
        retries: Retries::default(),
        rested: Instant::now(),
        gauges_due: Instant::now(),
    };
    loop {
        while let Ok(update) = updates.try_recv() {
            (update.change)(&mut state.snapshot);
        }
        let unlisted = state.snapshot.unlisted();
        let readiness = clearance.borrow_and_update().clone().and(match unlisted[..] {
            [] => Ok(()),
            _ => Err(format!("cannot list {} yet", unlisted.join(", "))),
        });
        let can_plan = readiness.is_ok();
        let _ = ready.send_replace(readiness);
        let next = if can_plan {
            let leads = leader::leads(&term.borrow_and_update(), clock.moment());
            pass(executor, &mut state, leads).await
        } else {
            executor.metrics.show_idle();
            Next::Within(LONGEST_PAUSE)
        };
        state.snapshot.forget_old_reads(clock.moment());
        let Next::Within(pause) = next else { continue };
        let mut due = Instant::now() + pause;
        while Instant::now() < due {
            tokio::select! {
                update = updates.recv() => {
                    let Some(Update { change, is_routine }) = update else { return };
                    change(&mut state.snapshot);
                    due = if is_routine { due.min(state.rested) } else { break };
                }
                Ok(()) = term.changed() => break,
                Ok(()) = clearance.changed() => break,
                () = sleep_until(due) => {}
            }
        }
        sleep(LEAST_PAUSE).await;
    }
}

/// When the next pass is due.
enum Next {
    /// This one has waited for the API server, and a failover is a dozen such in a row.
    AtOnce,
    /// If nothing changes.
    Within(Duration),
}

/// A standby plans and reads too, so that its stopwatches are running when it takes over.
async fn pass(executor: &Executor<'_>, state: &mut State, leads: bool) -> Next {
    let State { snapshot, memory, retries, rested, gauges_due } = state;
    let (now, started) = (executor.clock.now(), Instant::now());
    snapshot.failures = retries.failures(now.moment);
    let plan = plan::plan(snapshot, memory, now);
    executor.metrics.count_pass(started.elapsed());
    *rested = rest_after(started);
    if started >= *gauges_due {
        let started = Instant::now();
        executor.metrics.show(snapshot, leads);
        *gauges_due = rest_after(started);
    }
    for news in plan.news.iter().filter(|_| leads) {
        log_context::of_news(news, snapshot).in_scope(|| executor.announcer.announce(news));
    }

    let own = plan.actions.iter().filter(|action| leads || action.is_read());
    let allowed = own.filter(|action| retries.allows(action, now.moment));
    let batch: Vec<_> = allowed.take(ACTIONS_PER_PASS).collect();
    if batch.is_empty() {
        let pause = plan.wake.map_or(LONGEST_PAUSE, |wake| wake.since(executor.clock.moment()));
        return Next::Within(pause.min(LONGEST_PAUSE));
    }
    let results = join_all(batch.into_iter().map(|action| {
        let span = log_context::of_action(action, snapshot);
        async move { (action, executor.execute(action).instrument(span.clone()).await, span) }
    }));
    for (action, (outcome, change), span) in results.await {
        executor.metrics.count_action(action, &outcome);
        span.in_scope(|| retries.note(action, outcome, executor.clock.moment()));
        change(snapshot);
    }
    Next::AtOnce
}

fn rest_after(started: Instant) -> Instant {
    Instant::now() + started.elapsed() * REST
}
