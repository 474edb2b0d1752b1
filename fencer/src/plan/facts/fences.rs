//! The `NetworkFence`s, and which failover each belongs to.

use ipnet::IpNet;
use picket_api::failover::{FailoverStatus, Fence};

use super::Facts;
use crate::network_fence::{NetworkFence, NetworkFenceSpec, Record, Wanted};

/// The names of all a failover's `NetworkFence`s.
pub fn objects_of(status: &FailoverStatus) -> impl Iterator<Item = &String> {
    status.fences.iter().chain(&status.ceded).map(|fence| &fence.name).chain(&status.retired)
}

/// The object of a fence that is meant to stand.
pub enum Standing<'a> {
    Missing,
    /// Someone has changed it, or it is being deleted.
    Disturbed(&'a NetworkFence),
    Intact(&'a NetworkFence),
}

impl<'a> Facts<'a> {
    pub fn standing(&self, fence: &Fence) -> Standing<'a> {
        match self.snapshot.fences.get(&fence.name) {
            None => Standing::Missing,
            Some(it) if it.is_being_deleted() => Standing::Disturbed(it),
            Some(it) if it.spec != NetworkFenceSpec::of(fence, Wanted::Fenced) => {
                Standing::Disturbed(it)
            }
            Some(it) => Standing::Intact(it),
        }
    }

    /// The `Unfenced` objects that name any of these. csi-addons carries each out again whenever
    /// it restarts, and Ceph's blocklist counts no references.
    pub fn unfences_of(
        &self,
        cidrs: &[IpNet],
    ) -> impl Iterator<Item = (&'a str, &'a NetworkFence)> {
        self.snapshot.fences.iter().filter(|(_, object)| {
            object.spec.fence_state == Wanted::Unfenced && object.names_any(cidrs)
        })
    }

    /// Those of our `NetworkFence`s that are for a node of this name.
    pub fn records_of(&self, node: &str) -> impl Iterator<Item = Record> {
        let records = self.snapshot.fences.values().filter_map(|object| object.record());
        records.filter(move |record| record.node_name == node)
    }

    /// Those of ours that no unfinished failover names.
    pub fn orphans(&self) -> impl Iterator<Item = (&'a NetworkFence, Record)> {
        let is_owned = |name: &str| {
            self.unfinished().flat_map(|it| &it.status).flat_map(objects_of).any(|own| own == name)
        };
        let unowned = (self.snapshot.fences.iter())
            .filter(move |(name, object)| !object.is_being_deleted() && !is_owned(name));
        unowned.filter_map(|(_, object)| Some((object, object.record()?)))
    }
}
