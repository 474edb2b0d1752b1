//! The payloads of rtnetlink's messages about links, addresses and routes.

use fastrand::Rng;
use nix::libc;
use picket_agent::network::link::Link;
use picket_agent::network::netlink::{decode_address, decode_route};

use crate::random;

/// The size of `ifinfomsg`.
const LINK_HEADER: usize = 16;

/// No attribute can make a link look absent, or its name more than text.
pub fn check(input: &[u8]) {
    let link = Link::decode(input);
    assert_eq!(link.is_some(), input.len() >= LINK_HEADER);
    if let Some(link) = link {
        assert_eq!(link.index.to_ne_bytes(), input[4..8]);
        assert!(!link.name.contains(char::is_control) && !link.kind.contains(char::is_control));
    }
    let ips = [
        decode_address(input).map(|it| it.net.addr()),
        decode_route(input).and_then(|it| it.source),
    ];
    for octets in ips.into_iter().flatten().map(random::octets) {
        assert!(input.windows(octets.len()).any(|window| window == octets));
    }
}

pub fn sample(rng: &mut Rng) -> Vec<u8> {
    [link, address, route][rng.usize(..3)](rng)
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// In any order, and with one that only a later kernel knows.
fn attributes(rng: &mut Rng, mut known: Vec<Vec<u8>>) -> Vec<u8> {
    known.push(attribute(rng.u16(1000..2000), &random::bytes(rng)));
    rng.shuffle(&mut known);
    known.concat()
}

fn link(rng: &mut Rng) -> Vec<u8> {
    let mut link = Link {
        index: rng.u32(1..),
        name: format!("eth{}", rng.u8(..)),
        is_enabled: rng.bool(),
        has_carrier: rng.bool(),
        mtu: rng.u32(68..65536),
        parent: Some(rng.u32(1..)),
        controller: Some(rng.u32(1..)),
        errors: rng.u64(..),
        carrier_changes: rng.u32(..),
        ..Link::default()
    };
    let flags = (libc::IFF_UP * i32::from(link.is_enabled))
        | (libc::IFF_LOWER_UP * i32::from(link.has_carrier));
    // The counters that a kernel has, of which the sixth is tx_errors.
    let mut statistics = vec![0; 8 * rng.usize(23..=26)];
    statistics[40..48].copy_from_slice(&link.errors.to_ne_bytes());
    let known = vec![
        attribute(libc::IFLA_LINKINFO, &link_info(rng, &mut link)),
        attribute(libc::IFLA_IFNAME, format!("{}\0", link.name).as_bytes()),
        attribute(libc::IFLA_MTU, &link.mtu.to_ne_bytes()),
        attribute(libc::IFLA_LINK, &link.parent.unwrap_or(0).to_ne_bytes()),
        attribute(libc::IFLA_MASTER, &link.controller.unwrap_or(0).to_ne_bytes()),
        attribute(libc::IFLA_STATS64, &statistics),
        attribute(libc::IFLA_CARRIER_CHANGES, &link.carrier_changes.to_ne_bytes()),
    ];
    let header = [[0; 4], link.index.to_ne_bytes(), flags.to_ne_bytes(), [0; 4]].concat();
    let input = [header, attributes(rng, known)].concat();
    assert_eq!(Link::decode(&input), Some(link));
    input
}

/// Makes `link` a VLAN, a bond or a bond's port. The numbers are those of `linux/if_link.h`.
fn link_info(rng: &mut Rng, link: &mut Link) -> Vec<u8> {
    let (id, is_sound) = (rng.u16(1..4095), rng.bool());
    let own = (libc::IFLA_INFO_KIND, libc::IFLA_INFO_DATA);
    let (kind, slots, settings) = match rng.u8(..3) {
        0 => {
            (link.kind, link.vlan_id) = ("vlan".to_owned(), Some(id));
            ("vlan\0", own, vec![attribute(1, &id.to_ne_bytes())])
        }
        1 => {
            link.kind = "bond".to_owned();
            (link.bonding.uses_lacp, link.bonding.aggregator) = (true, Some(id));
            (
                "bond\0",
                own,
                vec![attribute(1, &[4]), attribute(23, &attribute(1, &id.to_ne_bytes()))],
            )
        }
        _ => {
            (link.bonding.port_failed, link.bonding.aggregator) = (!is_sound, Some(id));
            link.bonding.port_negotiated = Some(is_sound);
            let (mii_status, lacp_state) = if is_sound { (0, 0x3d) } else { (2, 0x45) };
            let settings = vec![
                attribute(2, &[mii_status]),
                attribute(6, &id.to_ne_bytes()),
                attribute(7, &[lacp_state]),
            ];
            ("bond\0", (libc::IFLA_INFO_SLAVE_KIND, libc::IFLA_INFO_SLAVE_DATA), settings)
        }
    };
    [attribute(slots.0, kind.as_bytes()), attribute(slots.1, &attributes(rng, settings))].concat()
}

fn address(rng: &mut Rng) -> Vec<u8> {
    let (ip, prefix, link, valid_for) = (random::ip(rng), rng.u8(..=32), rng.u32(1..), rng.u32(..));
    let times = [[0; 4], valid_for.to_ne_bytes(), [0; 4], [0; 4]].concat();
    let mut peer = random::octets(ip);
    peer[3] ^= 1;
    let known = vec![
        attribute(libc::IFA_LOCAL, &random::octets(ip)),
        attribute(libc::IFA_ADDRESS, &peer),
        attribute(libc::IFA_CACHEINFO, &times),
    ];
    let header = [[if ip.is_ipv4() { 2 } else { 10 }, prefix, 0, 0], link.to_ne_bytes()].concat();
    let input = [header, attributes(rng, known)].concat();
    let read = decode_address(&input).expect("it is well-formed");
    assert_eq!((read.net.addr(), read.net.prefix_len()), (ip, prefix));
    assert_eq!((read.link, read.valid_for), (link, valid_for));
    input
}

fn route(rng: &mut Rng) -> Vec<u8> {
    let (source, link) = (random::ip(rng), rng.u32(1..));
    let known = vec![
        attribute(libc::RTA_PREFSRC, &random::octets(source)),
        attribute(libc::RTA_OIF, &link.to_ne_bytes()),
    ];
    let input = [vec![0; 12], attributes(rng, known)].concat();
    assert_eq!(decode_route(&input).map(|it| (it.link, it.source)), Some((link, Some(source))));
    input
}
