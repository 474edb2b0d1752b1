//! The name that `from_api` was released under.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::storage::v1::VolumeAttachment;

use super::{Attachment, PathLease, PathPod, Pod, Sidecar};
use crate::network_fence::CSIAddonsNode;

macro_rules! alias {
    ($($type:ty: ($($argument:ident: $of:ty),*),)*) => {$(
        impl $type {
            /// The same as [`Self::from_api`].
            pub fn distil($($argument: $of),*) -> Option<Self> {
                Self::from_api($($argument),*)
            }
        }
    )*};
}

alias! {
    Attachment: (attachment: VolumeAttachment, node: &str),
    PathLease: (lease: Lease),
    PathPod: (pod: core::Pod),
    Pod: (pod: core::Pod),
    Sidecar: (object: CSIAddonsNode),
}
