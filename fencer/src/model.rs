//! What each action does to a cluster that is held in memory: that of `what-if`, of the planner's
//! tests or of the simulator. The executor asks the same of a real API server.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use picket_api::ceph_backend::MonitorRoute;
use picket_api::node_health::FENCERS_CONDITIONS;
use picket_api::{Failover, FailoverRemediation, NodeHealth};

use crate::answer::{self, Answer, Deleted, Error, Kind, Lesson, Removal};
use crate::ceph_daemons::{Daemon, Probed};
use crate::monitors::{Blocklist, Change, Command, DRILL_LASTS, FENCE_LASTS, MonitorError};
use crate::network_fence::{NetworkFence, Wanted};
use crate::plan::{Action, Seen};
use crate::snapshot::{
    Attachment, Cached, FencePath, NamedConfig, PathLease, PathPod, PinnedPod, Pod, PodState,
};
use crate::time::Moment;

/// Storage, with no preconditions. The defaults are those of a cluster that is only a snapshot:
/// its caches are never behind, and it has nothing that they do not hold.
pub trait Cluster {
    /// By its name, or by `NAMESPACE/NAME` if it has a namespace.
    fn get<K: Kind>(&mut self, name: &str) -> Option<K>;

    /// Creates or replaces it, and returns it as it is stored.
    fn store<K: Kind>(&mut self, object: K) -> K;

    /// Returns the object if a finalizer holds it.
    fn delete<K: Kind>(&mut self, _name: &str) -> Option<K> {
        None
    }

    /// Lets an action fail as a whole, with no effect.
    fn admit(&mut self, _action: &Action) -> Result<(), Error> {
        Ok(())
    }

    /// `None` if there is no such Node.
    fn read_node(&mut self, _name: &str) -> Option<Lesson> {
        Some(answer::nothing())
    }

    fn read_lease(&mut self, _node: &str) -> Option<Lesson> {
        None
    }

    /// The Node, in order to change it.
    fn node(&mut self, _name: &str) -> Option<core::Node> {
        None
    }

    fn store_node(&mut self, node: core::Node) -> Lesson {
        answer::node(node)
    }

    fn pods(&mut self, node: &str) -> Vec<Pod>;

    fn mark_failed(&mut self, _node: &str, _pod: &Pod) -> Result<(), Error> {
        Ok(())
    }

    /// Finds the pod by its UID.
    fn delete_pod(&mut self, _node: &str, _pod: &Pod, _by_force: bool) -> Result<Deleted, Error> {
        Err(Error::Conflict)
    }

    /// Through the Eviction API.
    fn evict_pod(&mut self, node: &str, pod: &Pod) -> Result<(), Error> {
        self.delete_pod(node, pod, false).map(drop)
    }

    fn attachments(&mut self, _node: &str) -> Vec<Attachment> {
        Vec::new()
    }

    fn delete_attachment(&mut self, _node: &str, _attachment: &Attachment) -> Result<(), Error> {
        Err(Error::Conflict)
    }

    fn config_map(&mut self, _namespace: &str, _name: &str) -> NamedConfig {
        NamedConfig::Missing
    }

    fn osds(&mut self, _route: &MonitorRoute) -> Result<Vec<SocketAddr>, MonitorError> {
        Ok(Vec::new())
    }

    fn fence_path(&mut self) -> FencePath {
        FencePath::default()
    }

    fn clear_fence_path(&mut self, _leases: &[PathLease], _pods: &[PathPod]) -> Result<(), Error> {
        Err(Error::Conflict)
    }

    /// The pod that runs with `--enable-fencing`.
    fn fencing_flag(&mut self) -> Option<String> {
        None
    }

    fn blocklist(&mut self, _route: &MonitorRoute) -> Result<Blocklist, MonitorError> {
        Err(MonitorError::NoQuorum)
    }

    fn edit_blocklist(&mut self, _command: &Command, _change: Change) -> Result<(), MonitorError> {
        Err(MonitorError::NoQuorum)
    }

    /// Those that are up.
    fn daemons(&mut self, _route: &MonitorRoute) -> Result<Vec<Daemon>, MonitorError> {
        Ok(Vec::new())
    }

    fn answers(&mut self, _daemon: &Daemon) -> bool {
        true
    }

