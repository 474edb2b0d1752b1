//! The verbs and their flags.

use clap::{Args, Parser, Subcommand};
use k8s_openapi::jiff::SignedDuration;

use crate::kubeconfig::Connection;
use crate::terminal::Output;

/// Shows what Picket knows about nodes with Ceph volumes, and what it would do if one were lost.
#[derive(Parser)]
#[command(name = "kubectl-picket", bin_name = "kubectl picket", version)]
#[command(
    after_help = "Exit codes: 0 done, 1 failed or not confirmed, 2 bad usage, 3 `doctor` found a problem."
)]
pub struct Cli {
    #[command(subcommand)]
    pub verb: Verb,
    /// The format of the answer
    #[arg(short, long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    pub output: Output,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Subcommand)]
pub enum Verb {
    /// Show running failovers, what is sick, and what is not protected
    Status {
        /// List every node and pod, however many there are
        #[arg(long)]
        all: bool,
    },
    /// Show what would be fenced, moved and left if a node lost power now
    WhatIf {
        /// Several are lost together
        #[arg(required = true, value_name = "NODE", value_parser = object_name)]
        nodes: Vec<String>,
    },
    /// Look for all that would slow or stop a failover
    Doctor,
    /// Show a node's failover: its timeline, what holds it, and what to do
    Explain {
        #[arg(value_parser = object_name)]
        node: String,
    },
    /// Cut a node off from Ceph and move its pods, whatever the limits say
    Fence {
        #[arg(value_parser = object_name)]
        node: String,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
    /// Lift the fence of a machine that is off. If it is not off, this corrupts data
    Release(Release),
    /// Start no automatic failover for a while
    Pause {
        /// Default: all nodes
        #[arg(value_parser = object_name)]
        node: Option<String>,
        /// How long, such as 90m or 2h
        #[arg(long = "for", value_name = "DURATION", value_parser = crate::pause::duration)]
        length: SignedDuration,
    },
    /// End a pause
    Resume {
        /// Default: the pause of all nodes
        #[arg(value_parser = object_name)]
        node: Option<String>,
    },
    /// Print a snapshot with no secrets, as JSON, for a bug report
    Report,
    /// Print the CustomResourceDefinitions of this version
    #[command(long_flag = "print-crds")]
    Crds,
    /// Print a shell's completion script for the command `kubectl-picket`
    Completion { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Release {
    #[arg(value_parser = object_name)]
    pub node: String,
    /// Which Failover, if several fence machines of this name
    #[arg(long, value_name = "NAME")]
    pub failover: Option<String>,
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
    /// Go on although the machine shows life
    #[arg(long)]
    pub even_if_alive: bool,
}

/// A name goes into a URL and a field selector. `node/NAME` is what `kubectl get -o name` prints.
pub fn object_name(word: &str) -> Result<String, String> {
    let name = word.strip_prefix("node/").unwrap_or(word);
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    let is_valid = name.len() <= 253
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(is_allowed);
    is_valid
        .then(|| name.to_owned())
        .ok_or_else(|| "a name has up to 253 lowercase letters, digits, dashes and dots".into())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn no_two_flags_clash() {
        Cli::command().debug_assert();
    }

    #[test]
    fn a_name_cannot_change_the_request() {
        assert_eq!(object_name("node/n1.example").unwrap(), "n1.example");
        for word in ["", "..", "a/b", "a,spec.nodeName=b", "N1", &"a".repeat(254)] {
            assert!(object_name(word).is_err(), "{word}");
        }
    }
}
