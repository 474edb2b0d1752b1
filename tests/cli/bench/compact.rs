//! From a power cut to the first write, when the node also ran Ceph and the control plane.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use picket_api::failover::Phase;
use picket_lab::compact::Role;
use picket_lab::{Lab, Options, Storage, Way, Writer, scenario};
use serde_json::json;

use super::failover::{KUBELET_PERIOD, TOTAL, declare_lost, declare_repaired};
use super::figure::{Case, Target, seconds};
use crate::rounds;

/// It leads the monitors whenever it is up.
const FIRST: &str = "n1";
const SECOND: &str = "n2";
/// It has the writers that stay where they are.
const BYSTANDER: &str = "n3";
const DEADLINE: Duration = Duration::from_secs(300);
/// A tuned trial with marking in which anything takes more seconds than this has its logs saved.
const UNEXPLAINED: f64 = 25.0;
const CEPHFS: &str = "power cut to first write on CephFS";
const STALL: &str = "stall of a bystander on RBD";

/// What the lost node held.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Loss {
    /// No leader, with the tuned profile
    NoLeader,
    /// The active MDS, with the tuned profile
    ActiveMds,
    /// Every leader, on default settings
    EveryLeader,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Contender {
    /// Kubernetes alone, with out-of-service set at NotReady
    Stock,
    /// Picket without markLostDaemons
    Unmarked,
    /// Picket with it
    Marked,
}

/// Each measure, in seconds.
type Trial = Vec<(&'static str, f64)>;

impl Loss {
    fn name(self) -> &'static str {
        match self {
            Self::NoLeader => "compact, tuned, no leader",
            Self::ActiveMds => "compact, tuned, the active MDS",
            Self::EveryLeader => "compact, defaults, every leader",
        }
    }

    /// The node that is lost, and the other one that has roles.
    fn nodes(self) -> (&'static str, &'static str) {
        if self == Self::EveryLeader { (FIRST, SECOND) } else { (SECOND, FIRST) }
    }

    fn holds(self, role: Role) -> bool {
        match role {
            Role::ActiveMds => self == Self::ActiveMds,
            // Stock Kubernetes would only wait minutes for its Lease.
            Role::Attacher => false,
            Role::Etcd
            | Role::ControllerManager
            | Role::Scheduler
            | Role::Fencer
            | Role::Monitors => self == Self::EveryLeader,
        }
    }
}

impl Contender {
    fn name(self) -> &'static str {
        match self {
            Self::Stock => "stock Kubernetes",
            Self::Unmarked => "Picket without marking",
            Self::Marked => "Picket",
        }
    }
}

pub fn measure(
    (losses, contenders): (&[Loss], &[Contender]),
    trials: u32,
    report: &mut impl FnMut(Case),
) -> Result<()> {
    for &loss in losses {
        let mut unmarked = None;
        for &contender in Contender::value_variants().iter().filter(|it| contenders.contains(it)) {
            let mut case = summary(loss, contender, &play(loss, contender, trials)?);
            let medians = [TOTAL, STALL, CEPHFS].map(|measure| case.median_of(measure));
            match (contender, unmarked) {
                (Contender::Unmarked, _) => unmarked = Some(medians),
                (Contender::Marked, Some(slower)) => compare(&mut case, loss, medians, slower),
                _ => {}
            }
            report(case);
        }
    }
    Ok(())
}

fn summary(loss: Loss, contender: Contender, trials: &[Trial]) -> Case {
    let mut case = Case::new(format!("{}: {}", loss.name(), contender.name()));
    for &(measure, _) in trials.first().into_iter().flatten() {
        let most = match (loss, measure) {
            (Loss::NoLeader, TOTAL | STALL) => Some(12.0),
            (Loss::EveryLeader, TOTAL) => Some(30.0),
            _ => None,
        };
        let target = most.filter(|_| contender == Contender::Marked).map(Target::MedianAtMost);
        let samples = trials.iter().flatten().filter(|it| it.0 == measure).map(|it| it.1);
        case.add(measure, "s", samples, target);
    }
    case
}

fn compare(case: &mut Case, loss: Loss, marked: [f64; 3], unmarked: [f64; 3]) {
    let least = match loss {
        Loss::NoLeader => [Some(2.0), Some(2.0), None],
        Loss::ActiveMds => [None, None, Some(3.0)],
        Loss::EveryLeader => [None; 3],
    };
    for (index, which) in ["both writers", "the bystander", "CephFS"].into_iter().enumerate() {
        let (measure, faster) =
            (format!("faster than without marking: {which}"), unmarked[index] / marked[index]);
        case.add(&measure, "times", [faster], least[index].map(Target::AtLeast));
    }
}

