//! How each node stands now: what a fence would cover, and what would keep it from happening.

use std::collections::BTreeSet;

use ipnet::IpNet;
use kube::ResourceExt;
use picket_api::failover::{Finding, PodOutcome, PodRecord};
use picket_api::node_health::PeerState;
use serde::Serialize;

use super::pods::{self, PodOutlook};
use crate::plan::facts::{Facts, Timers, deleted_nodes, majority};
use crate::plan::protection::{self, Gaps, PodProtection, Protection, Tally};
use crate::plan::reason::{Reason, finding, names};
use crate::plan::rules::only_fenced::classify_unfenced;
use crate::plan::rules::right_addresses;
use crate::plan::upkeep::{reviews, witnesses};
use crate::snapshot::{Node, Snapshot};
use crate::time::Now;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outlook {
    pub node: String,
    /// The one that selects it.
    pub policy: Option<String>,
    /// Whether a policy applies to it.
    #[serde(skip)]
    pub is_governed: bool,
    /// The unfinished one that leads.
    pub failover: Option<String>,
    /// As its condition `Protected` says it.
    pub protected: bool,
    /// Whether each of its pods with a Ceph volume would come back.
    pub protection: Vec<PodProtection>,
    pub is_down: bool,
    /// A backend of which it reaches no monitor, though it is up.
    pub cut_off_from: Option<String>,
    /// The gaps with which the planner would go ahead all the same.
    #[serde(skip)]
    pub stalls: Vec<Finding>,
    /// That Ceph sees it at an address which may not be its own.
    pub translated: Option<Finding>,
    /// What is wrong with the `picket.dev/` labels and annotations on it and on its pods.
    pub unknown_keys: Vec<String>,
    /// What would keep its loss from leading to a fence.
    pub gaps: Vec<Finding>,
    /// Why no fence could be made, not even by hand. It is among the gaps too.
    pub unfenceable: Option<Finding>,
    /// Why its witnesses could not confirm its silence.
    pub unwitnessed: Option<Finding>,
    /// The working witnesses that last found its host alive.
    pub reached_by: Vec<String>,
    /// Those that last found it silent.
    pub silent_to: Vec<String>,
    /// Whether its agent is ready, and its report is of this boot and recent.
    pub agent_works: bool,
    pub fences: Vec<Addresses>,
    /// Those with a Ceph volume, or the annotation that moves them.
    pub pods: Vec<PodRecord>,
    pub all_pods: Vec<PodOutlook>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Addresses {
    pub backend: String,
    pub cidrs: Vec<IpNet>,
}

impl Outlook {
    /// Shows within a second, where Ready stays True for most of a minute.
    pub fn is_silent(&self) -> bool {
        self.reached_by.is_empty() && !self.silent_to.is_empty()
    }

    /// For a gap that the planner cannot know of, such as that no fencer runs.
    pub fn add_gap(&mut self, gap: Finding) {
        for pod in self.protection.iter_mut().filter(|pod| pod.comes_back) {
            (pod.comes_back, pod.why) = (false, Some(gap.clone()));
        }
        self.protected = false;
        self.gaps.insert(0, gap.clone());
        self.stalls.insert(0, gap);
    }

    pub fn movable(&self) -> impl Iterator<Item = &PodRecord> {
        self.pods.iter().filter(|pod| pod.outcome == PodOutcome::Movable)
    }

    pub fn staying(&self) -> impl Iterator<Item = &PodRecord> {
        self.pods.iter().filter(|pod| pod.outcome == PodOutcome::Left)
    }
}

/// For the wanted nodes, also deleted ones that the fencer still remembers.
pub fn outlooks(snapshot: &Snapshot, now: Now, is_wanted: impl Fn(&str) -> bool) -> Vec<Outlook> {
    let deleted = deleted_nodes(snapshot);
    let facts = Facts::new(snapshot, &deleted, Timers::default(), now);
    let agents = working_agents(&facts);
    let nodes = snapshot.nodes.values().chain(&deleted).filter(|node| is_wanted(&node.name));
    nodes.map(|node| outlook(&facts, &agents, node)).collect()
}

/// The nodes whose agents would answer a roll call.
pub(super) fn working_agents<'a>(facts: &Facts<'a>) -> BTreeSet<&'a str> {
    let pods = &facts.snapshot.agents;
    let ready: BTreeSet<_> = pods.values().filter(|it| it.is_ready).map(|it| &it.node).collect();
    let works = |node: &&Node| {
        node.ready.is_some()
            && (!pods.is_listed() || ready.contains(&node.name))
            && facts.current_report(node).is_ok()
    };
    facts.snapshot.nodes.values().filter(works).map(|node| node.name.as_str()).collect()
}

