//! What a monitor sends to a client with a key: frames, cephx, replies, the blocklist and the maps.

use std::net::{IpAddr, SocketAddr};

use fastrand::Rng;
use futures::FutureExt;
use picket_ceph::blocklist::{self, Key};
use picket_ceph::frame::{Frame, Frames};
use picket_ceph::{Fsid, cephx, daemons, message};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;
use tokio::io::{empty, join, sink};

use crate::sample::{Sample, draw};
use crate::values;

const MAX_LEN: usize = 1024;
/// Its two nonces are the same, so what is written with it can be read with it.
const CONNECTION_SECRET: [u8; 40] = [7; 40];
/// An `aes` key and an `aes256k` key, of zeros.
const KEYS: [&str; 2] = [
    "AQAAAAAAAAAAABAAAAAAAAAAAAAAAAAAAAAAAA==",
    "AgAAAAAAAAAAACAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=",
];

fn read(input: &[u8], is_secure: bool) -> Option<Frame> {
    let mut frames = Frames::new(join(input, sink()), MAX_LEN);
    is_secure.then(|| frames.secure(&CONNECTION_SECRET).expect("it is long enough"));
    frames.read().now_or_never().expect("memory never blocks").ok()
}

fn written(tag: u8, first: &[u8], second: &[u8], is_secure: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut frames = Frames::new(join(empty(), &mut bytes), MAX_LEN);
    is_secure.then(|| frames.secure(&CONNECTION_SECRET).expect("it is long enough"));
    let result = frames.write(tag, first, second).now_or_never();
    result.expect("memory never blocks").expect("memory never fails");
    bytes
}

/// No frame exceeds its bound, nothing passes for a monitor that knows the key, and nothing comes
/// out that is longer than what went in.
pub fn check(input: &[u8]) {
    for frame in [false, true].into_iter().filter_map(|is_secure| read(input, is_secure)) {
        assert!(frame.segments.iter().map(Vec::len).sum::<usize>() <= MAX_LEN.min(input.len()));
    }
    // Mutations seldom pass a checksum, so the input is also tried as the content of a sound frame.
    for key in KEYS.map(|key| key.parse().expect("it is a key")) {
        assert!(cephx::finish(&key, input).is_err());
        assert!(cephx::answer(&key, input, [0; 8]).is_err() || input.len() >= 13);
    }
    let message = Frame { tag: 0, segments: [input.into(), input.into(), vec![], vec![]] };
    assert_eq!(message::type_of(&message).is_ok(), input.len() >= 18);
    if let Ok(fsid) = message::fsid_in(&message) {
        assert!(input.windows(16).any(|window| window == fsid.0));
    }
    if let Ok(reply) = message::reply_in(message, Fsid([0; 16])) {
        assert!(reply.status.chars().count() <= input.len().min(256));
    }
    let daemons = daemons::parse(input, input, input).unwrap_or_default();
    assert!(daemons.len() <= input.iter().filter(|byte| **byte == b'{').count());
    let entries = blocklist::parse(input).unwrap_or_default();
    assert!(entries.len() <= input.iter().filter(|byte| **byte == b'{').count());
}

pub fn sample(rng: &mut Rng) -> Vec<u8> {
    draw(samples(), rng)
}

pub(crate) fn samples() -> impl Strategy<Value = Sample> {
    prop_oneof![frames(), blocklists(), maps(), tickets()]
}

fn frames() -> impl Strategy<Value = Sample> {
    let segment = || vec(any::<u8>(), 0..100);
    (any::<(u8, bool)>(), segment(), segment()).prop_map(|((tag, is_secure), first, second)| {
        Sample::new(written(tag, &first, &second, is_secure), move |input| {
            let segments = [first.clone(), second.clone(), vec![], vec![]];
            assert_eq!(read(input, is_secure), Some(Frame { tag, segments }));
            assert_eq!(read(&input[..input.len() - 1], is_secure), None);
        })
    })
}

fn blocklists() -> impl Strategy<Value = Sample> {
    vec(values::ip(), 0..4).prop_map(|addresses: Vec<IpAddr>| {
        let plain = Vec::from_iter(addresses.iter().copied().map(Key::Address));
        let ranges = Vec::from_iter(addresses.iter().map(|it| Key::Range((*it).into())));
        let lines = |field: &str, keys: &[Key]| {
            let line = |key: &Key| json!({field: key.to_string(), "until": "2031-01-02T03:04:05.000006+0000"});
            json!(Vec::from_iter(keys.iter().map(line)))
        };
        Sample::new(format!("{}{}", lines("addr", &plain), lines("range", &ranges)), move |input| {
            let keys = blocklist::parse(input).unwrap().into_iter().map(|entry| entry.key);
            assert_eq!(Vec::from_iter(keys), [&plain[..], &ranges].concat());
        })
    })
}

/// One object with the fields of all three of the outputs that tell of daemons.
fn maps() -> impl Strategy<Value = Sample> {
    vec((any::<u32>(), values::ip()), 0..4).prop_map(|osds: Vec<(u32, IpAddr)>| {
        let osd = |(id, ip): &(u32, IpAddr)| {
            let addresses = json!({"addrvec": [{"addr": SocketAddr::new(*ip, 6800)}]});
            json!({"osd": id, "up": 1, "up_from": 2, "state": [], "public_addrs": addresses})
        };
        let listed = Vec::from_iter(osds.iter().map(osd));
        let maps = json!({"flags_set": [], "osds": listed, "standbys": [], "filesystems": []});
        Sample::new(maps.to_string(), move |input| {
            let found = daemons::parse(input, input, input).unwrap().into_iter();
            assert!(found.map(|it| it.address.ip()).eq(osds.iter().map(|it| it.1)));
        })
    })
}

/// The last frame of cephx, whole but for a ticket that was not made with the key.
fn tickets() -> impl Strategy<Value = Sample> {
    vec(any::<u8>(), 0..100).prop_map(|cipher| {
        let string = |bytes: &[u8]| [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
        let one_ticket = [0, 1, 0, 0, 0, 0, 1, 1, 0, 0, 0, 32, 0, 0, 0, 1];
        let reply = string(&[&one_ticket[..], &string(&cipher)].concat());
        Sample::new([&[0; 8][..], &[1, 0, 0, 0], &reply].concat(), |input| {
            for key in KEYS.map(|key| key.parse().expect("it is a key")) {
                assert_eq!(cephx::finish(&key, input).err(), Some(picket_ceph::Error::Impostor));
            }
        })
    })
}
