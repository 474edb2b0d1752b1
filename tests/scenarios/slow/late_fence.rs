//! A request to fence a node reaches Ceph when the node is already back.

use std::time::Duration;

use anyhow::Result;
use picket_api::failover::{FENCED_TAINT, Phase};
use picket_lab::{Lab, Network, Office, Options, Part, Storage, scenario, wait_until};
use serde_json::Value;

use crate::expect::{self, DEADLINE};

const SIDECAR: Office = Office::Sidecar(Storage::Rbd);
/// The unfence is repeated three and a half minutes after the first.
const REPEAT_DEADLINE: Duration = Duration::from_secs(270);

fn fence(lab: &Lab) -> Result<Value> {
    lab.get(&format!("networkfence/{}", lab.latest_failover("n2")?.fences()[0].name))
}

fn cut_off_with_the_request_stuck(lab: &Lab) -> Result<()> {
    lab.signal_holder(SIDECAR, "STOP")?;
    lab.cut("n2", &[Network::Cluster])?;
    lab.wait_for_failover("n2", Phase::Fencing, "FenceUnanswered", DEADLINE)?;
    // The controller adds its finalizer just before it sends the request.
    wait_until("the request", DEADLINE, || Ok(fence(lab)?["metadata"]["finalizers"].is_array()))
}

#[test]
fn a_fence_that_lands_after_the_node_is_back_is_lifted_and_its_pods_restarted() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        let writers = lab.start_writers("n2")?;
        cut_off_with_the_request_stuck(lab)?;

        lab.heal("n2")?;
        lab.wait_for_failover("n2", Phase::Unfencing, "UnfenceUnanswered", DEADLINE)?;
        wait_until("the flip", DEADLINE, || Ok(fence(lab)?["spec"]["fenceState"] == "Unfenced"))?;
        assert!(lab.blocklist()?.ranges.is_empty());

        // With the controller stopped, the late fence stands long enough to break the mounts.
        lab.signal_holder(Office::Controller, "STOP")?;
        lab.signal_holder(SIDECAR, "CONT")?;
        wait_until("the fence to land", DEADLINE, || Ok(!lab.blocklist()?.ranges.is_empty()))?;
        expect::only_fenced(lab, "n2")?;
        assert_eq!(lab.latest_failover("n2")?.phase(), Phase::Unfencing);
        assert!(lab.has_taint("n2", FENCED_TAINT)? && expect::untouched(lab, &writers)?);

        lab.signal_holder(Office::Controller, "CONT")?;
        let failover = lab.wait_for_failover("n2", Phase::Aborted, "RolledBack", DEADLINE)?;
        assert!(failover.status.unwrap().timeline.iter().all(|it| it.phase != Phase::Evacuating));
        for writer in &writers {
            writer.wait_for_owner(1, DEADLINE)?;
        }
        expect::nothing_fenced(lab)?;
        expect::clean_audits(&writers)
    })
}

#[test]
fn a_request_that_lingers_in_a_lost_sidecar_is_undone_by_a_second_unfence() -> Result<()> {
    // With two nodes away, it takes two more for a majority of witnesses.
    scenario(Options { nodes: 4, ..expect::tuned() }, |lab| {
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        lab.place(Part::Provisioner(Storage::Rbd), &["n1", "n3"])?;
        lab.elect_sidecar(Storage::Rbd, "n3")?;
        let slow = lab.holder(SIDECAR)?.pod;
        lab.kubectl(&["cordon", "n3"])?;
        cut_off_with_the_request_stuck(lab)?;

        lab.cut("n3", &[Network::Cluster])?;
        expect::moved_off("n2", &writers, 1)?;
        expect::only_fenced(lab, "n2")?;
        lab.heal("n3")?;
        lab.power_off("n2")?;
        lab.power_on("n2")?;
        lab.wait_for_failover("n2", Phase::Unfencing, "Repeating", DEADLINE)?;
        expect::nothing_fenced(lab)?;

        lab.signal_pod("rook-ceph", &slow, "CONT")?;
        wait_until("the fence to land", DEADLINE, || Ok(!lab.blocklist()?.ranges.is_empty()))?;
        expect::only_fenced(lab, "n2")?;
        lab.wait_for_failover("n2", Phase::Completed, "Rejoined", REPEAT_DEADLINE)?;
        expect::nothing_fenced(lab)?;
        expect::clean_audits(&writers)
    })
}