fn outlook(facts: &Facts, agents: &BTreeSet<&str>, node: &Node) -> Outlook {
    let targets = right_addresses::targets(facts, node);
    let unfenceable = targets.as_ref().err().map(Reason::finding);
    let (gaps, is_down) = (Gaps::of(facts, node), facts.is_down(node));
    let is_cut_off =
        |backend: &&String| !is_down && facts.reaches(&node.name, backend, 0) == Some(false);
    let pods = facts.snapshot.pods.get(&node.name).map_or(&[][..], |list| &list.pods);
    let classified = classify_unfenced(facts, node, pods);
    let finding_it = |state| {
        let reports = facts.witness_reports(&node.name);
        let agreeing =
            reports.filter(|(witness, said)| said.state == state && agents.contains(witness));
        agreeing.map(|(witness, _)| witness.to_owned()).collect()
    };
    Outlook {
        node: node.name.clone(),
        policy: facts.selecting(node).map(|policy| policy.name.clone()),
        is_governed: facts.policy_of(node).is_some(),
        failover: facts.failover_of(&node.name).map(ResourceExt::name_any),
        protected: Protection::of(facts, node, &gaps, &Tally::of(facts, node, pods, &gaps))
            .is_protected,
        protection: protection::of_pods(facts, node, pods, &gaps),
        is_down,
        cut_off_from: facts.backends_of(node).map(|it| &it.name).find(is_cut_off).cloned(),
        translated: protection::translated_address(facts, node),
        unknown_keys: reviews::unknown_keys_of_node(node)
            .chain(reviews::unknown_keys_of(pods))
            .collect(),
        gaps: gaps.all().cloned().collect(),
        stalls: gaps.stalls,
        unfenceable,
        unwitnessed: unwitnessed(facts, agents, node),
        reached_by: finding_it(PeerState::Alive),
        silent_to: finding_it(PeerState::Silent),
        agent_works: agents.contains(node.name.as_str()),
        fences: (targets.into_iter().flat_map(|targets| targets.each))
            .map(|target| Addresses { backend: target.backend.to_owned(), cidrs: target.cidrs })
            .collect(),
        pods: classified.iter().map(|it| it.record()).collect(),
        all_pods: pods::outlooks(facts, node, pods, &classified),
    }
}

/// Stricter than the condition `Witnessed`, which takes a stopped agent at its last word.
fn unwitnessed(facts: &Facts, agents: &BTreeSet<&str>, node: &Node) -> Option<Finding> {
    let (is_witnessed, why) = witnesses::standing(facts, node);
    if !is_witnessed {
        return Some(why);
    }
    let witnesses = facts.witnesses_of(&node.name);
    let down: Vec<_> = witnesses.iter().filter(|it| !agents.contains(*it)).collect();
    (witnesses.len() - down.len() < majority(witnesses.len())).then(|| {
        let message = format!(
            "too few of its witnesses work, so only the slower trigger `unwitnessed` can notice its loss; check the agents on {}",
            names(down)
        );
        finding("WitnessesDown", message)
    })
}
