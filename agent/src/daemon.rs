//! Wires the observers, the judgement and the reporters together.

use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::Parser;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use picket_api::daemon::{client, endpoint};
use picket_api::node_health::{NodeHealthSpec, Report};
use prometheus::Registry;
use tokio::sync::{Notify, mpsc, watch};
use tracing::level_filters::LevelFilter;

use crate::clients::Host;
use crate::judgement::Judgement;
use crate::metrics::Metrics;
use crate::node_health::{self, Stored};
use crate::observation::Observation;
use crate::{clients, monitors, netlink, peers};

/// A full queue makes the observers wait, and loses nothing.
const OBSERVATION_QUEUE: usize = 256;

/// Reports the addresses that Ceph sees for this node, its Ceph clients, and whether its peers are alive.
#[derive(Parser)]
#[command(name = "picket-agent", version)]
pub struct Settings {
    /// The name of this node in Kubernetes.
    #[arg(long, env = "NODE_NAME")]
    node_name: String,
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
    /// One of error, warn, info, debug and trace.
    #[arg(long, default_value = "info")]
    pub log_level: LevelFilter,
}

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let host =
        Host { kubelet: settings.kubelet_dir, proc: settings.proc_dir, sys: settings.sys_dir };
    let boot_id = host.boot_id().context("check --proc-dir")?;
    let listener = endpoint::listen(settings.port).await?;
    let client = client::connect().await?;
    let registry = Registry::new();
    let metrics = Metrics::new(&registry)?;
    tracing::info!(node = settings.node_name, boot_id, port = settings.port, "agent started");

    let (observe, observations) = mpsc::channel(OBSERVATION_QUEUE);
    let (store, stored) = watch::channel(Stored::NotListed);
    let (order, orders) = watch::channel(NodeHealthSpec::default());
    let (publish, reports) = watch::channel(None);
    let (ready, readiness) = watch::channel(Err("starting".to_owned()));
    let network_changed = Notify::new();
    let outlets = Outlets { order, publish, ready, metrics: &metrics };
    let node = &settings.node_name;

    tokio::select! {
        () = endpoint::serve(listener, registry, readiness) => {}
        () = node_health::follow(client.clone(), node, store) => {}
        () = netlink::watch(&network_changed) => {}
        () = peers::observe(settings.port, orders.clone(), observe.clone()) => {}
        () = monitors::observe(orders.clone(), &network_changed, observe.clone()) => {}
        () = clients::observe(host, orders, observe) => {}
        () = judge(Judgement::new(boot_id), stored.clone(), observations, outlets) => {}
        () = node_health::report(client, stored, reports, &metrics) => {}
    }
    bail!("a part of the agent has stopped")
}

struct Outlets<'a> {
    order: watch::Sender<NodeHealthSpec>,
    publish: watch::Sender<Option<(Option<i64>, Report)>>,
    ready: watch::Sender<endpoint::Readiness>,
    metrics: &'a Metrics,
}

async fn judge(
    mut judgement: Judgement,
    mut stored: watch::Receiver<Stored>,
    mut observations: mpsc::Receiver<Observation>,
    outlets: Outlets<'_>,
) {
    let mut generation = None;
    let mut last: Option<Report> = None;
    loop {
        let was_at = generation;
        tokio::select! {
            Ok(()) = stored.changed() => {
                if let Stored::Present(health) = &*stored.borrow_and_update() {
                    generation = health.metadata.generation;
                    judgement.follow(health);
                    if *outlets.order.borrow() != health.spec {
                        outlets.order.send_replace(health.spec.clone());
                    }
                }
            }
            Some(observation) = observations.recv() => judgement.observe(observation),
            else => return,
        }
        let readiness = match &*stored.borrow() {
            Stored::NotListed => Err("the API server has not answered yet".to_owned()),
            _ => judgement.readiness(),
        };
        let _ = outlets.ready.send_replace(readiness);

        let report = judgement.report(Time(Timestamp::now()));
        let is_news = last.as_ref().is_none_or(|last| node_health::is_news(last, &report));
        if is_news {
            outlets.metrics.show(&report);
            last = Some(report.clone());
        }
        // The reporter always finds the latest figures, but is only woken for news.
        outlets.publish.send_if_modified(|published| {
            *published = (!report.node_uid.is_empty()).then_some((generation, report));
            is_news || generation != was_at
        });
    }
}
