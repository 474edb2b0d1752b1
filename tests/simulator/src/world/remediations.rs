//! A stand-in for NodeHealthCheck.

use kube::ResourceExt;
use picket_api::FailoverRemediation;
use picket_api::remediation::NODE_NAME;

use super::World;
use super::layout::NODES;
use super::manifests::FENCERS_NAMESPACE;
use super::time::Ms;

impl World {
    /// One time in ten it is in a namespace whose owner has no say over nodes.
    pub fn request_remediation(&mut self, node: usize, until: Ms) {
        let name = format!("{}-{}", NODES[node], self.api.remediations.history.len());
        let mut request = FailoverRemediation::new(&name, Default::default());
        let namespace = if self.dice.percent(10) { "default" } else { FENCERS_NAMESPACE };
        request.metadata.namespace = Some(namespace.into());
        request.annotations_mut().insert(NODE_NAME.into(), NODES[node].into());
        let _ = self.api.remediations.create(self.now, request);
        self.requests.push((name, until));
    }

    /// Whether a request for the node has waited for its answer at any time since then.
    pub fn was_requested(&self, node: usize, since: Ms) -> bool {
        let history = &self.api.remediations.history;
        history.iter().enumerate().any(|(index, change)| {
            let it = &change.object;
            let next = history[index + 1..].iter().find(|later| later.object.uid() == it.uid());
            it.node_name() == NODES[node]
                && it.namespace().as_deref() == Some(FENCERS_NAMESPACE)
                && !it.is_answered()
                && !change.is_deletion
                && next.is_none_or(|next| next.at >= since)
        })
    }
}
