//! Writes the fencer's conditions on each `NodeHealth`.

use picket_api::node_health::{FENCEABLE, SHARED_SYSTEM_UUID, WITNESSED};

use super::nodes_to_update::NodesToUpdate;
use super::witnesses;
use crate::plan::action::{Action, News, Plan};
use crate::plan::facts::Facts;
use crate::plan::reason::{Reason, finding, names, set_condition};
use crate::plan::rules::right_addresses::{Targets, targets};
use crate::snapshot::says_fenceable;

pub fn publish(facts: &Facts, plan: &mut Plan, to_update: &NodesToUpdate) {
    for node in &to_update.nodes {
        let Some(health) = facts.snapshot.healths.get(&node.name) else { continue };
        let stored = health.status.iter().flat_map(|status| &status.conditions);
        let stored: Vec<_> = stored
            .filter(|condition| {
                [FENCEABLE, WITNESSED, SHARED_SYSTEM_UUID].contains(&condition.type_.as_str())
            })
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

        let mut warning = None;
        // One name is enough, and in a cluster of clones a list would change with every node.
        if let Some(twin) = facts.snapshot.nodes.twins_of(node).next() {
            let message = format!(
                "node {} has the same system UUID, {}, so after a fence this node rejoins by itself only if its addresses are unchanged; give each machine a UUID of its own",
                twin.name, node.system_uuid
            );
            let why = finding(SHARED_SYSTEM_UUID, message);
            warning = set_condition(
                &mut conditions,
                SHARED_SYSTEM_UUID,
                true,
                why.clone(),
                None,
                facts.now.wall,
            )
            .then(|| News::about(health, true, why));
        } else {
            conditions.retain(|it| it.type_ != SHARED_SYSTEM_UUID);
        }

        if conditions != stored {
            // A new node passes through several reasons on its way up, which is no news.
            let was_fenceable = says_fenceable(health);
            let news = (changed && (fenceable || was_fenceable || why.reason == "AddressFenced"))
                .then(|| News::about(health, !fenceable, why));
            plan.act(Action::SetHealthConditions {
                node: node.name.clone(),
                conditions,
                news: news.into_iter().chain(warning).collect(),
            });
        }
    }
}
