//! `release`: sets `spec.override` on the very `Failover` that was shown and confirmed.

use anyhow::{Result, bail, ensure};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use picket_api::Failover;
use picket_api::failover::{Override, Phase};
use picket_fencer::plan::names;
use serde::Serialize;
use serde_json::json;

use crate::api::Server;
use crate::cli::Release;
use crate::inventory::{Inventory, Pods};
use crate::page::{Page, joined};
use crate::terminal::{Answer, confirm};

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
    let failover = choose(&inventory, wish)?;
    let life = sign_of_life(failover, &reached_by(&inventory, node));
    if let Some(life) = life.as_ref().filter(|_| !wish.even_if_alive) {
        bail!(
            "{node} is not off: {life}. Lifting its fence could corrupt data, so nothing was changed. Power it off first, or see `kubectl picket explain {node}`. --even-if-alive overrules this"
        );
    }
    let question = format!("If the machine is off, type its name, {node}:");
    confirm(&preview(&inventory, failover, life), &question, &[node], wish.yes)?;

    // If the node has come back meanwhile, its status has changed, and so has the version.
    let (name, metadata) = (failover.name_any(), &failover.metadata);
    let patch = Patch::Merge(json!({
        "metadata": {"uid": metadata.uid, "resourceVersion": metadata.resource_version},
        "spec": {"override": Override::NodeIsOff},
    }));
    let api = server.all::<Failover>();
    match server.call(api.patch(&name, &PatchParams::default(), &patch)).await {
        Ok(_) => Ok(Released { failover: name, node: node.clone() }),
        Err(failure) if matches!(failure.code, Some(404 | 409)) => bail!(
            "Failover {name} has changed since it was shown, so nothing was changed; see `kubectl picket explain {node}`"
        ),
        Err(failure) if failure.code.is_none() => {
            bail!(
                "{failure}; the override may have been set, so see `kubectl picket explain {node}`"
            )
        }
        Err(failure) => bail!(failure),
    }
}

/// An override that is set in an earlier phase would take effect later, with nobody watching.
fn choose<'i>(inventory: &'i Inventory, wish: &Release) -> Result<&'i Failover> {
    let node = &wish.node;
    let is_meant = |it: &&Failover| {
        it.spec.node_name == *node
            && !it.phase().is_finished()
            && wish.failover.as_ref().is_none_or(|name| *name == it.name_any())
    };
    let (quarantined, others): (Vec<_>, Vec<_>) = (inventory.snapshot.failovers.values())
        .filter(is_meant)
        .partition(|it| it.phase() == Phase::Quarantined);
    match (&quarantined[..], others.first(), &wish.failover) {
        ([failover], ..) => {
            let name = failover.name_any();
            if let Some(unknown) = picket_fencer::snapshot::unsupported(failover) {
                bail!("Failover {name} was not released: {}", unknown.message);
            }
            ensure!(
                failover.spec.override_.is_none(),
                "Failover {name} is released already; see `kubectl picket explain {node}`"
            );
            Ok(failover)
        }
        ([], Some(other), _) => bail!(
            "Failover {} is {}, and only one that is Quarantined can be released; see `kubectl picket explain {node}`",
            other.name_any(),
            other.phase()
        ),
        ([], None, Some(name)) => bail!("{node} has no running Failover {name}"),
        ([], None, None) if inventory.outlook(node).is_none() => Err(inventory.unknown_node(node)),
        ([], None, None) => bail!("{node} is not fenced"),
        (several, ..) => bail!(
            "several machines named {node} are fenced; choose one with --failover: {}",
            names(several.iter().map(|it| it.name_any()))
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

fn preview(inventory: &Inventory, failover: &Failover, life: Option<String>) -> Page {
    let (node, mut page) = (&failover.spec.node_name, Page::default());
    page.heading(format!(
        "This lifts the fence of Failover {}, with no proof that {node} has stopped writing.",
        failover.name_any()
    ));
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
    if let Some(trouble) = inventory.fencer_trouble() {
        page.heading("The fence stands until a fencer works.");
        page.finding("  ", &trouble);
    }
    page
}

impl Answer for Released {
    fn write(&self, page: &mut Page) {
        page.line(format!("Failover {} released. To follow it:", self.failover));
        page.line(format!("  kubectl picket explain {}", self.node));
    }
}

#[cfg(test)]
mod tests {
    use picket_fencer::time::Moment;

    use super::*;

    fn failover(name: &str, phase: &str, blocker: &str) -> Failover {
        let status = json!({"phase": phase, "blockers": [{"reason": blocker, "message": ""}]});
        let object =
            json!({"metadata": {"name": name}, "spec": {"nodeName": "n"}, "status": status});
        serde_json::from_value(object).unwrap()
    }

    #[test]
    fn a_witness_or_an_answer_shows_life_unless_it_is_another_machines() {
        let witness = ["w".to_owned()];
        for (blocker, reached_by, is_alive) in [
            ("NodeAway", &[][..], false),
            ("KubeletNotReady", &[], false),
            ("NodeAway", &witness, true),
            ("OldClient", &[], true),
            ("MachineReplaced", &witness, false),
        ] {
            let life = sign_of_life(&failover("f", "Quarantined", blocker), reached_by);
            assert_eq!(life.is_some(), is_alive, "{blocker}, {reached_by:?}");
        }
    }

    #[test]
    fn only_one_quarantined_failover_is_ever_chosen() {
        let chosen = |phases: &[&str], name: Option<&str>| {
            let mut inventory = Inventory::default();
            for (index, phase) in phases.iter().enumerate() {
                let failover = failover(&format!("f{index}"), phase, "NodeAway");
                inventory.snapshot.failovers.put(failover, Moment::default());
            }
            let (node, failover) = ("n".to_owned(), name.map(str::to_owned));
            let wish = Release { node, failover, yes: true, even_if_alive: false };
            choose(&inventory, &wish).map_or_else(|error| error.to_string(), |it| it.name_any())
        };
        assert_eq!(chosen(&["Completed", "Quarantined"], None), "f1");
        assert!(chosen(&["Fencing"], None).contains("only one that is Quarantined"));
        assert!(chosen(&["Quarantined"; 2], None).ends_with("--failover: f0, f1"));
        assert_eq!(chosen(&["Quarantined"; 2], Some("f1")), "f1");
        assert!(chosen(&["Quarantined"], Some("f7")).contains("no running Failover f7"));
    }
}
