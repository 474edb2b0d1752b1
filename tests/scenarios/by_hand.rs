//! What an administrator would do in a lab that has no Picket.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, ensure};
use picket_lab::{Lab, Options, Storage, Writer, wait_until};
use serde_json::{Value, json};

pub const DEADLINE: Duration = Duration::from_secs(90);
pub const FENCED: &str = "fencing operation successful";
pub const UNFENCED: &str = "unfencing operation successful";

pub fn without_picket() -> Options {
    Options { picket: false, tuned: true, ..Options::default() }
}

/// Deletes the writers' pods and frees their volumes, with no word from their node.
pub fn move_by_force(lab: &Lab, node: &str, writers: &[Writer]) -> Result<()> {
    lab.kubectl(&["cordon", node])?;
    for writer in writers {
        lab.kubectl(&["delete", "pod", &writer.pod(), "--force", "--wait=false"])?;
    }
    let released = json!({ "status": { "volumesInUse": null } });
    lab.patch(&format!("node/{node} --subresource=status"), &released)
}

pub fn set_fence(lab: &Lab, address: Ipv4Addr, state: &str) -> Result<()> {
    lab.apply(&[json!({
        "apiVersion": "csiaddons.openshift.io/v1alpha1",
        "kind": "NetworkFence",
        "metadata": { "name": "by-hand" },
        "spec": {
            "driver": Storage::Rbd.driver(),
            "fenceState": state,
            "cidrs": [format!("{address}/32")],
            "secret": { "name": "rook-csi-rbd-provisioner", "namespace": "rook-ceph" },
            "parameters": { "clusterID": "rook-ceph" },
        },
    })])
}

pub fn fence_status(lab: &Lab) -> Result<Value> {
    Ok(lab.get("networkfence/by-hand")?["status"].take())
}

pub fn wait_for_success(lab: &Lab, message: &str) -> Result<()> {
    wait_until(message, DEADLINE, || {
        let status = fence_status(lab)?;
        ensure!(status["result"] == "Succeeded", "the status is {status}");
        Ok(status["message"] == message)
    })
}
