//! Filesystems on loop devices, and the ways in which they break.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use picket_lab::Run;

use crate::fuse::{Fuse, Order};
use crate::loop_device::LoopDevice;
use crate::sandbox::{ROOT, run};

#[derive(Clone, Copy)]
pub enum Format {
    Ext4,
    Xfs,
}

pub struct Disk {
    /// First, so that it is gone before the device is closed.
    server: Option<Fuse>,
    device: LoopDevice,
    format: Format,
}

impl Disk {
    pub fn new(format: Format) -> Result<Self> {
        let device = LoopDevice::attach(&image(format)?)?;
        Ok(Self { server: None, device, format })
    }

    /// A disk whose blocks come from a FUSE daemon, and so can stall like a network disk's.
    pub fn remote(format: Format) -> Result<Self> {
        let folder = tempfile::tempdir_in(ROOT)?.keep();
        let server = Fuse::mount_as("fuse.stand-in", &folder, Some(&image(format)?))?;
        let device = LoopDevice::attach(&folder.join("image"))?;
        Ok(Self { server: Some(server), device, format })
    }

    pub fn path(&self) -> &Path {
        &self.device.path
    }

    pub fn mount(&self, target: &Path) -> Result<()> {
        self.mount_with(target, MsFlags::empty(), "")
    }

    pub fn mount_with(&self, target: &Path, flags: MsFlags, options: &str) -> Result<()> {
        let kind = match self.format {
            Format::Ext4 => "ext4",
            Format::Xfs => "xfs",
        };
        mount(Some(self.path()), target, Some(kind), flags, Some(options))
            .with_context(|| format!("cannot mount {}", self.path().display()))
    }

    /// Has ext4 handle an error as if it had met one.
    pub fn raise_error(&self) -> Result<()> {
        Ok(fs::write(self.sysfs("fs/ext4").join("trigger_fs_error"), "a test's fault")?)
    }

    /// Checks an unmounted ext4, which resets its count of errors.
    pub fn repair(&self) -> Result<()> {
        // 1 means that errors were corrected.
        let script = "e2fsck -fy \"$0\" || [ $? = 1 ]";
        Command::new("sh").args(["-c", script]).arg(self.path()).run().map(drop)
    }

    /// Stops a remote disk's answers, and returns a reader that waits for one.
    pub fn stall(&self) -> Result<Child> {
        self.server()?.order(Order::Hang)?;
        let mut read = Command::new("dd");
        read.arg(format!("if={}", self.path().display()));
        read.args(["iflag=direct", "bs=4096", "count=1", "status=none"]);
        Ok(read.stdout(Stdio::null()).spawn()?)
    }

    pub fn resume(&self) -> Result<()> {
        self.server()?.order(Order::Serve).map(drop)
    }

    /// The writes that it has completed.
    pub fn writes(&self) -> Result<u64> {
        let stat = fs::read_to_string(self.sysfs("block").join("stat"))?;
        Ok(stat.split_whitespace().nth(4).context("a short stat file")?.parse()?)
    }

    fn server(&self) -> Result<&Fuse> {
        self.server.as_ref().context("only a remote disk can stall")
    }

    fn sysfs(&self, class: &str) -> PathBuf {
        Path::new("/sys").join(class).join(self.path().file_name().unwrap_or_default())
    }
}

/// Shuts down the ext4 or XFS at `mount_point`, as either does when its journal cannot be written.
pub fn shut_down(mount_point: &Path) -> Result<()> {
    Command::new("xfs_io").args(["-x", "-c", "shutdown"]).arg(mount_point).run().map(drop)
}

/// Changes the filesystem under all of its mounts.
pub fn remount(mount_point: &Path, flags: MsFlags) -> Result<()> {
    Ok(mount(None::<&str>, mount_point, None::<&str>, MsFlags::MS_REMOUNT | flags, None::<&str>)?)
}

fn image(format: Format) -> Result<PathBuf> {
    let (_, path) = tempfile::NamedTempFile::new_in(ROOT)?.keep()?;
    let (mebibytes, mkfs) = match format {
        // Nothing is left for the kernel to initialise, so an idle disk sees no write.
        Format::Ext4 => (16, "mkfs.ext4 -q -b 4096 -E lazy_itable_init=0,lazy_journal_init=0"),
        // The least that mkfs.xfs accepts.
        Format::Xfs => (300, "mkfs.xfs -q -s size=4096"),
    };
    File::create(&path)?.set_len(mebibytes << 20)?;
    run(&format!("{mkfs} {}", path.display()))?;
    Ok(path)
}
