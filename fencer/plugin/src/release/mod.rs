//! `release`: sets `spec.override` on the very `Failover` that was shown and confirmed.

mod effect;
mod write;

use anyhow::{Result, bail};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use picket_api::Failover;
use picket_fencer::plan::names;
use picket_fencer::snapshot::unsupported;
use serde::Serialize;

use crate::api::Server;
use crate::cli::Release;
use crate::inventory::{Inventory, Pods};
use crate::page::{Page, joined};
use crate::terminal::{Answer, confirm};
use effect::{Effect, is_released};

/// The blockers of a machine that may be off. Every other comes from its answer to a roll call.
const AWAY: [&str; 4] = ["NodeAway", "NodeDeleted", "MachineReplaced", "KubeletNotReady"];

#[derive(Serialize)]
pub struct Released {
    failover: String,
    node: String,
}

pub async fn run(server: &Server, wish: &Release) -> Result<Released> {
    let inventory = Inventory::take_whole(server, Pods::None).await?;
    let node = &wish.node;
    let (failover, effect) = choose(&inventory, wish, Timestamp::now())?;
    let reached_by = reached_by(&inventory, node);
    // Where no fence is lifted, the machine is meant to be running.
    let life_of = |it: &Failover| sign_of_life(it, &reached_by).filter(|_| effect.lifts_fence());
    let life = life_of(failover);
    if let Some(life) = life.as_ref().filter(|_| !wish.even_if_alive) {
        bail!(
            "{node} is not off: {life}. Lifting its fence could corrupt data, so nothing was changed. Power it off first, or see `kubectl picket explain {node}`. --even-if-alive overrules this"
        );
    }
    let condition = if effect.lifts_fence() { "If the machine is off" } else { "To go on" };
    let question = format!("{condition}, type its name, {node}:");
    confirm(&preview(&inventory, failover, effect, life), &question, &[node], wish.yes)?;

    let is_as_shown = |latest: &Failover| {
        latest.phase() == failover.phase() && (wish.even_if_alive || life_of(latest).is_none())
    };
    write::set_override(server, failover, is_as_shown).await?;
    Ok(Released { failover: failover.name_any(), node: node.clone() })
}

fn choose<'i>(
    inventory: &'i Inventory,
    wish: &Release,
    now: Timestamp,
) -> Result<(&'i Failover, Effect)> {
    let node = &wish.node;
    let is_meant = |it: &&Failover| {
        it.spec.node_name == *node
            && !it.phase().is_finished()
            && wish.failover.as_ref().is_none_or(|name| *name == it.name_any())
    };
    let meant = || inventory.snapshot.failovers.values().filter(is_meant);
    let releasable: Vec<_> = meant().filter_map(|it| Some((it, Effect::of(it, now)?))).collect();
    if let [(failover, _)] = releasable[..]
        && let Some(unknown) = unsupported(failover)
    {
        bail!("Failover {} was not released: {}", failover.name_any(), unknown.message);
    }
    match (&releasable[..], meant().next(), &wish.failover) {
        (&[(failover, _)], ..) | (&[], Some(failover), _) if is_released(failover, now) => bail!(
            "Failover {} is released already; see `kubectl picket explain {node}`",
            failover.name_any()
        ),
        ([one], ..) => Ok(*one),
        ([], Some(other), _) => bail!(
            "Failover {} is {}, and only one that is Quarantined, or that has status.overrideAfter, can be released; see `kubectl picket explain {node}`",
            other.name_any(),
            other.phase()
        ),
        ([], None, Some(name)) => bail!("{node} has no running Failover {name}"),
        ([], None, None) if inventory.outlook(node).is_none() => Err(inventory.unknown_node(node)),
        ([], None, None) => bail!("{node} is not fenced"),
        (several, ..) => bail!(
            "several machines named {node} are fenced; choose one with --failover: {}",
            names(several.iter().map(|(it, _)| it.name_any()))
        ),
    }
}

fn reached_by(inventory: &Inventory, node: &str) -> Vec<String> {
    inventory.outlook(node).map(|outlook| outlook.reached_by).unwrap_or_default()
}

fn sign_of_life(failover: &Failover, reached_by: &[String]) -> Option<String> {
    let mut blockers = failover.status.iter().flat_map(|status| &status.blockers);
    if blockers.clone().any(|it| it.reason == "MachineReplaced") {
        // The witnesses reach the machine that has the name now.
        return None;
    }
    if !reached_by.is_empty() {
        return Some(format!("{} can reach it", names(reached_by)));
    }
    let answered = blockers.find(|it| !AWAY.contains(&it.reason.as_str()));
    answered.map(|it| format!("its agent answers, and the failover waits for {}", it.reason))
}

fn preview(
    inventory: &Inventory,
    failover: &Failover,
    effect: Effect,
    life: Option<String>,
) -> Page {
    let (name, node, mut page) = (failover.name_any(), &failover.spec.node_name, Page::default());
    match effect {
        Effect::LiftFence | Effect::LiftFenceIfStuck => {
            page.heading(format!(
                "This lifts the fence of Failover {name}, with no proof that {node} has stopped writing."
            ));
            warn_of_lifting(&mut page, inventory, failover, life);
        }
        Effect::GiveUpUnfence => {
            page.heading(format!(
                "This gives up the unfence of Failover {name}, and removes the taint of {node}. Ceph may go on refusing the node until you lift its blocklist entries by hand:"
            ));
            for fence in failover.fences() {
                page.line(format!("  # on {}", fence.backend));
                for cidr in &fence.cidrs {
                    page.line(format!("  ceph osd blocklist range rm {cidr}"));
                }
            }
        }
        Effect::RemoveTaint => page.heading(format!(
            "This ends Failover {name}, and only removes the taint of {node}. Picket has no record of its fence, and lifts none. See `ceph osd blocklist ls`."
        )),
    }
    if effect == Effect::LiftFenceIfStuck {
        page.heading(format!(
            "The failover is {}. If it is still stuck there after 10 s, the fence is lifted, and pods that have not moved stay.",
            failover.phase()
        ));
    }
    if failover.spec.override_.is_some() {
        page.heading(
            "The override that it has does not count, so this removes it and sets it again.",
        );
    }
    if let Some(trouble) = inventory.fencer_trouble() {
        page.heading("The fence stands until a fencer works.");
        page.finding("  ", &trouble);
    }
    page
}

fn warn_of_lifting(
    page: &mut Page,
    inventory: &Inventory,
    failover: &Failover,
    life: Option<String>,
) {
    let node = &failover.spec.node_name;
    for fence in failover.fences() {
        page.paragraph("  unfence  ", format!("{} on {}", joined(&fence.cidrs), fence.backend));
    }
    for machine in failover.status.iter().flat_map(|status| &status.machine) {
        page.paragraph("  machine  ", format!("system UUID {}", machine.system_uuid));
    }
    page.heading(
        "If the machine is not off, this CORRUPTS DATA: its old Ceph clients write again, over the volumes' new owners. A machine that does not answer may only be cut off. Check its power, at its BMC or hypervisor.",
    );
    if let Some(life) = life {
        page.heading(format!("{node} IS NOT OFF: {life}."));
    }
    if inventory.snapshot.nodes.get(node).is_some_and(|it| it.is_out_of_service()) {
        page.heading("The fence stands until you remove the Node's out-of-service taint.");
    }
}

impl Answer for Released {
    fn write(&self, page: &mut Page) {
        page.line(format!("Failover {} released. To follow it:", self.failover));
        page.line(format!("  kubectl picket explain {}", self.node));
    }
}

#[cfg(test)]
mod tests;
