//! `KubeletSilence`: the host is alive, but Kubernetes is about to give its pods up.

use picket_api::failover::Trigger;

use crate::plan::facts::Facts;
use crate::plan::rules::fresh_evidence::{self, Suspicion, Verdict};
use crate::snapshot::Node;
use crate::time::Moment;

pub fn suspect(facts: &Facts, node: &Node) -> Option<Moment> {
    // The same stopwatch: since when Ready has been Unknown.
    let unknown = super::since(facts, node, Trigger::Unwitnessed, node.ready.is_none())?;
    Some(unknown).max(super::last_renewal(facts, node))
}

pub fn confirm<'a>(facts: &Facts<'a>, node: &Node, suspicion: Suspicion) -> Option<Verdict<'a>> {
    fresh_evidence::only_the_host_answers(facts, node, suspicion)
        .filter(|_| fresh_evidence::most_leases_are_renewed(facts, node))
}
