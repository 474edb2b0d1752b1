//! `cargo lab bench`: failover speed, footprint and scale, each beside its target.

mod api_load;
mod chart;
mod compact;
mod failover;
mod figure;
mod fleet;
mod footprint;
mod watch;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum, value_parser};
use picket_lab::Run;

use compact::{Contender, Loss};
use figure::{Case, Target};

#[derive(Args)]
pub struct Settings {
    /// What to measure [default: all of it]
    parts: Vec<Part>,
    /// Print every figure, with its samples, as JSON in place of the table
    #[arg(long)]
    json: bool,
    /// How often each failover is timed
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..=100))]
    trials: u32,
    /// What the lost node of the compact lab held [default: each in turn]
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Loss::value_variants().to_vec(), hide_default_value = true)]
    losses: Vec<Loss>,
    /// What is timed in the compact lab [default: each in turn]
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Contender::value_variants().to_vec(), hide_default_value = true)]
    contenders: Vec<Contender>,
    /// The sizes of the simulated clusters, in nodes. The first is the yardstick for the others
    #[arg(long, default_value = "3,500,5000", value_delimiter = ',', value_parser = value_parser!(u32).range(3..=20_000))]
    fleets: Vec<u32>,
    /// The size of the simulated cluster that loses a tenth of its nodes at once
    #[arg(long, default_value_t = 5000, value_parser = value_parser!(u32).range(30..=20_000))]
    storm_fleet: u32,
    /// Also draw the failovers' steps into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// The size of the image
    Image,
    /// From a power cut to the first write, beside stock Kubernetes
    Failover,
    /// The same with a fence at the monitors, tuned, and three times the trials
    Key,
    /// The same when the node also ran Ceph and the control plane, with and without marking
    Compact,
    /// The agent beside node_exporter, and the load on an idle API server
    Footprint,
    /// The fencer in large clusters, and with 100 pods on the dead node
    Fleet,
    /// The fencer when a tenth of a large cluster is lost at once
    Storm,
}

pub fn run(settings: &Settings) -> Result<()> {
    let parts = if settings.parts.is_empty() { Part::value_variants() } else { &settings.parts };
    anyhow::ensure!(
        settings.chart.is_none() || parts.contains(&Part::Failover),
        "--chart needs the part `failover`"
    );
    let mut figures = Vec::new();
    let mut report = |case: Case| {
        // It is a long wait for the JSON, so the table is then shown as progress.
        if settings.json {
            eprint!("{case}")
        } else {
            print!("{case}")
        }
        figures.extend(case.figures);
    };
    let outcome = parts.iter().try_for_each(|part| match part {
        Part::Image => image().map(&mut report),
        Part::Failover => failover::measure(settings.trials, &mut report),
        Part::Key => failover::measure_with_key(settings.trials, &mut report),
        Part::Compact => {
            compact::measure((&settings.losses, &settings.contenders), settings.trials, &mut report)
        }
        Part::Footprint => footprint::measure(&mut report),
        Part::Fleet => fleet::measure(&settings.fleets, settings.trials, &mut report),
        Part::Storm => fleet::measure_storm(settings.storm_fleet, &mut report),
    });
    if settings.json {
        println!("{}", serde_json::to_string_pretty(&figures)?);
    }
    outcome?;
    settings.chart.iter().try_for_each(|file| {
        fs::write(file, chart::draw(&figures)?)
            .with_context(|| format!("cannot write {}", file.display()))
    })
}

/// Compressed with gzip, as a registry keeps it.
fn image() -> Result<Case> {
    let archive = tempfile::NamedTempFile::new()?;
    picket_image::picket(picket_image::PICKET)?.save(archive.path())?;
    let compressed = Command::new("gzip").arg("--stdout").arg(archive.path()).pipe(&[])?;
    let mut case = Case::new("image");
    case.add("compressed", "MB", [compressed.len() as f64 / 1e6], Some(Target::WorstAtMost(20.0)));
    Ok(case)
}
