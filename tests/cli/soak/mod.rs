//! `cargo lab soak`: seeded random faults, one after another, in one lab.

mod fault;
mod report;

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use fastrand::Rng;
use picket_api::failover::Phase;
use picket_lab::compact::Role;
use picket_lab::{Lab, Options, Storage, Way, Writer, holds_for, scenario, wait_until};
use serde_json::json;

use crate::rounds;
use crate::usage::Usage;
use fault::{Loss, Nuisance};
use report::Report;

/// It is never lost and has no writer, so that its daemons' memory can be followed.
const SPARED: &str = "n1";
const DAEMONS: [&str; 2] = ["picket-agent", "picket-fencer"];
const DEADLINE: Duration = Duration::from_secs(300);
/// A writer's ledger holds about 100 minutes, and reading a long one is slow.
const WRITERS_LAST: Duration = Duration::from_secs(15 * 60);
/// Ceph warns of these for up to 15 minutes after packets were lost.
const SLOW_PINGS: [&str; 2] = ["OSD_SLOW_PING_TIME_BACK", "OSD_SLOW_PING_TIME_FRONT"];

#[derive(Args)]
pub struct Settings {
    /// How long to go on
    #[arg(long, default_value_t = 60, value_parser = value_parser!(u64).range(1..=10_080))]
    minutes: u64,
    /// The same seed chooses the same faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Play in the compact lab, where a lost node takes Ceph's daemons and some leaders with it
    #[arg(long)]
    compact: bool,
}

struct Soak<'a> {
    lab: &'a Lab,
    chance: Rng,
    writers: Vec<Writer<'a>>,
    report: &'a mut Report,
}

/// Returns whether nothing was wrong.
pub fn run(settings: &Settings) -> Result<bool> {
    let mut report = Report::default();
    let (nodes, fence) = if settings.compact { (3, Way::Both) } else { (4, Way::CsiAddons) };
    let options =
        Options { nodes, fence, compact: settings.compact, tuned: true, ..Options::default() };
    let outcome = scenario(options, |lab| {
        lab.patch("failoverpolicy/default", &json!({"spec": {"triggers": {"silence": "10s"}}}))?;
        rounds::settle_quickly(lab)?;
        DAEMONS.iter().try_for_each(|daemon| keep_code_in_memory(lab, daemon))?;
        let chance = Rng::with_seed(settings.seed);
        Soak { lab, chance, writers: Vec::new(), report: &mut report }
            .play(Duration::from_secs(60 * settings.minutes))
    });
    let end = if outcome.is_ok() { "" } else { ", CUT SHORT" };
    print!("\nSeed {}, {} minutes{end}\n{report}", settings.seed, settings.minutes);
    outcome.map(|()| report.is_clean())
}

