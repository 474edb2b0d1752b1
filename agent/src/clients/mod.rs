//! Finds the Ceph clients on the node.

mod census;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use picket_api::node_health::CephClient;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::host::kernel::{self, KernelClients};
use crate::host::layout::{Layout, LayoutCache};
use crate::host::processes::{self, Process};
use crate::host::{Host, Reader};
use crate::observation::{Observation, Observations, Orders, Seen};
pub use census::Census;

/// A roll call searches at once, so this only bounds how stale the report is in between.
const SEARCH_EVERY: Duration = Duration::from_secs(10);

/// All that a search reads.
pub(crate) struct Sighting {
    pub layout: Arc<Layout>,
    pub kernel: KernelClients,
    processes: Vec<Process>,
}

impl Sighting {
    pub fn take(host: &Host) -> anyhow::Result<Self> {
        Self::take_with(host, &mut LayoutCache::default())
    }

    fn take_with(host: &Host, cache: &mut LayoutCache) -> anyhow::Result<Self> {
        let layout = cache.read(host)?;
        if let Some((folder, why)) = layout.kubelet.unlisted.first() {
            anyhow::bail!("cannot read {}: {why}", folder.display());
        }
        let kernel = kernel::clients(&host.sys)?;
        Ok(Self { layout, kernel, processes: processes::clients(&host.proc)? })
    }

    pub fn census(&self) -> Census {
        Census::take(&self.layout, &self.kernel, &self.processes)
    }

    /// The mounted clients, by device number.
    pub fn filesystems(&self) -> BTreeMap<&str, CephClient> {
        census::by_filesystem(&self.layout)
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
    let (mut reader, mut cache) = (Reader::default(), LayoutCache::default());
    loop {
        let roll_call = orders.borrow_and_update().roll_call;
        let host = host.clone();
        let search = move |cache: &mut _| Ok(Sighting::take_with(&host, cache)?.census());
        let look = async { Seen::Clients(reader.read_with(&mut cache, search).await) };
        if observations.send(Observation::make(roll_call, look).await).await.is_err() {
            return;
        }
        let asked = orders.wait_for(|orders| orders.roll_call != roll_call);
        let is_routine = tokio::select! {
            asked = timeout(SEARCH_EVERY, asked) => asked.is_err(),
            () = cleaned.notified() => false,
        };
        // An answer to a roll call can lift a fence, so it rests on nothing that was read before.
        if !is_routine {
            cache = LayoutCache::default();
        }
    }
}

#[cfg(test)]
pub(crate) mod tests;
