//! The node is back before its fence is confirmed, and the request reaches Ceph all the same.

use anyhow::Result;
use picket_api::failover::{FENCED_TAINT, Phase};
use picket_lab::{Lab, Network, Office, Storage, scenario, wait_until};
use serde_json::Value;

use crate::expect::{self, DEADLINE};

const SIDECAR: Office = Office::Sidecar(Storage::Rbd);

fn fence(lab: &Lab) -> Result<Value> {
    lab.get(&format!("networkfence/{}", lab.latest_failover("n2")?.fences()[0].name))
}

#[test]
fn a_fence_that_lands_after_the_node_is_back_is_lifted_and_its_pods_restarted() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        let writers = lab.start_writers("n2")?;
        lab.signal_holder(SIDECAR, "STOP")?;
        lab.cut("n2", &[Network::Cluster])?;
        lab.wait_for_failover("n2", Phase::Fencing, "FenceUnanswered", DEADLINE)?;
        // The controller adds its finalizer just before it sends the request.
        wait_until("the request", DEADLINE, || {
            Ok(fence(lab)?["metadata"]["finalizers"].is_array())
        })?;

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
