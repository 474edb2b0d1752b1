//! What would keep a node's loss from leading to a fence, whichever pods it has.

use std::collections::BTreeSet;

use picket_api::ceph_backend::DRILLED;
use picket_api::failover::{Finding, Phase};
use picket_api::failover_policy::{EXCLUDE, Mode};
use picket_api::node_health::PeerState;

use crate::plan::facts::{Backend, Coverage, Facts, Policy, majority};
use crate::plan::reason::{Reason, count, finding};
use crate::plan::rules::no_stampede::{self, Limit};
use crate::plan::rules::right_addresses::{Unfenceable, targets};
use crate::snapshot::Node;

/// The outcomes of a drill that got no fence at all.
const FENCE_FAILS: [&str; 2] = ["FenceFailed", "FenceUnanswered"];

#[derive(Default)]
pub struct Gaps {
    /// Each keeps all the node's pods from coming back.
    pub whole: Vec<Finding>,
    /// Why a backend cannot be counted on, and what the others cover.
    pub partial: Option<(Finding, Coverage)>,
    /// It is not one if the node has never reached that backend, and may have no use for it.
    pub is_partial_a_fault: bool,
    /// Those of the above with which the planner would go ahead all the same.
    pub stalls: Vec<Finding>,
}

impl Gaps {
    pub fn of(facts: &Facts, node: &Node) -> Self {
        let mut gaps = Self { whole: of_policy(facts, node), ..Default::default() };
        let found = match targets(facts, node) {
            Ok(found) => found,
            Err(unfenceable) => {
                gaps.whole.push(unfenceable.finding());
                return gaps;
            }
        };
        let (mut sound, mut unreached) = (Vec::new(), None);
        for backend in facts.backends_of(node) {
            if found.each.iter().all(|target| target.backend != backend.name) {
                unreached
                    .get_or_insert_with(|| Unfenceable::NoAddress(backend.name.clone()).finding());
            } else if let Some(stall) =
                failed_drill(backend).or_else(|| floating_towards(facts, node, backend))
            {
                gaps.stalls.push(stall);
            } else {
                sound.push(backend);
            }
        }
        let fault = found.gap.as_ref().map(Reason::finding).or(gaps.stalls.first().cloned());
        if sound.is_empty() {
            gaps.whole.extend(fault);
        } else {
            let coverage = || Coverage::of(sound.iter().flat_map(|backend| &backend.covers));
            gaps.is_partial_a_fault = fault.is_some();
            gaps.partial = fault.or(unreached).map(|why| (why, coverage()));
        }
        gaps
    }

    pub fn all(&self) -> impl Iterator<Item = &Finding> {
        let partial = self.partial.iter().filter(|_| self.is_partial_a_fault);
        self.whole.iter().chain(partial.map(|(why, _)| why))
    }
}

fn failed_drill(backend: &Backend) -> Option<Finding> {
    let drill = backend.object.status.as_ref()?.conditions.iter().find(|it| it.type_ == DRILLED)?;
    FENCE_FAILS.contains(&&*drill.reason).then(|| finding(&drill.reason, &drill.message))
}

pub fn floating_address(facts: &Facts, node: &Node) -> Option<Finding> {
    facts.backends_of(node).find_map(|backend| floating_towards(facts, node, backend))
}

fn floating_towards(facts: &Facts, node: &Node, backend: &Backend) -> Option<Finding> {
    let address = facts.report(&node.name)?.backend(&backend.name)?.floating_addresses.first()?;
    let message = format!(
        "Ceph sees this node as {address}, which looks like a floating address. If it moves to another node, a failover waits, or its fence cuts that node off; make the node's own address the source of its route to Ceph"
    );
    Some(finding("AddressFloating", message))
}

/// Picket sees only nodes, so it cannot tell who else is behind such an address.
pub fn translated_address(facts: &Facts, node: &Node) -> Option<Finding> {
    let report = facts.current_report(node).ok()?;
    let backends = report.backends.iter();
    let mut foreign = backends
        .flat_map(|it| it.addresses.iter().filter(|address| !it.local_addresses.contains(address)));
    let address = foreign.find(|it| !node.pod_network.is_given(**it))?;
    let message = format!(
        "Ceph sees this node as {address}, which is on none of its links. If that is the address of a gateway or of a hypervisor, as with KubeVirt guests, a fence cuts off all that is behind it; let the node reach Ceph from an address of its own"
    );
    Some(finding("NotItsOwnAddress", message))
}

