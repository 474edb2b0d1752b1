//! Ceph's daemons as pods, with the names, labels, placement and Services that Rook gives them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::installation::{documents_in, shipped};
use crate::machine::CEPH;
use crate::stand_ins::{ROOK, container, workload};
use crate::{Lab, Options, wait_until};

/// Those of n1, n2 and n3.
const MONITORS: [&str; 3] = ["a", "b", "c"];
pub(crate) const MONITOR_SERVICES: [Ipv4Addr; 3] =
    [Ipv4Addr::new(10, 96, 0, 21), Ipv4Addr::new(10, 96, 0, 22), Ipv4Addr::new(10, 96, 0, 23)];
const HOSTNAME: &str = "kubernetes.io/hostname";
/// A daemon that has crashed twice waits for the kubelet, and then has to catch up.
const HEALTH_DEADLINE: Duration = Duration::from_secs(240);

pub(crate) fn monitor_names_and_addresses() -> String {
    let each = MONITORS.iter().zip(MONITOR_SERVICES).map(|(id, address)| format!("{id}={address}"));
    Vec::from_iter(each).join(" ")
}

impl Lab {
    pub(crate) fn start_ceph_pods(&self) -> Result<()> {
        let metadata = |name| json!({ "name": name, "namespace": ROOK });
        let mut objects = vec![
            json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": ROOK } }),
            json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata("stand-in") }),
        ];
        let options = &self.options;
        for (index, node) in self.nodes().iter().enumerate() {
            let (id, address) = (MONITORS[index], MONITOR_SERVICES[index]);
            let monitor = Daemon { kind: "mon", id, node };
            let osd = Daemon { kind: "osd", id: &index.to_string(), node };
            objects.extend([
                monitor.service(address),
                monitor.deployment(options, &[&address.to_string()]),
                osd.deployment(options, &[]),
            ]);
        }
        for (kind, id, node) in
            [("mgr", "a", "n1"), ("mds", "myfs-a", "n2"), ("mds", "myfs-b", "n3")]
        {
            objects.push(Daemon { kind, id, node }.deployment(options, &[]));
        }
        self.apply(&objects)?;
        self.kubectl(&["label", "nodes", "--all", "node-role.kubernetes.io/control-plane="])?;
        if self.options.csi {
            self.apply(&[json!({
                "apiVersion": "ceph.rook.io/v1",
                "kind": "CephCluster",
                "metadata": metadata(ROOK),
                "spec": { "cephConfig": self.ceph_config()? },
            })])?;
        }
        Ok(())
    }

    /// Each section's settings.
    fn ceph_config(&self) -> Result<BTreeMap<String, BTreeMap<String, String>>> {
        if !self.options.tuned {
            return Ok(BTreeMap::new());
        }
        let mut profile = documents_in(&shipped("deploy/examples/tuned/rook.yaml"))?.remove(0);
        Ok(serde_json::from_value(profile["spec"]["cephConfig"].take())?)
    }

    /// For the toolbox to store in the monitors, as Rook does with a `cephConfig`.
    pub(crate) fn write_ceph_tuning(&self) -> Result<()> {
        let mut text = String::new();
        for (section, settings) in self.ceph_config()? {
            writeln!(text, "[{section}]")?;
            settings.iter().try_for_each(|(name, value)| writeln!(text, "{name} = {value}"))?;
        }
        Ok(fs::write(self.machine(CEPH).folder.join("tuning.conf"), text)?)
    }

    /// Every daemon is up, every replica is current, and Ceph warns of nothing.
    pub fn wait_until_ceph_is_healthy(&self) -> Result<()> {
        self.wait_until_ceph_warns_only_of(&[])
    }

    /// The same, but for these health checks.
    pub fn wait_until_ceph_warns_only_of(&self, allowed: &[&str]) -> Result<()> {
        wait_until("Ceph to be healthy", HEALTH_DEADLINE, || {
            let status = self.ceph_json(&["status"])?;
            let groups = &status["pgmap"]["pgs_by_state"];
            let is_clean = |group: &Value| group["state_name"] == "active+clean";
            let checks = status["health"]["checks"].as_object().context("it has no health")?;
            ensure!(checks.keys().all(|check| allowed.contains(&&**check)), "{checks:?}");
            ensure!(groups.as_array().is_some_and(|it| it.iter().all(is_clean)), "{groups}");
            Ok(true)
        })
    }
}

