//! Pods shaped like KubeVirt's. KubeVirt itself is not in the lab: the scenario plays its controller.

use anyhow::Result;
use picket_lab::{Lab, Network, Storage, Volume, Writer, holds_for, scenario, wait_until};
use serde_json::{Value, json};

use super::manifests::{custom_object, pod, with_volume};
use super::{holds_only, is_evacuated, run_on};
use crate::expect::{self, DEADLINE, LONG_ENOUGH};

fn disk<'a>(lab: &'a Lab, name: &str) -> Result<Writer<'a>> {
    let volume = Volume { is_raw: true, ..Volume::of(Storage::Rbd) };
    lab.prepare_writer(name, volume.with_access("ReadWriteMany"))
}

fn launcher(name: &str, node: &str, machine: &Value, mut spec: Value) -> Value {
    for folder in ["private", "public", "sockets", "hotplug-disks"] {
        spec = with_volume(spec, folder, json!({"emptyDir": {}}));
    }
    spec["restartPolicy"] = json!("Never");
    pod(name, node, Some(machine), spec)
}

/// Starts a machine's launcher, and the pod that holds a disk that was plugged in later.
fn boot(lab: &Lab, node: &str, machine: &Value, root: &Writer, plugged: &Writer) -> Result<()> {
    let name = format!("launcher-{node}");
    lab.apply(&[launcher(&name, node, machine, root.pod_spec())])?;
    let owner = lab.get(&format!("pod/{name}"))?;
    lab.apply(&[pod(&format!("hotplug-{node}"), node, Some(&owner), plugged.pod_spec())])
}

#[test]
fn a_machine_moves_with_its_hotplug_pod_and_the_far_end_of_a_migration_is_untouched() -> Result<()>
{
    scenario(expect::tuned(), |lab| {
        let instance = |name| custom_object(lab, "VirtualMachineInstance", name);
        let settled = [disk(lab, "root")?, disk(lab, "plugged")?];
        let machine = instance("settled")?;
        boot(lab, "n2", &machine, &settled[0], &settled[1])?;
        // During a live migration both ends have the disk, and only the source writes.
        let migrating = [disk(lab, "leaving")?, disk(lab, "arriving")?];
        for (disk, (source, target)) in migrating.iter().zip([("n2", "n3"), ("n3", "n2")]) {
            let (name, machine) = (disk.name(), instance(disk.name())?);
            lab.apply(&[
                launcher(&format!("{name}-{source}"), source, &machine, disk.pod_spec()),
                launcher(&format!("{name}-{target}"), target, &machine, disk.idle_pod_spec()),
            ])?;
        }
        let apps = ["launcher", "hotplug", "leaving", "arriving"];
        run_on(lab, "n2", &apps)?;
        run_on(lab, "n3", &apps[2..])?;
        for disk in settled.iter().chain(&migrating) {
            disk.wait_for_owner(0, DEADLINE)?;
        }
        let far_ends = || {
            let pods = lab.list("pods leaving-n3 arriving-n3")?;
            let state = |pod: &Value| {
                json!([
                    pod["metadata"]["uid"],
                    pod["metadata"]["deletionTimestamp"],
                    pod["status"]["phase"]
                ])
            };
            anyhow::Ok(pods.iter().map(state).collect::<Vec<_>>())
        };
        let before = far_ends()?;

        lab.cut("n2", &[Network::Cluster])?;
        is_evacuated(lab, &apps, &[])?;
        wait_until("n2 to hold no volume", DEADLINE, || holds_only(lab, "n2", &[]))?;
        let written = migrating[1].acks()?.len();
        holds_for("the far ends are as they were", LONG_ENOUGH, || {
            Ok(far_ends()? == before && holds_only(lab, "n3", &["leaving", "arriving"])?)
        })?;
        assert!(migrating[1].acks()?.len() > written, "the source on n3 has stopped");
        assert_eq!(migrating[1].owners()?.len(), 1);

        boot(lab, "n1", &machine, &settled[0], &settled[1])?;
        expect::moved_off("n2", &settled, 1)?;
        expect::clean_audits(&migrating)?;
        expect::only_fenced(lab, "n2")
    })
}
