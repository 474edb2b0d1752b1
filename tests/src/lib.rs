//! Real Kubernetes and real Ceph on one machine, in namespaces of their own.
//!
//! A [`Lab`] holds no state but the name of its folder, so any process can open one that is up.

pub mod admission;
mod api_servers;
pub mod casualties;
mod ceph;
mod cgroups;
pub mod compact;
mod credentials;
mod demo;
mod diagnostics;
mod failover;
mod fence_path;
mod firewall;
mod guest;
mod images;
pub mod installation;
mod kubernetes;
mod lifecycle;
mod load;
mod machine;
mod network;
mod node;
mod options;
mod originals;
mod other_driver;
mod outage;
mod picket;
pub mod plugin;
mod process;
pub mod prometheus;
mod release;
mod replicas;
mod rook;
mod second_ceph;
mod stand_ins;
mod timeline;
mod tool;
mod turns;
mod volume;
mod wait;
pub mod ways;
mod writer;

use std::path::PathBuf;

pub use api_servers::ApiServer;
pub use ceph::Blocklist;
pub use demo::demo;
pub use fence_path::{Office, Part};
pub use guest::{GUEST_ADDRESS, Guest};
pub use images::build as build_images;
pub use kubernetes::condition_is_true;
pub use lifecycle::{Running, api_scenario, guest_scenario, scenario, scenario_alone};
pub use load::Load;
pub use network::{MONITOR_ADDRESS, Network};
pub use options::{CephRelease, Options, Way};
pub use picket::PICKET_NAMESPACE;
pub use picket_ledger::{Ack, Audit, Moment};
pub use release::Release;
pub use replicas::Leader;
pub use rook::KEY_SECRET;
pub use second_ceph::{SECOND_CLUSTER, ipv6_twin};
pub use stand_ins::Storage;
pub use tool::Run;
pub use turns::{folder, name, take_turn};
pub use volume::Volume;
pub use wait::{holds_for, wait_for, wait_until};
pub use writer::{Owner, Writer};

/// A lab that is up.
pub struct Lab {
    folder: PathBuf,
    options: Options,
}
