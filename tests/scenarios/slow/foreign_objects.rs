//! During a quarantine, there are objects that this release did not write.

use anyhow::{Result, ensure};
use picket_api::failover::{FENCED_TAINT, Phase};
use picket_lab::{Lab, Storage, holds_for, scenario, wait_until};
use serde_json::json;

use crate::by_hand::{self, UNFENCED};
use crate::expect::{self, DEADLINE, LONG_ENOUGH};

/// Picket's own NetworkFence, Ceph's entry and the taint are all there.
fn is_fenced(lab: &Lab) -> Result<bool> {
    let ranges = lab.blocklist()?.ranges;
    ensure!(ranges == [format!("{}/32", lab.storage_address("n2")?)].into(), "{ranges:?}");
    let has_fence = lab.list("networkfences")?.iter().any(|fence| {
        fence["metadata"]["name"] != "by-hand" && fence["spec"]["fenceState"] == "Fenced"
    });
    Ok(has_fence && lab.has_taint("n2", FENCED_TAINT)?)
}

/// As Rook's manual has it done.
fn someone_unfences_by_hand(lab: &Lab) -> Result<()> {
    by_hand::set_fence(lab, lab.storage_address("n2")?, "Unfenced")?;
    by_hand::wait_for_success(lab, UNFENCED)?;
    let failover = lab.wait_for_failover("n2", Phase::Quarantined, "UnfenceLeftover", DEADLINE)?;
    assert!(failover.waiting().is_some_and(|it| it.message.contains("by-hand")), "{failover:?}");
    wait_until("the fence to be put back", DEADLINE, || is_fenced(lab))?;
    holds_for("it stands", LONG_ENOUGH, || is_fenced(lab))?;

    lab.kubectl(&["delete", "networkfence", "by-hand"])?;
    lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
    wait_until("the fence to stand", DEADLINE, || is_fenced(lab))
}

/// As after a rollback from a release that has one more phase.
fn a_later_release_writes_the_failover(lab: &Lab) -> Result<()> {
    let name = lab.latest_failover("n2")?.metadata.name.unwrap();
    let status = format!("failover/{name} --subresource=status");
    let phases = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/phase/enum";
    let one_more = json!([{"op": "add", "path": format!("{phases}/-"), "value": "Verifying"}]);
    lab.kubectl(&[
        "patch",
        "crd/failovers.picket.dev",
        "--type=json",
        "-p",
        &one_more.to_string(),
    ])?;
    wait_until("the API server to accept the phase", DEADLINE, || {
        lab.patch(&status, &json!({"status": {"phase": "Verifying"}})).map(|()| true)
    })?;
    wait_until("a warning", DEADLINE, || {
        let which = format!("reason=UnsupportedVersion,type=Warning,involvedObject.name={name}");
        Ok(!lab.list(&format!("events -A --field-selector {which}"))?.is_empty())
    })?;

    // A fencer that never saw it in a known phase, and a node that could prove itself clean.
    lab.place_fencer(&["n1", "n3"])?;
    lab.power_on("n2")?;
    holds_for("it keeps its fence, and is not adopted", 3 * LONG_ENOUGH, || {
        let failovers = lab.list("failovers")?;
        let phases = Vec::from_iter(failovers.iter().map(|it| &it["status"]["phase"]));
        ensure!(phases == ["Verifying"], "the failovers are {phases:?}");
        is_fenced(lab)
    })?;
    lab.patch(&status, &json!({"status": {"phase": "Quarantined"}}))
}

#[test]
fn the_fence_outlasts_an_unfence_by_hand_and_a_phase_that_is_not_known() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        expect::settle_quickly(lab)?;
        let writers = [lab.start_writer("db", Storage::Rbd, "n2")?];
        lab.power_off("n2")?;
        expect::moved_off("n2", &writers, 1)?;
        lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
        someone_unfences_by_hand(lab)?;
        a_later_release_writes_the_failover(lab)?;
        expect::rejoined(lab, "n2")?;
        expect::clean_audits(&writers)
    })
}
