//! The address plan, the links between the machines and the switch, and what can happen to them.

use std::fmt::Write;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};

use crate::machine::{CEPH, CONTROL, Machine, SWITCH};
use crate::{Lab, Run};

/// The host number of the control plane and of Ceph, each on its network.
const SERVER: u8 = 2;
pub(crate) const API_ADDRESS: Ipv4Addr = Network::Cluster.address(SERVER);
pub(crate) const SECOND_API_ADDRESS: Ipv4Addr = Network::Cluster.address(SERVER + 1);
/// Where Ceph's monitor listens, on 3300 and 6789.
pub const MONITOR_ADDRESS: Ipv4Addr = Network::Storage.address(SERVER);
pub(crate) const API_SERVICE: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 1);
pub(crate) const SERVICE_NETWORK: &str = "10.96.0.0/16";
pub(crate) const POD_NETWORK: &str = "10.244.0.0/16";
const NAT_NETWORK: &str = "10.77.2.0/24";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Network {
    /// The API server, the kubelets and the pods.
    Cluster,
    /// Ceph.
    Storage,
}

impl Network {
    pub const BOTH: [Self; 2] = [Self::Cluster, Self::Storage];

    /// The name of the bridge, and of each machine's link to it.
    fn name(self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::Storage => "storage",
        }
    }

    const fn address(self, host: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, self as u8, host)
    }

    pub(crate) fn node_address(self, number: u8) -> Ipv4Addr {
        self.address(10 + number)
    }

    /// The switch's end of a machine's link.
    pub(crate) fn port(self, machine: &str) -> String {
        format!("{machine}-{}", self.name())
    }
}

pub(crate) fn pod_network(number: u8) -> String {
    format!("10.244.{number}.0/24")
}

fn nat_address(group: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 2, 1 + group)
}

pub(crate) fn ip(machine: &Machine, commands: &str) -> Result<()> {
    let mut ip = machine.network_command("ip")?;
    ip.args(["-batch", "-"]).pipe(commands.as_bytes()).map(drop)
}

impl Lab {
    /// A node's InternalIP.
    pub fn cluster_address(&self, node: &str) -> Result<Ipv4Addr> {
        Ok(Network::Cluster.node_address(self.options.number(node)?))
    }

    /// The address of a node's link to the storage network.
    pub fn storage_address(&self, node: &str) -> Result<Ipv4Addr> {
        Ok(Network::Storage.node_address(self.options.number(node)?))
    }

    /// The address that Ceph sees a node's clients at: its storage address, unless it is behind NAT
    /// or the lab is compact.
    pub fn address_seen_by_ceph(&self, node: &str) -> Result<Ipv4Addr> {
        if self.options.compact {
            return self.pod_network_address(node);
        }
        let mut groups = (0..).zip(&self.options.nat);
        match groups.find(|(_, nodes)| nodes.iter().any(|it| it == node)) {
            Some((group, _)) => Ok(nat_address(group)),
            None => self.storage_address(node),
        }
    }

    /// Takes a node's links to these networks down, on the switch's side.
    pub fn cut(&self, node: &str, networks: &[Network]) -> Result<()> {
        self.set_links(node, networks, "down")
    }

    /// Brings both of a node's links back up.
    pub fn heal(&self, node: &str) -> Result<()> {
        self.set_links(node, &Network::BOTH, "up")
    }

    fn set_links(&self, node: &str, networks: &[Network], state: &str) -> Result<()> {
        self.options.number(node)?;
        self.machine(node).pid()?;
        let command = |network: &Network| format!("link set {} {state}\n", network.port(node));
        let commands: String = networks.iter().map(command).collect();
        ip(&self.machine(SWITCH), &commands)
    }

    /// Fetches `http://ADDRESS:PORT/PATH` as a node would. A status of 400 or more is an error.
    pub fn http_get(&self, from_node: &str, url: &str) -> Result<String> {
        let curl = ["curl", "-sS", "--fail", "--max-time", "5", "--url", url];
        self.on(from_node, &curl)
    }

