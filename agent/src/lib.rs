//! Picket's agent. Observers look at the node, a pure judgement turns what they see into a
//! report, and reporters publish it.

mod addresses;
mod api_server;
pub mod check;
pub mod cleanup;
pub mod clients;
pub mod daemon;
mod finding;
mod health;
pub mod host;
pub mod judgement;
mod metrics;
pub mod monitors;
pub mod mounts;
pub mod network;
mod node_feature;
pub mod node_health;
pub mod observation;
mod old_pods;
pub mod peers;
