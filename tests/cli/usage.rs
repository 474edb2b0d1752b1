//! What a process takes of memory and of processor time, by the kernel's count.

use std::fs;

use anyhow::{Context, Result};
use picket_lab::Lab;

/// The unit of times in `/proc`, on every architecture that the lab runs on.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    pub resident_mib: f64,
    pub peak_mib: f64,
    /// What no other process of the same program shares.
    pub private_mib: f64,
    /// With that of its children, whether they have ended or not.
    pub cpu_seconds: f64,
}

impl Usage {
    pub fn of(pid: u32) -> Result<Self> {
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}"));
        Self::parse(&(read("stat")? + &read("status")?))
    }

    /// Of the oldest process of a program on a node.
    pub fn on(lab: &Lab, node: &str, program: &str) -> Result<Self> {
        let script = r#"cd "/proc/$0"; cat stat status; grep -hs ") . $0 " ../[0-9]*/stat || true"#;
        Self::parse(&lab.on(node, &["sh", "-ec", script, &lab.pid_of(node, program)?])?)
    }

    /// From `stat`, followed by `status` and by the `stat` of each child that still runs.
    fn parse(files: &str) -> Result<Self> {
        let stats = files.lines().filter(|line| line.starts_with(|it: char| it.is_ascii_digit()));
        let fields = stats.filter_map(|stat| Some(stat.rsplit_once(") ")?.1));
        let ticks = fields.flat_map(|it| it.split(' ').skip(11).take(4)).map(str::parse::<f64>);
        let mib = |key: &str| -> Result<f64> {
            let line = files.lines().find_map(|line| line.strip_prefix(key));
            let kib = line.with_context(|| format!("there is no {key}"))?.trim_end_matches("kB");
            Ok(kib.trim().parse::<f64>()? / 1024.0)
        };
        Ok(Self {
            resident_mib: mib("VmRSS:")?,
            peak_mib: mib("VmHWM:")?,
            private_mib: mib("RssAnon:")?,
            cpu_seconds: ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND,
        })
    }

    pub fn millicores_since(&self, earlier: &Self, seconds: f64) -> f64 {
        1000.0 * (self.cpu_seconds - earlier.cpu_seconds) / seconds
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_childrens_time_counts() {
        let files = "7 (a) b) S 1 7 7 0 -1 4 9 9 9 9 100 20 3 2 20 0\n\
                     VmHWM:\t 4096 kB\nVmRSS:\t 2048 kB\nRssAnon:\t 512 kB\n\
                     8 (exe) S 7 7 7 0 -1 4 9 9 9 9 40 10 0 0 20 0\n";
        let expected =
            Usage { resident_mib: 2.0, peak_mib: 4.0, private_mib: 0.5, cpu_seconds: 1.75 };
        assert_eq!(Usage::parse(files).unwrap(), expected);
    }
}
