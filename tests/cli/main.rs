//! `cargo lab`: the lab's verbs.

mod bench;
mod rounds;
mod soak;
mod usage;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::{Args, Parser};
use picket_lab::{CephRelease, Lab, Network, Options, Storage, Way};

/// Tells a lab that could not do as asked from an audit that failed, which exits with 1.
const TROUBLE: u8 = 2;

/// Real Kubernetes and real Ceph on this machine. Needs root.
#[derive(Parser)]
#[command(bin_name = "cargo lab")]
enum Verb {
    /// Bring the lab up, and return when everything is ready
    Up {
        /// How many nodes to start; they are named n1, n2, ...
        #[arg(long, default_value_t = Options::default().nodes)]
        nodes: u8,
        /// Run Ceph and the control plane on the three nodes, as most Rook clusters do
        #[arg(long)]
        compact: bool,
        /// Apply the tuned profile: to Picket, the kubelets and a compact lab's Ceph
        #[arg(long)]
        tuned: bool,
        /// Leave out Picket
        #[arg(long)]
        no_picket: bool,
        /// Leave out the stand-ins for ceph-csi and csi-addons, and their CRDs
        #[arg(long)]
        no_csi: bool,
        /// Run the real ceph-csi, attacher, registrar and csi-addons, from their programs in DIR
        #[arg(long, value_name = "DIR", conflicts_with = "no_csi")]
        csi_from: Option<PathBuf>,
        /// How Picket fences
        #[arg(long, value_enum, default_value_t)]
        fence: Way,
        /// Which Ceph runs
        #[arg(long, value_enum, default_value_t)]
        ceph: CephRelease,
    },
    /// Build what the scenarios run, so that none has to wait for it
    Build,
    /// Build Picket's image and put it on every node, in place of a push to a registry
    LoadImage {
        /// The image's name and tag
        #[arg(default_value = picket_image::PICKET)]
        name: String,
    },
    /// Stand in for Rook's operator: make the Ceph user and the Secret of the example's CephClient
    Rook,
    /// Take the lab down, and remove all of it
    Down,
    /// Cut a node's power in a lab of its own, and show the failover and the rejoin
    Demo,
    /// Measure failover speed, footprint and scale, in labs of its own
    Bench(bench::Settings),
    /// Play random faults in a lab of its own: exits with 1 if any did harm
    Soak(soak::Settings),
    /// Run kubectl as the cluster's administrator
    Kubectl(Passed),
    /// Run helm as the cluster's administrator
    Helm(Passed),
    /// Run ceph as Ceph's administrator
    Ceph(Passed),
    /// Run a command on a node
    On {
        node: String,
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Cut a node off from one network, or from both
    Cut { node: String, network: Option<Network> },
    /// Connect a node to both networks again
    Heal { node: String },
    /// Cut a node's power
    PowerOff { node: String },
    /// Boot a node, and return when it is Ready
    PowerOn { node: String },
    /// Start a StatefulSet whose pod NAME-0 writes to a new volume
    Writer {
        name: String,
        storage: Storage,
        /// Where the pod starts; it may move from there
        #[arg(long)]
        node: String,
    },
    /// Check a writer's volume: exits with 1 on a lost or stale write, and with 2 on no verdict
    Audit { name: String },
}

#[derive(Args)]
#[command(disable_help_flag = true)]
struct Passed {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

fn main() -> ExitCode {
    perform(Verb::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(TROUBLE)
    })
}

fn perform(verb: Verb) -> Result<ExitCode> {
    match verb {
        Verb::Up { nodes, compact, tuned, no_picket, no_csi, csi_from, fence, ceph } => {
            Lab::up(Options {
                nodes,
                compact,
                tuned,
                picket: !no_picket,
                csi: !no_csi,
                csi_from: csi_from.or(Options::default().csi_from),
                fence,
                ceph,
                ..Options::default()
            })?
            .keep()
        }
        Verb::Build => {
            picket_lab::build_images(&Options::default())?;
            picket_lab::Release::last()?;
        }
        Verb::LoadImage { name } => {
            Lab::open()?.load_picket_image(&name)?;
            println!("{name} is on every node");
        }
        Verb::Rook => Lab::open()?.serve_ceph_client()?,
        Verb::Demo => picket_lab::demo()?,
        Verb::Bench(settings) => bench::run(&settings)?,
        Verb::Soak(settings) => return Ok(ExitCode::from(u8::from(!soak::run(&settings)?))),
        Verb::Down => Lab::down()?,
        Verb::Kubectl(passed) => hand_over(Lab::open()?.admin_command("kubectl")?, &passed.args)?,
        Verb::Helm(passed) => hand_over(Lab::open()?.admin_command("helm")?, &passed.args)?,
        Verb::Ceph(passed) => hand_over(Lab::open()?.ceph_command("ceph")?, &passed.args)?,
        Verb::On { node, command } => {
            hand_over(Lab::open()?.command_on(&node, &command[0])?, &command[1..])?;
        }
        Verb::Cut { node, network } => {
            let networks = network.map_or(Network::BOTH.to_vec(), |one| vec![one]);
            Lab::open()?.cut(&node, &networks)?;
        }
        Verb::Heal { node } => Lab::open()?.heal(&node)?,
        Verb::PowerOff { node } => Lab::open()?.power_off(&node)?,
        Verb::PowerOn { node } => Lab::open()?.power_on(&node)?,
        Verb::Writer { name, storage, node } => {
            let pod = Lab::open()?.start_writer(&name, storage, &node)?.pod();
            println!("{pod} is writing on {node}");
        }
        Verb::Audit { name } => return audit(&name),
    }
    Ok(ExitCode::SUCCESS)
}

/// Becomes the command, so that its terminal, signals and exit code are the caller's.
fn hand_over(mut command: Command, args: &[String]) -> Result<()> {
    Err(command.args(args).exec()).context("cannot enter the lab")
}

fn audit(name: &str) -> Result<ExitCode> {
    let lab = Lab::open()?;
    let writer = lab.writer(name)?;
    let audit = writer.audit()?;
    for owner in writer.owners()? {
        let (first, last) = (owner.first, owner.last);
        println!("{} wrote slots {} to {}", first.node, first.slot, last.slot);
    }
    println!("{audit}");
    Ok(ExitCode::from(u8::from(!audit.is_clean())))
}
