//! The choices that are made when a lab is brought up.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::Storage;

/// Well within the address plan, and more than most machines can run.
const MOST_NODES: u8 = 50;

/// The ways in which Picket can fence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Way {
    /// Through csi-addons, with no key
    #[default]
    CsiAddons,
    /// At the monitors, with no csi-addons and none of its CRDs
    Monitors,
    /// With a key and csi-addons
    Both,
}

impl Way {
    pub fn has_csi_addons(self) -> bool {
        self != Self::Monitors
    }

    pub fn has_key(self) -> bool {
        self != Self::CsiAddons
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum CephRelease {
    /// The machine's
    #[default]
    Installed,
    /// That of Debian's sid, with aes256k keys
    Current,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    /// How many nodes there are. They are named n1, n2, ...
    pub nodes: u8,
    /// Picket waits for 2 s of silence, and kubelets update their status every second. A compact
    /// lab's Ceph has the tuned profile too.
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
    #[serde(default)]
    pub fence: Way,
    #[serde(default)]
    pub ceph: CephRelease,
    /// Each of three nodes also runs Ceph and the control plane.
    #[serde(default)]
    pub compact: bool,
    /// A folder with the programs that take the stand-ins' place. Default: `PICKET_LAB_CSI_FROM`.
    #[serde(default)]
    pub csi_from: Option<PathBuf>,
    /// The stand-ins attach CephFS volumes too, as the originals do.
    #[serde(default)]
    pub attach_cephfs: bool,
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
            fence: Way::default(),
            ceph: CephRelease::default(),
            compact: false,
            csi_from: env::var_os("PICKET_LAB_CSI_FROM")
                .filter(|it| !it.is_empty())
                .map(PathBuf::from),
            attach_cephfs: false,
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
        ensure!(
            self.ceph == CephRelease::Installed || self.ceph_usr().join("bin/rbd-fuse").exists(),
            "the lab needs a current Ceph; `make setup` unpacks one"
        );
        if self.compact {
            ensure!(self.nodes == 3, "a compact lab has 3 nodes, not {}", self.nodes);
            ensure!(
                self.nat.is_empty() && self.second_api_server_for.is_empty(),
                "a compact lab has no NAT, and no API server but its nodes'"
            );
            ensure!(
                self.ceph_usr().join("bin/ceph-mgr").exists(),
                "a compact lab needs ceph-mgr; `make setup` installs it"
            );
        }
        self.csi_from.iter().filter(|_| self.csi).try_for_each(|it| crate::originals::check(it))?;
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

    pub(crate) fn attaches(&self, storage: Storage) -> bool {
        storage == Storage::Rbd || self.attach_cephfs || self.csi_from.is_some()
    }

    /// The `/usr` that has Ceph's programs, and the libraries that they need.
    pub(crate) fn ceph_usr(&self) -> PathBuf {
        match self.ceph {
            CephRelease::Installed => "/usr".into(),
            CephRelease::Current => picket_image::checkout().join("target/lab-ceph/usr"),
        }
    }

    /// The current rbd-fuse crashes on `-p`, and so maps images of its default pool only.
    pub(crate) fn rbd_pool(&self) -> &'static str {
        match self.ceph {
            CephRelease::Installed => "replicapool",
            CephRelease::Current => "rbd",
        }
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
            Options { compact: true, ..with(4) },
            Options { compact: true, ..with(3).behind_nat(&["n1"]) },
            with(2).behind_nat(&["n3"]),
            with(2).behind_nat(&[]),
            with(2).behind_nat(&["n1"]).behind_nat(&["n1"]),
        ] {
            assert!(options.validate().is_err(), "{options:?}");
        }
    }
}
