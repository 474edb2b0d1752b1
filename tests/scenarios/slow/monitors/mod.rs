//! Fences at Ceph's monitors.

mod both;
mod entries;
mod errors;
mod interruptions;

use anyhow::Result;
use picket_api::failover::Phase;
use picket_lab::{Lab, Writer};

use crate::expect::{self, DEADLINE};

const BACKEND: &str = "cephbackend/rook-ceph";

fn lose_n2(lab: &Lab, writers: &[Writer]) -> Result<()> {
    lab.power_off("n2")?;
    expect::moved_off("n2", writers, 1)?;
    lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE).map(drop)
}

fn rejoin_n2(lab: &Lab, writers: &[Writer]) -> Result<()> {
    lab.power_on("n2")?;
    expect::rejoined(lab, "n2")?;
    expect::clean_audits(writers)
}

/// The entry that only n2's fence has.
fn own_entry(lab: &Lab) -> Result<String> {
    let port = lab.latest_failover("n2")?.fences()[0].monitors.as_ref().unwrap().port;
    Ok(format!("{}:{port}/32", lab.address_seen_by_ceph("n2")?))
}

/// The entry that ceph-csi makes for n2, and an administrator too.
fn shared_entry(lab: &Lab) -> Result<String> {
    Ok(format!("{}:0/32", lab.address_seen_by_ceph("n2")?))
}

fn entries(lab: &Lab) -> Result<Vec<String>> {
    Ok(lab.blocklist_entries()?.into_keys().collect())
}
