//! What the fencer keeps of PersistentVolumes, StorageClasses and ceph-csi's configuration.

use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolume};
use k8s_openapi::api::storage::v1 as storage;
use kube::api::ObjectMeta;
use picket_api::ceph_backend::SecretName;
use picket_api::ceph_csi::DriverKind;
use picket_api::failover::VolumeSource;
use picket_api::node_health::VolumeId;
use serde::Deserialize;

use super::pod_volumes::source_in;
use super::{Cached, Store, Tag};
use crate::time::Moment;

/// The name and key of ceph-csi's configuration, and those that older Rook versions use.
pub const CSI_CONFIG_MAPS: [(&str, &str); 2] =
    [("ceph-csi-config", "config.json"), ("rook-ceph-csi-config", "csi-cluster-config-json")];

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    /// The one that it is bound to.
    pub claim: Option<Claim>,
    /// For any CSI volume.
    pub id: Option<VolumeId>,
    /// For a volume of ceph-csi.
    pub source: Option<VolumeSource>,
    pub single_node: bool,
    pub read_only: bool,
    /// For one that is not of a CSI driver: its kind, such as `nfs`.
    pub in_tree: Option<String>,
}

impl Volume {
    /// Its CSI driver, or its in-tree kind.
    pub fn driver(&self) -> Option<&str> {
        self.id.as_ref().map(|id| id.driver.as_str()).or(self.in_tree.as_deref())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Cached for Volume {
    type Object = PersistentVolume;

    fn from_api(volume: PersistentVolume, _: Moment) -> Self {
        let bound = volume.status.and_then(|status| status.phase).as_deref() == Some("Bound");
        let spec = volume.spec.unwrap_or_default();
        let csi = spec.csi.as_ref();
        let fields = if csi.is_none() { serde_json::json!(spec) } else { Default::default() };
        let in_tree = source_in(&fields);
        let modes = spec.access_modes.unwrap_or_default();
        Self {
            claim: spec.claim_ref.filter(|_| bound).and_then(|claim| {
                Some(Claim {
                    namespace: claim.namespace?,
                    name: claim.name?,
                    uid: claim.uid.unwrap_or_default(),
                })
            }),
            id: csi.map(|csi| VolumeId {
                driver: csi.driver.clone(),
                handle: csi.volume_handle.clone(),
            }),
            source: csi.filter(|csi| DriverKind::of(&csi.driver).is_some()).map(|csi| {
                let cluster_id = csi
                    .volume_attributes
                    .as_ref()
                    .and_then(|attributes| attributes.get("clusterID"));
                VolumeSource {
                    driver: csi.driver.clone(),
                    cluster_id: cluster_id.cloned().unwrap_or_default(),
                }
            }),
            single_node: !modes.iter().any(|mode| mode.ends_with("Many")),
            // Access modes are left out: ReadOnlyMany does not make a mount read-only.
            read_only: csi.is_some_and(|csi| csi.read_only == Some(true)),
            in_tree: in_tree.map(|(kind, _)| kind.to_owned()),
        }
    }

    fn is_routine(_: &PersistentVolume) -> bool {
        true
    }

    fn tags(&self) -> Vec<Tag> {
        let claim = self.claim.iter().map(|it| Tag::new(BY_CLAIM, (&it.namespace, &it.name)));
        let id = self.id.iter().map(|it| Tag::new(BY_ID, (&it.driver, &it.handle)));
        let source = self.source.iter().map(|it| Tag::new(BY_SOURCE, (&it.driver, &it.cluster_id)));
        claim.chain(id).chain(source).collect()
    }

    /// Only those of a node in trouble are ever read.
    fn pack(self) -> (Option<Self>, Vec<u8>) {
        let claim = self.claim.as_ref().map(|it| (&it.namespace, &it.name, &it.uid));
        let id = self.id.as_ref().map(|it| (&it.driver, &it.handle));
        let cluster_id = self.source.as_ref().map(|it| &it.cluster_id);
        let fields = (claim, id, cluster_id, self.single_node, self.read_only, &self.in_tree);
        match postcard::to_allocvec(&fields) {
            Ok(bytes) => (None, bytes),
            Err(_) => (Some(self), Vec::new()),
        }
    }

    fn unpack(bytes: &[u8]) -> Self {
        // The default is a volume that is not known, and so moves no pod.
        let (claim, id, cluster_id, single_node, read_only, in_tree): (
            Option<_>,
            Option<_>,
            Option<_>,
            _,
            _,
            _,
        ) = postcard::from_bytes(bytes).unwrap_or_default();
        let id = id.map(|(driver, handle)| VolumeId { driver, handle });
        let driver = id.as_ref().map(|it| it.driver.clone());
        Self {
            claim: claim.map(|(namespace, name, uid)| Claim { namespace, name, uid }),
            source: driver
                .zip(cluster_id)
                .map(|(driver, cluster_id)| VolumeSource { driver, cluster_id }),
            id,
            single_node,
            read_only,
            in_tree,
        }
    }
}

const BY_CLAIM: u8 = 0;
const BY_ID: u8 = 1;
const BY_SOURCE: u8 = 2;

impl Store<Volume> {
    pub(crate) fn bound_to(&self, namespace: &str, name: &str) -> Vec<&Volume> {
        let is_it = |claim: &Claim| claim.namespace == namespace && claim.name == name;
        let tagged = self.tagged(Tag::new(BY_CLAIM, (namespace, name)));
        tagged.filter(|volume| volume.claim.as_ref().is_some_and(is_it)).collect()
    }

    pub(crate) fn with_id(&self, driver: &str, handle: &str) -> Vec<&Volume> {
        let is_it = |id: &VolumeId| id.driver == driver && id.handle == handle;
        let tagged = self.tagged(Tag::new(BY_ID, (driver, handle)));
        tagged.filter(|volume| volume.id.as_ref().is_some_and(is_it)).collect()
    }

    /// Each of them once.
    pub(crate) fn sources(&self) -> impl Iterator<Item = &VolumeSource> {
        self.samples(BY_SOURCE).flat_map(|volume| &volume.source)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachment {
    pub name: String,
    pub uid: String,
    /// The name of its PersistentVolume.
    pub volume: String,
    pub is_being_deleted: bool,
    /// Why the driver's last try to detach it failed.
    pub detach_error: Option<String>,
    /// Those of the attacher.
    pub finalizers: Vec<String>,
}

impl Attachment {
    pub fn from_api(attachment: storage::VolumeAttachment, node: &str) -> Option<Self> {
        let (metadata, spec) = (attachment.metadata, attachment.spec);
        let error = attachment.status.and_then(|status| status.detach_error);
        let finalizers = metadata.finalizers.into_iter().flatten();
        (spec.node_name == node).then_some(Self {
            name: metadata.name?,
            uid: metadata.uid?,
            volume: spec.source.persistent_volume_name?,
            is_being_deleted: metadata.deletion_timestamp.is_some(),
            detach_error: error.map(|it| it.message.unwrap_or_default()),
            finalizers: finalizers.filter(|it| it.starts_with("external-attacher/")).collect(),
        })
    }

    /// Whether the attacher has given up on it, and so holds it for ever.
    pub fn is_stuck(&self) -> bool {
        self.is_being_deleted && self.detach_error.is_some() && !self.finalizers.is_empty()
    }
}

#[derive(Clone, Debug)]
pub struct StorageClass {
    /// For a class of ceph-csi.
    pub source: Option<VolumeSource>,
    pub provisioner_secret: Option<SecretName>,
}

impl Cached for StorageClass {
    type Object = storage::StorageClass;

    fn from_api(class: storage::StorageClass, _: Moment) -> Self {
        let mut parameters = class.parameters.unwrap_or_default();
        // A template names another Secret for each claim, so it names none for a fence.
        let mut literal =
            |key| parameters.remove(key).filter(|value| !value.is_empty() && !value.contains("${"));
        let name = literal("csi.storage.k8s.io/provisioner-secret-name");
        let namespace = literal("csi.storage.k8s.io/provisioner-secret-namespace");
        let cluster_id =
            literal("clusterID").filter(|_| DriverKind::of(&class.provisioner).is_some());
        Self {
            source: cluster_id
                .map(|cluster_id| VolumeSource { driver: class.provisioner, cluster_id }),
            provisioner_secret: name
                .zip(namespace)
                .map(|(name, namespace)| SecretName { name, namespace }),
        }
    }
}

/// The clusters in one ConfigMap, or why they cannot be read.
#[derive(Clone, Debug)]
pub struct CsiConfig(pub Result<Vec<CsiCluster>, String>);

/// What the API server has said of a ConfigMap that a backend names.
#[derive(Clone, Debug)]
pub enum NamedConfig {
    Found(CsiConfig),
    Missing,
    Forbidden,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CsiCluster {
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
    /// Go writes an empty list as `null`.
    pub monitors: Option<Vec<String>>,
    rbd: Option<DriverOptions>,
    #[serde(rename = "cephFS")]
    cephfs: Option<DriverOptions>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct DriverOptions {
    net_namespace_file_path: String,
}

impl CsiCluster {
    /// Whether that driver's clients have an address of their own, which the agent cannot see.
    pub fn uses_other_network_namespace(&self, kind: DriverKind) -> bool {
        let options = match kind {
            DriverKind::Rbd => &self.rbd,
            DriverKind::CephFs => &self.cephfs,
        };
        options.as_ref().is_some_and(|options| !options.net_namespace_file_path.is_empty())
    }
}

impl Cached for CsiConfig {
    type Object = ConfigMap;

    fn from_api(map: ConfigMap, _: Moment) -> Self {
        let data = map.data.unwrap_or_default();
        let text = CSI_CONFIG_MAPS.iter().find_map(|(_, key)| data.get(*key));
        let clusters = text.map_or(Ok(None), |text| serde_json::from_str(text));
        Self(clusters.map(Option::unwrap_or_default).map_err(|error| error.to_string()))
    }

    fn key(object: &ObjectMeta) -> String {
        object.namespace.clone().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn put(store: &mut Store<Volume>, name: &str, claim: &str, cluster: &str) {
        let attributes = json!({"clusterID": cluster});
        let csi = json!({"driver": "rbd.csi.ceph.com", "volumeHandle": name, "volumeAttributes": attributes});
        let spec = json!({"csi": csi, "claimRef": {"namespace": "shop", "name": claim}});
        let object =
            json!({"metadata": {"name": name}, "spec": spec, "status": {"phase": "Bound"}});
        store.put_packed(serde_json::from_value(object).unwrap(), Moment::default());
    }

    fn clusters(store: &Store<Volume>) -> Vec<&str> {
        let mut clusters: Vec<_> = store.sources().map(|it| it.cluster_id.as_str()).collect();
        clusters.sort_unstable();
        clusters
    }

    #[test]
    fn a_packed_volume_is_read_whole() {
        let claim = json!({"namespace": "shop", "name": "db", "uid": "1"});
        let csi = |driver| json!({"driver": driver, "volumeHandle": "h", "readOnly": true, "volumeAttributes": {"clusterID": "c"}});
        for spec in [
            json!({"csi": csi("rbd.csi.ceph.com"), "claimRef": claim}),
            json!({"csi": csi("other"), "accessModes": ["ReadWriteMany"]}),
            json!({"claimRef": claim, "nfs": {"server": "s", "path": "/"}}),
        ] {
            let object = json!({"spec": spec, "status": {"phase": "Bound"}});
            let volume =
                Volume::from_api(serde_json::from_value(object).unwrap(), Moment::default());
            assert_eq!(Volume::unpack(&volume.clone().pack().1), volume);
        }
    }

    #[test]
    fn the_indexes_follow_changes_deletions_and_lists() {
        let mut store = Store::default();
        for (name, claim, cluster) in [("c", "db", "east"), ("a", "db", "east"), ("b", "x", "west")]
        {
            put(&mut store, name, claim, cluster);
        }
        assert_eq!(Vec::from_iter(store.iter().map(|(name, _)| name)), ["a", "b", "c"]);
        assert_eq!(
            (store.bound_to("shop", "db").len(), clusters(&store)),
            (2, vec!["east", "west"])
        );

        put(&mut store, "a", "logs", "east");
        store.remove(&ObjectMeta { name: Some("b".into()), ..Default::default() });
        let bound = ["db", "logs", "x"].map(|claim| store.bound_to("shop", claim).len());
        assert_eq!((bound, clusters(&store)), ([1, 1, 0], vec!["east"]));

        let mut listed = Store::default();
        put(&mut listed, "d", "db", "north");
        store.replace(listed);
        let found = ["c", "d"].map(|handle| store.with_id("rbd.csi.ceph.com", handle).len());
        assert_eq!((found, clusters(&store)), ([0, 1], vec!["north"]));
    }
}
