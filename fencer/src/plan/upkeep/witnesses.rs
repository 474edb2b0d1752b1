//! Who is to watch whom.

use foldhash::HashMap;
use picket_api::failover::Finding;
use picket_api::node_health::{MAX_PEERS, Peer, PeerState};

use super::nodes_to_update::NodesToUpdate;
use super::rendezvous::{Ranking, Seat};
use crate::plan::facts::{Facts, majority};
use crate::plan::reason::{finding, hash, names};
use crate::snapshot::Node;

fn can_witness(facts: &Facts, node: &Node) -> bool {
    node.ready == Some(true)
        && facts.failover_of(&node.name).is_none()
        && facts.current_report(node).is_ok()
}

/// A new witness has never seen a lost node alive, so a suspect keeps the ones that it has.
fn is_suspect(facts: &Facts, node: &Node) -> bool {
    // A lost witness's last word would otherwise freeze its peers' witnesses for good.
    let is_heard = |witness| {
        facts.snapshot.nodes.get(witness).is_some_and(|witness| can_witness(facts, witness))
    };
    // One that has registered anew has none to keep, and may be lost again while it is being unfenced.
    let needs_new =
        || facts.is_open_to_failover(&node.name) && facts.witnesses_of(&node.name).is_empty();
    node.ready.is_none()
        || (facts.failover_of(&node.name).is_some() && !needs_new())
        || facts.silent_to(&node.name).any(|(witness, _)| is_heard(witness))
}

/// The peers that each of the nodes to update is to watch.
pub(super) fn assign<'a>(
    facts: &Facts<'a>,
    ranking: &mut Ranking,
    to_update: &NodesToUpdate,
) -> HashMap<&'a str, Vec<Peer>> {
    let standing = |node: &'a Node| {
        let name = hash(&node.name);
        let known = ranking.standing_of(name).filter(|_| !to_update.includes(&node.name));
        let fresh = || (Seat { name, zone: node.zone().map(hash) }, can_witness(facts, node));
        let (seat, is_able) = known.unwrap_or_else(fresh);
        (seat, is_able, node)
    };
    let nodes: Vec<_> = facts.snapshot.nodes.values().map(standing).collect();
    let able = nodes.iter().filter(|(_, is_able, _)| *is_able);
    ranking.update(nodes.iter().map(|(seat, ..)| *seat), able.clone().map(|(seat, ..)| *seat));
    let able = able.filter(|(.., node)| to_update.includes(&node.name));
    let able: HashMap<_, _> = able.map(|(seat, _, node)| (*seat, node.name.as_str())).collect();
    let mut peers = HashMap::<_, Vec<_>>::default();
    for (seat, _, node) in nodes {
        let Some(address) = node.internal_ip else { continue };
        let witnesses = if is_suspect(facts, node) {
            facts.witnesses_of(&node.name)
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
pub fn standing(facts: &Facts, node: &Node) -> (bool, Finding) {
    const FALLBACK: &str = "so only the slower trigger `unwitnessed` can notice its loss";
    let witnesses = facts.witnesses_of(&node.name);
    let counting = facts
        .witness_reports(&node.name)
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
