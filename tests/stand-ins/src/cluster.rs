//! A stand-in's place in the cluster, and its way to the API server.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::Client;
use kube::runtime::watcher;

/// Far longer than a healthy API server takes on a busy machine.
const CALL_DEADLINE: Duration = Duration::from_secs(10);

/// The pod that this process runs in, from the downward API.
#[derive(Clone, clap::Args)]
pub struct ThisPod {
    #[arg(long, env = "POD_NAME")]
    pub name: String,
    #[arg(long, env = "POD_NAMESPACE")]
    pub namespace: String,
    #[arg(long, env = "POD_UID")]
    pub uid: String,
    #[arg(long, env = "NODE_NAME")]
    pub node: String,
}

pub async fn connect() -> Result<Client> {
    // This fails only when a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    Ok(Client::try_default().await?)
}

/// Gives up on a silently dead API server after 45 s, as client-go does. kube adds 5 s to this.
pub fn watch_config() -> watcher::Config {
    watcher::Config::default().timeout(40)
}

/// Puts a deadline on a call to the API server.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(CALL_DEADLINE, request).await;
    Ok(answer.context("the API server did not answer")??)
}
