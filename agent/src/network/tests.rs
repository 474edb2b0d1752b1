//! The diagnosis, on scans that are plain values.

use std::time::{Duration, Instant};

use picket_api::ceph_backend::ExpectedNetwork;
use picket_api::node_health::MAX_HARDWARE_ADDRESSES;

use super::diagnosis::{BackendPath, Diagnosis, Paths};
use super::link::Link;
use super::netlink::{Address, Route, Scan};
use crate::finding::Reason::{self, *};

const MONITOR: [u8; 4] = [10, 9, 0, 1];
const STORAGE: u32 = 5;

fn address(link: u32, net: &str) -> Address {
    Address { link, net: net.parse().unwrap(), valid_for: u32::MAX, is_secondary: false }
}

/// The node's address and default route are on `eno1`. Ceph is routed over a VLAN on a bond.
struct Node {
    scan: Scan,
    paths: Paths,
    diagnosis: Diagnosis,
    now: Instant,
}

impl Node {
    fn new(expected: ExpectedNetwork) -> Self {
        let link = |index, name: &str, kind: &str| Link {
            index,
            name: name.into(),
            kind: kind.into(),
            is_enabled: true,
            has_carrier: true,
            mtu: 9000,
            ..Link::default()
        };
        let links = [
            link(1, "eno1", ""),
            Link { controller: Some(4), ..link(2, "ens1", "") },
            Link { controller: Some(4), ..link(3, "ens2", "") },
            link(4, "bond0", "bond"),
            Link { parent: Some(4), vlan_id: Some(250), ..link(STORAGE, "storage", "vlan") },
            Link { has_carrier: false, ..link(6, "veth1234", "veth") },
        ];
        let scan = Scan {
            links: links.into_iter().map(|link| (link.index, link)).collect(),
            addresses: vec![address(1, "10.0.0.7/24"), address(STORAGE, "10.1.0.7/24")],
            routes: [(
                MONITOR.into(),
                Route { link: STORAGE, source: Some([10, 1, 0, 7].into()), is_default: false },
            )]
            .into(),
            ..Scan::default()
        };
        let backend = BackendPath {
            name: "ceph".into(),
            expected,
            monitors: vec![("mon".into(), [MONITOR.into()].into())],
        };
        let paths = Paths { node_addresses: vec![[10, 0, 0, 7].into()], backends: vec![backend] };
        let mut node = Self { scan, paths, diagnosis: Diagnosis::default(), now: Instant::now() };
        assert_eq!(node.after(0), []);
        node
    }

    fn link(&mut self, index: u32) -> &mut Link {
        self.scan.links.get_mut(&index).unwrap()
    }

    fn fall_back_to_default_route(&mut self) {
        self.scan.routes.insert(
            MONITOR.into(),
            Route { link: 1, source: Some([10, 0, 0, 7].into()), is_default: true },
        );
    }

    fn after(&mut self, seconds: u64) -> Vec<(Reason, String)> {
        self.now += Duration::from_secs(seconds);
        self.diagnosis.judge(&self.scan, &self.paths, self.now);
        let findings = self.diagnosis.judge(&self.scan, &self.paths, self.now).findings;
        findings.into_iter().map(|finding| (finding.reason, finding.subject)).collect()
    }
}

#[test]
fn a_finding_needs_two_scans_in_a_row() {
    let mut node = Node::new(ExpectedNetwork::default());
    node.scan.addresses.remove(0);
    let first = node.diagnosis.judge(&node.scan, &node.paths, node.now);
    assert!(first.findings.is_empty() && first.is_unsettled);
    assert_eq!(node.after(0), [(AddressLost, "10.0.0.7".into())]);
}

#[test]
fn a_broken_link_is_named_after_traffic_has_left_it_but_not_for_ever() {
    let mut node = Node::new(ExpectedNetwork::default());
    node.link(STORAGE).is_enabled = false;
    node.fall_back_to_default_route();
    assert_eq!(node.after(1), [(LinkDown, "storage".into())]);
    assert_eq!(node.after(600), []);
}

#[test]
fn a_bond_speaks_for_its_members() {
    let mut node = Node::new(ExpectedNetwork { bond_members: Some(2), ..Default::default() });
    node.link(3).has_carrier = false;
    assert_eq!(node.after(1), [(BondDegraded, "bond0".into())]);
    node.link(3).controller = None;
    assert_eq!(node.after(1), [(BondDegraded, "bond0".into())]);
}

#[test]
fn flapping_and_errors_clear_when_their_window_has_passed() {
    let mut node = Node::new(ExpectedNetwork::default());
    (node.link(2).carrier_changes, node.link(1).errors) = (4, 4);
    assert_eq!(node.after(1), []);
    (node.link(2).carrier_changes, node.link(1).errors) = (6, 5);
    assert_eq!(node.after(1), [(LinkErrors, "eno1".into()), (LinkFlapping, "ens1".into())]);
    assert_eq!(node.after(31), [(LinkFlapping, "ens1".into())]);
    assert_eq!(node.after(30), []);
}

