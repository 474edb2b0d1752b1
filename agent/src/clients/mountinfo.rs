//! Parses `/proc/PID/mountinfo`, whose paths have octal escapes and need not be UTF-8.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

#[derive(Debug, PartialEq)]
pub struct Mount {
    /// `major:minor`, the same for every mount of one filesystem.
    pub device: String,
    pub mount_point: PathBuf,
    pub fs_type: String,
}

pub fn read(path: &Path) -> anyhow::Result<Vec<Mount>> {
    let table = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let lines = table.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    // A line that we cannot read might be a client, so there is no answer without it.
    lines
        .map(parse)
        .collect::<Option<_>>()
        .with_context(|| format!("{} has a malformed line", path.display()))
}

fn parse(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|byte| *byte == b' ');
    let device = String::from_utf8_lossy(fields.nth(2)?).into_owned();
    let mount_point = OsString::from_vec(unescape(fields.nth(1)?)).into();
    let fs_type =
        String::from_utf8_lossy(fields.skip_while(|field| *field != b"-").nth(1)?).into_owned();
    Some(Mount { device, mount_point, fs_type })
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
        let mount = parse(
            b"36 35 0:51 / /mnt/a\\040b\xff\\9 rw shared:1 master:2 - ceph 10.0.0.1:6789:/ rw",
        )
        .unwrap();
        assert_eq!(mount.mount_point.as_os_str().as_bytes(), b"/mnt/a b\xff\\9");
        assert_eq!((mount.device.as_str(), mount.fs_type.as_str()), ("0:51", "ceph"));
    }

    #[test]
    fn a_line_without_its_type_is_malformed() {
        assert_eq!(parse(b"36 35 0:51 / /mnt rw shared:1"), None);
    }

    #[test]
    fn this_machines_own_table_parses() {
        let mounts = read(Path::new("/proc/self/mountinfo")).unwrap();
        assert!(mounts.iter().any(|mount| mount.fs_type == "proc"));
    }
}
