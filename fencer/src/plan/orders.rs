//! Keeps one `NodeHealth` for each node, with that node's orders.

use std::time::Duration;

use kube::ResourceExt;
use picket_api::node_health::{BackendOrders, MAX_BACKENDS, NodeHealthSpec, NodeRecord};
use picket_api::{Failover, NodeHealth};

use super::cluster::Cluster;
use super::fenceable::vetting;
use super::pass::{Pass, Topic};
use super::rota::Attended;
use super::{Action, Seen, sick_volumes, witness};
use crate::network_fence::MANAGED_BY;
use crate::snapshot::Node;

/// A kubelet that registers again within this time finds its node's old addresses still on record.
const KEEP_WITHOUT_NODE: Duration = Duration::from_secs(60);

pub fn give(cluster: &Cluster, pass: &mut Pass, attended: &Attended) {
    let mut peers = witness::assign(cluster, pass.ranking(), attended);
    let definitions = &cluster.snapshot.node_feature_crd;
    let has_nfd = definitions
        .is_listed()
        .then(|| definitions.values().any(|definition| definition.is_served));
    let mut nodes = attended.nodes.clone();
    // Each new witness changes the orders of others, so in a new cluster those can wait.
    nodes.sort_by_cached_key(|node| {
        (pass.summoned(&node.name).is_none(), cluster.snapshot.healths.get(&node.name).is_some())
    });
    for node in nodes {
        let stored = cluster.snapshot.healths.get(&node.name);
        let roll_call = stored.map(|health| health.spec.roll_call).max(pass.summoned(&node.name));
        let spec = NodeHealthSpec {
            node_uid: node.uid.clone(),
            roll_call: roll_call.unwrap_or_default(),
            backends: backends(
                cluster,
                pass,
                node,
                stored.map_or(&[], |health| &health.spec.backends),
            ),
            peers: peers.remove(node.name.as_str()).unwrap_or_default(),
            node_feature: has_nfd
                .or(stored.map(|health| health.spec.node_feature))
                .unwrap_or(false),
            names: stored.and_then(|health| sick_volumes::names(cluster, pass, &node.name, health)),
            node: Some(NodeRecord {
                system_uuid: node.system_uuid.clone(),
                boot_id: node.boot_id.clone(),
                paused_until: node.paused_until.clone(),
                policy: cluster.policy_of(node).map(|policy| policy.name.clone()),
            }),
            shares_system_uuid: cluster.shares_system_uuid(node),
            cleanup: pass.cleanups.remove(&node.name),
        };
        if stored.is_none_or(|health| health.spec != spec) {
            let mut health = NodeHealth::new(&node.name, spec);
            health.labels_mut().insert(MANAGED_BY.0.into(), MANAGED_BY.1.into());
            if let Some(stored) = stored {
                health.metadata = stored.metadata.clone();
            }
            pass.act(Action::GiveOrders(Box::new(health)));
        }
    }
    if !cluster.snapshot.healths.has_keys_of(&cluster.snapshot.nodes) {
        withdraw(cluster, pass);
    }
}

fn withdraw(cluster: &Cluster, pass: &mut Pass) {
    for (name, health) in cluster.snapshot.healths.iter() {
        let is_its = |failover: &Failover| {
            failover.spec.node_name == name && !failover.phase().is_finished()
        };
        let unneeded = cluster.snapshot.nodes.get(name).is_none()
            && !cluster.snapshot.failovers.values().any(is_its)
            && cluster.records_of(name).next().is_none();
        if unneeded && pass.has_lasted(name, Topic::NodeGone, KEEP_WITHOUT_NODE) {
            pass.act(Action::DeleteHealth(Seen::of(health)));
        }
    }
}

fn backends(
    cluster: &Cluster,
    pass: &mut Pass,
    node: &Node,
    stored: &[BackendOrders],
) -> Vec<BackendOrders> {
    let discovered = cluster.backends_of(node).filter(|backend| !backend.monitors.is_empty());
    let mut orders: Vec<_> = discovered
        .map(|backend| BackendOrders {
            name: backend.name.clone(),
            monitors: backend.monitors.clone(),
            network: backend.object.spec.network.clone(),
            last_addresses: vetting::for_the_record(cluster, pass, node, backend),
        })
        .collect();
    // A broken ConfigMap must not wipe the node's addresses, and a fenced node's proof needs a
    // monitor even after the CephBackend is deleted.
    let is_fenced_on = |backend: &String| {
        let mut planned =
            cluster.failover_of(&node.name).into_iter().flat_map(|failover| failover.fences());
        planned.any(|fence| fence.backend == *backend)
            || cluster.records_of(&node.name).any(|record| record.fence.backend == *backend)
    };
    for old in stored {
        let needed = cluster.backends_of(node).any(|backend| backend.name == old.name)
            || is_fenced_on(&old.name);
        if needed && orders.iter().all(|new| new.name != old.name) {
            orders.push(old.clone());
        }
    }
    orders.sort_by(|a, b| a.name.cmp(&b.name));
    orders.truncate(MAX_BACKENDS);
    orders
}
