use std::process::ExitCode;

use clap::{Parser, Subcommand};
use picket_daemon::logging;
use picket_fencer::daemon::{self, Settings};

/// Notices a lost node, fences it from Ceph, moves its pods, and lets it back in on proof.
#[derive(Parser)]
#[command(name = "picket-fencer", version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Subcommand)]
enum Command {
    /// Print the CRDs of this release
    #[command(long_flag = "print-crds")]
    Crds,
}

fn main() -> ExitCode {
    let Arguments { command, settings } = Arguments::parse();
    if let Some(Command::Crds) = command {
        return picket_api::crds::print();
    }
    logging::start(settings.log_level, settings.log_format);
    picket_daemon::run(settings.log_level, daemon::run(settings))
}
