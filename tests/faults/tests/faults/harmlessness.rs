//! Probing must hurt neither a volume nor the agent.

use std::fs::{self, File, FileTimes, Permissions};
use std::io::Write;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use nix::mount::MsFlags;
use picket_faults::daemon::Daemon;
use picket_faults::disk::{self, Disk, Format};
use picket_faults::fuse::{FOLDER, Fuse, Order};
use picket_faults::kubelet::{self, DRIVER, Pod, Volume};
use picket_faults::{DEADLINE, TWO_ROUNDS, check, sandbox};
use picket_lab::{holds_for, wait_until};

#[test]
fn probes_write_nothing_read_no_file_and_hold_nothing_open() -> Result<()> {
    sandbox::test(|| {
        let (on_disk, on_fuse) = (Volume::new("disk")?, Volume::new("fuse")?);
        let disk = Disk::new(Format::Ext4)?;
        // So every read leaves a time behind, and every change reaches the disk at once.
        let telltale = MsFlags::MS_STRICTATIME | MsFlags::MS_SYNCHRONOUS;
        on_disk.attach(|at| disk.mount_with(at, telltale, ""))?;
        let paths = [on_disk.staged.join("secret"), on_disk.staged.clone()];
        fs::write(&paths[0], "a user's data")?;
        for path in &paths {
            File::open(path)?.set_times(FileTimes::new().set_accessed(UNIX_EPOCH))?;
        }
        disk::remount(&on_disk.staged, telltale | MsFlags::MS_RDONLY)?;
        disk::remount(&on_disk.staged, telltale)?;
        let fuse = on_fuse.attach(Fuse::mount)?;
        let writes = disk.writes()?;

        let daemon = Daemon::start()?;
        daemon.finds_healthy("disk")?;
        daemon.keeps_finding(&[])?;
        check::finds("", &[])?;

        assert_eq!(disk.writes()?, writes);
        for path in &paths {
            assert_eq!(fs::metadata(path)?.accessed()?, UNIX_EPOCH, "{path:?}");
        }
        let mut seen = fuse.order(Order::Report)?.seen;
        assert!(seen.remove("getattr") > Some(1), "it was not probed");
        seen.retain(|operation, _| !["statfs", "getxattr"].contains(&operation.as_str()));
        assert!(seen.is_empty(), "{seen:?}");
        on_disk.detach()?;
        on_fuse.detach()
    })
}

#[test]
fn a_hung_filesystem_gets_one_probe_however_many_volumes_share_it() -> Result<()> {
    sandbox::test(|| {
        let volume = Volume::new("pv")?;
        let fuse = volume.attach(Fuse::mount)?;
        volume.publish_subpath(FOLDER.as_ref())?;
        Volume::of(DRIVER, "pv".as_ref(), &Pod::new("second")?)?.publish()?;
        Volume::new("twin")?.attach(|at| kubelet::bind(&volume.staged, at))?;
        let daemon = Daemon::start()?;
        daemon.finds_healthy("pv")?;

        fuse.order(Order::Hang)?;
        let expected = ["Mounts MountHung pv", "Mounts MountHung twin"];
        daemon.finds(&expected)?;
        daemon.keeps_finding(&expected)?;
        assert_eq!(fuse.order(Order::Report)?.held, 1);
        Ok(())
    })
}

#[test]
fn hung_filesystems_on_block_devices_get_one_probe_each_and_hide_no_other_fault() -> Result<()> {
    sandbox::test(|| {
        let attach = |name: &str| -> Result<(Fuse, Disk)> {
            let disk = Disk::new(Format::Ext4)?;
            let mount = |at: &Path| Fuse::mount_as("fuseblk", at, Some(disk.path()));
            Ok((Volume::new(name)?.attach(mount)?, disk))
        };
        let names = ["a", "b", "c"];
        let hanging: Vec<_> = names.into_iter().map(attach).collect::<Result<_>>()?;
        let (mut other, _disk) = attach("other")?;
        let daemon = Daemon::start()?;
        names.iter().try_for_each(|name| daemon.finds_healthy(name))?;
        let order_all = |order| -> Result<Vec<usize>> {
            hanging.iter().map(|(fuse, _)| Ok(fuse.order(order)?.held)).collect()
        };

        order_all(Order::Hang)?;
        let mut expected = vec!["Mounts MountHung a", "Mounts MountHung b", "Mounts MountHung c"];
        daemon.finds(&expected)?;
        other.kill()?;
        expected.push("Mounts FuseDisconnected other");
        daemon.finds(&expected)?;
        assert_eq!(order_all(Order::Report)?, [1; 3]);

        order_all(Order::Serve)?;
        daemon.finds(&["Mounts FuseDisconnected other"])
    })
}

