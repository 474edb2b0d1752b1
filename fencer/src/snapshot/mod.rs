//! All that the planner knows about the cluster, as plain values. Any of it may be stale.

mod blocklist;
mod failover;
mod fence_path;
mod health;
mod installed;
mod keys;
mod node;
mod packing;
mod pinned_pod;
mod pod;
mod pod_network;
mod pod_state;
mod pod_volumes;
mod released;
mod remediation;
mod storage;
mod store;
mod tolerations;

use std::collections::BTreeMap;
use std::time::Duration;

use picket_api::ceph_backend::MonitorRoute;
use picket_api::{CephBackend, Failover, FailoverPolicy, FailoverRemediation, NodeHealth};

use crate::network_fence::{NetworkFence, NetworkFenceClass};
use crate::time::Moment;
pub use blocklist::{CommandResult, DaemonList, OsdList, ReadBack, Reading};
pub use failover::{AnyFailover, UNSUPPORTED, read_failover, unsupported};
pub use fence_path::{CONTROLLER_LABEL, FencePath, FencingFlag, PathLease, PathPod, Sidecar};
pub(crate) use health::{says_fenceable, sick_volumes};
pub use installed::{AGENT_LABELS, AgentPod, Definition, NODE_FEATURE_CRD};
pub use node::{Lease, Node};
pub use pinned_pod::{PINNED_DAEMONS, PinnedPod};
pub use pod::{FENCED_REASON, Pod};
pub use pod_network::PodNetwork;
pub use pod_state::{PodState, Stage};
pub use pod_volumes::PodVolume;
pub use storage::{
    Attachment, CSI_CONFIG_MAPS, Claim, CsiCluster, CsiConfig, NamedConfig, StorageClass, Volume,
};
pub(crate) use store::Reduced;
pub use store::{Cached, Store, Tag};
pub use tolerations::tolerates;

/// Older than any uncached read that the planner would still use.
const KEEP_READS: Duration = Duration::from_secs(60);
const LONGEST_BETWEEN_LISTS: Duration = Duration::from_secs(600);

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
    pub fence_classes: Store<NetworkFenceClass>,
    /// A plan does not wait for these three, as most failovers need none of them.
    pub remediations: Store<FailoverRemediation>,
    pub agents: Store<AgentPod>,
    pub node_feature_crd: Store<Definition>,
    /// The fencer's own.
    pub namespace: String,
    /// The pods of those nodes that the planner has asked about.
    pub pods: BTreeMap<String, PodList>,
    /// When the last uncached read of each node's Lease began.
    pub lease_reads: BTreeMap<String, Moment>,
    /// The same for each Node.
    pub node_reads: BTreeMap<String, Moment>,
    /// The same for each `FailoverRemediation` that was found, by its key.
    pub remediation_reads: BTreeMap<String, Moment>,
    /// The pods of the one node whose protection is being worked out, with its name.
    pub reviewed: Option<(String, PodList)>,
    /// The ConfigMaps that backends name, by namespace and name.
    pub named_configs: BTreeMap<(String, String), (Moment, NamedConfig)>,
    /// Where each cluster's OSDs listen. Read only with a key.
    pub osds: BTreeMap<MonitorRoute, OsdList>,
    /// The VolumeAttachments of nodes that are being failed over.
    pub attachments: BTreeMap<String, (Moment, Vec<Attachment>)>,
    /// Read only while a fence is on its way.
    pub fence_path: Option<FencePath>,
    /// By namespace. Read only where there is a `NetworkFenceClass`.
    pub fencing_flags: BTreeMap<String, FencingFlag>,
    /// Read only with a key.
    pub blocklists: BTreeMap<MonitorRoute, Reading>,
    /// By the cluster and the node. Read only with `markLostDaemons`, while a node is being fenced.
    pub daemons: BTreeMap<(MonitorRoute, String), DaemonList>,
    /// Rook's monitors and OSDs that are on no node. Read only while Ceph holds a failover up.
    pub pinned_pods: Option<(Moment, Vec<PinnedPod>)>,
    /// By namespace. Read only while a moved pod's replacement is not Ready.
    pub pod_states: BTreeMap<String, (Moment, Vec<PodState>)>,
    /// By the key of the action.
    pub commands: BTreeMap<String, CommandResult>,
    /// The error of each action whose last try failed, by its key.
    pub failures: BTreeMap<String, String>,
    /// The pods, by UID, that the API server would not remove at the last try, and the
    /// `NetworkFence`s, by name, that it would not create.
    pub refusals: BTreeMap<String, Refusal>,
}

/// An answer of the API server that leaves no doubt: the request has not been carried out.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub received: Moment,
    pub message: String,
    /// The pod's status is Failed all the same, so it will not run again.
    pub is_marked_failed: bool,
}

pub struct PodList {
    pub asked: Moment,
    pub received: Moment,
    pub pods: Vec<Pod>,
}

impl Snapshot {
    /// A second for each pod list that is kept, which is as fast as a busy API server gives them.
    pub fn time_to_list_all(&self) -> Duration {
        Duration::from_secs(self.pods.len() as u64).min(LONGEST_BETWEEN_LISTS)
    }

    /// How long a pod list does for a node that is still away. A new one is asked for after half of
    /// that. Any sooner, and those lists would crowd out the ones that a removal waits for.
    pub(crate) fn lifetime_of_lists(&self) -> Duration {
        2 * self.time_to_list_all()
    }

    pub fn forget_old_reads(&mut self, now: Moment) {
        let oldest = now - KEEP_READS;
        let keep_lists = KEEP_READS.max(self.lifetime_of_lists());
        self.pods.retain(|_, list| list.received + keep_lists > now);
        self.lease_reads.retain(|_, asked| *asked > oldest);
        self.node_reads.retain(|_, asked| *asked > oldest);
        self.remediation_reads.retain(|_, asked| *asked > oldest);
        self.attachments.retain(|_, (asked, _)| *asked > oldest);
        self.refusals.retain(|_, refusal| refusal.received > oldest);
        self.daemons.retain(|_, list| list.received > oldest);
        self.pinned_pods.take_if(|(received, _)| *received <= oldest);
        self.pod_states.retain(|_, (asked, _)| *asked > oldest);
        self.commands.retain(|_, result| result.received > oldest);
        self.blocklists.retain(|_, reading| {
            // Epochs go back when Ceph's monitors are restored, and then no read would be new enough.
            reading.newest.take_if(|read| read.received <= oldest);
            reading.tried > oldest
        });
        self.fence_path.take_if(|path| path.received <= oldest);
        self.reviewed.take_if(|(_, list)| list.received <= oldest);
        self.osds.retain(|route, _| self.blocklists.contains_key(route));
        // A backend must not turn unready because the API server is slow to answer.
        self.named_configs.retain(|(namespace, name), _| {
            let mut specs = self.backends.values().map(|backend| &backend.spec);
            specs.any(|it| it.namespace == *namespace && it.config_map.as_ref() == Some(name))
        });
    }

    /// The kinds without which no plan can be made, and that have not been listed yet.
    pub fn unlisted(&self) -> Vec<&'static str> {
        let classes = &self.fence_classes;
        let needs_class =
            self.backends.values().any(|it| it.spec.network_fence_class_name.is_some());
        let kinds = [
            ("networkfenceclasses", classes.is_listed() || classes.is_unserved() || !needs_class),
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
