//! Discovers what a `CephBackend` leaves out, from ceph-csi's configuration and the storage objects.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use kube::ResourceExt;
use picket_api::CephBackend;
use picket_api::ceph_backend::{
    BLOCKLIST_READABLE, CephBackendSpec, DRILLED, FenceRoute, MAX_MONITORS, MonitorRoute,
};
use picket_api::ceph_csi::{DriverKind, Monitor};
use picket_api::failover::{Finding, VolumeSource};

use super::policy::Selection;
use super::size_of_covers;
use crate::plan::reason::{finding, names};
use crate::snapshot::{CSI_CONFIG_MAPS, CsiCluster, CsiConfig, NamedConfig, Snapshot};

/// A fence lists each driver with each clusterID in an annotation, and an object's annotations hold
/// 256 KiB in all.
const MAX_COVERS_KIB: usize = 240;
/// How many clusterIDs the status shows of a backend that has too many.
const SHOWN_CLUSTER_IDS: usize = 256;

/// The reason of `Ready` for the moment before the first connection.
pub const NOT_READ_YET: &str = "NotReadYet";

#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
pub enum Unready {
    #[error("spec.nodeSelector is invalid: {0}")]
    InvalidSelector(String),
    #[error(
        "namespace {0} has no ConfigMap ceph-csi-config or rook-ceph-csi-config; set spec.namespace to where ceph-csi runs, or spec.configMap if it has another name there, or spec.monitors"
    )]
    ConfigNotFound(String),
    #[error("there is no ConfigMap {0}; correct spec.configMap or spec.namespace")]
    NamedConfigNotFound(String),
    #[error(
        "the fencer may not read ConfigMap {0}; add its name to the Helm value fencer.configMaps"
    )]
    ConfigForbidden(String),
    #[error("the fencer has yet to read ConfigMap {0}")]
    NotReadYet(String),
    #[error(
        "ceph-csi's ConfigMap lists no monitors for clusterID {0}; correct it, or set spec.monitors"
    )]
    NoMonitors(String),
    #[error("ConfigMap {0} is not a list of ceph-csi clusters: {1}")]
    ConfigInvalid(String, String),
    #[error(
        "ceph-csi has no monitors for clusterID {wanted}; it knows: {known}. Correct spec.clusterID or spec.configMap, or set spec.monitors"
    )]
    ClusterNotFound { wanted: String, known: String },
    #[error("{0}; correct it, or set spec.monitors")]
    InvalidMonitor(String),
    #[error(
        "no StorageClass or PersistentVolume of ceph-csi has clusterID {0}; create one, or set spec.drivers"
    )]
    NoDriver(String),
    #[error(
        "several drivers of one kind use this clusterID ({0}), and may be different clusters; set spec.drivers"
    )]
    AmbiguousDrivers(String),
    #[error(
        "no StorageClass or PersistentVolume of this cluster uses {named}, but some use {used}; correct or remove spec.drivers"
    )]
    UnknownDriver { named: String, used: String },
    #[error("no StorageClass of this cluster names a provisioner secret; set spec.fenceSecret")]
    NoFenceSecret,
    #[error(
        "NetworkFenceClass {0} does not exist, lacks a secret, or is not for a driver and a clusterID of this cluster; correct spec.networkFenceClassName"
    )]
    UnusableFenceClass(String),
    #[error("the NetworkFence CRD is not installed; set spec.monitorSecret, or install csi-addons")]
    CsiAddonsMissing,
    /// The status shows the finding's own reason.
    #[error("{}", .0.message)]
    Monitors(Finding),
    #[error(
        "this Ceph cluster has {0} clusterIDs, and a fence can list only {MAX_COVERS_KIB} KiB of them; set spec.siblingClusterIDs to those whose volumes are to fail over"
    )]
    TooManyClusterIDs(usize),
}

