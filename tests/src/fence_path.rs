//! The pods that a `NetworkFence` depends on: where they run, and how they can let it down.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::replicas::Replicas;
use crate::stand_ins::{self, ROOK};
use crate::{Lab, Leader, Options, Run, Storage, tool, wait_until};

/// Stand-ins start and stop within seconds.
const DEADLINE: Duration = Duration::from_secs(90);

/// A Deployment on the fence path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    /// The csi-addons controller.
    Controller,
    /// A driver's csi-addons sidecar, and the attacher beside it if it has one.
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
        self.replicas(&Options::default()).preference()
    }

    /// Those that a lab has. With no csi-addons, only the attachers are left.
    pub(crate) fn all_for(options: &Options) -> Vec<Self> {
        Self::ALL.into_iter().filter(|part| !part.leases(options).is_empty()).collect()
    }

    fn leases(self, options: &Options) -> Vec<String> {
        let (of_csi_addons, attacher) = match self {
            Self::Controller => (Office::Controller, None),
            Self::Provisioner(storage) => (
                Office::Sidecar(storage),
                options.attaches(storage).then(|| attachers_lease(storage)),
            ),
        };
        options
            .fence
            .has_csi_addons()
            .then(|| of_csi_addons.lease())
            .into_iter()
            .chain(attacher)
            .collect()
    }

    fn replicas(self, options: &Options) -> Replicas {
        let (key, value) = self.label();
        Replicas {
            namespace: ROOK,
            deployment: self.name(),
            selector: format!("{key}={value}"),
            leases: self.leases(options),
        }
    }
}

/// A job on the fence path that only the holder of a Lease does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Office {
    Controller,
    Sidecar(Storage),
    /// RBD's.
    Attacher,
}

fn attachers_lease(storage: Storage) -> String {
    format!("external-attacher-leader-{}", storage.driver().replace('.', "-"))
}

impl Office {
    fn lease(self) -> String {
        match self {
            Self::Controller => "e8cd140a.openshift.io".into(),
            Self::Sidecar(storage) => format!("{}-csi-addons", storage.driver().replace('.', "-")),
            Self::Attacher => attachers_lease(Storage::Rbd),
        }
    }
}

impl Lab {
    /// Restarts a part with its leader on the first of these nodes, and a standby on each other.
    /// With no node, it is stopped. Its pods can still be rescheduled anywhere.
    pub fn place(&self, part: Part, nodes: &[&str]) -> Result<()> {
        self.require_stand_ins()?;
        self.place_replicas(&part.replicas(&self.options), nodes)
    }

    /// The pod that holds an office.
    pub fn holder(&self, office: Office) -> Result<Leader> {
        self.leader(ROOK, &office.lease())
    }

    /// Names the sidecar on this node in its driver's Lease, and leaves the attacher's as it is.
    pub fn elect_sidecar(&self, storage: Storage, node: &str) -> Result<()> {
        let pod =
            self.wait_for_replica(&Part::Provisioner(storage).replicas(&self.options), node)?;
        let lease = format!("-n {ROOK} lease/{}", Office::Sidecar(storage).lease());
        self.patch(&lease, &json!({ "spec": { "holderIdentity": pod } }))
    }

    /// Sends a signal, such as `STOP` or `CONT`, to the pod that holds an office.
    pub fn signal_holder(&self, office: Office, signal: &str) -> Result<()> {
        self.signal_pod(ROOK, &self.holder(office)?.pod, signal)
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
        let parts = Part::all_for(&self.options);
        parts.iter().try_for_each(|&it| self.wait_for_leases(&it.replicas(&self.options)))?;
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
}
