//! Which links lie under which.

use std::collections::BTreeSet;
use std::net::IpAddr;

use picket_api::node_health::MAX_HARDWARE_ADDRESSES;

use super::link::Link;
use super::netlink::{Address, Scan};

/// Kinds whose parent carries their traffic. A veth's "parent" is only its other end.
const STACKED: [&str; 6] = ["vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec"];
/// The kind of Open vSwitch's bridges and internal ports, and of the controller of all its other ports.
pub const OPEN_VSWITCH: &str = "openvswitch";
/// The kinds that pods and VMs are attached with.
const VIRTUAL_PORTS: [&str; 3] = ["veth", "tun", "netkit"];
/// How network plugins and libvirt start those links' names.
const POD_PREFIXES: [&str; 9] = ["veth", "cali", "lxc", "tap", "vnet", "eni", "gke", "azv", "fwpr"];
/// The kernel's `MAX_ADDR_LEN`. With a longer address, the API server would refuse the report.
const LONGEST_ADDRESS: usize = 32;

fn is_virtual_port(link: &Link) -> bool {
    VIRTUAL_PORTS.contains(&link.kind.as_str())
}

fn has_pod_name(link: &Link) -> bool {
    POD_PREFIXES.iter().any(|prefix| link.name.starts_with(prefix))
}

/// Those that are not virtual. A node that is itself a container has only virtual ones to show.
fn uplinks<'a>(links: impl Iterator<Item = &'a Link>) -> Vec<&'a Link> {
    let (virtual_ports, others): (Vec<_>, Vec<_>) = links.partition(|link| is_virtual_port(link));
    if others.is_empty() {
        virtual_ports.into_iter().filter(|link| !has_pod_name(link)).collect()
    } else {
        others
    }
}

impl Scan {
    pub fn ports_of(&self, controller: &Link) -> Vec<&Link> {
        self.links.values().filter(|link| link.controller == Some(controller.index)).collect()
    }

    /// The link and all below it, from the top down.
    pub fn stack(&self, top: u32) -> Vec<&Link> {
        let mut stack: Vec<&Link> =
            self.links.get(&top).into_iter().filter(|link| !link.is_loopback).collect();
        let mut next = 0;
        while let Some(link) = stack.get(next) {
            let below = match link.kind.as_str() {
                "bridge" => uplinks(self.ports_of(link).into_iter()),
                OPEN_VSWITCH => self.behind_open_vswitch(link),
                _ if link.is_bond() => self.ports_of(link),
                kind if STACKED.contains(&kind) => {
                    link.parent.and_then(|parent| self.links.get(&parent)).into_iter().collect()
                }
                _ => Vec::new(),
            };
            let new: Vec<_> = below
                .into_iter()
                .filter(|link| stack.iter().all(|seen| seen.index != link.index))
                .collect();
            stack.extend(new);
            next += 1;
        }
        stack
    }

    /// The kernel shows which links Open vSwitch has, but not on which bridge. So it is the one whose
    /// MAC address the bridge has taken, or else the only one that could lead off the node.
    fn behind_open_vswitch(&self, bridge: &Link) -> Vec<&Link> {
        let is_port = |link: &&Link| {
            link.controller
                .and_then(|it| self.links.get(&it))
                .is_some_and(|it| it.kind == OPEN_VSWITCH)
        };
        let leads_out =
            |link: &&Link| link.kind.is_empty() || link.is_bond() || STACKED.contains(&&*link.kind);
        let mut ports: Vec<_> = self.links.values().filter(is_port).filter(leads_out).collect();
        if ports.len() > 1 {
            ports.retain(|port| port.address == bridge.address);
        }
        ports
    }

    /// The addresses that were added beside a link's own, as kube-vip and keepalived add theirs.
    pub fn floating_addresses(&self, node_addresses: &[IpAddr]) -> BTreeSet<IpAddr> {
        let is_single = |it: &Address| it.net.prefix_len() == it.net.max_prefix_len();
        let is_floating = |it: &&Address| {
            let mut siblings = self.addresses.iter().filter(|other| other.link == it.link);
            // DHCPv6 gives single addresses too, but not for ever.
            let is_added = is_single(it)
                && (it.net.addr().is_ipv4() || it.valid_for == u32::MAX)
                && siblings.any(|other| !is_single(other) && other.net.contains(&it.net));
            is_added || (it.is_secondary && !node_addresses.contains(&it.net.addr()))
        };
        self.addresses.iter().filter(is_floating).map(|it| it.net.addr()).collect()
    }

    /// The links that a VLAN or a bond could be built on.
    pub fn physical_links(&self) -> Vec<&Link> {
        uplinks(
            self.links.values().filter(|link| {
                !link.is_loopback && (link.kind.is_empty() || is_virtual_port(link))
            }),
        )
    }

    /// The permanent addresses of the network cards, in order. Only hardware counts, since some
    /// tunnels make up a "permanent" address each time that they are created.
    pub fn hardware_addresses(&self) -> Vec<String> {
        let cards = self.links.values().filter(|link| link.kind.is_empty());
        let addresses = cards
            .map(|link| &link.permanent_address)
            .filter(|bytes| bytes.len() <= LONGEST_ADDRESS && bytes.iter().any(|byte| *byte != 0))
            .map(|bytes| Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(":"));
        BTreeSet::from_iter(addresses).into_iter().take(MAX_HARDWARE_ADDRESSES).collect()
    }

    pub fn is_bond_port(&self, link: &Link) -> bool {
        link.controller
            .and_then(|controller| self.links.get(&controller))
            .is_some_and(Link::is_bond)
    }
}

/// `a, b, c`, or `none`.
pub fn names<'a>(links: impl IntoIterator<Item = &'a Link>) -> String {
    let names: Vec<_> = links.into_iter().take(16).map(|link| link.name.as_str()).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
