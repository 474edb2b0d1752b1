//! What the planner can ask of the executor.

use std::time::Duration;

use k8s_openapi::api::core::v1::{NodeCondition, ObjectReference, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{Resource, ResourceExt};
use picket_api::ceph_backend::MonitorRoute;
use picket_api::failover::{Controller, Finding, Phase};
use picket_api::node_health::Summary;
use picket_api::{CephBackend, Failover, FailoverPolicy, FailoverRemediation, NodeHealth};

use super::facts::{Facts, Read, Seen};
use super::rules::fence_first::Fenced;
use super::rules::one_reboot::Drain;
use super::rules::only_fenced::Movable;
use super::rules::only_lost_daemons::Lost;
use super::rules::only_sick::Sick;
use super::rules::only_stateless::Stateless;
use super::rules::unfence_on_proof::MayUnfence;
use super::timing::EVENT_LIFETIME;
use crate::ceph_daemons::Search;
use crate::monitors::Command;
use crate::network_fence::NetworkFence;
use crate::snapshot::{Attachment, Cached, Node, PathLease, PathPod, Pod};
use crate::time::Moment;

#[derive(Default)]
pub struct Plan {
    /// The most urgent come first. None depends on another, so any subset may be carried out.
    pub actions: Vec<Action>,
    /// Events that tell of no write. Each is in one plan only.
    pub news: Vec<News>,
    /// When the passing of time alone could change the plan.
    pub wake: Option<Moment>,
}

impl Plan {
    pub(super) fn act(&mut self, action: Action) {
        self.actions.push(action);
    }

    /// Takes in the reads that have been asked for so far, at this place in the order of urgency.
    pub(super) fn read(&mut self, facts: &Facts) {
        self.actions.extend(facts.take_reads().into_iter().map(Action::from));
    }
}

/// An event, to be published once the write that it tells of has succeeded.
#[derive(Clone, Debug, PartialEq)]
pub struct News {
    pub about: ObjectReference,
    pub warning: bool,
    pub finding: Finding,
}

impl News {
    /// Kubernetes drops an event after an hour, so one that still holds is repeated after this.
    pub const LIFETIME: Duration = EVENT_LIFETIME;

    pub fn about(
        object: &impl Resource<DynamicType = ()>,
        warning: bool,
        finding: Finding,
    ) -> Self {
        Self { about: object.object_ref(&()), warning, finding }
    }

    pub fn about_node(node: &Node, warning: bool, finding: Finding) -> Self {
        let about = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Node".into()),
            name: Some(node.name.clone()),
            uid: Some(node.uid.clone()),
            ..Default::default()
        };
        Self { about, warning, finding }
    }

    /// One event for the pod, and one for its controller, which outlives it.
    pub(super) fn about_pod(
        [namespace, name, uid]: [&str; 3],
        controller: Option<&Controller>,
        warning: bool,
        finding: Finding,
    ) -> impl Iterator<Item = Self> {
        let about = |[api_version, kind, name, uid]: [&str; 4]| ObjectReference {
            api_version: Some(api_version.into()),
            kind: Some(kind.into()),
            namespace: Some(namespace.into()),
            name: Some(name.into()),
            uid: Some(uid.into()),
            ..Default::default()
        };
        let of_controller = controller.filter(|it| it.kind != "Node").map(|it| Self {
            about: about([&it.api_version, &it.kind, &it.name, &it.uid]),
            warning,
            finding: Finding {
                message: format!("pod {name}: {}", finding.message),
                ..finding.clone()
            },
        });
        [Self { about: about(["v1", "Pod", name, uid]), warning, finding }]
            .into_iter()
            .chain(of_controller)
    }
}

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
pub enum Action {
    ListPods {
        node: String,
    },
    ReadLease {
        node: String,
    },
    ReadNode {
        node: String,
    },
    /// They cannot be listed by node, so one list serves every node that has a failover.
    ListAttachments {
        node: String,
    },
    /// Looks in these namespaces, and in any that has a sidecar or a controller.
    ReadFencePath {
        namespaces: Vec<String>,
    },
    ReadFencingFlag {
        namespace: String,
    },
    /// The list has to be of this epoch at least.
    ReadBlocklist {
        route: MonitorRoute,
        epoch: u64,
    },
    /// Lists them at the monitors, and probes them.
    ReadDaemons(Search),
    ListPinnedPods,
    /// To find the replacements of moved pods.
    ListPodStates {
        namespace: String,
    },
    /// By `NAMESPACE/NAME`.
    ReadRemediation(String),
    /// As `ListPods`, for a node that nothing is wrong with, so that it can wait.
    ReviewPods {
        node: String,
    },
    ReadConfigMap {
        namespace: String,
        name: String,
    },
    ListOsds(MonitorRoute),

