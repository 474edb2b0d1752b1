//! The node's processes: which are Ceph clients, and which pods have any.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use super::files;
use super::mountinfo::{self, Mount};

/// Ceph's daemons are not among them: they hold no volume, and a hyperconverged node needs them.
const CLIENT_PROGRAMS: [&str; 3] = ["ceph-fuse", "rbd-fuse", "rbd-nbd"];

#[derive(Debug, PartialEq)]
pub struct Process {
    pub program: String,
    pub pid: String,
}

fn directories(proc: &Path) -> anyhow::Result<impl Iterator<Item = PathBuf>> {
    let is_process = |name: &str| name.bytes().all(|byte| byte.is_ascii_digit());
    Ok(files::entries_where(proc, is_process)?.into_iter().map(|(_, directory)| directory))
}

/// A client can outlive its mount, and still write. Reads `stat` alone: a command line can hold a key.
pub(crate) fn clients(proc: &Path) -> anyhow::Result<Vec<Process>> {
    let mut found = Vec::new();
    for directory in directories(proc)? {
        found.extend(files::text(&directory.join("stat"))?.as_deref().and_then(client));
    }
    Ok(found)
}

/// Those of these pods that have a process. The kubelet mounts a pod's hosts file, or a termination
/// log, from the pod's directory into each of its containers, whatever the runtime and cgroup driver.
pub(crate) fn running_pods(
    proc: &Path,
    pod_uids: &BTreeSet<String>,
) -> anyhow::Result<BTreeSet<String>> {
    let mut running = BTreeSet::new();
    if pod_uids.is_empty() {
        return Ok(running);
    }
    let mut namespaces = BTreeSet::new();
    for table in directories(proc)?.map(|directory| directory.join("mountinfo")) {
        if !start_of(&table).is_some_and(|start| namespaces.insert(start)) {
            continue;
        }
        for mount in mountinfo::read(&table).unwrap_or_default().mounts {
            let parts: Vec<_> = mount.root.iter().map(|part| part.to_string_lossy()).collect();
            let own =
                parts.windows(2).filter(|pair| ["etc-hosts", "containers"].contains(&&*pair[1]));
            running.extend(own.filter_map(|pair| pod_uids.get(&*pair[0]).cloned()));
        }
    }
    Ok(running)
}

/// Mount ids are unique, so a table's start tells a namespace that has been read already.
fn start_of(table: &Path) -> Option<String> {
    files::text_up_to(table, 64).ok().flatten()
}

/// Visits each process in these pods' containers, with its folder in `/proc`, open, and its pod. A
/// signal that is sent through that folder cannot hit a later process with the same id.
pub(crate) fn in_containers_of(
    proc: &Path,
    pod_uids: &BTreeSet<String>,
    mut visit: impl FnMut(File, &str),
) -> anyhow::Result<()> {
    let ours = [proc.join("1/mountinfo"), "/proc/self/mountinfo".into()];
    let mut namespaces: BTreeMap<_, Option<&String>> =
        ours.iter().filter_map(|table| Some((start_of(table)?, None))).collect();
    for directory in directories(proc)? {
        let (process, table) = (File::open(&directory), directory.join("mountinfo"));
        let Some((process, start)) = process.ok().zip(start_of(&table)) else { continue };
        let pod = namespaces.entry(start).or_insert_with(|| {
            let mounts = mountinfo::read(&table).unwrap_or_default().mounts;
            mounts.iter().find_map(|mount| pod_uids.get(container_of(mount)?))
        });
        if let Some(pod) = pod {
            visit(process, pod);
        }
    }
    Ok(())
}

/// The UID of the pod, if only one of its containers can have this mount at this place. The same
/// mounts can leak into other namespaces, but there they are below the container's root.
fn container_of(mount: &Mount) -> Option<&str> {
    let (name, depth) = match mount.mount_point.to_str()? {
        "/etc/hosts" => ("etc-hosts", 0),
        "/dev/termination-log" => ("containers", 2),
        _ => return None,
    };
    let own = mount.root.ancestors().nth(depth).filter(|own| own.ends_with(name))?;
    own.parent()?.file_name()?.to_str()
}

pub fn client(stat: &str) -> Option<Process> {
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
    fn a_container_is_known_by_the_kubelets_files_at_their_usual_places() {
        for (root, place, pod) in [
            ("/var/lib/kubelet/pods/u/etc-hosts", "/etc/hosts", Some("u")),
            ("/pods/u/containers/db/1f2e", "/dev/termination-log", Some("u")),
            ("/pods/u/etc-hosts", "/run/containerd/c/rootfs/etc/hosts", None),
            ("/pods/u/containers/db/1f2e", "/host/dev/termination-log", None),
            ("/pods/u/volumes/config/hosts", "/etc/hosts", None),
        ] {
            let line = format!("1 1 8:1 {root} {place} rw - ext4 /dev/sda1 rw\n");
            assert_eq!(container_of(&mountinfo::parse(line.as_bytes()).mounts[0]), pod, "{line}");
        }
    }

    #[test]
    fn daemons_and_lookalikes_do_not_count() {
        assert!(!is_client("ceph-osd", "S", 60) && !is_client("ceph-fuse) S (x", "S", 1));
    }
}
