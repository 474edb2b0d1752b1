//! Ends the process behind a mapping, as unmapping a kernel device ends its client.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::time::{sleep, timeout};

use super::requests::Requests;
use crate::ceph::{Login, run};

/// Time for a healthy one to close its image.
const GRACE: Duration = Duration::from_secs(2);
const ASK_CEPH_EVERY: Duration = Duration::from_secs(5);
/// Time for one that was only cut off to connect again, and to have its writes refused by Ceph.
const STUCK_AFTER_LOOKS: u32 = 6;
/// How Ceph's tools print the error of a blocklisted client.
const BLOCKLISTED: &str = "(108)";

/// For a mapping that has been unmounted. A blocklisted rbd-fuse that was once asked for a stat is
/// stuck in it for good, and never exits by itself.
pub async fn end(mapping: &Path) {
    let exited = async {
        while serving(mapping).is_some() {
            sleep(Duration::from_millis(50)).await;
        }
    };
    if timeout(GRACE, exited).await.is_err()
        && let Some(pid) = serving(mapping)
    {
        eprintln!(
            "killing the rbd-fuse of {}: {:?}",
            mapping.display(),
            kill(pid, Signal::SIGKILL)
        );
    }
}

/// For a mapping whose filesystem is being unmounted. The kernel's client fails every request once
/// it is blocklisted, so the unmount ends. An rbd-fuse that is stuck would hold it up for good.
pub async fn end_once_blocklisted(mapping: &Path, login: &Login, pool: &str) {
    loop {
        sleep(ASK_CEPH_EVERY).await;
        if is_blocklisted(login, pool).await {
            return end(mapping).await;
        }
    }
}

/// For a mapping that is in use. A pod that waits for a stuck rbd-fuse cannot be killed, so the
/// kubelet would never ask to unstage. One that still answers stays, as the kernel's client does.
pub async fn end_once_stuck(mapping: &Path, requests: Requests, login: &Login, pool: &str) {
    let (mut before, mut looks) = (None, 0);
    while let Ok(now) = requests.completed_while_one_waits() {
        let is_stuck = now.is_some() && now == before && is_blocklisted(login, pool).await;
        (before, looks) = (now, if is_stuck { looks + 1 } else { 0 });
        if looks == STUCK_AFTER_LOOKS {
            return end(mapping).await;
        }
        sleep(ASK_CEPH_EVERY).await;
    }
}

async fn is_blocklisted(login: &Login, pool: &str) -> bool {
    let mut stat = login.command("rados");
    let answer = timeout(ASK_CEPH_EVERY, run(stat.args(["-p", pool, "stat", "rbd_directory"])));
    matches!(answer.await, Ok(Err(error)) if error.to_string().contains(BLOCKLISTED))
}

/// It has forked itself into the background, so only its command line tells which it is.
fn serving(mapping: &Path) -> Option<Pid> {
    fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
        let pid = process.file_name().to_str()?.parse().ok()?;
        let line = fs::read(process.path().join("cmdline")).ok()?;
        let mut words = line.split(|byte| *byte == 0);
        let is_it = words.next() == Some(b"rbd-fuse")
            && words.any(|word| word == mapping.as_os_str().as_bytes());
        is_it.then(|| Pid::from_raw(pid))
    })
}