#[test]
fn the_default_route_is_not_the_expected_path() {
    let expected = ExpectedNetwork {
        cidr: "10.1.0.0/24".parse().ok(),
        vlan_id: Some(250),
        mtu: Some(9000),
        bond_members: Some(2),
    };
    let mut node = Node::new(expected);
    node.fall_back_to_default_route();
    node.link(1).mtu = 1500;
    let reasons = |found: Vec<(Reason, String)>| {
        found.into_iter().map(|(reason, _)| reason).collect::<Vec<_>>()
    };
    assert_eq!(reasons(node.after(1)), [WrongVlan, WrongNetwork, BondMissing, MtuMismatch]);
    node.scan.links.remove(&STORAGE);
    assert_eq!(reasons(node.after(1))[0], VlanMissing);
}

#[test]
fn an_open_vswitch_port_is_not_blamed_for_what_it_hides() {
    let mut node = Node::new(ExpectedNetwork {
        vlan_id: Some(250),
        bond_members: Some(2),
        ..Default::default()
    });
    (node.link(STORAGE).kind, node.link(STORAGE).vlan_id) = ("openvswitch".into(), None);
    assert_eq!(node.after(1), []);
}

#[test]
fn the_bond_behind_an_open_vswitch_bridge_is_judged_if_the_kernel_shows_which_it_is() {
    let mut node = Node::new(ExpectedNetwork::default());
    let bridge = Link {
        kind: "openvswitch".into(),
        vlan_id: None,
        parent: None,
        address: vec![4],
        ..node.link(STORAGE).clone()
    };
    node.scan.links.extend([(7, Link { index: 7, ..bridge.clone() }), (STORAGE, bridge)]);
    (node.link(4).controller, node.link(6).controller) = (Some(7), Some(7));
    node.link(3).has_carrier = false;
    assert_eq!(node.after(1), [(BondDegraded, "bond0".into())], "the only uplink");
    node.link(1).controller = Some(7);
    assert_eq!(node.after(1), [], "it could be either");
    node.link(4).address = vec![4];
    assert_eq!(node.after(1), [(BondDegraded, "bond0".into())], "by its MAC address");
}

#[test]
fn a_leg_is_named_also_after_a_routing_daemon_has_withdrawn_it() {
    let mut node = Node::new(ExpectedNetwork::default());
    node.link(6).has_carrier = true;
    node.scan.legs.insert(MONITOR.into(), vec![STORAGE, 6]);
    assert_eq!(node.after(1), []);
    node.link(6).has_carrier = false;
    assert_eq!(node.after(1), [(NoCarrier, "veth1234".into())]);
    node.scan.legs.clear();
    assert_eq!(node.after(1), [(NoCarrier, "veth1234".into())]);
}

#[test]
fn an_address_that_was_added_beside_a_links_own_is_floating() {
    let secondary = |net| Address { is_secondary: true, ..address(1, net) };
    let addresses = vec![
        address(1, "10.0.0.7/24"),
        address(1, "10.0.0.100/32"),
        secondary("10.0.0.101/24"),
        secondary("10.0.0.8/24"),
        address(2, "10.0.0.9/32"),
        address(1, "fd00::7/64"),
        address(1, "fd00::100/128"),
        Address { valid_for: 3600, ..address(1, "fd00::8/128") },
    ];
    let floating =
        Scan { addresses, ..Scan::default() }.floating_addresses(&[[10, 0, 0, 8].into()]);
    let floating = Vec::from_iter(floating.iter().map(ToString::to_string));
    assert_eq!(floating, ["10.0.0.100", "10.0.0.101", "fd00::100"]);
}

#[test]
fn only_the_permanent_addresses_of_hardware_are_listed() {
    let listed = |links: Vec<(&str, Vec<u8>)>| {
        let link = |(kind, permanent_address): (&str, _)| Link {
            kind: kind.into(),
            permanent_address,
            ..Link::default()
        };
        let scan =
            Scan { links: (1..).zip(links.into_iter().map(link)).collect(), ..Scan::default() };
        Diagnosis::default().judge(&scan, &Paths::default(), Instant::now()).hardware_addresses
    };
    let card = |last| ("", vec![0x52, 0x54, 0, 0xab, 0xcd, last]);
    let others = [("", vec![0; 6]), ("", vec![]), ("", vec![1; 33]), ("ip6tnl", vec![7; 16])];
    let links = [&[card(0xf), card(1), card(0xf)][..], &others].concat();
    assert_eq!(listed(links), ["52:54:00:ab:cd:01", "52:54:00:ab:cd:0f"]);
    assert_eq!(listed((0..99).map(card).collect()).len(), MAX_HARDWARE_ADDRESSES);
}
