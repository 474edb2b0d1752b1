//! The API server refuses an invalid spec, and names the field.

use std::time::Duration;

use anyhow::Result;
use picket_api::{CephBackend, FailoverPolicy};
use picket_lab::{Lab, Run, api_scenario};
use serde_json::{Value, json};

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "picket.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn policy(mut spec: Value) -> Value {
    spec["mode"] = json!("Enforce");
    object("FailoverPolicy", "bad", spec)
}

fn backend(field: &str, value: Value) -> Value {
    let mut spec = json!({"namespace": "n", "clusterID": "c"});
    spec[field] = value;
    object("CephBackend", "bad", spec)
}

fn selector(operator: &str) -> Value {
    json!({"matchExpressions": [{"key": "app", "operator": operator}]})
}

/// [`Lab::apply`] sends a list, which kubectl would validate itself.
fn apply(lab: &Lab, manifest: &str) -> Result<Vec<u8>> {
    lab.admin_command("kubectl")?.args(["apply", "-f", "-"]).pipe(manifest.as_bytes())
}

/// Each with what the refusal has to say.
fn bad_objects() -> Vec<(Value, &'static str)> {
    let trigger = |field: &str, value| policy(json!({"triggers": {field: value}}));
    let limit = |field: &str, value| policy(json!({"limits": {field: value}}));
    let workloads = |field: &str, value| policy(json!({"workloads": {field: value}}));
    let failover = |name, spec| object("Failover", name, spec);
    let too_long = "n".repeat(254);
    vec![
        (object("FailoverPolicy", "bad", json!({"mode": "On"})), "spec.mode"),
        (object("FailoverPolicy", "bad", json!({})), "spec.mode"),
        (object("FailoverPolicy", &too_long, json!({"mode": "Observe"})), "metadata.name"),
        (backend("markLostDaemons", json!(true)), "markLostDaemons needs monitorSecret"),
        (trigger("silence", json!("1s")), "spec.triggers.silence"),
        (trigger("silence", json!("ten seconds")), "from 2s to 24h"),
        (trigger("unwitnessed", json!(30)), "spec.triggers.unwitnessed"),
        (trigger("kubeletSilence", json!("9s")), "spec.triggers.kubeletSilence"),
        (trigger("storageLoss", json!("Off")), "spec.triggers.storageLoss"),
        (trigger("nodeDeleted", json!("Never")), "spec.triggers.nodeDeleted"),
        (trigger("outOfService", json!("10s")), "spec.triggers.outOfService"),
        (trigger("silense", json!("10s")), "spec.triggers.silense"),
        (policy(json!({"rejoin": {"settleFor": "Never"}})), "spec.rejoin.settleFor"),
        (policy(json!({"rejoin": {"cleanup": "Kill"}})), "spec.rejoin.cleanup"),
        (limit("maxFenced", json!(0)), "spec.limits.maxFenced"),
        (limit("maxFenced", json!("101%")), "spec.limits.maxFenced"),
        (limit("maxFenced", json!("0")), "spec.limits.maxFenced"),
        (limit("stormWait", json!("-1s")), "spec.limits.stormWait"),
        (limit("stormWait", json!("Never")), "spec.limits.stormWait"),
        (workloads("ignoreDrivers", json!(["nfs, iscsi"])), "one CSI driver"),
        (workloads("ignoreDrivers", json!(["rook-ceph.rbd.csi.ceph.com"])), "cannot be ignored"),
        (policy(json!({"pausedUntil": "tomorrow"})), "spec.pausedUntil"),
        (policy(json!({"pausedUntil": "2100-01-01T00:00:00"})), "spec.pausedUntil"),
        (policy(json!({"nodeSelector": {"zone": "a"}})), "spec.nodeSelector.zone"),
        (
            policy(json!({"nodeSelector": selector("In")})),
            "spec.nodeSelector.matchExpressions[0].values",
        ),
        (workloads("excludeNamespaces", json!(["kube-*"])), "spec.workloads.excludeNamespaces[0]"),
        (workloads("excludePods", json!("app=db")), "spec.workloads.excludePods"),
        (
            workloads("excludePods", selector("Equals")),
            "spec.workloads.excludePods.matchExpressions[0].operator",
        ),
        (backend("namespace", json!("n".repeat(64))), "spec.namespace"),
        (
            backend("fenceSecret", json!({"namespace": "n", "name": too_long})),
            "spec.fenceSecret.name",
        ),
        (
            backend("monitorSecret", json!({"namespace": "n", "name": "key\n"})),
            "monitorSecret's name",
        ),
        (backend("nodeSelector", selector("in")), "spec.nodeSelector.matchExpressions[0].operator"),
        (backend("drillEvery", json!("59s")), "spec.drillEvery"),
        (backend("drillEvery", json!("45s")), "such as 12h or 7d"),
        (backend("drillEvery", json!("91d")), "from 1m to 90d"),
        (backend("configMap", json!("rook-ceph/config")), "spec.configMap"),
        (backend("drivers", json!(["ebs.csi.aws.com"])), "spec.drivers[0]"),
        (backend("network", json!({"cidr": "10.0.0.0/33"})), "spec.network.cidr"),
        (backend("network", json!({"vlanID": 4095})), "spec.network.vlanID"),
        (backend("monitors", json!([])), "spec.monitors"),
        (failover("bad", json!({"nodeName": too_long})), "spec.nodeName"),
        (failover("bad", json!({"nodeName": "n3", "trigger": "Silence"})), "needs nodeName alone"),
        (failover("bad", json!({"nodeName": "n3", "override": "Yes"})), "spec.override"),
        (failover("by-hand", json!({"nodeName": "n3"})), "spec.nodeName: Invalid value"),
    ]
}

