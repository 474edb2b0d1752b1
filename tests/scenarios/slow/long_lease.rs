//! Kubelets that renew their Leases only every 30 s.

use anyhow::Result;
use picket_lab::{Options, Storage, scenario};

use crate::expect;

#[test]
fn a_node_with_a_lease_of_two_minutes_fails_over_and_rejoins() -> Result<()> {
    scenario(Options { lease_seconds: Some(120), ..expect::tuned() }, |lab| {
        let leases = lab.list("-n kube-node-lease leases")?;
        let long = leases.iter().filter(|it| it["spec"]["leaseDurationSeconds"] == 120);
        assert_eq!(long.count(), lab.nodes().len());
        let writers = [lab.start_writer("db", Storage::CephFs, "n2")?];
        lab.power_off("n2")?;
        expect::moved_off("n2", &writers, 1)?;
        expect::only_fenced(lab, "n2")?;
        // The default `settleFor` spans a whole period between two renewals.
        lab.power_on("n2")?;
        expect::rejoined(lab, "n2")?;
        expect::clean_audits(&writers)
    })
}
