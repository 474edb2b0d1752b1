//! Two machines have one system UUID.

use anyhow::Result;
use picket_api::failover::Phase;
use picket_api::node_health::SHARED_SYSTEM_UUID;
use picket_lab::{Network, Storage, condition_is_true, holds_for, scenario, wait_until};

use crate::expect::{self, DEADLINE, LONG_ENOUGH};

#[test]
fn a_twin_rejoins_after_a_reboot_but_proves_nothing_for_the_other() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        expect::settle_quickly(lab)?;
        lab.kubectl(&["cordon", "n3"])?;
        lab.power_off("n3")?;
        lab.copy_system_uuid("n2", "n3")?;
        lab.power_on("n3")?;
        wait_until("a warning on both twins, and on no other node", DEADLINE, || {
            let healths = lab.list("nodehealths")?;
            let warned = healths.iter().filter(|it| condition_is_true(it, SHARED_SYSTEM_UUID));
            Ok(warned.map(|it| &it["metadata"]["name"]).eq(["n2", "n3"].iter()))
        })?;

        let rebooted = [lab.start_writer("rebooted", Storage::CephFs, "n2")?];
        lab.power_off("n2")?;
        expect::moved_off("n2", &rebooted, 1)?;
        lab.power_on("n2")?;
        expect::rejoined(lab, "n2")?;
        // The second failover would otherwise count as a flap, and settle for longer.
        lab.kubectl(&["delete", "failovers", "--all"])?;

        let zombie = [lab.start_writer("zombie", Storage::CephFs, "n2")?];
        lab.cut("n2", &[Network::Cluster])?;
        expect::moved_off("n2", &zombie, 1)?;
        lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
        lab.kubectl(&["delete", "node", "n2"])?;
        lab.reinstall_node("n3", "n2")?;
        let twins_boot = lab.boot_id("n3")?;
        wait_until("the twin to report as n2", DEADLINE, || {
            Ok(lab.health("n2")?.report().is_some_and(|report| report.boot_id == twins_boot))
        })?;
        lab.wait_for_failover("n2", Phase::Quarantined, "MachineReplaced", DEADLINE)?;
        holds_for("the fence of the machine that still runs stands", 2 * LONG_ENOUGH, || {
            expect::only_fenced(lab, "n2")?;
            Ok(lab.latest_failover("n2")?.phase() == Phase::Quarantined)
        })?;
        [rebooted, zombie].iter().try_for_each(|it| expect::clean_audits(it))
    })
}