struct Daemon<'a> {
    kind: &'a str,
    id: &'a str,
    /// Where a monitor or an OSD is pinned, and where any other starts.
    node: &'a str,
}

impl Daemon<'_> {
    fn name(&self) -> String {
        format!("rook-ceph-{}-{}", self.kind, self.id)
    }

    fn labels(&self) -> Value {
        let Self { kind, id, node } = *self;
        let mut labels = json!({
            "app": format!("rook-ceph-{kind}"), "rook_cluster": ROOK,
            "ceph_daemon_type": kind, "ceph_daemon_id": id, kind: id,
        });
        let more = match kind {
            "mon" => vec![("mon_cluster", ROOK)],
            "osd" => vec![("ceph-osd-id", id), ("topology-location-host", node)],
            "mgr" => vec![("mgr_role", "active")],
            _ => vec![("rook_file_system", "myfs")],
        };
        more.into_iter().for_each(|(key, value)| labels[key] = value.into());
        labels
    }

    fn service(&self, address: Ipv4Addr) -> Value {
        let ports = [("tcp-msgr1", 6789), ("tcp-msgr2", 3300)];
        let ports = ports.map(|(name, port)| json!({ "name": name, "port": port }));
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": { "name": self.name(), "namespace": ROOK, "labels": self.labels() },
            "spec": { "clusterIP": address, "selector": self.labels(), "ports": ports },
        })
    }

    fn deployment(&self, options: &Options, more_args: &[&str]) -> Value {
        let folders = [
            ("usr", options.ceph_usr(), "/usr"),
            ("machines", "/run/machines".into(), "/run/machines"),
            ("shared", "/run/lab/ceph".into(), "/run/lab/ceph"),
            ("data", "/var/lib/rook".into(), "/var/lib/rook"),
        ];
        let mounts = folders.each_ref().map(
            |(name, _, at)| json!({ "name": name, "mountPath": at, "readOnly": *name != "data" }),
        );
        let volumes = folders.map(|(name, path, _)| {
            json!({ "name": name, "hostPath": { "path": path, "type": "DirectoryOrCreate" } })
        });
        let mut daemon =
            container(self.kind, &[&[self.kind, self.id], more_args].concat(), &mounts);
        daemon["command"] = json!(["/run/machines/compact/ceph-pod.sh"]);
        // Otherwise the daemon would be the first process, which a signal does not stop.
        let mut pod =
            json!({ "shareProcessNamespace": true, "containers": [daemon], "volumes": volumes });
        if matches!(self.kind, "mon" | "osd") {
            pod["nodeSelector"] = json!({ HOSTNAME: self.node });
        } else {
            let first = json!({ "key": HOSTNAME, "operator": "In", "values": [self.node] });
            let kin = json!({ "matchLabels": { "ceph_daemon_type": self.kind } });
            pod["affinity"] = json!({
                "nodeAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [
                    { "weight": 100, "preference": { "matchExpressions": [first] } },
                ]},
                "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [
                    { "topologyKey": HOSTNAME, "labelSelector": kin },
                ]},
            });
            pod["tolerations"] = json!([{
                "key": "node.kubernetes.io/unreachable", "operator": "Exists",
                "effect": "NoExecute", "tolerationSeconds": 5,
            }]);
        }
        let mut deployment = workload("Deployment", &self.name(), &self.labels(), pod);
        deployment["spec"]["strategy"] = json!({ "type": "Recreate" });
        deployment
    }
}
