//! Reads files that may vanish at any moment. Gone is an answer; any other error is not.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use nix::errno::Errno;

/// Far more than any attribute file or `vol_data.json` holds.
const MAX_TEXT: u64 = 64 * 1024;

/// For lists that grow with the load.
const MAX_LONG_TEXT: u64 = 4 * 1024 * 1024;

/// The trimmed text of a small file, or `None` if it is gone.
pub fn text(path: &Path) -> anyhow::Result<Option<String>> {
    text_up_to(path, MAX_TEXT)
}

pub fn long_text(path: &Path) -> anyhow::Result<Option<String>> {
    text_up_to(path, MAX_LONG_TEXT)
}

pub fn text_up_to(path: &Path, max: u64) -> anyhow::Result<Option<String>> {
    // Most files then take one read, and not one for each doubling.
    let mut bytes = Vec::with_capacity(1024);
    // A FIFO in a file's place would otherwise block for ever.
    let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path);
    let read = file.and_then(|file| file.take(max).read_to_end(&mut bytes));
    Ok(unless_gone(read, path)?.map(|_| String::from_utf8_lossy(&bytes).trim().to_owned()))
}

/// The names and paths in a directory, sorted. A directory that is gone is empty.
pub fn entries(directory: &Path) -> anyhow::Result<Vec<(String, PathBuf)>> {
    entries_where(directory, |_| true)
}

/// The same for those whose name is wanted.
pub fn entries_where(
    directory: &Path,
    is_wanted: impl Fn(&str) -> bool,
) -> anyhow::Result<Vec<(String, PathBuf)>> {
    let named = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        is_wanted(&name).then(|| (name.into_owned(), entry.path()))
    };
    let listed = fs::read_dir(directory)
        .and_then(|entries| entries.filter_map(|entry| entry.map(named).transpose()).collect());
    let mut entries: Vec<_> = unless_gone(listed, directory)?.unwrap_or_default();
    entries.sort();
    Ok(entries)
}

fn unless_gone<T>(result: io::Result<T>, path: &Path) -> anyhow::Result<Option<T>> {
    let errno = result.as_ref().err().and_then(io::Error::raw_os_error).map(Errno::from_raw);
    match errno {
        Some(Errno::ENOENT | Errno::ENOTDIR | Errno::ESRCH | Errno::ENODEV) => Ok(None),
        _ => result.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}