    /// Fetches a path from a pod's port, by way of the pod's node.
    pub fn pod_get(&self, namespace: &str, pod: &str, port: u16, path: &str) -> Result<String> {
        let found = self.get(&format!("-n {namespace} pod/{pod}"))?;
        let (node, address) = (found["spec"]["nodeName"].as_str())
            .zip(found["status"]["podIP"].as_str())
            .with_context(|| format!("{pod} has no address yet"))?;
        self.http_get(node, &format!("http://{address}:{port}{path}"))
    }

    pub(crate) fn plug_in_control(&self) -> Result<()> {
        self.plug_in(CONTROL, Network::Cluster, API_ADDRESS)?;
        ip(&self.machine(CONTROL), &self.pod_routes(Network::Cluster, None))
    }

    pub(crate) fn plug_in_ceph(&self) -> Result<()> {
        let ceph = self.machine(CEPH);
        self.plug_in(CEPH, Network::Storage, MONITOR_ADDRESS)?;
        ip(&ceph, &format!("route add {NAT_NETWORK} dev storage\n"))?;

        // Translating at Ceph's door looks the same from both ends as a router between them.
        let mut rules =
            "table ip nat { chain clients { type nat hook input priority 100\n".to_owned();
        for node in self.options.nat.iter().flatten() {
            let (own, seen) = (self.storage_address(node)?, self.address_seen_by_ceph(node)?);
            writeln!(rules, "ip saddr {own} snat to {seen}")?;
        }
        rules += "}\n}\n";
        let mut nft = ceph.network_command("nft")?;
        nft.args(["-f", "-"]).pipe(rules.as_bytes()).map(drop)
    }

    pub(crate) fn plug_in_node(&self, node: &str) -> Result<()> {
        let number = self.options.number(node)?;
        for network in Network::BOTH {
            self.plug_in(node, network, network.node_address(number))?;
        }
        let services = format!("route add {SERVICE_NETWORK} via {API_ADDRESS}\n");
        if self.options.compact {
            ip(&self.machine(node), &services)?;
            return self.join_pod_network(node);
        }
        ip(&self.machine(node), &(self.pod_routes(Network::Cluster, Some(number)) + &services))
    }

    /// Removes the links that a node still has, so that nothing it says while dying is heard.
    pub(crate) fn unplug(&self, node: &str) -> Result<()> {
        let switch = self.machine(SWITCH);
        let links = switch.network_command("ip")?.args(["-o", "link"]).run()?;
        let ports = Network::BOTH.map(|network| network.port(node));
        let ports = (ports.iter()).filter(|port| links.contains(&format!(" {port}@")));
        let (down, delete): (String, String) = ports
            .map(|port| (format!("link set {port} down\n"), format!("link del {port}\n")))
            .unzip();
        ip(&switch, &(down + &delete))
    }

    pub(crate) fn plug_in(&self, name: &str, network: Network, address: Ipv4Addr) -> Result<()> {
        let machine = self.machine(name);
        let (link, port, pid) = (network.name(), network.port(name), machine.pid()?);
        // A node keeps its hardware address over a power cut, so its peers' caches stay right.
        let mac: String = address.octets().map(|it| format!(":{it:02x}")).concat();
        let on_switch = format!(
            "link add {port} type veth peer name {link} address 02:00{mac} netns {pid}\n\
             link set {port} master {link} up\n"
        );
        ip(&self.machine(SWITCH), &on_switch)?;
        let on_machine =
            format!("link set lo up\naddress add {address}/24 dev {link}\nlink set {link} up\n");
        ip(&machine, &on_machine)
    }

    pub(crate) fn pod_routes(&self, over: Network, except: Option<u8>) -> String {
        let route = |number| {
            let node = over.node_address(number);
            format!("route add {} via {node}\n", pod_network(number))
        };
        let others = (1..=self.options.nodes).filter(|&number| Some(number) != except);
        others.map(route).collect()
    }
}
