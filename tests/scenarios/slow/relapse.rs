//! csi-addons replays every `NetworkFence` when it restarts, so one failover must leave nothing
//! behind that could lift, or pass for, the next one's fence.

use std::collections::BTreeSet;

use anyhow::Result;
use picket_api::failover::Phase;
use picket_lab::{Lab, Network, Office, Part, Storage, scenario, wait_until};
use serde_json::json;

use crate::expect::{self, DEADLINE};

fn restart_csi_addons(lab: &Lab) -> Result<()> {
    lab.place(Part::Provisioner(Storage::Rbd), &["n1"])?;
    lab.place(Part::Controller, &["n1"])
}

fn wait_for_replay(lab: &Lab, fence: &str) -> Result<()> {
    wait_until("the new controller to replay the fence", DEADLINE, || {
        let log =
            lab.kubectl(&["-n", "rook-ceph", "logs", &lab.holder(Office::Controller)?.pod])?;
        Ok(log.contains(&format!("{fence}: Succeeded")))
    })
}

#[test]
fn a_node_fails_three_times_with_csi_addons_restarted_in_between() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        lab.patch("failoverpolicy/default", &json!({"spec": {"rejoin": {"settleFor": "1s"}}}))?;
        let writers = lab.start_writers("n2")?;
        let mut fences = BTreeSet::new();
        for failure in 1..=3 {
            if failure > 1 {
                lab.bring_writers_to("n2", &writers)?;
            }
            // The old pods live on, so the audit would show a fence that was lifted.
            let successor = writers[0].owners()?.len();
            lab.cut("n2", &[Network::Cluster])?;
            expect::moved_off("n2", &writers, successor)?;
            let failover = lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
            let fence = &failover.fences()[0].name;
            assert!(fences.insert(fence.clone()), "{fence} was used before");

            restart_csi_addons(lab)?;
            wait_for_replay(lab, fence)?;
            assert_eq!(lab.list("networkfences")?.len(), 1);
            expect::only_fenced(lab, "n2")?;

            lab.power_off("n2")?;
            lab.power_on("n2")?;
            expect::rejoined(lab, "n2")?;
            restart_csi_addons(lab)?;
            expect::nothing_fenced(lab)?;
        }
        let phases: Vec<_> = lab.failovers()?.iter().map(|it| it.phase()).collect();
        assert_eq!(phases, [Phase::Completed; 3]);
        expect::clean_audits(&writers)
    })
}
