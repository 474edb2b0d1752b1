//! The fencer's one loop: take in changes and answers, plan, and start actions. It awaits none.

use std::time::Duration;

use anyhow::bail;
use clap::Parser;
use futures::FutureExt;
use picket_daemon::endpoint::Readiness;
use picket_daemon::logging::LogFormat;
use picket_daemon::{client, endpoint, until_one_ends};
use prometheus::Registry;
use strum::VariantArray;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};
use tracing::level_filters::LevelFilter;

use crate::cache::{self, Update};
use crate::events::Announcer;
use crate::executor::{self, Connections, Done};
use crate::lanes::{Lanes, Pool};
use crate::leader::{self, Term};
use crate::metrics::Metrics;
use crate::plan::{self, Action, Memory};
use crate::prerequisites::{self, Clearance};
use crate::retry::Outcome;
use crate::snapshot::Snapshot;
use crate::time::Clock;
use crate::{events, log_context};

/// A full queue makes the watches wait, and loses nothing.
const CHANGE_QUEUE: usize = 4096;
/// Lets the answers to one roll call share a pass, and bounds the load of a busy cluster.
const LEAST_PAUSE: Duration = Duration::from_millis(5);
/// A pass with no news is cheap, and picks up whatever waited for a retry.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Routine work rests this many times as long as it took, which only a large cluster notices.
const REST: u32 = 20;
/// The same once a plan's upkeep has all been started, because a large cluster's comes in portions.
const SHORT_REST: u32 = 3;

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
    // There is room for all that the lanes can start, so no one ever waits to send.
    let most_running = Pool::VARIANTS.iter().map(|pool| pool.bound()).sum();
    let (start, started) = mpsc::channel(most_running);
    let (done, answers) = mpsc::channel(most_running);
    let connections = Connections {
        reads: client.clone(),
        failovers: client::connect_for_writes().await?,
        upkeep: client::connect_for_writes().await?,
    };
    let mut state = State::new(clock, &metrics, announcer, start);
    state.snapshot.namespace = client.default_namespace().to_owned();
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
        events::publish(connections.upkeep.clone(), settings.instance, announcements).boxed_local(),
        executor::run(connections, clock, started, done).boxed_local(),
        plan_for_ever(state, changes, answers, clearance, ready, term).boxed_local(),
    ])
    .await;
    bail!("a part of the fencer has stopped")
}

/// What the loop keeps from one pass to the next.
struct State<'a> {
    clock: Clock,
    metrics: &'a Metrics,
    announcer: Announcer,
    executor: mpsc::Sender<(Action, Pool)>,
    snapshot: Snapshot,
    memory: Memory,
    lanes: Lanes,
    /// The time of the last pass.
    took: Duration,
    /// Nothing starts a pass before this. Calls and watches share the thread, and so get half of it.
    earliest: Instant,
    /// Routine changes start no pass before this.
    rested: Instant,
    gauges_due: Instant,
}

async fn plan_for_ever(
    mut state: State<'_>,
    mut updates: mpsc::Receiver<Update>,
    mut answers: mpsc::Receiver<Done>,
    mut clearance: watch::Receiver<Clearance>,
    ready: watch::Sender<Readiness>,
    mut term: watch::Receiver<Term>,
) {
    loop {
        while let Ok(done) = answers.try_recv() {
            state.take(done);
        }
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
        let current_term = *term.borrow_and_update();
        let mut due = if can_plan { state.pass(current_term) } else { state.stay_idle() };
        state.snapshot.forget_old_reads(state.clock.moment());
        state.start_actions(current_term).await;
        tokio::task::yield_now().await;
        while Instant::now() < due {
            tokio::select! {
                update = updates.recv() => {
                    let Some(Update { change, is_routine }) = update else { return };
                    let unanswered = state.snapshot.healths.unanswered();
                    change(&mut state.snapshot);
                    // A failover may be waiting for the answer to a roll call.
                    let is_answer = state.snapshot.healths.unanswered() < unanswered;
                    due = due.min(state.due_after_change(is_routine && !is_answer));
                }
                Some(done) = answers.recv() => {
                    due = due.min(state.due_after_answer(done.pool));
                    state.take(done);
                    // What is left of the last plan need not wait for the next.
                    if Instant::now() < due {
                        let current_term = *term.borrow();
                        state.start_actions(current_term).await;
                    }
                }
                Ok(()) = term.changed() => break,
                Ok(()) = clearance.changed() => break,
                () = sleep_until(due) => {}
            }
        }
    }
}