    SetBackendStatus {
        backend: Box<CephBackend>,
        news: Vec<News>,
    },
    /// Claims and frees slots too. `deleted` are the failovers that must indeed not exist.
    SetPolicyStatus {
        policy: Box<FailoverPolicy>,
        deleted: Vec<String>,
    },
    SetRemediationStatus(Box<FailoverRemediation>),
    /// Creates the object if it has no version.
    GiveOrders(Box<NodeHealth>),
    SetHealthConditions {
        node: String,
        conditions: Vec<Condition>,
        news: Vec<News>,
    },
    SetHealthSummary {
        node: String,
        summary: Summary,
    },
    DeleteHealth(Seen),
    /// Leaves the Node's other conditions alone.
    SetNodeConditions {
        node: String,
        conditions: Vec<NodeCondition>,
        news: Vec<News>,
    },

    /// `adopting` are the fences without a failover that it is created for.
    CreateFailover {
        failover: Box<Failover>,
        adopting: Vec<Seen>,
    },
    SetFailoverStatus {
        failover: Box<Failover>,
        from: Phase,
        news: Vec<News>,
    },
    SetFinalizers {
        failover: Seen,
        finalizers: Vec<String>,
    },
    DeleteFailover(Seen),

    SetTaints {
        /// The one that it is for, if any.
        failover: Option<Seen>,
        node: String,
        resource_version: String,
        taints: Vec<Taint>,
    },
    /// Sets the Node's allocatable pods to none.
    CloseNode {
        node: String,
        resource_version: String,
    },
    ReopenNode {
        node: String,
        resource_version: String,
        pods: String,
    },
    /// Gives each Lease the holder that is named in it, and then deletes the pods by force.
    ClearFencePath {
        leases: Vec<PathLease>,
        pods: Vec<PathPod>,
        news: Vec<News>,
    },
    CreateFence {
        failover: Seen,
        fence: Box<NetworkFence>,
    },
    /// Fences at the monitors.
    Block {
        failover: Seen,
        command: Command,
    },
    /// Marks OSDs down, or fails an MDS. It rests on no version of the failover, whose status
    /// changes several times a second just then.
    MarkDaemons {
        failover_uid: String,
        route: MonitorRoute,
        lost: Lost,
    },
    /// Marks them Failed, and deletes them without waiting for the kubelet.
    RemovePods {
        behind: Movable,
        node: String,
        pods: Vec<Pod>,
    },
    ReleaseVolumes {
        behind: Fenced,
        node: String,
        resource_version: String,
        keep: Vec<String>,
    },
    /// Releases the volumes of a deleted Node. One that is stuck loses the attacher's finalizer.
    DeleteAttachments {
        behind: Fenced,
        node: String,
        attachments: Vec<Attachment>,
    },
    /// Deletes them gracefully, which leaves their volumes to the kubelet.
    StopPods {
        failover: Seen,
        node: String,
        pods: Vec<Pod>,
    },
    /// The same for pods with no writable volume, on a node that is lost.
    EvictPods {
        stateless: Stateless,
        node: String,
    },
    /// Asks the Eviction API, which keeps to disruption budgets, to clear a node for its reboot.
    DrainPods {
        drain: Drain,
        node: String,
    },
    /// The same for the pods of sick volumes.
    HealVolumes {
        sick: Sick,
        node: String,
    },
    /// Annotates a replacement, at which its kubelet tries again to start it.
    RetryStart {
        namespace: String,
        name: String,
        uid: String,
    },
    Unfence {
        leave: MayUnfence,
        fence: Seen,
    },
    /// Repeats an unfence. Any other goes by `Unfence`, whose version keeps it from landing late.
    CreateUnfence {
        leave: MayUnfence,
        fence: Box<NetworkFence>,
    },
    DeleteFence {
        failover: Seen,
        fence: Seen,
    },
    /// Unfences at the monitors.
    Unblock {
        leave: MayUnfence,
        command: Command,
        news: Vec<News>,
    },

