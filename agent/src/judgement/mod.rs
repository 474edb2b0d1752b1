//! Turns orders and observations into the report. No I/O, and no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use picket_api::NodeHealth;
use picket_api::ceph_csi::Monitor;
use picket_api::node_health::{
    BackendOrders, BackendReport, ClientsReport, MAX_ADDRESSES, MAX_BACKENDS, MonitorReport,
    NodeHealthSpec, Peer, PeerReport, Report,
};
use picket_daemon::endpoint::Readiness;

use crate::addresses::AddressBook;
use crate::finding::Finding;
use crate::health::{Assessment, Health};
use crate::network::{BackendPath, Paths};
use crate::observation::{Observation, Seen};
use crate::peers::WitnessReport;

pub struct Judgement {
    boot_id: String,
    orders: NodeHealthSpec,
    peers: BTreeMap<Peer, WitnessReport>,
    backends: BTreeMap<String, Backend>,
    kernel_addresses: BTreeSet<IpAddr>,
    interfaces: BTreeSet<IpAddr>,
    floating: BTreeSet<IpAddr>,
    /// `None` until the links have been listed.
    hardware_addresses: Option<Vec<String>>,
    clients: Option<ClientsReport>,
    cleanup_error: Option<String>,
    search: Readiness,
    node_addresses: Vec<IpAddr>,
    health: Health,
}

#[derive(Default)]
struct Backend {
    book: AddressBook,
    monitors: BTreeMap<String, MonitorReport>,
    /// What each monitor's name last resolved to.
    resolved: BTreeMap<String, BTreeSet<IpAddr>>,
}

impl Judgement {
    pub fn new(boot_id: String, node_addresses: Vec<IpAddr>) -> Self {
        Self {
            health: Health { has_node_address: !node_addresses.is_empty(), ..Default::default() },
            node_addresses,
            boot_id,
            orders: NodeHealthSpec::default(),
            peers: BTreeMap::new(),
            backends: BTreeMap::new(),
            kernel_addresses: BTreeSet::new(),
            interfaces: BTreeSet::new(),
            floating: BTreeSet::new(),
            hardware_addresses: None,
            clients: None,
            cleanup_error: None,
            search: Err("the node has not been searched for Ceph clients yet".to_owned()),
        }
    }

    /// Takes new orders, and the addresses that an earlier agent reported during this boot.
    pub fn follow(&mut self, health: &NodeHealth) {
        let orders = &health.spec;
        self.peers.retain(|peer, _| orders.peers.contains(peer));
        for peer in &orders.peers {
            self.peers.entry(peer.clone()).or_default();
        }
        // A backend that is deleted and applied again still has its old clients, so it is remembered.
        if self.backends.len() > MAX_BACKENDS {
            self.backends
                .retain(|name, _| orders.backends.iter().any(|backend| backend.name == *name));
        }
        let earlier = health.report().filter(|report| report.boot_id == self.boot_id);
        if earlier.is_some() && self.hardware_addresses.is_none() {
            self.hardware_addresses =
                health.status.as_ref().map(|it| it.hardware_addresses.clone());
        }
        for ordered in &orders.backends {
            let inherited = if self.backends.contains_key(&ordered.name) {
                Vec::new()
            } else {
                self.known_addresses(ordered, earlier.map_or(&[], |report| &report.backends))
            };
            let backend = self.backends.entry(ordered.name.clone()).or_default();
            backend.book.inherit(&inherited);
            backend.book.keep_monitors(&ordered.monitors);
            backend.monitors.retain(|name, _| ordered.monitors.contains(name));
            backend.resolved.retain(|name, _| ordered.monitors.contains(name));
        }
        let is_ordered = |backend: &String, monitor: &String| {
            orders
                .backends
                .iter()
                .any(|ordered| ordered.name == *backend && ordered.monitors.contains(monitor))
        };
        self.health.passages.retain(|(backend, monitor), _| is_ordered(backend, monitor));
        self.health.balancers.retain(|(backend, monitor), _| is_ordered(backend, monitor));
        let osds_of = |orders: &NodeHealthSpec, name: &String| {
            orders.backends.iter().find(|it| it.name == *name).map(|it| it.osds.clone())
        };
        (self.health.osd_failures)
            .retain(|name, _| osds_of(orders, name) == osds_of(&self.orders, name));
        self.orders = orders.clone();
    }

    /// A backend that shares a monitor is the same cluster, perhaps renamed, with the same clients.
    fn known_addresses(&self, ordered: &BackendOrders, earlier: &[BackendReport]) -> Vec<IpAddr> {
        let is_shared = |monitor: &String| ordered.monitors.contains(monitor);
        let reported = earlier.iter().filter(|it| {
            it.name == ordered.name || it.monitors.iter().any(|monitor| is_shared(&monitor.name))
        });
        let remembered = self.backends.values().filter(|it| it.monitors.keys().any(is_shared));
        let reported = reported.flat_map(|it| it.addresses.iter().copied());
        reported.chain(remembered.flat_map(|it| it.book.addresses())).collect()
    }

