//! Picket's fencer. Watches fill a snapshot, a pure planner turns it into actions, lanes
//! choose which of them start, and an executor carries those out beside the loop.

pub mod answer;
mod cache;
pub mod ceph_daemons;
pub mod daemon;
mod events;
mod executor;
pub mod lanes;
mod leader;
mod log_context;
mod metrics;
pub mod model;
pub mod monitors;
pub mod network_fence;
pub mod plan;
pub mod prerequisites;
pub mod retry;
pub mod snapshot;
pub mod time;
mod turns;
