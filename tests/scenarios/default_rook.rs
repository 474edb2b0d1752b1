//! Rook as it comes has no csi-addons, so the example fences at the monitors.

use anyhow::Result;
use picket_api::failover::Phase;
use picket_lab::plugin::Plugin;
use picket_lab::{Lab, PICKET_NAMESPACE, Part, Storage, Way, scenario, wait_until};

use crate::expect::{self, DEADLINE};

fn nothing_misses_csi_addons_or_shows_the_key(lab: &Lab) -> Result<()> {
    let checks = Plugin::build()?.json(lab, "doctor")?["checks"].take();
    let remarks = checks.as_array().unwrap().iter().filter(|it| it["result"] != "Ok");
    let remarks = Vec::from_iter(remarks.map(|it| format!("{} {}", it["message"], it["fix"])));
    let fencers = "--selector=app.kubernetes.io/component=fencer";
    let logs = lab.kubectl(&["-n", PICKET_NAMESPACE, "logs", fencers, "--tail=-1"])?;
    assert!(logs.contains("FenceConfirmed"), "{logs}");
    let objects = lab.kubectl(&["get", "picket,events", "--output=yaml"])?;
    let key = lab.ceph(&["auth", "get-key", "client.picket"])?;
    for text in [remarks.concat(), logs, objects] {
        for word in ["csi-addons", "csiaddons", "networkfence", &key.trim().to_lowercase()] {
            assert!(!text.to_lowercase().contains(word), "{word} is in {text}");
        }
    }
    Ok(())
}

#[test]
fn with_no_csi_addons_a_node_that_ran_the_attacher_fails_over_and_rejoins() -> Result<()> {
    scenario(expect::tuned_with(Way::Monitors), |lab| {
        assert!(!lab.kubectl(&["get", "crds"])?.contains("csiaddons"));
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        lab.place(Part::Provisioner(Storage::Rbd), &["n2"])?;
        lab.power_off("n2")?;
        expect::moved_off("n2", &writers, 1)?;
        expect::only_fenced(lab, "n2")?;

        // With no NetworkFence to adopt, the Failover itself has to stay.
        lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
        lab.kubectl(&["delete", "failovers", "--all", "--wait=false"])?;
        expect::event(lab, "DeletionHeld")?;
        expect::only_fenced(lab, "n2")?;

        lab.power_on("n2")?;
        expect::event(lab, "Rejoined")?;
        wait_until("the Failover to go", DEADLINE, || Ok(lab.failovers()?.is_empty()))?;
        expect::nothing_fenced(lab)?;
        lab.start_writer("afterwards", Storage::CephFs, "n2")?;
        nothing_misses_csi_addons_or_shows_the_key(lab)?;
        expect::clean_audits(&writers)
    })
}
