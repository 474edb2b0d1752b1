//! A mount table that stays open, so that the kernel can say when it has changed.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Context;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::mountinfo::{self, Table};

pub(super) struct OpenTable {
    file: File,
    text: Vec<u8>,
}

impl OpenTable {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let mut text = Vec::new();
        let file = File::open(path).and_then(|mut file| file.read_to_end(&mut text).map(|_| file));
        Ok(Self { file: file.with_context(|| format!("cannot read {}", path.display()))?, text })
    }

    pub fn text(&self) -> &[u8] {
        &self.text
    }

    pub fn parse(&self) -> Table {
        mountinfo::parse(&self.text)
    }

    /// Whether anything has been mounted, unmounted or remounted since the file was opened. The
    /// kernel says so only once.
    pub fn take_change(&self) -> bool {
        poll(&mut [PollFd::new(&self.file, PollFlags::PRI)], Some(&Timespec::default())) != Ok(0)
    }
}
