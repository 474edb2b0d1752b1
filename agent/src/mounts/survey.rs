//! Gathers the passive signals: what the kernel says about a volume without anyone touching it.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use nix::sys::stat::{major, minor};

use super::device::{Device, OpenDevices};
use super::inventory::{self, Volume};
use super::rbd::{self, Rbd};
use super::unseen::{self, Unseen};
use crate::host::layout::{Layout, LayoutCache};
use crate::host::mountinfo::Mount;
use crate::host::{Host, kernel, kubelet, processes};

#[derive(Default, PartialEq)]
pub struct Survey {
    /// The very same as in the last survey, if nothing has been mounted, unmounted or remounted.
    pub volumes: Arc<[Volume]>,
    /// The block devices under them, by `major:minor`.
    pub devices: BTreeMap<String, Device>,
    /// When each staging directory was made, where its filesystem records that.
    pub staged_at: Arc<BTreeMap<PathBuf, SystemTime>>,
    pub rbd: Rbd,
    /// Kernel CephFS filesystems that are open but mounted nowhere.
    pub detached: usize,
    pub malformed_lines: usize,
    /// The kubelet's folders that could not be listed, and why.
    pub unlisted: Vec<(PathBuf, String)>,
    pub kubelet_root: PathBuf,
    pub unseen: BTreeSet<Unseen>,
    /// Of the pods that lack a mount, those that have a process.
    pub running_pods: BTreeSet<String>,
}

/// What one survey leaves to the next.
#[derive(Default)]
pub struct Kept {
    layout: LayoutCache,
    inventory: Option<Inventory>,
    devices: OpenDevices,
}

/// What follows from a layout.
#[derive(Clone)]
struct Inventory {
    layout: Arc<Layout>,
    volumes: Arc<[Volume]>,
    staged_at: Arc<BTreeMap<PathBuf, SystemTime>>,
    unseen: BTreeSet<Unseen>,
}

impl Inventory {
    fn of(layout: Arc<Layout>) -> Self {
        let mut volumes = inventory::volumes(&layout.kubelet, &layout.own.mounts);
        let unseen = unseen::among(&layout, &volumes);
        for volume in volumes.iter_mut().filter(|volume| volume.is_block) {
            volume.mounts.retain_mut(name_by_device_node);
        }
        let staged_at = (layout.kubelet.directories.iter())
            .filter(|directory| matches!(directory.role, kubelet::Role::Staged { .. }))
            .filter_map(|directory| {
                let made = directory.path.symlink_metadata().ok()?.created().ok()?;
                Some((directory.path.clone(), made))
            });
        Self { staged_at: Arc::new(staged_at.collect()), volumes: volumes.into(), unseen, layout }
    }
}

pub fn take(host: &Host, kept: &mut Kept) -> anyhow::Result<Survey> {
    let layout = kept.layout.read_with_states(host)?;
    if kept.inventory.take_if(|it| !Arc::ptr_eq(&it.layout, &layout)).is_some() {
        kept.devices = OpenDevices::default();
    }
    let Inventory { layout, volumes, staged_at, unseen } =
        kept.inventory.get_or_insert_with(|| Inventory::of(layout)).clone();
    let Layout { kubelet, hosts, own } = &*layout;
    let numbers = volumes.iter().flat_map(|volume| &volume.mounts).map(|it| it.device.as_str());
    let devices = kept.devices.read(&host.sys, numbers);
    let clients = kernel::clients(&host.sys)?;
    let lacking: BTreeSet<_> =
        volumes.iter().flat_map(|volume| &volume.unmounted_for).cloned().collect();
    Ok(Survey {
        staged_at,
        rbd: rbd::survey(host, &clients.mappings, layout.mounts(), &volumes),
        detached: clients.detached(layout.mounts()),
        malformed_lines: hosts.malformed.max(own.malformed),
        running_pods: processes::running_pods(&host.proc, &lacking)?,
        unlisted: kubelet.unlisted.clone(),
        kubelet_root: kubelet.root.clone(),
        unseen,
        devices,
        volumes,
    })
}

/// A raw block volume's mount is of `/dev`, so its device is the one that the node stands for.
fn name_by_device_node(mount: &mut Mount) -> bool {
    // Device nodes live on local filesystems. Any other could hang this call.
    let is_local =
        ["devtmpfs", "tmpfs", "ext4", "xfs", "btrfs", "overlay"].contains(&mount.fs_type.as_str());
    let node = is_local.then(|| mount.mount_point.symlink_metadata().ok()).flatten();
    let Some(node) = node.filter(|node| node.file_type().is_block_device()) else { return false };
    mount.device = format!("{}:{}", major(node.rdev()), minor(node.rdev()));
    true
}
