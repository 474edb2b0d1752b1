//! Joins the kubelet's directories and the mount table into volumes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use picket_api::node_health::VolumeId;

use crate::host::kubelet::{BadData, CSI_PLUGINS, DEVICES, Kubelet, Role, VolumeDirectory};
use crate::host::mountinfo::Mount;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Volume {
    /// Of its PersistentVolume.
    pub name: Option<String>,
    pub id: Option<VolumeId>,
    pub pods: BTreeSet<String>,
    /// Staged ones come first: a probe that hangs there holds up no pod's unmount.
    pub mounts: Vec<Mount>,
    /// Whether its mounts are of a device node.
    pub is_block: bool,
    /// The pods that have a directory for it, but no mount.
    pub unmounted_for: BTreeSet<String>,
    pub bad_data: Option<(PathBuf, BadData)>,
}

/// The mounts that can be reached, by the directory that they are in.
struct Index<'a> {
    at: BTreeMap<&'a Path, &'a Mount>,
}

impl<'a> Index<'a> {
    fn new(root: &Path, mounts: &'a [Mount]) -> Self {
        // Of two mounts at one place, the later hides the earlier.
        let ours = mounts.iter().filter(|mount| mount.mount_point.starts_with(root));
        Self { at: ours.map(|mount| (mount.mount_point.as_path(), mount)).collect() }
    }

    /// At `directory`, and down to `depth` levels below it.
    fn under(&self, directory: &Path, depth: usize) -> Vec<Mount> {
        let deepest = directory.components().count() + depth;
        let below = self.at.range(directory..).take_while(|(path, _)| path.starts_with(directory));
        below
            .filter(|(path, _)| path.components().count() <= deepest)
            .map(|(_, mount)| (*mount).clone())
            .collect()
    }

    /// The directory's own mounts, and those of its subpaths.
    fn of(&self, root: &Path, directory: &VolumeDirectory) -> (Vec<Mount>, Vec<Mount>) {
        let devices = root.join(CSI_PLUGINS).join(DEVICES);
        match &directory.role {
            // RBD mounts one level deeper than other drivers.
            Role::Staged { .. } => (self.under(&directory.path.join("globalmount"), 1), Vec::new()),
            Role::Published { .. } => {
                let (pod, name) = (
                    directory.path.ancestors().nth(3).unwrap_or(root),
                    directory.path.file_name().unwrap_or_default(),
                );
                (
                    self.under(&directory.path.join("mount"), 0),
                    self.under(&pod.join("volume-subpaths").join(name), 2),
                )
            }
            Role::Block { pod_uid: None, volume } => (
                self.under(&devices.join("staging").join(volume), 1),
                self.under(&devices.join("publish").join(volume), 1),
            ),
            Role::Block { pod_uid: Some(pod_uid), volume } => {
                (self.under(&devices.join("publish").join(volume).join(pod_uid), 0), Vec::new())
            }
        }
    }
}

pub fn volumes(kubelet: &Kubelet, mounts: &[Mount]) -> Vec<Volume> {
    let index = Index::new(&kubelet.root, mounts);
    let mut volumes = Vec::<Volume>::new();
    let mut by_id = HashMap::<(&str, &str), usize>::new();
    // Those that cannot say which volume they are come last, and are matched by name or filesystem.
    let (known, unknown): (Vec<_>, Vec<_>) =
        kubelet.directories.iter().partition(|directory| directory.id.is_ok());
    for directory in known.into_iter().chain(unknown) {
        let (own, others) = index.of(&kubelet.root, directory);
        let (name, pod_uid) = (directory.role.volume(), directory.role.pod_uid());
        let is_idle = own.is_empty() && others.is_empty() && pod_uid.is_none();
        if is_idle && !matches!(directory.id, Err(BadData::Unreadable(_))) {
            continue;
        }
        let slot = match &directory.id {
            Ok(id) => *by_id.entry((&id.driver, &id.handle)).or_insert(volumes.len()),
            Err(_) => volumes
                .iter()
                .position(|volume| is_same(volume, name, &own))
                .unwrap_or(volumes.len()),
        };
        volumes.resize_with(volumes.len().max(slot + 1), Volume::default);
        let volume = &mut volumes[slot];
        volume.name = volume.name.take().or(name.map(str::to_owned));
        volume.is_block |= matches!(directory.role, Role::Block { .. });
        volume.pods.extend(pod_uid.map(str::to_owned));
        volume.unmounted_for.extend(pod_uid.filter(|_| own.is_empty()).map(str::to_owned));
        volume.mounts.extend(own.into_iter().chain(others));
        match &directory.id {
            Ok(id) => volume.id = Some(id.clone()),
            Err(bad) => volume.bad_data = Some((directory.path.join("vol_data.json"), bad.clone())),
        }
    }
    volumes
}

fn is_same(volume: &Volume, name: Option<&str>, mounts: &[Mount]) -> bool {
    match (volume.name.as_deref(), name) {
        (Some(theirs), Some(ours)) => theirs == ours,
        _ => volume.mounts.iter().any(|theirs| {
            mounts.iter().any(|ours| (&ours.device, &ours.root) == (&theirs.device, &theirs.root))
        }),
    }
}
