//! Every verb, across a real failover.

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use picket_api::failover::{Phase, Trigger};
use picket_lab::plugin::Plugin;
use picket_lab::{Lab, Storage, Volume, scenario, wait_until};
use serde_json::{Value, json};

use super::{READER, admit_reader, items, manifest_only};
use crate::expect::{self, DEADLINE};

const CANARY: &str = "canary-7f3a";

/// A pod with a Ceph volume and no controller.
fn start_bare_pod(lab: &Lab, node: &str) -> Result<()> {
    let mut spec = lab.prepare_writer("scratch", Volume::of(Storage::Rbd))?.idle_pod_spec();
    spec["nodeName"] = json!(node);
    lab.apply(&[
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "scratch"}, "spec": spec}),
    ])?;
    wait_until("the bare pod to run", DEADLINE, || {
        Ok(lab.get("pod/scratch")?["status"]["phase"] == "Running")
    })
}

fn forecast(plugin: &Plugin, lab: &Lab, node: &str) -> Result<Value> {
    Ok(plugin.json(lab, &format!("what-if {node} {READER}"))?["nodes"][0].take())
}

fn observe_and_a_pause_are_no_protection(plugin: &Plugin, lab: &Lab) -> Result<()> {
    let policy = |spec| lab.patch("failoverpolicy/default", &json!({ "spec": spec }));
    policy(json!({"mode": "Observe"}))?;
    plugin.run(lab, "status")?.expect(0, &["0 of 3 nodes protected", "n1, n2, n3 Observe:"])?;
    plugin.run(lab, "what-if n2")?.expect(0, &["would only be recorded"])?;
    policy(json!({"mode": "Enforce", "pausedUntil": "2100-01-01T00:00:00Z"}))?;
    plugin.run(lab, "status")?.expect(0, &["no: Paused"])?;
    plugin.run(lab, "what-if n2")?.expect(0, &["would be held", "Paused:"])?;
    policy(json!({"pausedUntil": null}))
}

fn a_loss_goes_as_foreseen(plugin: &Plugin, lab: &Lab) -> Result<()> {
    plugin
        .run(lab, &format!("what-if n2 {READER}"))?
        .expect(0, &["would be fenced", "leave default/scratch"])?;
    plugin.run(lab, "what-if n1")?.expect(0, &["left alone", "NothingMovable"])?;
    let foreseen = forecast(plugin, lab, "n2")?;
    plugin.run(lab, &format!("fence n2 --yes {READER}"))?.expect(1, &["forbidden"])?;
    assert!(lab.failovers()?.is_empty());

    // So that the writers go to n3, which is the next to be fenced.
    lab.kubectl(&["cordon", "n1"])?;
    lab.power_off("n2")?;
    let real = json!(lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?);
    assert_eq!(foreseen["outcome"], "Fenced");
    assert_eq!(foreseen["trigger"], real["spec"]["trigger"]);
    assert_eq!(foreseen["fences"][0]["cidrs"], json!(lab.blocklist()?.ranges));
    assert_eq!(items(&foreseen["pods"]).count(), 3);
    let moved = foreseen["pods"].to_string().replace("Movable", "Moved");
    assert_eq!(moved, real["status"]["pods"].to_string());
    Ok(())
}

fn the_failover_is_shown(plugin: &Plugin, lab: &Lab) -> Result<()> {
    let shown = ["1 failover running", "n2 is Quarantined", "n1, n3 TooManyFenced:", "n2 Silent"];
    plugin.run(lab, &format!("status {READER}"))?.expect(0, &shown)?;
    let told = ["NodeLost", "FenceConfirmed", "moved default/rbd-0", "kubectl picket release n2"];
    plugin.run(lab, &format!("explain n2 {READER}"))?.expect(0, &told)?;
    let timeline = json!(lab.latest_failover("n2")?)["status"]["timeline"].take();
    assert_eq!(plugin.json(lab, "explain n2")?["failovers"][0]["timeline"], timeline);
    plugin.run(lab, "what-if n3")?.expect(0, &["would be held", "TooManyFenced"])?;
    plugin.run(lab, "fence n2 --yes")?.expect(1, &["Quarantined already"]).map(drop)
}

fn the_report_has_no_secret(plugin: &Plugin, lab: &Lab) -> Result<()> {
    let env = json!([{"name": "KEY", "value": CANARY}]);
    let container = json!({"name": "c", "image": "none", "args": [CANARY], "env": env});
    let csi = json!({"driver": Storage::Rbd.driver(), "volumeHandle": "planted", "volumeAttributes": {"key": CANARY}});
    lab.apply(&[
        manifest_only("rook-ceph", "planted-pod", container),
        json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "planted-volume"},
            "spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Mi"}, "csi": csi},
        }),
        json!({
            "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "planted-class"},
            "provisioner": "other.example", "parameters": {"password": CANARY},
        }),
    ])?;
    let mark = format!("example.com/secret={CANARY}");
    for verb in ["annotate", "label"] {
        lab.kubectl(&[verb, "nodes,picket,networkfences,pv,storageclasses", "--all", &mark])?;
        lab.kubectl(&[verb, "pods", "--all", "--all-namespaces", &mark])?;
    }
    let report = plugin.json(lab, "report")?;
    assert_eq!(report["unread"], json!({}));
    let report = report.to_string();
    for expected in
        ["planted-pod", "planted-volume", "planted-class", "FenceConfirmed", "10.77.1.12/32"]
    {
        assert!(report.contains(expected), "no {expected} in {report}");
    }
    let mut secrets = vec![CANARY.to_owned()];
    for secret in lab.list_as::<Secret>("-n rook-ceph secrets")? {
        let ByteString(key) =
            secret.data.and_then(|mut it| it.remove("userKey")).context("no key")?;
        secrets.push(String::from_utf8(key)?.trim().to_owned());
    }
    assert!(secrets.len() > 1);
    for secret in secrets {
        assert!(!report.contains(&secret), "{secret} is in {report}");
    }
    Ok(())
}

