//! `explain`: one node's failovers, what holds them, and what to do.

use std::cmp::Reverse;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{
    BEST_EFFORT, Fence, Finding, Phase, PodOutcome, PodRecord, Replacement, TimelineEntry, Trigger,
};
use picket_fencer::plan::what_if::{Outlook, PodAction, PodOutlook};
use serde::Serialize;

use crate::api::Server;
use crate::inventory::{Inventory, Pods, condition, finding_of};
use crate::page::{Page, age, joined};
use crate::terminal::Answer;
use crate::what_if::{with_reason, write_staying};

/// A node that flaps has hundreds.
const MOST_EARLIER: usize = 5;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    node: String,
    /// Why no fencer is working.
    fencer_trouble: Option<Finding>,
    /// The running ones, then the newest first.
    failovers: Vec<Story>,
    /// `None` for a node that is gone.
    outlook: Option<Outlook>,
    #[serde(skip)]
    is_unheard: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Story {
    name: String,
    trigger: Trigger,
    phase: Phase,
    created: Option<Time>,
    timeline: Vec<TimelineEntry>,
    fences: Vec<Fence>,
    pods: Vec<PodRecord>,
    evicted: Vec<PodRecord>,
    replacements: Vec<Replacement>,
    best_effort: Option<Finding>,
    held_by: Vec<Finding>,
    advice: Option<String>,
}

pub async fn run(server: &Server, node: &str) -> Result<Explanation> {
    let inventory = Inventory::take_whole(server, Pods::On(node)).await?;
    let own = inventory.snapshot.failovers.values().filter(|it| it.spec.node_name == node);
    let mut failovers: Vec<_> = own.map(Story::of).collect();
    failovers.sort_by_key(|it| (it.phase.is_finished(), Reverse(it.created.clone())));
    let outlook = inventory.outlook(node);
    if failovers.is_empty() && outlook.is_none() {
        return Err(inventory.unknown_node(node));
    }
    Ok(Explanation {
        node: node.to_owned(),
        fencer_trouble: inventory.fencer_trouble(),
        failovers,
        is_unheard: outlook.as_ref().is_some_and(Outlook::is_silent)
            || inventory.snapshot.nodes.get(node).is_some_and(|it| it.ready.is_none()),
        outlook,
    })
}

impl Story {
    fn of(failover: &Failover) -> Self {
        let status = failover.status.clone().unwrap_or_default();
        let mut held_by = Vec::from_iter(failover.waiting().map(finding_of));
        held_by.extend(
            status
                .blockers
                .into_iter()
                .filter(|it| Some(it) != held_by.first())
                .collect::<Vec<_>>(),
        );
        let reason = held_by.first().map_or("", |it| &it.reason);
        let best_effort =
            condition(&status.conditions, BEST_EFFORT).filter(|it| it.status == "True");
        Self {
            name: failover.name_any(),
            trigger: failover.spec.trigger,
            phase: status.phase,
            created: failover.creation_timestamp(),
            advice: advice(&failover.spec.node_name, status.phase, reason),
            best_effort: best_effort.map(finding_of),
            timeline: status.timeline,
            fences: status.fences,
            pods: status.pods,
            evicted: status.evicted,
            replacements: status.replacements,
            held_by,
        }
    }

    fn write(&self, page: &mut Page, node: &str, outlook: Option<&Outlook>) {
        let Self { name, phase, trigger, .. } = self;
        page.heading(format!(
            "Failover {name} of {node} is {phase} (trigger {trigger}, {})",
            self.age()
        ));
        if let Some(first) = self.timeline.first() {
            page.heading(format!(
                "Timeline, from {}",
                first.time.0.strftime("%Y-%m-%d %H:%M:%S UTC")
            ));
        }
        let width = self.timeline.iter().map(|entry| entry.reason.len()).max().unwrap_or(0);
        for TimelineEntry { elapsed_ms, reason, message, .. } in &self.timeline {
            page.paragraph(&format!("  {:>8}  {reason:width$}  ", elapsed(*elapsed_ms)), message);
        }
        self.write_effects(page);
        if let Some(outlook) = outlook.filter(|it| it.failover.as_ref() == Some(name)) {
            self.write_other_pods(page, outlook);
        }
        if !self.held_by.is_empty() {
            page.heading("What holds it");
        }
        self.held_by.iter().for_each(|finding| page.finding("  ", finding));
        if let Some(advice) = &self.advice {
            page.heading("What to do");
            page.paragraph("  ", advice);
        }
    }

