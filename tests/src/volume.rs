//! A kind of Ceph volume, and its PersistentVolume and claim.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Storage;
use crate::second_ceph::{self, SECOND_CLUSTER};
use crate::stand_ins::ROOK;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Volume {
    pub storage: Storage,
    pub access_mode: String,
    pub cluster_id: String,
    /// The ledger is the device itself. For RBD only.
    pub is_raw: bool,
    /// It has no StorageClass, and its handle is its name.
    pub is_static: bool,
}

impl Volume {
    /// As Rook's example classes would provision it.
    pub fn of(storage: Storage) -> Self {
        let access_mode = match storage {
            Storage::Rbd => "ReadWriteOnce",
            Storage::CephFs => "ReadWriteMany",
        };
        Self {
            storage,
            access_mode: access_mode.to_owned(),
            cluster_id: ROOK.to_owned(),
            is_raw: false,
            is_static: false,
        }
    }

    #[must_use]
    pub fn with_access(self, mode: &str) -> Self {
        Self { access_mode: mode.to_owned(), ..self }
    }

    #[must_use]
    pub fn on_cluster(self, cluster_id: &str) -> Self {
        Self { cluster_id: cluster_id.to_owned(), ..self }
    }

    /// What a claim has to ask for.
    pub fn claim_spec(&self) -> Value {
        json!({
            "storageClassName": if self.is_static { "" } else { self.storage.class() },
            "accessModes": [self.access_mode],
            "volumeMode": if self.is_raw { "Block" } else { "Filesystem" },
            "resources": { "requests": { "storage": "16Mi" } },
        })
    }

    /// As `volume.sh` calls it.
    pub(crate) fn kind(&self) -> &'static str {
        if self.is_raw { "raw" } else { self.storage.name() }
    }

    pub(crate) fn is_on_second_cluster(&self) -> bool {
        self.cluster_id == SECOND_CLUSTER
    }

    pub(crate) fn persistent_volume(&self, name: &str, pool: &str) -> Value {
        let mut attributes = match self.storage {
            Storage::Rbd => json!({ "pool": pool, "imageName": name }),
            Storage::CephFs => json!({ "fsName": "myfs", "rootPath": format!("/volumes/{name}") }),
        };
        attributes["clusterID"] = json!(self.cluster_id);
        if self.is_static {
            attributes["staticVolume"] = json!("true");
        }
        let secret = if self.is_on_second_cluster() {
            second_ceph::secret_name(self.storage, "node")
        } else {
            self.storage.secret("node")
        };
        let claim = self.claim_spec();
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": { "name": name },
            "spec": {
                "storageClassName": claim["storageClassName"],
                "accessModes": claim["accessModes"],
                "volumeMode": claim["volumeMode"],
                "capacity": claim["resources"]["requests"],
                "csi": {
                    "driver": self.storage.driver(),
                    "volumeHandle": if self.is_static { name.to_owned() } else { format!("volume-{name}") },
                    "volumeAttributes": attributes,
                    "nodeStageSecretRef": { "name": secret, "namespace": ROOK },
                },
            },
        })
    }
}

/// A claim of the PersistentVolume of the same name.
pub(crate) fn claim(name: &str, mut spec: Value) -> Value {
    spec["volumeName"] = json!(name);
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": { "name": name },
        "spec": spec,
    })
}
