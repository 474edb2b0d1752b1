//! The cluster, as its administrator sees it through kubectl and helm.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::machine::CONTROL;
use crate::{ApiServer, Lab, Run, Writer, wait_until};

/// Pods start in seconds, as their images are already on the nodes.
const ROLLOUT_DEADLINE: Duration = Duration::from_secs(120);

impl Lab {
    /// kubectl, helm or any program that reads `KUBECONFIG`, as the cluster's administrator.
    pub fn admin_command(&self, program: &str) -> Result<Command> {
        let control = self.machine(CONTROL);
        let mut command = control.network_command(program)?;
        command.env("HOME", &control.folder);
        command.env("KUBECONFIG", self.folder.join("credentials/admin.kubeconfig"));
        Ok(command)
    }

    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.admin_command("kubectl")?.args(args).run()
    }

    pub fn helm(&self, args: &[&str]) -> Result<String> {
        self.admin_command("helm")?.args(args).run()
    }

    /// The object that `kubectl get` finds for words such as `-n default pod/db-0`, if it exists.
    pub fn find(&self, what: &str) -> Result<Option<Value>> {
        let mut args = vec!["get", "--output=json", "--ignore-not-found"];
        args.extend(what.split_whitespace());
        let output = self.kubectl(&args)?;
        let found = (!output.is_empty()).then(|| serde_json::from_str(&output));
        Ok(found.transpose()?)
    }

    /// As [`Lab::find`], for an object that must exist.
    pub fn get(&self, what: &str) -> Result<Value> {
        let found = self.find(what)?;
        found.with_context(|| format!("there is no {what}"))
    }

    /// As [`Lab::get`], into a type.
    pub fn get_as<T: DeserializeOwned>(&self, what: &str) -> Result<T> {
        serde_json::from_value(self.get(what)?).with_context(|| format!("cannot decode {what}"))
    }

    /// The objects that `kubectl get` lists for words such as `-n default pods -l app=db`.
    pub fn list(&self, what: &str) -> Result<Vec<Value>> {
        self.list_as(what)
    }

    /// As [`Lab::list`], into a type.
    pub fn list_as<T: DeserializeOwned>(&self, what: &str) -> Result<Vec<T>> {
        let Some(mut list) = self.find(what)? else {
            return Ok(Vec::new());
        };
        serde_json::from_value(list["items"].take())
            .with_context(|| format!("cannot decode {what} as a list"))
    }

    /// Creates or updates these objects.
    pub fn apply(&self, objects: &[Value]) -> Result<()> {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
        let mut kubectl = self.admin_command("kubectl")?;
        kubectl.args(["apply", "--server-side", "--force-conflicts", "-f", "-"]);
        kubectl.pipe(list.to_string().as_bytes()).map(drop)
    }

    /// Merge-patches the object that words such as `node/n2 --subresource=status` name.
    pub fn patch(&self, what: &str, patch: &Value) -> Result<()> {
        let patch = patch.to_string();
        let mut args = vec!["patch", "--type=merge", "--patch", &patch];
        args.extend(what.split_whitespace());
        self.kubectl(&args).map(drop)
    }

    /// Waits until every DaemonSet and Deployment of a namespace has all its pods, new and ready.
    pub fn wait_for_rollout(&self, namespace: &str) -> Result<()> {
        let description = format!("the pods of {namespace}");
        wait_until(&description, ROLLOUT_DEADLINE, || {
            let workloads = self.list(&format!("-n {namespace} daemonsets,deployments"))?;
            match workloads.iter().find(|workload| !is_rolled_out(workload)) {
                Some(it) => anyhow::bail!("{} is at {}", it["metadata"]["name"], it["status"]),
                None => Ok(!workloads.is_empty()),
            }
        })
    }

    /// Cordons every other node while `work` is done.
    pub(crate) fn scheduling_only_on(
        &self,
        node: &str,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let others = format!("--selector=kubernetes.io/hostname!={node}");
        self.kubectl(&["cordon", &others])?;
        work()?;
        self.kubectl(&["uncordon", &others]).map(drop)
    }

    /// Restarts the writers' pods gracefully, and returns once they write on this node.
    pub fn bring_writers_to(&self, node: &str, writers: &[Writer]) -> Result<()> {
        let owners: Result<Vec<_>> = writers.iter().map(|it| Ok(it.owners()?.len())).collect();
        self.scheduling_only_on(node, || {
            let mut kubectl = self.admin_command("kubectl")?;
            // kubectl's own wait can take the new pod of the same name for the old one, and hang.
            let pods = writers.iter().map(Writer::pod);
            kubectl.args(["delete", "pods", "--wait=false"]).args(pods).run()?;
            for (writer, next) in writers.iter().zip(owners?) {
                let found = writer.wait_for_owner(next, ROLLOUT_DEADLINE)?.first.node;
                ensure!(found == node, "{} went to {found}, not {node}", writer.pod());
                wait_until("the kubelet to say that the writer runs", ROLLOUT_DEADLINE, || {
                    Ok(self.get(&format!("pod/{}", writer.pod()))?["status"]["phase"] == "Running")
                })?;
            }
            Ok(())
        })
    }

    pub(crate) fn start_control_plane(&self) -> Result<()> {
        let role = if self.options.compact { "compact/workstation" } else { CONTROL };
        let unbooted = self.machine(CONTROL).start(role, &ApiServer::First.settings())?;
        self.plug_in_control()?;
        unbooted.boot()
    }
}

/// Whether an object's status has this condition, and it is `True`.
pub fn condition_is_true(object: &Value, kind: &str) -> bool {
    let conditions = object["status"]["conditions"].as_array();
    (conditions.into_iter().flatten()).any(|it| it["type"] == kind && it["status"] == "True")
}

fn is_rolled_out(workload: &Value) -> bool {
    let status = &workload["status"];
    let (wanted, counts) = if workload["kind"] == "DaemonSet" {
        let counts = ["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable"];
        (&status["desiredNumberScheduled"], counts)
    } else {
        let counts = ["replicas", "updatedReplicas", "availableReplicas"];
        (&workload["spec"]["replicas"], counts)
    };
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    status["observedGeneration"] == workload["metadata"]["generation"]
        && counts.iter().all(|&it| count(&status[it]) == count(wanted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollout_is_done_when_only_new_pods_are_left() {
        let deployment = |observed, replicas, available| {
            json!({
                "kind": "Deployment",
                "metadata": { "generation": 2 },
                "spec": { "replicas": 1 },
                "status": {
                    "observedGeneration": observed,
                    "replicas": replicas,
                    "updatedReplicas": 1,
                    "availableReplicas": available,
                },
            })
        };
        assert!(is_rolled_out(&deployment(2, 1, 1)));
        assert!(!is_rolled_out(&deployment(1, 1, 1)));
        assert!(!is_rolled_out(&deployment(2, 2, 1)));
        assert!(!is_rolled_out(&deployment(2, 1, 0)));
    }
}