pub struct Backend<'a> {
    pub name: String,
    pub nodes: Selection,
    pub monitors: Vec<String>,
    /// The volumes that a fence of a node's addresses cuts it off from.
    pub covers: Vec<VolumeSource>,
    /// Volumes of this cluster whose clients run in another network namespace.
    pub out_of_reach: Vec<VolumeSource>,
    /// Volumes of this cluster whose driver is not in `spec.drivers`.
    pub left_out: Vec<VolumeSource>,
    /// It is empty where there is no csi-addons, and then there is a `monitor_route`.
    pub route: Result<FenceRoute, Unready>,
    /// What `spec.monitorSecret` asks for, whether it works or not.
    pub key: Option<MonitorRoute>,
    /// The same, if it is known to work.
    pub monitor_route: Option<MonitorRoute>,
    pub object: &'a CephBackend,
    pub drivers: Vec<String>,
    pub(super) is_reached_by_most: OnceCell<bool>,
    /// Its Ready nodes whose present addresses are not known.
    pub(super) unreported_nodes: OnceCell<Vec<String>>,
    /// Whether none of those has a pod that uses it.
    pub has_no_unreported_user: OnceCell<bool>,
    /// A node that has reported, but not on this backend.
    pub late_node: OnceCell<Option<String>>,
    /// In order.
    pub cluster_ids: Vec<String>,
}

impl<'a> Backend<'a> {
    pub fn discover(snapshot: &Snapshot, object: &'a CephBackend) -> Self {
        let mut backend = Self {
            name: object.name_any(),
            nodes: Selection::new(object.spec.node_selector.as_ref()),
            monitors: Vec::new(),
            covers: Vec::new(),
            out_of_reach: Vec::new(),
            left_out: Vec::new(),
            route: Err(Unready::NoFenceSecret),
            key: None,
            monitor_route: None,
            object,
            is_reached_by_most: OnceCell::new(),
            unreported_nodes: OnceCell::new(),
            has_no_unreported_user: OnceCell::new(),
            late_node: OnceCell::new(),
            cluster_ids: Vec::new(),
            drivers: Vec::new(),
        };
        backend.route = backend.fill_in(snapshot);
        if backend.covers.is_empty() {
            backend.cluster_ids.truncate(SHOWN_CLUSTER_IDS);
        }
        backend
    }

    /// Whether there is a sign that the two have one blocklist.
    pub fn is_same_cluster(&self, other: &Self) -> bool {
        self.monitors.iter().any(|monitor| other.monitors.contains(monitor))
            || self.covers.iter().any(|source| other.covers.contains(source))
    }

    /// Keeps what it has found up to the first problem, so that the status shows how far it got.
    fn fill_in(&mut self, snapshot: &Snapshot) -> Result<FenceRoute, Unready> {
        let spec = &self.object.spec;
        if let Some(error) = self.nodes.error() {
            return Err(Unready::InvalidSelector(error));
        }
        let clusters = configured_clusters(snapshot, spec)?;
        let own = own_monitors(spec, &clusters)?;
        let siblings =
            spec.sibling_cluster_ids.clone().unwrap_or_else(|| siblings(&clusters, &own));
        self.cluster_ids = [spec.cluster_id.clone()]
            .into_iter()
            .chain(siblings)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        self.monitors = self.all_monitors(own, &clusters)?;
        self.key = spec.monitor_secret.clone().map(|secret| MonitorRoute {
            secret,
            monitors: self.monitors.clone(),
            fsid: self.object.status.as_ref().and_then(|status| status.fsid.clone()),
        });
        self.monitor_route = self.key.clone().filter(|_| self.key_trouble().is_none());
        let used = used_sources(snapshot, &self.cluster_ids);
        self.drivers = drivers(spec, &used)?;
        // Another driver of the same kind may be another cluster's, with the same clusterID.
        let kinds: Vec<_> = self
            .drivers
            .iter()
            .filter(|it| used.iter().any(|source| source.driver == **it))
            .map(|it| DriverKind::of(it))
            .collect();
        let is_left_out = |it: &&VolumeSource| {
            !self.drivers.contains(&it.driver) && !kinds.contains(&DriverKind::of(&it.driver))
        };
        self.left_out = used
            .into_iter()
            .filter(is_left_out)
            .filter(|_| spec.drivers.is_some())
            .cloned()
            .collect();
        for driver in &self.drivers {
            let kind = DriverKind::of(driver);
            let is_elsewhere =
                |it: &&&CsiCluster| kind.is_some_and(|kind| it.uses_other_network_namespace(kind));
            let elsewhere: BTreeSet<_> =
                clusters.iter().filter(is_elsewhere).map(|it| &it.cluster_id).collect();
            for id in &self.cluster_ids {
                let sources =
                    if elsewhere.contains(id) { &mut self.out_of_reach } else { &mut self.covers };
                sources.push(VolumeSource { driver: driver.clone(), cluster_id: id.clone() });
            }
        }
        if size_of_covers(&self.covers) > MAX_COVERS_KIB * 1024 {
            self.covers.clear();
            return Err(Unready::TooManyClusterIDs(self.cluster_ids.len()));
        }
        match (self.through_csi_addons(snapshot), &self.key) {
            (Err(Unready::NoFenceSecret | Unready::CsiAddonsMissing), Some(_)) => {}
            // A NetworkFenceClass that is of no use must not hold up what the key can do.
            (Err(_), Some(_)) if self.monitor_route.is_some() => {}
            (route, _) => return route,
        }
        self.key_trouble().map_or(Ok(FenceRoute::default()), |why| Err(Unready::Monitors(why)))
    }

