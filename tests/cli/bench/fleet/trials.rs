//! What is measured on a fleet that runs.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use picket_api::failover::Phase;
use picket_lab::prometheus::{Series, sum};
use picket_lab::{Lab, holds_for, wait_until};
use serde_json::json;

use super::etcd::Etcd;
use super::simulation::{Simulation, VOLUMES_PER_NODE};
use super::specimens::Member;
use super::{CONTROL, DEADLINE};
use crate::bench::figure::{Case, Target, seconds};
use crate::bench::watch::{FENCES, Helper, Release, Watch, fence_times};
use crate::rounds;
use crate::usage::Usage;

/// A first install writes to each node's objects several times.
const FIRST_START: Duration = Duration::from_secs(1200);
const IDLE: Duration = Duration::from_secs(20);
/// Longer than the fencer rests between passes.
const QUIET: Duration = Duration::from_secs(3);
const FULL_NODE: u32 = 100;
/// The share of a large cluster in the time to a verdict that still counts as none.
const AS_FAST: f64 = 0.25;
/// With a short `silence`, it has to ask a sample of its nodes too.
const AS_FAST_TUNED: f64 = 1.0;
/// The new node's own, three witnesses for it, and about three that it relieves.
const HANDFUL: f64 = 10.0;

pub struct Fleet<'a> {
    pub lab: &'a Lab,
    pub simulation: &'a Simulation<'a>,
    pub etcd: Etcd,
    fencer: Helper,
    /// Seconds until every node was protected, and the peak of memory until then.
    first_start: (f64, f64),
}

/// Seconds.
struct Loss {
    /// From the power cut until a fence was asked for.
    decided: f64,
    /// From the fence's confirmation until the pods were gone and their volumes released.
    released: f64,
}

impl<'a> Fleet<'a> {
    /// The fencer is started twice, because a later start is the one that lists every report.
    pub fn start(
        lab: &'a Lab,
        simulation: &'a Simulation<'a>,
        start_fencer: impl Fn() -> Result<Helper>,
    ) -> Result<Self> {
        let (start, fencer) = (Instant::now(), start_fencer()?);
        let mut fleet =
            Self { lab, simulation, etcd: Etcd::new(), fencer, first_start: (0.0, 0.0) };
        fleet.wait_until_protected(FIRST_START)?;
        fleet.first_start = (start.elapsed().as_secs_f64(), fleet.usage()?.peak_mib);
        fleet.wait_until_quiet(FIRST_START)?;
        fleet.fencer.0.kill()?;
        fleet.fencer.0.wait()?;
        fleet.fencer = start_fencer()?;
        wait_until("the fencer to lead again", FIRST_START, || {
            Ok(sum(&fleet.metrics()?, "picket_fencer_leader", &[]) == 1.0)
        })?;
        Ok(fleet)
    }

    /// `yardstick` is the time to a verdict in the first fleet, on defaults and tuned.
    pub fn measure(&self, trials: u32, yardstick: &mut Option<[f64; 2]>) -> Result<Vec<Case>> {
        let size = self.simulation.world().size;
        let mut case = Case::new(format!(
            "fencer with {size} simulated nodes and {} volumes",
            size * VOLUMES_PER_NODE
        ));
        case.add("first install, until every node is protected", "s", [self.first_start.0], None);
        self.idle(&mut case)?;

        let losses = self.lose_nodes(trials, "10s", VOLUMES_PER_NODE)?;
        let target = yardstick.map(|[first, _]| Target::MedianAtMost(first + AS_FAST));
        let decided = case.add(
            "power cut to fence requested, defaults",
            "s",
            losses.iter().map(|it| it.decided),
            target,
        );
        let losses = self.lose_nodes(trials, "2s", FULL_NODE)?;
        let tuned = case.add(
            "power cut to fence requested, tuned",
            "s",
            losses.iter().map(|it| it.decided),
            yardstick.map(|[_, first]| Target::MedianAtMost(first + AS_FAST_TUNED)),
        );
        yardstick.get_or_insert([decided, tuned]);
        let released = losses.iter().map(|it| it.released);
        case.add(
            "fence confirmed to 100 pods released",
            "s",
            released,
            Some(Target::WorstAtMost(3.0)),
        );

        let joins: Result<Vec<_>> = (0..trials).map(|_| self.join()).collect();
        case.add(
            "orders rewritten when a node joins",
            "objects",
            joins?,
            Some(Target::MedianAtMost(HANDFUL)),
        );
        let usage = self.usage()?;
        case.add("resident", "MiB", [usage.resident_mib], None);
        let peak = usage.peak_mib.max(self.first_start.1);
        case.add("peak resident", "MiB", [peak], Some(Target::WorstAtMost(100.0)));
        Ok(vec![case])
    }

