//! What the answer to an action teaches the snapshot, ahead of the watches.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::net::SocketAddr;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as core;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use picket_api::ceph_backend::MonitorRoute;
use picket_api::node_health::MAX_OSDS;
use picket_api::{CephBackend, Failover, FailoverPolicy, FailoverRemediation, NodeHealth};
use serde::de::DeserializeOwned;

use crate::ceph_daemons::{Probed, Search};
use crate::monitors::{Blocklist, MonitorError};
use crate::network_fence::NetworkFence;
use crate::plan::{Action, Seen};
use crate::retry::Outcome;
use crate::snapshot::{
    Attachment, Cached, CommandResult, DaemonList, FencePath, FencingFlag, NamedConfig, PinnedPod,
    Pod, PodList, PodState, ReadBack, Refusal, Snapshot, Store,
};
use crate::time::Moment;

/// Is given the time at which the answer came.
pub type Lesson = Box<dyn FnOnce(&mut Snapshot, Moment)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    /// The object is missing, is there already, or is not the version that the request names.
    Conflict,
    /// The request has not been carried out, and never will be.
    Refused(String),
    /// The request may have been carried out, or may yet be.
    Unknown(String),
}

impl Error {
    /// Says which of an action's pods it is about.
    pub(crate) fn about_pod(self, namespace: &str, name: &str) -> Self {
        let named = |message| format!("pod {namespace}/{name}: {message}");
        match self {
            Self::Conflict => Self::Conflict,
            Self::Refused(message) => Self::Refused(named(message)),
            Self::Unknown(message) => Self::Unknown(named(message)),
        }
    }
}

/// The kinds that the fencer writes, and keeps whole.
pub trait Kind:
    Cached<Object = Self> + Resource<DynamicType = ()> + Clone + Debug + PartialEq + DeserializeOwned
{
    fn store(snapshot: &mut Snapshot) -> &mut Store<Self>;
}

macro_rules! kinds {
    ($($kind:ty: $store:ident),*) => {$(
        impl Kind for $kind {
            fn store(snapshot: &mut Snapshot) -> &mut Store<Self> {
                &mut snapshot.$store
            }
        }
    )*};
}

kinds!(CephBackend: backends, FailoverPolicy: policies, NodeHealth: healths);
kinds!(Failover: failovers, NetworkFence: fences, FailoverRemediation: remediations);

pub struct Answer {
    pub outcome: Outcome,
    pub lesson: Lesson,
}

impl From<Lesson> for Answer {
    fn from(lesson: Lesson) -> Self {
        Self { outcome: Outcome::Ok, lesson }
    }
}

impl Answer {
    /// Adds what any try at the action, successful or not, says about a refusal.
    pub fn to(action: &Action, result: Result<Self, Error>) -> Self {
        let (about, refused): (Vec<_>, _) = match (action, &result) {
            (Action::CreateFence { fence, .. }, Err(Error::Refused(message))) => {
                (vec![fence.name_any()], Some(message.clone()))
            }
            (Action::CreateFence { fence, .. }, _) => (vec![fence.name_any()], None),
            (Action::RemovePods { pods, .. }, Err(Error::Unknown(_))) => {
                (pods.iter().map(|pod| pod.uid.clone()).collect(), None)
            }
            _ => (Vec::new(), None),
        };
        let Self { outcome, lesson } =
            result.unwrap_or_else(|error| Self { outcome: error.into(), lesson: nothing() });
        let lesson: Lesson = Box::new(move |snapshot, at| {
            lesson(snapshot, at);
            about.into_iter().for_each(|key| note_refusal(snapshot, key, &refused, false, at));
        });
        Self { outcome, lesson }
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        match error {
            Error::Conflict => Self::Conflict,
            Error::Refused(message) | Error::Unknown(message) => Self::Error(message),
        }
    }
}

fn note_refusal(
    snapshot: &mut Snapshot,
    key: String,
    message: &Option<String>,
    is_marked_failed: bool,
    received: Moment,
) {
    match message.clone() {
        Some(message) => {
            snapshot.refusals.insert(key, Refusal { received, message, is_marked_failed })
        }
        None => snapshot.refusals.remove(&key),
    };
}

pub fn nothing() -> Lesson {
    Box::new(|_, _| {})
}

pub fn stored<K: Kind>(object: K) -> Lesson {
    Box::new(|snapshot, at| K::store(snapshot).learn(object, at))
}

