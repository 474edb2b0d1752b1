//! Finds the CSI volumes that a mount table has, and that the agent cannot check.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use picket_api::checks::Area;

use super::inventory::Volume;
use crate::finding::{Finding, Reason};
use crate::host::kubelet::CSI_PLUGINS;
use crate::host::layout::Layout;

/// A mount of a CSI volume, split where the kubelet's directory ends.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unseen {
    root: PathBuf,
    below: PathBuf,
}

fn split(mount_point: &Path) -> Option<Unseen> {
    let up = |levels| mount_point.ancestors().nth(levels);
    let is_named = |levels, name| up(levels).is_some_and(|it| it.ends_with(name));
    let root = if is_named(0, "mount")
        && is_named(2, "volumes/kubernetes.io~csi")
        && is_named(5, "pods")
    {
        up(6)?
    } else {
        let is_staged = is_named(0, "globalmount") || is_named(1, "globalmount");
        let is_device = is_named(2, "volumeDevices/publish");
        let plugins = mount_point.ancestors().find(|it| it.ends_with(CSI_PLUGINS));
        plugins.filter(|_| is_staged || is_device)?.ancestors().nth(3)?
    };
    Some(Unseen { root: root.into(), below: mount_point.strip_prefix(root).ok()?.into() })
}

/// One directory can be mounted at several places, so only what is below it is compared.
pub fn among(layout: &Layout, volumes: &[Volume]) -> BTreeSet<Unseen> {
    let mounts = volumes.iter().flat_map(|volume| &volume.mounts);
    let seen = mounts.filter_map(|it| it.mount_point.strip_prefix(&layout.kubelet.root).ok());
    let seen: BTreeSet<_> = seen.collect();
    let all = layout.hosts.mounts.iter().chain(&layout.own.mounts);
    all.filter_map(|it| split(&it.mount_point)).filter(|it| !seen.contains(&*it.below)).collect()
}

impl Unseen {
    /// `root` is the kubelet's directory that the agent was given.
    pub fn finding(&self, root: &Path) -> Finding {
        let (theirs, ours) = (self.root.display(), root.display());
        let message = if self.root == root {
            format!(
                "the node has CSI volumes under {ours} that the agent does not see there, and so does not check; that directory (--kubelet-dir, or the Helm value agent.kubeletDir) has to be readable, and on a shared mount that is passed on with mountPropagation HostToContainer"
            )
        } else {
            format!(
                "the node has CSI volumes under {theirs}, which are not checked, as the agent looks under {ours}; set --kubelet-dir, or the Helm value agent.kubeletDir, to {theirs}"
            )
        };
        Finding::new(Area::Mounts, Reason::VolumesNotSeen, theirs, message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_csi_mount_names_its_kubelets_directory() {
        let root = |below: &str| split(&Path::new("/data/k0s").join(below)).map(|it| it.root);
        for below in [
            "pods/uid/volumes/kubernetes.io~csi/pv/mount",
            "plugins/kubernetes.io/csi/driver/hash/globalmount",
            "plugins/kubernetes.io/csi/driver/hash/globalmount/handle",
            "plugins/kubernetes.io/csi/volumeDevices/publish/pv/uid",
        ] {
            assert_eq!(root(below), Some("/data/k0s".into()), "{below}");
        }
        for below in [
            "pods/uid/volumes/kubernetes.io~secret/a/mount",
            "plugins/kubernetes.io/csi",
            "globalmount",
        ] {
            assert_eq!(root(below), None, "{below}");
        }
    }
}
