//! With no confirmed fence, no pod is touched.

use anyhow::Result;
use picket_api::failover::Phase;
use picket_lab::{Lab, Network, Writer, holds_for, scenario};

use crate::expect::{self, DEADLINE, LONG_ENOUGH};

fn nothing_moves(lab: &Lab, writers: &[Writer], reason: &str) -> Result<()> {
    let failover = lab.wait_for_failover("n2", Phase::Fencing, reason, DEADLINE)?;
    assert!(failover.waiting().unwrap().message.contains(&failover.fences()[0].name));
    holds_for("the pods stay, and keep their volumes", LONG_ENOUGH, || {
        let in_use = lab.get("node/n2")?["status"]["volumesInUse"].to_string();
        Ok(expect::untouched(lab, writers)? && in_use.contains("volume-rbd"))
    })?;
    assert!(lab.blocklist()?.ranges.is_empty());
    Ok(())
}

#[test]
fn a_fence_that_fails_is_rolled_back_when_the_node_returns() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        let writers = lab.start_writers("n2")?;
        lab.spoil_fence_key()?;
        lab.cut("n2", &[Network::Cluster])?;
        nothing_moves(lab, &writers, "FenceFailed")?;

        lab.heal("n2")?;
        lab.wait_for_failover("n2", Phase::Unfencing, "UnfenceFailed", DEADLINE)?;
        assert!(expect::untouched(lab, &writers)?);
        lab.restore_fence_key()?;
        lab.wait_for_failover("n2", Phase::Aborted, "RolledBack", DEADLINE)?;
        expect::nothing_fenced(lab)?;
        for writer in &writers {
            writer.wait_for_owner(1, DEADLINE)?;
        }
        expect::clean_audits(&writers)
    })
}

#[test]
fn a_fence_whose_status_stays_blank_holds_the_failover_until_it_lands() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        let writers = lab.start_writers("n2")?;
        lab.stop_sidecars()?;
        lab.cut("n2", &[Network::Cluster])?;
        nothing_moves(lab, &writers, "FenceUnanswered")?;
        assert!(lab.list("networkfences")?[0]["status"].is_null());

        lab.start_sidecars()?;
        expect::moved_off("n2", &writers, 1)?;
        expect::only_fenced(lab, "n2")
    })
}
