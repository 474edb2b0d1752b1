//! Judges one scan after another. No I/O, and no clock.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use picket_api::ceph_backend::ExpectedNetwork;
use picket_api::checks::Area;

use super::expected;
use super::link::Link;
use super::netlink::{Address, Route, Scan};
use crate::finding::{Finding, Reason};

/// The third loss of carrier in a minute is no longer a cable being moved.
const FLAP_CHANGES: u32 = 5;
const FLAP_WINDOW: Duration = Duration::from_secs(60);
/// A healthy link has the odd bad frame.
const ERRORS: u64 = 5;
const ERROR_WINDOW: Duration = Duration::from_secs(30);
/// DHCP renews at half a lease's time, so with leases of two minutes or more it has failed by then.
const EXPIRING_SECONDS: u32 = 60;
/// When traffic has left a broken link for another way, that link is judged for this much longer.
const FORMER_PATH_FOR: Duration = Duration::from_secs(600);

/// What to judge.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Paths {
    pub node_addresses: Vec<IpAddr>,
    pub backends: Vec<BackendPath>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BackendPath {
    pub name: String,
    pub expected: ExpectedNetwork,
    /// Each monitor whose name has resolved, with its addresses.
    pub monitors: Vec<(String, BTreeSet<IpAddr>)>,
}

impl Paths {
    pub fn destinations(&self) -> Vec<IpAddr> {
        let monitors = self.backends.iter().flat_map(|backend| &backend.monitors);
        monitors
            .flat_map(|(_, addresses)| addresses)
            .copied()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }
}

#[derive(Clone, Default)]
pub struct Outcome {
    /// The links that were judged, and for which area.
    pub links: Vec<(Area, Link)>,
    pub findings: Vec<Finding>,
    /// The addresses that the monitors are reached from.
    pub sources: BTreeSet<IpAddr>,
    /// Those of all the node's links.
    pub addresses: BTreeSet<IpAddr>,
    /// Those of them that look as if they move between nodes.
    pub floating: BTreeSet<IpAddr>,
    /// The permanent addresses of its network cards.
    pub hardware_addresses: Vec<String>,
    /// Whether a finding is held back until the next scan shows it too.
    pub is_unsettled: bool,
    /// False for the first scan, whose findings are all held back.
    pub is_confirmed: bool,
}

struct Sample {
    at: Instant,
    errors: u64,
    carrier_changes: u32,
}

#[derive(Default)]
pub struct Diagnosis {
    /// Of each judged link, oldest first.
    samples: BTreeMap<u32, VecDeque<Sample>>,
    /// The routes to each monitor that were last in order, and when.
    good_routes: BTreeMap<IpAddr, Vec<(Route, Instant)>>,
    /// The link that each of the node's addresses was last on. IPv6 drops them when it goes down.
    homes: BTreeMap<IpAddr, u32>,
    last_found: Option<BTreeSet<(Area, Reason, String)>>,
}

/// One scan's work.
struct Case<'a> {
    scan: &'a Scan,
    /// The links to judge, with the bond members that are expected of them.
    links: BTreeMap<(Area, u32), Option<u8>>,
    findings: Vec<Finding>,
}

impl Case<'_> {
    fn add_stack(&mut self, area: Area, top: u32, bond_members: Option<u8>) {
        for link in self.scan.stack(top) {
            let wanted = self.links.entry((area, link.index)).or_default();
            *wanted = bond_members.max(*wanted);
        }
    }

    fn holder(&self, address: IpAddr) -> Option<&Address> {
        self.scan.addresses.iter().find(|held| held.net.addr() == address)
    }

    fn judge_address(&mut self, area: Area, address: IpAddr) {
        let (reason, message) = match self.holder(address) {
            None => (
                Reason::AddressLost,
                format!(
                    "the node's address {address} is on none of its links; check its network configuration and DHCP"
                ),
            ),
            Some(held) if held.valid_for < EXPIRING_SECONDS => (
                Reason::AddressExpiring,
                format!(
                    "the node's address {address} expires within a minute; check the DHCP client and server, or the router's advertisements"
                ),
            ),
            Some(_) => return,
        };
        self.findings.push(Finding::new(area, reason, address, message));
    }

    fn is_down(&self, link: u32) -> bool {
        self.scan.links.get(&link).is_some_and(|link| !link.is_up())
    }
}

