//! `make demo`: a power cut, told as it happens.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use picket_api::failover::Phase;

use crate::{Lab, Options, Way, Writer, scenario, timeline, wait_until};

const VICTIM: &str = "n2";
const PICTURE: &str = "target/timeline.svg";
const DEADLINE: Duration = Duration::from_secs(120);

pub fn demo() -> Result<()> {
    let mut figures = Vec::new();
    println!("== 1 of 2: default settings ==");
    let options = Options { fence: Way::Both, ..Options::default() };
    scenario(options.clone(), |lab| {
        let mut story = Story::begin(lab)?;
        figures.push(("defaults", story.fail_over()?));
        story.draw()?;
        story.rejoin()
    })?;
    println!(
        "\n== 2 of 2: tuned (silence: 2s, and kubelets that update their status every second) =="
    );
    scenario(Options { tuned: true, ..options }, |lab| {
        figures.push(("tuned", Story::begin(lab)?.fail_over()?));
        Ok(())
    })?;
    println!("\nThe lab is down. Seconds from the power cut:\n");
    println!("            volumes released   both writing again");
    for (settings, Figures { released, writing }) in figures {
        println!("{settings:<10}  {released:>16.1}   {writing:>18.1}");
    }
    println!("\nA picture of the first failover is in {PICTURE}.");
    Ok(())
}

/// Seconds from the power cut.
struct Figures {
    released: f64,
    writing: f64,
}

struct Story<'a> {
    lab: &'a Lab,
    writers: Vec<Writer<'a>>,
    cut: SystemTime,
    told: BTreeSet<String>,
}

impl<'a> Story<'a> {
    fn begin(lab: &'a Lab) -> Result<Self> {
        println!("Starting an RBD writer and a CephFS writer on {VICTIM}");
        let writers = lab.start_writers(VICTIM)?;
        println!("\n{}\n", lab.kubectl(&["get", "nodehealths"])?.trim_end());
        let story = Self { lab, writers, cut: SystemTime::now(), told: BTreeSet::new() };
        story.say(story.cut, "PowerCut", &format!("{VICTIM} loses power"));
        lab.power_off(VICTIM)?;
        Ok(story)
    }

    fn fail_over(&mut self) -> Result<Figures> {
        let mut first_writes = Vec::new();
        wait_until("both writers to resume", DEADLINE, || {
            let phase = self.tell()?;
            first_writes = self.first_writes()?.into_iter().map(|(time, _)| time).collect();
            Ok(phase == Phase::Quarantined && first_writes.len() == self.writers.len())
        })?;
        self.tell()?;
        self.show_both_ways()?;
        self.audit()?;
        let timeline = self.lab.latest_failover(VICTIM)?.status.unwrap_or_default().timeline;
        let released = timeline
            .iter()
            .find(|entry| entry.phase == Phase::Quarantined)
            .context("nothing was released")?;
        let writing = first_writes.into_iter().max().context("nothing was written")?;
        Ok(Figures {
            released: self.seconds(released.time.0.into()),
            writing: self.seconds(writing),
        })
    }

    fn draw(&self) -> Result<()> {
        const NAMES: [(&str, &str); 3] = [
            ("NodeLost", "The node is found lost"),
            ("FenceConfirmed", "Ceph has fenced it"),
            ("VolumesReleased", "Its volumes are released"),
        ];
        let entries = self.lab.latest_failover(VICTIM)?.status.unwrap_or_default().timeline;
        let named = entries.into_iter().filter_map(|entry| {
            let (_, name) = NAMES.iter().find(|(reason, _)| entry.reason == *reason)?;
            Some((entry.time.0.into(), (*name).to_owned()))
        });
        let mut steps = Vec::from_iter(named.chain(self.first_writes()?));
        steps.sort();
        let steps =
            Vec::from_iter(steps.into_iter().map(|(time, name)| (name, self.seconds(time))));
        Ok(fs::write(picket_image::checkout().join(PICTURE), timeline::draw(&steps)?)?)
    }

    fn show_both_ways(&self) -> Result<()> {
        wait_until("csi-addons to answer", DEADLINE, || {
            Ok(self.lab.network_fences()?.iter().any(|it| it["status"]["result"] == "Succeeded"))
        })?;
        let entries = Vec::from_iter(self.lab.blocklist_entries()?.into_keys());
        println!(
            "\nCeph's blocklist, with the entries that the fencer added and reads back: {entries:?}"
        );
        let columns = "NETWORKFENCE:.metadata.name,CIDRS:.spec.cidrs,RESULT:.status.result";
        let output = format!("--output=custom-columns={columns}");
        println!("\n{}", self.lab.kubectl(&["get", "networkfences", &output])?);
        Ok(())
    }

    fn rejoin(&mut self) -> Result<()> {
        println!();
        self.say(SystemTime::now(), "PowerOn", &format!("{VICTIM} boots"));
        self.lab.power_on(VICTIM)?;
        wait_until("the node to rejoin", DEADLINE, || Ok(self.tell()? == Phase::Completed))?;
        let blocklist = self.lab.blocklist()?.ranges;
        println!("\nCeph's blocklist: {blocklist:?}");
        ensure!(blocklist.is_empty(), "the fence is still in Ceph");
        self.audit()
    }

    fn audit(&self) -> Result<()> {
        for writer in &self.writers {
            let audit = writer.audit()?;
            println!("Audit of {}: {audit}", writer.name());
            ensure!(audit.is_clean(), "the audit of {} failed", writer.name());
        }
        Ok(())
    }

    /// Prints what has happened since the last call, and returns the failover's phase.
    fn tell(&mut self) -> Result<Phase> {
        let status = self.lab.latest_failover(VICTIM)?.status.unwrap_or_default();
        let entries = status
            .timeline
            .into_iter()
            .map(|entry| (entry.time.0.into(), entry.reason, entry.message));
        let writes = self
            .first_writes()?
            .into_iter()
            .map(|(time, message)| (time, "Writing".to_owned(), message));
        let settling = status.blockers.into_iter().filter(|blocker| blocker.reason == "Settling");
        let settling = settling.map(|blocker| (SystemTime::now(), blocker.reason, blocker.message));
        let mut lines: Vec<_> = entries.chain(writes).chain(settling).collect();
        lines.sort_by_key(|(time, ..)| *time);
        for (time, reason, message) in lines {
            if self.told.insert(message.clone()) {
                self.say(time, &reason, &message);
            }
        }
        Ok(status.phase)
    }

    fn first_writes(&self) -> Result<Vec<(SystemTime, String)>> {
        let mut writes = Vec::new();
        for writer in &self.writers {
            if let Some(first) = writer.owners()?.get(1).map(|owner| &owner.first) {
                writes.push((
                    first.acknowledged.system_time(),
                    format!("{} has written on {}", writer.pod(), first.node),
                ));
            }
        }
        Ok(writes)
    }

    fn seconds(&self, time: SystemTime) -> f64 {
        time.duration_since(self.cut).unwrap_or_default().as_secs_f64()
    }

    fn say(&self, time: SystemTime, reason: &str, message: &str) {
        println!("{:6.1} s  {reason:<16} {message}", self.seconds(time));
    }
}
