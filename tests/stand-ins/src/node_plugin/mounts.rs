//! Mounts volumes where ceph-csi does, through FUSE because the kernel may have no Ceph client.

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn, spawn_blocking};

use super::fuse_daemon;
use super::loop_device::LoopDevice;
use super::messages::{Publish, Release, Stage, VolumeCapability};
use super::requests::Requests;
use crate::ceph::{Login, run};

/// A driver that has nothing to do with Ceph. Its volumes are in memory.
const OTHER_DRIVER: &str = "disk.lab.picket.dev";

/// The devices of staged raw block volumes, which no filesystem keeps in being.
static RAW_DEVICES: Mutex<BTreeMap<String, LoopDevice>> = Mutex::const_new(BTreeMap::new());

/// The login and the pool of each mapping, as a request to unstage has neither.
static MAPPED: Mutex<BTreeMap<String, Arc<(Login, String)>>> = Mutex::const_new(BTreeMap::new());

#[derive(Clone, Copy)]
pub enum Storage {
    Rbd,
    CephFs,
    Other,
}

impl Storage {
    pub fn of(driver: &str) -> Result<Self> {
        match driver {
            _ if driver.ends_with("rbd.csi.ceph.com") => Ok(Self::Rbd),
            _ if driver.ends_with("cephfs.csi.ceph.com") => Ok(Self::CephFs),
            OTHER_DRIVER => Ok(Self::Other),
            _ => bail!("{driver} is neither a driver of ceph-csi nor {OTHER_DRIVER}"),
        }
    }

    fn staged(self, staging_path: &str, volume_id: &str) -> PathBuf {
        match self {
            Self::Rbd => Path::new(staging_path).join(volume_id),
            Self::CephFs | Self::Other => staging_path.into(),
        }
    }

    pub async fn stage(self, request: Stage) -> Result<()> {
        let staged = self.staged(&request.staging_path, &request.volume_id);
        if is_mounted(&staged)? {
            return Ok(());
        }
        let is_raw = is_raw(request.capability.as_ref());
        make_mount_point(&staged, is_raw)?;
        let mut mount = Command::new("mount");
        match self {
            Self::Rbd if is_raw => {
                let device = map(&request).await?;
                run(mount.arg("--bind").arg(&device.path).arg(&staged)).await?;
                RAW_DEVICES.lock().await.insert(request.volume_id, device);
                Ok(())
            }
            Self::Rbd => {
                let device = map(&request).await?;
                run(mount.args(["-t", "ext4"]).arg(&device.path).arg(&staged)).await
            }
            Self::CephFs => {
                let (login, root) = (log_in(&request)?, field(&request.attributes, "rootPath")?);
                run(login.command("ceph-fuse").arg(&staged).args(["-r", root])).await
            }
            Self::Other => run(mount.args(["-t", "tmpfs", "other"]).arg(&staged)).await,
        }
    }

    pub async fn publish(self, request: Publish) -> Result<()> {
        let target = Path::new(&request.target_path);
        if is_mounted(target)? {
            return Ok(());
        }
        make_mount_point(target, is_raw(request.capability.as_ref()))?;
        let options = if request.readonly { "bind,ro" } else { "bind" };
        let staged = self.staged(&request.staging_path, &request.volume_id);
        let mut mount = Command::new("mount");
        run(mount.args(["-o", options]).arg(staged).arg(target)).await
    }

    pub async fn unstage(self, request: Release) -> Result<()> {
        let staged = self.staged(&request.path, &request.volume_id);
        match self {
            Self::Rbd => unmap(&staged, &request.volume_id).await,
            Self::CephFs | Self::Other => release(&staged).await,
        }
    }
}

fn log_in(request: &Stage) -> Result<Login> {
    Login::new(
        field(&request.attributes, "clusterID")?,
        field(&request.secrets, "userID")?,
        field(&request.secrets, "userKey")?,
    )
}

