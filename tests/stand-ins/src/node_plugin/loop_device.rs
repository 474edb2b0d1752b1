//! Loop devices that cannot be left behind.
//!
//! `losetup` makes devices that outlive a power cut. `mount -o loop` does not, but it first asks
//! every loop device of the shared kernel for its file, and so hangs with any other node's storage.
#![expect(unsafe_code, reason = "loop devices are set up through ioctls")]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use linux_raw_sys::loop_device::{
    LO_FLAGS_AUTOCLEAR, LO_FLAGS_DIRECT_IO, LOOP_CONFIGURE, LOOP_CTL_GET_FREE, loop_config,
};
use nix::libc;

/// Each retry means that another process took the free device first.
const ATTEMPTS: usize = 16;

/// A device that goes away once this is dropped and no filesystem is mounted from it.
pub struct LoopDevice {
    pub path: PathBuf,
    _open: File,
}

impl LoopDevice {
    pub fn attach(image: &Path) -> io::Result<Self> {
        let open = |path: &Path| File::options().read(true).write(true).open(path);
        let (image, control) = (open(image)?, open(Path::new("/dev/loop-control"))?);
        // SAFETY: the structure holds only integers, for which zero is valid.
        let mut config: loop_config = unsafe { std::mem::zeroed() };
        config.fd = image.as_raw_fd().cast_unsigned();
        config.info.lo_flags = LO_FLAGS_AUTOCLEAR as u32 | LO_FLAGS_DIRECT_IO as u32;

        for _ in 0..ATTEMPTS {
            // SAFETY: this request takes no argument.
            let free = unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE as _) };
            let path = PathBuf::from(format!("/dev/loop{}", checked(free)?));
            let device = open(&path)?;
            // SAFETY: this request reads one `loop_config`, which outlives the call.
            let result = unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE as _, &config) };
            match checked(result) {
                Err(error) if error.kind() == ErrorKind::ResourceBusy => {}
                outcome => {
                    return outcome.map(|_| Self { path, _open: device });
                }
            }
        }
        Err(ErrorKind::ResourceBusy.into())
    }
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(result)
}
