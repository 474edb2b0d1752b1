//! What can be wrong with a volume, in words.

use nix::errno::Errno;

use super::prober::{Answer, HUNG_AFTER};
use crate::finding::Reason;
use crate::host::mountinfo::{FUSE_CEPHFS, KERNEL_CEPHFS, Mount};

const REMOUNT: &str = "stop every pod on this node that uses it, so that it is mounted anew";

/// A reason, and the rest of a sentence that starts with the volume's name.
pub type Fault = (Reason, String);

pub fn needs_new_mount(reason: Reason) -> bool {
    use Reason::{ClientBlocklisted, FilesystemShutDown, FuseDisconnected, UnexpectedReadOnly};
    matches!(reason, ClientBlocklisted | FilesystemShutDown | FuseDisconnected | UnexpectedReadOnly)
}

pub fn blocklisted() -> Fault {
    (
        Reason::ClientBlocklisted,
        format!(
            "has a client that Ceph has blocklisted; if the node has a Failover, follow that. Otherwise, once `ceph osd blocklist ls` no longer names this node, {REMOUNT}"
        ),
    )
}

pub fn shut_down() -> Fault {
    (
        Reason::FilesystemShutDown,
        format!("has a filesystem that has shut down; see the kernel's log, then {REMOUNT}"),
    )
}

pub fn stalled() -> Fault {
    (
        Reason::DeviceStalled,
        "has I/O that does not complete; check the storage behind it, and this node's path to that"
            .to_owned(),
    )
}

pub fn errors() -> Fault {
    (Reason::FilesystemErrors, "has a filesystem that has recorded errors; see the kernel's log, stop its pods, and run fsck".to_owned())
}

pub fn read_only() -> Fault {
    (
        Reason::UnexpectedReadOnly,
        format!(
            "was mounted writable, but its filesystem is read-only; see the kernel's log, then {REMOUNT}"
        ),
    )
}

pub fn vanished() -> Fault {
    (Reason::MountVanished, "is no longer mounted on the node, while its pod runs; delete the pod, before a restarted container writes to the node's own disk".to_owned())
}

fn io_error(errno: Errno) -> Fault {
    (
        Reason::IoError,
        format!(
            "fails with {errno}; see the logs of the kernel and of its CSI driver, then {REMOUNT}"
        ),
    )
}

fn not_probed(why: impl std::fmt::Display) -> Fault {
    (
        Reason::ProbeFailed,
        format!(
            "could not be probed, so its state is unknown: {why}; check the agent's permissions and limits, and the other volumes"
        ),
    )
}

/// What a probe of a mounted filesystem means.
pub fn of_filesystem(mount: &Mount, answer: &Answer) -> Option<Fault> {
    let errno = match answer {
        Answer::Fine => return None,
        Answer::Hung => {
            return Some((
                Reason::MountHung,
                format!(
                    "has not answered for {HUNG_AFTER:?}; check its server or daemon, and this node's path to that"
                ),
            ));
        }
        Answer::NotProbed(why) => return Some(not_probed(why)),
        Answer::Failed(errno) => *errno,
    };
    let stale =
        || (Reason::StaleHandle, format!("is gone from its server; if it should exist, {REMOUNT}"));
    Some(match (mount.fs_type.as_str(), errno) {
        // Unlike a root, a folder can be deleted under its mount.
        (_, Errno::ENOENT) if mount.root.parent().is_some() => stale(),
        (KERNEL_CEPHFS, Errno::EACCES | Errno::ESHUTDOWN)
        | (FUSE_CEPHFS, Errno::ESHUTDOWN | Errno::ENOENT) => blocklisted(),
        ("ext4" | "xfs", Errno::EIO) => shut_down(),
        (fs_type, Errno::ENOTCONN | Errno::ECONNABORTED) if fs_type.starts_with("fuse") => (
            Reason::FuseDisconnected,
            format!("has lost its FUSE daemon, as when the CSI plugin restarts; {REMOUNT}"),
        ),
        (_, Errno::ESTALE) => stale(),
        (_, Errno::EACCES | Errno::EPERM | Errno::ENOSYS) => not_probed(errno),
        _ => io_error(errno),
    })
}

/// What a direct read of an RBD device means.
pub fn of_device(answer: &Answer) -> Option<Fault> {
    match answer {
        Answer::Fine => None,
        // The block layer turns Ceph's refusal into a plain I/O error.
        Answer::Failed(Errno::EIO | Errno::ESHUTDOWN) => Some(blocklisted()),
        Answer::Failed(errno) => Some(not_probed(format!("reading its device gives {errno}"))),
        Answer::Hung => Some(stalled()),
        Answer::NotProbed(why) => Some(not_probed(why)),
    }
}
