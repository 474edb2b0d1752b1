//! Gathers the passive signals: what the kernel says about a volume without anyone touching it.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use nix::sys::stat::{major, minor};

use super::inventory::{self, Volume};
use super::rbd::{self, Rbd};
use super::unseen::{self, Unseen};
use crate::host::layout::{Layout, LayoutCache};
use crate::host::mountinfo::Mount;
use crate::host::{Host, files, kernel, kubelet, processes};

#[derive(Default)]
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

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Device {
    pub in_flight: u64,
    /// A survey counts it only while there is I/O in flight.
    pub completed: u64,
    pub ext4_errors: u64,
}

/// What one survey leaves to the next.
#[derive(Default)]
pub struct Kept {
    layout: LayoutCache,
    inventory: Option<Inventory>,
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
    let layout = kept.layout.read(host)?;
    kept.inventory.take_if(|it| !Arc::ptr_eq(&it.layout, &layout));
    let Inventory { layout, volumes, staged_at, unseen } =
        kept.inventory.get_or_insert_with(|| Inventory::of(layout)).clone();
    let Layout { kubelet, hosts, own } = &*layout;
    let mut devices = BTreeMap::new();
    for mount in volumes.iter().flat_map(|volume| &volume.mounts) {
        if !devices.contains_key(&mount.device) {
            devices.extend(
                device(&host.sys, &mount.device).map(|found| (mount.device.clone(), found)),
            );
        }
    }
    let all_mounts = || hosts.mounts.iter().chain(&own.mounts);
    let clients = kernel::clients(&host.sys)?;
    let lacking: BTreeSet<_> =
        volumes.iter().flat_map(|volume| &volume.unmounted_for).cloned().collect();
    Ok(Survey {
        staged_at,
        rbd: rbd::survey(host, &clients.mappings, all_mounts(), &volumes),
        detached: clients.detached(all_mounts()),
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

/// `None` for a filesystem that has no block device, or a device that is gone.
fn device(sys: &Path, number: &str) -> Option<Device> {
    let directory = sys.join("dev/block").join(number);
    let text = |path: PathBuf| files::text(&path).ok().flatten();
    let name = directory.read_link().ok()?;
    let errors = text(sys.join("fs/ext4").join(name.file_name()?).join("errors_count"));
    let inflight = || text(directory.join("inflight"));
    let errors = errors.unwrap_or_default();
    // Most devices are idle, and then what they have completed is of no use.
    let glance = Device::parse("", &inflight()?, &errors)?;
    if glance.in_flight == 0 {
        return Some(glance);
    }
    // In this order, what is in flight cannot have been counted as completed.
    Device::parse(&text(directory.join("stat"))?, &inflight()?, &errors)
}

impl Device {
    /// From the files of these names in sysfs.
    pub fn parse(stat: &str, inflight: &str, errors_count: &str) -> Option<Self> {
        let numbers = |text: &str| -> Option<Vec<u64>> {
            text.split_whitespace().map(|number| number.parse().ok()).collect()
        };
        let stat = numbers(stat)?;
        Some(Self {
            in_flight: numbers(inflight)?.into_iter().fold(0, u64::saturating_add),
            // Reads, writes, discards and flushes.
            completed: [0, 4, 11, 15]
                .iter()
                .filter_map(|field| stat.get(*field).copied())
                .fold(0, u64::wrapping_add),
            ext4_errors: errors_count.trim().parse().unwrap_or(0),
        })
    }
}
