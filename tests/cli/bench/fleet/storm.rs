//! A tenth of a fleet is lost at once.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use picket_api::Failover;
use picket_api::failover::Phase;
use picket_lab::wait_until;
use serde_json::json;

use super::specimens::Member;
use super::trials::Fleet;
use crate::bench::figure::{Case, Target, seconds};
use crate::bench::watch::Watch;

const ONE_IN: usize = 10;
/// The lab's API server decodes every pod of the cluster for each node's list.
const PODS: u32 = 1;
const STORM_WAIT: Duration = Duration::from_secs(60);
/// When Kubernetes' node controller would say that a node's `Ready` is Unknown.
const GRACE_PERIOD: Duration = Duration::from_secs(50);
const DEADLINE: Duration = Duration::from_secs(1800);
const PROGRESS_EVERY: Duration = Duration::from_secs(10);

/// When each node's Failover was first seen at each step.
#[derive(Default)]
struct Steps {
    opened: BTreeMap<String, SystemTime>,
    held: BTreeMap<String, SystemTime>,
    fenced: BTreeMap<String, SystemTime>,
    released: BTreeMap<String, SystemTime>,
}

impl Steps {
    fn take_in(&mut self, failovers: &Watch) -> Result<()> {
        while let Some(event) = failovers.next()? {
            let failover: Failover = serde_json::from_value(event.object)?;
            let is_released = failover.phase() == Phase::Quarantined;
            for (step, is_reached) in [
                (&mut self.opened, true),
                (&mut self.held, failover.waiting().is_some_and(|it| it.reason == "Storm")),
                (&mut self.fenced, is_released || failover.phase() == Phase::Evacuating),
                (&mut self.released, is_released),
            ] {
                if is_reached {
                    step.entry(failover.spec.node_name.clone()).or_insert(event.time);
                }
            }
        }
        Ok(())
    }

    fn progress(&self) -> String {
        let [opened, held, fenced, released] =
            [&self.opened, &self.held, &self.fenced, &self.released].map(BTreeMap::len);
        format!("{opened} opened, {held} held, {fenced} fenced, {released} released")
    }
}

impl Fleet<'_> {
    pub fn storm(&self) -> Result<Vec<Case>> {
        let size = self.simulation.world().size;
        let victims = Vec::from_iter((0..size).step_by(ONE_IN).map(Member));
        let spec = json!({
            "limits": {"stormWait": format!("{}s", STORM_WAIT.as_secs())},
            "triggers": {"unwitnessed": "10s"},
        });
        self.lab.patch("failoverpolicy/default", &json!({"spec": spec}))?;
        let specimens = self.simulation.specimens;
        self.simulation.world().emptied.extend(victims.iter().map(|it| it.name()));
        self.etcd.put(victims.iter().flat_map(|&victim| {
            (0..PODS).map(move |it| specimens.pod(victim, it)).chain([specimens.node(victim, PODS)])
        }))?;
        let failovers = Watch::start(self.lab, "/apis/picket.dev/v1/failovers")?;
        self.wait_until_protected(DEADLINE)?;
        self.wait_until_quiet(DEADLINE)?;

        let (before, cut) = (self.metrics()?, SystemTime::now());
        self.simulation.world().power_off(&Vec::from_iter(victims.iter().map(|it| it.name())));
        let steps = self.follow(&victims, &failovers)?;
        let after = self.metrics()?;
        let left = self.lab.list("pods")?.len();
        ensure!(left == 0, "{left} pods are left");
        let are_victims = steps.fenced.keys().cloned().eq(victims.iter().map(|it| it.name()));
        ensure!(are_victims, "a node that was not lost has been fenced");

        let mut case =
            Case::new(format!("{} of {size} simulated nodes lost at once", victims.len()));
        let everyone = Some(Target::AtLeast(victims.len() as f64));
        case.add("held as a storm", "nodes", [steps.held.len() as f64], everyone);
        for (measure, step) in [
            ("power cut to held as a storm", &steps.held),
            ("power cut to fenced", &steps.fenced),
            ("power cut to pods released", &steps.released),
        ] {
            case.add(measure, "s", step.values().map(|time| seconds(cut, *time)), None);
        }
        let after_the_wait = (steps.held.iter()).filter_map(|(node, held)| {
            Some(seconds(*held + STORM_WAIT, *steps.released.get(node)?))
        });
        case.add("end of the node's stormWait to pods released", "s", after_the_wait, None);
        super::trials::add_passes(&mut case, &before, &after, None);
        case.add(
            "peak resident",
            "MiB",
            [self.usage()?.peak_mib],
            Some(Target::WorstAtMost(200.0)),
        );
        Ok(vec![case])
    }

    /// Returns when the pods of all these nodes are released.
    fn follow(&self, victims: &[Member], failovers: &Watch) -> Result<Steps> {
        let (start, mut steps) = (Instant::now(), Steps::default());
        let (mut shown, mut is_grace_over) = (start, false);
        let mut look = || {
            steps.take_in(failovers)?;
            if !is_grace_over && start.elapsed() >= GRACE_PERIOD {
                is_grace_over = true;
                // Those whose witnesses were lost too. The fencer may be writing the others' Nodes.
                let unnoticed = victims.iter().filter(|it| !steps.opened.contains_key(&it.name()));
                let specimens = self.simulation.specimens;
                let nodes: Result<Vec<_>> =
                    unnoticed.map(|&it| specimens.unknown_node(it, PODS)).collect();
                self.etcd.put(nodes?)?;
            }
            if shown.elapsed() >= PROGRESS_EVERY {
                shown = Instant::now();
                eprintln!("after {} s: {}", start.elapsed().as_secs(), steps.progress());
            }
            anyhow::Ok(steps.released.len() >= victims.len())
        };
        // An error here is no reason to go on waiting.
        let mut outcome = Ok(false);
        wait_until("every lost node's pods to be released", DEADLINE, || {
            outcome = look();
            Ok(!matches!(outcome, Ok(false)))
        })?;
        outcome.map(|_| steps)
    }
}
