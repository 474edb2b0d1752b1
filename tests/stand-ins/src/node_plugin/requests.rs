//! The kernel's count of a block device's requests.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// Does not hold the device open, as that would keep it from going away.
pub struct Requests {
    folder: PathBuf,
    /// Tells the device from a later one that has the same number.
    sequence: Vec<u8>,
}

impl Requests {
    pub fn of(device: &Path) -> io::Result<Self> {
        let folder = Path::new("/sys/block").join(device.file_name().unwrap_or_default());
        Ok(Self { sequence: fs::read(folder.join("diskseq"))?, folder })
    }

    /// The completed reads and writes, or nothing if no request waits. Fails once the device has gone.
    pub fn completed_while_one_waits(&self) -> io::Result<Option<(u64, u64)>> {
        let stat = fs::read_to_string(self.folder.join("stat"))?;
        if fs::read(self.folder.join("diskseq"))? != self.sequence {
            return Err(ErrorKind::NotFound.into());
        }
        match Vec::from_iter(stat.split_whitespace().flat_map(str::parse))[..] {
            [reads, _, _, _, writes, _, _, _, waiting, ..] => {
                Ok((waiting > 0).then_some((reads, writes)))
            }
            _ => Err(ErrorKind::InvalidData.into()),
        }
    }
}
