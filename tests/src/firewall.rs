//! Packets that the switch drops. The sender gets no error, as it would from a rule of its own.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::machine::SWITCH;
use crate::{Lab, Run};

impl Lab {
    /// Drops this share of the packets to and from a node, at random, on both networks.
    pub fn lose_packets(&self, node: &str, percent: u8) -> Result<()> {
        let unlucky = |way| format!(r#"{way} "{node}-*" numgen random mod 100 < {percent}"#);
        self.drop_packets(node, &["iifname", "oifname"].map(unlucky))
    }

    /// Drops all that other machines send to a TCP port of a node.
    pub fn block_port(&self, node: &str, port: u16) -> Result<()> {
        self.drop_packets(node, &[format!(r#"oifname "{node}-*" tcp dport {port}"#)])
    }

    /// Undoes [`Lab::lose_packets`] and [`Lab::block_port`], and says how many packets they dropped.
    pub fn stop_dropping(&self, node: &str) -> Result<u64> {
        self.options.number(node)?;
        let listing = self.nft(&format!("list counter bridge {node} dropped"))?;
        self.nft(&format!("delete table bridge {node}"))?;
        let listing: Value = serde_json::from_slice(&listing)?;
        let mut objects = listing["nftables"].as_array().into_iter().flatten();
        objects.find_map(|it| it["counter"]["packets"].as_u64()).context("nft lists no counter")
    }

    fn drop_packets(&self, node: &str, matches: &[String]) -> Result<()> {
        self.options.number(node)?;
        let rule = |matching: &String| format!("{matching} counter name dropped drop\n");
        let rules: String = matches.iter().map(rule).collect();
        let chain = format!("chain passing {{ type filter hook forward priority 0\n{rules}}}");
        self.nft(&format!("table bridge {node} {{ counter dropped {{}}\n{chain}\n}}")).map(drop)
    }

    fn nft(&self, script: &str) -> Result<Vec<u8>> {
        let mut nft = self.machine(SWITCH).network_command("nft")?;
        nft.args(["--json", script]).pipe(&[])
    }
}
