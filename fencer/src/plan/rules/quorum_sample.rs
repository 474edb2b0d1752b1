//! Part of P5. Half of a large cluster's kubelets take half a Lease period to renew, which is longer
//! than a short `silence`. Until then a roll call of a sample stands in for them.

use super::no_stampede::MOST_WITHOUT_STORM;
use crate::plan::facts::{Facts, Policy, Topic};
use crate::plan::reason::{hash, weight};
use crate::plan::timing::{HEAD_START, TIME_TO_ANSWER, VERDICT_LIFETIME};
use crate::snapshot::Node;
use crate::time::Moment;

/// If fewer than half of the nodes are alive, so many of a sample of this size answer in one case in
/// eight million.
const SAMPLE: usize = 32;
const ENOUGH_OF_SAMPLE: usize = 30;
/// With up to this many nodes, half of them are hardly more than a sample, so none is taken.
const TOO_FEW_TO_SAMPLE: usize = 2 * SAMPLE;

/// A node that may have a verdict soon, with its policy and the time of its loss.
pub type Suspect<'a> = (&'a Node, &'a Policy<'a>, Moment);

/// Asks the samples while the suspects have their time to answer, so that the two waits overlap. More
/// suspects are a storm, which waits anyway.
pub fn ask_ahead(facts: &Facts, mut suspects: Vec<Suspect>) {
    suspects.retain(|(_, policy, lost)| {
        let count = facts.headcount(policy);
        count.governed > TOO_FEW_TO_SAMPLE && 2 * count.renewed_after(*lost) < count.voters
    });
    if suspects.len() > MOST_WITHOUT_STORM {
        return;
    }
    // All are judged first, as one suspect may be in the sample of another.
    suspects.retain(|(node, ..)| {
        let called = facts.summoned(&node.name).and_then(|it| facts.delivered(&node.name, it));
        called.is_some_and(|called| facts.reached(called + HEAD_START))
    });
    for (node, policy, _) in suspects {
        ask(facts, policy, node);
    }
}

/// Whether enough of the sample have shown life since `lost`. `None` while they have time to answer.
pub(super) fn is_enough(
    facts: &Facts,
    policy: &Policy,
    suspect: &Node,
    lost: Moment,
) -> Option<bool> {
    if facts.headcount(policy).governed <= TOO_FEW_TO_SAMPLE {
        return Some(false);
    }
    let (first_asked, answers) = ask(facts, policy, suspect);
    let is_enough = first_asked >= lost && answers >= ENOUGH_OF_SAMPLE;
    (is_enough || facts.has_lasted(&suspect.name, Topic::Quorum, TIME_TO_ANSWER))
        .then_some(is_enough)
}

/// Returns when the sample was first asked, and how many of it have answered. It is drawn by hashing
/// names, so it is blind to where a node is.
fn ask(facts: &Facts, policy: &Policy, suspect: &Node) -> (Moment, usize) {
    let others = facts.nodes_of(policy).map(|it| it.name.as_str()).filter(|it| *it != suspect.name);
    // Witnesses come last. The same hash has chosen them, and a verdict implies that they are alive.
    let witnesses = facts.witnesses_of(&suspect.name);
    let rank = |it| (witnesses.contains(&it), weight(hash(&suspect.name), hash(it)));
    let mut ranked = Vec::from_iter(others.map(|it| (rank(it), it)));
    let sample = Vec::from_iter(ranked.select_nth_unstable(SAMPLE).0.iter().map(|it| it.1));
    let number = facts.roll_call(&suspect.name, Topic::Sample, &sample, VERDICT_LIFETIME);
    let answers = sample.iter().filter(|it| facts.answer(it, number).is_some()).count();
    (facts.since(&suspect.name, Topic::Sample), answers)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use k8s_openapi::jiff::Timestamp;
    use serde_json::{from_value, json};

    use super::*;
    use crate::plan::facts::Timers;
    use crate::snapshot::Snapshot;
    use crate::time::Now;

    #[test]
    fn answers_from_before_the_loss_do_not_count() {
        let (mut snapshot, start) = (Snapshot::default(), Moment::default());
        let policy = json!({"metadata": {"name": "default"}, "spec": {"mode": "Enforce"}});
        snapshot.policies.put(from_value(policy).unwrap(), start);
        let names = Vec::from_iter((0..=TOO_FEW_TO_SAMPLE).map(|number| format!("n{number}")));
        for name in &names {
            snapshot.nodes.put(from_value(json!({"metadata": {"name": name}})).unwrap(), start);
        }
        let mut timers = Timers::default();
        let mut pass = |snapshot: &Snapshot, moment, lost| {
            let now = Now { moment, wall: Timestamp::UNIX_EPOCH };
            let facts = Facts::new(snapshot, &[], std::mem::take(&mut timers), now);
            let suspect = snapshot.nodes.get("n0").unwrap();
            let found = is_enough(&facts, facts.policy_of(suspect).unwrap(), suspect, lost);
            timers = facts.finish().0;
            found
        };
        assert_eq!(pass(&snapshot, start, start), None);

        for name in &names {
            let report =
                json!({"time": "2026-01-01T00:00:00Z", "nodeUID": "", "bootID": "", "rollCall": 1});
            let health = json!({
                "metadata": {"name": name},
                "spec": {"nodeUID": "", "rollCall": 1},
                "status": {"report": report},
            });
            snapshot.healths.put(from_value(health).unwrap(), start);
        }
        let later = start + Duration::from_millis(1);
        assert_eq!(pass(&snapshot, later, start), Some(true));
        assert_eq!(pass(&snapshot, later, later), None);
        assert_eq!(pass(&snapshot, later + TIME_TO_ANSWER, later), Some(false));
    }
}
