//! Ceph's pods lack the toleration, and are evicted while their node is away.

use anyhow::Result;
use picket_api::failover::Phase;
use picket_lab::{Lab, Way, scenario, wait_until};
use serde_json::json;

use super::{DEADLINE, compact, healed, timeline};
use crate::expect;

/// As Kubernetes does after five minutes, and Rook then by force.
fn lose_n2_and_its_ceph_pods(lab: &Lab) -> Result<()> {
    lab.power_off("n2")?;
    lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
    let pinned = "--selector=app in (rook-ceph-mon,rook-ceph-osd)";
    let on_n2 = "--field-selector=spec.nodeName=n2";
    lab.kubectl(&["-n", "rook-ceph", "delete", "pods", pinned, on_n2, "--force"])?;
    wait_until("their replacements to wait", DEADLINE, || {
        let waiting = lab.kubectl(&[
            "-n",
            "rook-ceph",
            "get",
            "pods",
            pinned,
            "--field-selector=spec.nodeName=",
            "-oname",
        ])?;
        Ok(waiting.lines().count() == 2)
    })
}

#[test]
fn the_node_rejoins_and_ceph_heals_even_if_the_quorum_needs_its_monitor() -> Result<()> {
    scenario(compact(Way::Monitors), |lab| {
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        lose_n2_and_its_ceph_pods(lab)?;
        expect::moved_off("n2", &writers, 1)?;
        lab.power_on("n2")?;
        healed(lab, "n2")?;
        assert_eq!(timeline(lab, "n2", "TaintLifted")?, "");

        lab.bring_writers_to("n2", &writers)?;
        lab.wait_until_protected()?;
        lose_n2_and_its_ceph_pods(lab)?;
        expect::moved_off("n2", &writers, 3)?;
        let scale = |replicas: u8| {
            lab.patch(
                "-n rook-ceph deployment/rook-ceph-mon-c",
                &json!({"spec": {"replicas": replicas}}),
            )
        };
        scale(0)?;
        expect::condition(lab, "cephbackend/rook-ceph", "BlocklistReadable", "NoQuorum")?;
        lab.power_on("n2")?;
        lab.wait_for_failover("n2", Phase::Completed, "Rejoined", DEADLINE)?;
        assert!(timeline(lab, "n2", "TaintLifted")?.contains("rook-ceph/rook-ceph-mon-b"));
        scale(1)?;
        healed(lab, "n2")?;
        expect::clean_audits(&writers)
    })
}
