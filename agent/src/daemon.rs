//! Wires the observers, the judgement and the reporters together.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, bail};
use futures::FutureExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use picket_api::node_health::NodeHealthSpec;
use picket_daemon::logging::LogFormat;
use picket_daemon::{client, endpoint, until_one_ends};
use prometheus::Registry;
use tokio::sync::{Notify, mpsc, watch};
use tracing::level_filters::LevelFilter;

use crate::cleanup::Cleaner;
use crate::finding::Finding;
use crate::host::Host;
use crate::judgement::Judgement;
use crate::metrics::Metrics;
use crate::network::Paths;
use crate::node_health::{self, Statement, Stored};
use crate::observation::{Observation, Seen};
use crate::{api_server, clients, monitors, mounts, network, node_feature, old_pods, peers};

/// A full queue makes the observers wait, and loses nothing.
const OBSERVATION_QUEUE: usize = 256;

#[derive(clap::Args)]
pub struct Settings {
    /// The name of this node in Kubernetes.
    #[arg(long, env = "NODE_NAME")]
    pub node_name: String,
    /// The node's own address, whose links are checked. Repeat it for dual stack.
    #[arg(long = "node-address", value_name = "IP", env = "NODE_IP", value_delimiter = ',')]
    node_addresses: Vec<IpAddr>,
    /// Serves /metrics, /healthz and /readyz. Witnesses probe it, so it is the same on every node.
    #[arg(long, default_value_t = 9741)]
    port: u16,
    /// The kubelet's root directory, mounted at the same path as on the host.
    #[arg(long, default_value = "/var/lib/kubelet")]
    kubelet_dir: PathBuf,
    /// Where the host's /proc is mounted.
    #[arg(long, default_value = "/proc")]
    proc_dir: PathBuf,
    /// Where the host's /sys is mounted.
    #[arg(long, default_value = "/sys")]
    sys_dir: PathBuf,
    /// Where the host's /dev is mounted. It turns on the reading of RBD devices, which needs privilege.
    #[arg(long)]
    dev_dir: Option<PathBuf>,
    /// Obey orders to unmount, to reboot or to stop old pods. It needs every privilege, and the host's PID namespace.
    #[arg(long)]
    allow_cleanup: bool,
    /// One of error, warn, info, debug and trace.
    #[arg(long, default_value = "info")]
    pub log_level: LevelFilter,
    /// With json, each line of the log is one object.
    #[arg(long, value_enum, default_value_t)]
    pub log_format: LogFormat,
}

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let host = Host {
        kubelet: settings.kubelet_dir,
        proc: settings.proc_dir,
        sys: settings.sys_dir,
        dev: settings.dev_dir,
    };
    let boot_id = host.boot_id().context("check --proc-dir")?;
    let listener = endpoint::listen(settings.port).await?;
    peers::leave_probes_to_kernel(&listener);
    let client = client::connect().await?;
    let registry = Registry::new();
    let metrics = Metrics::new(&registry)?;
    let node = &settings.node_name;
    tracing::info!(boot_id, port = settings.port, "agent started");

    let cleaner =
        Cleaner::new(client.clone(), node, &boot_id, host.clone(), settings.allow_cleanup);
    let judgement = Judgement::new(boot_id, settings.node_addresses);
    let (observe, observations) = mpsc::channel(OBSERVATION_QUEUE);
    let (store, stored) = watch::channel(Stored::NotListed);
    let outlets = Outlets {
        orders: watch::Sender::default(),
        paths: watch::Sender::new(judgement.paths()),
        statement: watch::Sender::default(),
        features: watch::Sender::default(),
        readiness: watch::Sender::new(Err("starting".to_owned())),
        metrics: &metrics,
    };
    let (path_changed, api_trouble, cleaned) = (Notify::new(), Notify::new(), Notify::new());
    let orders = || outlets.orders.subscribe();
    let (found_blocklisted, blocklisted) = watch::channel(Default::default());

    until_one_ends([
        endpoint::serve(listener, registry, outlets.readiness.subscribe()).boxed_local(),
        node_health::follow(client.clone(), node, store, &api_trouble).boxed_local(),
        api_server::observe(client.clone(), &api_trouble, observe.clone()).boxed_local(),
        network::observe(outlets.paths.subscribe(), &path_changed, observe.clone()).boxed_local(),
        peers::observe(settings.port, orders(), observe.clone()).boxed_local(),
        monitors::observe(orders(), &path_changed, observe.clone()).boxed_local(),
        mounts::observe(host.clone(), observe.clone(), found_blocklisted).boxed_local(),
        old_pods::stop(host.clone(), settings.allow_cleanup, orders(), blocklisted).boxed_local(),
        cleaner.obey(orders(), &cleaned, observe.clone()).boxed_local(),
        clients::observe(host, orders(), &cleaned, observe).boxed_local(),
        judge(judgement, stored.clone(), observations, &outlets).boxed_local(),
        node_feature::publish(client.clone(), node, outlets.features.subscribe()).boxed_local(),
        node_health::report(client, stored, outlets.statement.subscribe(), &metrics, &api_trouble)
            .boxed_local(),
    ])
    .await;
    bail!("a part of the agent has stopped")
}

