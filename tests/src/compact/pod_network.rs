//! A stand-in for a network plugin that gives each node an address of the pod network, as Calico
//! does. Pods' traffic takes the storage link, so Ceph outlasts a cut of the cluster network.

use std::fs;
use std::net::Ipv4Addr;

use anyhow::Result;

use super::MONITOR_SERVICES;
use crate::machine::CEPH;
use crate::network::{POD_NETWORK, ip};
use crate::{Lab, Network, Run};

/// In a machine's folder, if it has been given another address than its first.
const ADDRESS: &str = "pod-network-address";
const ANNOTATION: &str = "projectcalico.org/IPv4IPIPTunnelAddr";
const TOOLBOX: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 2);

impl Lab {
    /// What the pods of other nodes see this node as. Its own pods see it as their gateway.
    pub fn pod_network_address(&self, node: &str) -> Result<Ipv4Addr> {
        let first = Ipv4Addr::new(10, 244, 0, 10 + self.options.number(node)?);
        let given = fs::read_to_string(self.machine(node).folder.join(ADDRESS));
        Ok(given.map_or(Ok(first), |text| text.parse())?)
    }

    /// In a compact lab, the node's own monitor sees it as the gateway of its pods.
    pub fn addresses_seen_by_ceph(&self, node: &str) -> Result<Vec<Ipv4Addr>> {
        let gateway = Ipv4Addr::new(10, 244, self.options.number(node)?, 1);
        let gateway = Some(gateway).filter(|_| self.options.compact);
        Ok([self.address_seen_by_ceph(node)?].into_iter().chain(gateway).collect())
    }

    /// Gives a node another address in 10.244.0.0/24: at once if it is on, and in every later boot.
    pub fn set_pod_network_address(&self, node: &str, address: Ipv4Addr) -> Result<()> {
        let (machine, old) = (self.machine(node), self.pod_network_address(node)?);
        fs::write(machine.folder.join(ADDRESS), address.to_string())?;
        if machine.is_on() {
            ip(&machine, &format!("address del {old}/24 dev storage\n"))?;
            self.take_pod_network_address(node)?;
            self.announce_pod_network_address(node)?;
        }
        Ok(())
    }

    pub(crate) fn join_pod_network(&self, node: &str) -> Result<()> {
        let routes = self.pod_routes(Network::Storage, Some(self.options.number(node)?));
        ip(&self.machine(node), &routes)?;
        self.take_pod_network_address(node)
    }

    fn take_pod_network_address(&self, node: &str) -> Result<()> {
        let (machine, address) = (self.machine(node), self.pod_network_address(node)?);
        ip(&machine, &format!("address add {address}/24 dev storage\n"))?;
        // Ahead of kube-proxy's masquerading, which takes the address of the outgoing interface.
        let rules = format!(
            "table ip tunnel\ndelete table ip tunnel\n\
             table ip tunnel {{ chain leaving {{ type nat hook postrouting priority 99\n\
             oifname storage ip saddr != {POD_NETWORK} ip daddr {POD_NETWORK} snat to {address}\n}}\n}}\n"
        );
        machine.network_command("nft")?.args(["-f", "-"]).pipe(rules.as_bytes())?;
        // The others may remember the address's last holder.
        let others = self.nodes().into_iter().map(|it| self.machine(&it)).filter(|it| it.is_on());
        let forget = format!("neighbour flush to {address}\n");
        others.into_iter().try_for_each(|other| ip(&other, &forget))
    }

    pub(crate) fn announce_pod_network_address(&self, node: &str) -> Result<()> {
        let annotation = format!("{ANNOTATION}={}", self.pod_network_address(node)?);
        self.kubectl(&["annotate", "--overwrite", "node", &self.node_name(node), &annotation])?;
        Ok(())
    }

    /// It has no kube-proxy, so each monitor's own node translates that monitor's Service for it.
    pub(crate) fn connect_toolbox(&self) -> Result<()> {
        let route = |(number, service)| {
            format!("route add {service} via {}\n", Network::Storage.node_address(number))
        };
        let services: String = (1..).zip(MONITOR_SERVICES).map(route).collect();
        let routes = self.pod_routes(Network::Storage, None) + &services;
        let routes = routes.replace('\n', &format!(" src {TOOLBOX}\n"));
        ip(&self.machine(CEPH), &format!("address add {TOOLBOX}/24 dev storage\n{routes}"))
    }
}
