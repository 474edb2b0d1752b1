//! The probes themselves. They run in a child process, because one that hangs can survive SIGKILL.
//! None writes, reads a file, or leaves anything open.

use std::ffi::OsStr;
use std::io::{self, BufRead, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus, Stdio};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatxFlags};
use rustix::io::Errno;
use tokio::process::Command;

/// A multiple of every sector size, as a direct read needs.
const BLOCK: usize = 4096;
/// An exit status from this one on is an errno plus this. It is above that of a panic.
const ANSWER_STATUS: i32 = 110;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::FromRepr)]
#[repr(u8)]
pub enum Method {
    Stat = b's',
    /// ext4 answers `stat` from its cache even when it is shut down.
    StatAndXattr = b'x',
    /// The first block of a device, past the page cache.
    ReadDevice = b'r',
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub key: Key,
    pub path: PathBuf,
}

/// What one answer speaks for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub lane: Lane,
    /// The part of a filesystem, where parts can fail alone.
    pub root: Option<PathBuf>,
}

/// A device number and how it is probed. Each has at most one probe in flight.
pub type Lane = (String, Method);

impl Target {
    pub fn request(&self) -> Vec<u8> {
        [&[self.key.lane.1 as u8], self.path.as_os_str().as_bytes(), &[0]].concat()
    }
}

/// It shares no output with us, or whoever reads ours would wait for a hung probe too.
pub fn command() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("picket-agent").arg("probe").kill_on_drop(true).stderr(Stdio::null());
    command
}

/// The errno, or 0, of a process that has ended because its answer was no longer read.
pub fn last_answer(status: ExitStatus) -> Option<i32> {
    Some(status.code()? - ANSWER_STATUS).filter(|errno| *errno >= 0)
}

/// Answers each request on standard input with an errno, or with 0.
pub fn serve() -> ExitCode {
    // A hung probe must pin no folder. If the parent saw to that, it would have to fork all of itself.
    if std::env::set_current_dir("/").is_err() {
        return ExitCode::FAILURE;
    }
    let mut output = io::stdout().lock();
    for request in io::stdin().lock().split(0) {
        let Some((method, path)) = request.as_deref().ok().and_then(<[u8]>::split_first) else {
            return ExitCode::FAILURE;
        };
        let Some(method) = Method::from_repr(*method) else { return ExitCode::FAILURE };
        let errno =
            probe(method, Path::new(OsStr::from_bytes(path))).err().map_or(0, Errno::raw_os_error);
        if output.write_all(&errno.to_le_bytes()).and_then(|()| output.flush()).is_err() {
            return u8::try_from(ANSWER_STATUS + errno).map_or(ExitCode::FAILURE, ExitCode::from);
        }
    }
    ExitCode::SUCCESS
}

/// Whether the filesystem that is mounted there answers now. This can hang too.
pub fn answers(mount_point: &Path) -> bool {
    probe(Method::Stat, mount_point).is_ok()
}

fn probe(method: Method, path: &Path) -> Result<(), Errno> {
    if method == Method::ReadDevice {
        return read_device(path);
    }
    // Forced past the cache, so that a network filesystem asks its server. Asking for the size or
    // the times would make CephFS call back what other clients have buffered.
    let flags = AtFlags::STATX_FORCE_SYNC | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
    rustix::fs::statx(CWD, path, flags, StatxFlags::TYPE | StatxFlags::MODE)?;
    match (method == Method::StatAndXattr)
        .then(|| rustix::fs::lgetxattr(path, "security.picket", &mut [0u8; 0][..]))
    {
        Some(Err(Errno::IO)) => Err(Errno::IO),
        _ => Ok(()),
    }
}

fn read_device(path: &Path) -> Result<(), Errno> {
    #[repr(align(4096))]
    struct Aligned([u8; BLOCK]);
    let device =
        rustix::fs::open(path, OFlags::RDONLY | OFlags::DIRECT | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::read(&device, &mut Aligned([0; BLOCK]).0[..]).map(drop)
}
