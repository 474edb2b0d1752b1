//! `what-if`: the planner's forecast for a loss that has not happened.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use picket_api::failover::Finding;
use picket_fencer::plan::count;
use picket_fencer::plan::what_if::{
    Cause, Forecast, Outcome, Outlook, PodAction, PodOutlook, what_if,
};
use serde::Serialize;

use crate::api::Server;
use crate::daemons::Daemons;
use crate::doctor::{Facts, faster_settings};
use crate::inventory::{Inventory, Pods, now};
use crate::page::{Page, joined};
use crate::room::{NOT_MODELLED, Room};
use crate::terminal::Answer;

#[derive(Serialize)]
pub struct Prediction {
    pub nodes: Vec<NodePrediction>,
    /// Settings, where Ceph runs on the nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    faster: Vec<String>,
}

#[derive(Serialize)]
pub struct NodePrediction {
    #[serde(flatten)]
    pub forecast: Forecast,
    /// What would stall the failover after the planner has decided on it.
    obstacles: Vec<Finding>,
    /// What else would happen to Ceph.
    warnings: Vec<Finding>,
    /// One for each pod that would be moved, and would fit on no other node.
    #[serde(rename = "noRoom")]
    no_room: Vec<Finding>,
}

pub async fn run(server: &Server, nodes: &[String]) -> Result<Prediction> {
    // Whether another lost node counts towards the limits depends on its pods.
    let mut inventory = Inventory::take_whole(server, Pods::All).await?;
    let mut faster = Vec::new();
    if Daemons::of(&inventory).has_monitors() {
        let facts = Facts::beside(server, inventory).await;
        (faster, inventory) = (faster_settings(&facts), facts.inventory);
    }
    let outlooks = inventory.outlooks();
    let lost = Vec::from_iter(outlooks.iter().filter(|it| nodes.contains(&it.node)));
    let mut no_room = Room::of(&inventory, &outlooks).shortfalls(&lost);
    let mut nodes = predict(inventory, nodes, Cause::Loss)?.nodes;
    for node in &mut nodes {
        node.no_room = no_room.remove(&node.forecast.outlook.node).unwrap_or_default();
    }
    Ok(Prediction { nodes, faster })
}

pub fn predict(mut inventory: Inventory, nodes: &[String], cause: Cause) -> Result<Prediction> {
    if let Some(unknown) = nodes.iter().find(|node| inventory.outlook(node).is_none()) {
        return Err(inventory.unknown_node(unknown));
    }
    // The rehearsal uses the snapshot up, and the rest needs only its backends and its nodes.
    let snapshot = std::mem::take(&mut inventory.snapshot);
    for backend in snapshot.backends.values() {
        inventory.snapshot.backends.put(backend.clone(), now().moment);
    }
    for node in &inventory.nodes {
        inventory.snapshot.nodes.put(node.clone(), now().moment);
    }
    let daemons = Daemons::of(&inventory);
    let predict = |mut forecast: Forecast| {
        inventory.add_gaps(&mut forecast.outlook, (cause == Cause::Loss).then_some(nodes));
        let obstacles = forecast.outlook.stalls.clone();
        let mut warnings = Vec::from_iter(daemons.cut_off_by_fence(&forecast.outlook));
        warnings.extend(forecast.outlook.translated.clone());
        if cause == Cause::Loss {
            warnings.extend(daemons.mds_standby(&forecast.outlook.node, nodes));
        }
        // Together, nodes can be held that each alone would not be.
        if forecast.outcome == Outcome::Held
            && forecast.outlook.protection.iter().any(|it| it.comes_back)
        {
            forecast.outlook.add_gap(forecast.why.clone());
        }
        if cause == Cause::Request && !forecast.outlook.reached_by.is_empty() {
            leave_pods_with_no_ceph_volume(&mut forecast.outlook);
        }
        NodePrediction { forecast, obstacles, warnings, no_room: Vec::new() }
    };
    Ok(Prediction {
        nodes: what_if(snapshot, nodes, cause, now()).into_iter().map(predict).collect(),
        faster: Vec::new(),
    })
}

/// They go on running on a live node that is fenced.
fn leave_pods_with_no_ceph_volume(outlook: &mut Outlook) {
    outlook.pods.retain(|record| !record.by_annotation);
    for pod in &mut outlook.all_pods {
        if outlook.pods.iter().all(|record| record.uid != pod.uid) {
            (pod.action, pod.why) = (PodAction::Leave, None);
        }
    }
}