    fn mark(&mut self, _route: &MonitorRoute, _daemons: &[Daemon]) -> Result<(), MonitorError> {
        Err(MonitorError::NoQuorum)
    }

    fn pinned_pods(&mut self) -> Vec<PinnedPod> {
        Vec::new()
    }

    fn pod_states(&mut self, _namespace: &str) -> Vec<PodState> {
        Vec::new()
    }

    fn retry_start(&mut self, _pod: &str) {}
}

/// Checks and lands the action with no time between.
pub fn carry_out(cluster: &mut impl Cluster, action: &Action, now: Moment) -> Answer {
    match check(cluster, action) {
        Ok(()) => land(cluster, action, now),
        Err(error) => Answer::to(action, Err(error)),
    }
}

/// Reads again what the action rests on.
pub fn check(cluster: &mut impl Cluster, action: &Action) -> Result<(), Error> {
    let (failover, fences) = action.rests_on();
    if let Some(failover) = failover {
        as_seen::<Failover>(cluster, failover)?;
    }
    for fence in fences {
        as_seen::<NetworkFence>(cluster, fence)?;
    }
    if let Action::SetPolicyStatus { deleted, .. } = action
        && deleted.iter().any(|name| cluster.get::<Failover>(name).is_some())
    {
        return Err(Error::Conflict);
    }
    Ok(())
}

/// Carries out an action that was sent at `asked`, and that has passed its check.
pub fn land(cluster: &mut impl Cluster, action: &Action, asked: Moment) -> Answer {
    let result = match (cluster.admit(action), action) {
        (Ok(()), _) => perform(cluster, action, asked),
        (Err(error), Action::RemovePods { node, pods, .. }) => {
            let removal = Removal { marked: Err(error.clone()), deleted: Err(error) };
            Ok(answer::pods_removed(node, pods, vec![removal; pods.len()]))
        }
        (Err(error), _) => Err(error),
    };
    Answer::to(action, result)
}

