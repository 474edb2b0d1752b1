//! `fence`: shows what a manual `Failover` would do, asks, and creates one.

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::PostParams;
use picket_api::Failover;
use picket_api::failover::FailoverSpec;
use picket_fencer::plan::what_if::{Cause, Outcome};
use picket_fencer::snapshot::{self, Cached};
use serde::Serialize;

use crate::api::Server;
use crate::inventory::{Inventory, Pods, now};
use crate::page::Page;
use crate::terminal::{Answer, confirm};
use crate::what_if::{NodePrediction, predict};

/// The API server cuts a longer prefix anyway, and then has to find a valid name in it.
const LONGEST_PREFIX: usize = 50;

#[derive(Serialize)]
pub struct Requested {
    failover: String,
    node: String,
    /// The outcome that was foreseen.
    expected: Outcome,
}

pub async fn run(server: &Server, node: &str, yes: bool) -> Result<Requested> {
    let inventory = Inventory::take_whole(server, Pods::On(node)).await?;
    let shown = inventory.snapshot.nodes.get(node).map(identity);
    let prediction = predict(inventory, &[node.to_owned()], Cause::Request)?;
    let [prediction] = &prediction.nodes[..] else { bail!("there is no node {node}") };
    confirm(&preview(prediction)?, &format!("Fence {node}? [y/N]"), &["y", "yes"], yes)?;

    // A Failover names its node by name alone, so the API server cannot check this for us.
    let current = server.call(server.all::<Node>().get_opt(node)).await?;
    let current = current.map(|it| identity(&snapshot::Node::from_api(it, now().moment)));
    ensure!(
        current == shown,
        "{node} has been rebooted, replaced or deleted since it was shown, so nothing was changed"
    );
    let spec = FailoverSpec { node_name: node.to_owned(), ..Default::default() };
    let mut failover = Failover::new("", spec);
    (failover.metadata.name, failover.metadata.generate_name) = (None, Some(prefix(node)));
    let api = server.all::<Failover>();
    let created = match server.call(api.create(&PostParams::default(), &failover)).await {
        Err(failure) if failure.code.is_none() => {
            bail!("{failure}; the Failover may have been created, so see `kubectl get failovers`")
        }
        created => created?,
    };
    let expected = prediction.forecast.outcome;
    Ok(Requested { failover: created.name_any(), node: node.to_owned(), expected })
}

fn identity(node: &snapshot::Node) -> [String; 3] {
    [&node.uid, &node.system_uuid, &node.boot_id].map(String::clone)
}

fn prefix(node: &str) -> String {
    let start = picket_daemon::clip(node, LONGEST_PREFIX).trim_end_matches(['.', '-']);
    format!("{start}-manual-")
}

fn preview(prediction: &NodePrediction) -> Result<Page> {
    let (forecast, mut page) = (&prediction.forecast, Page::default());
    let node = &forecast.outlook.node;
    page.heading(match forecast.outcome {
        Outcome::Fenced => format!(
            "This cuts {node} off from Ceph at once, whatever the limits and pauses say. Every Ceph mount on it stops working, also those of pods that stay."
        ),
        Outcome::Observed => format!("This only records a failover of {node}, and fences nothing."),
        Outcome::Held => format!(
            "{node} cannot be fenced now. The Failover will wait, and fence it as soon as it can, unless you delete it."
        ),
        Outcome::UnderWay | Outcome::LeftAlone => {
            bail!("{}; see `kubectl picket explain {node}`", forecast.why.message)
        }
    });
    if forecast.outcome != Outcome::Fenced {
        page.finding("  ", &forecast.why);
    }
    prediction.write_details(&mut page);
    if !forecast.outlook.reached_by.is_empty() {
        page.heading(format!(
            "{node} is alive: {} can reach it.",
            forecast.outlook.reached_by.join(", ")
        ));
    }
    Ok(page)
}

impl Answer for Requested {
    fn write(&self, page: &mut Page) {
        page.line(format!("Failover {} created. To follow it:", self.failover));
        page.line(format!("  kubectl picket explain {}", self.node));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_is_cut_to_a_valid_prefix() {
        let node = format!("{}.{}", "a".repeat(49), "b".repeat(200));
        assert_eq!(prefix(&node), format!("{}-manual-", "a".repeat(49)));
    }
}
