//! The drill proves the fence path on a quiet day, and names what is wrong with it.

use anyhow::{Result, ensure};
use picket_lab::{Lab, Storage, scenario, wait_for, wait_until};
use serde_json::{Value, json};

use crate::expect::{self, DEADLINE};

const BACKEND: &str = "cephbackend/rook-ceph";
/// Has `profile rbd` and nothing more.
const WEAK_SECRET: &str = "rook-csi-rbd-node";

/// Waits for this verdict on the backend's present spec, and returns its message.
fn wait_for_condition(lab: &Lab, kind: &str, status: &str, reason: &str) -> Result<String> {
    let backend = wait_for(&format!("{kind} to be {status}, {reason}"), DEADLINE, || {
        let backend = lab.get(BACKEND)?;
        let found = condition(&backend, kind);
        ensure!(
            found["status"] == status
                && found["reason"] == reason
                && found["observedGeneration"] == backend["metadata"]["generation"],
            "it is {found}"
        );
        Ok(Some(backend))
    })?;
    assert_eq!(backend["status"]["ready"], true);
    Ok(condition(&backend, kind)["message"].as_str().unwrap_or_default().to_owned())
}

fn condition<'a>(backend: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = backend["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|it| it["type"] == kind).unwrap_or(&Value::Null)
}

fn passes(lab: &Lab) -> Result<()> {
    wait_for_condition(lab, "Drilled", "True", "Passed")?;
    wait_until("the drill's fence to go", DEADLINE, || Ok(lab.list("networkfences")?.is_empty()))?;
    expect::nothing_fenced(lab)
}

fn fails(lab: &Lab, reason: &str) -> Result<String> {
    wait_for_condition(lab, "Drilled", "False", reason)
}

fn change(lab: &Lab, spec: Value) -> Result<()> {
    lab.patch(BACKEND, &json!({ "spec": spec }))
}

fn fence_with(lab: &Lab, secret: &str) -> Result<()> {
    change(lab, json!({"fenceSecret": {"name": secret, "namespace": "rook-ceph"}}))
}

/// Ceph's own history shows it, as the entry is gone too soon to be caught.
fn one_documentation_address_was_fenced_since(lab: &Lab, epoch: u64) -> Result<()> {
    let fenced = Vec::from_iter(lab.fenced_since(epoch)?);
    let is_harmless = |range: &String| range.starts_with("192.0.2.") && range.ends_with("/32");
    assert!(matches!(&fenced[..], [range] if is_harmless(range)), "{fenced:?}");
    Ok(())
}

fn it_runs_on_creation_and_on_a_change(lab: &Lab) -> Result<()> {
    passes(lab)?;
    one_documentation_address_was_fenced_since(lab, 0)?;
    let epoch = lab.osd_epoch()?;
    change(lab, json!({"drillEvery": "12h"}))?;
    passes(lab)?;
    one_documentation_address_was_fenced_since(lab, epoch)
}

fn a_refused_key_is_named(lab: &Lab) -> Result<()> {
    lab.spoil_fence_key()?;
    change(lab, json!({"drillEvery": null}))?;
    fails(lab, "FenceFailed")?;
    assert!(lab.blocklist()?.ranges.is_empty());
    lab.restore_fence_key()?;
    passes(lab)
}

/// `correct` is one of the ways in which an operator would answer it.
fn a_weak_secret_is_named(lab: &Lab, correct: impl FnOnce() -> Result<()>) -> Result<()> {
    fence_with(lab, WEAK_SECRET)?;
    let message = fails(lab, "CannotUnfence")?;
    assert!(message.contains(WEAK_SECRET) && message.contains("osd blocklist"), "{message}");
    assert_eq!(lab.blocklist()?.ranges.len(), 1);
    correct()?;
    passes(lab)
}

fn grant_the_right_to_unfence(lab: &Lab) -> Result<()> {
    let monitor = "profile rbd, allow command 'osd blocklist'";
    let user = "client.csi-rbd-node";
    lab.ceph(&["auth", "caps", user, "mon", monitor, "osd", "profile rbd"]).map(drop)
}

/// A stand-in for a ceph-csi pod, with nothing of the original but the flag.
fn pod_that_enables_fencing(lab: &Lab) -> Result<Value> {
    let plugin = lab.get("-n rook-ceph daemonset/csi-rbdplugin")?;
    let container = json!({
        "name": "csi-rbdplugin",
        "image": plugin["spec"]["template"]["spec"]["containers"][0]["image"],
        "command": ["/usr/bin/dash", "-c", "exec /usr/bin/sleep infinity", "cephcsi"],
        "args": ["--enable-fencing=true"],
        "volumeMounts": [{"name": "usr", "mountPath": "/usr", "readOnly": true}],
    });
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "fencing-plugin", "namespace": "rook-ceph"},
        "spec": {
            "containers": [container],
            "volumes": [{"name": "usr", "hostPath": {"path": "/usr"}}],
        },
    }))
}

fn a_ceph_csi_that_could_unfence_is_named(lab: &Lab) -> Result<()> {
    lab.apply(&[json!({
        "apiVersion": "csiaddons.openshift.io/v1alpha1",
        "kind": "NetworkFenceClass",
        "metadata": {"name": "rbd-fencing"},
        "spec": {"provisioner": Storage::Rbd.driver()},
    })])?;
    wait_for_condition(lab, "Exclusive", "True", "CephCsiFencingOff")?;
    lab.apply(&[pod_that_enables_fencing(lab)?])?;
    wait_for_condition(lab, "Exclusive", "True", "NoNodeOutOfService")?;
    lab.kubectl(&["taint", "node", "n3", "node.kubernetes.io/out-of-service=:NoSchedule"])?;
    let message = wait_for_condition(lab, "Exclusive", "False", "CephCsiCouldUnfence")?;
    lab.kubectl(&["taint", "node", "n3", "node.kubernetes.io/out-of-service-"])?;
    assert!(message.contains("rbd-fencing") && message.contains("fencing-plugin"), "{message}");
    lab.kubectl(&["delete", "networkfenceclass", "rbd-fencing"])?;
    wait_for_condition(lab, "Exclusive", "True", "NoFenceClass").map(drop)
}

fn it_can_be_turned_off(lab: &Lab) -> Result<()> {
    let epoch = lab.osd_epoch()?;
    change(lab, json!({"drillEvery": "Never"}))?;
    fails(lab, "Off")?;
    assert!(lab.fenced_since(epoch)?.is_empty());
    expect::nothing_fenced(lab)
}

#[test]
fn the_drill_passes_or_names_the_fault_and_disturbs_no_writer() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        let writers = [lab.start_writer("rbd", Storage::Rbd, "n2")?];
        it_runs_on_creation_and_on_a_change(lab)?;
        a_refused_key_is_named(lab)?;
        a_weak_secret_is_named(lab, || fence_with(lab, "rook-csi-rbd-provisioner"))?;
        a_weak_secret_is_named(lab, || grant_the_right_to_unfence(lab))?;
        a_ceph_csi_that_could_unfence_is_named(lab)?;
        it_can_be_turned_off(lab)?;
        assert!(lab.failovers()?.is_empty());
        assert!(expect::untouched(lab, &writers)?);
        expect::clean_audits(&writers)
    })
}
