//! Pausing, and changing the agents while a node is dead.

use anyhow::{Result, ensure};
use picket_api::failover::Phase;
use picket_lab::installation::shipped;
use picket_lab::plugin::{Plugin, Ran};
use picket_lab::{Lab, PICKET_NAMESPACE, Storage, condition_is_true, scenario, wait_until};

use crate::expect::{self, DEADLINE};

fn a_loss_waits_for_both_pauses_to_end(plugin: &Plugin, lab: &Lab) -> Result<()> {
    plugin.run(lab, "pause n2 --for 2")?.expect(2, &["with its unit"])?;
    plugin.run(lab, "pause n9 --for 2h")?.expect(1, &["there is no node n9"])?;
    plugin.run(lab, "pause n2 --for 2h")?.expect(0, &["Paused until", "node/n2"])?;
    plugin.run(lab, "status")?.expect(0, &["2 of 3 nodes protected"])?;
    plugin.run(lab, "pause --for 1.5h")?.expect(0, &["failoverpolicy/default"])?;
    plugin.run(lab, "status")?.expect(0, &["0 of 3 nodes protected"])?;
    lab.power_off("n2")?;
    lab.wait_for_failover("n2", Phase::Pending, "Paused", DEADLINE)?;
    plugin.run(lab, "resume")?.expect(0, &["Still paused: node/n2"])?;
    plugin.run(lab, "what-if n2")?.expect(0, &["would be held", "Paused:"])?;
    expect::nothing_fenced(lab)?;
    plugin.run(lab, "resume n2")?.expect(0, &["Not paused any more: node/n2"])?;
    lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE).map(drop)
}

#[test]
fn a_pause_holds_a_loss_and_the_agents_are_made_privileged_past_the_dead_node() -> Result<()> {
    let plugin = Plugin::build()?;
    scenario(expect::tuned(), |lab| {
        let writers = [lab.start_writer("db", Storage::Rbd, "n2")?];
        let unmount = r#"patch failoverpolicy default --type merge -p {"spec":{"rejoin":{"cleanup":"Unmount"}}}"#;
        Ran::of(&mut plugin.kubectl(lab, unmount)?)?
            .expect(0, &["Warning:", "agent.privileged"])?;
        let said = expect::condition(lab, "failoverpolicy/default", "Ready", "AgentNotPrivileged")?;
        assert!(said.contains("n1, n2, n3"), "{said}");
        plugin.run(lab, "doctor")?.expect(0, &["Fix: set the Helm value agent.privileged"])?;

        a_loss_waits_for_both_pauses_to_end(&plugin, lab)?;
        expect::moved_off("n2", &writers, 1)?;
        wait_until("n2 to be NotReady", DEADLINE, || {
            Ok(!condition_is_true(&lab.get("node/n2")?, "Ready"))
        })?;
        let chart = shipped(picket_lab::installation::CHART);
        let values = ["-n", PICKET_NAMESPACE, "--reuse-values", "--set", "agent.privileged=true"];
        lab.helm(&[&["upgrade", "picket", &chart.to_string_lossy()], &values[..]].concat())?;
        wait_until("the live nodes to have new agents", DEADLINE, || {
            let status =
                lab.get(&format!("-n {PICKET_NAMESPACE} daemonset/picket-agent"))?["status"].take();
            ensure!(
                status["updatedNumberScheduled"] == 2 && status["numberReady"] == 2,
                "{status}"
            );
            Ok(status["observedGeneration"] == 2)
        })?;
        lab.power_on("n2")?;
        expect::condition(lab, "failoverpolicy/default", "Ready", "Accepted")?;
        expect::rejoined(lab, "n2")
    })
}
