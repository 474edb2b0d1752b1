//! Pods that cannot safely move stay, with their volumes, and each has its reason.

use anyhow::Result;
use picket_api::failover_policy::EXCLUDE;
use picket_lab::{Lab, MONITOR_ADDRESS, Storage, Volume, holds_for, scenario, wait_until};
use serde_json::json;

use crate::expect::{self, DEADLINE, LONG_ENOUGH};
use crate::slow::shapes::manifests::{custom_object, pod, with_claim, workload};
use crate::slow::shapes::{holds_only, is_evacuated, run_on};

/// Those that have a running pod on n2.
const STAYING: [(&str, &str); 10] = [
    ("mixed", "OtherDriver"),
    ("bare", "NoController"),
    ("sharer", "SharedVolume"),
    ("daemon", "DaemonSet"),
    ("annotated", "OptedOut"),
    ("selected", "OptedOut"),
    ("multus", "OtherNetworkNamespace"),
    ("hotplug", "OtherDriver"),
    ("launcher", "TiedToPod"),
    ("pinned", "ComesBack"),
];

fn start_idle_pods(lab: &Lab) -> Result<()> {
    lab.add_cluster_ids(&[json!({
        "clusterID": "multus",
        "monitors": [format!("{MONITOR_ADDRESS}:6789")],
        "cephFS": {"netNamespaceFilePath": "/var/lib/kubelet/plugins/holder.net.ns"},
    })])?;
    let idle = |name, volume| lab.prepare_writer(name, volume).map(|it| it.idle_pod_spec());
    let files = idle("files", Volume::of(Storage::CephFs))?;
    let single = idle("single", Volume::of(Storage::Rbd))?;
    let multus = idle("multus", Volume::of(Storage::CephFs).on_cluster("multus"))?;

    let selector = json!({"matchLabels": {"app": "selected"}});
    lab.patch(
        "failoverpolicy/default",
        &json!({"spec": {"workloads": {"excludePods": selector}}}),
    )?;
    let mut annotated = workload("Deployment", "annotated", files.clone());
    annotated["spec"]["template"]["metadata"]["annotations"] = json!({EXCLUDE: "true"});
    let (mut daemon, mut pinned) = (files.clone(), files.clone());
    daemon["nodeSelector"] = json!({"kubernetes.io/hostname": "n2"});
    pinned["nodeName"] = json!("n2");
    let machine = custom_object(lab, "VirtualMachineInstance", "machine")?;
    lab.apply(&[
        pod("bare", "n2", None, single.clone()),
        workload("Deployment", "sharer", single),
        workload("DaemonSet", "daemon", daemon),
        annotated,
        workload("Deployment", "selected", files.clone()),
        workload("Deployment", "multus", multus),
        workload("Deployment", "unbound", with_claim(pinned.clone(), "missing")),
        workload("Deployment", "pinned", pinned),
        pod("launcher", "n2", Some(&machine), files.clone()),
    ])?;
    let launcher = lab.get("pod/launcher")?;
    lab.apply(&[pod("hotplug", "n2", Some(&launcher), with_claim(files, "plugged"))])
}

#[test]
fn each_pod_that_stays_has_its_reason_and_keeps_all_its_volumes() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        lab.claim_from_other_driver("other")?;
        lab.claim_from_other_driver("plugged")?;
        let mixed = [lab.prepare_writer("mixed", Volume::of(Storage::Rbd))?];
        lab.apply(&[workload("StatefulSet", "mixed", with_claim(mixed[0].pod_spec(), "other"))])?;
        start_idle_pods(lab)?;
        let free = [lab.start_writer("free", Storage::Rbd, "n2")?];
        run_on(lab, "n2", &STAYING.map(|(app, _)| app))?;
        mixed[0].wait_for_owner(0, DEADLINE)?;

        lab.power_off("n2")?;
        // It takes the removal of a pod to learn that its controller sends the next one back.
        let left = [&STAYING[..], &[("unbound", "UnknownVolume")]].concat();
        is_evacuated(lab, &["free", "pinned"], &left)?;
        expect::moved_off("n2", &free, 1)?;
        let kept = || holds_only(lab, "n2", &["mixed", "other", "single", "plugged"]);
        wait_until("only the free volume to be released", DEADLINE, kept)?;
        holds_for("the others are not", LONG_ENOUGH, || {
            Ok(kept()? && expect::untouched(lab, &mixed)?)
        })?;
        let pods = lab.list("pods --field-selector spec.nodeName=n2")?;
        assert_eq!(pods.len(), left.len());
        assert!(pods.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()));
        expect::clean_audits(&mixed)?;
        expect::only_fenced(lab, "n2")
    })
}
