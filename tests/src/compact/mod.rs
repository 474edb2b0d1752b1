//! The compact lab: three nodes that also run Ceph and the control plane.

mod ceph_pods;
mod leaders;
mod pod_network;

pub(crate) use ceph_pods::{MONITOR_SERVICES, monitor_names_and_addresses};
pub use leaders::Role;
pub(crate) use leaders::etcd_members;

impl crate::Lab {
    pub fn is_compact(&self) -> bool {
        self.options.compact
    }
}