/// Where the judgement's results go.
struct Outlets<'a> {
    orders: watch::Sender<NodeHealthSpec>,
    paths: watch::Sender<Paths>,
    statement: watch::Sender<Option<Statement>>,
    features: watch::Sender<node_feature::Wanted>,
    readiness: watch::Sender<endpoint::Readiness>,
    metrics: &'a Metrics,
}

/// Wakes the receivers only for a change.
fn update<T: PartialEq>(outlet: &watch::Sender<T>, value: T) {
    outlet.send_if_modified(|old| std::mem::replace(old, value) != *old);
}

async fn judge(
    mut judgement: Judgement,
    mut stored: watch::Receiver<Stored>,
    mut observations: mpsc::Receiver<Observation>,
    outlets: &Outlets<'_>,
) {
    let now = || Time(Timestamp::now());
    let mut statement = Statement {
        generation: None,
        report: judgement.report(now()),
        hardware_addresses: Vec::new(),
        assessment: Default::default(),
    };
    let mut findings = Vec::new();
    let mut checks_changed = true;
    loop {
        let report = judgement.report(now());
        let mut is_news = node_health::is_news(&statement.report, &report);
        statement.report = report;
        if is_news || checks_changed {
            outlets.metrics.show_report(&statement.report);
        }
        if checks_changed {
            is_news |= judgement.hardware_addresses() != statement.hardware_addresses;
            statement.hardware_addresses = judgement.hardware_addresses().to_vec();
            let assessment = judgement.assess();
            is_news |= assessment != *statement.assessment;
            statement.assessment = assessment.into();
            log_changes(&std::mem::replace(&mut findings, judgement.findings()), &findings);
            outlets.metrics.show_health(
                judgement.health(),
                &statement.assessment.conditions,
                &findings,
            );
            update(&outlets.paths, judgement.paths());
            let orders = outlets.orders.borrow().clone();
            update(
                &outlets.features,
                orders
                    .node_feature
                    .then(|| (orders.node_uid, statement.assessment.features.clone())),
            );
        }
        let is_listed = !matches!(*stored.borrow(), Stored::NotListed);
        update(
            &outlets.readiness,
            judgement.readiness().and(if is_listed {
                Ok(())
            } else {
                Err("the API server has not answered yet".to_owned())
            }),
        );
        // The reporter always finds the latest figures, but is only woken for news.
        outlets.statement.send_if_modified(|published| {
            let has_new_orders =
                published.as_ref().map(|old| old.generation) != Some(statement.generation);
            *published = statement.generation.map(|_| statement.clone());
            published.is_some() && (is_news || has_new_orders)
        });

        checks_changed = loop {
            tokio::select! {
                Ok(()) = stored.changed() => {
                    if let Stored::Present(health) = &*stored.borrow_and_update() {
                        statement.generation = health.metadata.generation;
                        judgement.follow(health);
                        update(&outlets.orders, health.spec.clone());
                    }
                    break true;
                }
                Some(observation) = observations.recv() => {
                    let is_peer = matches!(observation.seen, Seen::Peer { .. });
                    let is_check = !is_peer && !matches!(observation.seen, Seen::Interfaces(_));
                    judgement.observe(observation);
                    // Peers are heard from a dozen times a second, mostly with nothing new.
                    if !is_peer || judgement.peers() != statement.report.peers {
                        break is_check;
                    }
                }
                else => return,
            }
        };
    }
}

/// The log is the only record of what a node found while it could not reach the API server.
fn log_changes(before: &[Finding], after: &[Finding]) {
    let is_in = |finding: &Finding, others: &[Finding]| {
        others
            .iter()
            .any(|other| (other.reason, &other.subject) == (finding.reason, &finding.subject))
    };
    for found in after.iter().filter(|finding| !is_in(finding, before)) {
        tracing::warn!(reason = <&str>::from(found.reason), "{}", found.message);
    }
    for gone in before.iter().filter(|finding| !is_in(finding, after)) {
        tracing::info!(reason = <&str>::from(gone.reason), subject = gone.subject, "cleared");
    }
}
