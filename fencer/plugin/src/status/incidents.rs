//! What is down now, what Picket does about it or why it does not, and the command to run.

use picket_api::failover::{Finding, Phase};
use picket_fencer::plan::count;
use picket_fencer::plan::what_if::Outlook;
use serde::Serialize;

use crate::inventory::Inventory;

/// What a `Failover` that is created by hand gets past.
const ONLY_HOLD_AUTOMATIC_ONES: [&str; 9] = [
    "NoPolicy",
    "OptedOut",
    "TriggersOff",
    "Unnoticed",
    "Paused",
    "InvalidPause",
    "TooManyFenced",
    "Minority",
    "Storm",
];

#[derive(Debug, Serialize)]
pub struct Incident {
    pub node: String,
    pub what: String,
    pub picket: String,
    pub run: String,
}

impl Incident {
    /// `None` for a node that is up and reaches Ceph.
    pub fn of(inventory: &Inventory, outlook: &Outlook) -> Option<Self> {
        let (node, snapshot) = (&outlook.node, &inventory.snapshot);
        let failover = outlook.failover.as_ref().and_then(|name| snapshot.failovers.get(name));
        let state = match &outlook.cut_off_from {
            _ if outlook.is_down && !outlook.reached_by.is_empty() => {
                "answers, but its kubelet does not".to_owned()
            }
            _ if outlook.is_down || outlook.is_silent() => "is DOWN".to_owned(),
            Some(backend) => format!("is up, but reaches no monitor of {backend}"),
            None => failover.map(|_| "is up, but not in service".to_owned())?,
        };
        let explain = format!("kubectl picket explain {node}");
        let (picket, run) = match (inventory.fencer_trouble(), failover) {
            (Some(_), _) => (
                "Picket does nothing, as no fencer is working.".to_owned(),
                "kubectl picket doctor".to_owned(),
            ),
            (None, Some(failover)) => (progress(failover.phase()).to_owned(), explain),
            (None, None) if outlook.protection.is_empty() => {
                ("Picket leaves it alone, as it has nothing to move.".to_owned(), explain)
            }
            (None, None) => with_no_failover(inventory, outlook).unwrap_or_else(|| {
                ("Picket is about to fence it, if this lasts.".to_owned(), explain)
            }),
        };
        let pods = Some(outlook.protection.len()).filter(|pods| *pods > 0);
        let pods =
            pods.map(|pods| format!(", with {} on Ceph", count(pods, "pod"))).unwrap_or_default();
        Some(Self { node: node.clone(), what: format!("{node} {state}{pods}."), picket, run })
    }
}

fn progress(phase: Phase) -> &'static str {
    match phase {
        Phase::Pending => "Picket has not fenced it yet.",
        Phase::Fencing => "Picket is fencing it.",
        Phase::Evacuating => "Picket has fenced it, and is moving its pods.",
        Phase::Quarantined => "Picket has fenced it, and waits for it to come back clean.",
        Phase::Unfencing | Phase::Completed | Phase::Aborted | Phase::Observed => {
            "Picket is lifting its fence."
        }
    }
}

/// Why Picket will not act, and the command that would change that. `None` if it will.
fn with_no_failover(inventory: &Inventory, outlook: &Outlook) -> Option<(String, String)> {
    let (node, name) = (&outlook.node, outlook.policy.as_deref().unwrap_or_default());
    let spec = inventory.snapshot.policies.get(name).map(|policy| &policy.spec);
    let trigger = if !outlook.is_down && !outlook.is_silent() {
        spec.filter(|it| it.storage_loss().is_none()).map(|_| "storageLoss")
    } else {
        spec.filter(|it| !outlook.reached_by.is_empty() && it.kubelet_silence().is_none())
            .map(|_| "kubeletSilence")
    };
    let is_off = trigger.map(|trigger| Finding {
        reason: "TriggersOff".to_owned(),
        message: format!("FailoverPolicy {name} has the trigger {trigger} off"),
    });
    let is_hopeless = outlook.protection.iter().all(|pod| !pod.comes_back);
    let of_pods =
        outlook.protection.first().filter(|_| is_hopeless).and_then(|pod| pod.why.clone());
    let Finding { reason, message } = of_pods.or(is_off)?;
    let run = match reason.as_str() {
        "Observe" => format!(
            r#"kubectl patch failoverpolicy {name} --type merge -p '{{"spec":{{"mode":"Enforce"}}}}'"#
        ),
        _ if ONLY_HOLD_AUTOMATIC_ONES.contains(&&*reason) && outlook.movable().next().is_some() => {
            format!("kubectl picket fence {node}")
        }
        _ => format!("kubectl picket explain {node}"),
    };
    Some((format!("Picket will NOT act ({reason}): {message}."), run))
}

#[cfg(test)]
mod tests {
    use picket_fencer::plan::what_if::PodProtection;
    use picket_fencer::time::Moment;
    use serde_json::json;

    use super::*;
    use crate::daemons::tests::daemon;

    fn said(mut outlook: Outlook, why: Option<&str>) -> String {
        let mut inventory =
            Inventory { fencers: vec![daemon("any", "a", "n1")], ..Default::default() };
        let policy = json!({"metadata": {"name": "p"}, "spec": {"mode": "Enforce"}});
        inventory.snapshot.policies.put(serde_json::from_value(policy).unwrap(), Moment::default());
        let why = why.map(|it| Finding { reason: it.into(), message: "why".into() });
        let pod = PodProtection {
            namespace: "a".into(),
            name: "db".into(),
            comes_back: why.is_none(),
            why,
        };
        (outlook.node, outlook.policy, outlook.protection) =
            ("n2".into(), Some("p".into()), vec![pod]);
        outlook.pods.push(Default::default());
        Incident::of(&inventory, &outlook)
            .map(|it| format!("{} {} {}", it.what, it.picket, it.run))
            .unwrap_or_default()
    }

    #[test]
    fn each_says_what_is_down_why_picket_does_not_act_and_what_to_run() {
        let down = || Outlook { is_down: true, ..Default::default() };
        let cut_off = || Outlook { cut_off_from: Some("ceph".into()), ..Default::default() };
        for (outlook, why, words) in [
            (down(), None, ["is DOWN, with 1 pod", "about to fence", "explain n2"]),
            (down(), Some("Observe"), ["is DOWN", "NOT act (Observe)", "patch failoverpolicy p "]),
            (down(), Some("Paused"), ["is DOWN", "NOT act (Paused)", "picket fence n2"]),
            (down(), Some("NoController"), ["is DOWN", "NOT act (NoController)", "explain n2"]),
            (cut_off(), None, ["no monitor of ceph", "storageLoss off", "picket fence n2"]),
        ] {
            let text = said(outlook, why);
            assert!(words.iter().all(|it| text.contains(it)), "{text}");
        }
        assert_eq!(said(Outlook::default(), Some("Observe")), "");
    }
}
