//! `pause` and `resume`: set and clear the time before which no automatic failover starts.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use picket_api::FailoverPolicy;
use picket_api::failover_policy::PAUSED_UNTIL;
use picket_fencer::plan::names;
use serde::Serialize;
use serde_json::json;

use crate::api::Server;
use crate::inventory::{Inventory, Pods};
use crate::page::Page;
use crate::terminal::Answer;

/// A node that is to be left out for longer takes the label that does so.
const LONGEST: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Changed {
    /// Each as `KIND/NAME`.
    objects: Vec<String>,
    /// `None` after `resume`.
    paused_until: Option<String>,
    /// After `resume`: the pauses that it has not touched, and that still apply.
    still_paused: Vec<String>,
}

pub fn duration(text: &str) -> Result<SignedDuration, String> {
    let span = text.trim().to_lowercase().parse::<Span>().ok();
    let days = SpanRelativeTo::days_are_24_hours();
    let duration = span.and_then(|span| span.to_duration(days).ok());
    let duration = duration.ok_or("give a number with its unit, such as 90m, 2h, 1h30m or 1d")?;
    let is_in_range = (SignedDuration::from_secs(1)..=LONGEST).contains(&duration);
    is_in_range.then_some(duration).ok_or_else(|| {
        "a pause lasts from 1s to 30d; to leave a node out for good, label it picket.dev/exclude=true"
            .into()
    })
}

/// With no length, it ends the pause. With no node, it is for every policy.
pub async fn run(
    server: &Server,
    node: Option<&str>,
    length: Option<SignedDuration>,
) -> Result<Changed> {
    let inventory = Inventory::take_whole(server, Pods::None).await?;
    let (snapshot, now) = (&inventory.snapshot, Timestamp::now());
    let until = length.map(|length| (now + length).strftime("%Y-%m-%dT%H:%M:%SZ").to_string());
    let is_paused =
        |policy: &FailoverPolicy| policy.spec.paused_until.as_ref().is_some_and(|it| it.0 > now);
    let (mut objects, params) = (Vec::new(), PatchParams::default());
    let still_paused = if let Some(node) = node {
        if snapshot.nodes.get(node).is_none() {
            bail!(inventory.unknown_node(node));
        }
        // A label would outlast the annotation's end.
        let metadata =
            json!({"annotations": {PAUSED_UNTIL: until}, "labels": {PAUSED_UNTIL: null}});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        server.call(server.all::<Node>().patch_metadata(node, &params, &patch)).await?;
        objects.push(format!("node/{node}"));
        let policy = inventory.outlook(node).and_then(|it| snapshot.policies.get(&it.policy?));
        Vec::from_iter(policy.filter(|it| is_paused(it)).map(named))
    } else {
        ensure!(
            snapshot.policies.values().len() > 0,
            "there is no FailoverPolicy, so nothing fails over"
        );
        let (api, patch) =
            (server.all::<FailoverPolicy>(), Patch::Merge(json!({"spec": {"pausedUntil": until}})));
        for policy in snapshot.policies.values() {
            server.call(api.patch(&policy.name_any(), &params, &patch)).await.with_context(
                || format!("cannot change {}; changed so far: {}", named(policy), names(&objects)),
            )?;
            objects.push(named(policy));
        }
        // One that is not a time pauses its node until it is corrected.
        let holds =
            |until: &String| until.trim().parse::<Timestamp>().ok().is_none_or(|it| it > now);
        let paused =
            snapshot.nodes.values().filter(|it| it.paused_until.as_ref().is_some_and(holds));
        paused.map(|node| format!("node/{}", node.name)).collect()
    };
    let still_paused = if until.is_some() { Vec::new() } else { still_paused };
    Ok(Changed { objects, paused_until: until, still_paused })
}

fn named(policy: &FailoverPolicy) -> String {
    format!("failoverpolicy/{}", policy.name_any())
}

impl Answer for Changed {
    fn write(&self, page: &mut Page) {
        let objects = self.objects.join(", ");
        match &self.paused_until {
            Some(until) => {
                page.heading(format!("Paused until {until}: {objects}"));
                page.heading("A failover that has begun goes on. And Kubernetes still evicts the pods of an unreachable node after five minutes, with no fence, so for longer work drain the node or power it off.");
            }
            None => page.heading(format!("Not paused any more: {objects}")),
        }
        if !self.still_paused.is_empty() {
            let others = names(&self.still_paused);
            page.heading(format!("Still paused: {others}. `resume NODE` is for one node's pause, and `resume` for the policies'."));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_is_read_as_people_type_it() {
        for (typed, minutes) in [
            ("2h", 120),
            (" 2H ", 120),
            ("1.5h", 90),
            ("1h30m", 90),
            ("90 minutes", 90),
            ("1d", 1440),
        ] {
            assert_eq!(duration(typed), Ok(SignedDuration::from_mins(minutes)), "{typed}");
        }
        for (typed, hint) in [
            ("2", "unit"),
            ("", "unit"),
            ("1mo", "unit"),
            ("0s", "30d"),
            ("-2h", "30d"),
            ("31d", "30d"),
        ] {
            assert!(duration(typed).is_err_and(|it| it.contains(hint)), "{typed}");
        }
    }
}
