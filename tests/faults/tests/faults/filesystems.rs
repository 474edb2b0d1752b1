//! Filesystems that break under a pod.

use std::path::Path;

use anyhow::Result;
use nix::libc::{EIO, ENOENT, ESHUTDOWN, ESTALE};
use nix::mount::MsFlags;
use nix::sys::signal::Signal;
use picket_faults::daemon::Daemon;
use picket_faults::disk::{self, Disk, Format};
use picket_faults::fuse::{FOLDER, Fuse, Order};
use picket_faults::kubelet::{self, Pod, Volume};
use picket_faults::{check, sandbox};

fn healthy<T>(mount: impl FnOnce(&Path) -> Result<T>) -> Result<(Volume, T, Daemon)> {
    let volume = Volume::new("pv")?;
    let filesystem = volume.attach(mount)?;
    let daemon = Daemon::start()?;
    daemon.finds_healthy("pv")?;
    Ok((volume, filesystem, daemon))
}

/// The daemon and `check` both give this reason for the volume `pv`, and no other finding.
pub fn is_reported(daemon: &Daemon, reason: &str) -> Result<check::Report> {
    let finding = format!("Mounts {reason} pv");
    daemon.finds(&[&finding])?;
    assert_eq!(daemon.metrics()?.value("volume_healthy", "pv"), Some(0.0));
    check::finds("", &[&finding])
}

fn ext4_meets_an_error(options: &str) -> Result<()> {
    sandbox::test(|| {
        let disk = Disk::new(Format::Ext4)?;
        let (volume, (), daemon) = healthy(|at| disk.mount_with(at, MsFlags::empty(), options))?;
        disk.raise_error()?;
        is_reported(&daemon, "FilesystemErrors")?;
        volume.detach()?;
        disk.repair()?;
        volume.attach(|at| disk.mount(at))?;
        daemon.finds_healthy("pv")
    })
}

#[test]
fn ext4_meets_an_error_and_carries_on() -> Result<()> {
    ext4_meets_an_error("errors=continue")
}

#[test]
fn ext4_meets_an_error_and_stops_writing() -> Result<()> {
    ext4_meets_an_error("errors=remount-ro")
}

fn shuts_down(format: Format) -> Result<()> {
    sandbox::test(|| {
        let disk = Disk::new(format)?;
        let (volume, (), daemon) = healthy(|at| disk.mount(at))?;
        disk::shut_down(&volume.published)?;
        is_reported(&daemon, "FilesystemShutDown")?;
        volume.detach()?;
        volume.attach(|at| disk.mount(at))?;
        daemon.finds_healthy("pv")
    })
}

#[test]
fn ext4_shuts_down() -> Result<()> {
    shuts_down(Format::Ext4)
}

#[test]
fn xfs_shuts_down() -> Result<()> {
    shuts_down(Format::Xfs)
}

#[test]
fn a_fuse_daemon_dies() -> Result<()> {
    sandbox::test(|| {
        let (volume, mut fuse, daemon) = healthy(Fuse::mount)?;
        fuse.kill()?;
        is_reported(&daemon, "FuseDisconnected")?;
        volume.detach()?;
        let _fuse = volume.attach(Fuse::mount)?;
        daemon.finds_healthy("pv")
    })
}

/// A restarted driver stages the volume afresh, and the pod keeps the dead mount.
#[test]
fn a_pod_keeps_a_dead_mount_of_a_volume_that_is_staged_again() -> Result<()> {
    sandbox::test(|| {
        let (volume, mut fuse, daemon) = healthy(Fuse::mount)?;
        fuse.kill()?;
        kubelet::unmount(&volume.staged)?;
        let _fuse = Fuse::mount(&volume.staged)?;
        is_reported(&daemon, "FuseDisconnected")?;
        // Mounting on top of the dead one, as ceph-csi advises, cures it.
        kubelet::bind(&volume.staged, &volume.published)?;
        daemon.finds_healthy("pv")
    })
}

#[test]
fn a_fuse_daemon_hangs() -> Result<()> {
    sandbox::test(|| {
        let (_, fuse, daemon) = healthy(Fuse::mount)?;
        fuse.order(Order::Hang)?;
        is_reported(&daemon, "MountHung")?;
        fuse.order(Order::Serve)?;
        daemon.finds_healthy("pv")
    })
}

