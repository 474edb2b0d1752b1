//! Fences at Ceph's monitors.

pub mod both;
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

/// n2's entry as a range, which ceph-csi makes too.
fn range(lab: &Lab) -> Result<String> {
    Ok(format!("{}:0/32", lab.address_seen_by_ceph("n2")?))
}

/// Its second entry, for the plain address.
fn plain(lab: &Lab) -> Result<String> {
    Ok(format!("{}:0/0", lab.address_seen_by_ceph("n2")?))
}

fn entries(lab: &Lab) -> Result<Vec<String>> {
    Ok(lab.blocklist_entries()?.into_keys().collect())
}
