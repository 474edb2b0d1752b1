//! What the doctor reads besides the inventory. Any of it may be forbidden.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::core::Request;
use kube::{Api, Resource, ResourceExt};
use picket_api::CephBackend;
use picket_fencer::plan::what_if::Outlook;
use picket_fencer::snapshot::{CONTROLLER_LABEL, PINNED_DAEMONS, Sidecar};
use serde_json::Value;

use crate::api::{Failure, Server, labelled};
use crate::inventory::{Inventory, Pods};

const CONTROL_PLANE_NAMESPACES: [&str; 2] = ["kube-system", "openshift-kube-controller-manager"];
pub const ALL_PODS: &str = "all pods";
pub const CONTROLLER_MANAGER: &str = "kube-controller-manager";
/// The API server passes each request on to a kubelet.
const KUBELETS_AT_ONCE: usize = 32;
/// For all of them. A dead node that is still Ready never answers.
const KUBELETS_DEADLINE: Duration = Duration::from_secs(10);

pub type Read<T> = Result<Vec<T>, Failure>;

pub struct Facts {
    pub inventory: Inventory,
    pub outlooks: Vec<Outlook>,
    pub sidecars: Read<Sidecar>,
    /// Of csi-addons.
    pub controllers: Read<Pod>,
    /// All pods in ceph-csi's namespaces.
    pub driver_pods: Read<Pod>,
    pub ceph_daemons: Read<Pod>,
    /// The name and the `spec.cephConfig` of each CephCluster that runs here.
    pub ceph_configs: Read<(String, Value)>,
    pub controller_managers: Read<Pod>,
    /// Each Ready node's `nodeStatusUpdateFrequency`.
    pub status_periods: BTreeMap<String, Result<Duration, String>>,
}

impl Facts {
    pub async fn gather(server: &Server) -> Result<Self> {
        let mut inventory = Inventory::take(server, Pods::All).await?;
        // Only one check needs them, so the others do not fail with it.
        let failure = inventory.unread.remove("pods");
        inventory.unread.extend(failure.map(|failure| (ALL_PODS, failure)));
        Ok(Self::beside(server, inventory).await)
    }

    pub async fn beside(server: &Server, inventory: Inventory) -> Self {
        let sidecars = server.list_in(None, ListParams::default(), Sidecar::from_api).await;
        let of_backends = inventory.snapshot.backends.values().map(|it| it.spec.namespace.as_str());
        let of_sidecars = sidecars.iter().flatten().map(|it| it.namespace.as_str());
        let manages = |pod: &Pod| {
            pod.spec.iter().flat_map(|it| &it.containers).any(|it| it.name == CONTROLLER_MANAGER)
        };
        let (
            controllers,
            driver_pods,
            ceph_daemons,
            ceph_configs,
            controller_managers,
            status_periods,
        ) = tokio::join!(
            server.list_in(None, labelled(CONTROLLER_LABEL), Some),
            pods_in(server, of_backends.chain(of_sidecars).collect(), |_| true),
            server.list_in(None, labelled(PINNED_DAEMONS), Some),
            ceph_configs(server),
            pods_in(server, CONTROL_PLANE_NAMESPACES.into(), manages),
            status_periods(server, &inventory),
        );
        Self {
            outlooks: inventory.outlooks(),
            inventory,
            sidecars,
            controllers,
            driver_pods,
            ceph_daemons,
            ceph_configs,
            controller_managers,
            status_periods,
        }
    }

    /// Fails with the reason if that kind could not be listed.
    pub fn need(&self, kind: &str) -> Result<(), String> {
        match self.inventory.unread.get(kind) {
            Some(failure) if failure.is_not_found() => Err(format!("the CRD of {kind} is missing")),
            Some(failure) => Err(failure.to_string()),
            None => Ok(()),
        }
    }

    /// At least one.
    pub fn backends(&self) -> Result<impl Iterator<Item = &CephBackend>, String> {
        self.need("cephbackends")?;
        let mut backends = self.inventory.snapshot.backends.values().peekable();
        backends.peek().ok_or("there is no CephBackend")?;
        Ok(backends)
    }

    /// Of the nodes that a policy applies to, and that are in no failover. At least one.
    pub fn governed(&self) -> Result<Vec<&Outlook>, String> {
        self.inventory.lack().map_or(Ok(()), Err)?;
        let governed = self.outlooks.iter().filter(|it| it.is_governed && it.failover.is_none());
        let governed: Vec<_> = governed.collect();
        governed.first().ok_or("no FailoverPolicy applies to a node that is in service")?;
        Ok(governed)
    }
}

pub fn read<T>(list: &Read<T>) -> Result<&[T], String> {
    list.as_deref().map_err(Failure::to_string)
}

/// From a CephCluster's `spec.cephConfig`. Ceph takes spaces and dashes for underscores.
pub fn ceph_setting<'c>(config: &'c Value, section: &str, name: &str) -> Option<&'c str> {
    let mut settings = config[section].as_object()?.iter();
    Some(settings.find(|(its, _)| its.replace([' ', '-'], "_") == name)?.1.as_str()?.trim())
}

async fn pods_in(server: &Server, namespaces: BTreeSet<&str>, keep: fn(&Pod) -> bool) -> Read<Pod> {
    let keep = |pod| Some(pod).filter(keep);
    let each =
        namespaces.into_iter().map(|it| server.list_in(Some(it), ListParams::default(), keep));
    Ok(try_join_all(each).await?.concat())
}

async fn ceph_configs(server: &Server) -> Read<(String, Value)> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("ceph.rook.io", "v1", "CephCluster"));
    let api = Api::<DynamicObject>::all_with(server.client.clone(), &kind);
    let clusters = server.call(api.list(&ListParams::default())).await?.into_iter();
    let own = clusters.filter(|it| it.data["spec"]["external"]["enable"] != true);
    Ok(own.map(|it| (it.name_any(), it.data["spec"]["cephConfig"].clone())).collect())
}

async fn status_periods(
    server: &Server,
    inventory: &Inventory,
) -> BTreeMap<String, Result<Duration, String>> {
    let ready = || inventory.snapshot.nodes.values().filter(|node| node.ready == Some(true));
    let late = || Err(format!("no answer within {KUBELETS_DEADLINE:?}"));
    let mut periods: BTreeMap<_, _> = ready().map(|node| (node.name.clone(), late())).collect();
    let answers = stream::iter(ready())
        .map(async |node| (node.name.clone(), status_period(server, &node.name).await))
        .buffer_unordered(KUBELETS_AT_ONCE)
        .take_until(tokio::time::sleep(KUBELETS_DEADLINE));
    periods.extend(answers.collect::<Vec<_>>().await);
    periods
}

async fn status_period(server: &Server, node: &str) -> Result<Duration, String> {
    let request = Request::new(Node::url_path(&(), None)).get_subresource("proxy/configz", node);
    let request = request.map_err(|error| error.to_string())?;
    let config: Value =
        server.call(server.client.request(request)).await.map_err(|it| it.message)?;
    let period = config["kubeletconfig"]["nodeStatusUpdateFrequency"].as_str();
    let period = period.and_then(|text| text.parse::<kube::core::Duration>().ok());
    Ok(period.ok_or("its configuration has no nodeStatusUpdateFrequency")?.into())
}
