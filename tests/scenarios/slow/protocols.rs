//! The agent learns its address from real monitors.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use picket_lab::{Lab, MONITOR_ADDRESS, Storage, holds_for, scenario, wait_until};
use serde_json::json;

use crate::expect::{self, DEADLINE, LONG_ENOUGH};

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
