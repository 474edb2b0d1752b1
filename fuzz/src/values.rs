//! Strategies that lean towards what trips a parser.

use std::net::{IpAddr, Ipv6Addr};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

const SEPARATORS: &[u8] = b" \t\n\\\"',:-/()[]0\x1b\xff";

/// With no NUL, and never empty.
pub fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![b'a'..=b'z', b'0'..=b'9', select(SEPARATORS), 1..=u8::MAX], 1..16)
}

pub fn text() -> impl Strategy<Value = String> {
    bytes().prop_map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// One that a host can have.
pub fn ip() -> impl Strategy<Value = IpAddr> {
    prop_oneof![
        (1..224u8, any::<[u8; 3]>()).prop_map(|(a, [b, c, d])| IpAddr::from([a, b, c, d])),
        (any::<u128>(), 8..128u32)
            .prop_map(|(bits, zeros)| Ipv6Addr::from(0xfd << 120 | bits >> zeros).into()),
    ]
}

pub fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}
