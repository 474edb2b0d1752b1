//! `healVolumes`: has a sick volume staged anew. A try is stored in the node's `NodeHealth`, and then
//! the node is tainted and the volume's pods are evicted, until the agent no longer finds it sick.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use picket_api::NodeHealth;
use picket_api::checks::MAX_PROBLEMS;
use picket_api::failover::Finding;
use picket_api::node_health::{CleanupAction, CleanupOrder, ClientKind, Healing};

use crate::plan::action::{Action, News, Plan};
use crate::plan::facts::{Facts, Topic};
use crate::plan::reason::finding;
use crate::plan::rules::only_sick::{self, Hold, MOST_TRIES};
use crate::plan::timing::{HEALING_LASTS, HEALING_REMEMBERED, PODS_TO_ACT, PODS_TO_WAIT, SICK_FOR};
use crate::snapshot::{Node, Pod, sick_volumes};

/// Returns the records that each node's orders are to have.
pub fn advance_all(
    facts: &Facts,
    plan: &mut Plan,
    cleanups: &mut BTreeMap<String, CleanupOrder>,
) -> BTreeMap<String, Vec<Healing>> {
    let healths = || facts.snapshot.healths.sick_or_healing();
    let reported = healths().flat_map(|(_, health)| sick_volumes(health));
    let sick_anywhere = reported.filter_map(|(_, it)| it.persistent_volume.as_deref()).collect();
    let (calm, mut busy) = (only_sick::is_cluster_calm(facts), only_sick::healing_node(facts));
    let mut all = BTreeMap::new();
    for (name, health) in healths() {
        let Some(node) = facts.snapshot.nodes.get(name) else { continue };
        let is_wanted = only_sick::is_wanted(facts, node);
        let fit = only_sick::is_node_fit(facts, node, health).and(calm.clone());
        let fit = fit.and(
            busy.filter(|it| *it != name).map_or(Ok(()), |it| Err(Hold::OtherNode(it.into()))),
        );
        let mut turn = Turn { facts, plan, node, health, fit };
        let kept = health.spec.healing.iter().filter(|_| is_wanted);
        let mut records: Vec<_> = kept.filter_map(|it| turn.follow(it, &sick_anywhere)).collect();
        for volume in
            only_sick::needing_new_mount(facts, node, health).into_iter().filter(|_| is_wanted)
        {
            if let Some(begun) = turn.begin(volume) {
                records.retain(|it| it.persistent_volume != volume);
                records.push(begun);
            }
        }
        // Those that are over make room.
        records.sort_by_key(Healing::is_under_way);
        records.drain(..records.len().saturating_sub(MAX_PROBLEMS));
        if records.iter().any(Healing::is_under_way) {
            busy = Some(name);
            if let Some(order) = turn.act() {
                cleanups.entry(name.to_owned()).or_insert(order);
            }
        }
        if !records.is_empty() || !health.spec.healing.is_empty() {
            facts.since(name, Topic::HealingRecord);
            all.insert(name.to_owned(), records);
        }
    }
    all
}

/// The nodes whose stored orders have a try that is under way.
pub fn under_way<'a>(facts: &Facts<'a>) -> BTreeSet<&'a str> {
    let all = facts.snapshot.healths.sick_or_healing();
    let busy = all.filter(|(_, health)| health.spec.healing.iter().any(Healing::is_under_way));
    busy.map(|(name, _)| name).collect()
}

/// One node's part in a pass.
struct Turn<'t, 'a> {
    facts: &'t Facts<'a>,
    plan: &'t mut Plan,
    node: &'a Node,
    health: &'a NodeHealth,
    fit: Result<(), Hold>,
}

impl Turn<'_, '_> {
    fn begin(&mut self, volume: &str) -> Option<Healing> {
        let (facts, node) = (self.facts, self.node);
        let mut stored = self.health.spec.healing.iter();
        if stored.any(|it| it.persistent_volume == volume && it.is_under_way())
            || !facts.has_lasted(&node.name, Topic::Sick(volume.to_owned()), SICK_FOR)
            // A failover says all that there is to say of its node.
            || facts.failover_of(&node.name).is_some()
        {
            return None;
        }
        let due = self.fit.clone().and_then(|()| only_sick::next_try(facts, volume));
        let pods = facts.pods(&node.name, PODS_TO_WAIT);
        let users = only_sick::users_of(facts, volume, pods.unwrap_or_default());
        let tries = match due
            .and_then(|tries| only_sick::may_all_go(facts, node, &users).map(|()| tries))
        {
            Ok(tries) => tries,
            Err(hold) => {
                let why = finding("NotHealed", format!("volume {volume} is not healed: {hold}"));
                self.tell(volume, (&hold).into(), why, &users);
                return None;
            }
        };
        (!users.is_empty() && only_sick::reaches_ceph(facts, node, volume)).then(|| Healing {
            persistent_volume: volume.to_owned(),
            began: Time(facts.now.wall),
            tries,
            pods: users.iter().map(|pod| pod.uid.clone()).collect(),
        })
    }