fn a_dead_node_is_released_only_as_confirmed(plugin: &Plugin, lab: &Lab) -> Result<()> {
    let release = |answer: &dyn Fn() -> Result<&'static str>| {
        plugin.converse(lab, "release n2", "type its name, n2: ", answer)
    };
    plugin.run(lab, "release n1")?.expect(1, &["n1 is not fenced"])?;
    plugin.run(lab, "release n2")?.expect(1, &["CORRUPTS DATA", "no answer"])?;
    release(&|| Ok("y"))?.expect(1, &["not confirmed"])?;
    let meddle = || lab.kubectl(&["annotate", "failovers", "--all", "a=b"]).map(|_| "n2");
    release(&meddle)?.expect(1, &["has changed since it was shown"])?;
    assert_eq!(lab.latest_failover("n2")?.spec.override_, None);
    expect::only_fenced(lab, "n2")?;
    release(&|| Ok("n2"))?.expect(0, &["released"])?;
    expect::released(lab, "n2")?;
    plugin.run(lab, "explain n2")?.expect(0, &["no running failover", "Overridden"]).map(drop)
}

fn a_sick_volume_is_named(plugin: &Plugin, lab: &Lab) -> Result<()> {
    let sessions = lab.ceph(&["tell", "mds.0", "client", "ls", "--format=json"])?;
    for session in items(&serde_json::from_str(&sessions)?) {
        lab.ceph(&["tell", "mds.0", "client", "evict", &format!("id={}", session["id"])])?;
    }
    wait_until("a sick volume with its pod's name", DEADLINE, || {
        let sick = plugin.json(lab, "status")?["sickVolumes"].take();
        ensure!(sick[0]["volume"]["pods"][0]["name"] == "cephfs-0", "they are {sick}");
        Ok(true)
    })?;
    plugin.run(lab, "status")?.expect(0, &["1 volume sick", "cephfs on n3"]).map(drop)
}

fn a_live_node_is_fenced_by_hand(plugin: &Plugin, lab: &Lab) -> Result<()> {
    lab.kubectl(&["uncordon", "n1"])?;
    // It is off, and may still be Ready.
    lab.kubectl(&["cordon", "n2"])?;
    plugin.run(lab, "fence n3")?.expect(1, &["move default/rbd-0", "n3 is alive", "no answer"])?;
    plugin.converse(lab, "fence n3", "[y/N] ", || Ok(""))?.expect(1, &["not confirmed"])?;
    assert_eq!(lab.failovers()?.len(), 1);
    let created = plugin.converse(lab, "fence n3 -o json", "[y/N] ", || Ok("y"))?.expect(0, &[])?;
    let failover = lab.wait_for_failover("n3", Phase::Quarantined, "OldClient", DEADLINE)?;
    assert_eq!(failover.spec.trigger, Trigger::Manual);
    assert_eq!(
        serde_json::from_str::<Value>(&created.stdout)?["failover"],
        json!(failover.metadata.name)
    );
    assert_eq!(json!(lab.blocklist()?.ranges), json!(["10.77.1.13/32"]));
    plugin.run(lab, "explain n3")?.expect(0, &["OldClient"])?;
    plugin.run(lab, "release n3 --yes")?.expect(1, &["n3 is not off"])?;
    assert_eq!(lab.latest_failover("n3")?.spec.override_, None);
    Ok(())
}

#[test]
fn every_verb_works_across_a_real_failover() -> Result<()> {
    let plugin = &Plugin::build()?;
    scenario(expect::tuned(), |lab| {
        admit_reader(lab)?;
        let writers = lab.start_writers("n2")?;
        start_bare_pod(lab, "n2")?;
        let quiet = ["2 of 3 nodes protected", "default/scratch on n2 NoController"];
        plugin.run(lab, &format!("status {READER}"))?.expect(0, &quiet)?;
        plugin
            .run(lab, "doctor")?
            .expect(3, &["1 problem,", "default/scratch", "at most 2s on 3 nodes"])?;
        observe_and_a_pause_are_no_protection(plugin, lab)?;
        a_loss_goes_as_foreseen(plugin, lab)?;
        expect::moved_off("n2", &writers, 1)?;
        the_failover_is_shown(plugin, lab)?;
        the_report_has_no_secret(plugin, lab)?;
        a_dead_node_is_released_only_as_confirmed(plugin, lab)?;
        a_sick_volume_is_named(plugin, lab)?;
        a_live_node_is_fenced_by_hand(plugin, lab)?;
        expect::moved_off("n3", &writers, 2)
    })
}
