//! What a monitor sends before authentication.

use std::net::IpAddr;

use fastrand::Rng;
use futures::FutureExt;
use picket_agent::monitors::handshake::seen_as;
use proptest::prelude::*;
use proptest::sample::Index;
use tokio::io::{AsyncReadExt, join};

use crate::sample::{Sample, draw};
use crate::values;

const V2_BANNER: &[u8] = b"ceph v2\n";

/// The address and what we sent, when the monitor's bytes arrive in two parts.
fn converse(input: &[u8], split: usize) -> (Option<IpAddr>, Vec<u8>) {
    let ((first, second), mut sent) = (input.split_at(split), Vec::new());
    let answer = seen_as(&mut join(first.chain(second), &mut sent)).now_or_never();
    (answer.expect("memory never blocks").ok(), sent)
}

/// An address that comes out was sent and could be fenced, and only a v2 port is spoken to.
pub fn check(input: &[u8]) {
    let (address, sent) = converse(input, 0);
    assert!(sent.is_empty() || input.starts_with(V2_BANNER));
    assert_eq!(converse(input, input.len() / 2), (address, sent));
    if let Some(address) = address {
        let octets = values::octets(address);
        assert!(input.windows(octets.len()).any(|window| window == octets));
        assert!(!address.is_unspecified() && !address.is_multicast());
    }
    // Mutations seldom pass a checksum, so the input is also tried as the content of a sound frame.
    let (address, _) = converse(&v2(input), 0);
    assert!(address.is_none_or(|address| !address.is_unspecified() && !address.is_multicast()));
}

pub fn sample(rng: &mut Rng) -> Vec<u8> {
    draw(samples(), rng)
}

pub(crate) fn samples() -> impl Strategy<Value = Sample> {
    (values::ip(), any::<(u16, bool, Index)>()).prop_map(|(ip, (port, is_v1, split))| {
        let family: u16 = if ip.is_ipv4() { 2 } else { 10 };
        let flow_label: &[u8] = if ip.is_ipv4() { &[] } else { &[0; 4] };
        let rest = [&port.to_be_bytes()[..], flow_label, &values::octets(ip), &[0; 8]].concat();
        let input = if is_v1 {
            let mut v1 = [&b"ceph v027"[..], &[0; 144], &family.to_be_bytes(), &rest].concat();
            v1.resize(281, 0);
            v1
        } else {
            v2(&[&[1; 4][..], &[0; 16], &family.to_le_bytes(), &rest].concat())
        };
        Sample::new(input, move |input| {
            let split = split.index(input.len());
            assert_eq!(converse(input, split).0, Some(ip));
            assert_eq!(converse(&input[..split], 0).0, None);
        })
    })
}

/// A banner, and a frame that holds `hello`.
fn v2(hello: &[u8]) -> Vec<u8> {
    let checked = |seed: u32, bytes: &[u8]| {
        [bytes, &(!crc32c::crc32c_append(!seed, bytes)).to_le_bytes()].concat()
    };
    let preamble = [&[1, 1][..], &(hello.len() as u32).to_le_bytes(), &[0; 22]].concat();
    let features = [&3u64.to_le_bytes()[..], &[0; 8]].concat();
    [V2_BANNER, &[16, 0], &features, &checked(0, &preamble), &checked(u32::MAX, hello)].concat()
}
