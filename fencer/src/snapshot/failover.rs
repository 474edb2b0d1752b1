//! A `Failover` that a later release has written.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use picket_api::Failover;

/// The reason of `Waiting` in the snapshot's copy of a `Failover` that this release cannot read
/// whole. That copy is never written back.
pub const UNSUPPORTED: &str = "UnsupportedVersion";

/// What this release does not know about the failover, if there is anything.
pub fn unsupported(failover: &Failover) -> Option<&Condition> {
    failover.waiting().filter(|waiting| waiting.reason == UNSUPPORTED)
}
