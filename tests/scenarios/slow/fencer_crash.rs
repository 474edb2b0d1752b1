//! The fencer can die in any phase, and the outcome is the same.

use std::time::Duration;

use anyhow::Result;
use picket_api::failover::{FenceState, Phase, PodOutcome};
use picket_lab::admission::Requests;
use picket_lab::{Lab, Office, PICKET_NAMESPACE, Storage, Writer, scenario, wait_until};

use crate::expect;

/// No step takes a quarter of this.
const DEADLINE: Duration = Duration::from_secs(45);
const SIDECAR: Office = Office::Sidecar(Storage::Rbd);

#[derive(Debug, PartialEq)]
struct Outcome {
    timeline: Vec<(Phase, String)>,
    pods: Vec<(String, PodOutcome)>,
    fences: Vec<FenceState>,
}

/// Takes n2 from a power cut to its rejoin, and holds each phase open while `meanwhile` is done.
fn fail_over(lab: &Lab, writers: &[Writer], meanwhile: fn(&Lab) -> Result<()>) -> Result<Outcome> {
    let held_in = |phase, reason| {
        let before = lab.wait_for_failover("n2", phase, reason, DEADLINE)?;
        meanwhile(lab)?;
        let after = lab.latest_failover("n2")?;
        assert_eq!((after.phase(), after.metadata.uid), (phase, before.metadata.uid));
        anyhow::Ok(())
    };
    let successor = writers[0].owners()?.len();
    expect::pause(lab)?;
    lab.power_off("n2")?;
    held_in(Phase::Pending, "Paused")?;

    // With the release of the volumes refused, the evacuation stops half way.
    lab.refuse(&Requests::writing_status("nodes", "n2"))?;
    lab.signal_holder(SIDECAR, "STOP")?;
    expect::unpause(lab)?;
    held_in(Phase::Fencing, "FenceUnanswered")?;
    assert!(expect::untouched(lab, writers)?);

    lab.signal_holder(SIDECAR, "CONT")?;
    held_in(Phase::Evacuating, "ApiError")?;

    lab.stop_refusing()?;
    held_in(Phase::Quarantined, "NodeAway")?;
    expect::moved_off("n2", writers, successor)?;
    expect::only_fenced(lab, "n2")?;

    lab.signal_holder(SIDECAR, "STOP")?;
    lab.power_on("n2")?;
    held_in(Phase::Unfencing, "UnfenceUnanswered")?;

    lab.signal_holder(SIDECAR, "CONT")?;
    expect::rejoined(lab, "n2")?;
    expect::clean_audits(writers)?;
    for writer in writers {
        assert_eq!(writer.owners()?.len(), successor + 1, "{} moved twice", writer.name());
    }
    let status = lab.latest_failover("n2")?.status.unwrap();
    Ok(Outcome {
        timeline: status.timeline.into_iter().map(|it| (it.phase, it.reason)).collect(),
        pods: status.pods.into_iter().map(|it| (it.name, it.outcome)).collect(),
        fences: status.fences.into_iter().map(|it| it.state).collect(),
    })
}

/// Returns when another process leads. Its pod goes too, or the kubelet would restart it ever later.
pub fn kill_the_leader(lab: &Lab) -> Result<()> {
    // Until the dead n2 is tainted, the scheduler may put the next standby there.
    lab.kubectl(&["cordon", "n2"])?;
    wait_until("a standby", DEADLINE, || {
        let fencer = lab.get(&format!("-n {PICKET_NAMESPACE} deployment/picket-fencer"))?;
        Ok(fencer["status"]["readyReplicas"] == 2)
    })?;
    let killed = lab.fencer_leader()?.pod;
    lab.signal_pod(PICKET_NAMESPACE, &killed, "KILL")?;
    lab.kubectl(&["-n", PICKET_NAMESPACE, "delete", "pod", &killed, "--force", "--wait=false"])?;
    wait_until("another fencer to lead", DEADLINE, || Ok(lab.fencer_leader()?.pod != killed))
}

#[test]
fn a_fencer_that_is_killed_in_every_phase_ends_where_an_undisturbed_one_does() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        let undisturbed = fail_over(lab, &writers, |_| Ok(()))?;
        // The second failover would otherwise count as a flap.
        lab.kubectl(&["delete", "failovers", "--all"])?;
        lab.bring_writers_to("n2", &writers)?;
        assert_eq!(fail_over(lab, &writers, kill_the_leader)?, undisturbed);
        assert_eq!(lab.failovers()?.len(), 1);
        Ok(())
    })
}
