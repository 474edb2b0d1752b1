//! Which nodes reach which Ceph cluster, by their own reports.

use super::backend::Backend;
use super::cluster::Cluster;
use super::fenceable;
use crate::snapshot::Node;

/// By the handshakes since that roll call. `None` until the agent has tried every monitor.
pub fn reaches(cluster: &Cluster, node: &str, backend: &str, roll_call: i64) -> Option<bool> {
    let health = cluster.snapshot.healths.get(node)?;
    let ordered = health.spec.backends.iter().find(|ordered| ordered.name == backend)?;
    let monitors = &health.report()?.backend(backend)?.monitors;
    let tried = || monitors.iter().filter(|it| cluster.answers(node, it.roll_call, roll_call));
    let reached = tried().any(|monitor| monitor.reachable);
    (reached || tried().count() == ordered.monitors.len()).then_some(reached)
}

/// The Ready nodes that reach the backend.
pub fn reaching<'c, 'a>(
    cluster: &'c Cluster<'a>,
    backend: &'c Backend,
) -> impl Iterator<Item = &'a str> + 'c {
    let users = cluster.snapshot.nodes.values().filter(|node| backend.nodes.contains(node));
    users
        .filter(|node| node.ready == Some(true) && fenceable::current_report(cluster, node).is_ok())
        .map(|node| node.name.as_str())
        .filter(|node| reaches(cluster, node, &backend.name, 0) == Some(true))
}

/// A backend that the node does not reach, while most other nodes do.
pub fn lost_by<'c, 'a>(cluster: &'c Cluster<'a>, node: &Node) -> Option<&'c Backend<'a>> {
    fenceable::current_report(cluster, node).ok()?;
    cluster.backends_of(node).find(|backend| {
        reaches(cluster, &node.name, &backend.name, 0) == Some(false)
            && *backend.is_reached_by_most.get_or_init(|| {
                are_most_others(cluster, backend, reaching(cluster, backend).count())
            })
    })
}

/// Whether there could be such a backend, if one other node falsely denies that it reaches it.
pub fn may_have_lost_one(cluster: &Cluster, node: &Node) -> bool {
    cluster.backends_of(node).any(|backend| {
        reaches(cluster, &node.name, &backend.name, 0) == Some(false)
            && are_most_others(cluster, backend, reaching(cluster, backend).count() + 1)
    })
}

fn are_most_others(cluster: &Cluster, backend: &Backend, nodes: usize) -> bool {
    let users = cluster.snapshot.nodes.values().filter(|node| backend.nodes.contains(node));
    2 * nodes > users.count().saturating_sub(1)
}