    /// Why no fence can be raised with the key. It goes by the stored status, so that a fencer that
    /// has just started, and the plugin, which has no key, know it too.
    fn key_trouble(&self) -> Option<Finding> {
        let status = self.object.status.as_ref();
        let stored = |type_| status?.conditions.iter().find(|it| it.type_ == type_);
        let Some(readable) = stored(BLOCKLIST_READABLE) else {
            return Some(finding(NOT_READ_YET, "the fencer has yet to read the blocklist"));
        };
        let unreadable = Some(readable).filter(|it| it.status != "True");
        let trouble = unreadable.or(stored(DRILLED).filter(|it| it.reason == "CannotAdd"));
        trouble.map(|condition| finding(&condition.reason, &condition.message))
    }

    fn through_csi_addons(&self, snapshot: &Snapshot) -> Result<FenceRoute, Unready> {
        let route = match &self.object.spec.network_fence_class_name {
            None => self.route(snapshot).ok_or(Unready::NoFenceSecret)?,
            Some(name) => (snapshot.fence_classes.get(name).and_then(|class| class.spec.route()))
                .filter(|route| self.is_reached_by(route))
                .ok_or_else(|| Unready::UnusableFenceClass(name.clone()))?,
        };
        if snapshot.fences.is_unserved() {
            return Err(Unready::CsiAddonsMissing);
        }
        Ok(route)
    }

    /// A sibling's clients use the sibling's monitors, which may see the node at another address.
    fn all_monitors(
        &self,
        mut monitors: BTreeSet<Monitor>,
        clusters: &[&CsiCluster],
    ) -> Result<Vec<String>, Unready> {
        if self.object.spec.monitors.is_none() {
            for cluster in clusters
                .iter()
                .filter(|cluster| self.cluster_ids.binary_search(&cluster.cluster_id).is_ok())
            {
                monitors.extend(parse_monitors(cluster.monitors.as_ref())?);
            }
        }
        if monitors.len() > MAX_MONITORS {
            return Err(Unready::InvalidMonitor(format!(
                "more than {MAX_MONITORS} addresses of monitors are listed"
            )));
        }
        Ok(monitors.iter().map(Monitor::to_string).collect())
    }

    /// A fence that went to another cluster would be confirmed, and stop nothing.
    fn is_reached_by(&self, route: &FenceRoute) -> bool {
        self.drivers.contains(&route.driver) && self.cluster_ids.contains(&route.cluster_id)
    }

    /// Prefers RBD: its fence covers CephFS too, and works while the MDS is down.
    fn route(&self, snapshot: &Snapshot) -> Option<FenceRoute> {
        let spec = &self.object.spec;
        if let Some(secret) = &spec.fence_secret {
            let driver = self.drivers.iter().min_by_key(|driver| DriverKind::of(driver))?;
            return Some(FenceRoute {
                driver: driver.clone(),
                cluster_id: spec.cluster_id.clone(),
                secret: secret.clone(),
            });
        }
        let routes = snapshot.storage_classes.values().filter_map(|class| {
            let VolumeSource { driver, cluster_id } = class.source.clone()?;
            Some(FenceRoute { driver, cluster_id, secret: class.provisioner_secret.clone()? })
        });
        routes.filter(|route| self.is_reached_by(route)).min_by_key(|route| {
            (DriverKind::of(&route.driver), route.cluster_id != spec.cluster_id)
        })
    }
}