fn perform(cluster: &mut impl Cluster, action: &Action, asked: Moment) -> Result<Answer, Error> {
    let mut send = |command: &Command, change| {
        let edited = cluster.edit_blocklist(command, change);
        let read = edited.and_then(|()| cluster.blocklist(&command.route));
        Ok(answer::blocklist(action, &command.route, asked, read))
    };
    let lesson = match action {
        Action::Block { command, .. } => return send(command, Change::Add(FENCE_LASTS)),
        Action::BlockDrill(command) => return send(command, Change::Add(DRILL_LASTS)),
        Action::Unblock { command, .. } | Action::UnblockDrill(command) => {
            return send(command, Change::Remove);
        }
        Action::ReadBlocklist { route, .. } => {
            return Ok(answer::blocklist(action, route, asked, cluster.blocklist(route)));
        }
        Action::ReadDaemons(search) => {
            let listed = cluster.daemons(&search.route).map(|all| search.to_probe(all));
            let mut probe =
                |it: Probed| Probed { answers: Some(cluster.answers(&it.daemon)), ..it };
            let probed = listed.map(|list| list.into_iter().map(&mut probe).collect());
            return Ok(answer::daemons(search, asked, probed));
        }
        Action::MarkDaemons { route, lost, .. } => {
            return Ok(answer::daemons_marked(action, cluster.mark(route, lost.daemons())));
        }
        Action::ListPinnedPods => answer::pinned_pods(cluster.pinned_pods()),
        Action::RetryStart { namespace, name, uid } => {
            cluster.retry_start(name);
            answer::start_retried(namespace, uid)
        }
        Action::ListPodStates { namespace } => {
            answer::pod_states(namespace, asked, cluster.pod_states(namespace))
        }

        Action::ReadRemediation(key) => answer::remediation_read(key, asked, cluster.get(key)),
        Action::ListPods { node } => answer::pods(node, asked, cluster.pods(node)),
        Action::ReviewPods { node } => answer::pods_to_review(node, asked, cluster.pods(node)),
        Action::ReadConfigMap { namespace, name } => {
            answer::config_map(namespace, name, cluster.config_map(namespace, name))
        }
        Action::ListOsds(route) => answer::osds(route, cluster.osds(route)),
        Action::ReadLease { node } => answer::lease_read(node, asked, cluster.read_lease(node)),
        Action::ReadNode { node } => answer::with_health(
            answer::node_read(node, asked, cluster.read_node(node)),
            cluster.get(node),
        ),
        Action::ListAttachments { node } => {
            answer::attachments(node, asked, cluster.attachments(node))
        }
        Action::ReadFencePath { .. } => answer::fence_path(cluster.fence_path()),
        Action::ReadFencingFlag { namespace } => {
            answer::fencing_flag(namespace, 1, cluster.fencing_flag())
        }

        Action::SetBackendStatus { backend: new, .. } => {
            replace(cluster, &**new, |it| it.status.clone_from(&new.status))?
        }
        Action::SetPolicyStatus { policy: new, .. } => {
            replace(cluster, &**new, |it| it.status.clone_from(&new.status))?
        }
        Action::SetFailoverStatus { failover: new, .. } => {
            replace(cluster, &**new, |it| it.status.clone_from(&new.status))?
        }
        Action::SetRemediationStatus(new) => {
            let seen = Seen { name: FailoverRemediation::key(&new.metadata), ..Seen::of(&**new) };
            let stored =
                FailoverRemediation { status: new.status.clone(), ..as_seen(cluster, &seen)? };
            answer::stored(cluster.store(stored))
        }
        Action::GiveOrders(new) if new.resource_version().is_none() => create(cluster, &**new)?,
        Action::GiveOrders(new) => replace(cluster, &**new, |health| {
            health.spec.clone_from(&new.spec);
            next_generation(&mut health.metadata);
        })?,
        Action::SetHealthConditions { node, conditions, .. } => {
            let mut health: NodeHealth = cluster.get(node).ok_or(Error::Conflict)?;
            let stored = &mut health.status.get_or_insert_default().conditions;
            // It is a server-side apply, which drops those of the fencer's own that it leaves out.
            stored.retain(|it| !FENCERS_CONDITIONS.contains(&&*it.type_));
            merge(stored, conditions, |it| &it.type_);
            answer::stored(cluster.store(health))
        }
        Action::SetHealthSummary { node, summary } => {
            let mut health: NodeHealth = cluster.get(node).ok_or(Error::Conflict)?;
            health.status.get_or_insert_default().summary = Some(summary.clone());
            answer::stored(cluster.store(health))
        }
        Action::DeleteHealth(seen) => delete::<NodeHealth>(cluster, seen)?,
        Action::CreateFailover { failover, .. } => create(cluster, &**failover)?,
        Action::SetFinalizers { failover, finalizers } => {
            let mut failover: Failover = as_seen(cluster, failover)?;
            failover.finalizers_mut().clone_from(finalizers);
            answer::stored(cluster.store(failover))
        }
        Action::DeleteFailover(seen) => delete::<Failover>(cluster, seen)?,

        Action::SetNodeConditions { node, conditions, .. } => {
            edit_node(cluster, node, None, |node| {
                let stored = node.status.get_or_insert_default().conditions.get_or_insert_default();
                merge(stored, conditions, |it| &it.type_);
            })?
        }
        Action::SetTaints { node, resource_version, taints, .. } => {
            edit_node(cluster, node, Some(resource_version), |node| {
                node.spec.get_or_insert_default().taints = Some(taints.clone());
            })?
        }
        Action::CloseNode { node, resource_version } => {
            edit_node(cluster, node, Some(resource_version), |node| allow_pods(node, "0"))?
        }
        Action::ReopenNode { node, resource_version, pods } => {
            edit_node(cluster, node, Some(resource_version), |node| allow_pods(node, pods))?
        }
        Action::ReleaseVolumes { node, resource_version, keep, .. } => {
            edit_node(cluster, node, Some(resource_version), |node| {
                node.status.get_or_insert_default().volumes_in_use = Some(keep.clone());
            })?
        }

        Action::CreateFence { fence, .. }
        | Action::CreateUnfence { fence, .. }
        | Action::StartDrill(fence) => create(cluster, &**fence)?,
        Action::Unfence { fence, .. } | Action::UnfenceDrill(fence) => {
            let mut fence: NetworkFence = as_seen(cluster, fence)?;
            fence.spec.fence_state = Wanted::Unfenced;
            next_generation(&mut fence.metadata);
            answer::stored(cluster.store(fence))
        }
        Action::DeleteFence { fence, .. } | Action::DiscardFence(fence) => {
            delete::<NetworkFence>(cluster, fence)?
        }

        Action::ClearFencePath { leases, pods, .. } => {
            cluster.clear_fence_path(leases, pods)?;
            return Ok(answer::fence_path_cleared(Vec::new()));
        }
        Action::RemovePods { node, pods, .. } => {
            let removals = pods.iter().map(|pod| Removal {
                marked: cluster.mark_failed(node, pod),
                deleted: cluster.delete_pod(node, pod, true),
            });
            return Ok(answer::pods_removed(node, pods, removals.collect()));
        }
        Action::StopPods { node, pods, .. } => return Ok(stop_pods(cluster, node, pods)),
        Action::EvictPods { node, stateless } => {
            return Ok(stop_pods(cluster, node, stateless.pods()));
        }
        Action::DrainPods { node, drain } => return Ok(evict_pods(cluster, node, drain.pods())),
        Action::HealVolumes { node, sick } => return Ok(evict_pods(cluster, node, sick.pods())),
        Action::DeleteAttachments { node, attachments, .. } => {
            let results = attachments.iter().map(|it| cluster.delete_attachment(node, it));
            return Ok(answer::attachments_deleted(node, results.collect()));
        }
    };
    Ok(lesson.into())
}

