//! What is read on demand, past the caches.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::ListParams;
use kube::{Api, Resource, ResourceExt};
use picket_daemon::client::within;
use serde::de::DeserializeOwned;

use super::Executor;
use crate::answer::{self, Lesson};
use crate::cache::LEASE_NAMESPACE;
use crate::network_fence::CSIAddonsNode;
use crate::snapshot::{
    Attachment, CONTROLLER_LABEL, Cached, CsiConfig, FencePath, FencingFlag, NamedConfig,
    PINNED_DAEMONS, PathLease, PathPod, PinnedPod, Pod, PodState, Sidecar, Stage,
};
use crate::time::Moment;

/// A page of pods of this size is a few megabytes.
const PAGE: u32 = 500;
/// For all the pages of a read. It leaves each of the 30 pages of 15,000 attachments half a second.
const PAGED_DEADLINE: Duration = Duration::from_secs(15);
/// A pod that has not started by then has its events read. An API server has no cache of those.
const SLOW_START: Duration = Duration::from_secs(15);
/// They only add detail, so the pods are not given up for them.
const EVENTS_DEADLINE: Duration = Duration::from_secs(3);
/// Every Deployment's pods have this label, and are made anew when they are deleted.
const OF_DEPLOYMENTS: &str = "pod-template-hash";
/// Leaves out the node plugins, of which there are many.
const NOT_OF_DAEMON_SETS: &str = "!pod-template-generation";

pub(super) async fn paged<T>(read: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    within(PAGED_DEADLINE, read).await
}