async fn map(request: &Stage) -> Result<LoopDevice> {
    let attribute = |name| field(&request.attributes, name);
    let (pool, image) = (attribute("pool")?, attribute("imageName")?);
    let mapping = mapping(&request.volume_id);
    if !is_mounted(&mapping)? {
        fs::create_dir_all(&mapping)?;
        let login = log_in(request)?;
        // Ceph 20's rbd-fuse crashes on `-p`, which its default pool does not need.
        let in_pool = if pool == "rbd" { vec![] } else { vec!["-p", pool] };
        run(login.command("rbd-fuse").args(in_pool).args(["-r", image]).arg(&mapping)).await?;
        MAPPED.lock().await.insert(request.volume_id.clone(), Arc::new((login, pool.to_owned())));
    }
    let image = mapping.join(image);
    let attached = spawn_blocking(move || LoopDevice::attach(&image)).await?;
    let device = attached.context("cannot attach a loop device")?;
    let (requests, login, pool) = (Requests::of(&device.path)?, log_in(request)?, pool.to_owned());
    spawn(async move { fuse_daemon::end_once_stuck(&mapping, requests, &login, &pool).await });
    Ok(device)
}

async fn unmap(staged: &Path, volume_id: &str) -> Result<()> {
    let mapping = mapping(volume_id);
    let mapped = MAPPED.lock().await.get(volume_id).cloned();
    // A task of its own, as the kubelet gives up a request that hangs.
    let rescue = mapped.map(|mapped| {
        let mapping = mapping.clone();
        spawn(
            async move { fuse_daemon::end_once_blocklisted(&mapping, &mapped.0, &mapped.1).await },
        )
    });
    let unmounted = async {
        release(staged).await?;
        let device = RAW_DEVICES.lock().await.remove(volume_id);
        spawn_blocking(|| drop(device)).await?;
        unmount(&mapping).await
    }
    .await;
    rescue.inspect(JoinHandle::abort);
    unmounted?;
    fuse_daemon::end(&mapping).await;
    MAPPED.lock().await.remove(volume_id);
    Ok(())
}

fn is_raw(capability: Option<&VolumeCapability>) -> bool {
    capability.is_some_and(|capability| capability.block.is_some())
}

/// A device's node is mounted on a file.
fn make_mount_point(path: &Path, is_raw: bool) -> io::Result<()> {
    if is_raw { fs::write(path, "") } else { fs::create_dir_all(path) }
}

pub async fn unpublish(request: Release) -> Result<()> {
    release(Path::new(&request.path)).await
}

/// Unmounts a volume, if it seems to be there.
async fn release(path: &Path) -> Result<()> {
    // A blocklisted ceph-fuse mount can claim not to exist. ceph-csi believes it, and so do we.
    let probe = path.to_owned();
    let stat = spawn_blocking(|| fs::metadata(probe)).await?;
    if stat.is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(());
    }
    unmount(path).await
}

/// Unmounts a path and removes it, without a stat: a blocklisted rbd-fuse never answers one.
async fn unmount(path: &Path) -> Result<()> {
    if is_mounted(path)? {
        let path = path.to_owned();
        spawn_blocking(move || nix::mount::umount(&path)).await??;
    }
    match fs::remove_dir(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::NotADirectory => Ok(fs::remove_file(path)?),
        removed => Ok(removed?),
    }
}

/// Where rbd-fuse shows a volume's image as a file.
fn mapping(volume_id: &str) -> PathBuf {
    Path::new("/run/rbd-fuse").join(volume_id)
}

fn is_mounted(path: &Path) -> io::Result<bool> {
    let mounts = fs::read_to_string("/proc/self/mountinfo")?;
    let mut mount_points = mounts.lines().filter_map(|line| line.split(' ').nth(4));
    Ok(mount_points.any(|point| Path::new(point) == path))
}

fn field<'a>(fields: &'a HashMap<String, String>, name: &str) -> Result<&'a str> {
    let value = fields.get(name).map(String::as_str);
    value.with_context(|| format!("missing required field {name}"))
}
