//! More than one clusterID: other names for the lab's Ceph, and a second Ceph, on IPv6.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::machine::{CEPH, SWITCH};
use crate::stand_ins::{self, ROOK};
use crate::{Blocklist, Lab, Network, Part, Run, Storage, ceph, wait_until};

/// The clusterID of the second Ceph.
pub const SECOND_CLUSTER: &str = "second";
/// Its machine.
pub(crate) const SECOND_CEPH: &str = "ceph2";
/// The address of that machine's link. Its daemons listen only on the IPv6 twin.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 1, 3);
/// A kubelet updates a pod's volumes as soon as the pod changes.
const CONFIG_DEADLINE: Duration = Duration::from_secs(90);

/// The IPv6 address that goes with one on the storage network.
pub fn ipv6_twin(address: Ipv4Addr) -> Ipv6Addr {
    Ipv6Addr::new(0xfd77, 0, 0, 1, 0, 0, 0, address.octets()[3].into())
}

pub(crate) fn secret_name(storage: Storage, side: &str) -> String {
    format!("{}-{SECOND_CLUSTER}", storage.secret(side))
}

impl Lab {
    /// Starts a whole second Ceph on IPv6 alone, with Secrets and a StorageClass but no CephBackend.
    /// Each node gets an IPv6 address beside its IPv4 one, until it loses power.
    pub fn start_second_ceph(&self) -> Result<()> {
        let (machine, monitor) = (self.machine(SECOND_CEPH), ipv6_twin(ADDRESS));
        let unbooted = machine.start(CEPH, &[("MONITOR_ADDRESS", monitor.to_string())])?;
        self.plug_in(SECOND_CEPH, Network::Storage, ADDRESS)?;
        self.add_ipv6_twin(SECOND_CEPH, ADDRESS)?;
        unbooted.boot()?;
        for node in self.nodes() {
            self.add_ipv6_twin(&node, self.storage_address(&node)?)?;
        }
        // The lab's pods have no IPv6, so the sidecar that fences moves to its node's network.
        let part = Part::Provisioner(Storage::Rbd);
        let spec = json!({ "replicas": 0, "template": { "spec": { "hostNetwork": true } } });
        self.patch(&format!("-n {ROOK} deployment/{}", part.name()), &json!({ "spec": spec }))?;
        self.place(part, &["n1"])?;
        let monitors = [format!("[{monitor}]:6789")];
        self.add_cluster_ids(&[json!({ "clusterID": SECOND_CLUSTER, "monitors": monitors })])?;
        machine.wait_until_booted()?;

        let mut objects = vec![class()];
        for storage in Storage::BOTH {
            for side in ["node", "provisioner"] {
                let key = machine.folder.join(format!("client.{}.key", storage.user(side)));
                let mut secret = stand_ins::secret(storage, side, &fs::read_to_string(key)?);
                secret["metadata"]["name"] = secret_name(storage, side).into();
                objects.push(secret);
            }
        }
        self.apply(&objects)
    }

    /// Takes the second Ceph's link down, or brings it up again.
    pub fn set_second_ceph_reachable(&self, is_reachable: bool) -> Result<()> {
        let state = if is_reachable { "up" } else { "down" };
        self.on(SWITCH, &["ip", "link", "set", &Network::Storage.port(SECOND_CEPH), state])
            .map(drop)
    }

    pub fn second_blocklist(&self) -> Result<Blocklist> {
        let machine = self.machine(SECOND_CEPH);
        let mut command = machine.network_command("ceph")?;
        command.env("CEPH_CONF", machine.folder.join("client.conf"));
        let map = command.args(["osd", "dump", "--format=json"]).run()?;
        ceph::parse_blocklist(&map.parse()?).context("the OSD map has no blocklist")
    }

    /// Adds entries to ceph-csi's configuration, and waits until the stand-ins have them.
    pub fn add_cluster_ids(&self, entries: &[Value]) -> Result<()> {
        let map = format!("-n {ROOK} configmap/ceph-csi-config");
        let text = self.get(&map)?["data"]["config.json"].take();
        let mut clusters: Vec<Value> = serde_json::from_str(text.as_str().unwrap_or_default())?;
        clusters.extend_from_slice(entries);
        let text = json!(clusters).to_string();
        self.patch(&map, &json!({ "data": { "config.json": text } }))?;

        let copies = "/var/lib/kubelet/pods/*/volumes/kubernetes.io~configmap/config/config.json";
        let stale = format!("grep -LF -- \"$0\" {copies} || :");
        let nudge = format!("lab.picket.dev/clusters={}", clusters.len());
        self.kubectl(&["-n", ROOK, "annotate", "--overwrite", "pods", "--all", &nudge])?;
        self.nodes().iter().try_for_each(|node| {
            wait_until(&format!("{node} to have the configuration"), CONFIG_DEADLINE, || {
                Ok(self.on(node, &["sh", "-c", &stale, &text])?.is_empty())
            })
        })
    }

    fn add_ipv6_twin(&self, machine: &str, address: Ipv4Addr) -> Result<()> {
        let twin = format!("{}/64", ipv6_twin(address));
        let mut ip = self.machine(machine).network_command("ip")?;
        ip.args(["address", "add", &twin, "dev", "storage", "nodad"]).run().map(drop)
    }
}

fn class() -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": { "name": SECOND_CLUSTER },
        "provisioner": Storage::Rbd.driver(),
        "parameters": {
            "clusterID": SECOND_CLUSTER,
            "csi.storage.k8s.io/provisioner-secret-name": secret_name(Storage::Rbd, "provisioner"),
            "csi.storage.k8s.io/provisioner-secret-namespace": ROOK,
        },
    })
}
