//! The smallest cluster that can fail over, and a fence that someone tampers with.

use anyhow::{Result, ensure};
use picket_api::failover::Phase;
use picket_lab::{Lab, Options, holds_for, scenario, wait_until};
use serde_json::json;

use crate::by_hand::FENCED;
use crate::expect::{self, DEADLINE, LONG_ENOUGH};

/// Lifts n2's entry in Ceph first, so that only a fence that is carried out anew can restore it.
fn is_put_back_after(lab: &Lab, tamper: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    let old = lab.list("networkfences")?.remove(0)["metadata"].take();
    let cidr = format!("{}/32", lab.address_seen_by_ceph("n2")?);
    lab.ceph(&["osd", "blocklist", "range", "rm", &cidr])?;
    assert!(lab.blocklist()?.ranges.is_empty());
    tamper(&format!("networkfence/{}", old["name"].as_str().unwrap()))?;

    wait_until("a new fence to be confirmed", DEADLINE, || {
        let fences = lab.list("networkfences")?;
        ensure!(fences.len() == 1, "the fences are {fences:?}");
        Ok(fences[0]["metadata"]["uid"] != old["uid"] && fences[0]["status"]["message"] == FENCED)
    })?;
    expect::only_fenced(lab, "n2")
}

#[test]
fn one_of_two_nodes_fails_over_and_its_fence_is_put_back_when_deleted_or_flipped() -> Result<()> {
    scenario(Options { nodes: 2, ..expect::tuned() }, |lab| {
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        lab.power_off("n2")?;
        expect::moved_off("n2", &writers, 1)?;
        let failover = lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
        assert_eq!(failover.spec.evidence.unwrap().confirmed_by, ["n1"]);

        is_put_back_after(lab, |fence| lab.kubectl(&["delete", fence, "--wait=false"]).map(drop))?;
        let flip = json!({"spec": {"fenceState": "Unfenced"}});
        is_put_back_after(lab, |fence| lab.patch(fence, &flip))?;
        holds_for("no late unfence lands", LONG_ENOUGH, || {
            Ok(!lab.blocklist()?.ranges.is_empty())
        })?;

        lab.power_on("n2")?;
        expect::rejoined(lab, "n2")?;
        expect::clean_audits(&writers)
    })
}