fn play(loss: Loss, contender: Contender, count: u32) -> Result<Vec<Trial>> {
    let (tuned, picket) = (loss != Loss::EveryLeader, contender != Contender::Stock);
    let options =
        Options { compact: true, tuned, picket, fence: Way::Monitors, ..Options::default() };
    let mut trials = Vec::new();
    scenario(options, |lab| {
        if picket {
            rounds::settle_quickly(lab)?;
            let marks = json!({"spec": {"markLostDaemons": contender == Contender::Marked}});
            lab.patch("cephbackend/rook-ceph", &marks)?;
            lab.wait_for_drill()?;
        }
        let stays = |it: Storage| lab.start_writer(&format!("by-{}", it.name()), it, BYSTANDER);
        let bystanders: Vec<_> = Storage::BOTH.into_iter().map(stays).collect::<Result<_>>()?;
        let run =
            Run { lab, loss, picket, writers: lab.start_writers(loss.nodes().0)?, bystanders };
        for index in 0..count {
            run.prepare(index > 0)?;
            // Each trial would otherwise meet the kubelets at the same point of their cycle.
            sleep(KUBELET_PERIOD * index / count);
            let trial = run.cut()?;
            eprintln!("trial {}: {:.1?}", index + 1, Vec::from_iter(trial.iter().map(|it| it.1)));
            if contender == Contender::Marked && tuned && trial.iter().any(|it| it.1 > UNEXPLAINED)
            {
                lab.diagnose();
            }
            trials.push(trial);
            run.repair()?;
        }
        rounds::audit(run.writers.iter().chain(&run.bystanders))
    })?;
    Ok(trials)
}

struct Run<'a> {
    lab: &'a Lab,
    loss: Loss,
    picket: bool,
    /// On RBD and on CephFS, as are the bystanders.
    writers: Vec<Writer<'a>>,
    bystanders: Vec<Writer<'a>>,
}

impl Run<'_> {
    fn prepare(&self, have_writers_moved: bool) -> Result<()> {
        let (lab, (victim, other)) = (self.lab, self.loss.nodes());
        if have_writers_moved {
            lab.bring_writers_to(victim, &self.writers)?;
        }
        for role in Role::ALL.into_iter().filter(|it| self.picket || *it != Role::Fencer) {
            if self.loss.holds(role) {
                lab.give_role(role, victim, other)?;
            } else if lab.node_with(role)? == victim {
                lab.give_role(role, other, BYSTANDER)?;
            }
        }
        lab.wait_until_ceph_is_healthy()?;
        if self.picket { rounds::start_afresh(lab) } else { Ok(()) }
    }

    fn cut(&self) -> Result<Trial> {
        let (lab, (victim, _)) = (self.lab, self.loss.nodes());
        let owners = rounds::owner_counts(&self.writers)?;
        let cut = SystemTime::now();
        lab.power_off(victim)?;
        if !self.picket {
            declare_lost(lab, victim)?;
        }
        let mut written = Vec::new();
        for (writer, next) in self.writers.iter().zip(owners) {
            written.push(writer.wait_for_owner(next, DEADLINE)?.first.acknowledged.system_time());
        }
        let [rbd, cephfs] = [written[0], written[1]].map(|time| seconds(cut, time));
        let mut trial = vec![
            (TOTAL, rbd.max(cephfs)),
            ("power cut to first write on RBD", rbd),
            (CEPHFS, cephfs),
            (STALL, longest_stall(&self.bystanders[0], cut)?),
            ("stall of a bystander on CephFS", longest_stall(&self.bystanders[1], cut)?),
        ];
        let milestones = self.milestones(cut)?.into_iter();
        trial.extend(milestones.map(|(measure, time)| (measure, seconds(cut, time))));
        Ok(trial)
    }

    fn milestones(&self, cut: SystemTime) -> Result<Vec<(&'static str, SystemTime)>> {
        let (lab, (victim, _)) = (self.lab, self.loss.nodes());
        let mut times =
            vec![("until the monitors have a leader", lab.monitors_elected_after(cut)?)];
        if self.loss == Loss::EveryLeader {
            times.extend([
                ("until a controller manager leads", lab.leading_since(Role::ControllerManager)?),
                ("until a scheduler leads", lab.leading_since(Role::Scheduler)?),
            ]);
        }
        if self.picket {
            let timeline =
                lab.latest_failover(victim)?.status.context("it has no status")?.timeline;
            for (measure, reason) in [
                ("until the verdict", "FenceRequested"),
                ("until the fence is confirmed", "FenceConfirmed"),
                ("until Ceph has marked the daemons", "DaemonsMarked"),
            ] {
                let entry = timeline.iter().rfind(|entry| entry.reason == reason);
                times.extend(entry.map(|entry| (measure, entry.time.0.into())));
            }
        }
        Ok(times)
    }

    fn repair(&self) -> Result<()> {
        let (lab, (victim, _)) = (self.lab, self.loss.nodes());
        lab.power_on(victim)?;
        if self.picket {
            lab.wait_for_failover(victim, Phase::Completed, "Rejoined", DEADLINE)?;
            let failovers = lab.failovers()?.len();
            ensure!(failovers == 1, "there are {failovers} failovers");
        } else {
            declare_repaired(lab, victim)?;
        }
        lab.wait_until_ceph_is_healthy()
    }
}

/// The longest time between two of its writes, from the cut until it has written after this call.
fn longest_stall(writer: &Writer, cut: SystemTime) -> Result<f64> {
    writer.wait_for_write_after(SystemTime::now(), DEADLINE)?;
    let times = Vec::from_iter(writer.acks()?.iter().map(|ack| ack.acknowledged.system_time()));
    let gaps = times.windows(2).filter(|pair| pair[1] > cut).map(|pair| seconds(pair[0], pair[1]));
    Ok(gaps.fold(0.0, f64::max))
}
