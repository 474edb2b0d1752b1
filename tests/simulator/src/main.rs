use std::io::Write;
use std::num::NonZero;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use picket_simulator::{EVERY_OPTION_FROM, Way};

/// A quarter of a run's time went to the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs Picket's planner and its agent's judgement through seeded faults, and checks the promises.
#[derive(Parser)]
#[command(name = "picket-simulator")]
enum Command {
    /// Runs many seeds, and counts what they reached.
    Run {
        #[arg(long, default_value_t = 1_000_000)]
        seeds: u64,
        /// The first seed, counted from the first of that way.
        #[arg(long, default_value_t = 0)]
        from: u64,
        /// How the backends fence.
        #[arg(long, value_enum, default_value_t)]
        fence: Way,
        /// Turns every option of the policy on, and fences in each way in turn.
        #[arg(long, conflicts_with = "fence")]
        every_option: bool,
        /// Stops after this many violations.
        #[arg(long, default_value = "50")]
        enough: NonZero<usize>,
        /// Default: one for each core.
        #[arg(long)]
        threads: Option<NonZero<usize>>,
    },
    /// Runs one seed, and shows all that happens in it.
    Replay { seed: u64 },
    /// Removes each guard in turn from a copy of the sources, and requires a violation.
    Guards {
        /// Only those whose name contains one of these.
        words: Vec<String>,
    },
}

fn main() -> anyhow::Result<ExitCode> {
    let is_clean = match Command::parse() {
        Command::Run { seeds, from, fence, every_option, enough, threads } => {
            let first = if every_option { EVERY_OPTION_FROM } else { fence.first_seed() };
            let from = first.saturating_add(from);
            let threads = threads.map_or_else(std::thread::available_parallelism, Ok)?;
            let (started, seeds) = (Instant::now(), from..from.saturating_add(seeds));
            let survey = picket_simulator::survey(seeds, threads.get(), enough.get());
            print!("{}", survey.tally);
            survey.violations.iter().for_each(|(seed, it)| println!("seed {seed}: {it}"));
            // Scripted faults are no sample of how often anything happens.
            let is_sample = !picket_simulator::PLOTTED_SEEDS.contains(&from);
            let exceeded = if is_sample { survey.tally.exceeded_caps() } else { Vec::new() };
            exceeded.iter().for_each(|line| println!("over its cap: {line}"));
            let (count, took) = (survey.violations.len(), started.elapsed().as_secs());
            println!("{count} violations, in {took} s. `make simulate SEED=N` replays a seed.");
            count == 0 && exceeded.is_empty()
        }
        Command::Replay { seed } => {
            let outcome = picket_simulator::run(seed, true);
            writeln!(std::io::stdout(), "{}", outcome.trace.join("\n"))?;
            match &outcome.violation {
                Some(violation) => println!("seed {seed}: {violation}"),
                None => println!("seed {seed}: no violation"),
            }
            outcome.violation.is_none()
        }
        Command::Guards { words } => picket_simulator::guards::remove_each(&words)?,
    };
    Ok(if is_clean { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
