//! The text files of sysfs, debugfs and procfs.

use std::net::SocketAddr;

use fastrand::Rng;
use picket_agent::host::kernel::entity_ip;
use picket_agent::host::processes;
use picket_agent::mounts::Device;
use picket_agent::mounts::rbd::has_watch;

use crate::random;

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
    [entity, process, requests, counters][rng.usize(..4)](rng).into_bytes()
}

fn entity(rng: &mut Rng) -> String {
    let socket = SocketAddr::new(random::ip(rng), rng.u16(..));
    let text = format!("{}{socket}/{}", if rng.bool() { "(3)" } else { "" }, rng.u32(..));
    assert_eq!(entity_ip(&text), Some(socket.ip()));
    text
}

/// A process chooses its own name, brackets and all.
fn process(rng: &mut Rng) -> String {
    let is_client = rng.bool();
    let name = format!("ceph-fuse{}", if is_client { String::new() } else { random::text(rng) });
    let text = format!("{} ({name}) S 1 2 2 0 -1 0 9 0 0 0 1 2 0 0 20 0 4 0 555", rng.u16(1..));
    assert_eq!(processes::client(&text).is_some(), is_client);
    text
}

fn requests(rng: &mut Rng) -> String {
    let is_watched = rng.bool();
    let line = |id: &str| format!("7\tosd0\t2.1c\t[0]/0\te21\trbd_header.{id}\t0x20\t0\tWC/0\n");
    let watch = line(&format!("{IMAGE_ID}{}", if is_watched { "" } else { "0" }));
    let text =
        format!("REQUESTS 1 homeless 0\n{}LINGER REQUESTS\n{watch}BACKOFFS\n", line(IMAGE_ID));
    assert_eq!(has_watch(&text, IMAGE_ID), Some(is_watched));
    assert_eq!(has_watch(&text[..rng.usize(..text.len() - 1)], IMAGE_ID), None);
    text
}

/// Older kernels count neither discards nor flushes.
fn counters(rng: &mut Rng) -> String {
    let fields = [11, 15, 17][rng.usize(..3)];
    let stat: Vec<u64> = (0..fields).map(|_| rng.u64(..1 << 40)).collect();
    let text: String = stat.iter().map(|number| format!("{number:8} ")).collect();
    let (reads, writes, ext4_errors) = (rng.u64(..99), rng.u64(..99), rng.u64(..9));
    let completed = stat[0] + stat[4] + stat.get(11).unwrap_or(&0) + stat.get(15).unwrap_or(&0);
    assert_eq!(
        Device::parse(&text, &format!("{reads:8} {writes:8}\n"), &format!("{ext4_errors}\n")),
        Some(Device { in_flight: reads + writes, completed, ext4_errors })
    );
    text
}
