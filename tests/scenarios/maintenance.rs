//! Picket's own trouble and planned work fence nobody, even at the shortest `silence`.

use anyhow::Result;
use picket_api::node_health::PeerState;
use picket_lab::{Lab, PICKET_NAMESPACE, condition_is_true, holds_for, scenario, wait_until};

use crate::expect::{self, DEADLINE, LONG_ENOUGH};

fn no_failover(lab: &Lab) -> Result<()> {
    holds_for("there is no Failover", LONG_ENOUGH, || Ok(lab.failovers()?.is_empty()))?;
    expect::nothing_fenced(lab)
}

fn wait_until_witnesses_find(lab: &Lab, state: PeerState) -> Result<()> {
    for witness in ["n1", "n3"] {
        wait_until(&format!("{witness} to find n2 {state:?}"), DEADLINE, || {
            Ok(lab
                .health(witness)?
                .report()
                .and_then(|report| report.peer("n2"))
                .is_some_and(|peer| peer.state == state))
        })?;
    }
    Ok(())
}

#[test]
fn a_killed_agent_a_rollout_and_a_drained_reboot_fence_nobody() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        let writers = lab.start_writers("n2")?;

        // The kubelet restarts it at once the first time, and after that it stays down a while.
        let agent = lab.picket_pod("agent", "n2")?;
        wait_until("the agent to stay down", DEADLINE, || {
            let pod = lab.get(&format!("-n {PICKET_NAMESPACE} pod/{agent}"))?;
            let container = &pod["status"]["containerStatuses"][0];
            let is_running = container["state"]["running"].is_object();
            if is_running {
                lab.signal_pod(PICKET_NAMESPACE, &agent, "KILL")?;
            }
            Ok(!is_running && container["restartCount"].as_u64() > Some(0))
        })?;
        no_failover(lab)?;

        lab.upgrade_picket("agent.port=9743")?;
        assert_ne!(lab.picket_pod("agent", "n2")?, agent);
        wait_until_witnesses_find(lab, PeerState::Alive)?;
        no_failover(lab)?;
        assert!(expect::untouched(lab, &writers)?);

        lab.kubectl(&["drain", "n2", "--ignore-daemonsets"])?;
        lab.power_off("n2")?;
        wait_until_witnesses_find(lab, PeerState::Silent)?;
        no_failover(lab)?;
        lab.power_on("n2")?;
        lab.kubectl(&["uncordon", "n2"])?;
        let boot_id = lab.boot_id("n2")?;
        wait_until("n2 to be Fenceable in its new boot", DEADLINE, || {
            let health = lab.get("nodehealth/n2")?;
            Ok(health["status"]["report"]["bootID"] == boot_id
                && condition_is_true(&health, "Fenceable"))
        })?;
        no_failover(lab)?;
        expect::moved_off("n2", &writers, 1)
    })
}
