//! An override counts only if a person gave it for this very quarantine.

use anyhow::Result;
use picket_api::failover::Phase;
use picket_lab::{Network, Storage, condition_is_true, holds_for, scenario, wait_until};
use serde_json::json;

use crate::expect::{self, DEADLINE, LONG_ENOUGH};

const FAILOVER: &str = "failover/from-git";

#[test]
fn one_that_the_failover_was_created_with_lifts_no_fence_until_it_is_set_again() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        let writers = [lab.start_writer("db", Storage::Rbd, "n2")?];
        expect::pause(lab)?;
        lab.cut("n2", &[Network::Cluster])?;
        lab.apply(&[json!({
            "apiVersion": "picket.dev/v1", "kind": "Failover",
            "metadata": {"name": "from-git"}, "spec": {"nodeName": "n2", "override": "NodeIsOff"},
        })])?;
        let is_ignored = || Ok(condition_is_true(&lab.get(FAILOVER)?, "OverrideIgnored"));
        let is_in = |phase: Phase| Ok(lab.get(FAILOVER)?["status"]["phase"] == phase.to_string());
        wait_until("the quarantine", DEADLINE, || is_in(Phase::Quarantined))?;
        wait_until("the override to be shown as ignored", DEADLINE, is_ignored)?;
        expect::moved_off("n2", &writers, 1)?;
        holds_for("the fence stands", LONG_ENOUGH, || {
            expect::only_fenced(lab, "n2")?;
            is_in(Phase::Quarantined)
        })?;
        expect::clean_audits(&writers)?;

        lab.power_off("n2")?;
        lab.patch(FAILOVER, &json!({"spec": {"override": null}}))?;
        wait_until("the fencer to see it removed", DEADLINE, || Ok(!is_ignored()?))?;
        expect::only_fenced(lab, "n2")?;
        lab.patch(FAILOVER, &json!({"spec": {"override": "NodeIsOff"}}))?;
        wait_until("the override to count", DEADLINE, || is_in(Phase::Completed))?;
        expect::nothing_fenced(lab)?;
        expect::clean_audits(&writers)
    })
}
