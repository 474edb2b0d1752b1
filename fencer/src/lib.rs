//! Picket's fencer. Watches fill a snapshot, a pure planner turns it into actions, and an
//! executor carries them out.

mod cache;
pub mod daemon;
mod events;
mod executor;
mod metrics;
mod network_fence;
mod plan;
mod retry;
mod snapshot;
mod time;
