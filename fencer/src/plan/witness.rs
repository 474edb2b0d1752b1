//! Who watches whom.

use std::hash::Hasher;

use fnv::FnvHasher;
use foldhash::HashMap;
use picket_api::failover::Finding;
use picket_api::node_health::{MAX_PEERS, Peer, PeerReport, PeerState};

use super::cluster::Cluster;
use super::fenceable;
use super::reason::{finding, names};
use super::rendezvous::{Ranking, Seat};
use super::rota::Attended;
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
        .into_iter()
        .filter_map(move |witness| Some((witness, cluster.report(witness)?.peer(node)?)))
}

/// Those of them that find it silent.
pub fn silent_to<'c, 'a>(
    cluster: &'c Cluster<'a>,
    node: &'c str,
) -> impl Iterator<Item = (&'a str, &'a PeerReport)> + 'c {
    let all = cluster.is_called_silent(node).then(|| testimonies(cluster, node));
    all.into_iter().flatten().filter(|(_, said)| said.state == PeerState::Silent)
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
        || silent_to(cluster, &node.name).any(|(witness, _)| is_heard(witness))
}

/// The peers that each of the attended nodes is to watch.
pub fn assign<'a>(
    cluster: &Cluster<'a>,
    ranking: &mut Ranking,
    attended: &Attended,
) -> HashMap<&'a str, Vec<Peer>> {
    let standing = |node: &'a Node| {
        let name = hash(&node.name);
        let known = ranking.standing_of(name).filter(|_| !attended.includes(&node.name));
        let fresh = || (Seat { name, zone: node.zone().map(hash) }, can_witness(cluster, node));
        let (seat, is_able) = known.unwrap_or_else(fresh);
        (seat, is_able, node)
    };
    let nodes: Vec<_> = cluster.snapshot.nodes.values().map(standing).collect();
    let able = nodes.iter().filter(|(_, is_able, _)| *is_able);
    ranking.update(nodes.iter().map(|(seat, ..)| *seat), able.clone().map(|(seat, ..)| *seat));
    let able = able.filter(|(.., node)| attended.includes(&node.name));
    let able: HashMap<_, _> = able.map(|(seat, _, node)| (*seat, node.name.as_str())).collect();
    let mut peers = HashMap::<_, Vec<_>>::default();
    for (seat, _, node) in nodes {
        let Some(address) = node.internal_ip else { continue };
        let witnesses = if is_suspect(cluster, node) {
            cluster.witnesses_of(&node.name)
        } else {
            ranking.witnesses_of(seat).filter_map(|witness| able.get(&witness).copied()).collect()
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
            names(&witnesses)
        );
        (false, finding("NotReached", message))
    } else {
        (true, finding("Watched", format!("its witnesses are {}", names(witnesses))))
    }
}