    fn idle(&self, case: &mut Case) -> Result<()> {
        let (before, used) = (self.metrics()?, self.usage()?);
        holds_for("nothing is lost", IDLE, || Ok(true))?;
        let (millicores, after) =
            (self.usage()?.millicores_since(&used, IDLE.as_secs_f64()), self.metrics()?);
        add_passes(case, &before, &after, Some(Target::WorstAtMost(50.0)));
        case.add("CPU, idle", "millicores", [millicores], None);
        Ok(())
    }

    fn lose_nodes(&self, trials: u32, silence: &str, pods: u32) -> Result<Vec<Loss>> {
        self.lab.patch(
            "failoverpolicy/default",
            &json!({"spec": {"triggers": {"silence": silence}}}),
        )?;
        let size = self.simulation.world().size;
        let lose = |trial| {
            let loss = self.lose(Member(trial * 37 % size), pods)?;
            eprintln!(
                "trial {}: decided after {:.2} s, released in {:.2} s",
                trial + 1,
                loss.decided,
                loss.released
            );
            Ok(loss)
        };
        (0..trials).map(lose).collect()
    }

    fn lose(&self, victim: Member, pods: u32) -> Result<Loss> {
        let (lab, name, specimens) = (self.lab, victim.name(), self.simulation.specimens);
        self.simulation.world().emptied.insert(name.clone());
        self.etcd.put(
            (0..pods).flat_map(|it| [specimens.volume(victim, it), specimens.pod(victim, it)]),
        )?;
        let in_use = json!({"status": {"volumesInUse": victim.volumes_in_use(pods)}});
        lab.patch(&format!("node/{name} --subresource=status"), &in_use)?;
        let (fences, release) = (Watch::start(lab, FENCES)?, Release::watch(lab, &name)?);
        self.wait_until_quiet(DEADLINE)?;

        let cut = SystemTime::now();
        self.simulation.world().power_off(std::slice::from_ref(&name));
        let (asked, fenced) = fence_times(&fences, DEADLINE)?;
        let released = release.time(DEADLINE)?;
        let left = lab.list("pods")?.len();
        ensure!(left == 0, "{left} pods are left on {name}");

        self.simulation.world().power_all_on();
        self.etcd.put([victim.lease()])?;
        lab.wait_for_failover(&name, Phase::Completed, "Rejoined", DEADLINE)?;
        rounds::forget_failovers(lab)?;
        self.wait_until_protected(DEADLINE)?;
        Ok(Loss { decided: seconds(cut, asked), released: seconds(fenced, released) })
    }

    /// Returns how many `NodeHealth` objects got new orders.
    fn join(&self) -> Result<f64> {
        self.wait_until_quiet(DEADLINE)?;
        let mut world = self.simulation.world();
        let (member, specimens) = (Member(world.size), self.simulation.specimens);
        self.etcd.put([
            specimens.node(member, VOLUMES_PER_NODE),
            specimens.agent_pod(member),
            member.lease(),
        ])?;
        world.size += 1;
        world.reordered.0.clear();
        drop(world);
        self.wait_until_protected(DEADLINE)?;
        self.wait_until_quiet(DEADLINE)?;
        Ok(self.simulation.world().reordered.0.len() as f64)
    }

    pub fn wait_until_protected(&self, deadline: Duration) -> Result<()> {
        wait_until("every node to be protected", deadline, || {
            let world = self.simulation.world();
            ensure!(world.protected.len() == world.size as usize, "{} are", world.protected.len());
            Ok(true)
        })
    }

    pub fn wait_until_quiet(&self, deadline: Duration) -> Result<()> {
        wait_until("the orders to stop changing", deadline, || {
            Ok(self.simulation.world().reordered.1.is_none_or(|last| last.elapsed() >= QUIET))
        })
    }

    pub fn usage(&self) -> Result<Usage> {
        Usage::of(self.fencer.0.id())
    }

    pub fn metrics(&self) -> Result<Vec<Series>> {
        Series::parse(&self.lab.http_get(CONTROL, "http://127.0.0.1:9742/metrics")?)
    }
}

/// The planning passes between two readings of the fencer's metrics.
pub fn add_passes(case: &mut Case, before: &[Series], after: &[Series], target: Option<Target>) {
    let more = |suffix: &str, labels: &[(&str, &str)]| {
        let name = format!("picket_fencer_plan_seconds_{suffix}");
        sum(after, &name, labels) - sum(before, &name, labels)
    };
    let passes = more("count", &[]);
    let mean = 1000.0 * more("sum", &[]) / passes;
    case.add("planning pass, mean", "ms", [mean], target);
    case.add(
        "planning passes within 50 ms",
        "share",
        [more("bucket", &[("le", "0.05")]) / passes],
        None,
    );
}
