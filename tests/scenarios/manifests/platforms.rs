//! The examples for platforms that do not run in the lab.

use anyhow::Result;
use picket_lab::installation::{argo_cd_health, documents_in, shipped};
use serde_json::{Value, json};

use super::{items, named, objects, pods};

/// Stands in for OpenShift's admission, and also fails if an SCC allows more than its pod uses.
#[test]
fn each_scc_allows_just_what_its_pod_asks_for() -> Result<()> {
    let constraints = documents_in(&shipped("deploy/examples/openshift/scc.yaml"))?;
    let objects = objects("")?;
    for pod in pods(&objects)?.map(|pod| &pod["spec"]) {
        let account = pod["serviceAccountName"].as_str().unwrap();
        let scc = named(&constraints, "SecurityContextConstraints", account)?;
        let (own, container) = (&pod["securityContext"], &pod["containers"][0]["securityContext"]);
        let has_host_path = items(&pod["volumes"]).any(|it| it["hostPath"].is_object());
        for (field, asked) in [
            ("allowHostNetwork", &pod["hostNetwork"]),
            ("allowHostPorts", &pod["hostNetwork"]),
            ("allowHostPID", &pod["hostPID"]),
            ("allowHostIPC", &pod["hostIPC"]),
            ("allowHostDirVolumePlugin", &json!(has_host_path)),
            ("allowPrivilegedContainer", &container["privileged"]),
            ("allowPrivilegeEscalation", &container["allowPrivilegeEscalation"]),
            ("readOnlyRootFilesystem", &container["readOnlyRootFilesystem"]),
        ] {
            assert_eq!(scc[field], *asked == true, "{field} of {account}");
        }
        for volume in items(&pod["volumes"]) {
            let mut allowed = items(&scc["volumes"]).filter_map(Value::as_str);
            assert!(allowed.any(|kind| volume[kind].is_object()), "{account} has {volume}");
        }
        assert_eq!(container["capabilities"], json!({"drop": scc["requiredDropCapabilities"]}));
        assert_eq!(scc["runAsUser"]["uid"], own["runAsUser"]);
        assert_eq!(scc["seLinuxContext"]["seLinuxOptions"], own["seLinuxOptions"]);
        assert_eq!(scc["users"], json!([format!("system:serviceaccount:picket-system:{account}")]));
    }
    Ok(())
}

#[test]
fn the_talos_firewall_opens_the_agents_port() -> Result<()> {
    let rule = documents_in(&shipped("deploy/examples/talos/firewall.yaml"))?;
    let objects = objects("")?;
    let port = &pods(&objects)?[0]["spec"]["containers"][0]["ports"][0]["containerPort"];
    assert!(items(&rule[0]["portSelector"]["ports"]).any(|it| it == port));
    Ok(())
}

#[test]
fn argo_cd_shows_what_the_fencer_found() -> Result<()> {
    let status = |generation: u8, ready: bool, drill: Option<&str>| {
        let mut conditions = vec![json!({"type": "Ready", "message": "of readiness"})];
        conditions.extend(drill.map(|reason| {
            let status = if reason == "Passed" { "True" } else { "False" };
            json!({"type": "Drilled", "status": status, "reason": reason, "message": "of the drill"})
        }));
        json!({"observedGeneration": generation, "ready": ready, "conditions": conditions})
    };
    let waiting = "waiting for Picket's fencer";
    for (kind, status, health, message) in [
        ("CephBackend", Value::Null, "Progressing", waiting),
        ("CephBackend", status(1, true, Some("Passed")), "Progressing", waiting),
        ("CephBackend", status(2, false, Some("NotReady")), "Degraded", "of readiness"),
        ("CephBackend", status(2, true, Some("Running")), "Progressing", "of the drill"),
        ("CephBackend", status(2, true, Some("CannotUnfence")), "Degraded", "of the drill"),
        ("CephBackend", status(2, true, Some("Off")), "Healthy", "of readiness"),
        ("CephBackend", status(2, true, Some("Passed")), "Healthy", "of readiness"),
        ("FailoverPolicy", status(2, false, None), "Degraded", "of readiness"),
        ("FailoverPolicy", status(2, true, None), "Healthy", "of readiness"),
    ] {
        let object = json!({"kind": kind, "metadata": {"generation": 2}, "status": status});
        assert_eq!(argo_cd_health(&object)?, (health.into(), message.into()), "{object}");
    }
    Ok(())
}