    StartDrill(Box<NetworkFence>),
    UnfenceDrill(Seen),
    BlockDrill(Command),
    UnblockDrill(Command),
    /// Deletes a `NetworkFence` that belongs to no failover and keeps no node out.
    DiscardFence(Seen),
}

impl From<Read> for Action {
    fn from(read: Read) -> Self {
        match read {
            Read::Pods(node) => Self::ListPods { node },
            Read::Lease(node) => Self::ReadLease { node },
            Read::Node(node) => Self::ReadNode { node },
            Read::Attachments(node) => Self::ListAttachments { node },
            Read::FencePath(namespaces) => Self::ReadFencePath { namespaces },
            Read::FencingFlag(namespace) => Self::ReadFencingFlag { namespace },
            Read::Blocklist(route, epoch) => Self::ReadBlocklist { route, epoch },
            Read::Daemons(search) => Self::ReadDaemons(search),
            Read::PinnedPods => Self::ListPinnedPods,
            Read::PodStates(namespace) => Self::ListPodStates { namespace },
            Read::Remediation(key) => Self::ReadRemediation(key),
            Read::PodsToReview(node) => Self::ReviewPods { node },
            Read::ConfigMap(namespace, name) => Self::ReadConfigMap { namespace, name },
            Read::Osds(route) => Self::ListOsds(route),
        }
    }
}

/// The guard `second-look`.
fn read_again(behind: &Fenced) -> (Option<&Seen>, &[Seen]) {
    (Some(behind.failover()), behind.objects())
}

/// The key of the action that marks this daemon. One node's OSDs share a command.
pub(super) fn marking_key(failover_uid: &str, route: &MonitorRoute, daemon: &str) -> String {
    let which = if daemon.starts_with("osd.") { "OSDs" } else { daemon };
    format!(
        "MarkDaemons {which} of {} for {failover_uid}",
        route.fsid.as_deref().unwrap_or_default()
    )
}

impl Action {
    /// The same for every try at one thing.
    pub fn key(&self) -> String {
        let subject = match self {
            Self::ListPods { node }
            | Self::ReadLease { node }
            | Self::ReadNode { node }
            | Self::ReviewPods { node }
            | Self::SetHealthSummary { node, .. }
            | Self::ReadFencingFlag { namespace: node }
            | Self::ListPodStates { namespace: node }
            | Self::ReadRemediation(node)
            | Self::EvictPods { node, .. }
            | Self::DrainPods { node, .. }
            | Self::HealVolumes { node, .. }
            | Self::CloseNode { node, .. }
            | Self::ReopenNode { node, .. }
            | Self::DeleteAttachments { node, .. }
            | Self::SetHealthConditions { node, .. }
            | Self::SetNodeConditions { node, .. }
            | Self::SetTaints { node, .. }
            | Self::RemovePods { node, .. }
            | Self::ReleaseVolumes { node, .. }
            | Self::StopPods { node, .. } => node.clone(),
            Self::DeleteHealth(seen)
            | Self::DeleteFailover(seen)
            | Self::SetFinalizers { failover: seen, .. }
            | Self::UnfenceDrill(seen)
            | Self::DiscardFence(seen)
            | Self::Unfence { fence: seen, .. }
            | Self::DeleteFence { fence: seen, .. } => seen.name.clone(),
            Self::SetBackendStatus { backend, .. } => backend.name_any(),
            Self::SetPolicyStatus { policy, .. } => policy.name_any(),
            Self::SetRemediationStatus(it) => FailoverRemediation::key(&it.metadata),
            Self::ListAttachments { .. } => "of all nodes".to_owned(),
            Self::ReadConfigMap { namespace, name } | Self::RetryStart { namespace, name, .. } => {
                format!("{namespace}/{name}")
            }
            Self::ReadFencePath { .. } => "of csi-addons".to_owned(),
            Self::ClearFencePath { leases, pods, .. } => {
                let mut names =
                    leases.iter().map(|lease| &lease.name).chain(pods.iter().map(|pod| &pod.name));
                names.next().cloned().unwrap_or_default()
            }
            Self::ReadBlocklist { route: MonitorRoute { secret, monitors, fsid }, .. }
            | Self::ListOsds(MonitorRoute { secret, monitors, fsid }) => {
                let cluster = fsid.as_deref().unwrap_or("a new cluster");
                format!("of {cluster} at {} with {secret}", monitors.join(","))
            }
            Self::Block { command, .. }
            | Self::Unblock { command, .. }
            | Self::BlockDrill(command)
            | Self::UnblockDrill(command) => command.subject.clone(),
            Self::ReadDaemons(Search { route, node, .. }) => {
                format!("of {} on {node}", route.fsid.as_deref().unwrap_or_default())
            }
            Self::MarkDaemons { failover_uid, route, lost } => {
                let first = lost.daemons().first().map_or("", |daemon| &daemon.name);
                return marking_key(failover_uid, route, first);
            }
            Self::ListPinnedPods => "of Rook".to_owned(),
            Self::GiveOrders(health) => health.name_any(),
            Self::CreateFailover { failover, .. } => failover.spec.node_name.clone(),
            Self::SetFailoverStatus { failover, .. } => failover.name_any(),
            Self::CreateFence { fence, .. }
            | Self::CreateUnfence { fence, .. }
            | Self::StartDrill(fence) => fence.name_any(),
        };
        format!("{} {subject}", <&str>::from(self))
    }

