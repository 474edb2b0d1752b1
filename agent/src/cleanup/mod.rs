//! Carries out the fencer's order to rid a returned node of its old Ceph clients.

mod decision;
pub mod removal;
mod remover;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use kube::{Api, Client};
use nix::sys::reboot::{RebootMode, reboot};
use picket_api::NodeHealth;
use picket_api::node_health::{CleanupAction, CleanupOrder};
use picket_daemon::client;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::finding::printable;
use crate::host::Host;
use crate::observation::{Observation, Observations, Orders, Seen};
use decision::{Duty, Task};
use remover::Remover;

/// The kubelet tidies up after removed pods this often, and a FUSE daemon needs less to exit.
const ROUND_GAP: Duration = Duration::from_secs(2);
/// Trouble that has been reported takes a person, or a retry of the kubelet's, to go away.
const RETRY_GAP: Duration = Duration::from_secs(10);
const MAX_ERROR: usize = 512;

pub(crate) struct Cleaner {
    api: Api<NodeHealth>,
    node: String,
    boot_id: String,
    is_privileged: bool,
    host: Host,
    remover: Remover,
}

impl Cleaner {
    pub fn new(client: Client, node: &str, boot_id: &str, host: Host, is_privileged: bool) -> Self {
        Self {
            api: Api::all(client),
            node: node.to_owned(),
            boot_id: boot_id.to_owned(),
            is_privileged,
            host,
            remover: Remover::default(),
        }
    }

    pub async fn obey(mut self, mut orders: Orders, cleaned: &Notify, observations: Observations) {
        let mut failed_before = false;
        loop {
            let order = orders.borrow_and_update().cleanup.clone();
            let duty = decision::duty(order.as_ref(), &self.boot_id, self.is_privileged);
            let error = match duty {
                Duty::Nothing => {
                    failed_before = false;
                    None
                }
                Duty::Refuse => Some("not privileged; set agent.privileged".to_owned()),
                Duty::CarryOut(order) => {
                    let error = self.carry_out(order).await.err();
                    cleaned.notify_one();
                    // After one round, daemons have yet to exit and the kubelet to catch up.
                    let lasts = std::mem::replace(&mut failed_before, error.is_some());
                    error.filter(|_| lasts).map(|it| printable(&format!("{it:#}"), MAX_ERROR))
                }
            };
            let patience = match (duty, &error) {
                (Duty::CarryOut(_), None) => Duration::ZERO,
                (Duty::CarryOut(_), Some(_)) => RETRY_GAP - ROUND_GAP,
                (Duty::Nothing | Duty::Refuse, _) => Duration::MAX,
            };
            if observations.send(Observation::now(Seen::Cleanup(error))).await.is_err() {
                return;
            }
            sleep(ROUND_GAP).await;
            let _ = timeout(patience, orders.wait_for(|orders| orders.cleanup != order)).await;
        }
    }

    /// An entry that fails holds up no other. The error is that of the first.
    async fn carry_out(&mut self, order: &CleanupOrder) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        match order.action {
            CleanupAction::Reboot if self.still_stands(order).await? => {
                tracing::warn!(failover = order.failover, "rebooting the node, as ordered");
                outcome = reboot_at_once(&self.host.proc);
            }
            CleanupAction::Reboot => {}
            CleanupAction::Unmount => {
                for task in Task::all_of(order) {
                    if !self.still_stands(order).await? {
                        break;
                    }
                    outcome = outcome.and(self.remover.run(&self.host, task).await);
                }
            }
        }
        outcome
    }

    /// A stale watch can show an order from before the rejoin, whose paths are in use again.
    async fn still_stands(&self, order: &CleanupOrder) -> anyhow::Result<bool> {
        let health = client::call(self.api.get_opt(&self.node)).await.map_err(|error| {
            anyhow::anyhow!("cannot confirm the order: {}", client::describe(&error))
        })?;
        Ok(health.is_some_and(|health| health.spec.cleanup.as_ref() == Some(order)))
    }
}

/// Nothing is synced first, as that would hang on a dead mount.
fn reboot_at_once(host_proc: &Path) -> anyhow::Result<()> {
    let namespace = |process: &Path| {
        let path = process.join("ns/pid");
        let found = path.metadata().with_context(|| format!("cannot read {}", path.display()));
        found.map(|namespace| (namespace.dev(), namespace.ino()))
    };
    // From any other, the call would only end the agent's container.
    ensure!(
        namespace(Path::new("/proc/self"))? == namespace(&host_proc.join("1"))?,
        "cannot reboot from outside the host's PID namespace; give the agent's pod hostPID"
    );
    let Err(errno) = reboot(RebootMode::RB_AUTOBOOT);
    Err(errno).context("cannot reboot")
}

#[cfg(test)]
mod tests;