/// `held` is the object, while a finalizer keeps it.
pub fn deleted<K: Kind>(seen: &Seen, held: Option<K>) -> Lesson {
    let Seen { name, resource_version } = seen.clone();
    let (name, resource_version) = (Some(name), Some(resource_version));
    let gone = ObjectMeta { name, resource_version, ..Default::default() };
    match held {
        Some(held) => stored(held),
        None => Box::new(move |snapshot, _| K::store(snapshot).remove(&gone)),
    }
}

pub fn node(node: core::Node) -> Lesson {
    Box::new(|snapshot, at| snapshot.nodes.learn(node, at))
}

pub fn lease(lease: Lease) -> Lesson {
    Box::new(|snapshot, at| snapshot.leases.learn(lease, at))
}

pub fn node_read(name: &str, asked: Moment, found: Option<Lesson>) -> Lesson {
    let name = name.to_owned();
    Box::new(move |snapshot, at| {
        // A read that contradicts the cache confirms nothing until the watch has caught up.
        let agrees = found.is_some() || snapshot.nodes.get(&name).is_none();
        found.into_iter().for_each(|lesson| lesson(snapshot, at));
        if agrees {
            snapshot.node_reads.insert(name, asked);
        }
    })
}

/// The guard `report-read`: adds the node's report to a read of the Node. A watch that is held up
/// would hide a new address.
pub fn with_health(read: Lesson, health: Option<NodeHealth>) -> Lesson {
    Box::new(move |snapshot, at| {
        health.into_iter().for_each(|health| stored(health)(snapshot, at));
        read(snapshot, at);
    })
}

/// One that is missing confirms nothing, and the watch will remove it.
pub fn remediation_read(key: &str, asked: Moment, found: Option<FailoverRemediation>) -> Lesson {
    let key = key.to_owned();
    Box::new(move |snapshot, at| {
        if let Some(found) = found {
            stored(found)(snapshot, at);
            snapshot.remediation_reads.insert(key, asked);
        }
    })
}

pub fn lease_read(node: &str, asked: Moment, found: Option<Lesson>) -> Lesson {
    let node = node.to_owned();
    Box::new(move |snapshot, at| {
        found.into_iter().for_each(|lesson| lesson(snapshot, at));
        snapshot.lease_reads.insert(node, asked);
    })
}

pub fn pods(node: &str, asked: Moment, pods: Vec<Pod>) -> Lesson {
    let node = node.to_owned();
    Box::new(move |snapshot, received| {
        snapshot.pods.insert(node, PodList { asked, received, pods });
    })
}

pub fn attachments(node: &str, asked: Moment, found: Vec<Attachment>) -> Lesson {
    let node = node.to_owned();
    Box::new(move |snapshot, _| drop(snapshot.attachments.insert(node, (asked, found))))
}

/// Keeps those of the nodes that have a failover.
pub fn all_attachments(asked: Moment, mut found: BTreeMap<String, Vec<Attachment>>) -> Lesson {
    Box::new(move |snapshot, _| {
        let unfinished = snapshot.failovers.values().filter(|it| !it.phase().is_finished());
        for node in BTreeSet::from_iter(unfinished.map(|it| &it.spec.node_name)) {
            snapshot
                .attachments
                .insert(node.clone(), (asked, found.remove(node).unwrap_or_default()));
        }
    })
}

pub fn pods_to_review(node: &str, asked: Moment, pods: Vec<Pod>) -> Lesson {
    let node = node.to_owned();
    Box::new(move |snapshot, received| {
        snapshot.reviewed = Some((node, PodList { asked, received, pods }));
    })
}

pub fn config_map(namespace: &str, name: &str, config: NamedConfig) -> Lesson {
    let key = (namespace.to_owned(), name.to_owned());
    Box::new(move |snapshot, received| drop(snapshot.named_configs.insert(key, (received, config))))
}

/// It is never a failure, as the key need not have that cap, and the blocklist's read tells of the rest.
pub fn osds(route: &MonitorRoute, result: Result<Vec<SocketAddr>, MonitorError>) -> Lesson {
    let route = route.clone();
    Box::new(move |snapshot, received| {
        let list = snapshot.osds.entry(route).or_default();
        (list.tried, list.is_forbidden) =
            (received, matches!(result, Err(MonitorError::CannotList(..))));
        if result.as_ref().is_err_and(MonitorError::may_pass) {
            return;
        }
        let mut hosts = BTreeSet::new();
        let each = result.into_iter().flatten().filter(|it| hosts.insert(it.ip()));
        // Enough to leave some when a node's own are taken out.
        list.addresses = Some(each.take(8 * MAX_OSDS).collect());
    })
}

