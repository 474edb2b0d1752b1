//! Deployments that elect a leader: where their pods run, and which of them leads.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::{Value, json};

use crate::{Lab, wait_for, wait_until};

/// Their pods start and stop within seconds.
const DEADLINE: Duration = Duration::from_secs(90);

pub(crate) struct Replicas {
    pub namespace: &'static str,
    pub deployment: String,
    pub selector: String,
    pub leases: Vec<String>,
}

/// The holder of a Lease.
#[derive(Clone, Debug, PartialEq)]
pub struct Leader {
    pub pod: String,
    pub node: String,
    /// When the Lease was last taken over.
    pub since: Option<SystemTime>,
}

impl Replicas {
    /// The label of the nodes that the pods prefer.
    pub fn preference(&self) -> String {
        format!("lab.picket.dev/{}", self.deployment)
    }

    pub fn node_affinity(&self) -> Value {
        let preferred = json!({ "key": self.preference(), "operator": "Exists" });
        json!({ "preferredDuringSchedulingIgnoredDuringExecution": [
            { "weight": 100, "preference": { "matchExpressions": [preferred] } },
        ]})
    }
}

impl Lab {
    /// Restarts the pods, with the leader on the first of these nodes and a standby on each other.
    pub(crate) fn place_replicas(&self, replicas: &Replicas, nodes: &[&str]) -> Result<()> {
        for node in nodes {
            self.options.number(node)?;
        }
        let Replicas { namespace, deployment, .. } = replicas;
        let scale = |count: usize| {
            let patch = json!({ "spec": { "replicas": count } });
            self.patch(&format!("-n {namespace} deployment/{deployment}"), &patch)
        };
        scale(0)?;
        wait_until(&format!("{deployment} to stop"), DEADLINE, || {
            Ok(self.pods_of(replicas)?.is_empty())
        })?;
        // The next leader would otherwise wait for them to expire.
        for lease in &replicas.leases {
            self.kubectl(&["-n", namespace, "delete", "--ignore-not-found", "lease", lease])?;
        }

        // The scheduler finds all preferred nodes equally good, so they are marked one at a time.
        self.kubectl(&["label", "nodes", "--all", &format!("{}-", replicas.preference())])?;
        for (count, node) in (1..).zip(nodes) {
            self.attract(replicas, node)?;
            scale(count)?;
            self.wait_for_replica(replicas, node)?;
            self.wait_for_leases(replicas)?;
        }
        Ok(())
    }

    pub(crate) fn attract(&self, replicas: &Replicas, node: &str) -> Result<()> {
        self.kubectl(&["label", "node", node, &format!("{}=", replicas.preference())]).map(drop)
    }

    /// Returns the name of the pod that runs on this node.
    pub(crate) fn wait_for_replica(&self, replicas: &Replicas, node: &str) -> Result<String> {
        wait_for(&format!("{} on {node}", replicas.deployment), DEADLINE, || {
            let runs_there = |pod: &Value| {
                pod["spec"]["nodeName"] == node && pod["status"]["phase"] == "Running"
            };
            let pod = self.pods_of(replicas)?.into_iter().find(runs_there);
            Ok(pod.and_then(|pod| Some(pod["metadata"]["name"].as_str()?.to_owned())))
        })
    }

    pub(crate) fn wait_for_leases(&self, replicas: &Replicas) -> Result<()> {
        let mut get = vec!["-n", replicas.namespace, "get", "lease"];
        get.extend(replicas.leases.iter().map(String::as_str));
        wait_until(&format!("{} to lead", replicas.deployment), DEADLINE, || {
            self.kubectl(&get).map(|_| true)
        })
    }

    pub(crate) fn leader(&self, namespace: &str, lease: &str) -> Result<Leader> {
        let found: Lease = self.get_as(&format!("-n {namespace} lease/{lease}"))?;
        let spec = found.spec.unwrap_or_default();
        let holder = spec.holder_identity.as_deref().filter(|it| !it.is_empty());
        let holder = holder.with_context(|| format!("nobody holds {lease}"))?;
        // controller-runtime adds an id of the process.
        let pod = holder.split_once('_').map_or(holder, |(pod, _)| pod).to_owned();
        let found = self.get(&format!("-n {namespace} pod/{pod}"))?;
        let node = found["spec"]["nodeName"].as_str().context("the holder has no node")?;
        Ok(Leader { node: node.to_owned(), pod, since: spec.acquire_time.map(|it| it.0.into()) })
    }

    fn pods_of(&self, replicas: &Replicas) -> Result<Vec<Value>> {
        self.list(&format!("-n {} pods -l {}", replicas.namespace, replicas.selector))
    }
}
