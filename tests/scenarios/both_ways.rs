//! A fence at the monitors and through csi-addons together.

use anyhow::Result;
use picket_lab::{Way, scenario};

use crate::expect;
use crate::slow::monitors::both::fail_over_and_rejoin;

#[test]
fn a_node_is_fenced_in_both_ways_and_rejoins() -> Result<()> {
    scenario(expect::tuned_with(Way::Both), fail_over_and_rejoin)
}
