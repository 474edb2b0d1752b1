//! Ends the process behind a mapping, as unmapping a kernel device ends its client.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::time::{sleep, timeout};

use crate::ceph::{Login, run};

/// Time for a healthy one to close its image.
const GRACE: Duration = Duration::from_secs(2);
const ASK_CEPH_EVERY: Duration = Duration::from_secs(5);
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
        let mut stat = login.command("rados");
        let answer = timeout(ASK_CEPH_EVERY, run(stat.args(["-p", pool, "stat", "rbd_directory"])));
        if matches!(answer.await, Ok(Err(error)) if error.to_string().contains(BLOCKLISTED)) {
            return end(mapping).await;
        }
    }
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
