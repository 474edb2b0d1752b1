//! The lost node also ran Ceph and the control plane, and held every leader.

use anyhow::Result;
use picket_lab::{Options, Way};

use crate::slow::compact::compact;
use crate::slow::compact::leaders::{Loss, play};

#[test]
fn it_fails_over_on_default_settings_with_csi_addons_alone() -> Result<()> {
    play(Options { tuned: false, ..compact(Way::CsiAddons) }, &[("n1", "n3", Loss::PowerCut)])
}