/// Lists page by page, so that only what `keep` makes of the objects is held.
async fn list<K: Resource + Clone + Debug + DeserializeOwned, T>(
    api: Api<K>,
    params: ListParams,
    keep: impl Fn(K) -> Option<T>,
) -> kube::Result<Vec<T>> {
    let (mut params, mut kept) = (params.limit(PAGE), Vec::new());
    loop {
        let page = api.list(&params).await?;
        kept.extend(page.items.into_iter().filter_map(&keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}

impl Executor {
    pub(super) async fn list_pods(
        &self,
        node: &str,
        lesson: fn(&str, Moment, Vec<Pod>) -> Lesson,
    ) -> kube::Result<Lesson> {
        let asked = self.clock.moment();
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let pods = self.all::<core::Pod>().list(&on_node).await?;
        Ok(lesson(node, asked, pods.into_iter().filter_map(Pod::from_api).collect()))
    }

    pub(super) async fn read_remediation(&self, key: &str) -> kube::Result<Lesson> {
        let (asked, (namespace, name)) =
            (self.clock.moment(), key.split_once('/').unwrap_or_default());
        let found = self.remediations_in(namespace).get_opt(name).await?;
        Ok(answer::remediation_read(key, asked, found))
    }

    pub(super) async fn read_lease(&self, node: &str) -> kube::Result<Lesson> {
        let asked = self.clock.moment();
        let lease = Api::namespaced(self.client.clone(), LEASE_NAMESPACE).get_opt(node).await?;
        Ok(answer::lease_read(node, asked, lease.map(answer::lease)))
    }

    pub(super) async fn read_node(&self, name: &str) -> kube::Result<Lesson> {
        let asked = self.clock.moment();
        let (nodes, healths) = (self.all(), self.all());
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        let (node, healths) = futures::try_join!(nodes.get_opt(name), healths.list(&named))?;
        let health = healths.into_iter().next();
        Ok(answer::with_health(answer::node_read(name, asked, node.map(answer::node)), health))
    }

    pub(super) async fn list_attachments(&self) -> kube::Result<Lesson> {
        let (api, asked) = (self.all::<VolumeAttachment>(), self.clock.moment());
        let with_node = |it: VolumeAttachment| {
            let node = it.spec.node_name.clone();
            Some((Attachment::from_api(it, &node)?, node))
        };
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for (attachment, node) in list(api, ListParams::default(), with_node).await? {
            found.entry(node).or_default().push(attachment);
        }
        Ok(answer::all_attachments(asked, found))
    }

    pub(super) async fn read_config_map(
        &self,
        namespace: &str,
        name: &str,
    ) -> kube::Result<Lesson> {
        let config = match Api::namespaced(self.client.clone(), namespace).get_opt(name).await {
            Ok(Some(map)) => NamedConfig::Found(CsiConfig::from_api(map, self.clock.moment())),
            Ok(None) => NamedConfig::Missing,
            Err(kube::Error::Api(status)) if status.code == 403 => NamedConfig::Forbidden,
            Err(error) => return Err(error),
        };
        Ok(answer::config_map(namespace, name, config))
    }

    pub(super) async fn read_fence_path(&self, namespaces: &[String]) -> kube::Result<Lesson> {
        let labelled = |labels: &str| ListParams::default().labels(labels);
        let sidecars = async {
            match list(self.all::<CSIAddonsNode>(), ListParams::default(), Sidecar::from_api).await
            {
                // With no csi-addons there is still an attacher to find.
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
                sidecars => sidecars,
            }
        };
        let (sidecars, controllers) = futures::try_join!(
            sidecars,
            list(
                self.all(),
                labelled(&format!("{CONTROLLER_LABEL},{OF_DEPLOYMENTS}")),
                PathPod::from_api
            ),
        )?;
        let of_drivers: BTreeSet<_> =
            namespaces.iter().chain(sidecars.iter().map(|sidecar| &sidecar.namespace)).collect();
        let all: BTreeSet<_> = of_drivers
            .iter()
            .copied()
            .chain(controllers.iter().map(|pod| &pod.namespace))
            .collect();
        let pods = of_drivers.into_iter().map(|namespace| {
            list(self.pods_in(namespace), labelled(NOT_OF_DAEMON_SETS), PathPod::from_api)
        });
        let leases = all.into_iter().map(|namespace| {
            let api = Api::<Lease>::namespaced(self.client.clone(), namespace);
            list(api, ListParams::default(), PathLease::from_api)
        });
        let (pods, leases) = futures::try_join!(try_join_all(pods), try_join_all(leases))?;
        let (pods, leases) = (pods.concat(), leases.concat());
        Ok(answer::fence_path(FencePath {
            pods,
            leases,
            sidecars,
            controllers,
            ..Default::default()
        }))
    }

    pub(super) async fn list_pinned_pods(&self) -> kube::Result<Lesson> {
        let unscheduled = ListParams::default().labels(PINNED_DAEMONS).fields("spec.nodeName=");
        list(self.all(), unscheduled, PinnedPod::from_api).await.map(answer::pinned_pods)
    }

    pub(super) async fn list_pod_states(&self, namespace: &str) -> kube::Result<Lesson> {
        let now = self.clock.now();
        let mut pods =
            list(self.pods_in(namespace), ListParams::default(), PodState::from_api).await?;
        let is_slow = |pod: &&mut PodState| {
            pod.stage == Stage::Starting && pod.created <= now.wall - SLOW_START
        };
        let slow: Vec<_> = pods.iter_mut().filter(is_slow).collect();
        if !slow.is_empty() {
            let uids: BTreeSet<_> = slow.iter().map(|pod| pod.uid.clone()).collect();
            let is_theirs = |it: &core::Event| {
                it.involved_object.uid.as_ref().is_some_and(|it| uids.contains(it))
            };
            let api = Api::<core::Event>::namespaced(self.client.clone(), namespace);
            let of_pods = ListParams::default().fields("involvedObject.kind=Pod");
            let events = list(api, of_pods, |it| Some(it).filter(is_theirs));
            let events = within(EVENTS_DEADLINE, events).await.unwrap_or_default();
            slow.into_iter().for_each(|pod| pod.explain_by(&events));
        }
        Ok(answer::pod_states(namespace, now.moment, pods))
    }

    pub(super) async fn read_fencing_flag(&self, namespace: &str) -> kube::Result<Lesson> {
        let name_if_set = |pod| Some(FencingFlag::is_set_in(&pod).then(|| pod.name_any()));
        let pods = list(self.pods_in(namespace), ListParams::default(), name_if_set).await?;
        Ok(answer::fencing_flag(namespace, pods.len(), pods.into_iter().flatten().next()))
    }
}
