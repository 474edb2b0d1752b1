//! Joins mounts, mappings and processes into one list of Ceph clients.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use picket_api::ceph_csi::DriverKind;
use picket_api::node_health::{
    CephClient, ClientKind, ClientsReport, MAX_LISTED, PodVolume, VolumeId,
};

use crate::host::kernel::KernelClients;
use crate::host::layout::Layout;
use crate::host::mountinfo::{FUSE_CEPHFS, KERNEL_CEPHFS};
use crate::host::processes::Process;

#[derive(Default)]
pub struct Census {
    pub clients: Vec<CephClient>,
    pub pod_volumes: BTreeSet<PodVolume>,
    pub kernel_addresses: BTreeSet<IpAddr>,
    /// A name for everything that can talk to Ceph, which it keeps when it is lazily unmounted.
    pub traces: BTreeSet<String>,
    /// Each might be a client.
    pub malformed_mounts: usize,
}

impl Census {
    pub(super) fn take(layout: &Layout, kernel: &KernelClients, processes: &[Process]) -> Self {
        let mut mounted = by_filesystem(layout);
        let mut traces: BTreeSet<String> = kernel.filesystems.iter().cloned().collect();
        let mut clients = Vec::new();
        for mapping in &kernel.mappings {
            let volume = mounted.remove(mapping.device.as_str()).and_then(|mount| mount.volume);
            traces.insert(mapping.name.clone());
            clients.push(CephClient {
                kind: ClientKind::Mapping,
                name: mapping.name.clone(),
                volume,
            });
        }
        traces.extend(mounted.keys().map(|device| format!("mount {device}")));
        clients.extend(mounted.into_values());
        for _ in 0..kernel.detached(layout.mounts()) {
            let name = "a CephFS filesystem that is unmounted but still open".to_owned();
            clients.push(CephClient { kind: ClientKind::DetachedMount, name, volume: None });
        }
        for Process { program, pid } in processes {
            let name = format!("{program} (pid {pid})");
            traces.insert(name.clone());
            clients.push(CephClient { kind: ClientKind::Process, name, volume: None });
        }
        // A directory that cannot say whose it is may be Ceph's.
        let of_ceph = layout
            .kubelet
            .directories
            .iter()
            .filter(|directory| directory.id.as_ref().map_or(true, is_ceph));
        let pod_volumes = of_ceph.filter_map(|directory| {
            Some(PodVolume {
                pod_uid: directory.role.pod_uid()?.to_owned(),
                persistent_volume: directory.role.volume()?.to_owned(),
            })
        });
        Self {
            clients,
            pod_volumes: pod_volumes.collect(),
            kernel_addresses: kernel.addresses.clone(),
            traces,
            malformed_mounts: layout.hosts.malformed + layout.own.malformed,
        }
    }

    pub fn report(&self, roll_call: i64) -> ClientsReport {
        let too_many = self.clients.len().max(self.pod_volumes.len()) > MAX_LISTED;
        let malformed =
            (self.malformed_mounts > 0).then(|| "a line of mountinfo cannot be parsed".to_owned());
        ClientsReport {
            roll_call,
            incomplete: too_many
                .then(|| format!("only the first {MAX_LISTED} are listed"))
                .or(malformed),
            found: self.clients.iter().take(MAX_LISTED).cloned().collect(),
            pod_volumes: self.pod_volumes.iter().take(MAX_LISTED).cloned().collect(),
        }
    }
}

fn is_ceph(id: &VolumeId) -> bool {
    DriverKind::of(&id.driver).is_some()
}

/// One client for each filesystem on Ceph, named by its first mount that belongs to a volume.
pub(super) fn by_filesystem(layout: &Layout) -> BTreeMap<&str, CephClient> {
    let directories = layout
        .kubelet
        .directories
        .iter()
        .filter_map(|directory| Some((directory.path.as_path(), directory.id.as_ref().ok()?)));
    let volumes: BTreeMap<_, _> = directories.filter(|(_, id)| is_ceph(id)).collect();
    let mut clients = BTreeMap::<&str, CephClient>::new();
    for mount in layout.mounts() {
        let volume =
            mount.mount_point.ancestors().find_map(|directory| volumes.get(directory).copied());
        let is_cephfs = [KERNEL_CEPHFS, FUSE_CEPHFS].contains(&mount.fs_type.as_str());
        let replaces = |known: &CephClient| known.volume.is_none() && volume.is_some();
        if (is_cephfs || volume.is_some())
            && clients.get(mount.device.as_str()).is_none_or(replaces)
        {
            let name = crate::finding::printable(&mount.mount_point.to_string_lossy(), 512);
            clients.insert(
                &mount.device,
                CephClient { kind: ClientKind::Mount, name, volume: volume.cloned() },
            );
        }
    }
    clients
}
