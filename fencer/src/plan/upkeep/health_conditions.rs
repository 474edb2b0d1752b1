//! Writes the fencer's conditions on each `NodeHealth`.

use picket_api::failover::Finding;
use picket_api::node_health::{
    BLOCKLISTED, FENCEABLE, FENCERS_CONDITIONS, SHARED_SYSTEM_UUID, WITNESSED,
};

use super::nodes_to_update::NodesToUpdate;
use super::{blocklisted, witnesses};
use crate::plan::action::{Action, News, Plan};
use crate::plan::facts::Facts;
use crate::plan::reason::{Reason, finding, names, set_condition};
use crate::plan::rules::right_addresses::{Targets, targets};
use crate::snapshot::{Node, says_fenceable};

pub fn publish(facts: &Facts, plan: &mut Plan, to_update: &NodesToUpdate) {
    for node in &to_update.nodes {
        let Some(health) = facts.snapshot.healths.get(&node.name) else { continue };
        let stored = health.status.iter().flat_map(|status| &status.conditions);
        let stored: Vec<_> = stored
            .filter(|condition| FENCERS_CONDITIONS.contains(&condition.type_.as_str()))
            .cloned()
            .collect();
        let mut conditions = stored.clone();

        let (fenceable, why) = match targets(facts, node) {
            Ok(Targets { each, gap }) => {
                let each =
                    names(each.iter().map(|it| format!("{} on {}", names(&it.cidrs), it.backend)));
                match gap {
                    None => (true, finding("AddressKnown", format!("a fence would cover {each}"))),
                    Some(gap) => (
                        false,
                        finding((&gap).into(), format!("{gap}. A fence would cover only {each}")),
                    ),
                }
            }
            Err(unfenceable) => (false, unfenceable.finding()),
        };
        let changed =
            set_condition(&mut conditions, FENCEABLE, fenceable, why.clone(), None, facts.now.wall);
        let (witnessed, by) = witnesses::standing(facts, node);
        set_condition(&mut conditions, WITNESSED, witnessed, by, None, facts.now.wall);

        let was_blocklisted = stored.iter().find(|it| it.type_ == BLOCKLISTED);
        let mut warnings = Vec::new();
        // A node has each of these only while it holds.
        for (type_, found) in [
            (SHARED_SYSTEM_UUID, shared_system_uuid(facts, node)),
            (BLOCKLISTED, blocklisted::check(facts, node, was_blocklisted)),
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
            plan.act(Action::SetHealthConditions {
                node: node.name.clone(),
                conditions,
                news: news.into_iter().chain(warnings).collect(),
            });
        }
    }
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
