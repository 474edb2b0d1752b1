//! Holds the path to the monitors against `CephBackend.spec.network`, and judges bonds.

use std::net::IpAddr;

use picket_api::ceph_backend::ExpectedNetwork;
use picket_api::checks::Area;

use super::link::Link;
use super::netlink::{Route, Scan};
use super::topology::{OPEN_VSWITCH, names};
use crate::finding::{Finding, Reason};

fn found(reason: Reason, subject: &str, message: String) -> Finding {
    Finding::new(Area::StoragePath, reason, subject, message)
}

pub fn mismatches(
    scan: &Scan,
    backend: &str,
    expected: &ExpectedNetwork,
    routes: &[(IpAddr, Route)],
) -> Vec<Finding> {
    let stacks: Vec<_> = routes.iter().map(|(_, route)| scan.stack(route.link)).collect();
    let mut findings =
        Vec::from_iter(expected.vlan_id.and_then(|id| vlan(scan, backend, id, &stacks)));
    for ((monitor, route), stack) in routes.iter().zip(&stacks) {
        // A monitor on this very node is reached through no link.
        let Some(top) = stack.first() else { continue };
        if let Some(cidr) =
            expected.cidr.filter(|cidr| route.source.is_none_or(|source| !cidr.contains(&source)))
        {
            let source = route.source.map_or("no address".to_owned(), |source| source.to_string());
            let way = if route.is_default { "the default route" } else { "a route" };
            let message = format!(
                "monitor {monitor} is reached over {way}, on {} from {source}, and not from {cidr}; give the node an address and a route on the storage network",
                top.name
            );
            findings.push(found(Reason::WrongNetwork, backend, message));
        }
        // A link below may be larger, to carry other VLANs too.
        let misfits = |mtu| {
            stack
                .iter()
                .filter(move |link| link.mtu < mtu || (link.index == top.index && link.mtu != mtu))
                .map(move |link| (link, mtu))
        };
        for (link, mtu) in expected.mtu.into_iter().flat_map(misfits) {
            findings.push(found(Reason::MtuMismatch, &link.name, format!("{} has MTU {}, and the path to Ceph should have {mtu}; set it in the node's network configuration", link.name, link.mtu)));
        }
        if expected.bond_members.is_some()
            && !stack.iter().any(|link| link.is_bond())
            && !is_opaque(stack)
        {
            let message = format!(
                "the path to Ceph should be a bond, but is {}; create the bond, or correct spec.network",
                names(stack.iter().copied())
            );
            findings.push(found(Reason::BondMissing, backend, message));
        }
    }
    findings
}

/// Open vSwitch keeps its tags and bonds to itself.
fn is_opaque(stack: &[&Link]) -> bool {
    stack.iter().any(|link| link.kind == OPEN_VSWITCH)
}

fn vlan(scan: &Scan, backend: &str, id: u16, stacks: &[Vec<&Link>]) -> Option<Finding> {
    let has_it = |link: &Link| link.vlan_id == Some(id);
    let astray = stacks.iter().find(|stack| {
        !stack.is_empty() && !is_opaque(stack) && !stack.iter().any(|link| has_it(link))
    });
    match (scan.links.values().find(|link| has_it(link)), astray) {
        (None, astray) if astray.is_some() || stacks.is_empty() => {
            let message = format!(
                "VLAN {id} is missing on this node, whose physical links are: {}. Check that its configuration names one of them as the parent",
                names(scan.physical_links())
            );
            Some(found(Reason::VlanMissing, backend, message))
        }
        (Some(link), Some(stack)) => {
            let message = format!(
                "Ceph is reached over {}, and not over VLAN {id} ({}); check that link's address and the node's routes",
                names(stack.iter().copied()),
                link.name
            );
            Some(found(Reason::WrongVlan, backend, message))
        }
        _ => None,
    }
}

pub fn bond_faults(scan: &Scan, bond: &Link, area: Area, wanted: Option<u8>) -> Vec<Finding> {
    let name = &bond.name;
    let (working, failed): (Vec<_>, Vec<_>) =
        scan.ports_of(bond).into_iter().partition(|port| port.is_up() && !port.bonding.port_failed);
    let wanted = (working.len() + failed.len()).max(wanted.unwrap_or(0).into());
    let mut findings = Vec::new();
    if working.len() < wanted {
        let message = format!(
            "bond {name} has {} of {wanted} members working (down: {}); check their cables and switch ports, and that each is in the bond",
            working.len(),
            names(failed)
        );
        findings.push(Finding::new(area, Reason::BondDegraded, name, message));
    }
    let is_idle = |port: &&Link| {
        port.bonding.port_negotiated == Some(false)
            || port
                .bonding
                .aggregator
                .zip(bond.bonding.aggregator)
                .is_some_and(|(own, active)| own != active)
    };
    let idle: Vec<_> = working.into_iter().filter(is_idle).collect();
    if bond.bonding.uses_lacp && !idle.is_empty() {
        let message = format!(
            "bond {name} has not negotiated LACP on {}; put those switch ports into one LACP group",
            names(idle)
        );
        findings.push(Finding::new(area, Reason::LacpNotNegotiated, name, message));
    }
    findings
}
