//! `/proc/PID/mountinfo`.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use picket_agent::host::mountinfo::{Mount, parse};

use crate::random;

/// Every line is a mount or is counted, and has no bearing on the next.
pub fn check(input: &[u8]) {
    let table = parse(input);
    let lines = input.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    assert_eq!(table.mounts.len() + table.malformed, lines.count());
    for mount in &table.mounts {
        assert!(!mount.device.contains(['/', '.']), "it becomes part of a path: {mount:?}");
    }
    let longer = parse(&[input, b"\n1 1 7:0 / /next rw - ext4 /dev/loop0 rw"].concat());
    let (next, before) = longer.mounts.split_last().expect("the good line is read");
    assert_eq!((before, next.mount_point.as_path()), (&table.mounts[..], Path::new("/next")));
}

pub fn sample(rng: &mut Rng) -> Vec<u8> {
    let mounts: Vec<_> = (0..rng.u8(1..4)).map(|_| mount(rng)).collect();
    let input: Vec<u8> = mounts.iter().flat_map(|mount| line(rng, mount)).collect();
    let table = parse(&input);
    assert_eq!((table.mounts, table.malformed), (mounts, 0));
    input
}

fn mount(rng: &mut Rng) -> Mount {
    let mut path = || PathBuf::from(OsString::from_vec([&b"/"[..], &random::bytes(rng)].concat()));
    Mount {
        root: path(),
        mount_point: path(),
        id: rng.u32(..),
        device: format!("{}:{}", rng.u8(..), rng.u16(..)),
        read_only: rng.bool(),
        fs_type: ["ext4", "ceph", "fuse.ceph-fuse"][rng.usize(..3)].to_owned(),
        fs_read_only: rng.bool(),
        shut_down: rng.bool(),
    }
}

/// As the kernel writes it.
fn line(rng: &mut Rng, mount: &Mount) -> Vec<u8> {
    let mode = |read_only| if read_only { "ro" } else { "rw" };
    let tags = ["", " shared:1", " shared:1 master:2"][rng.usize(..3)];
    let source = [Vec::new(), b"-".to_vec(), random::bytes(rng)];
    let shutdown = if mount.shut_down { ",shutdown" } else { "" };
    let options = format!("context=\"s0:c1,ro,shutdown,c2\",errors=remount-ro{shutdown}\n");
    let fields = [
        format!("{} 1 {}", mount.id, mount.device).into_bytes(),
        escape(mount.root.as_os_str().as_bytes()),
        escape(mount.mount_point.as_os_str().as_bytes()),
        format!("{},relatime{tags} - {}", mode(mount.read_only), mount.fs_type).into_bytes(),
        escape(&source[rng.usize(..3)]),
        format!("{},{options}", mode(mount.fs_read_only)).into_bytes(),
    ];
    fields.join(&b' ')
}

fn escape(field: &[u8]) -> Vec<u8> {
    let escaped = |byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    };
    field.iter().flat_map(escaped).collect()
}
