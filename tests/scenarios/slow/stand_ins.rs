//! The stand-ins do the real thing to the real Ceph, and are as awkward as the originals.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use picket_lab::{Lab, Network, Part, Storage, Writer, holds_for, scenario, wait_until};

use crate::by_hand::{
    DEADLINE, FENCED, UNFENCED, fence_status, move_by_force, set_fence, wait_for_success,
    without_picket,
};
use crate::expect::LONG_ENOUGH;
use crate::slow::shapes::manifests::workload;
use crate::slow::shapes::run_on;

fn fences(lab: &Lab) -> Result<Vec<String>> {
    Ok(lab.blocklist()?.ranges.into_iter().collect())
}

fn fence_and_move(lab: &Lab, node: &str, writers: &[Writer]) -> Result<()> {
    let address = lab.address_seen_by_ceph(node)?;
    set_fence(lab, address, "Fenced")?;
    wait_for_success(lab, FENCED)?;
    assert_eq!(fences(lab)?, [format!("{address}/32")]);

    let successor = writers[0].owners()?.len();
    move_by_force(lab, node, writers)?;
    for writer in writers {
        assert_ne!(writer.wait_for_owner(successor, DEADLINE)?.first.node, node);
        let audit = writer.audit()?;
        assert!(audit.is_clean(), "{}: {audit}", writer.name());
    }
    Ok(())
}

#[test]
fn a_fence_by_hand_makes_a_forced_move_safe() -> Result<()> {
    scenario(without_picket().behind_nat(&["n3"]), |lab| {
        let identity = || Ok::<_, anyhow::Error>(lab.get("node/n2")?["status"]["nodeInfo"].take());
        let before = identity()?;
        let writers = lab.start_writers("n2")?;
        lab.kubectl(&["cordon", "n1"])?;
        lab.power_off("n2")?;
        fence_and_move(lab, "n2", &writers)?;

        lab.power_on("n2")?;
        let after = identity()?;
        assert_eq!(after["systemUUID"], before["systemUUID"]);
        assert_ne!(after["bootID"], before["bootID"]);
        set_fence(lab, lab.storage_address("n2")?, "Unfenced")?;
        wait_for_success(lab, UNFENCED)?;
        assert!(fences(lab)?.is_empty());
        lab.kubectl(&["uncordon", "n2"])?;

        // The writers are now behind NAT, and live on as zombies.
        assert_ne!(lab.address_seen_by_ceph("n3")?, lab.storage_address("n3")?);
        lab.cut("n3", &[Network::Cluster])?;
        fence_and_move(lab, "n3", &writers)
    })
}

#[test]
fn csi_addons_is_as_awkward_as_the_original() -> Result<()> {
    let address = Ipv4Addr::new(192, 0, 2, 1);
    let fenced = [format!("{address}/32")];
    scenario(without_picket(), |lab| {
        // With no sidecar the status stays blank, for several times as long as a fence takes.
        lab.stop_sidecars()?;
        lab.spoil_fence_key()?;
        set_fence(lab, address, "Fenced")?;
        holds_for("the status is blank", Duration::from_secs(2), || {
            Ok(fence_status(lab)?.is_null())
        })?;

        // A fence that failed lands later, with nobody asking again.
        lab.place(Part::Provisioner(Storage::Rbd), &["n3", "n2"])?;
        wait_until("the fence to fail", DEADLINE, || Ok(fence_status(lab)?["result"] == "Failed"))?;
        assert!(fences(lab)?.is_empty());
        lab.restore_fence_key()?;
        wait_for_success(lab, FENCED)?;

        // A restart replays it.
        lab.ceph(&["osd", "blocklist", "range", "rm", &fenced[0]])?;
        lab.place(Part::Controller, &["n2"])?;
        wait_until("the replay", DEADLINE, || Ok(fences(lab)? == fenced))?;

        // Deleting it does not unfence.
        lab.kubectl(&["delete", "networkfence", "by-hand"])?;
        assert_eq!(fences(lab)?, fenced);
        Ok(())
    })
}

#[test]
fn an_rbd_volume_whose_client_is_stuck_is_unmounted_once_it_is_fenced() -> Result<()> {
    scenario(without_picket(), |lab| {
        let writer = lab.start_writer("db", Storage::Rbd, "n2")?;
        // It keeps the volume staged, and can be stopped while the device hangs.
        lab.apply(&[workload("Deployment", "idler", writer.idle_pod_spec())])?;
        run_on(lab, "n2", &["idler"])?;
        lab.kubectl(&["delete", "statefulset", "db", "--cascade=foreground"])?;
        delete_with_a_stuck_client(lab, "deployment/idler", "--cascade=foreground")
    })
}

#[test]
fn a_pod_that_waits_for_a_stuck_rbd_client_ends_once_it_is_fenced() -> Result<()> {
    scenario(without_picket(), |lab| {
        lab.start_writer("db", Storage::Rbd, "n2")?;
        delete_with_a_stuck_client(lab, "statefulset/db", "--wait=false")
    })
}

fn delete_with_a_stuck_client(lab: &Lab, workload: &str, how: &str) -> Result<()> {
    lab.on("n2", &["sh", "-c", "kill -STOP $(pidof rbd-fuse)"])?;
    lab.kubectl(&["delete", workload, how])?;

    let has_client = || Ok(!lab.on("n2", &["sh", "-c", "pidof rbd-fuse || true"])?.is_empty());
    holds_for("the client stays while it could write", 2 * LONG_ENOUGH, has_client)?;
    set_fence(lab, lab.address_seen_by_ceph("n2")?, "Fenced")?;
    wait_until("the client to end", DEADLINE, || Ok(!has_client()?))?;
    wait_until("the kubelet to let go of the volume", DEADLINE, || {
        Ok(lab.get("node/n2")?["status"]["volumesInUse"].is_null())
    })
}
