//! Runs Ceph's own tools as the user that a Secret names.

use std::ffi::OsStr;
use std::io::{Read, Seek, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tempfile::NamedTempFile;
use tokio::process::Command;

const CSI_CONFIG: &str = "/etc/ceph-csi-config/config.json";
/// The kubelet gives up on a call after two minutes, and csi-addons after three.
const TOOL_DEADLINE: Duration = Duration::from_secs(110);

#[derive(Deserialize)]
struct Cluster {
    #[serde(rename = "clusterID")]
    id: String,
    monitors: Vec<String>,
}

/// One user's access to one Ceph cluster.
pub struct Login {
    user: String,
    config: NamedTempFile,
}

impl Login {
    pub fn new(cluster_id: &str, user: &str, key: &str) -> Result<Self> {
        let clusters: Vec<Cluster> = serde_json::from_slice(&std::fs::read(CSI_CONFIG)?)?;
        let cluster = clusters
            .iter()
            .find(|cluster| cluster.id == cluster_id)
            .with_context(|| format!("missing configuration for cluster ID {cluster_id:?}"))?;
        let mut config = NamedTempFile::new_in("/run")?;
        // With librbd's cache, fsync reports success after a fence.
        writeln!(
            config,
            "[global]\nmon host = {}\nkey = {key}\nkeyring =\nlog file =\nadmin socket =\n\
             rbd cache = false",
            cluster.monitors.join(",")
        )?;
        Ok(Self { user: user.to_owned(), config })
    }

    pub fn command(&self, tool: &str) -> Command {
        let mut command = Command::new(tool);
        command
            .env("CEPH_CONF", self.config.path())
            .env("CEPH_ARGS", format!("--id {}", self.user));
        command
    }
}

/// Runs a tool to its end, and turns what it complains of into the error.
pub async fn run(command: &mut Command) -> Result<()> {
    let tool = OsStr::display(command.as_std().get_program()).to_string();
    // A FUSE daemon that the tool leaves behind would hold a pipe open.
    let mut stderr = tempfile::tempfile_in("/run")?;
    command.stderr(stderr.try_clone()?).kill_on_drop(true);
    let status = tokio::time::timeout(TOOL_DEADLINE, command.status())
        .await
        .with_context(|| format!("{tool} did not finish"))?
        .with_context(|| format!("cannot run {tool}"))?;
    let mut complaint = String::new();
    stderr.rewind()?;
    stderr.read_to_string(&mut complaint)?;
    ensure!(status.success(), "{tool}: {}", complaint.trim());
    Ok(())
}
