//! `doctor` finds each fault on real objects.

use anyhow::{Result, ensure};
use picket_lab::plugin::Plugin;
use picket_lab::{Lab, Options, PICKET_NAMESPACE, Part, Storage, scenario, wait_until};
use serde_json::json;

use super::{READER, admit_reader, items, manifest_only};
use crate::expect::DEADLINE;

/// Waits until each check has that result, with those words in its message.
fn finds(plugin: &Plugin, lab: &Lab, flags: &str, expected: &[(&str, &str, &str)]) -> Result<()> {
    wait_until("the doctor's findings", DEADLINE, || {
        let checks = plugin.json(lab, &format!("doctor {flags}"))?["checks"].take();
        for (check, result, words) in expected {
            let mut own =
                items(&checks).filter(|it| it["check"] == *check && it["result"] == *result);
            let says = own.any(|it| it["message"].as_str().is_some_and(|it| it.contains(words)));
            ensure!(says, "{check} is not {result} with {words:?}: {checks:#}");
        }
        Ok(true)
    })
}

fn on_defaults(plugin: &Plugin, lab: &Lab) -> Result<()> {
    plugin.run(lab, "doctor")?.expect(0, &["0 problems"])?;
    finds(
        plugin,
        lab,
        "",
        &[
            ("fencer", "Ok", ""),
            ("fencer-standby", "Ok", "n1, n3"),
            ("csi-addons", "Ok", "n1"),
            ("drill", "Ok", "fenced and unfenced"),
            ("witnesses", "Ok", "3 nodes"),
            ("system-uuid", "Ok", ""),
            ("sidecar-standby", "Warning", "is on n1"),
            ("ceph-tolerations", "Warning", "csi-rbdplugin"),
            ("kubelet-status-period", "Warning", "up to 10s"),
            ("ceph-csi-version", "Unknown", "no controller pod"),
            ("force-detach", "Unknown", "managed control plane"),
            ("pod-cidr", "Unknown", "spec.podCIDRs"),
        ],
    )?;
    finds(
        plugin,
        lab,
        READER,
        &[("kubelet-status-period", "Unknown", "forbidden"), ("sidecar-standby", "Warning", "")],
    )?;
    finds(
        plugin,
        lab,
        "--as nobody",
        &[("fencer", "Unknown", "forbidden"), ("drill", "Unknown", "forbidden")],
    )?;
    finds(plugin, lab, "-n default", &[("fencer", "Problem", "NoFencer")])?;
    lab.place(Part::Provisioner(Storage::Rbd), &["n1", "n3"])?;
    finds(plugin, lab, "", &[("sidecar-standby", "Ok", "n1, n3")])
}

fn with_bad_settings(plugin: &Plugin, lab: &Lab) -> Result<()> {
    let ceph_csi =
        json!({"name": "csi-rbdplugin", "image": "cephcsi:v3.16.1", "args": ["--enable-fencing"]});
    lab.apply(&[
        manifest_only("rook-ceph", "provisioner", ceph_csi),
        manifest_only("rook-ceph", "rook-ceph-mon", json!({"name": "mon", "image": "ceph"})),
        manifest_only(
            "kube-system",
            "manager",
            json!({"name": "kube-controller-manager", "image": "manager"}),
        ),
        json!({
            "apiVersion": "csiaddons.openshift.io/v1alpha1",
            "kind": "NetworkFenceClass",
            "metadata": {"name": "rbd"},
            "spec": {"provisioner": Storage::Rbd.driver()},
        }),
    ])?;
    // It holds the storage addresses of n2 and n3.
    lab.patch(
        "node/n2",
        &json!({"spec": {"podCIDR": "10.77.1.12/31", "podCIDRs": ["10.77.1.12/31"]}}),
    )?;
    lab.kubectl(&["taint", "node", "n2", "node.kubernetes.io/out-of-service=:NoSchedule"])?;
    lab.spoil_fence_key()?;
    lab.patch("cephbackend/rook-ceph", &json!({"spec": {"drillEvery": "12h"}}))?;
    finds(
        plugin,
        lab,
        READER,
        &[
            ("ceph-csi-version", "Problem", "v3.16.1"),
            ("ceph-tolerations", "Warning", "rook-ceph-mon"),
            ("force-detach", "Warning", "with no fence"),
            ("exclusive", "Problem", "could lift that node's fence"),
            ("pod-cidr", "Warning", "n2 as 10.77.1.12"),
            ("pod-cidr", "Problem", "n3 as 10.77.1.13"),
            ("drill", "Problem", "could not fence"),
        ],
    )?;
    lab.kubectl(&["taint", "node", "n2", "node.kubernetes.io/out-of-service-"])?;
    plugin.run(lab, "status")?.expect(0, &["0 of 3 nodes protected", "no: FenceFailed"]).map(drop)
}

fn with_parts_missing(plugin: &Plugin, lab: &Lab) -> Result<()> {
    lab.patch("failoverpolicy/default", &json!({"spec": {"mode": "Observe"}}))?;
    lab.kubectl(&["-n", PICKET_NAMESPACE, "scale", "deployment/picket-fencer", "--replicas=1"])?;
    lab.kubectl(&["-n", PICKET_NAMESPACE, "delete", "daemonset/picket-agent"])?;
    lab.place(Part::Controller, &[])?;
    lab.stop_sidecars()?;
    finds(
        plugin,
        lab,
        READER,
        &[
            ("policies", "Warning", "Observe"),
            ("fencer-standby", "Warning", "the only working fencer"),
            ("witnesses", "Warning", "WitnessesDown"),
            ("csi-addons", "Problem", "no controller"),
            ("sidecar-standby", "Problem", "no ready pod"),
        ],
    )?;
    plugin.run(lab, "status")?.expect(0, &["noticed late", "are not checked n1, n2, n3"])?;
    let role = lab.get("clusterrole/picket-fencer")?;
    let fewer = items(&role["rules"]).filter(|it| it["resources"] != json!(["persistentvolumes"]));
    lab.patch("clusterrole/picket-fencer", &json!({"rules": Vec::from_iter(fewer)}))?;
    finds(plugin, lab, READER, &[("fencer", "Problem", "PermissionMissing")])?;
    plugin.run(lab, "doctor")?.expect(3, &["Fix: apply the RBAC"]).map(drop)
}

#[test]
fn each_fault_is_found_and_each_blind_spot_admitted() -> Result<()> {
    let plugin = &Plugin::build()?;
    scenario(Options::default(), |lab| {
        admit_reader(lab)?;
        on_defaults(plugin, lab)?;
        with_bad_settings(plugin, lab)?;
        with_parts_missing(plugin, lab)
    })
}
