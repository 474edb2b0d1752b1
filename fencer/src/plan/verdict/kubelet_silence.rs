//! The trigger `KubeletSilence`: the host is alive, but Kubernetes is about to give its pods up.

use super::{Suspicion, VERDICT_LIFETIME, Verdict, answer, most_leases_are_renewed};
use crate::plan::cluster::Cluster;
use crate::plan::pass::{Pass, Topic};
use crate::snapshot::Node;

pub(super) fn confirm<'a>(
    cluster: &Cluster<'a>,
    pass: &mut Pass,
    node: &Node,
    suspicion: &Suspicion,
) -> Option<Verdict<'a>> {
    let (name, now) = (node.name.as_str(), pass.now.moment);
    if !pass.reached(suspicion.since + suspicion.delay) {
        return None;
    }
    let topic = Topic::Suspected(suspicion.trigger);
    let number = pass.roll_call(name, topic, &cluster.witnesses_of(name), VERDICT_LIFETIME);
    let asked = pass.delivered(name, number)?;
    let is_fresh = pass.has_read_lease(name, asked) & pass.has_read_node(name, asked);
    let confirmed = is_fresh
        && answer(cluster, name, number).is_some()
        && most_leases_are_renewed(cluster, name, now);
    confirmed.then(|| suspicion.verdict(cluster, now, node, number, Vec::new()))
}
