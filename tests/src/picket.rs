//! Installs Picket as its users do: the image, the chart, and then the example.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::installation::{documents_in, shipped};
use crate::replicas::Replicas;
use crate::{Lab, Leader, Run, condition_is_true, wait_until};

pub const PICKET_NAMESPACE: &str = "picket-system";
/// The name of the fencer's Deployment, and of its Lease.
const FENCER: &str = "picket-fencer";
/// Picket needs a few rounds of reports, each of which takes a moment.
const READY_DEADLINE: Duration = Duration::from_secs(90);

/// The path of Picket's Helm chart.
fn chart() -> String {
    picket_image::checkout().join("deploy/helm/picket").display().to_string()
}

impl Replicas {
    fn fencer() -> Self {
        Self {
            namespace: PICKET_NAMESPACE,
            deployment: FENCER.into(),
            selector: "app.kubernetes.io/component=fencer".into(),
            leases: vec![FENCER.into()],
        }
    }
}

impl Lab {
    /// The one for this lab's way to fence.
    pub(crate) fn example(&self) -> &'static str {
        let has_key = self.options.fence.has_key() && self.options.csi;
        if has_key { "rook.yaml" } else { "rook-csi-addons.yaml" }
    }

    /// With the chart and this example of that source.
    pub(crate) fn install_picket(&self, source: &Path, example: &str) -> Result<()> {
        let deploy = source.join("deploy");
        let mut helm = self.admin_command("helm")?;
        helm.args(["install", "picket"]).arg(deploy.join("helm/picket"));
        helm.args(["--namespace", PICKET_NAMESPACE, "--create-namespace"]);
        let affinity = json!({ "nodeAffinity": Replicas::fencer().node_affinity() });
        helm.args(["--set-json", &format!("fencer.affinity={affinity}")]);
        if self.options.nodes == 1 {
            helm.args(["--set", "fencer.replicas=1"]).run()?;
        } else {
            self.start_fencer_on_n1(|| helm.run().map(drop))?;
        }

        self.kubectl(&["wait", "--for=condition=Established", "crds", "--all"])?;
        let mut kubectl = self.admin_command("kubectl")?;
        kubectl.args(["apply", "-f"]);
        kubectl.arg(deploy.join("examples").join(example)).run()?;
        if self.options.fence.has_key() && self.options.csi {
            self.serve_ceph_client()?;
        }
        self.enforce()
    }

    /// The example's policy only observes.
    pub fn enforce(&self) -> Result<()> {
        let spec = if self.options.tuned {
            documents_in(&shipped("deploy/examples/tuned/policy.yaml"))?.remove(0)["spec"].take()
        } else {
            json!({ "mode": "Enforce" })
        };
        self.patch("failoverpolicy/default", &json!({ "spec": spec }))
    }

    /// The leader goes to n1 and the standby to the last node, so that the nodes between can be
    /// lost without either. The first replica to run leads, so the other is held back till then.
    fn start_fencer_on_n1(&self, install: impl FnOnce() -> Result<()>) -> Result<()> {
        let (fencer, last) = (Replicas::fencer(), format!("n{}", self.options.nodes));
        self.attract(&fencer, "n1")?;
        self.attract(&fencer, &last)?;
        self.scheduling_only_on("n1", || {
            install()?;
            self.wait_for_leases(&fencer)?;
            // The standby takes the first node that opens, preferred or not.
            self.kubectl(&["uncordon", &last])?;
            self.wait_for_replica(&fencer, &last).map(drop)
        })
    }

    /// Restarts the fencer with its leader on the first of these nodes, and a standby on each
    /// other. Its pods can still be rescheduled anywhere.
    pub fn place_fencer(&self, nodes: &[&str]) -> Result<()> {
        self.place_replicas(&Replicas::fencer(), nodes)
    }

    /// The pod that the fencer's Lease names.
    pub fn fencer_leader(&self) -> Result<Leader> {
        self.leader(PICKET_NAMESPACE, FENCER)
    }

    /// Changes one Helm value, given as `KEY=VALUE`, and waits for the rollout.
    pub fn upgrade_picket(&self, value: &str) -> Result<()> {
        self.helm(&[
            "upgrade",
            "picket",
            &chart(),
            "-n",
            PICKET_NAMESPACE,
            "--reuse-values",
            "--set",
            value,
        ])?;
        self.wait_for_rollout(PICKET_NAMESPACE)
    }

    pub(crate) fn wait_for_picket(&self) -> Result<()> {
        self.wait_for_rollout(PICKET_NAMESPACE)?;
        // With no ceph-csi there is no backend to be ready for.
        if !self.options.csi {
            return Ok(());
        }
        for name in ["cephbackend/rook-ceph", "failoverpolicy/default"] {
            wait_until(&format!("{name} to be ready"), READY_DEADLINE, || {
                let status = &self.get(name)?["status"];
                ensure!(status["ready"] == true, "its status is {status}");
                Ok(true)
            })?;
        }
        // A scenario would otherwise meet the drill's entry in Ceph's blocklist.
        self.wait_for_drill()?;
        self.wait_until_protected()
    }

    /// Has the agent of a node that was cut off remove its dead mounts, which takes privilege.
    pub fn unmount_on_return(&self) -> Result<()> {
        self.upgrade_picket("agent.privileged=true")?;
        self.patch("failoverpolicy/default", &json!({"spec": {"rejoin": {"cleanup": "Unmount"}}}))?;
        self.wait_until_protected()
    }

    /// Waits until each node is as fenceable and as witnessed as this lab allows.
    pub fn wait_until_protected(&self) -> Result<()> {
        for node in self.nodes() {
            let conditions = self.conditions_within_reach(&node);
            let description = format!("{node} to be {}", conditions.join(" and "));
            wait_until(&description, READY_DEADLINE, || {
                let health = self.get(&format!("nodehealth/{node}"))?;
                let met = conditions.iter().all(|it| condition_is_true(&health, it));
                ensure!(met, "its conditions are {}", health["status"]["conditions"]);
                Ok(true)
            })?;
        }
        Ok(())
    }

    /// Waits until the backend, as it is now, has passed its drill in each way, and that is over.
    pub fn wait_for_drill(&self) -> Result<()> {
        wait_until("the drill to pass", READY_DEADLINE, || {
            let backend = self.get("cephbackend/rook-ceph")?;
            let (status, generation) = (&backend["status"], &backend["metadata"]["generation"]);
            let has_passed = |drill: &str| status[drill]["generation"] == *generation;
            ensure!(
                condition_is_true(&backend, "Drilled")
                    && (has_passed("drill") || !self.options.fence.has_csi_addons())
                    && (has_passed("monitorDrill") || backend["spec"]["monitorSecret"].is_null()),
                "its status is {status}"
            );
            let fences = self.network_fences()?;
            Ok(fences.iter().all(|it| it["metadata"]["name"] != "picket-drill-rook-ceph"))
        })
    }

    /// None in a lab that does not know the kind.
    pub fn network_fences(&self) -> Result<Vec<Value>> {
        if self.options.fence.has_csi_addons() {
            self.list("networkfences")
        } else {
            Ok(Vec::new())
        }
    }

    /// A node that shares its address cannot be fenced, and a lone one has no witness.
    fn conditions_within_reach(&self, node: &String) -> Vec<&'static str> {
        let shares = |group: &Vec<String>| group.len() > 1 && group.contains(node);
        let fenceable = (!self.options.nat.iter().any(shares)).then_some("Fenceable");
        let witnessed = (self.options.nodes > 1).then_some("Witnessed");
        fenceable.into_iter().chain(witnessed).collect()
    }
}
