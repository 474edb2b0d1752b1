//! Hands each task to a child process, and keeps hung ones from piling up.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::decision::Task;
use crate::host::Host;

/// Ceph refuses a fenced client's I/O at once, so an unmount that takes longer is stuck.
const HUNG_AFTER: Duration = Duration::from_secs(10);
const MAX_HUNG: usize = 32;

#[derive(Default)]
pub struct Remover {
    /// Killed, but still in the kernel.
    hung: BTreeMap<String, Child>,
}

impl Remover {
    pub async fn run(&mut self, host: &Host, task: Task) -> anyhow::Result<()> {
        let subject = task.subject();
        self.try_once(host, &task).await.with_context(|| format!("cannot remove {subject}"))
    }

    async fn try_once(&mut self, host: &Host, task: &Task) -> anyhow::Result<()> {
        const HANGS: &str = "the kernel does not finish; let rejoin.cleanup reboot the node";
        self.hung.retain(|_, process| matches!(process.try_wait(), Ok(None)));
        ensure!(!self.hung.contains_key(&task.subject()) && self.hung.len() < MAX_HUNG, HANGS);
        let mut process = spawn(host).context("cannot start a process")?;
        let Ok(outcome) = timeout(HUNG_AFTER, exchange(&mut process, task)).await else {
            let _ = process.start_kill();
            self.hung.insert(task.subject(), process);
            bail!(HANGS);
        };
        outcome
    }
}

async fn exchange(process: &mut Child, task: &Task) -> anyhow::Result<()> {
    let pipes = (process.stdin.take(), process.stdout.take(), process.stderr.take());
    let (Some(mut input), Some(mut output), Some(mut errors)) = pipes else {
        bail!("the process has no pipes");
    };
    input.write_all(&serde_json::to_vec(task)?).await?;
    drop(input);
    let (mut done, mut complaint) = (String::new(), String::new());
    tokio::try_join!(output.read_to_string(&mut done), errors.read_to_string(&mut complaint))?;
    done.lines().for_each(|step| tracing::info!("cleanup: {step}"));
    let status = process.wait().await?;
    ensure!(complaint.is_empty(), "{}", complaint.trim());
    ensure!(status.success(), "the process ended with {status}");
    Ok(())
}

fn spawn(host: &Host) -> std::io::Result<Child> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("picket-agent").arg("remove").args([&host.kubelet, &host.proc, &host.sys]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.kill_on_drop(true).spawn()
}