    fn write_effects(&self, page: &mut Page) {
        if !self.fences.is_empty() || !self.pods.is_empty() {
            page.heading("Fences and pods");
        }
        for Fence { cidrs, backend, state, .. } in &self.fences {
            let state = if self.phase == Phase::Observed {
                "only recorded, never fenced".to_owned()
            } else {
                format!("{state:?}")
            };
            page.paragraph("  fence    ", format!("{} on {backend}: {state}", joined(cidrs)));
        }
        let leads = [["movable", "moved"], ["to evict", "evicted"]];
        for (pods, [before, after]) in [&self.pods, &self.evicted].into_iter().zip(leads) {
            for pod in pods {
                let replacement = self.replacements.iter().find(|it| it.replaces == pod.uid);
                let (lead, then) = match pod.outcome {
                    PodOutcome::Movable => (before, None),
                    PodOutcome::Moved => {
                        (after, replacement.and_then(|it| progress(it, self.trigger)))
                    }
                    PodOutcome::Left => ("left", None),
                };
                let named = with_reason(&pod.namespace, &pod.name, &pod.why);
                page.paragraph(&format!("  {lead:9}"), named + &then.unwrap_or_default());
            }
        }
        self.best_effort.iter().for_each(|why| page.finding("  ", why));
    }

    /// Those on the lost node that the record does not show as going.
    fn write_other_pods(&self, page: &mut Page, outlook: &Outlook) {
        let record =
            |pod: &PodOutlook| self.pods.iter().chain(&self.evicted).find(|it| it.uid == pod.uid);
        let others = outlook.all_pods.iter();
        let others =
            others.filter(|pod| record(pod).is_none_or(|it| it.outcome == PodOutcome::Left));
        let (going, staying): (Vec<_>, Vec<_>) = others.partition(|pod| match pod.action {
            PodAction::Move => record(pod).is_none(),
            PodAction::Evict => self.phase < Phase::Quarantined,
            PodAction::Leave => false,
        });
        if !going.is_empty() {
            page.heading("Pods that go once the fence is confirmed");
            page.paragraph(
                "  ",
                joined(going.iter().map(|it| format!("{}/{}", it.namespace, it.name))),
            );
        }
        write_staying(page, "Pods that stay", staying.into_iter());
    }

    fn age(&self) -> String {
        format!("{} ago", joined(self.created.iter().map(|time| age(time.0, Timestamp::now()))))
    }
}

/// `None` in the first seconds.
fn progress(replacement: &Replacement, trigger: Trigger) -> Option<String> {
    let start = if trigger == Trigger::Manual { "the failover began" } else { "the loss" };
    let name = replacement.name.as_deref().unwrap_or("its replacement");
    let on = replacement.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    Some(match (replacement.ready_after_seconds, &replacement.waiting) {
        (Some(seconds), _) => format!(": {name} was Ready{on} {seconds} s after {start}"),
        (None, Some(why)) => format!(": {name} is NOT READY{on} ({}: {})", why.reason, why.message),
        (None, None) => return None,
    })
}

