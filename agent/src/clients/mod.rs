//! Finds the Ceph clients on the node. It never touches a mount, so a dead one cannot hang it.

mod census;
mod files;
mod kernel;
mod kubelet;
mod mountinfo;
mod processes;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::time::timeout;

use crate::observation::{Observation, Observations, Orders, Seen};
pub use census::Census;

/// A roll call searches at once, so this only bounds how stale the report is in between.
const SEARCH_EVERY: Duration = Duration::from_secs(10);
/// A search takes milliseconds, unless the node's own disk hangs.
const DEADLINE: Duration = Duration::from_secs(10);

/// Where the host's directories are, as the agent sees them.
pub struct Host {
    pub kubelet: PathBuf,
    pub proc: PathBuf,
    pub sys: PathBuf,
}

impl Host {
    pub fn boot_id(&self) -> anyhow::Result<String> {
        let path = self.proc.join("sys/kernel/random/boot_id");
        files::text(&path)?.with_context(|| format!("{} is missing", path.display()))
    }

    fn search(&self) -> anyhow::Result<Census> {
        // OpenShift can hide the kubelet's mounts from PID 1. They still propagate to the agent.
        let mut mounts = mountinfo::read(&self.proc.join("1/mountinfo"))?;
        mounts.extend(mountinfo::read(Path::new("/proc/self/mountinfo"))?);
        let (kernel, processes) = (kernel::clients(&self.sys)?, processes::clients(&self.proc)?);
        Ok(Census::take(&mounts, kubelet::volumes(&self.kubelet)?, kernel, &processes))
    }
}

pub async fn observe(host: Host, mut orders: Orders, observations: Observations) {
    let host = Arc::new(host);
    loop {
        let roll_call = orders.borrow_and_update().roll_call;
        let host = host.clone();
        let mut search = None;
        let look = async {
            let running = search.insert(tokio::task::spawn_blocking(move || host.search()));
            let Ok(finished) = timeout(DEADLINE, running).await else {
                return Seen::Clients(Err(format!(
                    "the search for clients has hung for {DEADLINE:?}"
                )));
            };
            search = None;
            let census = finished.unwrap_or_else(|error| Err(error.into()));
            Seen::Clients(census.map_err(|error| format!("{error:#}")))
        };
        if observations.send(Observation::make(roll_call, look).await).await.is_err() {
            return;
        }
        // A hung search cannot be cancelled, and another would only hang beside it.
        if let Some(hung) = search {
            let _ = hung.await;
        }
        let _ =
            timeout(SEARCH_EVERY, orders.wait_for(|orders| orders.roll_call != roll_call)).await;
    }
}

#[cfg(test)]
mod tests;
