//! The sandbox itself: a test that dies at the worst moment leaves nothing behind.

use std::fs;
use std::path::Path;
use std::process::{self, Command};

use anyhow::{Context, Result};
use picket_faults::daemon::Daemon;
use picket_faults::disk::{Disk, Format};
use picket_faults::kubelet::Volume;
use picket_faults::{DEADLINE, sandbox};
use picket_lab::{Run, wait_until};

/// Counts up whenever a device gets or loses its medium, whoever uses it next.
fn medium(device: &str) -> Result<String> {
    Ok(fs::read_to_string(Path::new("/sys/block").join(device).join("diskseq"))?.trim().to_owned())
}

#[test]
fn a_test_that_dies_over_a_stalled_disk_leaves_nothing_behind() -> Result<()> {
    let death = sandbox::test(|| {
        let (disk, volume) = (Disk::remote(Format::Ext4)?, Volume::new("pv")?);
        volume.attach(|at| disk.mount(at))?;
        fs::write(volume.published.join("dirty"), "not yet on the disk")?;
        let daemon = Daemon::start()?;
        let _reader = disk.stall()?;
        daemon.finds(&["Mounts DeviceStalled pv"])?;
        let device = disk.path().strip_prefix("/dev")?.to_string_lossy();
        println!("\nleaving {device} {}", medium(&device)?);
        Command::new("sh").args(["-c", &format!("kill -KILL {}", process::id())]).run().map(drop)
    });
    let output = format!("{:#}", death.err().context("the test should have died")?);
    let left = output.lines().find_map(|line| line.strip_prefix("leaving ")?.split_once(' '));
    let (device, before) = left.with_context(|| output.clone())?;
    // It is released only when its mounts, and every process in their namespace, are gone.
    wait_until("the loop device to be released", DEADLINE, || Ok(medium(device)? != before))
}
