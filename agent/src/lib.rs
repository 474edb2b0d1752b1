//! Picket's agent. Observers look at the node, a pure judgement turns what they see into a
//! report, and reporters publish it.

mod addresses;
mod api_server;
pub mod check;
mod clients;
pub mod daemon;
mod finding;
mod health;
pub mod host;
mod judgement;
mod metrics;
pub mod monitors;
pub mod mounts;
pub mod network;
mod node_feature;
mod node_health;
mod observation;
mod peers;
