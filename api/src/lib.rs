//! The resources of the API group `picket.dev/v1`. The CRDs are generated from these types.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their types")]

pub mod ceph_backend;
pub mod ceph_csi;
pub mod checks;
pub mod crds;
pub mod failover;
pub mod failover_policy;
pub mod manual;
pub mod node_health;
pub mod remediation;
mod schema;

pub use ceph_backend::CephBackend;
pub use failover::Failover;
pub use failover_policy::FailoverPolicy;
pub use node_health::NodeHealth;
#[cfg(feature = "daemon")]
pub use picket_daemon as daemon;
pub use remediation::FailoverRemediation;