    /// The record as it is to be stored, unless it is to be forgotten.
    fn follow(&mut self, record: &Healing, sick_anywhere: &BTreeSet<&str>) -> Option<Healing> {
        let (facts, node, volume) = (self.facts, self.node, record.persistent_volume.as_str());
        if !record.is_under_way() {
            let is_forgotten = !sick_anywhere.contains(volume)
                && facts.has_lasted(&node.name, Topic::Well(volume.into()), HEALING_REMEMBERED);
            return (!is_forgotten).then(|| record.clone());
        }
        let pods = facts.pods(&node.name, PODS_TO_WAIT);
        let recorded = pods.into_iter().flatten().filter(|pod| record.pods.contains(&pod.uid));
        let left: Vec<&Pod> = recorded.filter(|pod| !pod.terminating).collect();
        let mut sick = sick_volumes(self.health).map(|(_, it)| it.persistent_volume.as_deref());
        let end = record.began.0.checked_add(HEALING_LASTS).ok();
        let ended = if !sick.any(|it| it == Some(volume)) {
            finding("Healed", format!("volume {volume} is no longer sick on {}", node.name))
        } else if let Err(hold) = &self.fit {
            finding("NotHealed", format!("volume {volume} is not healed: {hold}"))
        } else if end.is_none_or(|end| facts.reached_by_wall(end)) {
            let refusal = facts.snapshot.failures.get(&format!("HealVolumes {}", node.name));
            let why = refusal.map_or(
                "it is still sick; see whether its pods have ended, and its mount has gone",
                String::as_str,
            );
            finding(
                "NotHealed",
                format!("volume {volume} is not healed after {HEALING_LASTS:?}: {why}"),
            )
        } else {
            let message = format!(
                "evicting the pods of volume {volume} from {}, so that it is mounted anew (try {} of {MOST_TRIES})",
                node.name, record.tries
            );
            self.tell(volume, "begun", finding("Healing", message), &left);
            return Some(record.clone());
        };
        self.tell(volume, "ended", ended, &left);
        // A disruption budget may let the pods go at a later try.
        let none_has_gone = left.len() == record.pods.len();
        let tries = record.tries.saturating_sub(none_has_gone.into());
        Some(Healing { tries, pods: Vec::new(), ..record.clone() })
    }

    /// Evicts the pods. Returns the order to unmount what they have left.
    fn act(&mut self) -> Option<CleanupOrder> {
        let (facts, node) = (self.facts, self.node);
        let pods = facts.pods(&node.name, PODS_TO_ACT);
        if let Some(sick) =
            pods.and_then(|pods| only_sick::to_evict(facts, node, self.health, pods))
        {
            self.plan.act(Action::HealVolumes { sick, node: node.name.clone() });
        }
        if facts.snapshot.agents.is_unprivileged_on(&node.name) {
            return None;
        }
        // ceph-csi takes a blocklisted ceph-fuse mount for gone, and leaves it.
        let pods = facts.pods(&node.name, PODS_TO_WAIT)?;
        let is_unused = |it: &&Healing| {
            only_sick::users_of(facts, &it.persistent_volume, pods)
                .iter()
                .all(|pod| pod.terminating)
        };
        let records = self.health.spec.healing.iter().filter(|it| it.is_under_way());
        let volumes = records.filter(is_unused).map(|it| it.persistent_volume.as_str());
        let volumes: BTreeSet<_> = volumes.collect();
        let ids = volumes.iter().filter_map(|it| facts.snapshot.volumes.get(it)?.id.as_ref());
        let ids: BTreeSet<_> = ids.collect();
        let mut found = facts.snapshot.healths.clients_of(&node.name)?.into_owned();
        found.found.retain(|it| {
            it.kind == ClientKind::Mount && it.volume.as_ref().is_some_and(|id| ids.contains(id))
        });
        found.pod_volumes.retain(|it| volumes.contains(it.persistent_volume.as_str()));
        (!found.found.is_empty() || !found.pod_volumes.is_empty()).then(|| CleanupOrder {
            action: CleanupAction::Unmount,
            boot_id: node.boot_id.clone(),
            failover: String::new(),
            clients: found.found,
            pod_volumes: found.pod_volumes,
        })
    }

    /// An event on the Node, and on each of these pods and its controller.
    fn tell(&mut self, volume: &str, occasion: &str, why: Finding, pods: &[&Pod]) {
        let (facts, is_warning) = (self.facts, why.reason != "Healed");
        let is_due = |about: &str| {
            let topic = Topic::Announced(format!("{volume} {occasion} {about}"));
            facts.is_due(&self.node.name, topic, News::LIFETIME)
        };
        if is_due("") {
            self.plan.news.push(News::about_node(self.node, is_warning, why.clone()));
        }
        for pod in pods.iter().filter(|pod| is_due(&pod.uid)) {
            let names = [&*pod.namespace, &pod.name, &pod.uid];
            self.plan.news.extend(News::about_pod(
                names,
                pod.owner.as_ref(),
                is_warning,
                why.clone(),
            ));
        }
    }
}