/// What the API server takes, the fencer has to be able to read, or it would ignore the object.
fn accepted_values_can_be_read(lab: &Lab) -> Result<()> {
    for spec in [
        json!({"triggers": {"silence": "2000ms", "storageLoss": "23h59m60s"}}),
        json!({"limits": {"stormWait": "0s", "maxFenced": "100%"}}),
        json!({"priority": -1, "triggers": {"silence": "1.5m"}, "limits": {"stormWait": "0.5h", "maxFenced": "2"}}),
        json!({"pausedUntil": "2100-01-01T00:00:00.5+02:00"}),
        json!({"nodeSelector": selector("Exists"), "workloads": {"excludePods": {}}}),
    ] {
        lab.apply(&[policy(spec)])?;
        lab.get_as::<FailoverPolicy>("failoverpolicy/bad")?;
    }
    for weekly in ["168h", "7d", "1w"] {
        lab.apply(&[backend("drillEvery", json!(weekly))])?;
        let every = lab.get_as::<CephBackend>("cephbackend/bad")?.spec.drill_every();
        assert_eq!(every, Some(Duration::from_hours(168)), "{weekly}");
    }
    Ok(())
}

#[test]
fn an_invalid_spec_is_refused_by_its_field() -> Result<()> {
    api_scenario(|lab| {
        let crds = picket_api::crds::yaml().expect("the CRDs are plain data");
        apply(lab, &crds)?;
        lab.kubectl(&["wait", "--for=condition=Established", "crds", "--all"])?;
        lab.apply(&[object("Failover", "by-hand", json!({"nodeName": "n2"}))])?;
        for (bad, complaint) in bad_objects() {
            let refusal = apply(lab, &bad.to_string()).expect_err(&bad.to_string());
            let refusal = format!("{refusal:#}");
            let is_the_servers = refusal.contains("is invalid") || refusal.contains("from server");
            assert!(is_the_servers && refusal.contains(complaint), "{bad}: {refusal}");
        }
        accepted_values_can_be_read(lab)
    })
}
