//! Ceph clients that run as processes. One can outlive its mount, and still write.

use std::path::Path;

use super::files;

/// Ceph's daemons are not among them: they hold no volume, and a hyperconverged node needs them.
const CLIENT_PROGRAMS: [&str; 3] = ["ceph-fuse", "rbd-fuse", "rbd-nbd"];

#[derive(Debug, PartialEq)]
pub struct Process {
    pub program: String,
    pub pid: String,
}

/// Reads `stat` alone: a command line can hold a key.
pub fn clients(proc: &Path) -> anyhow::Result<Vec<Process>> {
    let mut found = Vec::new();
    for (name, directory) in files::entries(proc)? {
        if name.bytes().all(|byte| byte.is_ascii_digit()) {
            found.extend(files::text(&directory.join("stat"))?.as_deref().and_then(client));
        }
    }
    Ok(found)
}

fn client(stat: &str) -> Option<Process> {
    let (pid, rest) = stat.split_once(" (")?;
    let (program, fields) = rest.rsplit_once(") ")?;
    let mut fields = fields.split(' ');
    let (state, threads) = (fields.next(), fields.nth(16));
    // A process whose first thread has ended shows as a zombie while the others run on.
    let has_exited = state == Some("Z") && threads == Some("1");
    (CLIENT_PROGRAMS.contains(&program) && !has_exited)
        .then(|| Process { program: program.to_owned(), pid: pid.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_client(program: &str, state: &str, threads: u32) -> bool {
        client(&format!(
            "42 ({program}) {state} 1 42 42 0 -1 4194560 9 0 0 0 1 2 0 0 20 0 {threads} 0 555"
        ))
        .is_some()
    }

    #[test]
    fn a_client_counts_until_its_last_thread_has_ended() {
        assert!(is_client("ceph-fuse", "S", 20) && is_client("rbd-nbd", "Z", 3));
        assert!(!is_client("ceph-fuse", "Z", 1));
    }

    #[test]
    fn daemons_and_lookalikes_do_not_count() {
        assert!(!is_client("ceph-osd", "S", 60) && !is_client("ceph-fuse) S (x", "S", 1));
    }
}
