//! All that the planner knows about the cluster, as plain values. Any of it may be stale.

mod installed;
mod node;
mod pod;
mod storage;
mod store;

use std::collections::BTreeMap;

use picket_api::{CephBackend, Failover, FailoverPolicy, NodeHealth};

use crate::network_fence::NetworkFence;
use crate::time::Moment;
pub use installed::{AGENT_LABELS, AgentPod, Definition, NODE_FEATURE_CRD};
pub use node::{Lease, Node};
pub use pod::{FENCED_REASON, Pod, PodVolume};
pub use storage::{CSI_CONFIG_MAPS, Claim, CsiCluster, CsiConfig, StorageClass, Volume};
pub use store::{Cached, Store};

#[derive(Default)]
pub struct Snapshot {
    pub nodes: Store<Node>,
    pub leases: Store<Lease>,
    pub volumes: Store<Volume>,
    pub storage_classes: Store<StorageClass>,
    /// One for each of `CSI_CONFIG_MAPS`, by namespace.
    pub csi_configs: [Store<CsiConfig>; 2],
    pub backends: Store<CephBackend>,
    pub policies: Store<FailoverPolicy>,
    pub healths: Store<NodeHealth>,
    pub failovers: Store<Failover>,
    /// Not listed while csi-addons is not installed.
    pub fences: Store<NetworkFence>,
    /// No failover depends on these two, so a plan does not wait for them.
    pub agents: Store<AgentPod>,
    pub node_feature_crd: Store<Definition>,
    /// The pods of those nodes that the planner has asked about.
    pub pods: BTreeMap<String, PodList>,
    /// When the last uncached read of each node's Lease began.
    pub lease_reads: BTreeMap<String, Moment>,
    /// The error of each action whose last try failed, by its key.
    pub failures: BTreeMap<String, String>,
}

pub struct PodList {
    pub asked: Moment,
    pub received: Moment,
    pub pods: Vec<Pod>,
}

impl Snapshot {
    /// The kinds without which no plan can be made, and that have not been listed yet.
    pub fn unlisted(&self) -> Vec<&'static str> {
        let kinds = [
            ("nodes", self.nodes.is_listed()),
            ("leases", self.leases.is_listed()),
            ("persistentvolumes", self.volumes.is_listed()),
            ("storageclasses", self.storage_classes.is_listed()),
            ("configmaps", self.csi_configs.iter().all(Store::is_listed)),
            ("cephbackends", self.backends.is_listed()),
            ("failoverpolicies", self.policies.is_listed()),
            ("nodehealths", self.healths.is_listed()),
            ("failovers", self.failovers.is_listed()),
            ("networkfences", self.fences.is_listed() || self.fences.is_unserved()),
        ];
        kinds.into_iter().filter(|(_, listed)| !listed).map(|(kind, _)| kind).collect()
    }
}
