use std::process::ExitCode;

use clap::{Parser, Subcommand};
use picket_agent::{check, cleanup, daemon, mounts};
use picket_daemon::logging;

/// Checks this node's path to Ceph and its CSI mounts, and witnesses its peers.
#[derive(Parser)]
#[command(name = "picket-agent", version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    daemon: Option<daemon::Settings>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the checks once, with no cluster. Exits with 0 if healthy, 1 if not, 2 if it could not check
    Check(check::Settings),
    /// Print the CRDs of this release
    #[command(long_flag = "print-crds")]
    Crds,
    /// The process in which the agent probes mounts, since a probe can hang for good
    #[command(hide = true)]
    Probe,
    /// The process in which the agent removes one old client, since that can hang for good
    #[command(hide = true)]
    Remove(cleanup::removal::Settings),
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    match (arguments.command, arguments.daemon) {
        (Some(Command::Check(settings)), _) => check::run(&settings),
        (Some(Command::Crds), _) => picket_api::crds::print(),
        (Some(Command::Probe), _) => mounts::serve_probes(),
        (Some(Command::Remove(settings)), _) => cleanup::removal::run(settings),
        (None, Some(settings)) => {
            logging::start(settings.log_level, settings.log_format);
            // Every task runs on this thread, so every line carries the node, at any level.
            let _about = tracing::error_span!("about", node = settings.node_name).entered();
            picket_daemon::run(settings.log_level, daemon::run(settings))
        }
        (None, None) => {
            eprintln!(
                "error: give --node-name to run as the daemon, or `check` to check once; see --help"
            );
            ExitCode::from(2)
        }
    }
}
