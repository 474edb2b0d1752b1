//! The means of keeping a node out, each with what it takes to raise and to lift.

pub mod csi_addons_path;
pub mod monitors;
pub mod network_fence;
pub mod scheduling;
mod unlifted;

pub use unlifted::Unlifted;