/// Each probe can be killed here, so each round starts a new one.
#[test]
fn a_fuse_daemon_is_stopped() -> Result<()> {
    sandbox::test(|| {
        let (_, fuse, daemon) = healthy(Fuse::mount)?;
        fuse.signal(Signal::SIGSTOP)?;
        is_reported(&daemon, "MountHung")?;
        daemon.keeps_finding(&["Mounts MountHung pv"])?;
        fuse.signal(Signal::SIGCONT)?;
        daemon.finds_healthy("pv")
    })
}

#[test]
fn each_error_has_its_reason() -> Result<()> {
    sandbox::test(|| {
        let (_, fuse, daemon) = healthy(Fuse::mount)?;
        for (errno, reason) in [(ESTALE, "StaleHandle"), (EIO, "IoError")] {
            fuse.order(Order::Fail(errno))?;
            is_reported(&daemon, reason)?;
        }
        fuse.order(Order::Serve)?;
        daemon.finds_healthy("pv")
    })
}

#[test]
fn a_stand_in_that_fails_as_a_blocklisted_ceph_fuse_does() -> Result<()> {
    sandbox::test(|| {
        let volume = Volume::of("cephfs.csi.ceph.com", "pv".as_ref(), &Pod::new("web")?)?;
        let fuse = volume.attach(|at| Fuse::mount_as("fuse.ceph-fuse", at, None))?;
        let daemon = Daemon::start()?;
        for errno in [ESHUTDOWN, ENOENT] {
            daemon.finds_healthy("pv")?;
            fuse.order(Order::Fail(errno))?;
            is_reported(&daemon, "ClientBlocklisted")?;
            fuse.order(Order::Serve)?;
        }
        daemon.finds_healthy("pv")?;

        // A subpath that someone has deleted gives ENOENT too.
        volume.publish_subpath(FOLDER.as_ref())?;
        fuse.order(Order::FailFolder(ENOENT))?;
        is_reported(&daemon, "StaleHandle").map(drop)
    })
}

#[test]
fn a_filesystem_turns_read_only() -> Result<()> {
    sandbox::test(|| {
        let disk = Disk::new(Format::Ext4)?;
        let (volume, (), daemon) = healthy(|at| disk.mount(at))?;
        disk::remount(&volume.staged, MsFlags::MS_RDONLY)?;
        is_reported(&daemon, "UnexpectedReadOnly")?;
        disk::remount(&volume.staged, MsFlags::empty())?;
        daemon.finds_healthy("pv")
    })
}

#[test]
fn the_only_mount_of_a_volume_is_remounted_read_only() -> Result<()> {
    sandbox::test(|| {
        let (disk, volume) = (Disk::new(Format::Xfs)?, Volume::new("pv")?);
        volume.prepare()?;
        disk.mount(&volume.published)?;
        let daemon = Daemon::start()?;
        daemon.finds_healthy("pv")?;
        disk::remount(&volume.published, MsFlags::MS_RDONLY)?;
        daemon.finds(&["Mounts UnexpectedReadOnly pv"])?;
        disk::remount(&volume.published, MsFlags::empty())?;
        daemon.finds_healthy("pv")
    })
}

#[test]
fn volumes_that_are_meant_to_be_read_only_are_healthy() -> Result<()> {
    sandbox::test(|| {
        let disk = Disk::new(Format::Ext4)?;
        let (volume, (), daemon) = healthy(|at| disk.mount(at))?;
        // For this pod only.
        disk::remount(&volume.published, MsFlags::MS_BIND | MsFlags::MS_RDONLY)?;
        daemon.keeps_finding(&[])?;

        // For the next pod, with the device, place and mount id that were writable a moment ago.
        volume.detach()?;
        let volume = Volume::new("pv")?;
        volume.attach(|at| disk.mount_with(at, MsFlags::MS_RDONLY, ""))?;
        daemon.keeps_finding(&[])?;
        daemon.finds_healthy("pv")?;
        check::finds("", &[]).map(drop)
    })
}
