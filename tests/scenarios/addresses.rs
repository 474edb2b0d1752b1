//! What is fenced is what Ceph sees.

use anyhow::{Context, Result, ensure};
use picket_api::failover::Phase;
use picket_lab::{Network, Options, Storage, holds_for, scenario, wait_until};

use crate::expect::{self, DEADLINE, LONG_ENOUGH};

#[test]
fn behind_nat_the_translated_address_is_fenced_unless_it_is_shared() -> Result<()> {
    let options =
        Options { nodes: 4, ..expect::tuned() }.behind_nat(&["n2"]).behind_nat(&["n3", "n4"]);
    scenario(options, |lab| {
        let shared = lab.address_seen_by_ceph("n3")?.to_string();
        for (node, other) in [("n3", "n4"), ("n4", "n3")] {
            wait_until(&format!("{node} to say why it is not Fenceable"), DEADLINE, || {
                let conditions = lab.health(node)?.status.unwrap_or_default().conditions;
                let it =
                    conditions.iter().find(|it| it.type_ == "Fenceable").context("no condition")?;
                ensure!(it.status == "False" && it.reason == "AddressShared", "{it:?}");
                Ok(it.message.contains(&shared) && it.message.contains(other))
            })?;
        }
        let stuck = [lab.start_writer("stuck", Storage::Rbd, "n3")?];
        lab.cut("n3", &[Network::Cluster])?;
        lab.wait_for_failover("n3", Phase::Pending, "AddressShared", DEADLINE)?;
        holds_for("the pod stays", LONG_ENOUGH, || expect::untouched(lab, &stuck))?;
        expect::nothing_fenced(lab)?;
        lab.heal("n3")?;
        lab.wait_for_failover("n3", Phase::Aborted, "CalledOff", DEADLINE)?;

        assert_ne!(lab.address_seen_by_ceph("n2")?, lab.storage_address("n2")?);
        let writers = lab.start_writers("n2")?;
        lab.cut("n2", &[Network::Cluster])?;
        expect::moved_off("n2", &writers, 1)?;
        expect::only_fenced(lab, "n2")?;
        expect::clean_audits(&stuck)
    })
}
