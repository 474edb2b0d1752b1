//! The Ceph cluster, as its administrator sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::Ipv6Addr;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::machine::CEPH;
use crate::{CephRelease, Lab, MONITOR_ADDRESS, Run, compact, ipv6_twin};

/// How an entry ends that is for every client at an address.
const WHOLE_ADDRESS: &str = ":0/0";

/// What Ceph refuses to serve.
#[derive(Debug, Default, PartialEq)]
pub struct Blocklist {
    /// Fences, as CIDRs such as `10.77.1.12/32`, whether Ceph has them as ranges or as plain addresses.
    pub ranges: BTreeSet<String>,
    /// Single clients, such as `10.77.1.12:0/1703390886`. Ceph adds these when it evicts one.
    pub clients: BTreeSet<String>,
}

impl Lab {
    /// `ceph`, `rbd` or `rados`, as Ceph's administrator.
    pub fn ceph_command(&self, program: &str) -> Result<Command> {
        let ceph = self.machine(CEPH);
        let mut command = match self.options.ceph {
            CephRelease::Installed => ceph.network_command(program)?,
            // Only the machine has that Ceph's programs in their place.
            CephRelease::Current => ceph.command(program)?,
        };
        command.env("CEPH_CONF", ceph.folder.join("client.conf"));
        Ok(command)
    }

    pub fn ceph(&self, args: &[&str]) -> Result<String> {
        self.ceph_command("ceph")?.args(args).run()
    }

    pub fn ceph_json(&self, args: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&self.ceph(&[args, &["--format=json"]].concat())?)?)
    }

    /// The blocklist in the monitor's present OSD map.
    pub fn blocklist(&self) -> Result<Blocklist> {
        parse_blocklist(&self.osd_map(None)?).context("the OSD map has no blocklist")
    }

    /// Its fences as Ceph keys them, such as `10.77.1.12:0/32` and `10.77.1.12:0/0`, each with its expiry.
    pub fn blocklist_entries(&self) -> Result<BTreeMap<String, String>> {
        let mut map = self.osd_map(None)?;
        let mut entries: BTreeMap<String, String> =
            serde_json::from_value(map["blocklist"].take())?;
        entries.retain(|key, _| key.ends_with(WHOLE_ADDRESS));
        entries.extend(serde_json::from_value::<BTreeMap<_, _>>(map["range_blocklist"].take())?);
        Ok(entries.into_iter().map(|(key, until)| (key.replace("cidr:", ""), until)).collect())
    }

    /// Sends a signal, such as `STOP` or `CONT`, to the monitor.
    pub fn signal_monitor(&self, signal: &str) -> Result<()> {
        let pid = self.on(CEPH, &["bash", "-c", "grep -lx ceph-mon /proc/[0-9]*/comm || :"])?;
        let pid = pid.split('/').nth(2).context("the monitor has ended")?;
        self.on(CEPH, &["bash", "-c", r#"kill -s "$0" "$1""#, signal, pid]).map(drop)
    }

    /// The number of the present OSD map. Each change of the blocklist makes a new one.
    pub fn osd_epoch(&self) -> Result<u64> {
        self.osd_map(None)?["epoch"].as_u64().context("the OSD map has no epoch")
    }

    /// Every range that was fenced in an OSD map after this one, however briefly.
    pub fn fenced_since(&self, epoch: u64) -> Result<BTreeSet<String>> {
        let mut ranges = BTreeSet::new();
        for epoch in epoch + 1..=self.osd_epoch()? {
            let blocklist = parse_blocklist(&self.osd_map(Some(epoch))?);
            ranges.extend(blocklist.context("the OSD map has no blocklist")?.ranges);
        }
        Ok(ranges)
    }

    fn osd_map(&self, epoch: Option<u64>) -> Result<Value> {
        match epoch {
            Some(epoch) => self.ceph_json(&["osd", "dump", &epoch.to_string()]),
            None => self.ceph_json(&["osd", "dump"]),
        }
    }

    /// Starts the monitor of a second, empty cluster on IPv6, and gives `node` a way to it. Returns
    /// the monitor's address and the node's.
    pub fn start_ipv6_monitor(&self, node: &str) -> Result<(Ipv6Addr, Ipv6Addr)> {
        let (monitor, own) = (ipv6_twin(MONITOR_ADDRESS), ipv6_twin(self.storage_address(node)?));
        for (machine, address) in [(CEPH, monitor), (node, own)] {
            self.on(
                machine,
                &["ip", "address", "add", &format!("{address}/64"), "dev", "storage", "nodad"],
            )?;
        }
        self.on(CEPH, &["/run/machines/ipv6-monitor.sh", &monitor.to_string()])?;
        Ok((monitor, own))
    }

    pub(crate) fn ceph_key(&self, user: &str) -> Result<String> {
        let file = self.machine(CEPH).folder.join(format!("client.{user}.key"));
        Ok(fs::read_to_string(file)?)
    }

    pub(crate) fn start_ceph(&self) -> Result<()> {
        let usr = self.options.ceph_usr().display().to_string();
        let settings = [
            ("MONITOR_ADDRESS", MONITOR_ADDRESS.to_string()),
            ("MONITORS", compact::monitor_names_and_addresses()),
            ("CEPH_USR", usr),
            ("RBD_POOL", self.options.rbd_pool().to_owned()),
        ];
        let role = if self.options.compact { "compact/toolbox" } else { CEPH };
        let unbooted = self.machine(CEPH).start(role, &settings)?;
        self.plug_in_ceph()?;
        if self.options.compact {
            self.connect_toolbox()?;
            self.write_ceph_tuning()?;
        }
        unbooted.boot()
    }
}

pub(crate) fn parse_blocklist(map: &Value) -> Option<Blocklist> {
    // Ceph prints a range as an address with a port of 0, and the prefix as its nonce.
    let ranges = map["range_blocklist"].as_object()?.keys();
    let cidr = |range: &String| {
        let range = range.trim_start_matches("cidr:");
        let single = if range.starts_with('[') { "/128" } else { "/32" };
        range.replace(WHOLE_ADDRESS, single).replace(":0/", "/").replace(['[', ']'], "")
    };
    let plain = map["blocklist"].as_object()?.keys();
    let (addresses, clients): (Vec<_>, _) = plain.partition(|key| key.ends_with(WHOLE_ADDRESS));
    Some(Blocklist {
        ranges: ranges.chain(addresses).map(cidr).collect(),
        clients: clients.into_iter().cloned().collect(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ranges_read_as_cidrs() {
        let map = json!({
            "blocklist": { "10.77.1.13:0/17": "", "10.77.1.14:0/0": "" },
            "range_blocklist": { "cidr:10.77.1.12:0/32": "", "cidr:[2001:db8::1]:0/128": "" },
        });
        let expected = Blocklist {
            ranges: ["10.77.1.12/32", "10.77.1.14/32", "2001:db8::1/128"].map(String::from).into(),
            clients: ["10.77.1.13:0/17".into()].into(),
        };
        assert_eq!(parse_blocklist(&map), Some(expected));
        assert_eq!(parse_blocklist(&json!({})), None);
    }
}