/// The entries of the first ConfigMap that has any. An upgrade of Rook can leave the older behind.
fn configured_clusters<'a>(
    snapshot: &'a Snapshot,
    spec: &CephBackendSpec,
) -> Result<Vec<&'a CsiCluster>, Unready> {
    let namespace = &spec.namespace;
    if let Some(name) = &spec.config_map {
        let read = snapshot.named_configs.get(&(namespace.clone(), name.clone()));
        let name = format!("{namespace}/{name}");
        return match read.map(|(_, config)| config) {
            Some(NamedConfig::Found(CsiConfig(Ok(clusters)))) => Ok(clusters.iter().collect()),
            Some(NamedConfig::Found(CsiConfig(Err(error)))) => {
                Err(Unready::ConfigInvalid(name, error.clone()))
            }
            Some(NamedConfig::Missing) => Err(Unready::NamedConfigNotFound(name)),
            Some(NamedConfig::Forbidden) => Err(Unready::ConfigForbidden(name)),
            None => Err(Unready::NotReadYet(name)),
        };
    }
    for (store, (name, _)) in snapshot.csi_configs.iter().zip(CSI_CONFIG_MAPS) {
        match store.get(namespace).map(|config| &config.0) {
            Some(Ok(clusters)) if !clusters.is_empty() => return Ok(clusters.iter().collect()),
            Some(Err(error)) => {
                return Err(Unready::ConfigInvalid(format!("{namespace}/{name}"), error.clone()));
            }
            _ => {}
        }
    }
    Ok(Vec::new())
}

fn parse_monitors(entries: Option<&Vec<String>>) -> Result<BTreeSet<Monitor>, Unready> {
    let lists = entries.into_iter().flatten().map(|entry| Monitor::list(entry));
    let lists: Vec<_> = lists.collect::<Result<_, _>>().map_err(Unready::InvalidMonitor)?;
    Ok(lists.into_iter().flatten().collect())
}

fn own_monitors(
    spec: &CephBackendSpec,
    clusters: &[&CsiCluster],
) -> Result<BTreeSet<Monitor>, Unready> {
    let configured = clusters.iter().find(|cluster| cluster.cluster_id == spec.cluster_id);
    let monitors = parse_monitors(
        spec.monitors.as_ref().or(configured.and_then(|cluster| cluster.monitors.as_ref())),
    )?;
    if !monitors.is_empty() {
        Ok(monitors)
    } else if configured.is_some() {
        Err(Unready::NoMonitors(spec.cluster_id.clone()))
    } else if clusters.is_empty() && spec.config_map.is_none() {
        Err(Unready::ConfigNotFound(spec.namespace.clone()))
    } else {
        let known = names(clusters.iter().map(|cluster| &cluster.cluster_id));
        Err(Unready::ClusterNotFound { wanted: spec.cluster_id.clone(), known })
    }
}

/// The clusterIDs that share a monitor. The port counts: two clusters can share a host.
fn siblings(clusters: &[&CsiCluster], own: &BTreeSet<Monitor>) -> Vec<String> {
    let shares = |cluster: &&&CsiCluster| {
        parse_monitors(cluster.monitors.as_ref()).is_ok_and(|theirs| !theirs.is_disjoint(own))
    };
    clusters.iter().filter(shares).map(|cluster| cluster.cluster_id.clone()).collect()
}

/// Those of the StorageClasses and PersistentVolumes with these clusterIDs.
fn used_sources<'s>(snapshot: &'s Snapshot, cluster_ids: &[String]) -> BTreeSet<&'s VolumeSource> {
    let of_classes = snapshot.storage_classes.values().flat_map(|class| &class.source);
    let sources = of_classes.chain(snapshot.volumes.sources());
    sources.filter(|source| cluster_ids.binary_search(&source.cluster_id).is_ok()).collect()
}

fn drivers(spec: &CephBackendSpec, used: &BTreeSet<&VolumeSource>) -> Result<Vec<String>, Unready> {
    let mut drivers: BTreeSet<&String> = used.iter().map(|source| &source.driver).collect();
    if let Some(named) = &spec.drivers {
        if !drivers.is_empty() && named.iter().all(|it| !drivers.contains(it)) {
            return Err(Unready::UnknownDriver { named: names(named), used: names(drivers) });
        }
        return Ok(named.clone());
    }
    // A clusterID is unique only within one ceph-csi. Rook prefixes each one's drivers with its namespace.
    let prefix = format!("{}.", spec.namespace);
    if drivers.iter().any(|driver| driver.starts_with(&prefix)) {
        drivers.retain(|driver| driver.starts_with(&prefix));
    }
    let kinds: BTreeSet<_> = drivers.iter().map(|driver| DriverKind::of(driver)).collect();
    match kinds.len() {
        0 => Err(Unready::NoDriver(spec.cluster_id.clone())),
        kinds if kinds < drivers.len() => Err(Unready::AmbiguousDrivers(names(&drivers))),
        _ => Ok(drivers.into_iter().cloned().collect()),
    }
}
