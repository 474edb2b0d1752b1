//! Random values that lean towards what trips a parser.

use std::net::{IpAddr, Ipv6Addr};

use fastrand::Rng;

const SEPARATORS: &[u8] = b" \t\n\\\"',:-/()[]0\x1b\xff";

/// With no NUL, and never empty.
pub fn bytes(rng: &mut Rng) -> Vec<u8> {
    let len = rng.usize(1..16);
    let byte = |_| match rng.u8(..3) {
        0 => SEPARATORS[rng.usize(..SEPARATORS.len())],
        1 => rng.u8(1..),
        _ => rng.alphanumeric() as u8,
    };
    (0..len).map(byte).collect()
}

pub fn text(rng: &mut Rng) -> String {
    String::from_utf8_lossy(&bytes(rng)).into_owned()
}

/// One that a host can have.
pub fn ip(rng: &mut Rng) -> IpAddr {
    if rng.bool() {
        [rng.u8(1..224), rng.u8(..), rng.u8(..), rng.u8(..)].into()
    } else {
        Ipv6Addr::from(0xfd << 120 | rng.u128(..) >> rng.u32(8..128)).into()
    }
}

pub fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

#[cfg(test)]
pub fn damage(rng: &mut Rng, input: &mut Vec<u8>) {
    let start = rng.usize(..=input.len());
    let end = rng.usize(start..=input.len().min(start + 8));
    match rng.u8(..8) {
        0 => input.truncate(start),
        1 => drop(input.drain(start..end)),
        2 => drop(input.splice(start..end, bytes(rng))),
        3 => input[start..end].fill(if rng.bool() { 0 } else { 0xff }),
        _ => input.iter_mut().skip(start).take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
    }
}
