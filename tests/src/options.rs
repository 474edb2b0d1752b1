//! The choices that are made when a lab is brought up.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// Well within the address plan, and more than most machines can run.
const MOST_NODES: u8 = 50;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    /// How many nodes there are. They are named n1, n2, ...
    pub nodes: u8,
    /// Picket waits for 2 s of silence, and kubelets update their status every second.
    pub tuned: bool,
    /// The kubelets' `nodeLeaseDurationSeconds`, if not the default. They renew four times in it.
    pub lease_seconds: Option<u32>,
    /// Nodes that reach the API through a second server. With none, there is no such server.
    pub second_api_server_for: Vec<String>,
    /// Install Picket.
    pub picket: bool,
    /// Install the stand-ins for ceph-csi and csi-addons.
    pub csi: bool,
    /// Groups of nodes. Ceph sees each group as one address that is on no interface.
    pub nat: Vec<Vec<String>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            nodes: 3,
            tuned: false,
            lease_seconds: None,
            second_api_server_for: Vec::new(),
            picket: true,
            csi: true,
            nat: Vec::new(),
        }
    }
}

impl Options {
    /// No node, and nothing installed.
    pub(crate) fn bare() -> Self {
        Self { nodes: 0, picket: false, csi: false, ..Self::default() }
    }

    /// Puts these nodes behind one more translated address.
    #[must_use]
    pub fn behind_nat(mut self, nodes: &[&str]) -> Self {
        self.nat.push(nodes.iter().map(|&it| it.into()).collect());
        self
    }

    pub(crate) fn validate(&self) -> Result<()> {
        ensure!(
            (1..=MOST_NODES).contains(&self.nodes),
            "a lab has 1 to {MOST_NODES} nodes, not {}",
            self.nodes
        );
        let mut translated = Vec::new();
        for group in &self.nat {
            ensure!(!group.is_empty(), "a NAT needs a node behind it");
            for node in group {
                self.number(node)?;
                ensure!(!translated.contains(&node), "{node} is behind two NATs");
                translated.push(node);
            }
        }
        Ok(())
    }

    pub(crate) fn node_names(&self) -> Vec<String> {
        (1..=self.nodes).map(|number| format!("n{number}")).collect()
    }

    /// The 2 of n2.
    pub(crate) fn number(&self, node: &str) -> Result<u8> {
        (1..=self.nodes).find(|number| node == format!("n{number}")).with_context(|| {
            let nodes = self.node_names().join(", ");
            format!("there is no node {node:?}; the lab has {nodes}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_labs_nodes_have_numbers() {
        let options = Options::default();
        assert_eq!(options.number("n3").unwrap(), 3);
        for name in ["n0", "n4", "n01", "ceph", ""] {
            assert!(options.number(name).is_err(), "{name}");
        }
    }

    #[test]
    fn impossible_labs_are_refused() {
        let with = |nodes| Options { nodes, ..Options::default() };
        assert!(with(3).behind_nat(&["n2", "n3"]).validate().is_ok());
        for options in [
            with(0),
            with(MOST_NODES + 1),
            with(2).behind_nat(&["n3"]),
            with(2).behind_nat(&[]),
            with(2).behind_nat(&["n1"]).behind_nat(&["n1"]),
        ] {
            assert!(options.validate().is_err(), "{options:?}");
        }
    }
}
