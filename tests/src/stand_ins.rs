//! Installs the stand-ins for ceph-csi and csi-addons, under the names that Rook gives the originals.

use std::collections::BTreeSet;
use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::diagnostics::children;
use crate::{Lab, MONITOR_ADDRESS, Options, Part, Run, compact, images, originals, wait_until};

/// The namespace of the stand-ins, which Rook also makes the clusterID.
pub(crate) const ROOK: &str = "rook-ceph";

/// The kubelet retries an unmount at intervals of up to two minutes.
const UNMOUNT_DEADLINE: Duration = Duration::from_secs(150);

/// A kind of Ceph volume, with its driver.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Storage {
    Rbd,
    #[value(name = "cephfs")]
    CephFs,
}

impl Storage {
    pub const BOTH: [Self; 2] = [Self::Rbd, Self::CephFs];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rbd => "rbd",
            Self::CephFs => "cephfs",
        }
    }

    pub fn driver(self) -> String {
        format!("{ROOK}.{}.csi.ceph.com", self.name())
    }

    pub(crate) fn class(self) -> &'static str {
        match self {
            Self::Rbd => "rook-ceph-block",
            Self::CephFs => "rook-cephfs",
        }
    }

    /// The Ceph user of the driver's `node` or `provisioner` side.
    pub(crate) fn user(self, side: &str) -> String {
        format!("csi-{}-{side}", self.name())
    }

    pub(crate) fn secret(self, side: &str) -> String {
        format!("rook-{}", self.user(side))
    }
}

impl Lab {
    /// Installs what needs neither a node nor Ceph.
    pub fn prepare_stand_ins(&self) -> Result<()> {
        if self.options.fence.has_csi_addons() {
            self.install_csi_addons_crds()?;
        }
        self.install_rook_crd()?;
        let access = picket_image::checkout().join("tests/manifests/access.yaml");
        self.admin_command("kubectl")?.args(["create", "-f"]).arg(access).run()?;
        self.options.csi_from.iter().try_for_each(|folder| self.prepare_originals(folder))
    }

    /// Nothing acts on the objects: Node Feature Discovery itself is not in the lab.
    pub fn install_node_feature_crd(&self) -> Result<()> {
        self.install_crds("nfd")
    }

    fn install_csi_addons_crds(&self) -> Result<()> {
        let Some(folder) = &self.options.csi_from else { return self.install_crds("csiaddons") };
        self.admin_command("kubectl")?
            .args(["create", "-f"])
            .arg(folder.join(originals::CRDS))
            .run()
            .map(drop)
    }

    /// Creates what is in the files whose names start with that of the project.
    fn install_crds(&self, project: &str) -> Result<()> {
        let folder = env::var_os("PICKET_LAB_CRDS").filter(|folder| !folder.is_empty());
        let folder = folder.map_or(picket_image::checkout().join("tests/manifests"), PathBuf::from);
        let mut kubectl = self.admin_command("kubectl")?;
        kubectl.arg("create");
        for file in children(&folder) {
            if file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(project)) {
                kubectl.arg("-f").arg(file);
            }
        }
        kubectl
            .run()
            .with_context(|| format!("cannot install {project}* from {}", folder.display()))
            .map(drop)
    }

    /// Unmounts the kubelet's ceph-fuse mounts by hand. It leaves blocklisted ones behind.
    pub fn unmount_cephfs(&self, node: &str) -> Result<()> {
        let mut targets = BTreeSet::new();
        wait_until("the CephFS mounts to go", UNMOUNT_DEADLINE, || {
            let mounts = self.on(node, &["findmnt", "-nlo", "FSTYPE,TARGET"])?;
            let ours =
                mounts.lines().filter_map(|line| Some(line.strip_prefix("fuse.ceph-fuse")?.trim()));
            let ours: Vec<_> = ours.filter(|path| path.starts_with("/var/lib/kubelet")).collect();
            targets.extend(ours.iter().map(|path| path.to_string()));
            for path in &ours {
                // A write that the fence caught half-way can hang for good, and keep its pod alive.
                self.on(node, &["umount", "--force", "--no-canonicalize", path])?;
            }
            Ok(ours.is_empty())
        })?;
        for folder in targets.iter().filter_map(|target| target.strip_suffix("/mount")) {
            // A kubelet that loses `vol_data.json` any sooner can never mount the volume again.
            wait_until("the kubelet to unpublish the volume", UNMOUNT_DEADLINE, || {
                self.on(node, &["test", "!", "-e", &format!("{folder}/mount")]).map(|_| true)
            })?;
            self.on(node, &["rm", "-rf", "--one-file-system", folder])?;
        }
        Ok(())
    }

    /// Brings csi-addons back after its CRDs have been deleted.
    pub fn install_csi_addons(&self) -> Result<()> {
        self.install_csi_addons_crds()?;
        Part::ALL.into_iter().try_for_each(|part| self.place(part, &["n1"]))?;
        self.wait_for_stand_ins()
    }

    pub(crate) fn start_stand_ins(&self) -> Result<()> {
        let mut objects = vec![csi_config(&self.options)];
        for storage in Storage::BOTH {
            for side in ["node", "provisioner"] {
                objects.push(secret(storage, side, &self.ceph_key(&storage.user(side))?));
            }
            let name = format!("csi-{}plugin", storage.name());
            let plugin = if storage == Storage::CephFs && self.options.csi_from.is_some() {
                originals::cephfs_node_plugin(&self.options, &name)
            } else {
                node_plugin(&self.options, &name, &storage.driver())
            };
            objects.extend([driver(&self.options, storage), class(storage), plugin]);
        }
        let parts = Part::all_for(&self.options);
        objects.extend(parts.iter().map(|part| deployment(&self.options, *part)));
        self.prefer(&parts, "n1")?;
        self.apply(&objects)
    }
}

