//! The search, on a stand-in for a host: plain files laid out as the kernel and the kubelet do.

use picket_api::node_health::{ClientKind, MAX_LISTED};
use tempfile::TempDir;

use super::*;

const STAGED: &str = "kubelet/plugins/kubernetes.io/csi/rbd.csi.ceph.com/sha";

pub struct StandIn(TempDir);

impl StandIn {
    pub fn new() -> Self {
        let host = Self(TempDir::new().unwrap());
        host.write("kubelet/pods/idle/etc-hosts", "");
        host.write("sys/class/bdi/8:0/uevent", "");
        host.mounts(&[]);
        host
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    /// Each is a device, a path and a filesystem type.
    pub fn mounts(&self, mounts: &[(&str, &str, &str)]) {
        let root = self.0.path().display();
        let lines = mounts
            .iter()
            .map(|(device, path, kind)| format!("1 1 {device} / {root}/{path} rw - {kind} x rw\n"));
        self.write("proc/1/mountinfo", &lines.collect::<String>());
    }

    pub fn map_rbd(&self, id: u32, address: &str) {
        let minor = (id * 16).to_string();
        for (name, value) in [
            ("pool", "p"),
            ("name", "i"),
            ("major", "252"),
            ("minor", &minor),
            ("client_addr", address),
        ] {
            self.write(&format!("sys/bus/rbd/devices/{id}/{name}"), &format!("{value}\n"));
        }
    }

    pub fn path(&self, path: &str) -> std::path::PathBuf {
        self.0.path().join(path)
    }

    pub fn host(&self) -> Host {
        let [kubelet, proc, sys] = ["kubelet", "proc", "sys"].map(|name| self.path(name));
        Host { kubelet, proc, sys, dev: None }
    }

    pub fn search(&self) -> anyhow::Result<Census> {
        search(&self.host())
    }

    fn clients(&self) -> Vec<(ClientKind, Option<String>)> {
        let clients = self.search().unwrap().clients.into_iter();
        clients.map(|client| (client.kind, client.volume.map(|volume| volume.handle))).collect()
    }
}

#[test]
fn a_mapping_is_a_client_with_or_without_its_mount() {
    let host = StandIn::new();
    assert_eq!(host.clients(), []);
    host.map_rbd(0, "10.77.1.21:0/1703390886");
    host.map_rbd(1, "[fd00::21]:0/17");
    host.write(
        &format!("{STAGED}/vol_data.json"),
        r#"{"driverName":"rbd.csi.ceph.com","volumeHandle":"h"}"#,
    );
    host.mounts(&[("252:0", &format!("{STAGED}/globalmount/h"), "ext4"), ("8:0", "data", "ext4")]);
    assert_eq!(
        host.clients(),
        [(ClientKind::Mapping, Some("h".into())), (ClientKind::Mapping, None)]
    );
    assert_eq!(format!("{:?}", host.search().unwrap().kernel_addresses), "{10.77.1.21, fd00::21}");
}

#[test]
fn a_lazily_unmounted_cephfs_is_still_a_client_with_the_same_trace() {
    let host = StandIn::new();
    host.write("sys/class/bdi/ceph-3/uevent", "");
    let status = "instance: client.4215 (3)10.77.1.22:0/3025913766\nblocklisted: false\n";
    host.write("sys/kernel/debug/ceph/fsid.client4215/status", status);
    host.mounts(&[("0:51", "mnt/a", "ceph"), ("0:51", "mnt/b", "ceph")]);
    assert_eq!(host.clients(), [(ClientKind::Mount, None)]);
    let before = host.search().unwrap();
    assert_eq!(format!("{:?}", before.kernel_addresses), "{10.77.1.22}");

    host.mounts(&[]);
    assert_eq!(host.clients(), [(ClientKind::DetachedMount, None)]);
    assert!(!host.search().unwrap().traces.is_disjoint(&before.traces));
}

#[test]
fn a_pods_volume_is_listed_unless_it_is_known_to_be_another_drivers() {
    let host = StandIn::new();
    let volume =
        |name: &str| format!("kubelet/pods/uid/volumes/kubernetes.io~csi/{name}/vol_data.json");
    host.write(&volume("ceph"), r#"{"driverName":"cephfs.csi.ceph.com","volumeHandle":"h"}"#);
    host.write(&volume("cut-off"), r#"{"driverName":"ceph"#);
    host.write(&volume("other"), r#"{"driverName":"ebs.csi.aws.com","volumeHandle":"h"}"#);
    host.write("kubelet/pods/uid/volumeDevices/kubernetes.io~csi/raw", "");
    let listed =
        host.search().unwrap().pod_volumes.into_iter().map(|volume| volume.persistent_volume);
    assert_eq!(listed.collect::<Vec<_>>(), ["ceph", "cut-off", "raw"]);
}

#[test]
fn a_wrong_directory_is_an_error_and_not_a_clean_node() {
    for (directory, hint) in
        [("kubelet", "--kubelet-dir"), ("sys", "--sys-dir"), ("proc", "mountinfo")]
    {
        let host = StandIn::new();
        std::fs::remove_dir_all(host.0.path().join(directory)).unwrap();
        let error = host.search().err().unwrap().to_string();
        assert!(error.contains(hint), "{error}");
    }
}

#[test]
fn a_list_that_is_cut_short_says_so() {
    let host = StandIn::new();
    (0..=MAX_LISTED).for_each(|n| host.write(&format!("sys/class/bdi/ceph-{n}/uevent"), ""));
    let report = host.search().unwrap().report(0);
    assert_eq!((report.found.len(), report.incomplete.is_some()), (MAX_LISTED, true));
}