pub fn fence_path(path: FencePath) -> Lesson {
    Box::new(|snapshot, received| snapshot.fence_path = Some(FencePath { received, ..path }))
}

/// `set_in` is one of the namespace's `pods` that has ceph-csi's own fencing on.
pub fn fencing_flag(namespace: &str, pods: usize, set_in: Option<String>) -> Lesson {
    let namespace = namespace.to_owned();
    Box::new(move |snapshot, received| {
        snapshot.fencing_flags.insert(namespace, FencingFlag { received, pods, set_in });
    })
}

pub fn pinned_pods(pods: Vec<PinnedPod>) -> Lesson {
    Box::new(|snapshot, received| snapshot.pinned_pods = Some((received, pods)))
}

pub fn pod_states(namespace: &str, asked: Moment, mut pods: Vec<PodState>) -> Lesson {
    let namespace = namespace.to_owned();
    Box::new(move |snapshot, _| {
        let before = snapshot.pod_states.get(&namespace).into_iter().flat_map(|(_, pods)| pods);
        let retried: BTreeSet<_> = before.filter(|it| it.was_retried).map(|it| &it.uid).collect();
        pods.iter_mut().for_each(|pod| pod.was_retried = retried.contains(&pod.uid));
        snapshot.pod_states.insert(namespace, (asked, pods));
    })
}

pub fn start_retried(namespace: &str, uid: &str) -> Lesson {
    let (namespace, uid) = (namespace.to_owned(), uid.to_owned());
    Box::new(move |snapshot, _| {
        let pods = snapshot.pod_states.get_mut(&namespace).into_iter().flat_map(|(_, pods)| pods);
        pods.filter(|pod| pod.uid == uid).for_each(|pod| pod.was_retried = true);
    })
}

fn outcome_at_monitors<T>(result: &Result<T, MonitorError>) -> Outcome {
    result.as_ref().map_or_else(|error| Outcome::Error(error.to_string()), |_| Outcome::Ok)
}

pub fn daemons(
    search: &Search,
    asked: Moment,
    daemons: Result<Vec<Probed>, MonitorError>,
) -> Answer {
    let (outcome, key) =
        (outcome_at_monitors(&daemons), (search.route.clone(), search.node.clone()));
    let lesson: Lesson = Box::new(move |snapshot, received| {
        snapshot.daemons.insert(key, DaemonList { asked, received, daemons });
    });
    Answer { outcome, lesson }
}

pub fn daemons_marked(action: &Action, result: Result<(), MonitorError>) -> Answer {
    let (outcome, key) = (outcome_at_monitors(&result), action.key());
    let lesson: Lesson = Box::new(move |snapshot, received| {
        snapshot.commands.insert(key, CommandResult { received, error: result.err() });
    });
    Answer { outcome, lesson }
}

/// For a read of the blocklist, and for a command, which ends with one.
pub fn blocklist(
    action: &Action,
    route: &MonitorRoute,
    asked: Moment,
    result: Result<Blocklist, MonitorError>,
) -> Answer {
    let outcome = outcome_at_monitors(&result);
    let (route, command) = (route.clone(), (!action.is_read()).then(|| action.key()));
    let lesson: Lesson = Box::new(move |snapshot, received| {
        let reading = snapshot.blocklists.entry(route).or_default();
        let error = result.map(|list| reading.take(ReadBack { asked, received, list })).err();
        match command {
            Some(key) => drop(snapshot.commands.insert(key, CommandResult { received, error })),
            None => (reading.tried, reading.error) = (received, error),
        }
    });
    Answer { outcome, lesson }
}

/// The first error among deletions. A conflict is none: the object is gone, or its name is another's.
fn outcome_of(results: impl IntoIterator<Item = Result<(), Error>>) -> Outcome {
    let mut errors = results.into_iter().filter_map(Result::err);
    errors.find(|error| *error != Error::Conflict).map_or(Outcome::Ok, Outcome::from)
}

/// `results` are those of the pods' deletions.
pub fn fence_path_cleared(results: Vec<Result<(), Error>>) -> Answer {
    Answer {
        outcome: outcome_of(results),
        lesson: Box::new(|snapshot, _| snapshot.fence_path = None),
    }
}

pub fn attachments_deleted(node: &str, results: Vec<Result<(), Error>>) -> Answer {
    let node = node.to_owned();
    let lesson: Lesson = Box::new(move |snapshot, _| drop(snapshot.attachments.remove(&node)));
    Answer { outcome: outcome_of(results), lesson }
}

