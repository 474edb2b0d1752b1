//! What the fencer keeps of PersistentVolumes, StorageClasses and ceph-csi's configuration.

use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolume};
use k8s_openapi::api::storage::v1 as storage;
use kube::api::ObjectMeta;
use picket_api::ceph_backend::SecretName;
use picket_api::ceph_csi::DriverKind;
use picket_api::failover::VolumeSource;
use picket_api::node_health::VolumeId;
use serde::Deserialize;

use super::Cached;
use crate::time::Moment;

/// The name and key of ceph-csi's configuration, and those that older Rook versions use.
pub const CSI_CONFIG_MAPS: [(&str, &str); 2] =
    [("ceph-csi-config", "config.json"), ("rook-ceph-csi-config", "csi-cluster-config-json")];

#[derive(Clone, Debug)]
pub struct Volume {
    /// The one that it is bound to.
    pub claim: Option<Claim>,
    /// For any CSI volume.
    pub id: Option<VolumeId>,
    /// For a volume of ceph-csi.
    pub source: Option<VolumeSource>,
    pub single_node: bool,
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Cached for Volume {
    type Object = PersistentVolume;

    fn distil(volume: PersistentVolume, _: Moment) -> Self {
        let bound = volume.status.and_then(|status| status.phase).as_deref() == Some("Bound");
        let spec = volume.spec.unwrap_or_default();
        let csi = spec.csi.as_ref();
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
        }
    }
}

/// A VolumeAttachment that is not being deleted.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub name: String,
    pub uid: String,
    /// The name of its PersistentVolume.
    pub volume: String,
}

impl Attachment {
    pub fn distil(attachment: storage::VolumeAttachment, node: &str) -> Option<Self> {
        let (metadata, spec) = (attachment.metadata, attachment.spec);
        (spec.node_name == node && metadata.deletion_timestamp.is_none()).then_some(Self {
            name: metadata.name?,
            uid: metadata.uid?,
            volume: spec.source.persistent_volume_name?,
        })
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

    fn distil(class: storage::StorageClass, _: Moment) -> Self {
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

    fn distil(map: ConfigMap, _: Moment) -> Self {
        let data = map.data.unwrap_or_default();
        let text = CSI_CONFIG_MAPS.iter().find_map(|(_, key)| data.get(*key));
        let clusters = text.map_or(Ok(None), |text| serde_json::from_str(text));
        Self(clusters.map(Option::unwrap_or_default).map_err(|error| error.to_string()))
    }

    fn key(object: &ObjectMeta) -> String {
        object.namespace.clone().unwrap_or_default()
    }
}
