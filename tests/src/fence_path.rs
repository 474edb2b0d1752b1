//! The pods that a `NetworkFence` depends on: where they run, and how they can let it down.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::stand_ins::{self, ROOK};
use crate::{Lab, Run, Storage, tool, wait_until};

/// Stand-ins start and stop within seconds.
const DEADLINE: Duration = Duration::from_secs(90);

/// A Deployment on the fence path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    /// The csi-addons controller.
    Controller,
    /// A driver's csi-addons sidecar and, for RBD, the attacher beside it.
    Provisioner(Storage),
}

impl Part {
    pub const ALL: [Self; 3] =
        [Self::Controller, Self::Provisioner(Storage::Rbd), Self::Provisioner(Storage::CephFs)];

    pub(crate) fn name(self) -> String {
        match self {
            Self::Controller => "csi-addons-controller-manager".into(),
            Self::Provisioner(storage) => format!("csi-{}plugin-provisioner", storage.name()),
        }
    }

    pub(crate) fn label(self) -> (&'static str, String) {
        match self {
            Self::Controller => ("app.kubernetes.io/name", "csi-addons".into()),
            Self::Provisioner(_) => ("app", self.name()),
        }
    }

    /// The label of the nodes that the part's pods prefer.
    pub(crate) fn preference(self) -> String {
        format!("lab.picket.dev/{}", self.name())
    }

    fn leases(self) -> Vec<String> {
        let Self::Provisioner(storage) = self else {
            return vec!["e8cd140a.openshift.io".into()];
        };
        let driver = storage.driver().replace('.', "-");
        let mut leases = vec![format!("{driver}-csi-addons")];
        if storage == Storage::Rbd {
            leases.push(format!("external-attacher-leader-{driver}"));
        }
        leases
    }
}

impl Lab {
    /// Restarts a part with its leader on the first of these nodes, and a standby on each other.
    /// With no node, it is stopped. Its pods can still be rescheduled anywhere.
    pub fn place(&self, part: Part, nodes: &[&str]) -> Result<()> {
        self.require_stand_ins()?;
        for node in nodes {
            self.options.number(node)?;
        }
        let deployment = format!("-n {ROOK} deployment/{}", part.name());
        let scale =
            |count: usize| self.patch(&deployment, &json!({ "spec": { "replicas": count } }));
        scale(0)?;
        wait_until(&format!("{} to stop", part.name()), DEADLINE, || {
            Ok(self.pods_of(part)?.is_empty())
        })?;
        // The next leader would otherwise wait for them to expire.
        for lease in part.leases() {
            self.kubectl(&["-n", ROOK, "delete", "--ignore-not-found", "lease", &lease])?;
        }

        // The scheduler finds all preferred nodes equally good, so they are marked one at a time.
        let label = part.preference();
        self.kubectl(&["label", "nodes", "--all", &format!("{label}-")])?;
        for (count, node) in (1..).zip(nodes) {
            self.prefer(&[part], node)?;
            scale(count)?;
            self.wait_for_pod(part, node)?;
            self.wait_for_leader(part)?;
        }
        Ok(())
    }

    pub(crate) fn prefer(&self, parts: &[Part], node: &str) -> Result<()> {
        let labels = parts.iter().map(|part| format!("{}=", part.preference()));
        let mut kubectl = self.admin_command("kubectl")?;
        kubectl.args(["label", "node", node]).args(labels).run()?;
        Ok(())
    }

    /// Gives the provisioners' Secrets a key that Ceph refuses, so that every fence is `Failed`.
    pub fn spoil_fence_key(&self) -> Result<()> {
        let key = tool::command("ceph-authtool").arg("--gen-print-key").run()?;
        self.set_fence_keys(|_| Ok(key.trim().to_owned()))
    }

    /// Undoes [`Lab::spoil_fence_key`]. A failed fence lands at its next retry.
    pub fn restore_fence_key(&self) -> Result<()> {
        self.set_fence_keys(|storage| self.ceph_key(&storage.user("provisioner")))
    }

    /// Stops both provisioners, so that a new fence's status stays blank. The attacher stops too.
    pub fn stop_sidecars(&self) -> Result<()> {
        (Storage::BOTH.iter()).try_for_each(|&it| self.place(Part::Provisioner(it), &[]))
    }

    /// Undoes [`Lab::stop_sidecars`], on n1. A waiting fence lands at its next retry.
    pub fn start_sidecars(&self) -> Result<()> {
        (Storage::BOTH.iter()).try_for_each(|&it| self.place(Part::Provisioner(it), &["n1"]))
    }

    pub(crate) fn require_stand_ins(&self) -> Result<()> {
        ensure!(self.options.csi, "this needs a lab without --no-csi");
        Ok(())
    }

    pub(crate) fn wait_for_stand_ins(&self) -> Result<()> {
        self.wait_for_rollout(ROOK)?;
        Part::ALL.iter().try_for_each(|&it| self.wait_for_leader(it))?;
        wait_until("the kubelets to register both drivers", DEADLINE, || {
            let has_both = |node: &&Value| {
                let drivers = node["spec"]["drivers"].as_array();
                drivers.is_some_and(|it| it.len() == Storage::BOTH.len())
            };
            Ok(self.list("csinodes")?.iter().filter(has_both).count() == self.nodes().len())
        })
    }

    fn set_fence_keys(&self, key: impl Fn(Storage) -> Result<String>) -> Result<()> {
        self.require_stand_ins()?;
        let secret = |it| Ok(stand_ins::secret(it, "provisioner", &key(it)?));
        let secrets: Result<Vec<_>> = Storage::BOTH.into_iter().map(secret).collect();
        self.apply(&secrets?)
    }

    fn pods_of(&self, part: Part) -> Result<Vec<Value>> {
        let (key, value) = part.label();
        self.list(&format!("-n {ROOK} pods -l {key}={value}"))
    }

    fn wait_for_pod(&self, part: Part, node: &str) -> Result<()> {
        wait_until(&format!("{} on {node}", part.name()), DEADLINE, || {
            let runs_there = |pod: &Value| {
                pod["spec"]["nodeName"] == node && pod["status"]["phase"] == "Running"
            };
            Ok(self.pods_of(part)?.iter().any(runs_there))
        })
    }

    fn wait_for_leader(&self, part: Part) -> Result<()> {
        let leases = format!("-n {ROOK} lease {}", part.leases().join(" "));
        wait_until(&format!("{} to lead", part.name()), DEADLINE, || {
            let get: Vec<_> = ["get"].into_iter().chain(leases.split(' ')).collect();
            self.kubectl(&get).map(|_| true)
        })
    }
}
