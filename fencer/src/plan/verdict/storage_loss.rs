//! The trigger `StorageLoss`: the node is alive, but cut off from a Ceph that the others reach.

use std::time::Duration;

use super::{Suspicion, VERDICT_LIFETIME, Verdict};
use crate::plan::cluster::Cluster;
use crate::plan::pass::{Pass, Topic};
use crate::plan::{storage_path, witness};
use crate::snapshot::Node;

/// A handshake that is under way has to time out, and then the one that answers the roll call.
const TIME_TO_FAIL: Duration = Duration::from_secs(7);

pub(super) fn confirm<'a>(
    cluster: &Cluster<'a>,
    pass: &mut Pass,
    node: &Node,
    suspicion: &Suspicion,
) -> Option<Verdict<'a>> {
    if !pass.reached(suspicion.since + suspicion.delay) {
        return None;
    }
    let backend = storage_path::lost_by(cluster, node)?;
    // Their last reports may be from before Ceph itself failed.
    let others: Vec<_> =
        storage_path::reaching(cluster, backend).take(witness::WITNESSES).collect();
    let topic = Topic::Suspected(suspicion.trigger);
    let number = pass.roll_call(&node.name, topic, &others, TIME_TO_FAIL + VERDICT_LIFETIME);
    let reaches = |node| storage_path::reaches(cluster, node, &backend.name, number);
    let confirmed_by: Vec<_> = others
        .iter()
        .filter(|other| reaches(other) == Some(true))
        .map(ToString::to_string)
        .collect();
    let needed = witness::majority(others.len()).max(witness::CORROBORATED);
    let confirmed = reaches(&node.name) == Some(false) && confirmed_by.len() >= needed;
    confirmed.then(|| suspicion.verdict(cluster, pass.now.moment, node, number, confirmed_by))
}
