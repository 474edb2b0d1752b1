//! The real fencer and the real API server, with simulated kubelets, agents and csi-addons.

mod agent;
mod etcd;
mod simulation;
mod specimens;
mod storm;
mod trials;

use std::fs::{self, File};
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use picket_lab::installation::{CHART, shipped};
use picket_lab::{Lab, PICKET_NAMESPACE, api_scenario};
use serde_json::{Value, json};

use super::figure::Case;
use super::watch::{FENCES, Helper, Watch};
use crate::rounds;
use etcd::Etcd;
use simulation::{Simulation, VOLUMES_PER_NODE};
use specimens::{Member, Specimens};
use trials::Fleet;

const CONTROL: &str = "control";
const DEADLINE: Duration = Duration::from_secs(90);

pub fn measure(sizes: &[u32], trials: u32, report: &mut impl FnMut(Case)) -> Result<()> {
    let mut yardstick = None;
    in_fleets(sizes, |fleet| fleet.measure(trials, &mut yardstick), report)
}

pub fn measure_storm(size: u32, report: &mut impl FnMut(Case)) -> Result<()> {
    in_fleets(&[size], |fleet| fleet.storm(), report)
}

fn in_fleets(
    sizes: &[u32],
    mut work: impl FnMut(&Fleet) -> Result<Vec<Case>> + Send,
    report: &mut impl FnMut(Case),
) -> Result<()> {
    let fencer = &picket_image::build_static(&["picket-agent", "picket-fencer"])?[1];
    let specimens = Specimens::collect()?;
    for &size in sizes {
        let mut cases = Vec::new();
        api_scenario(|lab| {
            install(lab, &specimens)?;
            lab.within(CONTROL, || {
                simulate(lab, &specimens, size, fencer, |fleet| {
                    cases = work(fleet)?;
                    Ok(())
                })
            })?
        })?;
        cases.into_iter().for_each(&mut *report);
    }
    Ok(())
}

fn install(lab: &Lab, specimens: &Specimens) -> Result<()> {
    // They would start pods on the simulated nodes, and find no claim for the volumes. If they
    // were ended, they would be started again.
    lab.on(CONTROL, &["sh", "-c", "kill -STOP $(pidof kube-controller-manager kube-scheduler)"])?;
    lab.prepare_stand_ins()?;
    lab.apply(&specimens.csi)?;
    let [chart, example] =
        [CHART, "deploy/examples/rook-csi-addons.yaml"].map(|it| shipped(it).display().to_string());
    lab.helm(&["install", "picket", &chart, "-n", PICKET_NAMESPACE, "--create-namespace"])?;
    lab.kubectl(&["wait", "--for=condition=Established", "crds", "--all"])?;
    lab.kubectl(&["apply", "-f", &example])?;
    lab.enforce()?;
    rounds::settle_quickly(lab)
}

fn simulate(
    lab: &Lab,
    specimens: &Specimens,
    size: u32,
    fencer: &Path,
    work: impl FnOnce(&Fleet) -> Result<()>,
) -> Result<()> {
    let (etcd, members) = (Etcd::new(), || (0..size).map(Member));
    eprintln!("storing {size} nodes and {} volumes", size * VOLUMES_PER_NODE);
    etcd.put(
        members()
            .flat_map(|it| (0..VOLUMES_PER_NODE).map(move |volume| specimens.volume(it, volume))),
    )?;
    etcd.put(members().flat_map(|it| {
        [specimens.node(it, VOLUMES_PER_NODE), specimens.agent_pod(it), it.lease()]
    }))?;

    let simulation = &Simulation::new(specimens, size);
    let healths = Watch::start(lab, "/apis/picket.dev/v1/nodehealths")?;
    let fences = Watch::start(lab, FENCES)?;
    let command = fencer_command(lab, fencer)?;
    // Or it would show only when a wait of many minutes has run out.
    let say = |error: &anyhow::Error| eprintln!("a part of the simulation has stopped: {error:#}");
    thread::scope(|scope| {
        let threads = [
            scope.spawn(move || simulation.run_kubelets().inspect_err(say)),
            scope.spawn(move || simulation.run_agents(&healths).inspect_err(say)),
            scope.spawn(move || simulation.run_csi_addons(&fences).inspect_err(say)),
        ];
        let outcome = Fleet::start(lab, simulation, command).and_then(|fleet| work(&fleet));
        simulation.end();
        // If a part of the simulation has failed, that is the cause of any other failure.
        for thread in threads {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        outcome
    })
}

/// Starts a fencer with the token of the chart's account.
fn fencer_command<'a>(
    lab: &'a Lab,
    program: &Path,
) -> Result<impl Fn() -> Result<Helper> + use<'a>> {
    let folder = picket_lab::folder();
    let token = lab.kubectl(&[
        "create",
        "token",
        "picket-fencer",
        "-n",
        PICKET_NAMESPACE,
        "--duration=24h",
    ])?;
    let mut config: Value =
        serde_json::from_slice(&fs::read(folder.join("credentials/admin.kubeconfig"))?)?;
    config["users"][0]["user"]["token"] = json!(token.trim());
    config["contexts"][0]["context"]["namespace"] = json!(PICKET_NAMESPACE);
    let kubeconfig = folder.join("credentials/fencer.kubeconfig");
    fs::write(&kubeconfig, config.to_string())?;
    let program = program.display().to_string();
    Ok(move || {
        let log = File::options()
            .create(true)
            .append(true)
            .open(folder.join(CONTROL).join("picket-fencer.log"))?;
        Helper::start(
            lab.admin_command(&program)?
                .env("KUBECONFIG", &kubeconfig)
                .stdout(log.try_clone()?)
                .stderr(log),
        )
    })
}
