//! Failures that are larger than a node, or smaller.

use anyhow::{Context, Result, ensure};

use crate::Lab;
use crate::machine::CONTROL;

impl Lab {
    /// Cuts the power of the control plane and boots it again. Its database is kept.
    pub fn power_cycle_control_plane(&self) -> Result<()> {
        self.unplug(CONTROL)?;
        self.machine(CONTROL).stop()?;
        self.start_control_plane()?;
        self.machine(CONTROL).wait_until_booted()
    }

    /// Boots nodes that were powered off, all at once, and returns when they are Ready.
    pub fn power_on_together(&self, nodes: &[&str]) -> Result<()> {
        for node in nodes {
            self.options.number(node)?;
            ensure!(!self.machine(node).is_on(), "{node} is already on");
            self.start_node(node)?;
        }
        nodes.iter().try_for_each(|node| self.wait_until_ready(node))
    }

    /// Sends a signal, such as `STOP` or `CONT`, to a node's kubelet. Its pods run on.
    pub fn signal_kubelet(&self, node: &str, signal: &str) -> Result<()> {
        // A node sees no processes but its own.
        let pid = self.on(node, &["pidof", "-s", "kubelet"]).context("the kubelet has ended")?;
        self.on(node, &["sh", "-c", r#"kill -s "$0" "$1""#, signal, pid.trim()]).map(drop)
    }
}
