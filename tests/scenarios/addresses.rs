//! What is fenced is what Ceph sees.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use picket_api::failover::Phase;
use picket_lab::{
    Lab, MONITOR_ADDRESS, Network, Options, Storage, holds_for, scenario, wait_until,
};
use serde_json::json;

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

fn wait_for_addresses(lab: &Lab, expected: &[(&str, Vec<IpAddr>)]) -> Result<()> {
    wait_until(&format!("n2 to report {expected:?}"), DEADLINE, || {
        let health = lab.health("n2")?;
        let report = health.report().context("no report")?;
        ensure!(
            expected.iter().all(|(backend, addresses)| report.addresses(backend) == addresses),
            "{:?}",
            report.backends
        );
        Ok(true)
    })
}

#[test]
fn the_agent_learns_its_address_in_every_protocol_and_keeps_an_old_one_while_it_is_used()
-> Result<()> {
    scenario(expect::tuned(), |lab| {
        let (monitor6, own6) = lab.start_ipv6_monitor("n2")?;
        let (own4, own6) = (IpAddr::from(lab.storage_address("n2")?), IpAddr::from(own6));
        let cases = BTreeMap::from([
            ("v1-ipv4", (format!("{MONITOR_ADDRESS}:6789"), own4)),
            ("v2-ipv4", (format!("{MONITOR_ADDRESS}:3300"), own4)),
            ("no-port", (MONITOR_ADDRESS.to_string(), own4)),
            ("v1-ipv6", (format!("[{monitor6}]:6789"), own6)),
            ("v2-ipv6", (format!("[{monitor6}]:3300"), own6)),
        ]);
        for (name, (monitor, _)) in &cases {
            let spec = json!({"namespace": "rook-ceph", "clusterID": name, "monitors": [monitor]});
            lab.apply(&[json!({"apiVersion": "picket.dev/v1", "kind": "CephBackend", "metadata": {"name": name}, "spec": spec})])?;
        }
        wait_for_addresses(
            lab,
            &cases.iter().map(|(name, (_, own))| (*name, vec![*own])).collect::<Vec<_>>(),
        )?;

        let writer = lab.start_writer("old", Storage::CephFs, "n2")?;
        let new = "10.77.1.99";
        lab.on("n2", &["ip", "address", "add", &format!("{new}/32"), "dev", "storage"])?;
        lab.on(
            "n2",
            &["ip", "route", "add", &MONITOR_ADDRESS.to_string(), "dev", "storage", "src", new],
        )?;
        let both = [("rook-ceph", vec![own4, new.parse()?])];
        wait_for_addresses(lab, &both)?;

        let agent = lab.picket_pod("agent", "n2")?;
        lab.kubectl(&["-n", picket_lab::PICKET_NAMESPACE, "delete", "pod", &agent])?;
        lab.wait_for_rollout(picket_lab::PICKET_NAMESPACE)?;
        holds_for("a new agent keeps the old address", LONG_ENOUGH, || {
            Ok(lab.health("n2")?.report().is_some_and(|it| it.addresses("rook-ceph") == both[0].1))
        })?;
        lab.kubectl(&["delete", "statefulset", writer.name()])?;
        wait_for_addresses(lab, &[("rook-ceph", vec![new.parse()?])])
    })
}
