//! Mounts volumes where ceph-csi does, through FUSE because the kernel may have no Ceph client.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use tokio::process::Command;
use tokio::task::spawn_blocking;

use super::loop_device::LoopDevice;
use super::messages::{Publish, Release, Stage};
use crate::ceph::{Login, run};

#[derive(Clone, Copy)]
pub enum Storage {
    Rbd,
    CephFs,
}

impl Storage {
    pub fn of(driver: &str) -> Result<Self> {
        match driver {
            _ if driver.ends_with("rbd.csi.ceph.com") => Ok(Self::Rbd),
            _ if driver.ends_with("cephfs.csi.ceph.com") => Ok(Self::CephFs),
            _ => bail!("{driver} is not a driver of ceph-csi"),
        }
    }

    fn staged(self, staging_path: &str, volume_id: &str) -> PathBuf {
        match self {
            Self::Rbd => Path::new(staging_path).join(volume_id),
            Self::CephFs => staging_path.into(),
        }
    }

    pub async fn stage(self, request: Stage) -> Result<()> {
        let staged = self.staged(&request.staging_path, &request.volume_id);
        if is_mounted(&staged)? {
            return Ok(());
        }
        let attribute = |name| field(&request.attributes, name);
        let login = Login::new(
            attribute("clusterID")?,
            field(&request.secrets, "userID")?,
            field(&request.secrets, "userKey")?,
        )?;
        fs::create_dir_all(&staged)?;
        match self {
            Self::Rbd => {
                let (pool, image) = (attribute("pool")?, attribute("imageName")?);
                let mapping = mapping(&request.volume_id);
                if !is_mounted(&mapping)? {
                    fs::create_dir_all(&mapping)?;
                    let mut fuse = login.command("rbd-fuse");
                    run(fuse.args(["-p", pool, "-r", image]).arg(&mapping)).await?;
                }
                let image = mapping.join(image);
                let device = spawn_blocking(move || LoopDevice::attach(&image)).await?;
                let device = device.context("cannot attach a loop device")?;
                let mut mount = Command::new("mount");
                run(mount.args(["-t", "ext4"]).arg(&device.path).arg(&staged)).await
            }
            Self::CephFs => {
                let mut fuse = login.command("ceph-fuse");
                run(fuse.arg(&staged).args(["-r", attribute("rootPath")?])).await
            }
        }
    }

    pub async fn publish(self, request: Publish) -> Result<()> {
        let target = Path::new(&request.target_path);
        if is_mounted(target)? {
            return Ok(());
        }
        fs::create_dir_all(target)?;
        let options = if request.readonly { "bind,ro" } else { "bind" };
        let staged = self.staged(&request.staging_path, &request.volume_id);
        let mut mount = Command::new("mount");
        run(mount.args(["-o", options]).arg(staged).arg(target)).await
    }

    pub async fn unstage(self, request: Release) -> Result<()> {
        let staged = self.staged(&request.path, &request.volume_id);
        release(&staged).await?;
        match self {
            Self::Rbd => unmount(&mapping(&request.volume_id)).await,
            Self::CephFs => Ok(()),
        }
    }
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

/// Unmounts a folder and removes it, without a stat: a blocklisted rbd-fuse never answers one.
async fn unmount(path: &Path) -> Result<()> {
    if is_mounted(path)? {
        let path = path.to_owned();
        spawn_blocking(move || nix::mount::umount(&path)).await??;
    }
    match fs::remove_dir(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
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