impl<'a> State<'a> {
    fn new(
        clock: Clock,
        metrics: &'a Metrics,
        announcer: Announcer,
        executor: mpsc::Sender<(Action, Pool)>,
    ) -> Self {
        let (snapshot, memory, lanes) = Default::default();
        let [earliest, rested, gauges_due] = [Instant::now(); 3];
        Self {
            clock,
            metrics,
            announcer,
            executor,
            snapshot,
            memory,
            lanes,
            took: Duration::ZERO,
            earliest,
            rested,
            gauges_due,
        }
    }

    fn due_after_change(&self, is_routine: bool) -> Instant {
        (Instant::now() + LEAST_PAUSE).max(if is_routine { self.rested } else { self.earliest })
    }

    fn due_after_answer(&self, pool: Pool) -> Instant {
        if !pool.is_upkeep() {
            // A failover is a dozen calls in a row, so its answers wait for no others.
            self.earliest
        } else if self.lanes.has_waiting() {
            self.due_after_change(true)
        } else {
            (Instant::now() + LEAST_PAUSE).max(self.earliest + self.took * SHORT_REST)
        }
    }

    /// Returns when the next pass is due if nothing changes. A standby plans and reads too, so that
    /// its stopwatches are running when it takes over.
    fn pass(&mut self, term: Term) -> Instant {
        let (now, started) = (self.clock.now(), Instant::now());
        let leads = leader::leads(&term, now.moment);
        self.snapshot.failures = self.lanes.failures(now.moment);
        self.lanes.withdraw();
        let plan = plan::plan(&self.snapshot, &mut self.memory, now);
        self.metrics.count_pass(started.elapsed());
        self.lanes.offer(plan.actions, &self.snapshot, now.moment);
        self.took = started.elapsed();
        self.rested = Instant::now() + self.took * REST;
        if started >= self.gauges_due {
            let started = Instant::now();
            self.metrics.show(&self.snapshot, leads);
            self.gauges_due = Instant::now() + started.elapsed() * REST;
        }
        for news in plan.news.iter().filter(|_| leads) {
            log_context::of_news(news, &self.snapshot).in_scope(|| self.announcer.announce(news));
        }
        self.earliest = Instant::now() + self.took;
        let pause = plan.wake.map_or(LONGEST_PAUSE, |wake| wake.since(self.clock.moment()));
        self.earliest.max(Instant::now() + pause.clamp(LEAST_PAUSE, LONGEST_PAUSE))
    }

    fn stay_idle(&mut self) -> Instant {
        self.metrics.show_idle();
        self.lanes.offer(Vec::new(), &self.snapshot, self.clock.moment());
        Instant::now() + LONGEST_PAUSE
    }

    async fn start_actions(&mut self, term: Term) {
        for started in self.lanes.start(leader::leads(&term, self.clock.moment())) {
            let _ = self.executor.send(started).await;
        }
    }

    fn take(&mut self, Done { action, answer, at, .. }: Done) {
        let _about = log_context::of_action(&action, &self.snapshot).entered();
        self.metrics.count_action(&action, &answer.outcome);
        if answer.outcome == Outcome::Ok {
            for news in action.news() {
                self.metrics.count_news(news);
                self.announcer.announce(news);
            }
            if let Action::SetFailoverStatus { failover, from, news } = &action {
                self.metrics.count_recoveries(failover, news);
                self.metrics.count_transition(*from, failover);
            }
        }
        self.lanes.finish(&action, answer, &mut self.snapshot, at);
    }
}
