//! A stand-in for a CSI driver's FUSE daemon: `fuse-stand-in MOUNT_POINT TYPE [IMAGE]`.
//!
//! It takes one [`Order`] a line, and answers each with its [`Requests`]. Its root has one
//! folder, and any other name is the image.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, io};

use anyhow::{Result, bail};
use fuser::{
    Config, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo,
    LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs,
    ReplyWrite, ReplyXattr, Request, Session, SessionACL, WriteFlags,
};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use picket_faults::fuse::{self, Order, Requests};
use picket_faults::sandbox;

/// Daemons for object stores let the kernel cache for long, which must not hide their faults.
const ATTRIBUTES_LAST: Duration = Duration::from_secs(3600);
const IMAGE: INodeNo = INodeNo(2);
const FOLDER: INodeNo = INodeNo(3);

type Answer = Box<dyn FnOnce(Option<Errno>) + Send>;

#[derive(Default)]
struct State {
    hung: bool,
    error: Option<Errno>,
    folder_error: Option<Errno>,
    held: Vec<Answer>,
    requests: Requests,
}

#[derive(Clone)]
struct StandIn {
    state: Arc<Mutex<State>>,
    image: Arc<File>,
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let open = |path: &OsStr| File::options().read(true).write(true).open(path);
    let (target, kind, image) = match &arguments[..] {
        [target, kind] => (target, kind, tempfile::tempfile()?),
        [target, kind, image] => (target, kind, open(image)?),
        _ => bail!("usage: fuse-stand-in MOUNT_POINT TYPE [IMAGE]"),
    };
    let device = open("/dev/fuse".as_ref())?;
    let options = format!("fd={},rootmode=40000,user_id=0,group_id=0", device.as_raw_fd());
    let options = options + ",allow_other";
    // That kind is mounted from a block device, as ntfs-3g is.
    let source = arguments.get(2).filter(|_| kind == "fuseblk");
    let source = source.map_or(OsStr::new("stand-in"), |device| device);
    mount(Some(source), &**target, Some(&**kind), MsFlags::empty(), Some(&*options))?;
    // The last process in a namespace unmounts it, and this one would then wait for itself.
    unshare(CloneFlags::CLONE_NEWNS)?;
    umount2(sandbox::ROOT, MntFlags::MNT_DETACH)?;

    let stand_in = StandIn { state: Arc::default(), image: Arc::new(image) };
    let _session =
        Session::from_fd(stand_in.clone(), device.into(), SessionACL::All, Config::default())?
            .spawn()?;
    for line in io::stdin().lines() {
        let requests = stand_in.obey(serde_json::from_str(&line?)?);
        println!("{}", serde_json::to_string(&requests)?);
    }
    Ok(())
}

impl StandIn {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    fn obey(&self, order: Order) -> Requests {
        let mut state = self.state();
        match order {
            Order::Report => {}
            Order::Hang => state.hung = true,
            Order::Serve => (state.hung, state.error, state.folder_error) = (false, None, None),
            Order::FailFolder(errno) => state.folder_error = Some(Errno::from_i32(errno)),
            Order::Fail(errno) => (state.hung, state.error) = (false, Some(Errno::from_i32(errno))),
        }
        if !state.hung {
            let error = state.error;
            state.held.drain(..).for_each(|answer| answer(error));
        }
        Requests { held: state.held.len(), ..state.requests.clone() }
    }

    fn take(&self, operation: &str, answer: impl FnOnce(Option<Errno>) + Send + 'static) {
        let mut state = self.state();
        *state.requests.seen.entry(operation.to_owned()).or_default() += 1;
        if state.hung { state.held.push(Box::new(answer)) } else { answer(state.error) }
    }

    fn attributes(&self, ino: INodeNo) -> FileAttr {
        FileAttr {
            ino,
            size: self.image.metadata().map_or(0, |image| image.len()),
            blocks: 0,
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            kind: if ino == IMAGE { FileType::RegularFile } else { FileType::Directory },
            perm: 0o755,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            flags: 0,
            blksize: 4096,
        }
    }
}

impl Filesystem for StandIn {
    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let attributes = self.attributes(ino);
        let own_error = self.state().folder_error.filter(|_| ino == FOLDER);
        self.take("getattr", move |error| match error.or(own_error) {
            Some(error) => reply.error(error),
            None => reply.attr(&ATTRIBUTES_LAST, &attributes),
        });
    }

    /// Like ceph-fuse's, it succeeds while everything else fails.
    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        self.take("statfs", |_| reply.statfs(1, 1, 1, 1, 1, 4096, 255, 4096));
    }

    fn getxattr(&self, _: &Request, _: INodeNo, _: &OsStr, _: u32, reply: ReplyXattr) {
        self.take("getxattr", |error| reply.error(error.unwrap_or(Errno::ENODATA)));
    }

    /// Never cached, so that no file can be read, made or removed unseen.
    fn lookup(&self, _: &Request, _: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let attributes = self.attributes(if name == fuse::FOLDER { FOLDER } else { IMAGE });
        self.take("lookup", move |error| match error {
            Some(error) => reply.error(error),
            None => reply.entry(&Duration::ZERO, &attributes, Generation(0)),
        });
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        self.take("opendir", |_| reply.opened(FileHandle(0), FopenFlags::empty()));
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let image = self.image.clone();
        self.take("read", move |error| {
            let mut data = vec![0; size as usize];
            match (error, image.read_at(&mut data, offset)) {
                (None, Ok(len)) => reply.data(&data[..len]),
                _ => reply.error(error.unwrap_or(Errno::EIO)),
            }
        });
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let (image, data) = (self.image.clone(), data.to_vec());
        self.take("write", move |error| match error {
            None if image.write_all_at(&data, offset).is_ok() => reply.written(data.len() as u32),
            _ => reply.error(error.unwrap_or(Errno::EIO)),
        });
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.take("fsync", |error| match error {
            Some(error) => reply.error(error),
            None => reply.ok(),
        });
    }
}