impl Answer for Prediction {
    fn write(&self, page: &mut Page) {
        for node in &self.nodes {
            let Forecast { outcome, why, trigger, after_seconds, outlook } = &node.forecast;
            let with = if self.nodes.len() > 1 { " with the others" } else { "" };
            let when =
                format!("after about {} s (trigger {})", joined(after_seconds), joined(trigger));
            let verdict = match outcome {
                Outcome::Fenced if node.obstacles.is_empty() => {
                    format!("it would be fenced {when}.")
                }
                Outcome::Fenced => format!("it should be fenced {when}, but that would stall."),
                Outcome::Observed => format!("its loss would only be recorded, {when}."),
                Outcome::Held => "its failover would be held, and nothing fenced.".to_owned(),
                Outcome::LeftAlone => "it would be left alone.".to_owned(),
                Outcome::UnderWay => "its failover would go on.".to_owned(),
            };
            page.heading(format!("If {} lost power now{with}, {verdict}", outlook.node));
            let back = outlook.protection.iter().filter(|pod| pod.comes_back).count();
            if !outlook.protection.is_empty() && *outcome != Outcome::UnderWay {
                page.line(format!(
                    "  {back} of {} on Ceph would come back.",
                    count(outlook.protection.len(), "pod")
                ));
            }
            if *outcome != Outcome::Fenced {
                page.finding("  ", why);
            }
            outlook.unwitnessed.iter().for_each(|late| page.finding("  ", late));
            node.write_details(page);
            node.write_pods(page);
        }
        let mut moving = self.nodes.iter().flat_map(|it| &it.forecast.outlook.all_pods);
        if moving.any(|pod| pod.action != PodAction::Leave) {
            let fits = self.nodes.iter().all(|it| it.no_room.is_empty());
            let verdict = if fits { "The other nodes have room. " } else { "" };
            page.heading(format!("{verdict}{NOT_MODELLED}"));
        }
        if !self.faster.is_empty() {
            page.heading("To make a failover faster");
            self.faster.iter().for_each(|setting| page.paragraph("  - ", setting));
        }
    }
}

impl NodePrediction {
    pub fn write_details(&self, page: &mut Page) {
        self.obstacles.iter().chain(&self.warnings).for_each(|it| page.finding("  ", it));
        let Forecast { outcome, outlook, .. } = &self.forecast;
        match outcome {
            Outcome::UnderWay => {}
            Outcome::Fenced => write_effects(page, "Picket would", outlook),
            Outcome::LeftAlone if outlook.pods.is_empty() => {}
            Outcome::Observed | Outcome::Held | Outcome::LeftAlone => {
                write_effects(page, "If it went ahead, Picket would", outlook);
            }
        }
    }

    fn write_pods(&self, page: &mut Page) {
        let Forecast { outcome, outlook, .. } = &self.forecast;
        let goes_ahead = matches!(outcome, Outcome::Fenced | Outcome::UnderWay);
        let stays = |pod: &&PodOutlook| !goes_ahead || pod.action == PodAction::Leave;
        let heading = if goes_ahead { "Pods that stay" } else { "With no failover" };
        write_staying(page, heading, outlook.all_pods.iter().filter(stays));
        if *outcome == Outcome::UnderWay {
            page.heading(format!("For its other pods: kubectl picket explain {}", outlook.node));
        }
        if !self.no_room.is_empty() {
            page.heading("The other nodes lack room");
        }
        self.no_room.iter().for_each(|it| page.paragraph("  ", &it.message));
    }
}

fn write_effects(page: &mut Page, heading: &str, outlook: &Outlook) {
    page.heading(heading);
    for fence in &outlook.fences {
        page.paragraph("  fence  ", format!("{} on {}", joined(&fence.cidrs), fence.backend));
    }
    if outlook.movable().next().is_none() {
        page.line("  move   no pod");
    }
    for pod in &outlook.all_pods {
        let lead = match pod.action {
            PodAction::Move => "  move   ",
            PodAction::Evict => "  evict  ",
            PodAction::Leave if pod.why.is_some() => "  leave  ",
            PodAction::Leave => continue,
        };
        page.paragraph(lead, with_reason(&pod.namespace, &pod.name, &pod.why));
    }
}

pub fn with_reason(namespace: &str, name: &str, why: &Option<Finding>) -> String {
    let why = why.as_ref().map(|why| format!(" ({}: {})", why.reason, why.message));
    format!("{namespace}/{name}{}", why.unwrap_or_default())
}

/// What Kubernetes does with each, said once for all that it is true of.
pub fn write_staying<'p>(
    page: &mut Page,
    heading: &str,
    pods: impl Iterator<Item = &'p PodOutlook>,
) {
    let mut groups = BTreeMap::<_, (&Finding, Vec<_>)>::new();
    for pod in pods {
        let group =
            groups.entry(Reverse(&pod.otherwise.message)).or_insert((&pod.otherwise, Vec::new()));
        group.1.push(format!("{}/{}", pod.namespace, pod.name));
    }
    if !groups.is_empty() {
        page.heading(heading);
    }
    for (what, pods) in groups.into_values() {
        page.paragraph("  ", joined(pods));
        page.finding("    ", what);
    }
}
