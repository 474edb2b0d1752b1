//! Keeps one `NodeHealth` for each node, with that node's orders.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use kube::ResourceExt;
use picket_api::NodeHealth;
use picket_api::node_health::{
    BackendOrders, CleanupOrder, Healing, MAX_BACKENDS, MAX_OSDS, NodeHealthSpec, NodeRecord,
};

use super::nodes_to_update::NodesToUpdate;
use super::portion::Portion;
use super::rendezvous::Ranking;
use super::{sick_volumes, witnesses};
use crate::network_fence::MANAGED_BY;
use crate::plan::action::{Action, Plan};
use crate::plan::facts::{Backend, Facts, Policy, Seen, Topic};
use crate::plan::reason::{hash, weight};
use crate::plan::rules::right_addresses;
use crate::plan::timing::ORDERS_WITHOUT_NODE;
use crate::snapshot::Node;

pub fn give(
    facts: &Facts,
    plan: &mut Plan,
    to_update: &NodesToUpdate,
    ranking: &mut Ranking,
    mut cleanups: BTreeMap<String, CleanupOrder>,
    mut healing: BTreeMap<String, Vec<Healing>>,
) {
    let mut peers = witnesses::assign(facts, ranking, to_update);
    let definitions = &facts.snapshot.node_feature_crd;
    let has_nfd = definitions
        .is_listed()
        .then(|| definitions.values().any(|definition| definition.is_served));
    let mut nodes = to_update.nodes.clone();
    // Each new witness changes the orders of others, so in a new cluster those can wait.
    nodes.sort_by_cached_key(|node| {
        (facts.summoned(&node.name).is_none(), facts.snapshot.healths.get(&node.name).is_some())
    });
    let mut portion = Portion::default();
    for node in nodes {
        let is_awaited = facts.summoned(&node.name).is_some()
            || facts.failover_of(&node.name).is_some()
            || cleanups.contains_key(&node.name)
            || healing.contains_key(&node.name);
        let stored = facts.snapshot.healths.get(&node.name);
        let roll_call = stored.map(|health| health.spec.roll_call).max(facts.summoned(&node.name));
        let spec = NodeHealthSpec {
            node_uid: node.uid.clone(),
            roll_call: roll_call.unwrap_or_default(),
            backends: backends(facts, node, stored.map_or(&[], |health| &health.spec.backends)),
            peers: peers.remove(node.name.as_str()).unwrap_or_default(),
            node_feature: has_nfd
                .or(stored.map(|health| health.spec.node_feature))
                .unwrap_or(false),
            names: stored.and_then(|health| sick_volumes::names(facts, &node.name, health)),
            node: Some(NodeRecord {
                system_uuid: node.system_uuid.clone(),
                boot_id: node.boot_id.clone(),
                paused_until: node.paused_until.clone(),
                policy: facts.policy_of(node).map(|policy| policy.name.clone()),
            }),
            node_addresses: facts.node_addresses(node),
            shares_system_uuid: facts.shares_system_uuid(node),
            cleanup: cleanups.remove(&node.name),
            stop_old_pods: (facts.policy_of(node).and_then(Policy::enforced))
                .is_some_and(|policy| policy.stops_old_pods()),
            healing: healing.remove(&node.name).unwrap_or_default(),
        };
        if stored.is_none_or(|health| health.spec != spec) {
            let mut health = NodeHealth::new(&node.name, spec);
            if let Some(stored) = stored {
                health.metadata = stored.metadata.clone();
            }
            health.labels_mut().entry(MANAGED_BY.0.into()).or_insert_with(|| MANAGED_BY.1.into());
            let write = Action::GiveOrders(Box::new(health));
            if is_awaited { plan.act(write) } else { portion.add(facts, plan, write) }
        }
    }
    if !facts.snapshot.healths.has_keys_of(&facts.snapshot.nodes) {
        withdraw(facts, plan);
    }
}

fn withdraw(facts: &Facts, plan: &mut Plan) {
    for (name, health) in facts.snapshot.healths.iter() {
        let unneeded = facts.snapshot.nodes.get(name).is_none()
            && facts.failovers_of(name).next().is_none()
            && facts.orphans_of(name).next().is_none();
        if unneeded && facts.has_lasted(name, Topic::NodeGone, ORDERS_WITHOUT_NODE) {
            plan.act(Action::DeleteHealth(Seen::of(health)));
        }
    }
}

/// Those on the node itself would answer whatever its network is like.
fn osds_to_try(
    facts: &Facts,
    node: &Node,
    backend: &Backend,
    stored: &[BackendOrders],
) -> Vec<SocketAddr> {
    let Some(route) = &backend.monitor_route else { return Vec::new() };
    let Some(all) = facts.osds(route) else {
        return stored
            .iter()
            .filter(|it| it.name == backend.name)
            .flat_map(|it| it.osds.clone())
            .collect();
    };
    let own = facts.last_addresses(&node.name, &backend.name);
    let is_own = |it: IpAddr| {
        own.contains(&it) || node.addresses.contains(&it) || node.pod_network.is_allocated(it)
    };
    let mut others: Vec<_> = all.iter().copied().filter(|it| !is_own(it.ip())).collect();
    // An agent stops at the first that answers, so this spreads the load.
    others.sort_by_cached_key(|it| weight(hash(&node.name), hash(&it.ip().to_string())));
    others.truncate(MAX_OSDS);
    others
}

fn backends(facts: &Facts, node: &Node, stored: &[BackendOrders]) -> Vec<BackendOrders> {
    let discovered = facts.backends_of(node).filter(|backend| !backend.monitors.is_empty());
    let mut orders: Vec<_> = discovered
        .map(|backend| BackendOrders {
            name: backend.name.clone(),
            monitors: backend.monitors.clone(),
            network: backend.object.spec.network.clone(),
            last_addresses: right_addresses::for_the_record(facts, node, backend),
            osds: osds_to_try(facts, node, backend, stored),
        })
        .collect();
    // A broken ConfigMap must not wipe the node's addresses, and a fenced node's proof needs a
    // monitor even after the CephBackend is deleted.
    let is_fenced_on =
        |backend: &String| facts.fences_for(&node.name).any(|it| it.backend == *backend);
    for old in stored {
        let needed = facts.backends_of(node).any(|backend| backend.name == old.name)
            || is_fenced_on(&old.name);
        if needed && orders.iter().all(|new| new.name != old.name) {
            orders.push(old.clone());
        }
    }
    orders.sort_by(|a, b| a.name.cmp(&b.name));
    orders.truncate(MAX_BACKENDS);
    orders
}
