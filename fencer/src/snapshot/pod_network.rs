//! The addresses of the pod network that a Node says are its own. Through Rook's Services, Ceph sees
//! a node at one of them, and its kubelet lists none.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

/// The annotations in which a network plugin names an address that it has given to the node.
const ADDRESSES: [&str; 9] = [
    "projectcalico.org/IPv4IPIPTunnelAddr",
    "projectcalico.org/IPv4VXLANTunnelAddr",
    "projectcalico.org/IPv6VXLANTunnelAddr",
    "projectcalico.org/IPv4WireguardInterfaceAddr",
    "projectcalico.org/IPv6WireguardInterfaceAddr",
    "network.cilium.io/ipv4-cilium-host",
    "network.cilium.io/ipv6-cilium-host",
    "k8s.ovn.org/node-gateway-router-lrp-ifaddr",
    "k8s.ovn.org/node-gateway-router-lrp-ifaddrs",
];
/// Those in which it names a range.
const RANGES: [&str; 3] = [
    "network.cilium.io/ipv4-pod-cidr",
    "network.cilium.io/ipv6-pod-cidr",
    "k8s.ovn.org/node-subnets",
];
const MOST_IN_ANNOTATION: usize = 8;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodNetwork {
    /// The node's own addresses, by the network plugin's annotations.
    given: Vec<IpAddr>,
    /// Its pods' ranges: by those annotations or, with none, by `spec.podCIDRs`, which some plugins ignore.
    allocated: Vec<IpNet>,
}

/// The value is a bare address or range, or JSON that has some among its strings.
fn networks_in(value: &str) -> impl Iterator<Item = IpNet> {
    let parse = |word: &str| word.parse().ok().or(word.parse::<IpAddr>().ok().map(IpNet::from));
    value.split('"').map(str::trim).filter_map(parse).take(MOST_IN_ANNOTATION)
}

impl PodNetwork {
    pub(super) fn of(annotations: &BTreeMap<String, String>, pod_cidrs: &[String]) -> Self {
        let under = |key: &&str| networks_in(annotations.get(*key).map_or("", String::as_str));
        let given = Vec::from_iter(ADDRESSES.iter().flat_map(under).map(|it| it.addr()));
        let mut allocated = Vec::from_iter(RANGES.iter().flat_map(under));
        if given.is_empty() && allocated.is_empty() {
            allocated = pod_cidrs.iter().filter_map(|cidr| cidr.parse().ok()).collect();
        }
        Self { given, allocated }
    }

    /// Whether the network plugin has given the address to this node.
    pub fn is_given(&self, address: IpAddr) -> bool {
        self.given.contains(&address)
    }

    /// Whether it is in a range for the node's pods. Another machine may be behind such an address.
    pub fn is_allocated(&self, address: IpAddr) -> bool {
        self.allocated.iter().any(|network| network.contains(&address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_annotation_gives_one_address_unless_it_is_for_a_range() {
        let join = r#"{"default":{"ipv4":"100.64.0.6/16","ipv6":"fd98::6/64"}}"#;
        for (key, value, own, other) in [
            (ADDRESSES[0], "10.244.0.12", "10.244.0.12", "10.244.0.13"),
            (ADDRESSES[8], join, "100.64.0.6", "100.64.0.7"),
            (ADDRESSES[8], join, "fd98::6", "fd98::7"),
            (RANGES[2], r#"{"default":["10.128.0.0/23"]}"#, "10.128.0.2", "10.128.2.2"),
        ] {
            let network =
                PodNetwork::of(&[(key.into(), value.into())].into(), &["0.0.0.0/0".into()]);
            let [own, other] = [own, other].map(|it| it.parse().unwrap());
            let is_range = RANGES.contains(&key);
            assert_eq!((network.is_given(own), network.is_allocated(own)), (!is_range, is_range));
            assert!(!network.is_given(other) && !network.is_allocated(other), "{value}");
        }
    }
}