    pub fn is_read(&self) -> bool {
        matches!(
            self,
            Self::ListPods { .. }
                | Self::ReadLease { .. }
                | Self::ReadNode { .. }
                | Self::ListAttachments { .. }
                | Self::ReadFencePath { .. }
                | Self::ReadFencingFlag { .. }
                | Self::ReadBlocklist { .. }
                | Self::ReadDaemons(_)
                | Self::ListPinnedPods
                | Self::ListPodStates { .. }
                | Self::ReadRemediation(_)
                | Self::ReviewPods { .. }
                | Self::ReadConfigMap { .. }
                | Self::ListOsds(_)
        )
    }

    /// `None` for one that goes only to the API server.
    pub fn monitor_route(&self) -> Option<&MonitorRoute> {
        match self {
            Self::ReadBlocklist { route, .. }
            | Self::ListOsds(route)
            | Self::ReadDaemons(Search { route, .. })
            | Self::MarkDaemons { route, .. } => Some(route),
            Self::Block { command, .. }
            | Self::Unblock { command, .. }
            | Self::BlockDrill(command)
            | Self::UnblockDrill(command) => Some(&command.route),
            _ => None,
        }
    }

    pub fn news(&self) -> &[News] {
        match self {
            Self::SetBackendStatus { news, .. }
            | Self::SetHealthConditions { news, .. }
            | Self::SetNodeConditions { news, .. }
            | Self::ClearFencePath { news, .. }
            | Self::Unblock { news, .. }
            | Self::SetFailoverStatus { news, .. } => news,
            _ => &[],
        }
    }

    /// The `Failover` and the `NetworkFence`s that must still be as the planner saw them.
    pub fn rests_on(&self) -> (Option<&Seen>, &[Seen]) {
        match self {
            Self::RemovePods { behind, .. } => read_again(behind),
            Self::ReleaseVolumes { behind, .. } | Self::DeleteAttachments { behind, .. } => {
                read_again(behind)
            }
            Self::Unfence { leave, .. }
            | Self::CreateUnfence { leave, .. }
            | Self::Unblock { leave, .. } => (Some(leave.failover()), &[]),
            Self::CreateFence { failover, .. }
            | Self::Block { failover, .. }
            | Self::StopPods { failover, .. }
            | Self::DeleteFence { failover, .. } => (Some(failover), &[]),
            Self::EvictPods { stateless, .. } => (Some(stateless.failover()), &[]),
            Self::DrainPods { drain, .. } => (Some(drain.failover()), &[]),
            Self::SetTaints { failover, .. } => (failover.as_ref(), &[]),
            Self::CreateFailover { adopting, .. } => (None, adopting),
            _ => (None, &[]),
        }
    }
}
