//! A node's own cgroups, below which its containers' are made, so that all can be removed.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, process};

use anyhow::{Context, Result, ensure};

use crate::wait::poll;

const ROOT: &str = "/sys/fs/cgroup";
/// The file in a node's folder that lists its cgroups. The node's boot script reads it too.
const RECORD: &str = "cgroups";
/// A cgroup stays busy until the kernel has finished with its last process.
const REMOVE_DEADLINE: Duration = Duration::from_secs(10);

/// Makes the cgroups of the node that has this folder.
pub(crate) fn create(folder: &Path, node: &str) -> Result<()> {
    // One process can have several labs, and one machine several checkouts.
    let lab = folder.parent().and_then(Path::file_name).context("the node is in no lab")?;
    let name = format!("picket-lab-{}{}-{node}", process::id(), lab.display());
    let cgroups: Vec<_> = (parents()?.into_iter())
        .map(|(hierarchy, parent)| (hierarchy, parent.join(&name)))
        .collect();
    let record: String = (cgroups.iter())
        .map(|(hierarchy, cgroup)| format!("{hierarchy} {}\n", cgroup.display()))
        .collect();
    fs::create_dir_all(folder)?;
    fs::write(folder.join(RECORD), record)?;

    for (hierarchy, cgroup) in &cgroups {
        fs::create_dir(cgroup).with_context(|| format!("cannot make {}", cgroup.display()))?;
        // A new cpuset of cgroup v1 has no room for a process.
        if hierarchy == "cpuset" {
            for file in ["cpuset.cpus", "cpuset.mems"] {
                fs::write(cgroup.join(file), fs::read(cgroup.with_file_name(file))?)?;
            }
        }
    }
    Ok(())
}

/// Each hierarchy's folder in the root, and the cgroup in it below which a node's goes.
fn parents() -> Result<Vec<(String, PathBuf)>> {
    let root = Path::new(ROOT);
    let Ok(enabled) = fs::read_to_string(root.join("cgroup.subtree_control")) else {
        let mut parents = v1_parents(&fs::read_to_string("/proc/self/cgroup")?);
        parents.retain(|(hierarchy, _)| root.join(hierarchy).is_dir());
        // A container is shown its own cgroup as the root.
        for (hierarchy, parent) in parents.iter_mut().filter(|(_, it)| !it.is_dir()) {
            *parent = root.join(hierarchy);
        }
        return Ok(parents);
    };
    // In v2 our own cgroup has processes, and so cannot hand controllers down.
    for controller in ["cpu", "memory", "pids"] {
        ensure!(
            enabled.split_whitespace().any(|it| it == controller),
            "the nodes need the cgroup controller {controller}; \
             write +{controller} to {ROOT}/cgroup.subtree_control"
        );
    }
    Ok(vec![(".".into(), root.into())])
}

/// Our own cgroups, from `/proc/self/cgroup`, so that limits on the caller bind the nodes too.
fn v1_parents(membership: &str) -> Vec<(String, PathBuf)> {
    let parent = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let hierarchy = controllers.trim_start_matches("name=");
        let parent = Path::new(ROOT).join(hierarchy).join(path);
        (!hierarchy.is_empty()).then(|| (hierarchy.to_owned(), parent))
    };
    membership.lines().filter_map(parent).collect()
}

/// Removes the cgroups of the machine that has this folder, if it has any.
pub(crate) fn remove(folder: &Path) -> Result<()> {
    let Ok(record) = fs::read_to_string(folder.join(RECORD)) else {
        return Ok(());
    };
    for (_, cgroup) in record.lines().filter_map(|line| line.split_once(' ')) {
        poll(REMOVE_DEADLINE, || remove_tree(Path::new(cgroup)).ok())
            .with_context(|| format!("the cgroup {cgroup} is still in use"))?;
    }
    Ok(fs::remove_file(folder.join(RECORD))?)
}

fn remove_tree(cgroup: &Path) -> io::Result<()> {
    let entries = match fs::read_dir(cgroup) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        }
    }
    fs::remove_dir(cgroup)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_go_below_the_caller_in_each_v1_hierarchy() {
        let parents = v1_parents("3:name=systemd:/a/b\n2:cpu,cpuacct:/\n0::/a\n");
        let expected = [
            ("systemd".into(), "/sys/fs/cgroup/systemd/a/b".into()),
            ("cpu,cpuacct".into(), "/sys/fs/cgroup/cpu,cpuacct".into()),
        ];
        assert_eq!(parents, expected);
    }
}
