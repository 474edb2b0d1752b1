//! Machines, their links, and the clients with which they write to volumes.

use std::net::IpAddr;

use picket_api::Failover;

use super::agent::Agent;
use super::layout::Layout;
use super::time::{Ms, Outage};
use super::{Deed, Event, World, note};

/// Who made it possible for a pod to start elsewhere.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mover {
    PicketByForce,
    PicketGracefully,
    SomeoneElse,
}

#[derive(Debug)]
pub struct Client {
    /// A later client has a higher one.
    pub id: usize,
    pub pod: usize,
    pub volume: usize,
    /// It keeps the address that it was first seen at.
    pub address: IpAddr,
    pub mounted: Ms,
    /// Since when, and by whose doing, its volume may have another owner.
    pub old: Option<(Ms, Mover)>,
    /// It survived its unmount, and nothing ties it to its volume any more.
    pub is_stuck: bool,
    /// Only a new mount mends it.
    pub broken_since: Option<Ms>,
}

/// All that the API shows of which machine it is. A clone may share any of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub system_uuid: String,
    pub hardware_addresses: Vec<String>,
    pub internal_ip: IpAddr,
}

impl Identity {
    pub fn unique(layout: &Layout, machine: usize) -> Self {
        let card = layout.has_hardware_addresses.then(|| format!("52:54:00:00:00:{machine:02x}"));
        Self {
            system_uuid: format!("m{machine}"),
            hardware_addresses: card.into_iter().collect(),
            internal_ip: [10, 0, 0, 10 + machine as u8].into(),
        }
    }
}

pub struct Machine {
    pub node: usize,
    pub identity: Identity,
    pub boot_id: String,
    /// Every boot that it has had. No other machine has any of them.
    pub boots: Vec<String>,
    pub is_booted: bool,
    /// Where Ceph sees its new clients from.
    pub address: IpAddr,
    /// Every address that it has had, and since when.
    pub addresses: Vec<(IpAddr, Ms)>,
    /// The address that it will have after its next boot, if another.
    pub next_address: Option<IpAddr>,
    /// Another machine has its name. It may still run, and reach Ceph.
    pub is_replaced: bool,
    pub off: Outage,
    pub cut_from_api: Outage,
    pub cut_from_ceph: Outage,
    /// By node: its probes of this machine get no answer.
    pub hidden_from: [Outage; 7],
    pub kubelet_down: Outage,
    pub agent_down: Outage,
    /// A kubelet creates its Node only when it starts.
    pub will_register: bool,
    /// The `volumesInUse` that the kubelet last wrote.
    pub posted: Vec<usize>,
    pub clock_skew: i64,
    pub clients: Vec<Client>,
    pub agent: Option<Agent>,
}

impl Machine {
    pub fn new(identity: Identity, node: usize, address: IpAddr) -> Self {
        Self {
            node,
            identity,
            boot_id: String::new(),
            boots: Vec::new(),
            is_booted: false,
            address,
            addresses: Vec::new(),
            next_address: Some(address),
            is_replaced: false,
            off: Outage::default(),
            cut_from_api: Outage::default(),
            cut_from_ceph: Outage::default(),
            hidden_from: Default::default(),
            kubelet_down: Outage::default(),
            agent_down: Outage::default(),
            will_register: false,
            posted: Vec::new(),
            clock_skew: 0,
            clients: Vec::new(),
            agent: None,
        }
    }

    pub fn outages(&mut self) -> impl Iterator<Item = &mut Outage> {
        let Self { off, cut_from_api, cut_from_ceph, kubelet_down, agent_down, .. } = self;
        [off, cut_from_api, cut_from_ceph, kubelet_down, agent_down]
            .into_iter()
            .chain(&mut self.hidden_from)
    }

    pub fn has_had(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|(had, _)| *had == address)
    }

    pub fn uses(&self, address: IpAddr) -> bool {
        self.is_booted
            && (self.address == address || self.clients.iter().any(|it| it.address == address))
    }
}

impl World {
    /// The machine that has the node's name now.
    pub fn machine_of(&self, node: usize) -> usize {
        self.machines.iter().rposition(|it| it.node == node).expect("every node has a machine")
    }

    pub fn machine_in_boot(&self, boot_id: &str) -> Option<usize> {
        self.machines.iter().position(|it| it.boots.iter().any(|boot| boot == boot_id))
    }

    /// The machine that the failover began with, whatever it has taken for that machine since.
    pub fn machine_fenced_by(&self, failover: &Failover) -> Option<usize> {
        self.machine_in_boot(failover.status.as_ref()?.machine.as_ref()?.boot_ids.first()?)
    }

    pub fn reaches_api(&self, machine: usize) -> bool {
        let machine = &self.machines[machine];
        machine.is_booted
            && !machine.is_replaced
            && !machine.cut_from_api.at(self.now)
            && !self.api.down.at(self.now)
    }

    pub fn is_blocklisted(&self, client: &Client) -> bool {
        let cluster = self.layout.volumes[client.volume].cluster;
        cluster.is_some_and(|cluster| self.blocklists[cluster].blocks(client.address))
    }

    pub fn can_write(&self, machine: &Machine, client: &Client) -> bool {
        self.layout.volumes[client.volume].cluster.is_none()
            || !(machine.cut_from_ceph.at(self.now)
                || self.is_blocklisted(client)
                || client.broken_since.is_some())
    }

    pub fn clients(&self) -> impl Iterator<Item = (&Machine, &Client)> {
        self.machines.iter().flat_map(|machine| machine.clients.iter().map(move |it| (machine, it)))
    }

    pub fn fresh_address(&mut self) -> IpAddr {
        self.addresses_given += 1;
        self.layout.storage_address(self.addresses_given)
    }

    pub fn power_off(&mut self, number: usize, until: Ms) {
        let machine = &mut self.machines[number];
        machine.off.extend(self.now, until);
        (machine.is_booted, machine.agent) = (false, None);
        machine.clients.clear();
        self.disturb(until);
    }

    pub(super) fn boot(&mut self, number: usize) {
        let Machine { address, next_address, node, .. } = self.machines[number];
        let mut address = next_address.unwrap_or(address);
        let is_shared = self.layout.has_shared_address && node < 2;
        if !is_shared && self.machines.iter().any(|other| other.uses(address)) {
            address = self.fresh_address();
        }
        self.boots += 1;
        let machine = &mut self.machines[number];
        machine.boot_id = format!("boot-{}", self.boots);
        machine.boots.push(machine.boot_id.clone());
        (machine.is_booted, machine.will_register, machine.next_address) = (true, true, None);
        self.readdress(number, address);
        self.after(Event::Renew(number), 100..=900);
        note!(self, "m{number} boots as n{node}, in boot-{}, at {address}", self.boots);
    }

    pub fn readdress(&mut self, number: usize, address: IpAddr) {
        let machine = &mut self.machines[number];
        machine.address = address;
        machine.addresses.push((address, self.now));
    }

    /// Marks the clients whose volumes may from now on get another owner.
    pub(super) fn displace(&mut self, mover: Mover, is_meant: impl Fn(usize, &Client) -> bool) {
        for (number, machine) in self.machines.iter_mut().enumerate() {
            for client in machine.clients.iter_mut().filter(|client| is_meant(number, client)) {
                if client.old.is_none() {
                    client.old = Some((self.now, mover));
                    self.deeds.push(Deed::Displaced { client: client.id });
                }
            }
        }
    }
}
