//! From a power cut to the first write on the new node: with Picket, and with stock Kubernetes.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use picket_api::failover::Phase;
use picket_lab::{Lab, Options, Way, Writer, condition_is_true, scenario, wait_for};

use super::figure::{Case, Target, median, seconds};
use super::watch::{Event, FENCES, Release, Watch, fence_times};
use crate::rounds;

/// The writers go back and forth between these. The others hold the fencer and the fence path.
const PAIR: [&str; 2] = ["n2", "n3"];
const SPARED: [&str; 2] = ["n1", "n4"];
const DEADLINE: Duration = Duration::from_secs(180);
/// Kubelets renew their Leases, and on defaults update their status, once in this time.
pub const KUBELET_PERIOD: Duration = Duration::from_secs(10);
/// A trial that takes this much more than its `silence` has its logs saved.
const UNEXPLAINED: Duration = Duration::from_secs(14);
const STOCK_TRIALS: u32 = 3;
const FAILOVERS: &str = "/apis/picket.dev/v1/failovers";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

pub const TOTAL: &str = "power cut to first write";
/// They follow each other, and add up to the total.
pub const STEPS: [&str; 7] = [
    "silence",
    "Picket: verdict, and fence requested",
    "csi-addons: fence",
    "Picket: pods removed, volumes released",
    "Kubernetes: NotReady",
    "Kubernetes: reschedule, detach, attach",
    "kubelet: mount, start, write",
];

struct Trial {
    /// Seconds, for each of `STEPS`.
    steps: [f64; 7],
    cephfs: f64,
}

impl Trial {
    fn total(&self) -> f64 {
        self.steps.iter().sum()
    }
}

/// Those of [`measure`], which have the same steps.
pub const CASES: [&str; 3] =
    ["stock Kubernetes, out-of-service at NotReady", "Picket, tuned", "Picket, defaults"];

pub fn measure(trials: u32, report: &mut impl FnMut(Case)) -> Result<()> {
    let stock = play(
        Options { tuned: true, picket: false, ..Options::default() },
        STOCK_TRIALS.min(trials),
    )?;
    let stock_median = median(&stock.iter().map(Trial::total).collect::<Vec<_>>());
    report(summary(CASES[0], &stock, None));
    for (name, tuned, most) in [(CASES[1], true, 5.0), (CASES[2], false, 20.0)] {
        let played = play(Options { tuned, ..Options::default() }, trials)?;
        let mut case = summary(name, &played, Some(Target::MedianAtMost(most)));
        let shares = played.iter().map(|trial| trial.steps[1] + trial.steps[3]);
        case.add("Picket's own share", "s", shares, Some(Target::MedianAtMost(0.5)));
        let faster = stock_median / case.figures[0].median;
        case.add("faster than stock", "times", [faster], tuned.then_some(Target::AtLeast(10.0)));
        report(case);
    }
    Ok(())
}

/// As the Rook example fences, with three times the trials, so that a rare wait shows.
pub fn measure_with_key(trials: u32, report: &mut impl FnMut(Case)) -> Result<()> {
    let played =
        play(Options { tuned: true, fence: Way::Monitors, ..Options::default() }, 3 * trials)?;
    let mut case = summary("Picket with a key, tuned", &played, Some(Target::MedianAtMost(4.0)));
    for figure in case.figures.iter_mut().filter(|it| it.measure == STEPS[2]) {
        figure.measure = "the monitors: fence".into();
    }
    let median = case.median_of(TOTAL);
    let beyond = played.iter().map(|trial| trial.total() - median);
    case.add("beyond the median", "s", beyond, Some(Target::WorstAtMost(3.0)));
    report(case);
    Ok(())
}

fn summary(name: &str, trials: &[Trial], target: Option<Target>) -> Case {
    let mut case = Case::new(name);
    case.add(TOTAL, "s", trials.iter().map(Trial::total), target);
    for (index, step) in STEPS.iter().enumerate() {
        if trials.iter().any(|trial| trial.steps[index] != 0.0) {
            case.add(step, "s", trials.iter().map(|trial| trial.steps[index]), None);
        }
    }
    case.add("power cut to first write on CephFS", "s", trials.iter().map(|it| it.cephfs), None);
    case
}

