//! What is read on demand, past the caches.

use std::collections::BTreeSet;
use std::fmt::Debug;

use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::ListParams;
use kube::{Api, Resource, ResourceExt};
use picket_api::daemon::client::call;
use serde::de::DeserializeOwned;

use super::{Executor, no_change};
use crate::cache::{Change, LEASE_NAMESPACE};
use crate::network_fence::CSIAddonsNode;
use crate::retry::Outcome;
use crate::snapshot::{
    Attachment, CONTROLLER_LABEL, FencePath, FencingFlag, PathLease, PathPod, Pod, PodList, Sidecar,
};

/// A page of pods of this size is a few megabytes.
const PAGE: u32 = 500;
/// Every Deployment's pods have this label, and are made anew when they are deleted.
const OF_DEPLOYMENTS: &str = "pod-template-hash";
/// Leaves out the node plugins, of which there are many.
const NOT_OF_DAEMON_SETS: &str = "!pod-template-generation";

/// Lists page by page, so that only what `keep` makes of the objects is held.
async fn list<K: Resource + Clone + Debug + DeserializeOwned, T>(
    api: Api<K>,
    params: ListParams,
    keep: impl Fn(K) -> Option<T>,
) -> kube::Result<Vec<T>> {
    let (mut params, mut kept) = (params.limit(PAGE), Vec::new());
    loop {
        let page = call(api.list(&params)).await?;
        kept.extend(page.items.into_iter().filter_map(&keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}

impl Executor<'_> {
    pub(super) async fn list_pods(&self, node: &str) -> Result<Change, Outcome> {
        let (node, asked) = (node.to_owned(), self.clock.moment());
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let pods = call(self.all::<core::Pod>().list(&on_node)).await?;
        let list = PodList {
            asked,
            received: self.clock.moment(),
            pods: pods.into_iter().filter_map(Pod::distil).collect(),
        };
        Ok(Box::new(move |snapshot| drop(snapshot.pods.insert(node, list))))
    }

    pub(super) async fn read_lease(&self, node: &str) -> Result<Change, Outcome> {
        let (node, asked) = (node.to_owned(), self.clock.moment());
        let lease =
            call(Api::<Lease>::namespaced(self.client.clone(), LEASE_NAMESPACE).get_opt(&node))
                .await?;
        let learn = lease.map_or_else(no_change, |lease| self.learn(lease, |s| &mut s.leases));
        Ok(Box::new(move |snapshot| {
            learn(snapshot);
            snapshot.lease_reads.insert(node, asked);
        }))
    }

    pub(super) async fn read_node(&self, name: &str) -> Result<Change, Outcome> {
        let (name, asked) = (name.to_owned(), self.clock.moment());
        let node = call(self.all::<core::Node>().get_opt(&name)).await?;
        let learn = node.map(|node| self.learn(node, |s| &mut s.nodes));
        Ok(Box::new(move |snapshot| {
            let is_found = learn.is_some();
            learn.into_iter().for_each(|learn| learn(snapshot));
            // A read that contradicts the cache confirms nothing until the watch has caught up.
            if is_found || snapshot.nodes.get(&name).is_none() {
                snapshot.node_reads.insert(name, asked);
            }
        }))
    }

    pub(super) async fn list_attachments(&self, node: &str) -> Result<Change, Outcome> {
        let (node, asked) = (node.to_owned(), self.clock.moment());
        let api = self.all::<VolumeAttachment>();
        let found = list(api, ListParams::default(), |it| Attachment::distil(it, &node)).await?;
        Ok(Box::new(move |snapshot| drop(snapshot.attachments.insert(node, (asked, found)))))
    }

    pub(super) async fn read_fence_path(&self, namespaces: &[String]) -> Result<Change, Outcome> {
        let labelled = |labels: &str| ListParams::default().labels(labels);
        let (sidecars, controllers) = futures::try_join!(
            list(self.all::<CSIAddonsNode>(), ListParams::default(), Sidecar::distil),
            list(
                self.all(),
                labelled(&format!("{CONTROLLER_LABEL},{OF_DEPLOYMENTS}")),
                PathPod::distil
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
            list(self.pods_in(namespace), labelled(NOT_OF_DAEMON_SETS), PathPod::distil)
        });
        let leases = all.into_iter().map(|namespace| {
            let api = Api::<Lease>::namespaced(self.client.clone(), namespace);
            list(api, ListParams::default(), PathLease::distil)
        });
        let (pods, leases) = futures::try_join!(try_join_all(pods), try_join_all(leases))?;
        let path = FencePath {
            received: self.clock.moment(),
            pods: pods.concat(),
            leases: leases.concat(),
            sidecars,
            controllers,
        };
        Ok(Box::new(move |snapshot| snapshot.fence_path = Some(path)))
    }

    pub(super) async fn read_fencing_flag(&self, namespace: &str) -> Result<Change, Outcome> {
        let name_if_set = |pod| Some(FencingFlag::is_set_in(&pod).then(|| pod.name_any()));
        let pods = list(self.pods_in(namespace), ListParams::default(), name_if_set).await?;
        let flag = FencingFlag {
            received: self.clock.moment(),
            pods: pods.len(),
            set_in: pods.into_iter().flatten().next(),
        };
        let namespace = namespace.to_owned();
        Ok(Box::new(move |snapshot| drop(snapshot.fencing_flags.insert(namespace, flag))))
    }
}
