//! What an operator can do, and what the API server refuses.

use anyhow::Result;
use picket_api::failover::{Phase, Trigger};
use picket_lab::{Lab, scenario};
use serde_json::{Value, json};

use crate::expect::{self, DEADLINE};

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "picket.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn bad_specs_are_refused_by_field(lab: &Lab) {
    let policy = |mut spec: Value| {
        spec["mode"] = json!("Enforce");
        object("FailoverPolicy", "bad", spec)
    };
    let trigger = |field: &str, value| policy(json!({"triggers": {field: value}}));
    let limit = |field: &str, value| policy(json!({"limits": {field: value}}));
    let workloads = |field: &str, value| policy(json!({"workloads": {field: value}}));
    let backend = |field: &str, value| {
        object("CephBackend", "bad", json!({"namespace": "n", "clusterID": "c", field: value}))
    };
    for (bad, complaint) in [
        (object("FailoverPolicy", "bad", json!({"mode": "On"})), "spec.mode"),
        (policy(json!({"triggers": {"silence": "1s"}})), "spec.triggers.silence"),
        (policy(json!({"triggers": {"silence": "ten seconds"}})), "from 2s to 24h"),
        (policy(json!({"triggers": {"unwitnessed": 30}})), "spec.triggers.unwitnessed"),
        (policy(json!({"rejoin": {"settleFor": "Never"}})), "spec.rejoin.settleFor"),
        (policy(json!({"rejoin": {"cleanup": "Kill"}})), "spec.rejoin.cleanup"),
        (trigger("kubeletSilence", json!("9s")), "spec.triggers.kubeletSilence"),
        (trigger("storageLoss", json!("Off")), "spec.triggers.storageLoss"),
        (trigger("nodeDeleted", json!("Never")), "spec.triggers.nodeDeleted"),
        (trigger("outOfService", json!("10s")), "spec.triggers.outOfService"),
        (limit("maxFenced", json!(0)), "spec.limits.maxFenced"),
        (limit("maxFenced", json!("101%")), "spec.limits.maxFenced"),
        (limit("maxFenced", json!("3")), "spec.limits.maxFenced"),
        (limit("stormWait", json!("-1s")), "spec.limits.stormWait"),
        (limit("stormWait", json!("Never")), "spec.limits.stormWait"),
        (policy(json!({"pausedUntil": "tomorrow"})), "spec.pausedUntil"),
        (policy(json!({"pausedUntil": "2100-01-01T00:00:00"})), "spec.pausedUntil"),
        (workloads("excludeNamespaces", json!(["kube-*"])), "spec.workloads.excludeNamespaces[0]"),
        (workloads("excludePods", json!("app=db")), "spec.workloads.excludePods"),
        (backend("drillEvery", json!("59s")), "spec.drillEvery"),
        (backend("drivers", json!(["ebs.csi.aws.com"])), "spec.drivers[0]"),
        (backend("network", json!({"cidr": "10.0.0.0/33"})), "spec.network.cidr"),
        (backend("network", json!({"vlanID": 4095})), "spec.network.vlanID"),
        (backend("monitors", json!([])), "spec.monitors"),
        (
            object("Failover", "bad", json!({"nodeName": "n3", "trigger": "Silence"})),
            "needs nodeName alone",
        ),
        (object("Failover", "bad", json!({"nodeName": "n3", "override": "Yes"})), "spec.override"),
        (object("Failover", "by-hand", json!({"nodeName": "n3"})), "nodeName cannot change"),
    ] {
        let error = format!("{:#}", lab.apply(std::slice::from_ref(&bad)).unwrap_err());
        assert!(error.contains(complaint), "{bad}: {error}");
    }
}

#[test]
fn a_healthy_node_is_fenced_by_hand_and_a_dead_one_released_by_hand() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        expect::settle_quickly(lab)?;
        let writers = lab.start_writers("n2")?;
        // So that both go to n3, which is the next to fail.
        lab.kubectl(&["cordon", "n1"])?;
        lab.apply(&[
            object("Failover", "by-hand", json!({"nodeName": "n2"})),
            object("Failover", "typo", json!({"nodeName": "n22"})),
        ])?;
        expect::moved_off("n2", &writers, 1)?;
        lab.wait_for_failover("n22", Phase::Aborted, "NodeNotFound", DEADLINE)?;
        bad_specs_are_refused_by_field(lab);
        lab.unmount_cephfs("n2")?;
        expect::rejoined(lab, "n2")?;

        lab.power_off("n3")?;
        expect::moved_off("n3", &writers, 2)?;
        let failover = lab.wait_for_failover("n3", Phase::Quarantined, "NodeAway", DEADLINE)?;
        lab.kubectl(&["delete", "failover", &failover.metadata.name.unwrap()])?;
        let adopted = lab.wait_for_failover("n3", Phase::Quarantined, "NodeAway", DEADLINE)?;
        assert_eq!(adopted.spec.trigger, Trigger::Adopted);
        expect::only_fenced(lab, "n3")?;

        lab.patch(
            &format!("failover/{}", adopted.metadata.name.unwrap()),
            &json!({"spec": {"override": "NodeIsOff"}}),
        )?;
        expect::rejoined(lab, "n3")?;
        expect::clean_audits(&writers)
    })
}
