//! What is worth keeping of a lab in which something went wrong.

use std::path::{Path, PathBuf};
use std::{fs, thread};

use anyhow::Result;

use crate::{Lab, picket};

/// Enough to show how a program ended, and little enough to read.
const TAIL_LINES: usize = 30;
/// In groups, as kubectl shows nothing if one of the kinds that it is asked for is not installed.
const KINDS: [&str; 3] =
    ["nodes,pods", "networkfences", "cephbackends,failoverpolicies,nodehealth,failovers"];

pub(crate) fn tail(log: &Path) -> String {
    let content = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&content);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
}

impl Lab {
    /// Prints the cluster's state and the end of Picket's logs, and saves every log.
    pub fn diagnose(&self) {
        for kinds in KINDS {
            let get = ["get", kinds, "-A", "-o", "wide", "--request-timeout=5s"];
            if let Ok(table) = self.kubectl(&get) {
                eprintln!("{table}");
            }
        }
        match self.save_logs() {
            Ok(folder) => eprintln!("The lab's logs are in {}", folder.display()),
            Err(error) => eprintln!("Cannot save the lab's logs: {error:#}"),
        }
    }

    fn save_logs(&self) -> Result<PathBuf> {
        // A test's thread has the test's name.
        let name = thread::current().name().unwrap_or("main").replace("::", "-");
        let saved = picket_image::checkout().join("target/lab-logs").join(name);
        if saved.exists() {
            fs::remove_dir_all(&saved)?;
        }
        fs::create_dir_all(&saved)?;

        for kinds in ["events"].iter().chain(&KINDS) {
            let get = ["get", kinds, "-A", "-o", "yaml", "--request-timeout=5s"];
            if let Ok(objects) = self.kubectl(&get) {
                fs::write(saved.join(format!("{kinds}.yaml")), objects)?;
            }
        }
        // Pods' logs are read from the nodes' disks, which works for a node that is off.
        let pod_logs = (children(&self.folder).flat_map(|it| children(&it.join("var/log/pods"))))
            .flat_map(|pod| children(&pod))
            .flat_map(|container| children(&container));
        let machine_logs = children(&self.folder).flat_map(|machine| children(&machine));
        for log in machine_logs.chain(pod_logs) {
            if log.extension().is_none_or(|it| it != "log") {
                continue;
            }
            let name = log.strip_prefix(&self.folder)?.to_string_lossy();
            let name = name.replace("/var/log/pods", "").replace('/', "-");
            fs::copy(&log, saved.join(&name))?;
            if name.contains(picket::PICKET_NAMESPACE) {
                eprintln!("==> {name}\n{}", tail(&log));
            }
        }
        Ok(saved)
    }
}

/// What a folder holds; nothing, if it is no folder.
pub(crate) fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}
