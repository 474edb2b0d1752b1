//! Who watches whom.

use std::collections::BTreeMap;
use std::hash::Hasher;

use fnv::FnvHasher;
use picket_api::failover::Finding;
use picket_api::node_health::{MAX_PEERS, Peer, PeerReport, PeerState};

use super::cluster::Cluster;
use super::fenceable;
use super::reason::{finding, names};
use crate::snapshot::Node;

/// The fewest that still give a majority with one of them down.
pub const WITNESSES: usize = 3;
/// Any one report may be false, so what only other nodes can tell takes this many to agree.
pub const CORROBORATED: usize = 2;

/// The same in every process and release, so that a restart changes nobody's orders.
pub fn hash(name: &str) -> u64 {
    let mut hasher = FnvHasher::default();
    hasher.write(name.as_bytes());
    hasher.finish()
}

/// The rendezvous weight of a pair. The mixing keeps similar names from ranking alike.
fn weight(node: u64, witness: u64) -> u64 {
    let mixed = (node.rotate_left(32) ^ witness).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 32)).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

pub fn majority(witnesses: usize) -> usize {
    witnesses / 2 + 1
}

/// What each of the node's witnesses last said about it.
pub fn testimonies<'c, 'a>(
    cluster: &'c Cluster<'a>,
    node: &'c str,
) -> impl Iterator<Item = (&'a str, &'a PeerReport)> + 'c {
    cluster
        .witnesses_of(node)
        .iter()
        .filter_map(move |witness| Some((*witness, cluster.report(witness)?.peer(node)?)))
}

/// Whether a witness that is itself in touch last found the host alive.
pub fn reaches(cluster: &Cluster, node: &Node) -> bool {
    let is_heard = |name| cluster.snapshot.nodes.get(name).is_some_and(|node| node.ready.is_some());
    testimonies(cluster, &node.name)
        .any(|(witness, said)| said.state == PeerState::Alive && is_heard(witness))
}

fn can_witness(cluster: &Cluster, node: &Node) -> bool {
    node.ready == Some(true)
        && cluster.failover_of(&node.name).is_none()
        && fenceable::current_report(cluster, node).is_ok()
}

/// A new witness has never seen a lost node alive, so a suspect keeps the ones that it has.
fn is_suspect(cluster: &Cluster, node: &Node) -> bool {
    // A lost witness's last word would otherwise freeze its peers' witnesses for good.
    let is_heard = |witness| {
        cluster.snapshot.nodes.get(witness).is_some_and(|witness| can_witness(cluster, witness))
    };
    node.ready.is_none()
        || cluster.failover_of(&node.name).is_some()
        || testimonies(cluster, &node.name)
            .any(|(witness, said)| said.state == PeerState::Silent && is_heard(witness))
}

/// The peers that each node is to watch.
pub fn assign<'a>(cluster: &Cluster<'a>) -> BTreeMap<&'a str, Vec<Peer>> {
    let nodes = &cluster.snapshot.nodes;
    let able: Vec<_> = nodes
        .values()
        .filter(|node| can_witness(cluster, node))
        .map(|node| (node, node.zone(), hash(&node.name)))
        .collect();
    let mut peers = BTreeMap::<_, Vec<_>>::new();
    for node in nodes.values() {
        let Some(address) = node.internal_ip else { continue };
        let witnesses = if is_suspect(cluster, node) {
            cluster.witnesses_of(&node.name).to_vec()
        } else {
            choose(node, &able)
        };
        for witness in witnesses {
            let watched = peers.entry(witness).or_default();
            if watched.len() < MAX_PEERS {
                watched.push(Peer {
                    name: node.name.clone(),
                    address,
                    kubelet_port: node.kubelet_port,
                });
            }
        }
    }
    peers
}

/// Prefers other zones: a witness in the node's own may go dark with it.
fn choose<'a>(node: &Node, able: &[(&'a Node, Option<&str>, u64)]) -> Vec<&'a str> {
    let (zone, own) = (node.zone(), hash(&node.name));
    let others = able.iter().filter(|(witness, ..)| !std::ptr::eq(*witness, node));
    let mut ranked: Vec<_> = others
        .map(|(witness, theirs, hash)| (*theirs == zone, weight(own, *hash), witness.name.as_str()))
        .collect();
    if ranked.len() > WITNESSES {
        ranked.select_nth_unstable(WITNESSES);
    }
    ranked.into_iter().take(WITNESSES).map(|(.., name)| name).collect()
}

/// Whether the node's witnesses could confirm its silence, and why.
pub fn standing(cluster: &Cluster, node: &Node) -> (bool, Finding) {
    const FALLBACK: &str = "so only the slower trigger `unwitnessed` can notice its loss";
    let witnesses = cluster.witnesses_of(&node.name);
    let counting = testimonies(cluster, &node.name)
        .filter(|(_, said)| said.state != PeerState::Unknown)
        .count();
    if witnesses.is_empty() {
        (false, finding("NoWitness", format!("no other node's agent can watch it, {FALLBACK}")))
    } else if counting < majority(witnesses.len()) {
        let message = format!(
            "{counting} of its witnesses ({}) have reached it, {FALLBACK}; check their agents, and any firewall on the agent's port",
            names(witnesses)
        );
        (false, finding("NotReached", message))
    } else {
        (true, finding("Watched", format!("its witnesses are {}", names(witnesses))))
    }
}
