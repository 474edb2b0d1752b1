//! Why a fence is not lifted yet.

use picket_api::failover::Finding;

use crate::monitors::MonitorError;
use crate::plan::reason::Reason;

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum Unlifted {
    #[error("NetworkFence {0} was changed or deleted, and is being put back")]
    FenceDisturbed(String),
    #[error(
        "csi-addons has not answered the unfence of NetworkFence {0}; if that lasts, check its controller, and the csi-addons sidecar of the driver"
    )]
    UnfenceUnanswered(String),
    #[error(
        "csi-addons could not lift NetworkFence {0}, and keeps trying; the secret's Ceph user needs `allow command \"osd blocklist\"`: {1}"
    )]
    UnfenceFailed(String, String),
    #[error("{0} still needs the same address fenced")]
    AddressStillFenced(String),
    #[error(
        "NetworkFence {0} is lifted, and is being deleted; if that lasts, check the csi-addons controller"
    )]
    FenceNotDeleted(String),
    #[error("waiting to read back from Ceph's monitors that the fence is gone")]
    NotReadBack,
    #[error("{0}")]
    Monitors(MonitorError),
}

impl Unlifted {
    pub fn why(&self) -> Finding {
        if let Self::Monitors(error) = self { error.finding() } else { self.finding() }
    }

    /// Whether it is more than the usual wait for Ceph.
    pub fn is_trouble(&self) -> bool {
        !matches!(self, Self::UnfenceUnanswered(_) | Self::FenceNotDeleted(_) | Self::NotReadBack)
    }
}
