//! Picket's objects, as an operator would read them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use picket_api::failover::Phase;
use picket_api::{Failover, NodeHealth};

use crate::{Lab, wait_for};

impl Lab {
    /// Oldest first.
    pub fn failovers(&self) -> Result<Vec<Failover>> {
        let mut failovers: Vec<Failover> = self.list_as("failovers")?;
        failovers.sort_by_key(|failover| failover.metadata.creation_timestamp.clone());
        Ok(failovers)
    }

    pub fn latest_failover(&self, node: &str) -> Result<Failover> {
        let mut failovers = self.failovers()?.into_iter();
        let latest = failovers.rfind(|failover| failover.spec.node_name == node);
        latest.with_context(|| format!("{node} has no Failover"))
    }

    /// Waits until the node's latest failover is in this phase, with this reason.
    pub fn wait_for_failover(
        &self,
        node: &str,
        phase: Phase,
        reason: &str,
        deadline: Duration,
    ) -> Result<Failover> {
        wait_for(&format!("the failover of {node} to be {phase}, {reason}"), deadline, || {
            let failover = self.latest_failover(node)?;
            let conditions = failover.status.as_ref().map_or(&[][..], |status| &status.conditions);
            let is_there =
                failover.phase() == phase && conditions.iter().any(|it| it.reason == reason);
            ensure!(is_there, "it is {}: {conditions:?}", failover.phase());
            Ok(Some(failover))
        })
    }

    pub fn health(&self, node: &str) -> Result<NodeHealth> {
        self.get_as(&format!("nodehealth/{node}"))
    }

    pub fn has_taint(&self, node: &str, key: &str) -> Result<bool> {
        let node = self.get(&format!("node/{node}"))?;
        Ok(node["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == key))
    }

    /// The name of the pod of `agent` or `fencer` on a node.
    pub fn picket_pod(&self, component: &str, node: &str) -> Result<String> {
        let namespace = crate::PICKET_NAMESPACE;
        let which = format!(
            "-l app.kubernetes.io/component={component} --field-selector spec.nodeName={node}"
        );
        let pods = self.list(&format!("-n {namespace} pods {which}"))?;
        let name = pods.first().and_then(|pod| pod["metadata"]["name"].as_str());
        Ok(name.with_context(|| format!("{node} has no {component}"))?.to_owned())
    }
}