#[test]
fn a_probe_whose_answer_is_no_longer_read_exits_with_it_and_touches_nothing_else() -> Result<()> {
    sandbox::test(|| {
        let volume = Volume::new("pv")?;
        let fuse = volume.attach(Fuse::mount)?;
        let before = fuse.order(Order::Report)?.seen;
        let (mut ours, theirs) = UnixStream::pair()?;
        ours.shutdown(Shutdown::Read)?;
        write!(ours, "s/missing\0s{}\0", volume.staged.display())?;
        let (input, output) = (OwnedFd::from(theirs.try_clone()?), OwnedFd::from(theirs));
        let mut probe = Command::new(sandbox::agent()?);
        let status = probe.arg("probe").stdin(input).stdout(output).status()?;
        assert_eq!(status.code(), Some(110 + nix::libc::ENOENT));
        assert_eq!(fuse.order(Order::Report)?.seen, before);
        Ok(())
    })
}

/// The threads of a process, and those of its children.
fn tasks(pid: u32) -> Result<u32> {
    let mut count = 0;
    for process in fs::read_dir("/proc")? {
        let status = fs::read_to_string(process?.path().join("status")).unwrap_or_default();
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
        if [field("Pid:\t"), field("PPid:\t")].contains(&Some(pid)) {
            count += field("Threads:\t").unwrap_or(0);
        }
    }
    Ok(count)
}

#[test]
fn fifty_hung_mounts_cost_fifty_probes_and_hide_no_other_fault() -> Result<()> {
    /// Its own threads, and a passing probe of the volume that does not hang.
    const BESIDES_PROBES: u32 = 8;
    sandbox::test(|| {
        let names: Vec<String> = (0..50).map(|n| format!("pv-{n}")).collect();
        let attach = |name: &String| Volume::new(name)?.attach(Fuse::mount);
        let fuses: Vec<Fuse> = names.iter().map(attach).collect::<Result<_>>()?;
        let mut other = Volume::new("other")?.attach(Fuse::mount)?;
        let daemon = Daemon::start()?;
        daemon.finds_healthy("other")?;
        let order_all = |order| fuses.iter().map(|fuse| Ok(fuse.order(order)?.held)).collect();
        let order_all: &dyn Fn(Order) -> Result<Vec<usize>> = &order_all;
        let tasks = || tasks(daemon.pid());

        order_all(Order::Hang)?;
        let hung: Vec<_> = names.iter().map(|name| format!("Mounts MountHung {name}")).collect();
        let mut expected: Vec<&str> = hung.iter().map(String::as_str).collect();
        daemon.finds(&expected)?;
        holds_for("scrapes are answered and nothing grows", 2 * TWO_ROUNDS, || {
            let tasks = tasks()?;
            ensure!((50..=50 + BESIDES_PROBES).contains(&tasks), "{tasks} threads and processes");
            Ok(daemon.metrics()?.findings().len() == 50)
        })?;
        assert_eq!(order_all(Order::Report)?, [1; 50]);

        other.kill()?;
        expected.push("Mounts FuseDisconnected other");
        daemon.finds(&expected)?;
        check::finds("", &expected)?;

        order_all(Order::Serve)?;
        daemon.finds(&["Mounts FuseDisconnected other"])?;
        wait_until("the probes to be reaped", DEADLINE, || Ok(tasks()? <= BESIDES_PROBES))
    })
}

#[test]
fn another_users_private_volume_is_judged_with_no_capability() -> Result<()> {
    sandbox::test(|| {
        let disks = [Disk::new(Format::Ext4)?, Disk::new(Format::Xfs)?];
        let volumes = [Volume::new("ext4")?, Volume::new("xfs")?];
        for (volume, disk) in volumes.iter().zip(&disks) {
            volume.attach(|at| disk.mount(at))?;
            chown(&volume.staged, Some(999), Some(999))?;
            fs::set_permissions(&volume.staged, Permissions::from_mode(0o700))?;
        }
        let daemon = Daemon::start()?;
        let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid()))?;
        assert!(status.contains("CapPrm:\t0000000000000000"), "{status}");
        daemon.finds_healthy("ext4")?;
        daemon.finds_healthy("xfs")?;
        volumes.iter().try_for_each(|volume| disk::shut_down(&volume.staged))?;
        daemon.finds(&["Mounts FilesystemShutDown ext4", "Mounts FilesystemShutDown xfs"])
    })
}
