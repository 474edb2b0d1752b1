//! Starts and steers the stand-in FUSE daemon.

use std::collections::BTreeMap;
use std::env;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::DEADLINE;

/// The one folder in the filesystem's root.
pub const FOLDER: &str = "folder";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    /// Changes nothing.
    Report,
    /// Reads requests and holds their answers back, so that their callers survive SIGKILL.
    Hang,
    Serve,
    /// Answers with this errno.
    Fail(i32),
    /// Likewise, but only when asked about [`FOLDER`].
    FailFolder(i32),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Requests {
    /// How many there were of each operation.
    pub seen: BTreeMap<String, usize>,
    /// How many wait for their answer.
    pub held: usize,
}

pub struct Fuse {
    daemon: Child,
    orders: UnixStream,
}

impl Fuse {
    pub fn mount(target: &Path) -> Result<Self> {
        Self::mount_as("fuse.stand-in", target, None)
    }

    /// Any other name than [`FOLDER`] is `image`.
    pub fn mount_as(kind: &str, target: &Path, image: Option<&Path>) -> Result<Self> {
        let (orders, theirs) = UnixStream::pair()?;
        orders.set_read_timeout(Some(DEADLINE))?;
        // Cargo puts tests and benchmarks one folder below their package's programs.
        let daemon = Command::new(env::current_exe()?.with_file_name("../fuse-stand-in"))
            .args([target.as_os_str(), kind.as_ref()])
            .args(image)
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .spawn()
            .context("cannot run fuse-stand-in")?;
        let fuse = Self { daemon, orders };
        fuse.order(Order::Report)?;
        Ok(fuse)
    }

    pub fn order(&self, order: Order) -> Result<Requests> {
        writeln!(&self.orders, "{}", serde_json::to_string(&order)?)?;
        let mut answer = String::new();
        BufReader::new(&self.orders).read_line(&mut answer)?;
        serde_json::from_str(&answer).context("fuse-stand-in did not answer")
    }

    /// While it is stopped it reads no request, so callers can still be killed.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.daemon.id().try_into()?), signal)?)
    }

    pub fn kill(&mut self) -> Result<()> {
        self.daemon.kill()?;
        self.daemon.wait()?;
        Ok(())
    }
}

impl Drop for Fuse {
    /// Frees whatever hangs on it.
    fn drop(&mut self) {
        let _ = self.kill();
    }
}
