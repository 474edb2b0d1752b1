//! What both daemons need: an API client with deadlines, logging and the HTTP endpoint.

pub mod client;
pub mod endpoint;
pub mod logging;

use std::process::ExitCode;

use anyhow::Context;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

/// Runs `daemon` on one thread until it fails or the process is told to stop. It logs text,
/// unless [`logging::start`] has been called.
pub fn run(log_level: LevelFilter, daemon: impl Future<Output = anyhow::Result<()>>) -> ExitCode {
    logging::start(log_level, logging::LogFormat::Text);
    match run_until_signal(daemon) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run_until_signal(daemon: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    // An error only means that a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(16)
        .build()
        .context("cannot start the runtime")?;
    let outcome = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        tokio::select! {
            outcome = daemon => outcome,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    });
    // A blocking call cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// Runs a daemon's parts side by side. Unlike `select!`, it polls only the one that was woken.
pub async fn until_one_ends(parts: impl IntoIterator<Item = impl Future<Output = ()>>) {
    FuturesUnordered::from_iter(parts).next().await;
}

/// `text`, cut to at most `max` bytes.
pub fn clip(text: &str, max: usize) -> &str {
    &text[..text.floor_char_boundary(max)]
}
