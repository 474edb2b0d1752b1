//! The API servers: which nodes use which, and how one can fail without saying so.

use std::fmt::Write;
use std::net::Ipv4Addr;

use anyhow::{Result, ensure};

use crate::machine::{CONTROL, Machine};
use crate::network::{API_ADDRESS, API_SERVICE, SECOND_API_ADDRESS, SERVICE_NETWORK};
use crate::{Lab, Network, Run};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ApiServer {
    /// On `control`. The administrator and the controllers use this one.
    First,
    /// On `api2`, in a lab with [`crate::Options::second_api_server_for`].
    Second,
}

impl ApiServer {
    pub const BOTH: [Self; 2] = [Self::First, Self::Second];

    fn address(self) -> Ipv4Addr {
        match self {
            Self::First => API_ADDRESS,
            Self::Second => SECOND_API_ADDRESS,
        }
    }

    pub(crate) fn settings(self) -> [(&'static str, String); 3] {
        [
            ("API_ADDRESS", API_ADDRESS.to_string()),
            ("OWN_ADDRESS", self.address().to_string()),
            ("SERVICE_NETWORK", SERVICE_NETWORK.to_owned()),
        ]
    }
}

impl Lab {
    /// Spreads the new connections of a node's kubelet and pods over these servers at random, as a
    /// load balancer and kube-proxy would, until the node is powered off. Open ones stay.
    pub fn balance_api(&self, node: &str, servers: &[ApiServer]) -> Result<()> {
        self.options.number(node)?;
        let to_api =
            format!("ip daddr . tcp dport {{ {API_SERVICE} . 443, {API_ADDRESS} . 6443 }}");
        let mut rules = String::new();
        for (left, server) in (1..=servers.len()).rev().zip(servers) {
            let address = server.address();
            writeln!(rules, "{to_api} numgen random mod {left} 0 dnat to {address}:6443")?;
        }
        // Ahead of the node's own rule, which knows only the first server.
        let chain =
            |hook| format!("chain {hook}s {{ type nat hook {hook} priority -110\n{rules}}}");
        let chains = ["prerouting", "output"].map(chain).join("\n");
        let script = format!("table ip api\ndelete table ip api\ntable ip api {{\n{chains}\n}}\n");
        let mut nft = self.machine(node).network_command("nft")?;
        nft.args(["-f", "-"]).pipe(script.as_bytes()).map(drop)
    }

    /// The nodes that have a connection to a server.
    pub fn api_clients(&self, server: ApiServer) -> Result<Vec<String>> {
        let mut ss = self.machine_of(server).network_command("ss")?;
        let sockets = ss.args(["-Htn", "state", "established", "sport", "6443"]).run()?;
        let mut clients = Vec::new();
        for node in self.nodes() {
            let address = self.cluster_address(&node)?;
            // The server's socket is of both families, where the kernel has IPv6.
            if sockets.replace(']', "").contains(&format!("{address}:")) {
                clients.push(node);
            }
        }
        Ok(clients)
    }

    /// Whether the `kubernetes` Service lists a server. A dead one stays until its lease expires.
    pub fn is_advertised(&self, server: ApiServer) -> Result<bool> {
        let slice = self.get("endpointslice/kubernetes")?;
        let mut endpoints = slice["endpoints"].as_array().into_iter().flatten();
        Ok(endpoints.any(|it| it["addresses"][0] == server.address().to_string()))
    }

    /// Sends a signal, such as `STOP` or `CONT`. A frozen server's kernel still answers TCP.
    pub fn signal_api_server(&self, server: ApiServer, signal: &str) -> Result<()> {
        // A machine sees no processes but its own.
        let script = r#"kill -s "$0" "$(pidof -s kube-apiserver)""#;
        self.machine_of(server).command("sh")?.args(["-c", script, signal]).run().map(drop)
    }

    /// Cuts the second server's power, so that it closes no connection.
    pub fn power_off_second_api_server(&self) -> Result<()> {
        let machine = self.machine_of(ApiServer::Second);
        ensure!(machine.is_on(), "there is no second API server");
        self.unplug(&machine.name)?;
        machine.stop()
    }

    pub(crate) fn start_second_api_server(&self) -> Result<()> {
        let machine = self.machine_of(ApiServer::Second);
        let unbooted = machine.start(CONTROL, &ApiServer::Second.settings())?;
        self.plug_in(&machine.name, Network::Cluster, SECOND_API_ADDRESS)?;
        for node in &self.options.second_api_server_for {
            self.balance_api(node, &[ApiServer::Second])?;
        }
        unbooted.boot()?;
        machine.wait_until_booted()
    }

    fn machine_of(&self, server: ApiServer) -> Machine {
        self.machine(match server {
            ApiServer::First => CONTROL,
            ApiServer::Second => "api2",
        })
    }
}
