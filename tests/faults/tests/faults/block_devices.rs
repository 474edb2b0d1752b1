//! Block devices that stop answering, under a filesystem and raw.

use std::process::Command;

use anyhow::Result;
use picket_faults::daemon::Daemon;
use picket_faults::disk::{Disk, Format};
use picket_faults::kubelet::{self, Pod, Volume};
use picket_faults::sandbox;

use crate::filesystems::is_reported;

#[test]
fn a_device_stalls_under_a_filesystem() -> Result<()> {
    sandbox::test(|| {
        let disk = Disk::remote(Format::Ext4)?;
        Volume::new("pv")?.attach(|at| disk.mount(at))?;
        let daemon = Daemon::start()?;
        daemon.finds_healthy("pv")?;
        let _reader = disk.stall()?;
        is_reported(&daemon, "DeviceStalled")?;
        disk.resume()?;
        daemon.finds_healthy("pv")
    })
}

#[test]
fn a_raw_block_volume_stalls() -> Result<()> {
    sandbox::test(|| {
        let (disk, pod) = (Disk::remote(Format::Ext4)?, Pod::new("database")?);
        let mounts = kubelet::publish_block("pv", disk.path(), &pod)?;
        let daemon = Daemon::start()?;
        daemon.finds_healthy("pv")?;

        let _reader = disk.stall()?;
        let report = is_reported(&daemon, "DeviceStalled")?;
        assert_eq!(report.counts.volumes, 1);
        let names = report.findings[0].volume.clone().unwrap_or_default();
        assert_eq!(names.driver.as_deref(), Some(kubelet::DRIVER));
        let pods: Vec<_> = names.pods.iter().map(|pod| (&pod.uid, pod.name.as_deref())).collect();
        assert_eq!(pods, [(&pod.uid, Some("database"))]);

        disk.resume()?;
        daemon.finds_healthy("pv")?;
        mounts.iter().try_for_each(|mount| kubelet::unmount(mount))?;
        daemon.wait_until("its series to vanish", |metrics| !metrics.mentions("pv"))
    })
}

#[test]
fn a_busy_device_is_not_stalled() -> Result<()> {
    sandbox::test(|| {
        let disk = Disk::remote(Format::Ext4)?;
        Volume::new("pv")?.attach(|at| disk.mount(at))?;
        let daemon = Daemon::start()?;
        daemon.finds_healthy("pv")?;
        let read = "while dd if=\"$0\" of=/dev/null iflag=direct bs=4M status=none; do :; done";
        let mut reader = Command::new("nice").args(["sh", "-c", read]).arg(disk.path()).spawn()?;
        daemon.keeps_finding(&[])?;
        assert_eq!(reader.try_wait()?, None);
        Ok(())
    })
}