fn stop_pods(cluster: &mut impl Cluster, node: &str, pods: &[Pod]) -> Answer {
    let results = pods.iter().map(|pod| cluster.delete_pod(node, pod, false).map(drop));
    answer::pods_stopped(node, pods, results.collect())
}

fn evict_pods(cluster: &mut impl Cluster, node: &str, pods: &[Pod]) -> Answer {
    let results = pods.iter().map(|pod| cluster.evict_pod(node, pod));
    answer::pods_stopped(node, pods, results.collect())
}

/// As the API server does when a spec changes.
pub fn next_generation(metadata: &mut ObjectMeta) {
    *metadata.generation.get_or_insert(0) += 1;
}

fn has_version(object: &impl Resource, version: &str) -> bool {
    object.meta().resource_version.as_deref().unwrap_or_default() == version
}

fn as_seen<K: Kind>(cluster: &mut impl Cluster, seen: &Seen) -> Result<K, Error> {
    let stored = cluster.get::<K>(&seen.name);
    stored.filter(|it| has_version(it, &seen.resource_version)).ok_or(Error::Conflict)
}

fn create<K: Kind>(cluster: &mut impl Cluster, object: &K) -> Result<Lesson, Error> {
    match cluster.get::<K>(&object.name_any()) {
        Some(_) => Err(Error::Conflict),
        None => Ok(answer::stored(cluster.store(object.clone()))),
    }
}

/// Writes a part of `new`, on condition of its version.
fn replace<K: Kind>(
    cluster: &mut impl Cluster,
    new: &K,
    edit: impl FnOnce(&mut K),
) -> Result<Lesson, Error> {
    let mut object = as_seen(cluster, &Seen::of(new))?;
    edit(&mut object);
    Ok(answer::stored(cluster.store(object)))
}

fn delete<K: Kind>(cluster: &mut impl Cluster, seen: &Seen) -> Result<Lesson, Error> {
    as_seen::<K>(cluster, seen)?;
    Ok(answer::deleted(seen, cluster.delete::<K>(&seen.name)))
}

fn edit_node(
    cluster: &mut impl Cluster,
    name: &str,
    version: Option<&str>,
    edit: impl FnOnce(&mut core::Node),
) -> Result<Lesson, Error> {
    let is_as_seen = |node: &core::Node| version.is_none_or(|it| has_version(node, it));
    let mut node = cluster.node(name).filter(is_as_seen).ok_or(Error::Conflict)?;
    edit(&mut node);
    Ok(cluster.store_node(node))
}

fn allow_pods(node: &mut core::Node, pods: &str) {
    let allocatable = node.status.get_or_insert_default().allocatable.get_or_insert_default();
    allocatable.insert("pods".into(), Quantity(pods.into()));
}

/// Leaves conditions of other types alone.
fn merge<C: Clone>(stored: &mut Vec<C>, conditions: &[C], type_of: fn(&C) -> &String) {
    for new in conditions {
        match stored.iter_mut().find(|old| type_of(old) == type_of(new)) {
            Some(old) => old.clone_from(new),
            None => stored.push(new.clone()),
        }
    }
}
