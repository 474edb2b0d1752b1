//! Others edit the blocklist too.

use anyhow::Result;
use picket_api::failover::Phase;
use picket_lab::{Way, condition_is_true, holds_for, scenario, wait_until};

use super::{entries, lose_n2, plain, range, rejoin_n2};
use crate::expect::{self, DEADLINE, LONG_ENOUGH};

#[test]
fn a_fence_that_is_cleared_is_put_back_and_told_of() -> Result<()> {
    scenario(expect::tuned_with(Way::Monitors), |lab| {
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        lose_n2(lab, &writers)?;
        lab.ceph(&["osd", "blocklist", "clear"])?;
        assert!(
            expect::event(lab, "FenceGone")?.contains(&lab.address_seen_by_ceph("n2")?.to_string())
        );
        let restored = expect::event(lab, "FenceRestored")?;
        assert!(restored.starts_with("the node was not fenced for up to"), "{restored}");
        eprintln!("{restored}");
        assert_eq!(entries(lab)?, [range(lab)?]);
        expect::metric(lab, r#"picket_blocklist_events_total{reason="FenceRestored"} 1"#)?;
        rejoin_n2(lab, &writers)
    })
}

#[test]
fn an_entry_that_was_there_before_is_covered_left_alone_and_named() -> Result<()> {
    scenario(expect::tuned_with(Way::Both), |lab| {
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        expect::pause(lab)?;
        lab.power_off("n2")?;
        let shared = range(lab)?;
        lab.ceph(&["osd", "blocklist", "range", "add", &shared])?;
        let for_an_hour = lab.blocklist_entries()?;
        expect::unpause(lab)?;
        expect::moved_off("n2", &writers, 1)?;
        assert!(expect::event(lab, "EarlierEntry")?.contains(&shared));
        expect::metric(lab, r#"picket_blocklist_events_total{reason="EarlierEntry"} 1"#)?;
        let until = lab.blocklist_entries()?;
        let year = |entry: &str| until[entry][..4].parse::<u16>();
        assert!(year(&plain(lab)?)? >= year(&shared)? + 4, "{until:?}");

        lab.power_on("n2")?;
        lab.wait_for_failover("n2", Phase::Completed, "Rejoined", DEADLINE)?;
        let said = expect::condition(lab, "nodehealth/n2", "Blocklisted", "UnexplainedEntry")?;
        expect::metric(lab, r#"picket_node_blocklisted{node="n2",reason="UnexplainedEntry"} 1"#)?;
        holds_for("the entry stays as it was", LONG_ENOUGH, || {
            Ok(lab.blocklist_entries()? == for_an_hour)
        })?;

        let remedy = said.split('`').nth(1).unwrap().strip_prefix("ceph ").unwrap();
        lab.ceph(&Vec::from_iter(remedy.split(' ')))?;
        wait_until("the condition to go", DEADLINE, || {
            Ok(!condition_is_true(&lab.get("nodehealth/n2")?, "Blocklisted"))
        })?;
        expect::nothing_fenced(lab)?;
        expect::clean_audits(&writers)
    })
}