impl Diagnosis {
    pub fn judge(&mut self, scan: &Scan, paths: &Paths, now: Instant) -> Outcome {
        let mut case = Case { scan, links: BTreeMap::new(), findings: Vec::new() };
        for &address in &paths.node_addresses {
            case.judge_address(Area::Network, address);
            self.homes.extend(case.holder(address).map(|held| (address, held.link)));
            if let Some(link) = self.homes.get(&address) {
                case.add_stack(Area::Network, *link, None);
            }
        }
        let destinations = paths.destinations();
        self.good_routes.retain(|monitor, _| destinations.contains(monitor));
        paths.backends.iter().for_each(|backend| self.judge_path(&mut case, backend, now));

        let judged: Vec<_> = case
            .links
            .iter()
            .filter_map(|((area, index), wanted)| Some((*area, scan.links.get(index)?, *wanted)))
            .collect();
        self.sample(judged.iter().map(|(_, link, _)| *link), now);
        for (area, link, wanted) in &judged {
            case.findings.extend(self.link_faults(scan, link, *area, now));
            if link.is_bond() {
                case.findings.extend(expected::bond_faults(scan, link, *area, *wanted));
            }
        }

        // A scan is several requests, and the node can change between them.
        let key = |finding: &Finding| (finding.area, finding.reason, finding.subject.clone());
        let mut findings = case.findings;
        findings.sort();
        findings.dedup_by_key(|finding| key(finding));
        let (before, found) =
            (self.last_found.replace(findings.iter().map(key).collect()), findings.len());
        findings
            .retain(|finding| before.as_ref().is_some_and(|before| before.contains(&key(finding))));
        Outcome {
            addresses: scan.addresses.iter().map(|address| address.net.addr()).collect(),
            floating: scan.floating_addresses(&paths.node_addresses),
            hardware_addresses: scan.hardware_addresses(),
            links: judged.into_iter().map(|(area, link, _)| (area, link.clone())).collect(),
            sources: scan.routes.values().filter_map(|route| route.source).collect(),
            is_unsettled: before.is_none() || findings.len() < found,
            is_confirmed: before.is_some(),
            findings,
        }
    }

    fn judge_path(&mut self, case: &mut Case, backend: &BackendPath, now: Instant) {
        let (scan, expected) = (case.scan, &backend.expected);
        let mut routes = Vec::new();
        for (monitor, addresses) in &backend.monitors {
            let found: Vec<_> = addresses
                .iter()
                .flat_map(|address| scan.routes_to(address).into_iter().map(|it| (*address, it)))
                .collect();
            if found.is_empty() {
                let message = format!(
                    "the node has no route to monitor {monitor}; check the storage link's address and the node's routes"
                );
                case.findings.push(Finding::new(
                    Area::StoragePath,
                    Reason::NoRoute,
                    monitor,
                    message,
                ));
            }
            routes.extend(found);
            addresses.iter().for_each(|address| self.judge_former_route(case, *address, now));
        }
        for (_, route) in &routes {
            case.add_stack(Area::StoragePath, route.link, expected.bond_members);
            route
                .source
                .into_iter()
                .for_each(|source| case.judge_address(Area::StoragePath, source));
        }
        // A link that is down takes its routes with it, so it is known by what it was meant for.
        let monitors = || backend.monitors.iter().flat_map(|(_, addresses)| addresses);
        let is_for_ceph = |held: &&Address| {
            monitors().any(|monitor| held.net.contains(monitor))
                || expected.cidr.is_some_and(|cidr| cidr.contains(&held.net.addr()))
        };
        let by_address = scan.addresses.iter().filter(is_for_ceph).map(|held| held.link);
        let by_vlan = scan
            .links
            .values()
            .filter(|link| link.vlan_id.is_some() && link.vlan_id == expected.vlan_id)
            .map(|link| link.index);
        // Such as kube-ipvs0, which is always down and holds every Service's address.
        let carries_traffic =
            |link: &u32| scan.links.get(link).is_some_and(|link| link.kind != "dummy");
        for link in by_address.chain(by_vlan).filter(carries_traffic) {
            if case.is_down(link) {
                case.add_stack(Area::StoragePath, link, expected.bond_members);
            }
        }
        if !backend.monitors.is_empty() {
            case.findings.extend(expected::mismatches(scan, &backend.name, expected, &routes));
        }
    }

