//! Whether each pod with a Ceph volume would come back if its node died now.
//!
//! It is worked out here alone. The conditions, the metrics and the plugin only show it.

mod gaps;

use picket_api::failover::Finding;
use serde::Serialize;

use super::facts::{Coverage, Facts};
use super::reason::{Reason, count, finding};
use super::rules::only_fenced::{Classified, NotMovable, classify};
use crate::snapshot::{Node, Pod};
pub use gaps::{Gaps, floating_address, translated_address};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodProtection {
    pub namespace: String,
    pub name: String,
    pub comes_back: bool,
    /// Why not.
    pub why: Option<Finding>,
}

/// A DaemonSet's pod is left out, as it is not meant to run anywhere else.
fn needs_to_come_back(facts: &Facts, it: &Classified) -> bool {
    it.stays != Some(NotMovable::DaemonSet)
        && (it.is_cut_off || facts.volumes_of(it.pod).iter().any(|(_, it)| it.source.is_some()))
}

/// Each pod with a Ceph volume, with what would keep it away even if the node's failover began.
fn obstacles<'p>(
    facts: &Facts,
    node: &Node,
    pods: &'p [Pod],
    gaps: &Gaps,
) -> Vec<(&'p Pod, Option<Finding>)> {
    let with = |coverage| classify(facts, &node.name, &[], pods, coverage);
    let all = Coverage::of(facts.backends_of(node).flat_map(|backend| &backend.covers));
    let (at_best, as_it_is) =
        (with(&all), gaps.partial.as_ref().map(|(_, coverage)| with(coverage)));
    let obstacle = |pod: &Pod| {
        let Some(Classified { stays, .. }) = at_best.iter().find(|it| it.pod.uid == pod.uid) else {
            let message = "it only reads from a Ceph cluster that no CephBackend covers, so no fence moves it; create a CephBackend for that cluster";
            return Some(finding("UnfencedCluster", message));
        };
        let moves = |its: &Vec<Classified>| {
            its.iter().any(|it| it.pod.uid == pod.uid && it.stays.is_none())
        };
        let partial = gaps.partial.as_ref().filter(|_| !as_it_is.as_ref().is_some_and(moves));
        (stays.as_ref().map(Reason::finding))
            .or_else(|| partial.map(|(why, _)| why.clone()))
            .or_else(|| facts.held_attachment(node, (&pod.namespace, &pod.volumes), &all))
    };
    let counts = |pod: &&Pod| match at_best.iter().find(|it| it.pod.uid == pod.uid) {
        Some(classified) => needs_to_come_back(facts, classified),
        None => facts.volumes_of(pod).iter().any(|(_, volume)| volume.source.is_some()),
    };
    pods.iter().filter(counts).map(|pod| (pod, obstacle(pod))).collect()
}

pub fn of_pods(facts: &Facts, node: &Node, pods: &[Pod], gaps: &Gaps) -> Vec<PodProtection> {
    let answer = |(pod, own): (&Pod, Option<Finding>)| {
        let why = gaps.whole.first().cloned().or(own);
        let (namespace, name) = (pod.namespace.clone(), pod.name.clone());
        PodProtection { namespace, name, comes_back: why.is_none(), why }
    };
    obstacles(facts, node, pods, gaps).into_iter().map(answer).collect()
}

/// What is kept of a node's pods from one list of them to the next.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pods: usize,
    staying: usize,
    /// Of one that would stay. One that has opted out is named only if there is no other.
    example: Option<Finding>,
}

impl Tally {
    pub fn of(facts: &Facts, node: &Node, pods: &[Pod], gaps: &Gaps) -> Self {
        let all = obstacles(facts, node, pods, gaps);
        let staying = all.iter().filter_map(|(pod, why)| Some((pod, why.as_ref()?)));
        let example =
            staying.clone().min_by_key(|(_, why)| why.reason == <&str>::from(NotMovable::OptedOut));
        let named = |(pod, why): (&&Pod, &Finding)| {
            finding(&why.reason, format!("{}/{}: {}", pod.namespace, pod.name, why.message))
        };
        Self { pods: all.len(), staying: staying.count(), example: example.map(named) }
    }
}

/// The answer for a whole node.
pub struct Protection {
    pub is_protected: bool,
    pub why: Finding,
    /// Those that would not come back, or that are down with the node and are not being moved.
    pub unprotected_pods: usize,
}

impl Protection {
    pub fn of(facts: &Facts, node: &Node, gaps: &Gaps, tally: &Tally) -> Self {
        let no = |why, unprotected_pods| Self { is_protected: false, why, unprotected_pods };
        let pods = count(tally.pods, "pod");
        if let Some(failover) = facts.failover_of(&node.name) {
            let message = format!(
                "it has a Failover that is {}; see `kubectl picket explain {}`",
                failover.phase(),
                node.name
            );
            return no(finding("FailingOver", message), 0);
        }
        if facts.is_down(node) {
            let message = match gaps.whole.first().or(tally.example.as_ref()) {
                _ if tally.pods == 0 => "it is down, and has no pod with a Ceph volume".to_owned(),
                Some(why) => format!(
                    "it is down with {pods} on Ceph, and has no Failover ({}): {}",
                    why.reason, why.message
                ),
                None => format!("it is down with {pods} on Ceph, and no trigger has fired yet"),
            };
            return no(finding("NodeDown", message), tally.pods);
        }
        match (gaps.whole.first(), &tally.example, &gaps.partial) {
            (Some(gap), ..) => no(gap.clone(), tally.pods),
            (None, Some(Finding { reason, message }), _) => {
                let message = format!(
                    "{} of its {pods} on Ceph would not come back, such as {message}",
                    tally.staying
                );
                no(finding(reason, message), tally.staying)
            }
            (None, None, Some((gap, _))) if gaps.is_partial_a_fault => no(gap.clone(), 0),
            (None, None, _) => {
                let why = match tally.pods {
                    0 => finding(
                        "NothingToMove",
                        "it has no pod with a Ceph volume that would have to move",
                    ),
                    _ => finding(
                        "PodsWouldMove",
                        format!("its {pods} on Ceph would come back on other nodes"),
                    ),
                };
                Self { is_protected: true, why, unprotected_pods: 0 }
            }
        }
    }
}