fn of_policy(facts: &Facts, node: &Node) -> Vec<Finding> {
    let Some(policy) = facts.policy_of(node) else {
        return vec![if node.has_opted_out() {
            finding(
                "OptedOut",
                format!(
                    "a label or an annotation on the Node, such as {EXCLUDE}, turns its automatic failovers off; remove it"
                ),
            )
        } else {
            finding("NoPolicy", "no FailoverPolicy selects the node; create one")
        }];
    };
    let observes = (policy.object.spec.mode == Mode::Observe).then(|| {
        let name = &policy.name;
        finding(
            "Observe",
            format!(
                "FailoverPolicy {name} only records what it would do; set its spec.mode to Enforce"
            ),
        )
    });
    let pause = no_stampede::pause(facts, policy, node).err().map(|limit| limit.finding());
    let limits = [pause, spent_budget(facts, policy, node), minority(facts, policy, node)];
    [observes, unnoticed(facts, policy, node)].into_iter().chain(limits).flatten().collect()
}

fn unnoticed(facts: &Facts, policy: &Policy, node: &Node) -> Option<Finding> {
    let (name, spec) = (&policy.name, &policy.object.spec);
    if spec.unwitnessed().is_some() {
        return None;
    }
    if spec.silence().is_none() {
        let message = format!(
            "FailoverPolicy {name} has the triggers silence and unwitnessed both off; turn one on"
        );
        return Some(finding("TriggersOff", message));
    }
    let works = |witness: &Node| {
        let pods = &facts.snapshot.agents;
        !facts.is_down(witness) && (!pods.is_listed() || pods.is_ready_on(&witness.name))
    };
    let able = facts.witness_reports(&node.name).filter(|(witness, said)| {
        said.state != PeerState::Unknown && facts.snapshot.nodes.get(witness).is_some_and(works)
    });
    let message = format!(
        "too few of its witnesses work, and FailoverPolicy {name} has the trigger unwitnessed off; turn that on, or check the other nodes' agents"
    );
    (able.count() < majority(facts.witnesses_of(&node.name).len()))
        .then(|| finding("Unnoticed", message))
}

/// The nodes whose failovers wait for a slot count too: with more of them than room, all are held.
fn spent_budget(facts: &Facts, policy: &Policy, node: &Node) -> Option<Finding> {
    let pending = facts.leading_failovers().filter(|it| it.phase() == Phase::Pending);
    let waiting = pending.filter_map(|it| facts.node(&it.spec.node_name)).filter(|it| {
        facts.governs(policy, it)
            && no_stampede::pause(facts, policy, it).is_ok()
            && targets(facts, it).is_ok()
    });
    let waiting =
        policy.waiting_for_slots.get_or_init(|| waiting.map(|it| it.name.clone()).collect());
    let work_out =
        || lack_of_room(facts, policy, &waiting.iter().chain([&node.name]).cloned().collect());
    if node.is_deleted {
        return work_out();
    }
    // In a storm, working it out for each node would be most of a pass.
    let with_slots = policy.nodes_with_slots.get_or_init(|| {
        no_stampede::slots_in_use(facts, policy, &[]).slots.into_iter().map(|it| it.node).collect()
    });
    let [waits, has_slot] = [waiting, with_slots].map(|it| usize::from(it.contains(&node.name)));
    policy.lack_of_room[waits][has_slot].get_or_init(work_out).clone()
}

fn lack_of_room(facts: &Facts, policy: &Policy, suspects: &BTreeSet<String>) -> Option<Finding> {
    let Err(full @ Limit::TooManyFenced { limit, fenced, suspects }) =
        &no_stampede::budget(facts, policy, suspects)
    else {
        return None;
    };
    let message = format!(
        "FailoverPolicy {} may have {} fenced at once, and has {} fenced or lost; bring one back, delete its Node, or raise spec.limits.maxFenced",
        policy.name,
        count(*limit, "node"),
        fenced + suspects - 1
    );
    Some(finding(full.into(), message))
}

fn minority(facts: &Facts, policy: &Policy, node: &Node) -> Option<Finding> {
    let headcount = facts.headcount(policy);
    let down = policy.voters_down.get_or_init(|| {
        let nodes = facts.snapshot.nodes.values().filter(|it| facts.is_down(it));
        nodes.filter(|it| headcount.takes_all() || facts.governs(policy, it)).count()
    });
    let left = (headcount.voters - down).saturating_sub(usize::from(!facts.is_down(node)));
    let message = format!(
        "without it, {left} of {} would be up, and Picket acts only with half of them; bring the others back, or add nodes",
        count(headcount.voters, "node")
    );
    (2 * left < headcount.voters).then(|| finding("Minority", message))
}
