//! A node's address of the pod network changes, and passes to another node.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use picket_api::failover::{FENCED_ADDRESS_TAINT, Phase};
use picket_lab::{Storage, Way, scenario, wait_until};

use super::{DEADLINE, compact, healed, ranges_of, timeline};
use crate::expect;

#[test]
fn it_changes_at_a_reboot_and_then_passes_to_another_node() -> Result<()> {
    scenario(compact(Way::Monitors), |lab| {
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        // So that n3 has no Ceph client when it gets the address.
        lab.kubectl(&["cordon", "n3"])?;
        let second = Ipv4Addr::new(10, 244, 0, 22);
        lab.power_off("n2")?;
        expect::moved_off("n2", &writers, 1)?;
        lab.set_pod_network_address("n2", second)?;
        lab.power_on("n2")?;
        healed(lab, "n2")?;

        lab.kubectl(&["uncordon", "n3"])?;
        lab.bring_writers_to("n2", &writers)?;
        lab.wait_until_protected()?;
        lab.kubectl(&["cordon", "n3"])?;
        lab.power_off("n2")?;
        lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
        expect::moved_off("n2", &writers, 3)?;
        let mut fenced = ranges_of(lab, "n2")?;
        assert_eq!(lab.blocklist()?.ranges, fenced);

        lab.set_pod_network_address("n3", second)?;
        assert!(fenced.remove(&format!("{second}/32")));
        wait_until("that address alone to be unfenced", DEADLINE, || {
            let ranges = lab.blocklist()?.ranges;
            ensure!(ranges == fenced, "{ranges:?} are fenced");
            Ok(!lab.has_taint("n3", FENCED_ADDRESS_TAINT)?)
        })?;
        assert!(timeline(lab, "n2", "AddressInherited")?.contains("belongs to n3"));
        lab.kubectl(&["uncordon", "n3"])?;
        let afterwards = lab.start_writer("afterwards", Storage::Rbd, "n3")?;

        lab.set_pod_network_address("n2", Ipv4Addr::new(10, 244, 0, 32))?;
        lab.power_on("n2")?;
        healed(lab, "n2")?;
        lab.wait_until_protected()?;
        expect::clean_audits(&[afterwards])?;
        expect::clean_audits(&writers)
    })
}
