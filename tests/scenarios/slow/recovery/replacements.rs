//! A replacement that finds no room, and then cannot mount.

use anyhow::Result;
use picket_lab::plugin::Plugin;
use picket_lab::{Storage, scenario, wait_until};
use serde_json::json;

use super::{idle_pod, replacement};
use crate::expect;
use crate::slow::shapes::manifests::{with_volume, workload};
use crate::slow::shapes::run_on;

#[test]
fn what_holds_it_is_foreseen_and_named_and_does_not_hold_up_the_rejoin() -> Result<()> {
    let plugin = Plugin::build()?;
    scenario(expect::tuned(), |lab| {
        expect::settle_quickly(lab)?;
        let writers = [lab.start_writer("db", Storage::Rbd, "n2")?];
        let has_gpu = json!({"status": {"capacity": {"example.com/gpu": "1"}}}).to_string();
        let give_gpu =
            |node| lab.kubectl(&["patch", "node", node, "--subresource=status", "-p", &has_gpu]);
        give_gpu("n2")?;
        lab.kubectl(&["create", "configmap", "settings"])?;
        let mut pod =
            with_volume(idle_pod(lab)?, "settings", json!({"configMap": {"name": "settings"}}));
        pod["containers"][0]["resources"] = json!({"limits": {"example.com/gpu": "1"}});
        let mut model = workload("StatefulSet", "model", pod);
        model["spec"]["template"]["metadata"]["annotations"] = json!({"picket.dev/move": "true"});
        lab.apply(&[model])?;
        run_on(lab, "n2", &["model"])?;
        let lacking =
            ["default/model-0 would stay Pending: 2 nodes short of example.com/gpu", "leaves out"];
        for verb in ["what-if n2", "doctor"] {
            plugin.run(lab, verb)?.expect(0, &lacking)?;
        }

        lab.kubectl(&["delete", "configmap", "settings"])?;
        lab.power_off("n2")?;
        replacement(lab, "db", "Ready")?;
        let why = replacement(lab, "model", "Unschedulable")?.waiting.unwrap().message;
        assert!(why.contains("Insufficient example.com/gpu"), "{why}");
        expect::metric(
            lab,
            r#"picket_failover_pods_not_recovered{how="moved",node="n2",reason="Unschedulable"} 1"#,
        )?;
        give_gpu("n3")?;
        let why = replacement(lab, "model", "NotMounted")?.waiting.unwrap().message;
        assert!(why.contains(r#"configmap "settings" not found"#), "{why}");
        wait_until("the kubelet to be asked to try again", expect::DEADLINE, || {
            let annotations = &lab.get("pod/model-0")?["metadata"]["annotations"];
            Ok(annotations["fencer.picket.dev/retry-start"] == "true")
        })?;

        lab.power_on("n2")?;
        expect::rejoined(lab, "n2")?;
        plugin
            .run(lab, "explain n2")?
            .expect(0, &["is Completed", "model-0 is NOT READY on n3"])?;
        lab.kubectl(&["create", "configmap", "settings"])?;
        assert_eq!(replacement(lab, "model", "Ready")?.node.as_deref(), Some("n3"));
        expect::metric(lab, "picket_pod_recovery_seconds_count 2")?;
        expect::moved_off("n2", &writers, 1)
    })
}
