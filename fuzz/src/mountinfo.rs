//! `/proc/PID/mountinfo`.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use picket_agent::host::mountinfo::{Mount, parse};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::sample::{Sample, draw};
use crate::values;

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
    draw(samples(), rng)
}

pub(crate) fn samples() -> impl Strategy<Value = Sample> {
    let tags = select(&["", " shared:1", " shared:1 master:2"][..]);
    let source = prop_oneof![Just(Vec::new()), Just(b"-".to_vec()), values::bytes()];
    vec((mount(), tags, source), 1..4).prop_map(|lines| {
        let input = lines.iter().flat_map(|(mount, tags, source)| line(mount, tags, source));
        let input: Vec<u8> = input.collect();
        let mounts: Vec<_> = lines.into_iter().map(|(mount, ..)| mount).collect();
        Sample::new(input, move |input| {
            let table = parse(input);
            assert_eq!((&table.mounts, table.malformed), (&mounts, 0));
        })
    })
}

fn path() -> impl Strategy<Value = PathBuf> {
    values::bytes().prop_map(|bytes| OsString::from_vec([&b"/"[..], &bytes].concat()).into())
}

prop_compose! {
    fn mount()(
        (root, mount_point) in (path(), path()),
        (id, major, minor) in any::<(u32, u8, u16)>(),
        fs_type in select(&["ext4", "ceph", "fuse.ceph-fuse"][..]),
        (read_only, fs_read_only, shut_down) in any::<(bool, bool, bool)>(),
    ) -> Mount {
        let (device, fs_type) = (format!("{major}:{minor}"), fs_type.to_owned());
        Mount { root, mount_point, id, device, read_only, fs_type, fs_read_only, shut_down }
    }
}

/// As the kernel writes it.
fn line(mount: &Mount, tags: &str, source: &[u8]) -> Vec<u8> {
    let mode = |read_only| if read_only { "ro" } else { "rw" };
    let shutdown = if mount.shut_down { ",shutdown" } else { "" };
    let options = format!("context=\"s0:c1,ro,shutdown,c2\",errors=remount-ro{shutdown}\n");
    let fields = [
        format!("{} 1 {}", mount.id, mount.device).into_bytes(),
        escape(mount.root.as_os_str().as_bytes()),
        escape(mount.mount_point.as_os_str().as_bytes()),
        format!("{},relatime{tags} - {}", mode(mount.read_only), mount.fs_type).into_bytes(),
        escape(source),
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
