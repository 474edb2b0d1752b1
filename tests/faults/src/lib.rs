//! Real faults for the real agent, on a node that is nothing but a set of namespaces.

pub mod api_server;
pub mod check;
pub mod daemon;
pub mod disk;
pub mod fuse;
pub mod kubelet;
#[path = "../../stand-ins/src/node_plugin/loop_device.rs"]
mod loop_device;
pub mod metrics;
pub mod monitor;
pub mod network;
pub mod sandbox;

use std::time::Duration;

/// Several of the agent's rounds on a busy machine. How long it really takes is for the benchmark.
pub const DEADLINE: Duration = Duration::from_secs(45);
/// Two of the agent's rounds, within which a false finding would show.
pub const TWO_ROUNDS: Duration = Duration::from_secs(11);
