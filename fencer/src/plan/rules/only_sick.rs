//! A volume that needs a new mount gets one only when every pod on its node has let go of it. Those
//! pods are evicted only if that can help: one node is at fault, Ceph is well, and nothing is fenced.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use picket_api::NodeHealth;
use picket_api::failover::{FENCED_ADDRESS_TAINT, Phase};
use picket_api::failover_policy::HEALING_TAINT;
use picket_api::node_health::{BLOCKLISTED, Healing, MAX_HEALED_PODS};

use super::fresh_evidence::is_in_touch;
use super::no_stampede::pause;
use crate::plan::facts::{Backend, Facts, Policy, Topic};
use crate::plan::timing::{HEAL_AGAIN, TIME_FOR_HANDSHAKES, VERDICT_LIFETIME};
use crate::snapshot::{Node, Pod, sick_volumes};

/// What has not helped three times will not help.
pub const MOST_TRIES: u8 = 3;
/// So many nodes share one that may be sick. In a smaller cluster, one may be.
const NODES_PER_SICK: usize = 10;
/// The agent's reasons for a volume that does not answer, as in an outage of Ceph.
const STALLS: [&str; 2] = ["MountHung", "DeviceStalled"];

#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum Hold {
    #[error("its node is not Ready, or does not reach Ceph")]
    CutOff,
    #[error("its node is fenced or blocklisted, so a new mount would fail too")]
    Fenced,
    #[error("failovers are paused")]
    Paused,
    #[error("the pods of {0} are being failed over, and may need this node")]
    FailingOver(String),
    #[error("other Ceph volumes on its node do not answer, as in an outage of Ceph")]
    Stalled,
    #[error(
        "{0} nodes have sick Ceph volumes, so the cause is more likely Ceph's or the CSI driver's"
    )]
    ManySick(usize),
    #[error("a volume on {0} is being healed first")]
    OtherNode(String),
    #[error(
        "pod {0} has no controller, or is excluded; stop every pod on the node that uses the volume"
    )]
    PodStays(String),
    #[error("more than {MAX_HEALED_PODS} pods on its node use it")]
    TooManyPods,
    #[error("the last try was a short while ago; the next is at {0:.0}")]
    Backoff(Timestamp),
    #[error(
        "it is sick again after {MOST_TRIES} tries; repair it, and stop every pod on the node that uses it"
    )]
    GivenUp,
}

/// These pods use a sick volume, and may be evicted.
#[derive(Clone, Debug, PartialEq)]
pub struct Sick(Vec<Pod>);

impl Sick {
    pub fn pods(&self) -> &[Pod] {
        &self.0
    }
}

pub fn is_wanted(facts: &Facts, node: &Node) -> bool {
    facts.policy_of(node).and_then(Policy::enforced).is_some_and(|policy| policy.heal_volumes)
}

fn backend_of<'f>(facts: &'f Facts, node: &Node, volume: &str) -> Option<&'f Backend<'f>> {
    let source = facts.snapshot.volumes.get(volume)?.source.as_ref()?;
    facts.backends_of(node).find(|backend| backend.covers.contains(source))
}

/// The node's sick volumes of a known Ceph cluster: the name, the reason, and whether a new mount
/// is what it needs.
fn on_ceph<'h>(
    facts: &Facts,
    node: &Node,
    health: &'h NodeHealth,
) -> impl Iterator<Item = (&'h str, &'h str, bool)> {
    sick_volumes(health).filter_map(move |(problem, volume)| {
        let name = volume.persistent_volume.as_deref()?;
        backend_of(facts, node, name)?;
        Some((name, problem.reason.as_str(), volume.needs_new_mount))
    })
}

pub fn needing_new_mount<'h>(
    facts: &Facts,
    node: &Node,
    health: &'h NodeHealth,
) -> BTreeSet<&'h str> {
    on_ceph(facts, node, health).filter(|(.., needs)| *needs).map(|(name, ..)| name).collect()
}

/// What holds healing back on every node.
pub fn is_cluster_calm(facts: &Facts) -> Result<(), Hold> {
    let is_moving = |phase| matches!(phase, Phase::Fencing | Phase::Evacuating);
    if let Some(failover) = facts.unfinished().find(|it| is_moving(it.phase())) {
        return Err(Hold::FailingOver(failover.spec.node_name.clone()));
    }
    // A fence explains a node's volumes, and one that has had its try must not hold the others up.
    let is_sick = |(name, health): &(&str, &NodeHealth)| {
        let node = facts.snapshot.nodes.get(name).filter(|it| it.ready.is_some());
        let was_tried = |volume: &str| {
            health
                .spec
                .healing
                .iter()
                .any(|it| it.persistent_volume == volume && !it.is_under_way())
        };
        node.filter(|_| facts.failover_of(name).is_none()).is_some_and(|node| {
            on_ceph(facts, node, health).any(|(volume, reason, needs)| {
                (needs && !was_tried(volume)) || STALLS.contains(&reason)
            })
        })
    };
    let sick = facts.snapshot.healths.sick_or_healing().filter(is_sick).count();
    let most = (facts.snapshot.nodes.values().len() / NODES_PER_SICK).max(1);
    if sick > most { Err(Hold::ManySick(sick)) } else { Ok(()) }
}

