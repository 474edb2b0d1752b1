//! The text files of sysfs, debugfs and procfs.

use std::net::SocketAddr;

use fastrand::Rng;
use picket_agent::host::kernel::entity_ip;
use picket_agent::host::processes;
use picket_agent::mounts::Device;
use picket_agent::mounts::rbd::has_watch;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::sample::{Sample, draw};
use crate::values;

const IMAGE_ID: &str = "10226b8b4567";

pub fn check(input: &[u8]) {
    let text = &*String::from_utf8_lossy(input);
    if let Some(ip) = entity_ip(text) {
        assert_eq!(entity_ip(&format!("{}/0", SocketAddr::new(ip, 0))), Some(ip));
    }
    if let Some(process) = processes::client(text) {
        assert!(text.starts_with(&format!("{} ({}) ", process.pid, process.program)));
    }
    // A list that is cut off must never turn a watch into a lost one.
    if has_watch(text, IMAGE_ID) == Some(true) {
        let half = &text[..text.floor_char_boundary(text.len() / 2)];
        assert_ne!(has_watch(half, IMAGE_ID), Some(false));
    }
    if Device::parse(text, text, text).is_some() {
        assert!(text.chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || c == '+'));
    }
}

pub fn sample(rng: &mut Rng) -> Vec<u8> {
    draw(samples(), rng)
}

pub(crate) fn samples() -> impl Strategy<Value = Sample> {
    prop_oneof![entity(), process(), requests(), counters()]
}

fn entity() -> impl Strategy<Value = Sample> {
    (select(&["", "(3)"][..]), values::ip(), any::<(u16, u32)>()).prop_map(
        |(kind, ip, (port, nonce))| {
            let text = format!("{kind}{}/{nonce}", SocketAddr::new(ip, port));
            Sample::text(text, move |text| assert_eq!(entity_ip(text), Some(ip)))
        },
    )
}

/// A process chooses its own name, brackets and all.
fn process() -> impl Strategy<Value = Sample> {
    (1..=u16::MAX, prop_oneof![Just(String::new()), values::text()]).prop_map(|(pid, more)| {
        let text = format!("{pid} (ceph-fuse{more}) S 1 2 2 0 -1 0 9 0 0 0 1 2 0 0 20 0 4 0 555");
        Sample::text(text, move |text| {
            assert_eq!(processes::client(text).is_some(), more.is_empty())
        })
    })
}

fn requests() -> impl Strategy<Value = Sample> {
    let line = |id: &str| format!("7\tosd0\t2.1c\t[0]/0\te21\trbd_header.{id}\t0x20\t0\tWC/0\n");
    any::<(bool, Index)>().prop_map(move |(is_watched, cut)| {
        let watch = line(&format!("{IMAGE_ID}{}", if is_watched { "" } else { "0" }));
        let text =
            format!("REQUESTS 1 homeless 0\n{}LINGER REQUESTS\n{watch}BACKOFFS\n", line(IMAGE_ID));
        Sample::text(text, move |text| {
            assert_eq!(has_watch(text, IMAGE_ID), Some(is_watched));
            assert_eq!(has_watch(&text[..cut.index(text.len() - 1)], IMAGE_ID), None);
        })
    })
}

/// Older kernels count neither discards nor flushes.
fn counters() -> impl Strategy<Value = Sample> {
    let stat = select(&[11, 15, 17][..]).prop_flat_map(|fields| vec(0..1u64 << 40, fields));
    (stat, 0..99u64, 0..99u64, 0..9u64).prop_map(|(stat, reads, writes, ext4_errors)| {
        let text = stat.iter().map(|number| format!("{number:8} ")).collect();
        let completed = stat[0] + stat[4] + stat.get(11).unwrap_or(&0) + stat.get(15).unwrap_or(&0);
        Sample::text(text, move |text| {
            assert_eq!(
                Device::parse(
                    text,
                    &format!("{reads:8} {writes:8}\n"),
                    &format!("{ext4_errors}\n")
                ),
                Some(Device { in_flight: reads + writes, completed, ext4_errors })
            );
        })
    })
}