fn play(options: Options, count: u32) -> Result<Vec<Trial>> {
    let silence = options.picket.then_some(Duration::from_secs(if options.tuned { 2 } else { 10 }));
    let (mut trials, has_key) = (Vec::new(), options.fence.has_key());
    scenario(Options { nodes: 4, ..options }, |lab| {
        if silence.is_some() {
            rounds::settle_quickly(lab)?;
        }
        let writers = lab.start_writers(PAIR[0])?;
        lab.kubectl(&["cordon", SPARED[0], SPARED[1]])?;
        for (index, victim) in (0..count).zip(PAIR.into_iter().cycle()) {
            // Each trial would otherwise meet the kubelets at the same point of their cycle.
            sleep(KUBELET_PERIOD * index / count);
            let trial = cut(lab, victim, &writers, silence, has_key)?;
            eprintln!("trial {}: {:.2} s, by step {:.2?}", index + 1, trial.total(), trial.steps);
            if silence.is_some_and(|silence| trial.total() > (silence + UNEXPLAINED).as_secs_f64())
            {
                lab.diagnose();
            }
            trials.push(trial);
            lab.power_on(victim)?;
            if silence.is_some() {
                lab.wait_for_failover(victim, Phase::Completed, "Rejoined", DEADLINE)?;
                rounds::start_afresh(lab)?;
            } else {
                declare_repaired(lab, victim)?;
            }
        }
        rounds::audit(&writers)
    })?;
    Ok(trials)
}

/// Sets out-of-service the moment that a node which is off turns NotReady, and returns when it did.
pub fn declare_lost(lab: &Lab, victim: &str) -> Result<SystemTime> {
    // The first call may go to an API server that was on the node.
    let path = format!("/api/v1/nodes?fieldSelector=metadata.name={victim}");
    let node = wait_for("a watch", DEADLINE, || Watch::start(lab, &path).map(Some))?;
    let not_ready =
        node.time_of("NotReady", DEADLINE, |it| !condition_is_true(&it.object, "Ready"))?;
    let taint = format!("{OUT_OF_SERVICE}=nodeshutdown:NoExecute");
    // Kubernetes taints the Node at the same time.
    wait_for("the taint", DEADLINE, || lab.kubectl(&["taint", "node", victim, &taint]).map(Some))?;
    Ok(not_ready)
}

pub fn declare_repaired(lab: &Lab, victim: &str) -> Result<()> {
    lab.kubectl(&["taint", "node", victim, &format!("{OUT_OF_SERVICE}-")]).map(drop)
}

/// With no `silence` there is no Picket.
fn cut(
    lab: &Lab,
    victim: &str,
    writers: &[Writer],
    silence: Option<Duration>,
    has_key: bool,
) -> Result<Trial> {
    let owners = rounds::owner_counts(writers)?;
    let fences = Watch::start(lab, if has_key { FAILOVERS } else { FENCES })?;
    let release = Release::watch(lab, victim)?;
    let attachments = Watch::start(lab, "/apis/storage.k8s.io/v1/volumeattachments")?;
    let pods = Watch::start(lab, "/api/v1/namespaces/default/pods")?;
    // Until they have connected, the watches' processes compete with the lab's.
    sleep(Duration::from_millis(500));
    let cut = SystemTime::now();
    lab.power_off(victim)?;

    let milestones = if let Some(silence) = silence {
        let enters =
            |phase| fences.time_of(phase, DEADLINE, |it| it.object["status"]["phase"] == phase);
        let (asked, fenced) = if has_key {
            (enters("Fencing")?, enters("Evacuating")?)
        } else {
            fence_times(&fences, DEADLINE)?
        };
        let released = release.time(DEADLINE)?;
        [cut + silence, asked, fenced, released, released]
    } else {
        [cut, cut, cut, cut, declare_lost(lab, victim)?]
    };
    let attached = attachments.time_of("the volume to be attached again", DEADLINE, |event| {
        event.object["spec"]["nodeName"] != victim && event.object["status"]["attached"] == true
    })?;
    // Reading the writers' records takes processor time, which the new pods need more.
    pods.time_of("the RBD writer to run again", DEADLINE, |Event { object: pod, .. }| {
        pod["metadata"]["name"] == writers[0].pod()
            && pod["spec"]["nodeName"] != victim
            && pod["status"]["phase"] == "Running"
    })?;
    let mut written = Vec::new();
    for (writer, next) in writers.iter().zip(owners) {
        written.push(writer.wait_for_owner(next, DEADLINE)?.first.acknowledged.system_time());
    }
    let last = written.iter().copied().max().context("there is no writer")?;
    let times = [&[cut], &milestones[..], &[attached, last]].concat();
    Ok(Trial {
        steps: std::array::from_fn(|step| seconds(times[step], times[step + 1])),
        cephfs: seconds(cut, written[1]),
    })
}
