//! The kubelet's directories for Ceph volumes, read from the `vol_data.json` beside each mount.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use picket_api::ceph_csi::DriverKind;
use picket_api::node_health::{PodVolume, VolumeId};
use serde::Deserialize;

use super::files;

#[derive(Default)]
pub struct KubeletVolumes {
    /// Where each is staged and published. Its mounts lie below these.
    pub directories: BTreeMap<PathBuf, VolumeId>,
    pub of_pods: BTreeSet<PodVolume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolData {
    driver_name: String,
    volume_handle: String,
}

pub fn volumes(kubelet: &Path) -> anyhow::Result<KubeletVolumes> {
    let pods = kubelet.join("pods");
    ensure!(pods.is_dir(), "{} is not a directory; check --kubelet-dir", pods.display());
    let csi = kubelet.join("plugins/kubernetes.io/csi");
    let mut volumes = KubeletVolumes::default();
    for (_, driver) in files::entries(&csi)? {
        for (_, staged) in files::entries(&driver)? {
            volumes.note(staged)?;
        }
    }
    for (pod_uid, pod) in files::entries(&pods)? {
        let published = files::entries(&pod.join("volumes/kubernetes.io~csi"))?;
        let raw_block = files::entries(&pod.join("volumeDevices/kubernetes.io~csi"))?
            .into_iter()
            .map(|(name, _)| {
                let data = csi.join("volumeDevices").join(&name).join("data");
                (name, data)
            });
        for (persistent_volume, directory) in published.into_iter().chain(raw_block) {
            if volumes.note(directory)? {
                volumes.of_pods.insert(PodVolume { pod_uid: pod_uid.clone(), persistent_volume });
            }
        }
    }
    Ok(volumes)
}

impl KubeletVolumes {
    /// Returns whether the directory may be Ceph's, as one with a missing or cut-off file may.
    fn note(&mut self, directory: PathBuf) -> anyhow::Result<bool> {
        let text = files::text(&directory.join("vol_data.json"))?;
        let Some(data) = text.and_then(|text| serde_json::from_str::<VolData>(&text).ok()) else {
            return Ok(true);
        };
        let is_ceph = DriverKind::of(&data.driver_name).is_some();
        if is_ceph {
            self.directories.insert(
                directory,
                VolumeId { driver: data.driver_name, handle: data.volume_handle },
            );
        }
        Ok(is_ceph)
    }

    pub fn at(&self, mount_point: &Path) -> Option<&VolumeId> {
        mount_point.ancestors().find_map(|directory| self.directories.get(directory))
    }
}
