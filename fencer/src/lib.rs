//! Picket's fencer. Watches fill a snapshot, a pure planner turns it into actions, and an
//! executor carries them out.

mod cache;
pub mod daemon;
mod events;
mod executor;
mod leader;
mod log_context;
mod metrics;
pub mod network_fence;
pub mod plan;
pub mod prerequisites;
pub mod retry;
pub mod snapshot;
pub mod time;
