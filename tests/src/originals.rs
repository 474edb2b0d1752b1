//! Runs the real ceph-csi, attacher, registrar and csi-addons in place of their stand-ins.
//!
//! RBD's node plugin stays a stand-in, as the original needs the kernel's `rbd` or `nbd` module.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::stand_ins::{ROOK, ceph_tools, container, workload};
use crate::{Lab, Options, Part, Run, Storage};

const CEPH_CSI: &str = "cephcsi";
const ATTACHER: &str = "csi-attacher";
const REGISTRAR: &str = "csi-node-driver-registrar";
const MANAGER: &str = "csi-addons-manager";
const SIDECAR: &str = "csi-addons-sidecar";
const PROGRAMS: [&str; 5] = [CEPH_CSI, ATTACHER, REGISTRAR, MANAGER, SIDECAR];
/// csi-addons' controller does not start without all of them.
pub(crate) const CRDS: &str = "crds.yaml";
/// As Rook sets them.
const ELECTION: &str = "--leader-election-lease-duration=137s --leader-election-renew-deadline=107s --leader-election-retry-period=26s";

pub(crate) fn check(folder: &Path) -> Result<()> {
    let missing =
        Vec::from_iter(PROGRAMS.into_iter().chain([CRDS]).filter(|it| !folder.join(it).is_file()));
    ensure!(
        missing.is_empty(),
        "{} lacks {}; docs/dev/testing.md says where each is from",
        folder.display(),
        missing.join(", ")
    );
    let ran = Command::new(folder.join(CEPH_CSI)).arg("--version").run();
    ran.map(drop).context(
        "cephcsi does not run; it has to be executable, and to suit this machine's Ceph libraries",
    )
}

impl Lab {
    pub(crate) fn prepare_originals(&self, folder: &Path) -> Result<()> {
        let own = self.folder.join("originals");
        fs::create_dir(&own)?;
        PROGRAMS.iter().try_for_each(|it| fs::copy(folder.join(it), own.join(it)).map(drop))?;
        let account = format!("--serviceaccount={ROOK}:stand-in");
        self.kubectl(&[
            "create",
            "clusterrolebinding",
            "originals",
            "--clusterrole=cluster-admin",
            &account,
        ])
        .map(drop)
    }
}

/// The mounts and the volumes of every pod. `sockets` is the source of `/csi`.
fn files(options: &Options, sockets: Value) -> (Vec<Value>, Vec<Value>) {
    let (mut mounts, mut volumes) = ceph_tools(options);
    let programs = json!({ "hostPath": { "path": "/run/lab/originals" } });
    let keys = json!({ "emptyDir": { "medium": "Memory" } });
    for (name, path, mut volume) in [
        ("programs", "/programs", programs),
        ("sockets", "/csi", sockets),
        ("keys", "/tmp/csi/keys", keys),
    ] {
        mounts.push(json!({ "name": name, "mountPath": path }));
        volume["name"] = name.into();
        volumes.push(volume);
    }
    (mounts, volumes)
}

fn running(name: &str, program: &str, arguments: &str, mounts: &[Value]) -> Value {
    let mut container = container(name, &Vec::from_iter(arguments.split_whitespace()), mounts);
    container["command"] = json!([format!("/programs/{program}")]);
    container
}

fn ceph_csi(storage: Storage, side: &str, mounts: &[Value]) -> Value {
    let (kind, driver) = (storage.name(), storage.driver());
    let arguments = format!(
        "--type={kind} --drivername={driver} --nodeid=$(NODE_NAME) --endpoint=unix:///csi/csi.sock
         --csi-addons-endpoint=unix:///csi/csi-addons.sock {side}"
    );
    running(&format!("csi-{kind}plugin"), CEPH_CSI, &arguments, mounts)
}

/// With ceph-csi's own fencing on, as Rook's manual and OpenShift Data Foundation have it.
pub(crate) fn pod_of(options: &Options, part: Part) -> Value {
    let (mounts, volumes) = files(options, json!({ "emptyDir": {} }));
    let Part::Provisioner(storage) = part else {
        let arguments = "--namespace=$(POD_NAMESPACE) --leader-elect --enable-auth=false --health-probe-bind-address=0";
        return json!({ "containers": [running("manager", MANAGER, arguments, &mounts)], "volumes": volumes });
    };
    let attacher = format!("--csi-address=/csi/csi.sock --leader-election {ELECTION}");
    let sidecar = format!(
        "--csi-addons-address=/csi/csi-addons.sock --controller-port=9070 --enable-auth=false {ELECTION}
         --node-id=$(NODE_NAME) --pod=$(POD_NAME) --namespace=$(POD_NAMESPACE) --pod-uid=$(POD_UID)"
    );
    let mut containers = vec![
        ceph_csi(storage, "--controllerserver --enable-fencing", &mounts),
        running(ATTACHER, ATTACHER, &attacher, &mounts),
    ];
    containers.extend(
        options.fence.has_csi_addons().then(|| running("csi-addons", SIDECAR, &sidecar, &mounts)),
    );
    json!({ "containers": containers, "volumes": volumes })
}

pub(crate) fn cephfs_node_plugin(options: &Options, name: &str) -> Value {
    let home = format!("/var/lib/kubelet/plugins/{}", Storage::CephFs.driver());
    let (mut mounts, mut volumes) =
        files(options, json!({ "hostPath": { "path": home, "type": "DirectoryOrCreate" } }));
    for (name, from, to) in [
        ("registry", "/var/lib/kubelet/plugins_registry", "/registration"),
        ("mountinfo", &format!("{home}/mountinfo"), "/csi/mountinfo"),
        ("dev", "/dev", "/dev"),
        ("kubelet", "/var/lib/kubelet", "/var/lib/kubelet"),
    ] {
        mounts.push(json!({ "name": name, "mountPath": to }));
        volumes.push(
            json!({ "name": name, "hostPath": { "path": from, "type": "DirectoryOrCreate" } }),
        );
    }
    let registration =
        format!("--csi-address=/csi/csi.sock --kubelet-registration-path={home}/csi.sock");
    let registrar =
        running("driver-registrar", REGISTRAR, &registration, &mounts[..mounts.len() - 2]);
    mounts
        .last_mut()
        .into_iter()
        .for_each(|kubelet| kubelet["mountPropagation"] = "Bidirectional".into());
    let mut plugin = ceph_csi(Storage::CephFs, "--nodeserver", &mounts);
    plugin["securityContext"] = json!({ "privileged": true });
    let pod = json!({ "hostNetwork": true, "hostPID": true, "containers": [plugin, registrar], "volumes": volumes });
    workload("DaemonSet", name, &json!({ "app": name }), pod)
}

/// Makes a PersistentVolume one that ceph-csi takes. The lab has no provisioner, so a CephFS volume
/// is static, and an RBD volume gets the handle that `adopt` has written ceph-csi's records for.
pub(crate) fn adapt(
    volume: &mut Value,
    storage: Storage,
    adopt: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<()> {
    let csi = &mut volume["spec"]["csi"];
    match storage {
        Storage::CephFs => {
            csi["volumeAttributes"]["staticVolume"] = "true".into();
            csi["volumeAttributes"]["mounter"] = "fuse".into();
        }
        Storage::Rbd => {
            csi["volumeHandle"] = String::from_utf8(adopt()?)?.into();
            csi["controllerPublishSecretRef"] =
                json!({ "name": storage.secret("provisioner"), "namespace": ROOK });
        }
    }
    Ok(())
}
