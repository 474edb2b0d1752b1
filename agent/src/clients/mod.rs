//! Finds the Ceph clients on the node.

mod census;

use std::collections::BTreeMap;
use std::time::Duration;

use picket_api::node_health::CephClient;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::host::kernel::{self, KernelClients};
use crate::host::kubelet::{self, Kubelet};
use crate::host::mountinfo::Table;
use crate::host::processes::{self, Process};
use crate::host::{Host, Reader};
use crate::observation::{Observation, Observations, Orders, Seen};
pub use census::Census;

/// A roll call searches at once, so this only bounds how stale the report is in between.
const SEARCH_EVERY: Duration = Duration::from_secs(10);

/// All that a search reads.
pub(crate) struct Sighting {
    /// The host's mounts, then the agent's own.
    table: Table,
    pub kubelet: Kubelet,
    pub kernel: KernelClients,
    processes: Vec<Process>,
}

impl Sighting {
    pub fn take(host: &Host) -> anyhow::Result<Self> {
        let kubelet = kubelet::read(&host.kubelet)?;
        if let Some((folder, why)) = kubelet.unlisted.first() {
            anyhow::bail!("cannot read {}: {why}", folder.display());
        }
        let (mut table, own) = host.mount_tables()?;
        table.mounts.extend(own.mounts);
        table.malformed += own.malformed;
        let kernel = kernel::clients(&host.sys)?;
        Ok(Self { table, kubelet, kernel, processes: processes::clients(&host.proc)? })
    }

    pub fn census(&self) -> Census {
        Census::take(&self.table, &self.kubelet, &self.kernel, &self.processes)
    }

    /// The mounted clients, by device number.
    pub fn filesystems(&self) -> BTreeMap<&str, CephClient> {
        census::by_filesystem(&self.table.mounts, &self.kubelet)
    }
}

pub fn search(host: &Host) -> anyhow::Result<Census> {
    Ok(Sighting::take(host)?.census())
}

pub(crate) async fn observe(
    host: Host,
    mut orders: Orders,
    cleaned: &Notify,
    observations: Observations,
) {
    let mut reader = Reader::default();
    loop {
        let roll_call = orders.borrow_and_update().roll_call;
        let host = host.clone();
        let look = async { Seen::Clients(reader.read(move || search(&host)).await) };
        if observations.send(Observation::make(roll_call, look).await).await.is_err() {
            return;
        }
        tokio::select! {
            _ = timeout(SEARCH_EVERY, orders.wait_for(|orders| orders.roll_call != roll_call)) => {}
            () = cleaned.notified() => {}
        }
    }
}

#[cfg(test)]
pub(crate) mod tests;
