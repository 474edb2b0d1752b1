//! `what-if`: the planner's forecast for a loss that has not happened.

use anyhow::Result;
use picket_api::failover::{Finding, PodRecord};
use picket_fencer::plan::what_if::{Cause, Forecast, Outcome, Outlook, what_if};
use serde::Serialize;

use crate::api::Server;
use crate::daemons::Daemons;
use crate::doctor::{Facts, faster_settings};
use crate::inventory::{Inventory, Pods, now};
use crate::page::{Page, joined};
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
}

pub async fn run(server: &Server, nodes: &[String]) -> Result<Prediction> {
    // Whether another lost node counts towards the limits depends on its pods.
    let mut inventory = Inventory::take_whole(server, Pods::All).await?;
    let mut faster = Vec::new();
    if Daemons::of(&inventory).has_monitors() {
        let facts = Facts::beside(server, inventory).await;
        (faster, inventory) = (faster_settings(&facts), facts.inventory);
    }
    Ok(Prediction { faster, ..predict(inventory, nodes, Cause::Loss)? })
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
    let predict = |forecast: Forecast| {
        let (node, mut obstacles) =
            (&forecast.outlook.node, inventory.obstacles(&forecast.outlook));
        let mut warnings = Vec::from_iter(daemons.cut_off_by_fence(&forecast.outlook));
        if cause == Cause::Loss {
            obstacles.extend(daemons.etcd_majority(node, nodes));
            obstacles.extend(daemons.ceph_quorum(node, nodes));
            warnings.extend(daemons.mds_standby(node, nodes));
        }
        NodePrediction { forecast, obstacles, warnings }
    };
    Ok(Prediction {
        nodes: what_if(snapshot, nodes, cause, now()).into_iter().map(predict).collect(),
        faster: Vec::new(),
    })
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
            if *outcome != Outcome::Fenced {
                page.finding("  ", why);
            }
            outlook.unwitnessed.iter().for_each(|late| page.finding("  ", late));
            node.write_details(page);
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
        let heading = match self.forecast.outcome {
            Outcome::UnderWay => return,
            Outcome::LeftAlone if self.forecast.outlook.pods.is_empty() => return,
            Outcome::Fenced => "Picket would",
            _ => "If it went ahead, Picket would",
        };
        page.heading(heading);
        write_effects(page, &self.forecast.outlook);
    }
}

pub fn write_effects(page: &mut Page, outlook: &Outlook) {
    for fence in &outlook.fences {
        page.paragraph("  fence  ", format!("{} on {}", joined(&fence.cidrs), fence.backend));
    }
    outlook.movable().for_each(|pod| write_pod(page, "  move   ", pod));
    if outlook.movable().next().is_none() {
        page.line("  move   no pod");
    }
    outlook.staying().for_each(|pod| write_pod(page, "  leave  ", pod));
}

pub fn write_pod(page: &mut Page, lead: &str, pod: &PodRecord) {
    let why = pod.why.as_ref().map(|why| format!(" ({}: {})", why.reason, why.message));
    page.paragraph(lead, format!("{}/{}{}", pod.namespace, pod.name, why.unwrap_or_default()));
}
