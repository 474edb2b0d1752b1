//! Parses `/proc/PID/mountinfo`, whose paths have octal escapes and need not be UTF-8.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

pub const KERNEL_CEPHFS: &str = "ceph";
pub const FUSE_CEPHFS: &str = "fuse.ceph-fuse";

#[derive(Debug, Default)]
pub struct Table {
    pub mounts: Vec<Mount>,
    /// How many lines could not be read.
    pub malformed: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub id: u32,
    /// `major:minor`, the same for every mount of one filesystem.
    pub device: String,
    /// The part of the filesystem that is mounted.
    pub root: PathBuf,
    pub mount_point: PathBuf,
    /// Whether this mount was asked to be read-only.
    pub read_only: bool,
    pub fs_type: String,
    /// Whether the filesystem is read-only, under all of its mounts.
    pub fs_read_only: bool,
    pub shut_down: bool,
}

pub(crate) fn read(path: &Path) -> anyhow::Result<Table> {
    Ok(parse(&text(path)?))
}

pub(crate) fn text(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn parse(text: &[u8]) -> Table {
    let mut table = Table::default();
    for line in text.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
        match parse_line(line) {
            Some(mount) => table.mounts.push(mount),
            None => table.malformed += 1,
        }
    }
    table
}

fn parse_line(line: &[u8]) -> Option<Mount> {
    let text = |field| String::from_utf8_lossy(field).into_owned();
    let path = |field| PathBuf::from(OsString::from_vec(unescape(field)));
    let mut fields = line.split(|byte| *byte == b' ');
    let (id, device) = (text(fields.next()?).parse().ok()?, text(fields.nth(1)?));
    // It becomes part of a path in sysfs.
    let (major, minor) = device.split_once(':')?;
    major.parse::<u32>().and(minor.parse::<u32>()).ok()?;
    let (root, mount_point, options) = (path(fields.next()?), path(fields.next()?), fields.next()?);
    let mut fields = fields.skip_while(|field| *field != b"-");
    let (fs_type, fs_options) = (text(fields.nth(1)?), fields.nth(1)?);
    Some(Mount {
        id,
        device,
        root,
        mount_point,
        read_only: has_option(options, "ro"),
        fs_type,
        fs_read_only: has_option(fs_options, "ro") || has_option(fs_options, "emergency_ro"),
        shut_down: has_option(fs_options, "shutdown"),
    })
}

/// A comma inside quotes, as in an SELinux context, separates nothing.
fn has_option(options: &[u8], wanted: &str) -> bool {
    let mut quoted = false;
    let mut options = options.split(|byte| {
        quoted ^= *byte == b'"';
        *byte == b',' && !quoted
    });
    options.any(|option| option == wanted.as_bytes())
}

fn unescape(mut field: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        let byte;
        (byte, field) = match field {
            [] => return bytes,
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::ffi::OsStrExt;

    #[test]
    fn odd_paths_come_through_byte_for_byte() {
        let mount = parse_line(
            b"36 35 0:51 / /mnt/a\\040b\xff\\9 rw shared:1 master:2 - ceph 10.0.0.1:6789:/ rw",
        )
        .unwrap();
        assert_eq!(mount.mount_point.as_os_str().as_bytes(), b"/mnt/a b\xff\\9");
        assert_eq!((mount.device.as_str(), mount.fs_type.as_str()), ("0:51", "ceph"));
    }

    #[test]
    fn read_only_is_an_option_and_not_a_part_of_one() {
        let flags = |line: &str| {
            parse_line(line.as_bytes()).map(|it| (it.read_only, it.fs_read_only, it.shut_down))
        };
        assert_eq!(
            flags(r#"1 1 7:0 / /m rw - ext4 d rw,context="a,ro,b",errors=remount-ro"#),
            Some((false, false, false))
        );
        assert_eq!(
            flags("1 1 7:0 / /m rw - ext4 d rw,emergency_ro,shutdown"),
            Some((false, true, true))
        );
        assert_eq!(flags("1 1 7:0 / /m ro,relatime - ext4  rw"), Some((true, false, false)));
    }

    #[test]
    fn a_malformed_line_costs_only_itself() {
        let table = parse(b"36 35 0:51 / /mnt rw shared:1\n1 1 7:0 / /m rw - ext4 d rw\n1 1 ../x / /m rw - ext4 d rw");
        assert_eq!((table.mounts.len(), table.malformed), (1, 2));
    }

    #[test]
    fn this_machines_own_table_parses() {
        let table = read(Path::new("/proc/self/mountinfo")).unwrap();
        assert!(table.malformed == 0 && table.mounts.iter().any(|mount| mount.fs_type == "proc"));
    }
}
