//! Writes the fencer's conditions on each `NodeHealth`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use picket_api::failover::Finding;
use picket_api::node_health::{
    ADDRESS_TRANSLATED, BLOCKLISTED, FENCEABLE, FENCERS_CONDITIONS, PROTECTED, SHARED_SYSTEM_UUID,
    UNKNOWN_KEY, WITNESSED,
};

use super::nodes_to_update::NodesToUpdate;
use super::portion::Portion;
use super::reviews::{Review, Reviews, unknown_keys_of_node};
use super::{blocklisted, summary, witnesses};
use crate::plan::action::{Action, News, Plan};
use crate::plan::facts::Facts;
use crate::plan::protection::{Gaps, Protection, Tally, floating_address, translated_address};
use crate::plan::reason::{Reason, finding, names, set_condition};
use crate::plan::rules::right_addresses::{Targets, targets};
use crate::snapshot::{Node, says_fenceable};

pub fn publish(facts: &Facts, plan: &mut Plan, to_update: &NodesToUpdate, reviews: &mut Reviews) {
    let gaps = Vec::from_iter(to_update.nodes.iter().map(|node| Gaps::of(facts, node)));
    reviews.advance(facts, to_update, &gaps);
    let mut portion = Portion::default();
    for (node, gaps) in to_update.nodes.iter().zip(&gaps) {
        let Some(health) = facts.snapshot.healths.get(&node.name) else { continue };
        let stored = health.status.iter().flat_map(|status| &status.conditions);
        let stored: Vec<_> = stored
            .filter(|condition| FENCERS_CONDITIONS.contains(&condition.type_.as_str()))
            .cloned()
            .collect();
        let mut conditions = stored.clone();

        let (fenceable, why) = fenceable(facts, node);
        let changed =
            set_condition(&mut conditions, FENCEABLE, fenceable, why.clone(), None, facts.now.wall);
        let (witnessed, by) = witnesses::standing(facts, node);
        set_condition(&mut conditions, WITNESSED, witnessed, by, None, facts.now.wall);
        // Until its pods are listed, as after a restart of the fencer, what is stored stands.
        let (review, no_pods) = (reviews.of(&node.name), Tally::default());
        let tally = review.map(|it| &it.tally).or(facts.failover_of(&node.name).map(|_| &no_pods));
        let protection = tally.map(|tally| Protection::of(facts, node, gaps, tally));
        summary::publish(
            facts,
            plan,
            node,
            health,
            protection.as_ref().map(|it| it.unprotected_pods),
        );
        if let Some(Protection { is_protected, why, .. }) = protection {
            set_condition(&mut conditions, PROTECTED, is_protected, why, None, facts.now.wall);
        }

        let was_blocklisted = stored.iter().find(|it| it.type_ == BLOCKLISTED);
        let mut warnings = Vec::new();
        // A node has each of these only while it holds.
        for (type_, found) in [
            (SHARED_SYSTEM_UUID, shared_system_uuid(facts, node)),
            (BLOCKLISTED, blocklisted::check(facts, node, was_blocklisted)),
            (ADDRESS_TRANSLATED, translated_address(facts, node)),
            (UNKNOWN_KEY, unknown_key(node, review, &stored)),
        ] {
            let Some(why) = found else {
                conditions.retain(|it| it.type_ != type_);
                continue;
            };
            if set_condition(&mut conditions, type_, true, why.clone(), None, facts.now.wall) {
                warnings.push(News::about(health, true, why));
            }
        }

        if conditions != stored {
            // A new node passes through several reasons on its way up, which is no news.
            let was_fenceable = says_fenceable(health);
            let news = (changed && (fenceable || was_fenceable || why.reason == "AddressFenced"))
                .then(|| News::about(health, !fenceable, why));
            let write = Action::SetHealthConditions {
                node: node.name.clone(),
                conditions,
                news: news.into_iter().chain(warnings).collect(),
            };
            portion.add(facts, plan, write);
        }
    }
}

fn fenceable(facts: &Facts, node: &Node) -> (bool, Finding) {
    let Targets { each, gap } = match targets(facts, node) {
        Ok(targets) => targets,
        Err(unfenceable) => return (false, unfenceable.finding()),
    };
    let each = names(each.iter().map(|it| format!("{} on {}", names(&it.cidrs), it.backend)));
    match (gap, floating_address(facts, node)) {
        (Some(gap), _) => {
            (false, finding((&gap).into(), format!("{gap}. A fence would cover only {each}")))
        }
        (None, Some(floating)) => (false, floating),
        (None, None) => (true, finding("AddressKnown", format!("a fence would cover {each}"))),
    }
}

fn unknown_key(node: &Node, review: Option<&Review>, stored: &[Condition]) -> Option<Finding> {
    let of_pod = match review {
        Some(review) => review.unknown_key.clone(),
        None => stored.iter().find(|it| it.type_ == UNKNOWN_KEY).map(|it| it.message.clone()),
    };
    unknown_keys_of_node(node).next().or(of_pod).map(|message| finding(UNKNOWN_KEY, message))
}

/// One name is enough, and in a cluster of clones a list would change with every node.
fn shared_system_uuid(facts: &Facts, node: &Node) -> Option<Finding> {
    let twin = facts.snapshot.nodes.twins_of(node).next()?;
    let message = format!(
        "node {} has the same system UUID, {}, so after a fence this node rejoins by itself only if its addresses are unchanged; give each machine a UUID of its own",
        twin.name, node.system_uuid
    );
    Some(finding(SHARED_SYSTEM_UUID, message))
}
