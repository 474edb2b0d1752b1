//! The `NetworkFence`s, and which failover each belongs to.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use picket_api::ceph_backend::MonitorRoute;
use picket_api::failover::{FailoverStatus, Fence};
use picket_api::node_health::{BackendReport, Report};

use super::{Backend, Facts, is_restored};
use crate::network_fence::{NetworkFence, NetworkFenceSpec, Record, Wanted};
use crate::snapshot::Snapshot;

#[derive(Default)]
pub(super) struct FenceIndex<'a> {
    by_cidr: BTreeMap<IpNet, Vec<(&'a str, &'a NetworkFence)>>,
    /// Those of ours that no failover names, by node.
    orphans: BTreeMap<String, Vec<(&'a NetworkFence, Record)>>,
}

impl<'a> FenceIndex<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut owned = BTreeSet::new();
        for failover in snapshot.failovers.values().filter(|it| !is_restored(it)) {
            match &failover.status {
                // Only one that was given up has any left, and they are to be deleted.
                Some(status) if status.phase.is_finished() => {
                    owned.extend(status.retired.iter().map(String::as_str))
                }
                Some(status) => owned.extend(objects_of(status).map(String::as_str)),
                None => {}
            }
        }
        let mut index = Self::default();
        for (name, object) in snapshot.fences.iter() {
            for cidr in object.spec.cidrs.iter().filter_map(|cidr| cidr.parse().ok()) {
                index.by_cidr.entry(cidr).or_default().push((name, object));
            }
            let is_orphan = !owned.contains(name) && !object.is_being_deleted();
            if let Some(record) = is_orphan.then(|| object.record()).flatten() {
                index.orphans.entry(record.node_name.clone()).or_default().push((object, record));
            }
        }
        index
    }
}

/// Whether the two are known to be in one Ceph cluster's blocklist.
pub fn share_blocklist(one: &Fence, other: &Fence) -> bool {
    one.backend == other.backend || one.covers.iter().any(|source| other.covers.contains(source))
}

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

    /// The objects that name any of these, and ask for this. Ceph keys its blocklist by the exact
    /// range, so one that merely overlaps is another entry.
    pub fn objects_naming(
        &self,
        cidrs: &[IpNet],
        wanted: Wanted,
    ) -> impl Iterator<Item = (&'a str, &'a NetworkFence)> {
        let naming = cidrs.iter().filter_map(|cidr| self.fences.by_cidr.get(cidr)).flatten();
        naming.copied().filter(move |(_, object)| object.spec.fence_state == wanted)
    }

    pub fn orphans(&self) -> impl Iterator<Item = &(&'a NetworkFence, Record)> {
        self.fences.orphans.values().flatten()
    }

    pub fn orphans_of(&self, node: &str) -> impl Iterator<Item = &(&'a NetworkFence, Record)> {
        self.fences.orphans.get(node).into_iter().flatten()
    }

    /// Every fence for a node of this name, whether a failover or only its object tells of it.
    pub fn fences_for(&self, node: &str) -> impl Iterator<Item = &Fence> {
        let mut fences: Vec<_> = self.orphans_of(node).map(|(_, record)| &record.fence).collect();
        let statuses = self.failovers_of(node).flat_map(|failover| &failover.status);
        fences.extend(statuses.flat_map(|status| status.fences.iter().chain(&status.ceded)));
        fences.into_iter()
    }

    /// The fences that have to be in Ceph's blocklist now.
    pub fn needed_fences(&self) -> impl Iterator<Item = &Fence> {
        let failovers = self.unfinished().filter(|it| it.phase().needs_fence());
        failovers.flat_map(|it| it.fences()).chain(self.orphans().map(|(_, record)| &record.fence))
    }

    /// How the fence's CephBackend reaches the monitors now, if it has a key that works and they
    /// are of the same cluster. Rook moves its monitors, and a quarantine can last for months.
    pub fn present_route(&self, fence: &Fence) -> Option<&MonitorRoute> {
        let route = self.backend_for(fence)?.monitor_route.as_ref()?;
        fence.monitors.as_ref().is_none_or(|at| at.via.fsid == route.fsid).then_some(route)
    }

    /// The fence's CephBackend, under whatever name it has now.
    pub fn backend_for(&self, fence: &Fence) -> Option<&Backend<'a>> {
        let is_renamed =
            |it: &&Backend| fence.covers.iter().any(|source| it.covers.contains(source));
        let named = self.backends.iter().find(|backend| backend.name == fence.backend);
        named.or_else(|| self.backends.iter().find(is_renamed))
    }

    /// What a report says of the fence's cluster, under either name.
    pub fn reports_on<'r>(&self, report: &'r Report, fence: &Fence) -> Vec<&'r BackendReport> {
        let renamed = self.backend_for(fence).map(|backend| &backend.name);
        let is_it = |it: &&BackendReport| it.name == fence.backend || Some(&it.name) == renamed;
        report.backends.iter().filter(is_it).collect()
    }
}
