//! What the agent costs a node, beside node_exporter, and what an idle Picket costs the API server.

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use picket_api::node_health::HEARTBEAT;
use picket_lab::prometheus::{Series, sum};
use picket_lab::{Lab, Options, holds_for, scenario, wait_until};

use super::api_load::{self, Counts};
use super::figure::{Case, Target};
use super::watch::Helper;
use crate::rounds;
use crate::usage::Usage;

const AGENT: (&str, u16) = ("picket-agent", 9741);
const EXPORTER: (&str, u16) = ("prometheus-node-exporter", 9100);
const KUBELET_DIR: &str = "/var/lib/crowd";
/// Each node, with its volumes and its pod interfaces.
const CROWDS: [(&str, u32, u32); 3] = [("n1", 0, 0), ("n2", 100, 500), ("n3", 1000, 5000)];
/// The node that also runs node_exporter.
const COMPARED: &str = "n2";
/// As the chart's PodMonitor.
const SCRAPE_EVERY: Duration = Duration::from_secs(30);
const DEADLINE: Duration = Duration::from_secs(600);

/// One program on one node.
#[derive(Default)]
struct Samples {
    usages: Vec<Usage>,
    scrape_ms: Vec<f64>,
}

impl Samples {
    fn take(&mut self, lab: &Lab, node: &str, (program, port): (&str, u16)) -> Result<()> {
        let url = format!("http://127.0.0.1:{port}/metrics");
        let curl = ["curl", "-sS", "--fail", "-o", "/dev/null", "-w", "%{time_total}", &url];
        self.scrape_ms.push(1000.0 * lab.on(node, &curl)?.parse::<f64>()?);
        self.usages.push(Usage::on(lab, node, program)?);
        Ok(())
    }

    fn resident(&self, more: f64) -> impl Iterator<Item = f64> {
        self.usages.iter().map(move |usage| usage.resident_mib + more)
    }

    fn millicores(&self) -> impl Iterator<Item = f64> {
        let each = |pair: &[Usage]| pair[1].millicores_since(&pair[0], SCRAPE_EVERY.as_secs_f64());
        self.usages.windows(2).map(each)
    }
}

pub fn measure(report: &mut impl FnMut(Case)) -> Result<()> {
    // With four nodes, each agent has its full share of three peers.
    scenario(Options { nodes: 4, ..Options::default() }, |lab| {
        let _exporter = prepare(lab)?;
        let (start, before) = (Instant::now(), Counts::now(lab)?);
        let mut samples: [[Samples; 2]; 3] = Default::default();
        let mut after = None;
        for round in 0..=HEARTBEAT.div_duration_f64(SCRAPE_EVERY) as u32 {
            let due = start + SCRAPE_EVERY * round;
            holds_for("time passes", due.saturating_duration_since(Instant::now()), || Ok(true))?;
            after = Some(Counts::now(lab)?);
            for (index, program) in [AGENT, EXPORTER].into_iter().enumerate() {
                for ((node, ..), samples) in CROWDS.iter().zip(&mut samples) {
                    if program == AGENT || *node == COMPARED {
                        samples[index].take(lab, node, program)?;
                    }
                }
            }
        }
        summarise(&samples, probe_mib()?).into_iter().for_each(&mut *report);
        report(after.context("no time has passed")?.since(&before, lab.nodes().len()));
        Ok(())
    })
}

fn prepare(lab: &Lab) -> Result<Helper> {
    for (node, volumes, links) in CROWDS.into_iter().chain([("n4", 0, 0)]) {
        let mut script = lab.command_on(node, "/run/machines/crowd.sh")?;
        script.args([KUBELET_DIR, &volumes.to_string(), &links.to_string()]);
        let mut script = Helper::start(script.stdout(Stdio::null()))?;
        let status = picket_lab::wait_for("a crowd", DEADLINE, || Ok(script.0.try_wait()?))?;
        ensure!(status.success(), "cannot crowd {node}");
    }
    let mut exporter = lab.command_on(COMPARED, EXPORTER.0)?;
    exporter.arg(format!("--web.listen-address=127.0.0.1:{}", EXPORTER.1));
    let exporter = Helper::start(exporter.stderr(Stdio::null()))?;
    api_load::start_counting(lab)?;
    lab.upgrade_picket(&format!("agent.kubeletDir={KUBELET_DIR}"))?;
    rounds::start_afresh(lab)?;
    for (node, volumes, _) in CROWDS {
        wait_until(
            &format!("the agent of {node} to find {volumes} sound volumes"),
            DEADLINE,
            || {
                let metrics =
                    lab.http_get(node, &format!("http://127.0.0.1:{}/metrics", AGENT.1))?;
                let sound = sum(&Series::parse(&metrics)?, "picket_agent_volume_healthy", &[]);
                ensure!(sound == f64::from(volumes), "it has found {sound}");
                Ok(true)
            },
        )?;
    }
    // The last writes of the rollout are no part of an idle cluster's.
    sleep(SCRAPE_EVERY);
    Ok(exporter)
}

/// A node with no block device has no probing process that stays, so one is started here.
fn probe_mib() -> Result<f64> {
    let agent = &picket_image::build_static(&["picket-agent", "picket-fencer"])?[0];
    let mut command = Command::new(agent);
    let mut probe =
        Helper::start(command.arg("probe").stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    probe.0.stdin.as_mut().context("it has no input")?.write_all(b"s/\0")?;
    probe.0.stdout.as_mut().context("it has no output")?.read_exact(&mut [0; 4])?;
    Ok(Usage::of(probe.0.id())?.private_mib)
}

fn summarise(samples: &[[Samples; 2]; 3], probe_mib: f64) -> Vec<Case> {
    let mut cases = Vec::new();
    // The memory and the time of the case before, which has a tenth of the work.
    let mut tenth = (0.0, 0.0);
    for ((_, volumes, links), [agent, exporter]) in CROWDS.iter().zip(samples) {
        let mut case =
            Case::new(format!("agent with {volumes} volumes and {links} pod interfaces"));
        let (memory, time, scrape) = match volumes {
            0 => (None, None, None),
            100 => (Some(12.0), Some(6.0), None),
            _ => (Some(10.0 * tenth.0), Some(10.0 * tenth.1), Some(50.0)),
        };
        let resident = agent.resident(probe_mib);
        tenth = (
            case.add("resident, with a probe", "MiB", resident, memory.map(Target::WorstAtMost)),
            case.add(
                "CPU, with probes",
                "millicores",
                agent.millicores(),
                time.map(Target::MedianAtMost),
            ),
        );
        case.add("peak resident", "MiB", agent.usages.last().map(|it| it.peak_mib), None);
        case.add("scrape", "ms", agent.scrape_ms.clone(), scrape.map(Target::WorstAtMost));
        if !exporter.usages.is_empty() {
            let theirs = case.add("node_exporter: resident", "MiB", exporter.resident(0.0), None);
            case.add("node_exporter: CPU", "millicores", exporter.millicores(), None);
            let most = Some(Target::WorstAtMost(0.6));
            case.add("memory beside node_exporter's", "share", [tenth.0 / theirs], most);
        }
        cases.push(case);
    }
    cases
}
