use std::process::ExitCode;

use clap::Parser;
use picket_fencer::daemon::{self, Settings};

fn main() -> ExitCode {
    let settings = Settings::parse();
    picket_api::daemon::run(settings.log_level, daemon::run(settings))
}