fn naming(pod: &Pod, result: Result<(), Error>) -> Result<(), Error> {
    result.map_err(|error| error.about_pod(&pod.namespace, &pod.name))
}

/// Has a result for each pod. The list is out of date even if some have failed.
pub fn pods_stopped(node: &str, pods: &[Pod], results: Vec<Result<(), Error>>) -> Answer {
    let outcome = outcome_of(pods.iter().zip(results).map(|(pod, result)| naming(pod, result)));
    let node = node.to_owned();
    Answer { outcome, lesson: Box::new(move |snapshot, _| drop(snapshot.pods.remove(&node))) }
}

/// The two requests that remove a pod.
#[derive(Clone)]
pub struct Removal {
    pub marked: Result<(), Error>,
    pub deleted: Result<Deleted, Error>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Deleted {
    Gone,
    /// It keeps its volumes unless it has Failed.
    HeldByFinalizer,
}

impl Removal {
    fn result(&self) -> Result<(), Error> {
        match self.deleted.clone()? {
            Deleted::Gone => Ok(()),
            Deleted::HeldByFinalizer => self.marked.clone(),
        }
    }
}

/// Has a removal for each pod.
pub fn pods_removed(node: &str, pods: &[Pod], removals: Vec<Removal>) -> Answer {
    let results = removals.iter().map(Removal::result).collect();
    let Answer { outcome, lesson } = pods_stopped(node, pods, results);
    let uids: Vec<_> = pods.iter().map(|pod| pod.uid.clone()).collect();
    let lesson: Lesson = Box::new(move |snapshot, at| {
        lesson(snapshot, at);
        for (uid, removal) in uids.into_iter().zip(removals) {
            let refused = match removal.result() {
                Err(Error::Refused(message)) => Some(message),
                _ => None,
            };
            note_refusal(snapshot, uid, &refused, removal.marked.is_ok(), at);
        }
    });
    Answer { outcome, lesson }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused<T>() -> Result<T, Error> {
        Err(Error::Refused("no".into()))
    }

    fn unknown<T>() -> Result<T, Error> {
        Err(Error::Unknown("timeout".into()))
    }

    #[test]
    fn a_pod_is_refused_only_if_it_certainly_stays() {
        let pod =
            Pod { namespace: "a".into(), name: "db".into(), uid: "u".into(), ..Default::default() };
        let failed = |message: &str| Outcome::Error(format!("pod a/db: {message}"));
        let (held, gone) = (Ok(Deleted::HeldByFinalizer), Ok(Deleted::Gone));
        // Each case that leaves no refusal follows one that has left one.
        let mut snapshot = Snapshot::default();
        for (marked, deleted, expected, is_marked_failed) in [
            (Ok(()), refused(), failed("no"), Some(true)),
            (Ok(()), unknown(), failed("timeout"), None),
            (refused(), held.clone(), failed("no"), Some(false)),
            (refused(), gone, Outcome::Ok, None),
            (unknown(), refused(), failed("no"), Some(false)),
            (unknown(), held, failed("timeout"), None),
            (refused(), refused(), failed("no"), Some(false)),
            (refused(), Err(Error::Conflict), Outcome::Ok, None),
        ] {
            pods("n1", Moment::default(), Vec::new())(&mut snapshot, Moment::default());
            let removals = vec![Removal { marked, deleted }];
            let answer = pods_removed("n1", std::slice::from_ref(&pod), removals);
            (answer.lesson)(&mut snapshot, Moment::default());
            assert_eq!(answer.outcome, expected);
            assert_eq!(snapshot.refusals.get("u").map(|it| it.is_marked_failed), is_marked_failed);
            assert!(snapshot.pods.is_empty());
        }
    }

    #[test]
    fn a_fence_is_refused_until_a_try_may_have_created_it() {
        let failover = Seen { name: "f".into(), resource_version: "1".into() };
        let fence = Box::new(NetworkFence::new("fence", Default::default()));
        let (action, mut snapshot) = (Action::CreateFence { failover, fence }, Snapshot::default());
        for later in [Ok(nothing().into()), unknown(), Err(Error::Conflict)] {
            (Answer::to(&action, refused()).lesson)(&mut snapshot, Moment::default());
            assert_eq!(snapshot.refusals["fence"].message, "no");
            (Answer::to(&action, later).lesson)(&mut snapshot, Moment::default());
            assert!(snapshot.refusals.is_empty());
        }
    }
}
