//! Picket's agent. Observers look at the node, a pure judgement turns what they see into a
//! report, and reporters publish it.

mod addresses;
mod clients;
pub mod daemon;
mod judgement;
mod metrics;
mod monitors;
mod netlink;
mod node_health;
mod observation;
mod peers;
