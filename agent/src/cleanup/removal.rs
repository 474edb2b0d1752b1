//! Carries out one task, in a child process: an unmount that hangs can survive SIGKILL, and only a
//! process with one thread can enter the host's mount namespace.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::mount::{MntFlags, umount2};
use nix::sched::{CloneFlags, setns};
use nix::sys::stat::{Mode, fstat};
use nix::unistd::{UnlinkatFlags, fchdir, unlinkat};
use picket_api::node_health::PodVolume;

use super::decision::{self, Scene, Step, Task};
use crate::clients::Sighting;
use crate::host::kubelet::{Kubelet, Role};
use crate::host::mountinfo::{self, Mount};
use crate::host::{Host, files};
use crate::mounts;

/// The host's directories, as the agent sees them.
#[derive(clap::Args)]
pub struct Settings {
    kubelet_dir: PathBuf,
    proc_dir: PathBuf,
    sys_dir: PathBuf,
}

/// Takes the task from standard input, and prints each step that it has taken.
pub fn run(Settings { kubelet_dir, proc_dir, sys_dir }: Settings) -> ExitCode {
    match remove(&Host { kubelet: kubelet_dir, proc: proc_dir, sys: sys_dir, dev: None }) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn remove(host: &Host) -> anyhow::Result<()> {
    let task: Task = serde_json::from_reader(io::stdin().lock()).context("this is no task")?;
    let steps = decision::steps(&task, &look(host)?)?;
    if steps.is_empty() {
        return Ok(());
    }
    enter_host(host).context("cannot enter the host's mount namespace")?;
    let answers = |step: &Step| matches!(step, Step::Unmount { mount, .. } if mounts::answers(&mount.mount_point));
    if matches!(task, Task::DeadMount(_)) && steps.iter().any(answers) {
        return Ok(());
    }
    let pods = host.kubelet.join("pods");
    steps.iter().try_for_each(|step| match step {
        Step::Unmount { mount, force } => unmount(mount, *force),
        Step::Unmap { id, force } => unmap(id, *force),
        Step::RemoveFile(path) => unlink(&pods, path, UnlinkatFlags::NoRemoveDir),
        Step::RemoveFolder(path) => unlink(&pods, path, UnlinkatFlags::RemoveDir),
    })
}

pub(super) fn look(host: &Host) -> anyhow::Result<Scene> {
    let sighting = Sighting::take(host)?;
    let host_mounts = sighting.layout.hosts.mounts.clone();
    Ok(Scene { published: published(&sighting.layout.kubelet)?, sighting, host_mounts })
}

/// Only lists the folder above each target: a dead mount can hang, or claim not to exist.
fn published(kubelet: &Kubelet) -> anyhow::Result<BTreeSet<PodVolume>> {
    let mut published = BTreeSet::new();
    for directory in &kubelet.directories {
        let Some((pod_uid, name)) = directory.role.pod_uid().zip(directory.role.volume()) else {
            continue;
        };
        let volume = PodVolume { pod_uid: pod_uid.to_owned(), persistent_volume: name.to_owned() };
        let target = match directory.role {
            Role::Block { .. } => kubelet.root.join(decision::device_target(&volume)),
            _ => directory.path.join("mount"),
        };
        let beside = files::entries(target.parent().unwrap_or(&target))?;
        published.extend(beside.iter().any(|(_, path)| *path == target).then_some(volume));
    }
    Ok(published)
}

/// Afterwards paths are the host's, and the working directory is that of its first process in `/proc`.
fn enter_host(host: &Host) -> anyhow::Result<()> {
    let init = File::open(host.proc.join("1"))?;
    setns(File::open(host.proc.join("1/ns/mnt"))?, CloneFlags::CLONE_NEWNS)?;
    Ok(fchdir(init)?)
}

fn unmount(mount: &Mount, force: bool) -> anyhow::Result<()> {
    // An earlier unmount may have propagated, and left another filesystem at this path.
    let is_it = |other: &Mount| {
        (other.id, &other.device, &other.mount_point)
            == (mount.id, &mount.device, &mount.mount_point)
    };
    if !mountinfo::read(Path::new("mountinfo"))?.mounts.iter().any(is_it) {
        return Ok(());
    }
    let path = &mount.mount_point;
    // Force fails what waits on the filesystem, and makes a FUSE daemon exit. What is detached
    // while it is open still shows as a client, and so still blocks the rejoin.
    let flags = if force { MntFlags::MNT_FORCE | MntFlags::MNT_DETACH } else { MntFlags::empty() };
    umount2(path, flags | MntFlags::UMOUNT_NOFOLLOW)
        .map_err(|errno| explain(errno.into()))
        .with_context(|| format!("cannot unmount {}", path.display()))?;
    println!("unmounted {}", path.display());
    Ok(())
}

fn unmap(id: &str, force: bool) -> anyhow::Result<()> {
    let single_major = Path::new("/sys/bus/rbd/remove_single_major");
    let control =
        if single_major.exists() { single_major } else { Path::new("/sys/bus/rbd/remove") };
    let request = if force { format!("{id} force") } else { id.to_owned() };
    fs::write(control, request).map_err(explain).context("cannot unmap it")?;
    println!("unmapped /dev/rbd{id}");
    Ok(())
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::ResourceBusy => anyhow::anyhow!(
            "it is in use, and may be of a cluster that is not fenced; end what uses it, or let rejoin.cleanup reboot the node"
        ),
        _ => error.into(),
    }
}

/// Removes one name below `pods`, by way of no symbolic link and no other filesystem.
pub(super) fn unlink(pods: &Path, path: &Path, kind: UnlinkatFlags) -> anyhow::Result<()> {
    let whole = pods.join(path);
    let remove = || {
        let name = path.file_name().context("it has no name")?;
        anyhow::Ok(unlinkat(descend(pods, path.parent().unwrap_or(path))?, name, kind)?)
    };
    match remove() {
        Ok(()) => println!("removed {}", whole.display()),
        Err(error) if error.downcast_ref() == Some(&Errno::ENOENT) => {}
        Err(error) => return Err(error.context(whole.display().to_string())),
    }
    Ok(())
}

fn descend(top: &Path, path: &Path) -> anyhow::Result<OwnedFd> {
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let mut folder = open(top, flags, Mode::empty())?;
    let filesystem = fstat(&folder)?.st_dev;
    for name in path {
        ensure!(name != ".." && name != "/", "it is outside the kubelet's directory");
        folder = openat(&folder, name, flags | OFlag::O_NOFOLLOW, Mode::empty())?;
        ensure!(fstat(&folder)?.st_dev == filesystem, "it is on another filesystem");
    }
    Ok(folder)
}
