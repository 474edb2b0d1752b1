//! Joins mounts, mappings and processes into one list of Ceph clients.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use picket_api::node_health::{CephClient, ClientKind, ClientsReport, MAX_LISTED, PodVolume};

use super::kernel::KernelClients;
use super::kubelet::KubeletVolumes;
use super::mountinfo::Mount;
use super::processes::Process;

const KERNEL_CEPHFS: &str = "ceph";
const FUSE_CEPHFS: &str = "fuse.ceph-fuse";

#[derive(Default)]
pub struct Census {
    pub clients: Vec<CephClient>,
    pub pod_volumes: Vec<PodVolume>,
    pub kernel_addresses: BTreeSet<IpAddr>,
    /// A name for everything that can talk to Ceph, which it keeps when it is lazily unmounted.
    pub traces: BTreeSet<String>,
}

impl Census {
    pub(super) fn take(
        mounts: &[Mount],
        volumes: KubeletVolumes,
        kernel: KernelClients,
        processes: &[Process],
    ) -> Self {
        let mut mounted = by_filesystem(mounts, &volumes);
        let mut traces: BTreeSet<String> = kernel.filesystems.iter().cloned().collect();
        let mut clients = Vec::new();
        for mapping in kernel.mappings {
            let volume = mounted.remove(mapping.device.as_str()).and_then(|mount| mount.volume);
            traces.insert(mapping.name.clone());
            clients.push(CephClient { kind: ClientKind::Mapping, name: mapping.name, volume });
        }
        traces.extend(mounted.keys().map(|device| format!("mount {device}")));
        clients.extend(mounted.into_values());

        let visible = mounts.iter().filter(|mount| mount.fs_type == KERNEL_CEPHFS);
        let visible: BTreeSet<_> = visible.map(|mount| &mount.device).collect();
        // Nothing ties a superblock to its mounts, so the ones without can only be counted.
        for _ in visible.len()..kernel.filesystems.len() {
            let name = "a CephFS filesystem that is unmounted but still open".to_owned();
            clients.push(CephClient { kind: ClientKind::DetachedMount, name, volume: None });
        }
        for Process { program, pid } in processes {
            let name = format!("{program} (pid {pid})");
            traces.insert(name.clone());
            clients.push(CephClient { kind: ClientKind::Process, name, volume: None });
        }
        Self {
            clients,
            pod_volumes: volumes.of_pods.into_iter().collect(),
            kernel_addresses: kernel.addresses,
            traces,
        }
    }

    pub fn report(&self, roll_call: i64) -> ClientsReport {
        let too_many = self.clients.len().max(self.pod_volumes.len()) > MAX_LISTED;
        ClientsReport {
            roll_call,
            incomplete: too_many.then(|| format!("only the first {MAX_LISTED} are listed")),
            found: self.clients.iter().take(MAX_LISTED).cloned().collect(),
            pod_volumes: self.pod_volumes.iter().take(MAX_LISTED).cloned().collect(),
        }
    }
}

/// One client for each filesystem on Ceph, named by its first mount that belongs to a volume.
fn by_filesystem<'a>(
    mounts: &'a [Mount],
    volumes: &KubeletVolumes,
) -> BTreeMap<&'a str, CephClient> {
    let mut clients = BTreeMap::<&str, CephClient>::new();
    for mount in mounts {
        let volume = volumes.at(&mount.mount_point);
        let is_cephfs = [KERNEL_CEPHFS, FUSE_CEPHFS].contains(&mount.fs_type.as_str());
        let replaces = |known: &CephClient| known.volume.is_none() && volume.is_some();
        if (is_cephfs || volume.is_some())
            && clients.get(mount.device.as_str()).is_none_or(replaces)
        {
            let name = mount.mount_point.to_string_lossy().into_owned();
            clients.insert(
                &mount.device,
                CephClient { kind: ClientKind::Mount, name, volume: volume.cloned() },
            );
        }
    }
    clients
}
