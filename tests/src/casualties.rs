//! Power cuts that also take the fencer's leader or a part of the fence path. A scenario plays
//! them, and a benchmark times them.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use picket_api::failover::Phase;
use serde_json::json;

use crate::{Lab, Office, Options, Part, Storage, Writer, scenario, wait_until};

pub const VICTIM: &str = "n2";
const SPARE: &str = "n3";
/// Less than a Lease of Rook's (137 s) or a request to a dead sidecar (180 s), so that only a
/// failover that waits for neither meets it.
const DEADLINE: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Casualty {
    Fencer,
    Sidecar,
    Controller,
    Attacher,
}

use Casualty::{Attacher, Controller, Fencer, Sidecar};

pub struct Case {
    pub name: &'static str,
    /// The leaders that are on the node. The sidecar and the attacher share a pod, so losing only
    /// one of them takes a standby. Losing both is played with none, as Rook's chart installs it.
    lost: &'static [Casualty],
    /// How much longer than the first case it should take at most.
    pub may_add: Duration,
}

pub(crate) const fn case(name: &'static str, lost: &'static [Casualty], may_add: u64) -> Case {
    Case { name, lost, may_add: Duration::from_secs(may_add) }
}

const CASES: [Case; 7] = [
    case("nothing else", &[], 0),
    case("the fencer's leader", &[Fencer], 20),
    case("the sidecar's leader, with a standby", &[Sidecar], 20),
    case("the sidecar and attacher, no standby", &[Sidecar, Attacher], 20),
    case("the csi-addons controller", &[Controller], 20),
    case("the attacher's leader, with a standby", &[Attacher], 20),
    case("all four, no sidecar standby", &[Fencer, Sidecar, Controller, Attacher], 35),
];

/// From the power cut.
pub struct Times {
    /// Until the fencer's standby led, if the leader was lost.
    pub takeover: Option<Duration>,
    pub fenced: Duration,
    /// Until both writers had written on another node.
    pub writing: Duration,
    /// From the verdict until the fence was confirmed.
    pub confirming: Duration,
    /// From the node's proof until the failover had ended.
    pub unfencing: Duration,
}

/// Plays every case in one tuned lab, in which no long `silence` hides a delay.
pub fn play(mut report: impl FnMut(&Case, &Times)) -> Result<()> {
    scenario(Options { tuned: true, ..Options::default() }, |lab| {
        lab.patch("failoverpolicy/default", &json!({"spec": {"rejoin": {"settleFor": "1s"}}}))?;
        let writers = lab.start_writers(VICTIM)?;
        for case in &CASES {
            // The first case finds the lab as it needs it.
            if !case.lost.is_empty() {
                case.prepare(lab, &writers)?;
            }
            let times =
                case.play(lab, &writers, false).with_context(|| format!("losing {}", case.name))?;
            report(case, &times);
        }
        Ok(())
    })
}

impl Case {
    pub(crate) fn prepare(&self, lab: &Lab, writers: &[Writer]) -> Result<()> {
        lab.bring_writers_to(VICTIM, writers)?;
        self.place_leaders(lab)
    }

    pub(crate) fn play(&self, lab: &Lab, writers: &[Writer], has_key: bool) -> Result<Times> {
        let found = leaders_on_victim(lab)?;
        ensure!(found == self.lost, "{VICTIM} leads as {found:?}");
        let times = self.fail_over(lab, writers, has_key)?;
        Ok(Times { unfencing: rejoin(lab, writers)?, ..times })
    }

    fn place_leaders(&self, lab: &Lab) -> Result<()> {
        let loses = |casualty| self.lost.contains(&casualty);
        if loses(Fencer) {
            lab.place_fencer(&[VICTIM, SPARE])?;
        }
        if loses(Controller) {
            lab.place(Part::Controller, &[VICTIM])?;
        }
        let provisioner = Part::Provisioner(Storage::Rbd);
        let (attacher, sidecar) = match (loses(Attacher), loses(Sidecar)) {
            (false, false) => return Ok(()),
            (true, true) => return lab.place(provisioner, &[VICTIM]),
            (true, false) => (VICTIM, SPARE),
            (false, true) => (SPARE, VICTIM),
        };
        lab.place(provisioner, &[attacher, sidecar])?;
        lab.elect_sidecar(Storage::Rbd, sidecar)
    }

