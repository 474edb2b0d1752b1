//! Pods with volumes that no fence covers, and pods with none.

use anyhow::Result;
use picket_api::failover_policy::MOVE;
use picket_lab::plugin::Plugin;
use picket_lab::{Lab, Storage, Volume, scenario, wait_until};
use serde_json::{Value, json};

use super::{idle_pod, replacement, told};
use crate::expect::{self, DEADLINE};
use crate::slow::shapes::manifests::{with_claim, workload};
use crate::slow::shapes::{holds_only, is_evacuated, run_on};

/// A hostPath PersistentVolume stands in for NFS, which needs a kernel module.
fn claim_share(lab: &Lab, name: &str) -> Result<()> {
    let object = |kind, mut spec: Value| {
        (spec["storageClassName"], spec["accessModes"]) = (json!(""), json!(["ReadWriteMany"]));
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
    };
    let (size, path) = (json!({"storage": "1Mi"}), format!("/var/lib/{name}"));
    let host_path = json!({"path": path, "type": "DirectoryOrCreate"});
    lab.apply(&[
        object("PersistentVolume", json!({"capacity": size, "hostPath": host_path})),
        object(
            "PersistentVolumeClaim",
            json!({"resources": {"requests": size}, "volumeName": name}),
        ),
    ])
}

fn start_pods(lab: &Lab) -> Result<()> {
    claim_share(lab, "share")?;
    lab.claim_from_other_driver("disk")?;
    let files = lab.prepare_writer("files", Volume::of(Storage::CephFs))?.idle_pod_spec();
    let mut reader = with_claim(files.clone(), "share");
    reader["containers"][0]["volumeMounts"][1]["readOnly"] = json!(true);
    reader["priorityClassName"] = json!("system-cluster-critical");
    lab.apply(&[
        workload("StatefulSet", "reader", reader),
        workload("StatefulSet", "backup", with_claim(files.clone(), "share")),
        workload("StatefulSet", "mixed", with_claim(files, "disk")),
        workload("StatefulSet", "queue", idle_pod(lab)?),
        workload("Deployment", "web", idle_pod(lab)?),
        workload("Deployment", "uploads", with_claim(idle_pod(lab)?, "share")),
    ])?;
    run_on(lab, "n2", &["reader", "backup", "mixed", "queue", "web", "uploads"])
}

#[test]
fn each_pod_goes_as_foreseen_and_those_that_stay_can_be_moved_during_the_incident() -> Result<()> {
    let plugin = Plugin::build()?;
    scenario(expect::tuned(), |lab| {
        let workloads =
            |it| lab.patch("failoverpolicy/default", &json!({"spec": {"workloads": it}}));
        workloads(json!({"evictStateless": true}))?;
        expect::settle_quickly(lab)?;
        let writers = [lab.start_writer("db", Storage::Rbd, "n2")?];
        start_pods(lab)?;
        let staying =
            ["default/queue-0", "StaysTerminating: Kubernetes deletes it about 350 s after"];
        let foreseen = [
            "move default/reader-0 move default/db-0 evict default/web-",
            "BelongsToNode",
            "have room",
        ];
        plugin.run(lab, "what-if n2")?.expect(0, &[&foreseen[..], &staying].concat())?;

        lab.power_off("n2")?;
        is_evacuated(
            lab,
            &["db", "reader"],
            &[("backup", "OtherDriver"), ("mixed", "OtherDriver")],
        )?;
        expect::moved_off("n2", &writers, 1)?;
        for app in ["db", "reader", "web"] {
            assert!(replacement(lab, app, "Ready")?.node.is_some_and(|node| node != "n2"), "{app}");
        }
        assert_eq!(lab.latest_failover("n2")?.status.unwrap_or_default().evicted.len(), 1);
        told(lab, "Moved", &[("Pod", "db"), ("StatefulSet", "db")])?;
        told(lab, "Evicted", &[("Pod", "web"), ("ReplicaSet", "web")])?;
        told(lab, "Recovered", &[("Pod", "db"), ("StatefulSet", "db"), ("ReplicaSet", "web")])?;
        told(
            lab,
            "NotMoved",
            &[("Pod", "mixed"), ("StatefulSet", "queue"), ("ReplicaSet", "uploads")],
        )?;
        expect::metric(lab, "picket_pod_recovery_seconds_count 3")?;
        let moved = ["moved default/db-0: db-0 was Ready on", "evicted default/web-"];
        plugin.run(lab, "explain n2")?.expect(0, &[&moved[..], &staying].concat())?;

        workloads(json!({"ignoreDrivers": ["hostPath"]}))?;
        lab.kubectl(&["annotate", "pods", "mixed-0", "queue-0", &format!("{MOVE}=true")])?;
        is_evacuated(lab, &["db", "reader", "backup", "mixed", "queue"], &[])?;
        for (app, state) in [("backup", "Ready"), ("queue", "Ready"), ("mixed", "AttachmentHeld")] {
            replacement(lab, app, state)?;
        }
        wait_until("n2 to hold the other driver's volume", DEADLINE, || {
            holds_only(lab, "n2", &["disk"])
        })?;
        let held = ["mixed-0 is NOT READY", "disk of disk.lab.picket.dev stays attached to n2"];
        plugin.run(lab, "explain n2")?.expect(0, &held)?;

        lab.power_on("n2")?;
        expect::rejoined(lab, "n2")?;
        replacement(lab, "mixed", "Ready")?;
        expect::clean_audits(&writers)
    })
}
