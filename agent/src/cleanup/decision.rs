//! What an order asks of this node as it is now. No I/O, and no clock.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use picket_api::node_health::{CephClient, CleanupOrder, ClientKind, PodVolume};
use serde::{Deserialize, Serialize};

use crate::clients::Sighting;
use crate::host::kubelet::{CSI_PLUGINS, DEVICES, Role};
use crate::host::mountinfo::Mount;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Duty<'a> {
    Nothing,
    Refuse,
    CarryOut(&'a CleanupOrder),
}

/// An order for another boot is about clients that the reboot has ended.
pub fn duty<'a>(order: Option<&'a CleanupOrder>, boot_id: &str, is_privileged: bool) -> Duty<'a> {
    match order.filter(|order| order.boot_id == boot_id) {
        None => Duty::Nothing,
        Some(_) if !is_privileged => Duty::Refuse,
        Some(order) => Duty::CarryOut(order),
    }
}

/// One entry of an order to unmount.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Task {
    Client {
        client: CephClient,
        /// The order's directories, which tie a raw block mapping to a fenced volume.
        pod_volumes: Vec<PodVolume>,
    },
    /// For `healVolumes`. No fence keeps a sound mount from taking its place meanwhile.
    DeadMount(CephClient),
    Directory(PodVolume),
}

impl Task {
    pub fn all_of(order: &CleanupOrder) -> impl Iterator<Item = Self> {
        let of_client = |client: &CephClient| match order.failover.as_str() {
            "" => Self::DeadMount(client.clone()),
            _ => Self::Client { client: client.clone(), pod_volumes: order.pod_volumes.clone() },
        };
        let directories = order.pod_volumes.iter().cloned().map(Self::Directory);
        order.clients.iter().map(of_client).chain(directories)
    }

    pub fn subject(&self) -> String {
        match self {
            Self::Client { client, .. } | Self::DeadMount(client) => client.name.clone(),
            Self::Directory(PodVolume { pod_uid, persistent_volume }) => {
                format!("volume {persistent_volume} of pod {pod_uid}")
            }
        }
    }
}

/// The node, just before a task.
pub struct Scene {
    pub sighting: Sighting,
    /// Those in the host's mount namespace, oldest first.
    pub host_mounts: Vec<Mount>,
    /// The pods' volumes whose target path still exists. The kubelet removes it when it gives one up.
    pub published: BTreeSet<PodVolume>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Unmount {
        mount: Mount,
        force: bool,
    },
    Unmap {
        id: String,
        force: bool,
    },
    /// These two are below the kubelet's `pods`. A folder has to be empty.
    RemoveFile(PathBuf),
    RemoveFolder(PathBuf),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error(
        "it still runs, and may serve a cluster that is not fenced; end it, or let rejoin.cleanup reboot the node"
    )]
    Process,
    #[error("end the process that holds it, or let rejoin.cleanup reboot the node")]
    HeldOpen,
    #[error(
        "it is not in the host's mount namespace; unmount it, or let rejoin.cleanup reboot the node"
    )]
    OtherNamespace,
    #[error("another filesystem is mounted at {}; unmount that", .0.display())]
    OtherMount(PathBuf),
    #[error(
        "the kubelet is not done with it; check that the pod has ended and ceph-csi's node plugin runs"
    )]
    KubeletNotDone,
}

/// No step, for what is no longer there as the order describes it.
pub fn steps(task: &Task, scene: &Scene) -> Result<Vec<Step>, Obstacle> {
    let census = scene.sighting.census();
    match task {
        Task::Client { client, pod_volumes } if census.clients.contains(client) => {
            match client.kind {
                ClientKind::Mount => unmount_filesystem(client, scene),
                ClientKind::Mapping => unmap(client, pod_volumes, scene),
                ClientKind::DetachedMount => Err(Obstacle::HeldOpen),
                ClientKind::Process => Err(Obstacle::Process),
            }
        }
        Task::DeadMount(client) if census.clients.contains(client) => {
            unmount_filesystem(client, scene)
        }
        Task::Directory(volume) if census.pod_volumes.contains(volume) => forget(volume, scene),
        Task::Client { .. } | Task::DeadMount(_) | Task::Directory(_) => Ok(Vec::new()),
    }
}