fn elapsed(milliseconds: u64) -> String {
    match milliseconds / 1000 {
        seconds @ ..600 => format!("{seconds}.{} s", milliseconds % 1000 / 100),
        seconds @ ..36_000 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

/// The fencer's messages name the remedy for each reason. This adds the choice that is left.
fn advice(node: &str, phase: Phase, reason: &str) -> Option<String> {
    Some(match (phase, reason) {
        (Phase::Completed | Phase::Aborted | Phase::Observed, _) => return None,
        (_, "" | "RollCall" | "Stragglers" | "Settling" | "AwaitingAnswer" | "Repeating")
        | (_, "PodsStopping" | "OtherFailover") => {
            "Nothing. It goes on by itself. If it does not, run `kubectl picket doctor`.".to_owned()
        }
        (Phase::Pending, "Paused") => format!(
            "Nothing is fenced yet. If {node} is really down, run `kubectl picket fence {node}`, or end the pause with `kubectl picket resume {node}`. For a policy's pause, leave the node out."
        ),
        (Phase::Pending, "InvalidPause" | "TooManyFenced" | "Storm" | "Minority") => {
            format!(
                "Nothing is fenced yet. If {node} is really down, run `kubectl picket fence {node}`."
            )
        }
        (Phase::Pending, _) => format!(
            "Nothing is fenced yet, and fencing by hand would wait too. If you cannot correct the above, power {node} off, make sure that it stays off, and taint it node.kubernetes.io/out-of-service=nodeshutdown:NoExecute."
        ),
        (Phase::Fencing | Phase::Evacuating, _) => {
            "Do not delete the pods by force. If this lasts, run `kubectl picket doctor`."
                .to_owned()
        }
        (Phase::Quarantined, "NodeAway" | "NodeDeleted" | "MachineReplaced") => format!(
            "The data is safe while the fence stands. The machine rejoins by itself when it is back and clean. If it is off for good, run `kubectl picket release {node}`, which can corrupt data if the machine still runs."
        ),
        (Phase::Quarantined, _) => format!(
            "The data is safe while the fence stands. Correct the above, and {node} rejoins by itself. A reboot clears old Ceph clients."
        ),
        (Phase::Unfencing, _) => {
            format!("{node} is being let back in. If this lasts, run `kubectl picket doctor`.")
        }
    })
}

impl Explanation {
    fn write_idle(&self, page: &mut Page, outlook: &Outlook) {
        let node = &self.node;
        let state = if self.is_unheard { "is not heard from, but has" } else { "has" };
        page.heading(format!("{node} {state} no running failover."));
        let gaps = outlook.gaps.iter().filter(|gap| Some(*gap) != self.fencer_trouble.as_ref());
        gaps.chain(&outlook.unwitnessed).for_each(|gap| page.finding("  ", gap));
        if outlook.movable().next().is_none() {
            page.line(
                "  It has no pod that a fence would free, so it is left alone when it is lost.",
            );
        }
        page.line(format!("  For what its loss would lead to: kubectl picket what-if {node}"));
        if self.is_unheard {
            for pod in outlook.staying() {
                page.paragraph("  left  ", with_reason(&pod.namespace, &pod.name, &pod.why));
            }
            write_staying(page, "With no failover", outlook.all_pods.iter());
        }
    }
}

impl Answer for Explanation {
    fn write(&self, page: &mut Page) {
        if let Some(trouble) = &self.fencer_trouble {
            page.heading("NO FENCER IS WORKING, so nothing below goes on.");
            page.finding("  ", trouble);
        }
        let running = self.failovers.iter().filter(|it| !it.phase.is_finished()).count();
        if let Some(outlook) = self.outlook.as_ref().filter(|_| running == 0) {
            self.write_idle(page, outlook);
        }
        let lost = self.outlook.as_ref().filter(|_| self.is_unheard);
        let (told, earlier) = self.failovers.split_at(running.max(1).min(self.failovers.len()));
        told.iter().for_each(|story| story.write(page, &self.node, lost));
        if !earlier.is_empty() {
            page.heading(format!("Other failovers of {} ({})", self.node, earlier.len()));
            let row = |it: &Story| {
                [it.name.clone(), it.trigger.to_string(), it.phase.to_string(), it.age()]
            };
            let rows = earlier.iter().take(MOST_EARLIER).map(row);
            page.table(["NAME", "TRIGGER", "PHASE", "BEGAN"], rows.collect());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verb_is_advised_only_where_it_would_help() {
        for (phase, reason, verb) in [
            (Phase::Pending, "Storm", Some("fence")),
            (Phase::Pending, "AddressShared", None),
            (Phase::Quarantined, "NodeAway", Some("release")),
            (Phase::Quarantined, "OldClient", None),
            (Phase::Fencing, "FenceFailed", Some("doctor")),
        ] {
            let advice = advice("n", phase, reason).unwrap();
            let advised = advice.split("kubectl picket ").nth(1);
            assert_eq!(advised.and_then(|rest| rest.split([' ', '`']).next()), verb, "{advice}");
        }
        assert_eq!(advice("n", Phase::Completed, ""), None);
    }
}
