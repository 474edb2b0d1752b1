//! `kubectl picket`: shows what Picket knows and what it would do, through the API alone.

mod api;
mod cli;
mod completion;
mod daemons;
mod doctor;
mod explain;
mod fence;
mod inventory;
mod kubeconfig;
mod page;
mod pause;
mod release;
mod report;
mod room;
mod status;
mod terminal;
mod what_if;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use api::Server;
use cli::{Cli, Verb};

/// `doctor` has found something that would stop a failover. clap uses 2, for bad usage.
const UNWELL: u8 = 3;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    // An error only means that a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let program = words.next().unwrap_or_default();
    let outcome = if Path::new(&program).file_stem().is_some_and(|it| it == completion::PROGRAM) {
        completion::answer_kubectl(words.collect()).await.map(|()| ExitCode::SUCCESS)
    } else {
        run(Cli::parse()).await
    };
    outcome.unwrap_or_else(|error| {
        terminal::remark(&format!("error: {error:#}"));
        ExitCode::FAILURE
    })
}

async fn run(Cli { verb, output, connection }: Cli) -> Result<ExitCode> {
    let server = || Server::connect(&connection);
    match verb {
        Verb::Status { all } => output.show(&status::run(&server()?, all).await?),
        Verb::WhatIf { nodes } => output.show(&what_if::run(&server()?, &nodes).await?),
        Verb::Doctor => {
            let diagnosis = doctor::run(&server()?).await?;
            output.show(&diagnosis)?;
            return Ok(if diagnosis.has_problem() { UNWELL.into() } else { ExitCode::SUCCESS });
        }
        Verb::Explain { node } => output.show(&explain::run(&server()?, &node).await?),
        Verb::Fence { node, yes } => output.show(&fence::run(&server()?, &node, yes).await?),
        Verb::Release(wish) => output.show(&release::run(&server()?, &wish).await?),
        Verb::Pause { node, length } => {
            output.show(&pause::run(&server()?, node.as_deref(), Some(length)).await?)
        }
        Verb::Resume { node } => output.show(&pause::run(&server()?, node.as_deref(), None).await?),
        Verb::Report => terminal::print_json(&report::run(&server()?).await?),
        Verb::Crds => return Ok(picket_api::crds::print()),
        Verb::Completion { shell } => terminal::print(&completion::script(shell)),
    }?;
    Ok(ExitCode::SUCCESS)
}