fn csi_config(options: &Options) -> Value {
    let addresses =
        if options.compact { &compact::MONITOR_SERVICES[..] } else { &[MONITOR_ADDRESS] };
    let monitors = Vec::from_iter(addresses.iter().map(|address| format!("{address}:6789")));
    let clusters = json!([{ "clusterID": ROOK, "monitors": monitors }]);
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": { "name": "ceph-csi-config", "namespace": ROOK },
        "data": { "config.json": clusters.to_string() },
    })
}

pub(crate) fn secret(storage: Storage, side: &str, key: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": { "name": storage.secret(side), "namespace": ROOK },
        "stringData": { "userID": storage.user(side), "userKey": key },
    })
}

fn driver(options: &Options, storage: Storage) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSIDriver",
        "metadata": { "name": storage.driver() },
        "spec": { "attachRequired": options.attaches(storage) },
    })
}

fn class(storage: Storage) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": { "name": storage.class() },
        "provisioner": storage.driver(),
        "parameters": {
            "clusterID": ROOK,
            "csi.storage.k8s.io/provisioner-secret-name": storage.secret("provisioner"),
            "csi.storage.k8s.io/provisioner-secret-namespace": ROOK,
            "csi.storage.k8s.io/node-stage-secret-name": storage.secret("node"),
            "csi.storage.k8s.io/node-stage-secret-namespace": ROOK,
        },
    })
}

/// A container that plays one of the roles of the stand-ins' program.
pub(crate) fn container(name: &str, args: &[&str], mounts: &[Value]) -> Value {
    let from_pod =
        |name, field| json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": field } } });
    json!({
        "name": name,
        "image": images::STAND_INS,
        "imagePullPolicy": "Never",
        "command": ["/stand-in"],
        "args": args,
        "env": [
            from_pod("POD_NAME", "metadata.name"),
            from_pod("POD_NAMESPACE", "metadata.namespace"),
            from_pod("POD_UID", "metadata.uid"),
            from_pod("POD_IP", "status.podIP"),
            from_pod("NODE_NAME", "spec.nodeName"),
        ],
        "volumeMounts": mounts,
    })
}

/// The mounts and the volumes that give a container Ceph's tools and the monitors' addresses.
pub(crate) fn ceph_tools(options: &Options) -> (Vec<Value>, Vec<Value>) {
    let mounts = vec![
        json!({ "name": "usr", "mountPath": "/usr", "readOnly": true }),
        json!({ "name": "config", "mountPath": "/etc/ceph-csi-config" }),
        json!({ "name": "run", "mountPath": "/run" }),
    ];
    let volumes = vec![
        json!({ "name": "usr", "hostPath": { "path": options.ceph_usr() } }),
        json!({ "name": "config", "configMap": { "name": "ceph-csi-config" } }),
        json!({ "name": "run", "emptyDir": { "medium": "Memory" } }),
    ];
    (mounts, volumes)
}

pub(crate) fn workload(kind: &str, name: &str, labels: &Value, mut pod: Value) -> Value {
    pod["serviceAccountName"] = "stand-in".into();
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": { "name": name, "namespace": ROOK, "labels": labels },
        "spec": {
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": pod },
        },
    })
}

pub(crate) fn node_plugin(options: &Options, name: &str, driver: &str) -> Value {
    let (mut mounts, mut volumes) = ceph_tools(options);
    for (name, path, propagation) in
        [("dev", "/dev", "None"), ("kubelet", "/var/lib/kubelet", "Bidirectional")]
    {
        mounts.push(json!({ "name": name, "mountPath": path, "mountPropagation": propagation }));
        volumes.push(json!({ "name": name, "hostPath": { "path": path } }));
    }
    let mut plugin = container(name, &["node-plugin", driver], &mounts);
    plugin["securityContext"] = json!({ "privileged": true });
    let pod =
        json!({ "hostNetwork": true, "hostPID": true, "containers": [plugin], "volumes": volumes });
    workload("DaemonSet", name, &json!({ "app": name }), pod)
}

fn deployment(options: &Options, part: Part) -> Value {
    let mut pod = match part {
        _ if options.csi_from.is_some() => originals::pod_of(options, part),
        Part::Controller => {
            json!({ "containers": [container("manager", &["csi-addons-controller"], &[])] })
        }
        Part::Provisioner(storage) => {
            let (mounts, volumes) = ceph_tools(options);
            let driver = storage.driver();
            let sidecar = container("csi-addons", &["csi-addons-sidecar", &driver], &mounts);
            let attacher = container("csi-attacher", &["attacher", &driver], &[]);
            let containers =
                [(options.fence.has_csi_addons(), sidecar), (options.attaches(storage), attacher)];
            let containers =
                Vec::from_iter(containers.into_iter().filter(|it| it.0).map(|it| it.1));
            json!({ "containers": containers, "volumes": volumes })
        }
    };
    let (key, value) = part.label();
    let labels = json!({ key: value });
    let hostname = "kubernetes.io/hostname";
    let preferred = json!({ "key": part.preference(), "operator": "Exists" });
    pod["affinity"] = json!({
        "nodeAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [
            { "weight": 100, "preference": { "matchExpressions": [preferred] } },
        ]},
        "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [
            { "topologyKey": hostname, "labelSelector": { "matchLabels": labels } },
        ]},
    });
    workload("Deployment", &part.name(), &labels, pod)
}
