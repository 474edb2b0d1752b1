//! A key and csi-addons together.

use anyhow::Result;
use picket_api::failover::{FENCED_TAINT, Phase};
use picket_lab::{CephRelease, Lab, Office, Options, Storage, Way, scenario, wait_until};

use super::{BACKEND, entries, lose_n2, plain, range};
use crate::expect::{self, DEADLINE};

const SIDECAR: Office = Office::Sidecar(Storage::Rbd);

fn network_fence_succeeds(lab: &Lab) -> Result<()> {
    wait_until("csi-addons to answer", DEADLINE, || {
        Ok(lab.network_fences()?.iter().any(|it| it["status"]["result"] == "Succeeded"))
    })
}

pub fn fail_over_and_rejoin(lab: &Lab) -> Result<()> {
    expect::settle_quickly(lab)?;
    let drilled = expect::condition(lab, BACKEND, "Drilled", "Passed")?;
    assert!(drilled.ends_with("at the monitors, and through csi-addons"), "{drilled}");
    assert_eq!(lab.get(BACKEND)?["status"]["fsid"], lab.ceph(&["fsid"])?.trim());
    let writers = lab.start_writers("n2")?;
    lose_n2(lab, &writers)?;
    assert_eq!(entries(lab)?, [plain(lab)?, range(lab)?]);
    network_fence_succeeds(lab)?;
    lab.power_on("n2")?;
    lab.wait_for_failover("n2", Phase::Completed, "Rejoined", DEADLINE)?;
    wait_until("csi-addons to let go", DEADLINE, || Ok(lab.network_fences()?.is_empty()))?;
    expect::nothing_fenced(lab)?;
    lab.start_writer("afterwards", Storage::Rbd, "n2")?;
    expect::clean_audits(&writers)
}

#[test]
fn a_node_is_fenced_and_rejoins_on_a_current_ceph() -> Result<()> {
    scenario(Options { ceph: CephRelease::Current, ..expect::tuned_with(Way::Both) }, |lab| {
        let version = lab.ceph(&["version"])?;
        let major = version.split([' ', '.']).nth(2).unwrap().parse::<u8>()?;
        assert!(major >= 20, "{version}");
        // So begins a key of the type aes256k.
        assert!(lab.ceph(&["auth", "get-key", "client.picket"])?.starts_with("Ag"));
        fail_over_and_rejoin(lab)
    })
}

#[test]
fn the_plain_entry_alone_keeps_out_a_node_that_still_writes() -> Result<()> {
    scenario(expect::tuned_with(Way::Both), |lab| {
        let writers = lab.start_writers("n2")?;
        lab.cut("n2", &[picket_lab::Network::Cluster])?;
        expect::moved_off("n2", &writers, 1)?;
        network_fence_succeeds(lab)?;
        // As an unfence of csi-addons does, and with no way to put it back.
        lab.set_key_caps(r#"allow command "osd blocklist ls""#)?;
        lab.ceph(&["osd", "blocklist", "range", "rm", &range(lab)?])?;
        picket_lab::holds_for("only it stands", expect::LONG_ENOUGH, || {
            Ok(entries(lab)? == [plain(lab)?])
        })?;
        lab.serve_ceph_client()?;
        wait_until("the range to be back", DEADLINE, || Ok(entries(lab)?.len() == 2))?;
        expect::clean_audits(&writers)
    })
}

#[test]
fn nothing_waits_for_a_dead_csi_addons_and_its_late_entry_is_removed() -> Result<()> {
    scenario(expect::tuned_with(Way::Both), |lab| {
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        let sidecar = lab.holder(SIDECAR)?.pod;
        lab.signal_container("rook-ceph", &sidecar, "csi-addons", "STOP")?;
        lose_n2(lab, &writers)?;
        // The controller adds its finalizer just before it sends the request.
        wait_until("the request", DEADLINE, || {
            Ok(lab.network_fences()?.iter().any(|it| it["metadata"]["finalizers"].is_array()))
        })?;
        lab.signal_holder(Office::Controller, "STOP")?;
        assert_eq!(entries(lab)?, [plain(lab)?, range(lab)?]);

        lab.power_on("n2")?;
        lab.wait_for_failover("n2", Phase::Completed, "Rejoined", DEADLINE)?;
        assert!(entries(lab)?.is_empty() && !lab.has_taint("n2", FENCED_TAINT)?);
        assert_eq!(lab.holder(SIDECAR)?.pod, sidecar);

        lab.signal_container("rook-ceph", &sidecar, "csi-addons", "CONT")?;
        assert!(expect::event(lab, "LateEntry")?.contains(&range(lab)?));
        expect::metric(lab, r#"picket_blocklist_events_total{reason="LateEntry"} 1"#)?;
        assert_eq!(entries(lab)?, [""; 0]);
        lab.start_writer("afterwards", Storage::CephFs, "n2")?;
        expect::clean_audits(&writers)
    })
}

#[test]
fn a_failover_goes_on_when_the_backend_gains_its_key_and_when_it_loses_it() -> Result<()> {
    scenario(expect::tuned_with(Way::Both), |lab| {
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        lab.set_backend_key(false)?;
        lab.wait_for_drill()?;
        lab.spoil_fence_key()?;
        lab.power_off("n2")?;
        lab.wait_for_failover("n2", Phase::Fencing, "FenceFailed", DEADLINE)?;

        lab.set_backend_key(true)?;
        expect::moved_off("n2", &writers, 1)?;
        expect::event(lab, "WayChanged")?;
        assert!(entries(lab)?.contains(&plain(lab)?));

        lab.restore_fence_key()?;
        lab.set_backend_key(false)?;
        lab.wait_for_drill()?;
        network_fence_succeeds(lab)?;
        lab.power_on("n2")?;
        lab.wait_for_failover("n2", Phase::Completed, "Rejoined", DEADLINE)?;
        assert_eq!(entries(lab)?, [""; 0]);
        expect::clean_audits(&writers)
    })
}
