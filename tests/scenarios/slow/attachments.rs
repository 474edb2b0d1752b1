//! A volume is released when its attachment is gone.

use anyhow::Result;
use picket_api::failover::Phase;
use picket_lab::{Lab, Network, Options, Part, Storage, scenario, wait_until};
use serde_json::json;

use crate::expect::{self, DEADLINE};

fn timeline_says(lab: &Lab, node: &str, reason: &str) -> Result<bool> {
    let timeline = lab.latest_failover(node)?.status.unwrap_or_default().timeline;
    Ok(timeline.iter().any(|entry| entry.reason == reason))
}

fn attached_to(lab: &Lab, node: &str) -> Result<usize> {
    Ok(lab.list("volumeattachments")?.iter().filter(|it| it["spec"]["nodeName"] == node).count())
}

#[test]
fn a_deleted_nodes_volumes_move_although_ceph_csi_cannot_detach_them() -> Result<()> {
    scenario(Options { attach_cephfs: true, ..expect::tuned() }, |lab| {
        lab.patch("failoverpolicy/default", &json!({"spec": {"triggers": {"silence": "Never"}}}))?;
        let writers = lab.start_writers("n2")?;
        assert_eq!(attached_to(lab, "n2")?, 2);
        lab.cut("n2", &[Network::Cluster])?;
        lab.kubectl(&["delete", "node", "n2"])?;
        expect::moved_off("n2", &writers, 1)?;
        wait_until("the release", DEADLINE, || timeline_says(lab, "n2", "VolumesReleased"))?;
        assert_eq!(attached_to(lab, "n2")?, 0);
        let log = lab.kubectl(&[
            "-n",
            "rook-ceph",
            "logs",
            "deployment/csi-rbdplugin-provisioner",
            "--all-containers",
        ])?;
        assert!(log.contains("not found"), "no detach has failed: {log}");

        lab.power_off("n2")?;
        let name = lab.latest_failover("n2")?.metadata.name.unwrap_or_default();
        lab.patch(&format!("failover/{name}"), &json!({"spec": {"override": "NodeIsOff"}}))?;
        lab.wait_for_failover("n2", Phase::Completed, "Released", DEADLINE)?;
        expect::clean_audits(&writers)
    })
}

#[test]
fn with_no_attacher_a_failover_does_not_say_that_the_volumes_are_released() -> Result<()> {
    scenario(expect::tuned_with(picket_lab::Way::Monitors), |lab| {
        let (attacher, writers) =
            (Part::Provisioner(Storage::Rbd), [lab.start_writer("db", Storage::Rbd, "n2")?]);
        lab.place(attacher, &[])?;
        lab.power_off("n2")?;
        lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
        assert!(
            timeline_says(lab, "n2", "StillAttached")?
                && !timeline_says(lab, "n2", "VolumesReleased")?
        );
        lab.place(attacher, &["n1"])?;
        wait_until("the release", DEADLINE, || timeline_says(lab, "n2", "VolumesReleased"))?;
        expect::moved_off("n2", &writers, 1)
    })
}
