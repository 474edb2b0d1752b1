//! Fills the planner's snapshot from lists, where the fencer fills it from watches.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
use k8s_openapi::api::core::v1::{Node, NodeSelector, PersistentVolume, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use picket_api::failover::Finding;
use picket_fencer::plan::names;
use picket_fencer::plan::what_if::{Outlook, outlooks};
use picket_fencer::prerequisites::OPERATIONAL;
use picket_fencer::snapshot::{
    self, AGENT_LABELS, AnyFailover, CSI_CONFIG_MAPS, Cached, CsiConfig, NamedConfig, PodList,
    Snapshot, Store,
};
use picket_fencer::time::{Moment, Now};

use crate::api::{Failure, Server, labelled};
use crate::daemons::{Daemons, ROOKS_DAEMONS};
use crate::room::Needs;

const FENCER_LABELS: &str = "app.kubernetes.io/name=picket,app.kubernetes.io/component=fencer";
const NOT_INSTALLED: &str = "Picket is not installed in this cluster, or its CRDs are missing";
const NAMED_CONFIGS: &str = "the backends' configmaps";
pub const CEPH_PODS: &str = "Ceph's pods";
pub const OWN_KINDS: [&str; 4] = ["cephbackends", "failoverpolicies", "nodehealths", "failovers"];

/// Whose pods to list.
#[derive(Clone, Copy)]
pub enum Pods<'a> {
    All,
    On(&'a str),
    None,
}

#[derive(Default)]
pub struct Inventory {
    pub snapshot: Snapshot,
    /// Whole, unlike those in the snapshot.
    pub nodes: Vec<Node>,
    pub fencers: Vec<Pod>,
    pub agents: Vec<Pod>,
    /// Of Rook's monitors, mgrs and MDSs.
    pub ceph_pods: Vec<Pod>,
    /// Of the pods in the snapshot, by UID.
    pub needs: BTreeMap<String, Needs>,
    /// By the namespace and the name of a claim: the nodes that its volume is limited to.
    pub topologies: BTreeMap<(String, String), NodeSelector>,
    /// The lists that failed, by kind.
    pub unread: BTreeMap<&'static str, Failure>,
}

pub fn now() -> Now {
    Now { moment: Moment::default(), wall: Timestamp::now() }
}

impl Inventory {
    /// Fails only if the server cannot be talked to at all.
    pub async fn take(server: &Server, pods: Pods<'_>) -> Result<Self> {
        let nodes = match server.list::<Node>(ListParams::default()).await {
            Err(failure) if matches!(failure.code, None | Some(401)) => bail!(failure),
            nodes => nodes,
        };
        let every = ListParams::default;
        let [config, old_config] = CSI_CONFIG_MAPS
            .map(|(name, _)| server.list(every().fields(&format!("metadata.name={name}"))));
        let own_pods = |labels| server.list_in(server.namespace.as_deref(), labelled(labels), Some);
        let (ours, theirs, (fencers, agents, ceph_pods, pods)) = tokio::join!(
            async {
                tokio::join!(
                    server.list(every()),
                    server.list(every()),
                    server.list(every()),
                    server.list::<AnyFailover>(every()),
                    server.list(every()),
                    server.list(every()),
                )
            },
            async {
                let leases = server.list_in(Some("kube-node-lease"), every(), Some);
                tokio::join!(leases, server.list(every()), server.list(every()), config, old_config)
            },
            async {
                tokio::join!(
                    own_pods(FENCER_LABELS),
                    own_pods(AGENT_LABELS),
                    server.list_in(None, labelled(ROOKS_DAEMONS), Some),
                    list_pods(server, pods)
                )
            },
        );
        let (backends, policies, healths, failovers, fences, fence_classes) = ours;
        let failovers = failovers.map(|all| all.into_iter().map(Into::into).collect());
        let (leases, volumes, storage_classes, config, old_config) = theirs;

        let mut it = Self::default();
        it.nodes = it.note("nodes", nodes.clone());
        it.fencers = it.note("Picket's pods", fencers);
        it.agents = it.note("Picket's pods", agents.clone());
        it.ceph_pods = it.note(CEPH_PODS, ceph_pods);
        it.topologies = volumes.iter().flatten().filter_map(topology).collect();
        let lists;
        (lists, it.needs) = it.note("pods", pods);
        it.snapshot = Snapshot {
            nodes: it.store("nodes", nodes),
            leases: it.store("leases", leases),
            volumes: it.store("persistentvolumes", volumes),
            storage_classes: it.store("storageclasses", storage_classes),
            csi_configs: [config, old_config].map(|maps| it.store("configmaps", maps)),
            backends: it.store("cephbackends", backends),
            policies: it.store("failoverpolicies", policies),
            healths: it.store("nodehealths", healths),
            failovers: it.store("failovers", failovers),
            fences: it.store("networkfences", fences),
            fence_classes: it.store("networkfenceclasses", fence_classes),
            agents: it.store("Picket's pods", agents),
            pods: lists,
            ..Default::default()
        };
        it.read_named_configs(server).await;
        Ok(it)
    }

    async fn read_named_configs(&mut self, server: &Server) {
        let specs = self.snapshot.backends.values().map(|backend| &backend.spec);
        let named = Vec::from_iter(
            specs.filter_map(|it| Some((it.namespace.clone(), it.config_map.clone()?))),
        );
        for (namespace, name) in named {
            let only_it = ListParams::default().fields(&format!("metadata.name={name}"));
            let decode =
                |map| Some(NamedConfig::Found(CsiConfig::from_api(map, Moment::default())));
            let found = server.list_in(Some(&namespace), only_it, decode).await;
            let config = self.note(NAMED_CONFIGS, found).pop().unwrap_or(NamedConfig::Missing);
            // It is the fencer's permission that counts, and not the user's.
            let mut backends = self
                .snapshot
                .backends
                .values()
                .filter(|it| it.spec.config_map.as_ref() == Some(&name));
            let is_forbidden = backends.any(|it| {
                it.status
                    .iter()
                    .flat_map(|it| &it.conditions)
                    .any(|it| it.reason == "ConfigForbidden")
            });
            drop(backends);
            let config = if is_forbidden { NamedConfig::Forbidden } else { config };
            self.snapshot.named_configs.insert((namespace, name), (Moment::default(), config));
        }
    }

    /// For the verbs whose answer would be wrong if a list were missing.
    pub async fn take_whole(server: &Server, pods: Pods<'_>) -> Result<Self> {
        let inventory = Self::take(server, pods).await?;
        inventory.lack().map_or(Ok(inventory), |lack| Err(anyhow!(lack)))
    }

    /// What keeps the snapshot from being the one that the fencer has.
    pub fn lack(&self) -> Option<String> {
        let own = |kind| self.unread.get(kind).is_some_and(Failure::is_not_found);
        if OWN_KINDS.into_iter().any(own) {
            return Some(NOT_INSTALLED.to_owned());
        }
        let mut kinds = self.snapshot.unlisted();
        kinds.extend(
            ["pods", "Picket's pods", NAMED_CONFIGS]
                .into_iter()
                .filter(|it| self.unread.contains_key(it)),
        );
        let failure = kinds.iter().find_map(|kind| self.unread.get(kind))?;
        Some(format!("cannot list {}: {failure}", names(&kinds)))
    }

    fn note<T: Default>(&mut self, kind: &'static str, list: Result<T, Failure>) -> T {
        list.map_err(|failure| self.unread.insert(kind, failure)).unwrap_or_default()
    }

    fn store<T: Cached>(
        &mut self,
        kind: &'static str,
        list: Result<Vec<T::Object>, Failure>,
    ) -> Store<T> {
        let (mut store, mut listed) = (Store::default(), Store::default());
        match self.note(kind, list.map(Some)) {
            Some(objects) => {
                objects.into_iter().for_each(|object| listed.put(object, Moment::default()));
                store.replace(listed);
            }
            None if self.unread.get(kind).is_some_and(Failure::is_not_found) => {
                store.mark_unserved();
            }
            None => {}
        }
        store
    }

    pub fn outlooks(&self) -> Vec<Outlook> {
        self.outlooks_of(|_| true)
    }

    /// `None` for a name that only failovers remember.
    pub fn outlook(&self, node: &str) -> Option<Outlook> {
        self.outlooks_of(|name| name == node).pop()
    }

    fn outlooks_of(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Outlook> {
        let mut outlooks = outlooks(&self.snapshot, now(), is_wanted);
        for outlook in &mut outlooks {
            self.add_gaps(outlook, Some(&[]));
        }
        outlooks
    }

    /// Adds what the fencer cannot know. `lost` are the nodes that die with this one, if it dies.
    pub fn add_gaps(&self, outlook: &mut Outlook, lost: Option<&[String]>) {
        let (daemons, node) = (Daemons::of(self), &outlook.node);
        let majorities =
            lost.map(|lost| [daemons.ceph_quorum(node, lost), daemons.etcd_majority(node, lost)]);
        let gaps = majorities.into_iter().flatten().chain([self.fencer_trouble()]);
        gaps.flatten().for_each(|gap| outlook.add_gap(gap));
    }

    pub fn unknown_node(&self, name: &str) -> anyhow::Error {
        let known = self.snapshot.nodes.iter().map(|(name, _)| name);
        let (alike, others): (Vec<_>, Vec<_>) = known.partition(|it| it.contains(name));
        anyhow!("there is no node {name}; there are {}", names(alike.iter().chain(&others)))
    }

    /// Why no fencer would act.
    pub fn fencer_trouble(&self) -> Option<Finding> {
        let finding = |reason: &str, message: &str| Finding {
            reason: reason.to_owned(),
            message: message.to_owned(),
        };
        let conditions = self.fencers.iter().filter_map(|pod| pod.status.as_ref());
        let mut conditions = conditions.flat_map(|status| &status.conditions).flatten();
        if self.working_fencers().next().is_some() {
            None
        } else if let Some(it) =
            conditions.find(|it| it.type_ == OPERATIONAL && it.status == "False")
        {
            let (reason, message) = (it.reason.as_deref(), it.message.as_deref());
            Some(finding(reason.unwrap_or("NotOperational"), message.unwrap_or_default()))
        } else if self.fencers.is_empty() {
            Some(finding(
                "NoFencer",
                "no pod of the fencer was found; install Picket, or correct -n",
            ))
        } else {
            Some(finding(
                "FencerNotReady",
                "no pod of the fencer is ready; see their events and logs",
            ))
        }
    }

    pub fn working_fencers(&self) -> impl Iterator<Item = &Pod> {
        self.fencers
            .iter()
            .filter(|pod| is_ready(pod) && pod_condition(pod, OPERATIONAL) != Some(false))
    }
}

fn topology(volume: &PersistentVolume) -> Option<((String, String), NodeSelector)> {
    let spec = volume.spec.as_ref()?;
    let (nodes, claim) = (spec.node_affinity.clone()?.required?, spec.claim_ref.clone()?);
    let is_bound = volume.status.as_ref()?.phase.as_deref() == Some("Bound");
    is_bound.then_some(((claim.namespace?, claim.name?), nodes))
}

/// By node, and what each needs.
async fn list_pods(
    server: &Server,
    pods: Pods<'_>,
) -> Result<(BTreeMap<String, PodList>, BTreeMap<String, Needs>), Failure> {
    let fields = match pods {
        Pods::All => "spec.nodeName!=".to_owned(),
        Pods::On(node) => format!("spec.nodeName={node}"),
        Pods::None => return Ok(Default::default()),
    };
    let keep = |pod: Pod| {
        let spec = pod.spec.as_ref()?;
        Some((spec.node_name.clone()?, Needs::of(spec), snapshot::Pod::from_api(pod)?))
    };
    let (mut lists, mut needs) = (BTreeMap::new(), BTreeMap::new());
    let listed = server.list_in(None, ListParams::default().fields(&fields), keep).await?;
    for (node, its_needs, pod) in listed {
        needs.insert(pod.uid.clone(), its_needs);
        let at = Moment::default();
        let list =
            lists.entry(node).or_insert(PodList { asked: at, received: at, pods: Vec::new() });
        list.pods.push(pod);
    }
    Ok((lists, needs))
}

fn pod_condition(pod: &Pod, kind: &str) -> Option<bool> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|it| it.type_ == kind).map(|it| it.status == "True")
}

pub fn is_ready(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && pod_condition(pod, "Ready") == Some(true)
}

pub fn condition<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

pub fn finding_of(condition: &Condition) -> Finding {
    Finding { reason: condition.reason.clone(), message: condition.message.clone() }
}
