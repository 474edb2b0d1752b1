//! The programs that run in the lab's own pods: stand-ins for ceph-csi, the attacher and
//! csi-addons, the writer, and the sandbox's pause.

mod attacher;
mod ceph;
mod cluster;
mod csi_addons;
mod lease;
mod node_plugin;
mod writer;

use std::future::pending;

use anyhow::Result;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::cluster::ThisPod;

#[derive(Parser)]
enum Role {
    /// Holds a pod's namespaces.
    Pause,
    /// Writes to the ledger on /volume, and records acknowledgements in /acks.
    Writer(ThisPod),
    /// Stands in for ceph-csi's node plugin and its registrar.
    NodePlugin {
        driver: String,
        #[command(flatten)]
        pod: ThisPod,
    },
    /// Stands in for external-attacher.
    Attacher {
        driver: String,
        #[command(flatten)]
        pod: ThisPod,
    },
    /// Stands in for the csi-addons sidecar, and for ceph-csi's fencing behind it.
    CsiAddonsSidecar {
        driver: String,
        #[command(flatten)]
        pod: ThisPod,
    },
    /// Stands in for the csi-addons controller.
    CsiAddonsController(ThisPod),
}

async fn play(role: Role) -> Result<()> {
    match role {
        Role::Pause => pending().await,
        Role::Writer(pod) => tokio::task::spawn_blocking(move || writer::run(&pod)).await?,
        Role::NodePlugin { driver, pod } => node_plugin::run(driver, pod).await,
        Role::Attacher { driver, pod } => attacher::run(&driver, &pod).await,
        Role::CsiAddonsSidecar { driver, pod } => csi_addons::sidecar::run(&driver, &pod).await,
        Role::CsiAddonsController(pod) => csi_addons::controller::run(&pod).await,
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = play(Role::parse()) => result,
        // Returning would wait for the writer's thread. The originals release no Lease either.
        _ = terminate.recv() => std::process::exit(0),
    }
}
