//! Shows the agents' checks on the Node: as conditions and, where a policy asks, as a taint.

use std::cell::LazyCell;

use foldhash::HashMap;
use k8s_openapi::api::core::v1::NodeCondition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use picket_api::checks::Area;
use picket_api::failover_policy::{CEPH_UNREACHABLE_TAINT, Mode};
use picket_daemon::clip;
use strum::VariantArray;

use super::nodes_to_update::NodesToUpdate;
use super::portion::Portion;
use crate::plan::action::{Action, News, Plan};
use crate::plan::facts::{Facts, Topic};
use crate::plan::fence::scheduling;
use crate::plan::reason::finding;
use crate::plan::timing::{AGENT_RESTART, CUT_OFF_FOR};
use crate::snapshot::Node;

/// A report can be as large as a Node may be, which would leave no room for a taint.
const MAX_MESSAGE: usize = 4096;
/// The API server's limit on an event's reason.
const MAX_WORD: usize = 128;

#[derive(Clone, Copy, PartialEq)]
enum Agent {
    Present,
    /// What it last said stands, but nothing new is made of it.
    Restarting,
    Gone(&'static str),
}

pub fn publish(facts: &Facts, plan: &mut Plan, to_update: &NodesToUpdate) {
    let agents: HashMap<_, _> =
        (to_update.nodes.iter()).map(|node| (&*node.name, agent_of(facts, node))).collect();
    let reached_by_most = LazyCell::new(|| reached_by_most(facts, &agents));
    let mut portion = Portion::default();
    for node in &to_update.nodes {
        let agent = agents.get(&*node.name).copied();
        let Some(agent) = agent.filter(|agent| *agent != Agent::Restarting) else { continue };
        if let Some(write) = set_conditions(facts, node, agent) {
            portion.add(facts, plan, write);
        }
        taint_if_cut_off(facts, plan, node, agent, |backend| reached_by_most.contains(&backend));
    }
}

/// The backends that most nodes, other than one that is cut off, reach.
fn reached_by_most<'c>(facts: &'c Facts, agents: &HashMap<&str, Agent>) -> Vec<&'c str> {
    // A node whose agent has gone has a stopwatch running, and so is among those to update.
    let is_heard = |node: &Node| {
        node.ready.is_some() && !matches!(agents.get(&*node.name), Some(Agent::Gone(_)))
    };
    let backends = facts.backends.iter().filter(|backend| {
        let reaching = facts.nodes_on(backend).filter(|node| {
            is_heard(node) && facts.reaches(&node.name, &backend.name, 0) == Some(true)
        });
        facts.are_most_others(backend, reaching.count())
    });
    backends.map(|backend| backend.name.as_str()).collect()
}

fn agent_of(facts: &Facts, node: &Node) -> Agent {
    let pods = &facts.snapshot.agents;
    let pod_is_missing = pods.is_listed() && !pods.is_ready_on(&node.name);
    let gone = if node.ready.is_none() {
        return Agent::Gone("the node is not in touch with the API server");
    } else if pod_is_missing {
        "the node has no picket-agent pod that is ready"
    } else if facts.current_report(node).is_err() {
        "the node's agent has no current report"
    } else {
        return Agent::Present;
    };
    if facts.has_lasted(&node.name, Topic::AgentAway, AGENT_RESTART) {
        Agent::Gone(gone)
    } else {
        Agent::Restarting
    }
}

fn set_conditions(facts: &Facts, node: &Node, agent: Agent) -> Option<Action> {
    let status = facts.snapshot.healths.get(&node.name).and_then(|health| health.status.as_ref());
    let of_area = |area: &Area| {
        let reported = status.and_then(|status| {
            status.conditions.iter().find(|condition| condition.type_ == area.condition())
        });
        let (status, reason, message) = match (agent, reported) {
            (Agent::Gone(why), _) => ("Unknown", "AgentGone", why),
            (_, None) => ("Unknown", "NotChecked", "the node's agent has not checked this"),
            (_, Some(reported)) => {
                let [status, reason] =
                    [&reported.status, &reported.reason].map(|word| clip(word, MAX_WORD));
                (status, reason, clip(&reported.message, MAX_MESSAGE))
            }
        };
        let type_ = area.node_condition();
        let unchanged =
            node.own_conditions.iter().find(|old| old.type_ == type_ && old.status == status);
        NodeCondition {
            last_transition_time: unchanged
                .map_or(Some(Time(facts.now.wall)), |old| old.last_transition_time.clone()),
            type_,
            status: status.to_owned(),
            reason: Some(reason.to_owned()),
            message: Some(message.to_owned()).filter(|message| !message.is_empty()),
            last_heartbeat_time: None,
        }
    };
    let conditions: Vec<_> = Area::VARIANTS
        .iter()
        .map(of_area)
        .filter(|new| !node.own_conditions.contains(new))
        .collect();
    (!conditions.is_empty()).then(|| {
        let sick = conditions.iter().filter(|condition| condition.status == "False");
        let news = sick.map(|sick| {
            News::about_node(
                node,
                true,
                finding(
                    sick.reason.as_deref().unwrap_or_default(),
                    sick.message.as_deref().unwrap_or_default(),
                ),
            )
        });
        Action::SetNodeConditions { node: node.name.clone(), news: news.collect(), conditions }
    })
}

fn taint_if_cut_off(
    facts: &Facts,
    plan: &mut Plan,
    node: &Node,
    agent: Agent,
    is_reached_by_most: impl Fn(&str) -> bool,
) {
    let policy = facts.policy_of(node).map(|policy| &policy.object.spec);
    let applies = agent == Agent::Present
        && policy.is_some_and(|policy| {
            policy.mode == Mode::Enforce && policy.taint_when_ceph_unreachable
        });
    let backends = facts.backends_of(node).filter(|_| applies);
    let reached: Vec<_> = backends
        .map(|backend| (backend, facts.reaches(&node.name, &backend.name, 0)))
        .filter(|(backend, reached)| *reached != Some(true) && is_reached_by_most(&backend.name))
        .map(|(_, reached)| reached)
        .collect();
    let is_tainted = node.has_taint(CEPH_UNREACHABLE_TAINT);
    let wanted = if reached.contains(&Some(false)) {
        is_tainted || facts.has_lasted(&node.name, Topic::CutOffFromCeph, CUT_OFF_FOR)
    } else {
        is_tainted && reached.contains(&None)
    };
    plan.actions.extend(scheduling::taint(None, node, CEPH_UNREACHABLE_TAINT, wanted));
}
