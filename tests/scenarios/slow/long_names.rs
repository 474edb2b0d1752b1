//! A node, a backend and a policy whose names are as long as Kubernetes allows.

use anyhow::{Result, ensure};
use picket_api::failover::{FENCED_TAINT, Phase, Trigger};
use picket_lab::{Lab, PICKET_NAMESPACE, condition_is_true, scenario, wait_for, wait_until};
use serde_json::json;

use crate::expect::{self, DEADLINE};

/// 253 characters, and a valid host name too.
fn longest(start: &str) -> String {
    let mut name = format!("{start:x<63}.").repeat(4);
    name.truncate(253);
    name
}

fn wait_for_conditions(lab: &Lab, what: &str, conditions: &[&str]) -> Result<()> {
    wait_until(&format!("{what} to be {conditions:?}"), DEADLINE, || {
        let object = lab.get(what)?;
        ensure!(conditions.iter().all(|it| condition_is_true(&object, it)), "{}", object["status"]);
        Ok(true)
    })
}

/// Returns the new object as `kubectl` names it.
fn rename(lab: &Lab, kind: &str, old: &str) -> Result<String> {
    let mut object = lab.get(&format!("{kind}/{old}"))?;
    lab.kubectl(&["delete", kind, old])?;
    (object["metadata"], object["status"]) = (json!({"name": longest(old)}), json!({}));
    lab.apply(&[object])?;
    Ok(format!("{kind}/{}", longest(old)))
}

#[test]
fn a_node_with_the_longest_name_fails_over_and_rejoins() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        expect::settle_quickly(lab)?;
        lab.install_node_feature_crd()?;
        let name = longest("n2");
        lab.rename_node("n2", &name)?;
        // For a minute, it would keep the address for the deleted Node.
        lab.kubectl(&["delete", "nodehealth", "n2", "--ignore-not-found"])?;
        wait_for_conditions(lab, &rename(lab, "cephbackend", "rook-ceph")?, &["Ready", "Drilled"])?;
        wait_for_conditions(lab, &rename(lab, "failoverpolicy", "default")?, &["Ready"])?;
        wait_for_conditions(lab, &format!("nodehealth/{name}"), &["Fenceable", "Witnessed"])?;
        wait_for_conditions(lab, &format!("node/{name}"), &["PicketStoragePathHealthy"])?;
        wait_for("a NodeFeature for a short name", DEADLINE, || {
            lab.find(&format!("-n {PICKET_NAMESPACE} nodefeature/picket-n1"))
        })?;
        let agent = lab.picket_pod("agent", &name)?;
        wait_until("the agent to say why it writes none", DEADLINE, || {
            Ok(lab
                .kubectl(&["-n", PICKET_NAMESPACE, "logs", &agent])?
                .contains("writing no NodeFeature"))
        })?;

        let writers = lab.start_writers("n2")?;
        lab.power_off("n2")?;
        expect::moved_off(&name, &writers, 1)?;
        expect::only_fenced(lab, "n2")?;
        let failover = lab.wait_for_failover(&name, Phase::Quarantined, "NodeAway", DEADLINE)?;
        assert_eq!(failover.spec.trigger, Trigger::Silence);
        assert!(lab.has_taint(&name, FENCED_TAINT)?);
        assert_eq!(lab.list(&format!("failovers --field-selector spec.nodeName={name}"))?.len(), 1);
        let fencer = lab.fencer_leader()?.pod;
        let metrics = lab.pod_get(PICKET_NAMESPACE, &fencer, 9742, "/metrics")?;
        assert!(
            metrics.contains(&format!("picket_failover_waiting{{node=\"{name}\"")),
            "{metrics}"
        );

        lab.power_on("n2")?;
        lab.wait_for_failover(&name, Phase::Completed, "Rejoined", DEADLINE)?;
        assert!(lab.blocklist()?.ranges.is_empty() && !lab.has_taint(&name, FENCED_TAINT)?);
        wait_until("the Node's events", DEADLINE, || {
            let events =
                lab.list(&format!("events -A --field-selector involvedObject.name={name}"))?;
            Ok(["FenceRequested", "Rejoined"]
                .iter()
                .all(|it| events.iter().any(|event| event["reason"] == *it)))
        })?;
        let log = lab.kubectl(&["-n", PICKET_NAMESPACE, "logs", &fencer])?;
        assert!(!log.contains("is invalid"), "{log}");
        expect::clean_audits(&writers)
    })
}
