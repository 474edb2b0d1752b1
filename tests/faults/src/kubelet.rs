//! Lays volumes and pods out as the kubelet does.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount, umount};
use picket_lab::{wait_for, wait_until};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::DEADLINE;
use crate::sandbox::ROOT;

pub const DIRECTORY: &str = "/run/kubelet";
pub const DRIVER: &str = "disk.csi.example.com";
pub const NAMESPACE: &str = "shop";

#[derive(Clone)]
pub struct Pod {
    pub uid: String,
}

impl Pod {
    pub fn new(name: &str) -> Result<Self> {
        let uid = fs::read_to_string("/proc/sys/kernel/random/uuid")?.trim().to_owned();
        fs::create_dir_all(format!("/var/log/pods/{NAMESPACE}_{name}_{uid}"))?;
        let pod = Self { uid };
        fs::create_dir_all(pod.directory())?;
        Ok(pod)
    }

    fn directory(&self) -> PathBuf {
        Path::new(DIRECTORY).join("pods").join(&self.uid)
    }

    /// Starts a process whose own mount namespace has the pod's hosts file, as a container's does.
    pub fn start(&self) -> Result<Container> {
        let hosts = self.directory().join("etc-hosts");
        File::create(&hosts)?;
        let script =
            format!("mount --bind \"$0\" /etc/hosts && umount -l {ROOT} && exec sleep infinity");
        let process =
            Command::new("unshare").args(["--mount", "sh", "-c", &script]).arg(hosts).spawn()?;
        let name = format!("/proc/{}/comm", process.id());
        wait_until("the container", DEADLINE, || Ok(fs::read_to_string(&name)? == "sleep\n"))?;
        Ok(Container(process))
    }
}

pub struct Container(Child);

impl Container {
    pub fn stop(mut self) -> Result<()> {
        self.0.kill()?;
        self.0.wait()?;
        Ok(())
    }
}

/// A volume of one pod.
pub struct Volume {
    /// The PersistentVolume's.
    pub name: String,
    pub pod: Pod,
    pub staged: PathBuf,
    pub published: PathBuf,
    driver: String,
}

impl Volume {
    /// Makes the directories of a volume of a pod of its own, `pod-of-NAME`.
    pub fn new(name: &str) -> Result<Self> {
        Self::of(DRIVER, name.as_ref(), &Pod::new(&format!("pod-of-{name}"))?)
    }

    pub fn of(driver: &str, folder: &OsStr, pod: &Pod) -> Result<Self> {
        let name = folder.to_string_lossy().into_owned();
        let digest = Sha256::digest(handle(&name));
        let staged = csi().join(driver).join(format!("{digest:x}/globalmount"));
        let published = pod.directory().join("volumes/kubernetes.io~csi").join(folder);
        let published = published.join("mount");
        let volume = Self { name, pod: pod.clone(), staged, published, driver: driver.to_owned() };
        volume.prepare_staging()?;
        Ok(volume)
    }

    fn prepare_staging(&self) -> Result<()> {
        fs::create_dir_all(&self.staged)?;
        let data = json!({"driverName": self.driver, "volumeHandle": handle(&self.name)});
        Ok(fs::write(self.staged.with_file_name("vol_data.json"), data.to_string())?)
    }

    /// Stages what `mount` mounts, and publishes it.
    pub fn attach<T>(&self, mount: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        self.prepare_staging()?;
        let filesystem = mount(&self.staged)?;
        self.publish()?;
        Ok(filesystem)
    }

    pub fn publish(&self) -> Result<()> {
        self.prepare()?;
        bind(&self.staged, &self.published)
    }

    /// What the kubelet does before it asks the driver to publish.
    pub fn prepare(&self) -> Result<()> {
        fs::create_dir_all(&self.published)?;
        Ok(fs::write(self.data_file(), published_data(&self.driver, &self.name))?)
    }

    pub fn data_file(&self) -> PathBuf {
        self.published.with_file_name("vol_data.json")
    }

    /// Mounts a folder of the volume for a container's `subPath`.
    pub fn publish_subpath(&self, folder: &OsStr) -> Result<PathBuf> {
        let source = self.published.join(folder);
        let target = self.pod.directory().join("volume-subpaths").join(&self.name).join("app/0");
        fs::create_dir_all(&source)?;
        fs::create_dir_all(&target)?;
        bind(&source, &target)?;
        Ok(target)
    }

    pub fn unpublish(&self) -> Result<()> {
        remove(&self.published)
    }

    /// Undoes [`Self::attach`].
    pub fn detach(&self) -> Result<()> {
        self.unpublish()?;
        remove(&self.staged)
    }
}

/// Publishes `device` to `pod` as a raw block volume, and returns its mounts.
pub fn publish_block(name: &str, device: &Path, pod: &Pod) -> Result<[PathBuf; 3]> {
    let devices = csi().join("volumeDevices");
    let data = devices.join(name).join("data");
    fs::create_dir_all(&data)?;
    fs::write(data.join("vol_data.json"), published_data(DRIVER, name))?;
    let mounts = [
        devices.join("staging").join(name).join(handle(name)),
        devices.join("publish").join(name).join(&pod.uid),
        devices.join(name).join("dev").join(&pod.uid),
    ];
    for target in &mounts {
        fs::create_dir_all(target.parent().context("a mount has a folder")?)?;
        File::create(target)?;
        bind(device, target)?;
    }
    let links = pod.directory().join("volumeDevices/kubernetes.io~csi");
    fs::create_dir_all(&links)?;
    symlink(&mounts[1], links.join(name))?;
    Ok(mounts)
}

fn remove(mount: &Path) -> Result<()> {
    unmount(mount)?;
    Ok(fs::remove_dir_all(mount.parent().context("a mount has a folder")?)?)
}

/// Tries again, as the kubelet does, because a probe makes a mount busy for a moment.
pub fn unmount(target: &Path) -> Result<()> {
    wait_for(&format!("{target:?} to unmount"), DEADLINE, || Ok(Some(umount(target)?)))
}

pub fn bind(source: &Path, target: &Path) -> Result<()> {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND, None::<&str>)
        .with_context(|| format!("cannot bind {source:?} to {target:?}"))
}

pub fn handle(name: &str) -> String {
    format!("handle-of-{name}")
}

fn csi() -> PathBuf {
    Path::new(DIRECTORY).join("plugins/kubernetes.io/csi")
}

fn published_data(driver: &str, name: &str) -> String {
    json!({
        "attachmentID": "csi-0123",
        "driverName": driver,
        "nodeName": "n1",
        "specVolID": name,
        "volumeHandle": handle(name),
        "volumeLifecycleMode": "Persistent",
    })
    .to_string()
}
