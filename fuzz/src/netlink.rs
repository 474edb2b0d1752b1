//! The payloads of rtnetlink's messages about links, addresses and routes.

use fastrand::Rng;
use nix::libc;
use picket_agent::network::link::Link;
use picket_agent::network::netlink::{decode_address, decode_route};
use proptest::prelude::*;

use crate::sample::{Sample, draw};
use crate::values;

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
    for octets in ips.into_iter().flatten().map(values::octets) {
        assert!(input.windows(octets.len()).any(|window| window == octets));
    }
}

pub fn sample(rng: &mut Rng) -> Vec<u8> {
    draw(samples(), rng)
}

pub(crate) fn samples() -> impl Strategy<Value = Sample> {
    prop_oneof![link(), address(), route()]
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// In any order, and with one that only a later kernel knows.
fn attributes(known: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    (1000..2000u16, values::bytes())
        .prop_map(move |(kind, value)| [&known[..], &[attribute(kind, &value)]].concat())
        .prop_shuffle()
        .prop_map(|all| all.concat())
}

prop_compose! {
    /// A link, and its `IFLA_LINKINFO`.
    fn described_link()(
        (of_its_kind, info) in link_info(),
        (number, is_enabled, has_carrier) in any::<(u8, bool, bool)>(),
        (index, parent, controller) in (1..=u32::MAX, 1..=u32::MAX, 1..=u32::MAX),
        mtu in 68..65536u32,
        (errors, carrier_changes, address) in any::<(u64, u32, [u8; 6])>(),
    ) -> (Link, Vec<u8>) {
        let link = Link {
            index,
            name: format!("eth{number}"),
            is_enabled,
            has_carrier,
            mtu,
            parent: Some(parent),
            controller: Some(controller),
            errors,
            carrier_changes,
            permanent_address: address.into(),
            address: vec![2; 6],
            ..of_its_kind
        };
        (link, info)
    }
}

fn link() -> impl Strategy<Value = Sample> {
    (described_link(), 23..=26usize).prop_flat_map(|((link, info), counters)| {
        let flags = (libc::IFF_UP * i32::from(link.is_enabled))
            | (libc::IFF_LOWER_UP * i32::from(link.has_carrier));
        // The counters that a kernel has, of which the sixth is tx_errors.
        let mut statistics = vec![0; 8 * counters];
        statistics[40..48].copy_from_slice(&link.errors.to_ne_bytes());
        let known = vec![
            attribute(libc::IFLA_LINKINFO, &info),
            attribute(libc::IFLA_IFNAME, format!("{}\0", link.name).as_bytes()),
            attribute(libc::IFLA_MTU, &link.mtu.to_ne_bytes()),
            attribute(libc::IFLA_LINK, &link.parent.unwrap_or(0).to_ne_bytes()),
            attribute(libc::IFLA_MASTER, &link.controller.unwrap_or(0).to_ne_bytes()),
            attribute(libc::IFLA_STATS64, &statistics),
            attribute(libc::IFLA_CARRIER_CHANGES, &link.carrier_changes.to_ne_bytes()),
            attribute(libc::IFLA_ADDRESS, &[2; 6]),
            attribute(libc::IFLA_PERM_ADDRESS, &link.permanent_address),
        ];
        let header = [[0; 4], link.index.to_ne_bytes(), flags.to_ne_bytes(), [0; 4]].concat();
        (Just(link), attributes(known)).prop_map(move |(link, attributes)| {
            Sample::new([&header[..], &attributes].concat(), move |input| {
                assert_eq!(Link::decode(input).as_ref(), Some(&link));
            })
        })
    })
}

/// A VLAN, a bond or a bond's port. The numbers are those of `linux/if_link.h`.
fn link_info() -> impl Strategy<Value = (Link, Vec<u8>)> {
    (0..3, 1..4095u16, any::<bool>()).prop_flat_map(|(choice, id, is_sound)| {
        let mut link = Link::default();
        let own = (libc::IFLA_INFO_KIND, libc::IFLA_INFO_DATA);
        let (kind, slots, settings) = match choice {
            0 => {
                (link.kind, link.vlan_id) = ("vlan".to_owned(), Some(id));
                ("vlan\0", own, vec![attribute(1, &id.to_ne_bytes())])
            }
            1 => {
                link.kind = "bond".to_owned();
                (link.bonding.uses_lacp, link.bonding.aggregator) = (true, Some(id));
                let aggregator = attribute(23, &attribute(1, &id.to_ne_bytes()));
                ("bond\0", own, vec![attribute(1, &[4]), aggregator])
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
        let info = attributes(settings).prop_map(move |settings| {
            [attribute(slots.0, kind.as_bytes()), attribute(slots.1, &settings)].concat()
        });
        (Just(link), info)
    })
}

fn address() -> impl Strategy<Value = Sample> {
    (values::ip(), 0..=32u8, 1..=u32::MAX, any::<u32>()).prop_flat_map(
        |(ip, prefix, link, valid_for)| {
            let times = [[0; 4], valid_for.to_ne_bytes(), [0; 4], [0; 4]].concat();
            let mut peer = values::octets(ip);
            peer[3] ^= 1;
            let known = vec![
                attribute(libc::IFA_LOCAL, &values::octets(ip)),
                attribute(libc::IFA_ADDRESS, &peer),
                attribute(libc::IFA_CACHEINFO, &times),
            ];
            let header = [[if ip.is_ipv4() { 2 } else { 10 }, prefix, 0, 0], link.to_ne_bytes()];
            attributes(known).prop_map(move |attributes| {
                Sample::new([header.concat(), attributes].concat(), move |input| {
                    let read = decode_address(input).expect("it is well-formed");
                    assert_eq!((read.net.addr(), read.net.prefix_len()), (ip, prefix));
                    assert_eq!((read.link, read.valid_for), (link, valid_for));
                })
            })
        },
    )
}

fn route() -> impl Strategy<Value = Sample> {
    (values::ip(), 1..=u32::MAX).prop_flat_map(|(source, link)| {
        let known = vec![
            attribute(libc::RTA_PREFSRC, &values::octets(source)),
            attribute(libc::RTA_OIF, &link.to_ne_bytes()),
        ];
        attributes(known).prop_map(move |attributes| {
            Sample::new([vec![0; 12], attributes].concat(), move |input| {
                let read = decode_route(input).map(|it| (it.link, it.source));
                assert_eq!(read, Some((link, Some(source))));
            })
        })
    })
}