    pub fn observe(&mut self, Observation { roll_call, began, ended, seen }: Observation) {
        match seen {
            Seen::Peer { peer, echo } => {
                if let Some(witness) = self.peers.get_mut(&peer) {
                    witness.hear(echo, roll_call, began, ended);
                }
            }
            Seen::Monitor { backend, monitor: name, reply } => {
                let Some(backend) = self.backends.get_mut(&backend) else { return };
                if !reply.resolved.is_empty() {
                    backend.resolved.insert(name.clone(), reply.resolved);
                }
                let error =
                    reply.seen_as.map(|seen_as| backend.book.answer(&name, seen_as, ended)).err();
                let latency_us = reply.latency.map(|latency| latency.as_micros() as u64);
                let report = MonitorReport {
                    name: name.clone(),
                    roll_call,
                    reachable: error.is_none(),
                    latency_us,
                    error,
                };
                backend.monitors.insert(name, report);
            }
            Seen::Mtu { backend, monitor, passage } => {
                self.health.passages.insert((backend, monitor), passage);
            }
            Seen::Balancer { backend, monitor, sign } => {
                self.health.balancers.insert((backend, monitor), sign);
            }
            Seen::Osds { backend, error } => {
                // While no monitor answers either, it is the whole path, and may be mended by now.
                let mut monitors =
                    self.backends.get(&backend).into_iter().flat_map(|it| it.monitors.values());
                let earlier = self.health.osd_failures.remove(&backend);
                if let Some(error) = error.filter(|_| monitors.any(|it| it.reachable)) {
                    self.health.osd_failures.insert(backend, (error, earlier.is_some()));
                }
            }
            Seen::Interfaces(addresses) => self.interfaces = addresses,
            Seen::Network(outcome) => {
                if let Ok(outcome) = &outcome {
                    self.hardware_addresses = Some(outcome.hardware_addresses.clone());
                    // One that has moved away is still the address of the clients that began with it.
                    let is_used = |it: &IpAddr| {
                        self.backends.values().any(|backend| backend.book.addresses().contains(it))
                    };
                    self.floating.retain(|it| !outcome.addresses.contains(it) && is_used(it));
                    self.floating.extend(&outcome.floating);
                }
                self.health.network = Some(outcome);
            }
            Seen::Mounts(outcome) => self.health.mounts = Some(outcome),
            Seen::ApiServer(error) => self.health.api_server_error = error,
            Seen::Cleanup(error) => self.cleanup_error = error,
            Seen::Clients(Ok(census)) => {
                self.backends
                    .values_mut()
                    .for_each(|backend| backend.book.census(&census.traces, began));
                self.clients = Some(census.report(roll_call));
                self.kernel_addresses = census.kernel_addresses;
                self.search = Ok(());
            }
            Seen::Clients(Err(error)) => {
                let incomplete = Some(error.clone());
                self.clients = Some(ClientsReport { roll_call, incomplete, ..Default::default() });
                self.search = Err(error);
            }
        }
    }

    /// What the network's observer is to judge.
    pub fn paths(&self) -> Paths {
        let path = |ordered: &BackendOrders| {
            let resolved = self.backends.get(&ordered.name).map(|backend| &backend.resolved);
            let addresses = |monitor: &String| {
                let literal =
                    monitor.parse::<Monitor>().ok().and_then(|monitor| monitor.host.parse().ok());
                literal.map(|address| [address].into()).or_else(|| resolved?.get(monitor).cloned())
            };
            let monitors = ordered
                .monitors
                .iter()
                .filter_map(|monitor| Some((monitor.clone(), addresses(monitor)?)));
            BackendPath {
                name: ordered.name.clone(),
                expected: ordered.network.clone().unwrap_or_default(),
                monitors: monitors.collect(),
            }
        };
        Paths {
            node_addresses: self.node_addresses.clone(),
            backends: self.orders.backends.iter().map(path).collect(),
        }
    }

    pub fn health(&self) -> &Health {
        &self.health
    }

    /// The last that were known.
    pub fn hardware_addresses(&self) -> &[String] {
        self.hardware_addresses.as_deref().unwrap_or_default()
    }

    pub fn assess(&self) -> Assessment {
        self.health.assess(
            &self.orders.backends,
            &self.backend_reports(),
            &self.orders.names.clone().unwrap_or_default(),
        )
    }

    /// All of them, where the assessment lists only the first.
    pub fn findings(&self) -> Vec<Finding> {
        self.health.findings(
            &self.orders.backends,
            &self.backend_reports(),
            &self.orders.names.clone().unwrap_or_default(),
        )
    }

    fn backend_reports(&self) -> Vec<BackendReport> {
        self.orders.backends.iter().filter_map(|ordered| self.backend(ordered)).collect()
    }

    pub fn readiness(&self) -> Readiness {
        self.search.clone()
    }

    pub(crate) fn peers(&self) -> Vec<PeerReport> {
        self.peers.iter().map(|(peer, witness)| witness.report(&peer.name)).collect()
    }

    pub fn report(&self, time: Time) -> Report {
        Report {
            time,
            node_uid: self.orders.node_uid.clone(),
            boot_id: self.boot_id.clone(),
            roll_call: self.orders.roll_call,
            backends: self.backend_reports(),
            peers: self.peers(),
            clients: self.clients.clone(),
            cleanup_error: self.cleanup_error.clone(),
        }
    }

    fn backend(&self, ordered: &BackendOrders) -> Option<BackendReport> {
        let backend = self.backends.get(&ordered.name)?;
        let mut addresses = backend.book.addresses();
        // A handshake does not name its cluster, so a kernel client may be of any that we reach.
        if !addresses.is_empty() {
            addresses.extend(&self.kernel_addresses);
        }
        // Some of the addresses would make a fence look whole. None makes the node not Fenceable.
        if addresses.len() > MAX_ADDRESSES {
            addresses.clear();
        }
        Some(BackendReport {
            name: ordered.name.clone(),
            local_addresses: addresses.intersection(&self.interfaces).copied().collect(),
            floating_addresses: addresses.intersection(&self.floating).copied().collect(),
            addresses: addresses.into_iter().collect(),
            monitors: ordered
                .monitors
                .iter()
                .filter_map(|name| backend.monitors.get(name))
                .cloned()
                .collect(),
        })
    }
}

#[cfg(test)]
mod tests;
