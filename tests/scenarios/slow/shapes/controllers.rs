//! Every kind of controller and of claim, on a node that is cut off and goes on writing.

use anyhow::Result;
use picket_lab::{Network, Storage, Volume, condition_is_true, scenario, wait_until};
use serde_json::json;

use super::manifests::{custom_object, pod, with_volume, workload};
use super::{holds_only, is_evacuated, run_on};
use crate::expect::{self, DEADLINE};

#[test]
fn pods_of_every_controller_move_with_every_kind_of_claim() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        let (rbd, cephfs) = (|| Volume::of(Storage::Rbd), || Volume::of(Storage::CephFs));
        let volumes = [
            ("exclusive", rbd().with_access("ReadWriteOncePod")),
            ("tolerant", Volume { is_raw: true, ..rbd() }),
            ("finalized", Volume { is_static: true, ..rbd() }),
            ("ephemeral", cephfs()),
            ("job", Volume { is_static: true, ..cephfs() }.with_access("ReadWriteOnce")),
            ("custom", rbd()),
        ];
        let apps = volumes.each_ref().map(|(name, _)| *name);
        let writers = volumes.into_iter().map(|(name, volume)| lab.prepare_writer(name, volume));
        let writers = writers.collect::<Result<Vec<_>>>()?;
        let spec = |name| lab.writer(name).map(|writer| writer.pod_spec());
        // Each pod of the Deployment claims one of its own.
        for name in ["scratch-a", "scratch-b"] {
            lab.offer_volume(name, rbd())?;
        }
        let scratch = json!({"ephemeral": {"volumeClaimTemplate": {"spec": rbd().claim_spec()}}});
        let mut tolerant = spec("tolerant")?;
        tolerant["tolerations"] = json!([{"operator": "Exists"}]);
        let mut finalized = workload("Deployment", "finalized", spec("finalized")?);
        finalized["spec"]["template"]["metadata"]["finalizers"] = json!(["lab.picket.dev/held"]);
        let database = custom_object(lab, "Database", "custom")?;
        lab.apply(&[
            workload("StatefulSet", "exclusive", spec("exclusive")?),
            workload("StatefulSet", "tolerant", tolerant),
            finalized,
            workload(
                "Deployment",
                "ephemeral",
                with_volume(spec("ephemeral")?, "scratch", scratch),
            ),
            workload("Job", "job", spec("job")?),
            pod("custom-1", "n2", Some(&database), spec("custom")?),
        ])?;
        run_on(lab, "n2", &apps)?;
        for writer in &writers {
            writer.wait_for_owner(0, DEADLINE)?;
        }

        lab.cut("n2", &[Network::Cluster])?;
        is_evacuated(lab, &apps, &[])?;
        assert!(lab.find("pod/custom-1")?.is_none());
        lab.apply(&[pod("custom-2", "n3", Some(&database), spec("custom")?)])?;
        expect::moved_off("n2", &writers, 1)?;
        wait_until("n2 to hold no volume", DEADLINE, || holds_only(lab, "n2", &[]))?;

        let [held] = &lab.list("pods -l app=finalized --field-selector spec.nodeName=n2")?[..]
        else {
            panic!("the finalizer did not keep its pod");
        };
        assert!(held["status"]["phase"] == "Failed" && condition_is_true(held, "DisruptionTarget"));
        let pods = lab.latest_failover("n2")?.status.unwrap_or_default().pods;
        assert_eq!(pods.len(), apps.len(), "a pod came back to n2: {pods:?}");
        expect::only_fenced(lab, "n2")
    })
}
