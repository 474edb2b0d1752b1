//! A stand-in for a CSI driver that has nothing to do with Ceph, and that no fence covers.

use anyhow::Result;
use serde_json::json;

use crate::stand_ins::{self, ROOK, container, workload};
use crate::{Lab, Storage, Volume};

/// The stand-ins' node plugin knows this name too.
const DRIVER: &str = "disk.lab.picket.dev";

impl Lab {
    /// Installs the driver, and creates one of its volumes with a claim of the same name.
    pub fn claim_from_other_driver(&self, name: &str) -> Result<()> {
        self.require_stand_ins()?;
        let attacher = json!({
            "nodeName": "n1",
            "containers": [container("attacher", &["attacher", DRIVER], &[])],
        });
        let like = Volume { is_static: true, ..Volume::of(Storage::Rbd) };
        let mut volume = like.persistent_volume(name, self.options.rbd_pool());
        volume["spec"]["csi"] = json!({ "driver": DRIVER, "volumeHandle": name });
        self.apply(&[
            json!({
                "apiVersion": "storage.k8s.io/v1",
                "kind": "CSIDriver",
                "metadata": { "name": DRIVER },
                "spec": { "attachRequired": true },
            }),
            stand_ins::node_plugin(&self.options, "disk-plugin", DRIVER),
            workload("Deployment", "disk-attacher", &json!({ "app": "disk-attacher" }), attacher),
            volume,
        ])?;
        self.claim_volume(name, like.claim_spec())?;
        self.wait_for_rollout(ROOK)
    }
}
