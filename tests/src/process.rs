//! A process on record, told apart from any later one that has the same id.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub pid: i32,
    boot_id: String,
    start_ticks: u64,
}

impl Process {
    fn running(pid: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        Some(Self {
            pid,
            boot_id: fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?,
            start_ticks: start_ticks(&stat)?,
        })
    }

    pub fn record(pid: i32, file: &Path) -> Result<()> {
        let process = Self::running(pid).with_context(|| format!("process {pid} has ended"))?;
        Ok(fs::write(file, serde_json::to_vec(&process)?)?)
    }

    /// The process that `file` records, if it still runs.
    pub fn recall(file: &Path) -> Option<Self> {
        let recorded: Self = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
        Self::running(recorded.pid).filter(|now| *now == recorded)
    }

    pub fn kill(&self) -> Result<()> {
        match kill(Pid::from_raw(self.pid), Signal::SIGKILL) {
            Ok(()) | Err(Errno::ESRCH) => Ok(()),
            Err(error) => Err(error).context(format!("cannot end process {}", self.pid)),
        }
    }
}

/// When a process started, from its `stat`. A zombie has ended, and so has no start.
fn start_ticks(stat: &str) -> Option<u64> {
    let (_, after_name) = stat.rsplit_once(") ")?;
    let mut fields = after_name.split(' ');
    fields.next().filter(|&state| state != "Z")?;
    fields.nth(18)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_start_is_found_behind_any_name() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 0 0 0 0 20 0 1 0 5150 2 3";
        assert_eq!(start_ticks(stat), Some(5150));
        assert_eq!(start_ticks(&stat.replace(" S ", " Z ")), None);
    }

    #[test]
    fn a_reused_id_is_not_recalled() {
        let file = tempfile::NamedTempFile::new().unwrap();
        Process::record(std::process::id().try_into().unwrap(), file.path()).unwrap();
        let mut earlier = Process::recall(file.path()).unwrap();
        earlier.start_ticks -= 1;
        fs::write(&file, serde_json::to_vec(&earlier).unwrap()).unwrap();
        assert_eq!(Process::recall(file.path()), None);
    }
}