    fn fail_over(&self, lab: &Lab, writers: &[Writer], has_key: bool) -> Result<Times> {
        let owners: Result<Vec<_>> = writers.iter().map(|it| Ok(it.owners()?.len())).collect();
        let cut = SystemTime::now();
        lab.power_off(VICTIM)?;
        let mut writing = cut;
        for (writer, next) in writers.iter().zip(owners?) {
            writing = writing
                .max(writer.wait_for_owner(next, DEADLINE)?.first.acknowledged.system_time());
        }
        let leading = lab.fencer_leader()?.since.filter(|_| self.lost.contains(&Fencer));

        let failover = lab.wait_for_failover(VICTIM, Phase::Quarantined, "NodeAway", DEADLINE)?;
        let timeline = failover.status.unwrap_or_default().timeline;
        let entry = |reason| timeline.iter().find(|entry| entry.reason == reason);
        let confirmed = entry("FenceConfirmed").context("the fence was never confirmed")?;
        let fenced = confirmed.time.0;
        let waited = entry("FencePathCleared").is_some();
        ensure!(
            waited == (self.lost.contains(&Sidecar) && !has_key),
            "the timeline is {timeline:?}"
        );
        wait_until(&format!("every leader that is needed to be off {VICTIM}"), DEADLINE, || {
            if has_key {
                return Ok(lab.holder(Office::Attacher)?.node != VICTIM);
            }
            Ok(leaders_on_victim(lab)?.is_empty())
        })?;
        check_ceph(lab, writers, [format!("{}/32", lab.address_seen_by_ceph(VICTIM)?)].into())?;
        Ok(Times {
            takeover: leading.map(|it| it.duration_since(cut)).transpose()?,
            fenced: SystemTime::from(fenced).duration_since(cut)?,
            writing: writing.duration_since(cut)?,
            confirming: Duration::from_millis(confirmed.elapsed_ms),
            unfencing: Duration::ZERO,
        })
    }
}

fn leaders_on_victim(lab: &Lab) -> Result<Vec<Casualty>> {
    let leaders = [
        (Fencer, lab.fencer_leader()?),
        (Sidecar, lab.holder(Office::Sidecar(Storage::Rbd))?),
        (Controller, lab.holder(Office::Controller)?),
        (Attacher, lab.holder(Office::Attacher)?),
    ];
    Ok(leaders.into_iter().filter(|(_, it)| it.node == VICTIM).map(|(it, _)| it).collect())
}

/// Powers the victim on again, and returns how long the unfence took.
pub fn rejoin(lab: &Lab, writers: &[Writer]) -> Result<Duration> {
    lab.power_on(VICTIM)?;
    let failover = lab.wait_for_failover(VICTIM, Phase::Completed, "Rejoined", DEADLINE)?;
    let timeline = failover.status.unwrap_or_default().timeline;
    let entered = |phase| timeline.iter().find(|it| it.phase == phase).map(|it| it.elapsed_ms);
    let (began, ended) = (entered(Phase::Unfencing).zip(entered(Phase::Completed)))
        .context("the timeline lacks a phase")?;
    check_ceph(lab, writers, BTreeSet::new())?;
    // A record of earlier failovers would make the node settle for longer each time.
    lab.kubectl(&["delete", "failovers", "--all"])?;
    Ok(Duration::from_millis(ended.saturating_sub(began)))
}

fn check_ceph(lab: &Lab, writers: &[Writer], fenced: BTreeSet<String>) -> Result<()> {
    let blocklist = lab.blocklist()?;
    ensure!(blocklist.ranges == fenced, "expected {fenced:?} in {blocklist:?}");
    for writer in writers {
        let audit = writer.audit()?;
        ensure!(audit.is_clean(), "{}: {audit}", writer.name());
    }
    Ok(())
}
