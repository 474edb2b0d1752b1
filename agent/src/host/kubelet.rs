//! The kubelet's directories for CSI volumes, and the `vol_data.json` beside each mount.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use picket_api::node_health::VolumeId;
use serde::Deserialize;

use super::files;

pub const CSI_PLUGINS: &str = "plugins/kubernetes.io/csi";
/// Below `CSI_PLUGINS`, for raw block volumes.
pub const DEVICES: &str = "volumeDevices";

pub struct Kubelet {
    /// With no symbolic link in it, as mountinfo spells it.
    pub root: PathBuf,
    pub directories: Vec<VolumeDirectory>,
    /// The folders that could not be listed, and why. Each may hide volumes.
    pub unlisted: Vec<(PathBuf, String)>,
}

pub struct VolumeDirectory {
    pub role: Role,
    /// Where its `vol_data.json` is.
    pub path: PathBuf,
    pub id: Result<VolumeId, BadData>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// Only the layout of old kubelets names the volume.
    Staged {
        volume: Option<String>,
    },
    Published {
        pod_uid: String,
        volume: String,
    },
    /// With no pod, it is only staged.
    Block {
        pod_uid: Option<String>,
        volume: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadData {
    #[error("is missing")]
    Missing,
    #[error("cannot be read ({0})")]
    Unreadable(String),
}

pub fn parse_vol_data(text: &str) -> Result<VolumeId, BadData> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct VolData {
        driver_name: String,
        volume_handle: String,
    }
    let data: VolData =
        serde_json::from_str(text).map_err(|error| BadData::Unreadable(error.to_string()))?;
    // Volumes are told apart by these two.
    if data.driver_name.is_empty() || data.volume_handle.is_empty() {
        return Err(BadData::Unreadable("its driver or its handle is empty".to_owned()));
    }
    Ok(VolumeId { driver: data.driver_name, handle: data.volume_handle })
}

pub(crate) fn read(root: &Path) -> anyhow::Result<Kubelet> {
    let hint = || {
        format!(
            "{} is not a kubelet's directory that can be read; check --kubelet-dir, and run as root",
            root.display()
        )
    };
    let root = root.canonicalize().with_context(hint)?;
    ensure!(
        root.join("pods")
            .metadata()
            .context("it has no folder `pods`")
            .with_context(hint)?
            .is_dir(),
        hint()
    );
    let block_data = |volume: &str| root.join(CSI_PLUGINS).join(DEVICES).join(volume).join("data");
    let (mut found, mut unlisted) = (Vec::new(), Vec::new());
    let mut list = |folder: PathBuf| {
        files::entries(&folder).unwrap_or_else(|error| {
            unlisted.push((folder, error.root_cause().to_string()));
            Vec::new()
        })
    };
    for (driver, directory) in files::entries(&root.join(CSI_PLUGINS))? {
        for (name, path) in list(directory) {
            match driver.as_str() {
                DEVICES if ["staging", "publish"].contains(&name.as_str()) => {}
                DEVICES => {
                    found.push((Role::Block { pod_uid: None, volume: name }, path.join("data")))
                }
                _ => found.push((Role::Staged { volume: (driver == "pv").then_some(name) }, path)),
            }
        }
    }
    for (pod_uid, pod) in files::entries(&root.join("pods"))? {
        for (volume, path) in list(pod.join("volumes/kubernetes.io~csi")) {
            found.push((Role::Published { pod_uid: pod_uid.clone(), volume }, path));
        }
        for (volume, _) in list(pod.join("volumeDevices/kubernetes.io~csi")) {
            let path = block_data(&volume);
            found.push((Role::Block { pod_uid: Some(pod_uid.clone()), volume }, path));
        }
    }
    let directories = found
        .into_iter()
        .map(|(role, path)| VolumeDirectory { id: id_in(&path), role, path })
        .collect();
    Ok(Kubelet { root, directories, unlisted })
}

fn id_in(directory: &Path) -> Result<VolumeId, BadData> {
    let text = files::text(&directory.join("vol_data.json"))
        .map_err(|error| BadData::Unreadable(error.root_cause().to_string()))?;
    parse_vol_data(&text.ok_or(BadData::Missing)?)
}

impl Role {
    /// The name of the PersistentVolume, or of an inline volume in its pod.
    pub fn volume(&self) -> Option<&str> {
        match self {
            Self::Staged { volume } => volume.as_deref(),
            Self::Published { volume, .. } | Self::Block { volume, .. } => Some(volume),
        }
    }

    pub fn pod_uid(&self) -> Option<&str> {
        match self {
            Self::Staged { .. } => None,
            Self::Published { pod_uid, .. } => Some(pod_uid),
            Self::Block { pod_uid, .. } => pod_uid.as_deref(),
        }
    }
}