/// A client with no volume may be of a cluster that is not fenced, where force would lose writes.
fn unmount_filesystem(client: &CephClient, scene: &Scene) -> Result<Vec<Step>, Obstacle> {
    let filesystems = scene.sighting.filesystems();
    let is_its = |mount: &Mount| filesystems.get(mount.device.as_str()) == Some(client);
    let steps = unmount(&scene.host_mounts, is_its, client.volume.is_some())?;
    if steps.is_empty() { Err(Obstacle::OtherNamespace) } else { Ok(steps) }
}

fn unmap(client: &CephClient, listed: &[PodVolume], scene: &Scene) -> Result<Vec<Step>, Obstacle> {
    let mut mappings = scene.sighting.kernel.mappings.iter();
    let Some(mapping) = mappings.find(|it| it.name == client.name) else { return Ok(Vec::new()) };
    // A mount of the device's node that stayed would lead to the next image that gets its number.
    let node = PathBuf::from(format!("/rbd{}", mapping.id));
    let is_node = |mount: &Mount| mount.fs_type == "devtmpfs" && mount.root == node;
    let is_listed = |mount: &Mount| {
        listed.iter().any(|volume| mount.mount_point.ends_with(device_target(volume)))
    };
    let force = client.volume.is_some()
        || scene.host_mounts.iter().any(|mount| is_node(mount) && is_listed(mount));
    let is_its = |mount: &Mount| mount.device == mapping.device;
    let filesystem = unmount(&scene.host_mounts, is_its, force)?;
    let nodes = unmount(&scene.host_mounts, is_node, force)?;
    // The nodes come last, so that a device that refuses to go keeps them.
    let unmap = Step::Unmap { id: mapping.id.clone(), force };
    Ok(filesystem.into_iter().chain([unmap]).chain(nodes).collect())
}

/// Where a raw block volume is published, from the kubelet's directory.
pub fn device_target(volume: &PodVolume) -> PathBuf {
    [CSI_PLUGINS, DEVICES, "publish", &volume.persistent_volume, &volume.pod_uid].iter().collect()
}

/// Newest first. Unmounting goes by path, and so must not meet another filesystem there.
fn unmount(
    mounts: &[Mount],
    is_chosen: impl Fn(&Mount) -> bool,
    force: bool,
) -> Result<Vec<Step>, Obstacle> {
    let (chosen, others): (Vec<_>, Vec<_>) =
        mounts.iter().enumerate().partition(|(_, mount)| is_chosen(mount));
    let step = |(age, mount): (usize, &Mount)| {
        let ours = &mount.mount_point;
        let in_the_way = others.iter().find(|(other_age, other)| {
            let theirs = &other.mount_point;
            (theirs != ours && theirs.starts_with(ours))
                || (*other_age > age && ours.starts_with(theirs))
        });
        match in_the_way {
            Some((_, other)) => Err(Obstacle::OtherMount(other.mount_point.clone())),
            None => Ok(Step::Unmount { mount: mount.clone(), force }),
        }
    };
    chosen.into_iter().rev().map(step).collect()
}

/// A kubelet that loses a `vol_data.json` too soon can never unpublish that volume, and takes it
/// for staged when its next pod comes.
fn forget(volume: &PodVolume, scene: &Scene) -> Result<Vec<Step>, Obstacle> {
    if scene.published.contains(volume) {
        return Err(Obstacle::KubeletNotDone);
    }
    let (pod, name) = (Path::new(&volume.pod_uid), &volume.persistent_volume);
    let roles = scene.sighting.layout.kubelet.directories.iter().map(|directory| &directory.role);
    let its =
        roles.filter(|role| role.pod_uid() == Some(&volume.pod_uid) && role.volume() == Some(name));
    let steps = its.flat_map(|role| match role {
        Role::Block { .. } => {
            vec![Step::RemoveFile(pod.join("volumeDevices/kubernetes.io~csi").join(name))]
        }
        _ => {
            let folder = pod.join("volumes/kubernetes.io~csi").join(name);
            vec![Step::RemoveFile(folder.join("vol_data.json")), Step::RemoveFolder(folder)]
        }
    });
    Ok(steps.collect())
}
