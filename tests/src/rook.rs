//! A stand-in for the one thing that Picket's example asks of Rook's operator: a Ceph user and a
//! Secret for a `CephClient`.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use crate::installation::shipped;
use crate::stand_ins::ROOK;
use crate::{Lab, Run, wait_for};

/// The Secret of the example's `CephClient`, as kubectl names it.
pub const KEY_SECRET: &str = "-n rook-ceph secret/rook-ceph-client-picket";
const DEADLINE: Duration = Duration::from_secs(90);

impl Lab {
    pub(crate) fn install_rook_crd(&self) -> Result<()> {
        let crd = shipped("tests/manifests/foreign/rook.yaml");
        self.admin_command("kubectl")?.args(["create", "-f"]).arg(crd).run().map(drop)
    }

    /// Serves the `CephClient` that `work` applies, even if that goes on to wait for its Secret.
    pub fn with_rook(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        thread::scope(|scope| {
            let rook = scope.spawn(|| self.serve_ceph_client());
            work().and(rook.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }

    /// Makes the user unless it is there, gives it the caps, and writes the Secret.
    pub fn serve_ceph_client(&self) -> Result<()> {
        let client = wait_for("the CephClient", DEADLINE, || {
            self.find(&format!("-n {ROOK} cephclient/picket"))
        })?;
        let caps = client["spec"]["caps"]["mon"].as_str().context("it has no mon caps")?;
        let key = self.ceph(&["auth", "get-or-create-key", "client.picket"])?;
        self.set_key_caps(caps)?;
        let owner = json!({
            "apiVersion": client["apiVersion"], "kind": client["kind"],
            "name": "picket", "uid": client["metadata"]["uid"],
        });
        let key = key.trim();
        self.apply(&[json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "rook-ceph-client-picket", "namespace": ROOK, "ownerReferences": [owner]},
            "stringData": {
                "picket": key,
                "userID": "picket", "userKey": key,
                "adminID": "picket", "adminKey": key,
            },
        })])
    }

    pub fn set_key_caps(&self, mon: &str) -> Result<()> {
        self.ceph(&["auth", "caps", "client.picket", "mon", mon]).map(drop)
    }

    /// Sets the backend's `monitorSecret` and `markLostDaemons` as the example does, or removes them.
    pub fn set_backend_key(&self, has_key: bool) -> Result<()> {
        let secret = has_key.then(|| json!({"name": "rook-ceph-client-picket", "namespace": ROOK}));
        let spec = json!({"monitorSecret": secret, "markLostDaemons": has_key.then_some(true)});
        self.patch("cephbackend/rook-ceph", &json!({"spec": spec}))
    }
}
