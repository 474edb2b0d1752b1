//! A node that is only cut off from the cluster keeps writing to Ceph, until it is fenced.

use std::time::SystemTime;

use anyhow::{Context, Result};
use picket_api::failover::Phase;
use picket_lab::{Lab, Network, Storage, holds_for, scenario, wait_until};

use crate::expect::{self, DEADLINE, LONG_ENOUGH};

/// A mount that the kubelet knows nothing of.
const STRAY: &str = "/run/stray";

fn keep_a_stray_mount(lab: &Lab) -> Result<()> {
    let mounts = lab.on("n2", &["findmnt", "-nlo", "TARGET", "-t", "fuse.ceph-fuse"])?;
    lab.on("n2", &["mkdir", STRAY])?;
    lab.on(
        "n2",
        &[
            "mount",
            "--bind",
            "--make-private",
            mounts.lines().next().context("n2 has no CephFS mount")?,
            STRAY,
        ],
    )?;
    Ok(())
}

#[test]
fn the_fence_stops_the_old_pods_first_and_stays_while_an_old_client_does() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        keep_a_stray_mount(lab)?;
        lab.cut("n2", &[Network::Cluster])?;
        let cut = SystemTime::now();
        expect::moved_off("n2", &writers, 1)?;
        expect::only_fenced(lab, "n2")?;

        lab.heal("n2")?;
        lab.wait_for_failover("n2", Phase::Quarantined, "OldClient", DEADLINE)?;
        lab.unmount_cephfs("n2")?;
        wait_until("the stray mount to be named", DEADLINE, || {
            let blockers = lab.latest_failover("n2")?.status.unwrap_or_default().blockers;
            Ok(blockers.iter().any(|blocker| blocker.message.contains(STRAY)))
        })?;
        holds_for("the node stays quarantined", LONG_ENOUGH, || {
            Ok(lab.latest_failover("n2")?.phase() == Phase::Quarantined)
        })?;
        expect::only_fenced(lab, "n2")?;

        lab.on("n2", &["umount", STRAY])?;
        expect::rejoined(lab, "n2")?;
        for writer in &writers {
            let [old, new] = &writer.owners()?[..] else {
                panic!("{} has not had two owners", writer.name())
            };
            assert!(old.last.begun.system_time() > cut, "{} was no zombie", writer.name());
            assert!(
                old.last.acknowledged < new.first.begun,
                "{} had two owners at once",
                writer.name()
            );
        }
        lab.start_writer("afterwards", Storage::Rbd, "n2")?;
        expect::clean_audits(&writers)
    })
}