impl Soak<'_> {
    fn play(&mut self, length: Duration) -> Result<()> {
        let start = Instant::now();
        for generation in (1..).take_while(|_| start.elapsed() < length) {
            fault::wait_for_attacher(self.lab)?;
            for storage in Storage::BOTH {
                let name = format!("{}{generation}", storage.name());
                self.writers.push(self.lab.start_writer(&name, storage, "n2")?);
            }
            while start.elapsed() < length.min(WRITERS_LAST * generation) {
                eprint!("{:5} s  ", start.elapsed().as_secs());
                self.round()?;
            }
            self.retire_writers()?;
        }
        wait_until("nothing to be left", DEADLINE, || {
            Ok(self.report.left_behind.insert(leftovers(self.lab)?).is_empty())
        })
    }

    fn round(&mut self) -> Result<()> {
        let lab = self.lab;
        let writer = &self.writers[self.chance.usize(..self.writers.len())];
        let node = writer.owners()?.pop().context("a writer has not written")?.last.node;
        let epoch = lab.osd_epoch()?;
        let mut may_be_fenced = Vec::new();
        if self.chance.bool() {
            let nuisance = Nuisance::ALL[self.chance.usize(..Nuisance::ALL.len())];
            eprintln!("{nuisance:?}, {node}");
            self.count(nuisance);
            nuisance.play(lab, &node, &mut self.chance)?;
        } else {
            self.lose(&node)?;
            may_be_fenced
                .extend(lab.addresses_seen_by_ceph(&node)?.iter().map(|it| format!("{it}/32")));
        }
        self.wait_for_writes()?;
        wait_until("every failover to finish", DEADLINE, || {
            Ok(lab.failovers()?.iter().all(|it| it.phase().is_finished()))
        })?;
        let mut fenced = lab.fenced_since(epoch)?;
        fenced.retain(|range| !may_be_fenced.contains(range) && range.starts_with("10."));
        self.report.false_fences.extend(fenced);
        rounds::start_afresh(lab)?;
        if lab.is_compact() {
            lab.wait_until_ceph_warns_only_of(&SLOW_PINGS)?;
        }
        for daemon in DAEMONS {
            let usage = Usage::on(lab, SPARED, daemon)?;
            for (kind, mib) in [("resident", usage.resident_mib), ("private", usage.private_mib)] {
                self.report.memory.entry(format!("{daemon}, {kind}")).or_default().push(mib);
            }
        }
        Ok(())
    }

    fn lose(&mut self, node: &str) -> Result<()> {
        let lab = self.lab;
        let loss = Loss::ALL[self.chance.usize(..Loss::ALL.len())];
        let also =
            Nuisance::OF_MACHINERY.get(self.chance.usize(..2 * Nuisance::OF_MACHINERY.len()));
        // Around the verdict, which comes after 10 s.
        let after = Duration::from_millis(self.chance.u64(8000..=11_000));
        eprintln!("{loss:?}, {node}{}", also.map_or(String::new(), |it| format!(", with {it:?}")));
        self.count(loss);
        if lab.is_compact() {
            let roles = [Role::Etcd, Role::ControllerManager, Role::Scheduler, Role::ActiveMds];
            for role in roles.into_iter().filter(|_| self.chance.bool()) {
                lab.give_role(role, node, SPARED)?;
            }
        }
        let leader = fault::fencer_leader(lab)?.node;
        // Unlike a taint, a cordon is not among what a soak must not leave behind.
        lab.kubectl(&["cordon", SPARED])?;
        loss.cause(lab, node)?;
        if let Some(&nuisance) = also.filter(|it| **it != Nuisance::FencerFrozen || leader != node)
        {
            holds_for("the node is lost", after, || Ok(true))?;
            self.count(nuisance);
            nuisance.play(lab, node, &mut self.chance)?;
        }
        lab.wait_for_failover(node, Phase::Quarantined, "NodeAway", DEADLINE)?;
        self.wait_for_writes()?;
        lab.kubectl(&["uncordon", SPARED])?;
        loss.undo(lab, node)?;
        lab.wait_for_failover(node, Phase::Completed, "Rejoined", DEADLINE)?;
        self.report.failovers += 1;
        Ok(())
    }

    fn count(&mut self, fault: impl std::fmt::Debug) {
        *self.report.faults.entry(format!("{fault:?}")).or_default() += 1;
    }

    fn wait_for_writes(&self) -> Result<()> {
        let now = SystemTime::now();
        self.writers.iter().try_for_each(|writer| writer.wait_for_write_after(now, DEADLINE))
    }

    fn retire_writers(&mut self) -> Result<()> {
        for writer in self.writers.drain(..) {
            let audit = writer.audit()?;
            eprintln!("{}: {audit}", writer.name());
            self.report.acknowledged += audit.acknowledged;
            self.report.lost += audit.lost.len();
            self.report.stale += audit.stale.len();
            self.lab.kubectl(&["delete", "statefulset", writer.name(), "--cascade=foreground"])?;
        }
        ensure!(self.report.acknowledged > 0, "nothing was written");
        Ok(())
    }
}

/// A kernel may take unused code back and read it in again later, which would look like growth.
/// The lock ends with the node.
fn keep_code_in_memory(lab: &Lab, daemon: &str) -> Result<()> {
    let program = format!("/proc/{}/exe", lab.pid_of(SPARED, daemon)?);
    lab.on(SPARED, &["vmtouch", "-dlwf", &program]).map(drop)
}

/// With every node back and every writer gone.
fn leftovers(lab: &Lab) -> Result<Vec<String>> {
    let named = |it: &serde_json::Value| format!("{} {}", it["kind"], it["metadata"]["name"]);
    let mut found: Vec<_> =
        lab.list("networkfences,volumeattachments,pods")?.iter().map(named).collect();
    found
        .extend(lab.blocklist()?.ranges.iter().map(|range| format!("{range} in Ceph's blocklist")));
    for node in lab.list("nodes")? {
        let (taints, status) = (&node["spec"]["taints"], &node["status"]);
        if !taints.is_null()
            || !status["volumesInUse"].is_null()
            || status["allocatable"]["pods"] == "0"
        {
            found.push(format!(
                "{} with taints {taints} and volumes {}",
                named(&node),
                status["volumesInUse"]
            ));
        }
    }
    for policy in lab.list("failoverpolicies")? {
        let slots = policy["status"]["slots"].as_array().into_iter().flatten();
        found.extend(slots.map(|slot| format!("the slot {slot}")));
    }
    Ok(found)
}