fn is_fenced(facts: &Facts, node: &Node, health: &NodeHealth) -> bool {
    let mut conditions = health.status.iter().flat_map(|status| &status.conditions);
    facts.failovers_of(&node.name).next().is_some()
        || node.has_taint(FENCED_ADDRESS_TAINT)
        || conditions.any(|it| it.type_ == BLOCKLISTED)
}

/// By the caches.
pub fn is_node_fit(facts: &Facts, node: &Node, health: &NodeHealth) -> Result<(), Hold> {
    let has_lost = |(volume, ..): (&str, &str, bool)| {
        backend_of(facts, node, volume)
            .is_none_or(|it| facts.reaches(&node.name, &it.name, 0) != Some(true))
    };
    if is_fenced(facts, node, health) {
        Err(Hold::Fenced)
    } else if facts.policy_of(node).is_some_and(|policy| pause(facts, policy, node).is_err()) {
        Err(Hold::Paused)
    } else if node.ready != Some(true)
        || facts.current_report(node).is_err()
        || on_ceph(facts, node, health).any(has_lost)
    {
        Err(Hold::CutOff)
    } else if on_ceph(facts, node, health).any(|(_, reason, _)| STALLS.contains(&reason)) {
        Err(Hold::Stalled)
    } else {
        Ok(())
    }
}

/// Whether the node has reached the volume's cluster in a roll call just now.
pub fn reaches_ceph(facts: &Facts, node: &Node, volume: &str) -> bool {
    let lifetime = TIME_FOR_HANDSHAKES + VERDICT_LIFETIME;
    let number = facts.roll_call(&node.name, Topic::Healing, &[], lifetime);
    backend_of(facts, node, volume)
        .is_some_and(|it| facts.reaches(&node.name, &it.name, number) == Some(true))
}

/// The number of the next try, once that is due. It counts those on every node, as a volume that
/// is broken in itself follows its pod.
pub fn next_try(facts: &Facts, volume: &str) -> Result<u8, Hold> {
    let records = facts.snapshot.healths.sick_or_healing().flat_map(|(_, it)| &it.spec.healing);
    let last = records.filter(|it| it.persistent_volume == volume).max_by_key(|it| &it.began);
    let Some(last) = last else { return Ok(1) };
    if last.tries >= MOST_TRIES {
        return Err(Hold::GivenUp);
    }
    let due = last.began.0.checked_add(HEAL_AGAIN * (1 << last.tries)).unwrap_or(Timestamp::MAX);
    if facts.reached_by_wall(due) { Ok(last.tries + 1) } else { Err(Hold::Backoff(due)) }
}

pub fn users_of<'p>(facts: &Facts, volume: &str, pods: &'p [Pod]) -> Vec<&'p Pod> {
    let claim = facts.snapshot.volumes.get(volume).and_then(|it| it.claim.as_ref());
    let uses = |pod: &&Pod| {
        let names = facts.volumes_of(pod).into_iter().map(|(name, _)| name);
        claim.is_some_and(|claim| {
            claim.namespace == pod.namespace && { names }.any(|it| it == claim.name)
        })
    };
    pods.iter().filter(uses).collect()
}

/// The guard `heal-whole`. Evicting some of a volume's pods would leave it as it is.
pub fn may_all_go(facts: &Facts, node: &Node, users: &[&Pod]) -> Result<(), Hold> {
    let policy = facts.policy_of(node);
    let stays = |pod: &&&Pod| {
        pod.controller.is_none() || pod.has_opted_out || policy.is_none_or(|it| it.excludes(pod))
    };
    match users.iter().find(stays) {
        Some(pod) => Err(Hold::PodStays(format!("{}/{}", pod.namespace, pod.name))),
        None if users.len() > MAX_HEALED_PODS => Err(Hold::TooManyPods),
        None => Ok(()),
    }
}

/// The one node whose volumes are being healed. Two records may have been stored at once.
pub fn healing_node<'a>(facts: &Facts<'a>) -> Option<&'a str> {
    let mut healths = facts.snapshot.healths.sick_or_healing();
    let is_healing = |(name, health): &(&str, &NodeHealth)| {
        facts.snapshot.nodes.get(name).is_some()
            && health.spec.healing.iter().any(Healing::is_under_way)
    };
    healths.find(is_healing).map(|(name, _)| name)
}

/// Of the pods that the node's stored records name. The taint comes first, or a replacement could
/// come straight back and share the dead mount. `None` if none is left, or it is too soon.
pub fn to_evict(facts: &Facts, node: &Node, health: &NodeHealth, pods: &[Pod]) -> Option<Sick> {
    let may_heal = is_wanted(facts, node)
        && healing_node(facts) == Some(&node.name)
        && node.has_taint(HEALING_TAINT)
        && is_cluster_calm(facts).and(is_node_fit(facts, node, health)).is_ok();
    let sick = needing_new_mount(facts, node, health);
    let records = health.spec.healing.iter().filter(|it| {
        let volume = it.persistent_volume.as_str();
        it.is_under_way() && may_heal && sick.contains(volume) && reaches_ceph(facts, node, volume)
    });
    let uids: BTreeSet<_> = records.flat_map(|it| &it.pods).collect();
    let due = pods.iter().filter(|pod| !pod.terminating && uids.contains(&pod.uid));
    let due: Vec<_> = due.cloned().collect();
    (!due.is_empty() && is_in_touch(facts, node)).then_some(Sick(due))
}
