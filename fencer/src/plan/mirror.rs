//! Shows the agents' checks on the Node: as conditions and, where a policy asks, as a taint.

use std::collections::HashSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::NodeCondition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use picket_api::checks::Area;
use picket_api::daemon::clip;
use picket_api::failover_policy::{CEPH_UNREACHABLE_TAINT, Mode};
use strum::VariantArray;

use super::cluster::Cluster;
use super::pass::{Pass, Topic};
use super::reason::finding;
use super::storage_path::reaches;
use super::{Action, News, fenceable, taint};
use crate::snapshot::Node;

/// An agent that is being replaced is back within this time.
const RESTART_GRACE: Duration = Duration::from_secs(15);
/// Longer than a round of handshakes, so that when Ceph itself fails, the other nodes have said so.
const CUT_OFF_FOR: Duration = Duration::from_secs(10);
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

pub fn publish(cluster: &Cluster, pass: &mut Pass) {
    let snapshot = cluster.snapshot;
    let ready: HashSet<_> = snapshot
        .agents
        .values()
        .filter(|agent| agent.is_ready)
        .map(|agent| agent.node.as_str())
        .collect();
    let nodes: Vec<_> = snapshot
        .nodes
        .values()
        .map(|node| (node, agent_of(cluster, pass, node, ready.contains(node.name.as_str()))))
        .collect();
    // Of each backend: whether most nodes, other than one that is cut off, reach it.
    let reached_by_most = cluster.backends.iter().filter(|backend| {
        let users: Vec<_> = nodes.iter().filter(|(node, _)| backend.nodes.contains(node)).collect();
        let reaching = users.iter().filter(|(node, agent)| {
            !matches!(agent, Agent::Gone(_))
                && reaches(cluster, &node.name, &backend.name, 0) == Some(true)
        });
        2 * reaching.count() > users.len().saturating_sub(1)
    });
    let reached_by_most: Vec<_> = reached_by_most.map(|backend| backend.name.as_str()).collect();
    for (node, agent) in nodes.into_iter().filter(|(_, agent)| *agent != Agent::Restarting) {
        mirror_conditions(cluster, pass, node, agent);
        taint_if_cut_off(cluster, pass, node, agent, &reached_by_most);
    }
}

fn agent_of(cluster: &Cluster, pass: &mut Pass, node: &Node, pod_is_ready: bool) -> Agent {
    let pod_is_missing = !pod_is_ready && cluster.snapshot.agents.is_listed();
    let gone = if node.ready.is_none() {
        return Agent::Gone("the node is not in touch with the API server");
    } else if pod_is_missing {
        "the node has no picket-agent pod that is ready"
    } else if fenceable::current_report(cluster, node).is_err() {
        "the node's agent has no current report"
    } else {
        return Agent::Present;
    };
    if pass.has_lasted(&node.name, Topic::AgentAway, RESTART_GRACE) {
        Agent::Gone(gone)
    } else {
        Agent::Restarting
    }
}

fn mirror_conditions(cluster: &Cluster, pass: &mut Pass, node: &Node, agent: Agent) {
    let status = cluster.snapshot.healths.get(&node.name).and_then(|health| health.status.as_ref());
    let mirrored = |area: &Area| {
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
                .map_or(Some(Time(pass.now.wall)), |old| old.last_transition_time.clone()),
            type_,
            status: status.to_owned(),
            reason: Some(reason.to_owned()),
            message: Some(message.to_owned()).filter(|message| !message.is_empty()),
            last_heartbeat_time: None,
        }
    };
    let conditions: Vec<_> = Area::VARIANTS
        .iter()
        .map(mirrored)
        .filter(|new| !node.own_conditions.contains(new))
        .collect();
    if !conditions.is_empty() {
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
        pass.act(Action::SetNodeConditions {
            node: node.name.clone(),
            news: news.collect(),
            conditions,
        });
    }
}

fn taint_if_cut_off(
    cluster: &Cluster,
    pass: &mut Pass,
    node: &Node,
    agent: Agent,
    reached_by_most: &[&str],
) {
    let policy = cluster.policy_of(node).map(|policy| &policy.object.spec);
    let applies = agent == Agent::Present
        && policy.is_some_and(|policy| {
            policy.mode == Mode::Enforce && policy.taint_when_ceph_unreachable
        });
    let backends = cluster
        .backends_of(node)
        .filter(|backend| applies && reached_by_most.contains(&backend.name.as_str()));
    let reached: Vec<_> =
        backends.map(|backend| reaches(cluster, &node.name, &backend.name, 0)).collect();
    let is_tainted = node.has_taint(CEPH_UNREACHABLE_TAINT);
    let wanted = if reached.contains(&Some(false)) {
        is_tainted || pass.has_lasted(&node.name, Topic::CutOffFromCeph, CUT_OFF_FOR)
    } else {
        is_tainted && reached.contains(&None)
    };
    if let Some(action) = taint::set(node, CEPH_UNREACHABLE_TAINT, wanted) {
        pass.act(action);
    }
}