    /// Names the cause when a route or a leg of it has gone, or has fallen back to another link.
    fn judge_former_route(&mut self, case: &mut Case, monitor: IpAddr, now: Instant) {
        let current = case.scan.routes_to(&monitor);
        let known = self.good_routes.entry(monitor).or_default();
        known.retain(|&(former, at)| {
            let lost_source = former.source.filter(|source| case.holder(*source).is_none());
            let has_left = current.is_empty()
                || (current.iter().all(|it| it.link != former.link) && now - at < FORMER_PATH_FOR);
            let is_broken = has_left && (lost_source.is_some() || case.is_down(former.link));
            if is_broken {
                case.add_stack(Area::StoragePath, former.link, None);
                lost_source
                    .into_iter()
                    .for_each(|source| case.judge_address(Area::StoragePath, source));
            }
            is_broken || current.is_empty()
        });
        known.extend(current.into_iter().map(|route| (route, now)));
    }

    fn sample<'a>(&mut self, links: impl Iterator<Item = &'a Link>, now: Instant) {
        let mut kept = BTreeMap::new();
        for link in links {
            kept.entry(link.index).or_insert_with(|| {
                let mut samples = self.samples.remove(&link.index).unwrap_or_default();
                samples.retain(|sample| now - sample.at <= FLAP_WINDOW);
                samples.push_back(Sample {
                    at: now,
                    errors: link.errors,
                    carrier_changes: link.carrier_changes,
                });
                samples
            });
        }
        self.samples = kept;
    }

    fn link_faults(&self, scan: &Scan, link: &Link, area: Area, now: Instant) -> Vec<Finding> {
        let name = &link.name;
        let oldest = |window| {
            self.samples
                .get(&link.index)
                .and_then(|samples| samples.iter().find(|sample| now - sample.at <= window))
        };
        let flaps = oldest(FLAP_WINDOW).is_some_and(|then| {
            link.carrier_changes.saturating_sub(then.carrier_changes) >= FLAP_CHANGES
        });
        let errs = oldest(ERROR_WINDOW)
            .is_some_and(|then| link.errors.saturating_sub(then.errors) >= ERRORS);
        // Its bond names a member that is down.
        let speaks_for_itself = !scan.is_bond_port(link);
        let faults = [
            (
                speaks_for_itself && !link.is_enabled,
                Reason::LinkDown,
                format!(
                    "is set down; bring it up with `ip link set {name} up`, or in the node's network configuration"
                ),
            ),
            (
                speaks_for_itself && link.is_enabled && !link.has_carrier,
                Reason::NoCarrier,
                "has no carrier; check its cable and switch port, or the links below it".to_owned(),
            ),
            (
                flaps,
                Reason::LinkFlapping,
                "keeps losing carrier; check its cable, transceiver and switch port".to_owned(),
            ),
            (
                errs,
                Reason::LinkErrors,
                format!(
                    "has rising error counters; see `ip -s -s link show {name}`, and check its cable and transceiver"
                ),
            ),
        ];
        let found = faults.into_iter().filter(|(applies, ..)| *applies);
        found
            .map(|(_, reason, predicate)| {
                Finding::new(area, reason, name, format!("link {name} {predicate}"))
            })
            .collect()
    }
}
