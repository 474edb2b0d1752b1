//! Stands in for csi-addons: a controller that passes each `NetworkFence` to the leading sidecar.

pub mod controller;
mod resources;
pub mod sidecar;

use resources::NetworkFenceSpec;

/// The controller sends a [`NetworkFenceSpec`] as one line of JSON, and gets this back.
type Answer = Result<(), String>;

const SIDECAR_PORT: u16 = 9070;

fn sidecar_lease(driver: &str) -> String {
    format!("{}-csi-addons", driver.replace('.', "-"))
}

fn sidecar_endpoint(pod: &str, namespace: &str) -> String {
    format!("pod://{pod}.{namespace}:{SIDECAR_PORT}")
}
