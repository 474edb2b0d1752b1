//! Finds the Ceph clients on the node.

mod census;

use std::time::Duration;

use tokio::time::timeout;

use crate::host::{Host, Reader, kernel, kubelet, processes};
use crate::observation::{Observation, Observations, Orders, Seen};
pub use census::Census;

/// A roll call searches at once, so this only bounds how stale the report is in between.
const SEARCH_EVERY: Duration = Duration::from_secs(10);

pub fn search(host: &Host) -> anyhow::Result<Census> {
    let kubelet = kubelet::read(&host.kubelet)?;
    if let Some((folder, why)) = kubelet.unlisted.first() {
        anyhow::bail!("cannot read {}: {why}", folder.display());
    }
    let (mut table, own) = host.mount_tables()?;
    table.mounts.extend(own.mounts);
    table.malformed += own.malformed;
    Ok(Census::take(
        &table,
        &kubelet,
        kernel::clients(&host.sys)?,
        &processes::clients(&host.proc)?,
    ))
}

pub async fn observe(host: Host, mut orders: Orders, observations: Observations) {
    let mut reader = Reader::default();
    loop {
        let roll_call = orders.borrow_and_update().roll_call;
        let host = host.clone();
        let look = async { Seen::Clients(reader.read(move || search(&host)).await) };
        if observations.send(Observation::make(roll_call, look).await).await.is_err() {
            return;
        }
        let _ =
            timeout(SEARCH_EVERY, orders.wait_for(|orders| orders.roll_call != roll_call)).await;
    }
}

#[cfg(test)]
mod tests;
