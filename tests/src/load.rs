//! Takes all the processor time that the lab's machines share.

use std::sync::Arc;
use std::thread;
use std::{fs, hint};

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// Enough that whatever else wakes up has to queue for a core.
const THREADS_PER_CORE: usize = 8;

/// Keeps every core busy until it is dropped.
pub struct Load {
    /// The threads spin for as long as this exists.
    _running: Arc<()>,
    cores: Vec<usize>,
    start: Ticks,
}

#[derive(Debug, Default, PartialEq)]
struct Ticks {
    idle: u64,
    all: u64,
}

impl Load {
    pub fn start() -> Result<Self> {
        let allowed = sched_getaffinity(Pid::this())?;
        let cores: Vec<_> =
            (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect();
        let running = Arc::new(());
        for _ in 0..THREADS_PER_CORE * cores.len() {
            let running = Arc::downgrade(&running);
            thread::spawn(move || {
                while running.strong_count() > 0 {
                    hint::spin_loop();
                }
            });
        }
        Ok(Self { _running: running, start: Ticks::now(&cores)?, cores })
    }

    /// The share of the time since the start in which the cores were idle, by the kernel's count.
    pub fn idle_share(&self) -> Result<f64> {
        let now = Ticks::now(&self.cores)?;
        Ok(now.idle.saturating_sub(self.start.idle) as f64 / (now.all - self.start.all) as f64)
    }
}

impl Ticks {
    fn now(cores: &[usize]) -> Result<Self> {
        Self::parse(&fs::read_to_string("/proc/stat")?, cores).context("cannot read /proc/stat")
    }

    fn parse(stat: &str, cores: &[usize]) -> Option<Self> {
        let mut sum = Self::default();
        for core in cores {
            let line = stat.lines().find_map(|it| it.strip_prefix(&format!("cpu{core} ")))?;
            // The columns after these count guests' time a second time.
            let ticks: Vec<u64> =
                line.split(' ').take(8).map(|it| it.parse().ok()).collect::<Option<_>>()?;
            sum.idle += ticks.get(3..=4)?.iter().sum::<u64>();
            sum.all += ticks.iter().sum::<u64>();
        }
        Some(sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_cores_count_and_waiting_for_a_disk_is_idle() {
        let stat = "cpu  9 9 9 9 9\ncpu0 7 7 7 7 7\ncpu1 10 0 20 3 4 0 0 1 5 0\n";
        assert_eq!(Ticks::parse(stat, &[1]), Some(Ticks { idle: 7, all: 38 }));
        assert_eq!(Ticks::parse(stat, &[2]), None);
    }
}
