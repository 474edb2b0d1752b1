//! The agent removes blocklisted clients of the kernel's. The guest has no fencer, so a scenario
//! gives the orders, or hands each task to the process that the agent would start for it.

use anyhow::Result;
use picket_api::node_health::Report;
use picket_lab::{
    GUEST_ADDRESS, Guest, Lab, MONITOR_ADDRESS, Run, guest_scenario, wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::expect::DEADLINE;

fn remove(guest: &Guest, task: &Value) -> Result<String> {
    guest.run(&format!("echo '{task}' | picket-agent remove /var/lib/kubelet /proc /sys"))
}

fn refused(guest: &Guest, task: &Value, why: &str) {
    let error = format!("{:#}", remove(guest, task).unwrap_err());
    assert!(error.contains(why), "{error}");
}

/// One of the names that `describe` gives a volume.
fn name(guest: &Guest, kind: &str, volume: &str, variable: &str) -> Result<String> {
    Ok(guest.run(&format!("describe {kind} {volume}; echo ${variable}"))?.trim().to_owned())
}

fn volume_id(guest: &Guest, kind: &str, volume: &str) -> Result<Value> {
    let name = |variable| name(guest, kind, volume, variable);
    Ok(json!({"driver": name("driver")?, "handle": name("handle")?}))
}

fn pod_volume(guest: &Guest, volume: &str) -> Result<Value> {
    let name = |variable| name(guest, "rbd", volume, variable);
    Ok(json!({"podUID": name("uid")?, "persistentVolume": name("pv")?}))
}

fn mapping(guest: &Guest, image: &str, volume: Value, pod_volumes: &[Value]) -> Result<Value> {
    let device = guest.run(&format!("device_of {image}"))?;
    let name = format!("{} (replicapool/{image})", device.trim());
    let client = json!({"kind": "Mapping", "name": name, "volume": volume});
    Ok(json!({"client": {"client": client, "podVolumes": pod_volumes}}))
}

fn attach(lab: &Lab, guest: &Guest) -> Result<()> {
    let image = tempfile::NamedTempFile::new()?;
    lab.ceph_command("mkfs.ext4")?.arg("-q").arg(image.path()).arg("16M").run()?;
    for name in ["disk", "raw", "bystander"] {
        let mut rbd = lab.ceph_command("rbd")?;
        rbd.args(["import", "--image-feature", "layering"]).arg(image.path());
        rbd.arg(format!("replicapool/{name}")).run()?;
    }
    guest.run(&format!("ip address add {GUEST_ADDRESS}/24 dev storage; ip link set storage up"))?;
    guest.run("attach_ext4 disk; attach_block raw; attach_ext4 bystander")?;
    guest.run("attach_cephfs files new; sleep 1d <$(data_of raw) &").map(drop)
}

fn attach_and_fence(lab: &Lab, guest: &Guest) -> Result<()> {
    attach(lab, guest)?;
    lab.ceph(&["osd", "blocklist", "range", "add", &format!("{GUEST_ADDRESS}/32")])?;
    wait_until("the fence to bite", DEADLINE, || {
        Ok(guest.run("dd if=$(device_of raw) of=/dev/null count=1 bs=4096 iflag=direct").is_err())
    })?;
    guest.run("echo unsynced >$(data_of disk)/file || :").map(drop)
}

#[test]
fn blocklisted_krbd_and_kernel_cephfs_clients_go_even_while_they_are_open() -> Result<()> {
    guest_scenario(|lab, guest| {
        attach_and_fence(lab, guest)?;
        let mapped = || guest.run("cat /sys/bus/rbd/devices/*/name | sort | xargs");

        refused(guest, &mapping(guest, "raw", Value::Null, &[])?, "it is in use");
        assert_eq!(mapped()?.trim(), "bystander disk raw");
        remove(guest, &mapping(guest, "raw", Value::Null, &[pod_volume(guest, "raw")?])?)?;
        remove(guest, &mapping(guest, "disk", volume_id(guest, "rbd", "disk")?, &[])?)?;
        assert_eq!(mapped()?.trim(), "bystander");

        let staged = name(guest, "cephfs", "files", "staging/globalmount")?;
        let volume = volume_id(guest, "cephfs", "files")?;
        let client = json!({"kind": "Mount", "name": staged, "volume": volume});
        remove(guest, &json!({"client": {"client": client, "podVolumes": []}}))?;
        let mounts = guest.run("grep /var/lib/kubelet/ /proc/1/mountinfo")?;
        assert_eq!(mounts.lines().count(), 2, "{mounts}");
        assert!(mounts.lines().all(|mount| mount.contains("bystander")), "{mounts}");
        // The client stays in sight for as long as the pod has it.
        let cephfs_is_left = || Ok(guest.run("ls /sys/class/bdi")?.contains("ceph-"));
        assert!(cephfs_is_left()?);
        guest.run("stop_pod files")?;
        wait_until("the CephFS client to end", DEADLINE, || {
            cephfs_is_left().map(|left: bool| !left)
        })?;

        let directory = json!({"directory": pod_volume(guest, "disk")?});
        let published = name(guest, "rbd", "disk", "publishing")?;
        refused(guest, &directory, "the kubelet is not done");
        guest.run(&format!("rmdir {published}/mount"))?;
        remove(guest, &directory)?;
        guest.run(&format!("test ! -e {published}"))?;
        assert_eq!(lab.blocklist()?.ranges, [format!("{GUEST_ADDRESS}/32")].into());
        Ok(())
    })
}

#[test]
fn clients_that_hang_in_the_kernel_outlast_an_unmount_but_not_a_reboot() -> Result<()> {
    guest_scenario(|lab, guest| {
        attach(lab, guest)?;
        guest.start_control_plane()?;
        let crds = picket_api::crds::yaml().expect("the CRDs are plain data");
        lab.admin_command("kubectl")?.args(["create", "-f", "-"]).pipe(crds.as_bytes())?;
        lab.kubectl(&["wait", "--for=condition=Established", "crds", "--all"])?;
        let order = |spec: Value| {
            let metadata = json!({"name": "guest"});
            lab.apply(&[json!({"apiVersion": "picket.dev/v1", "kind": "NodeHealth", "metadata": metadata, "spec": spec})])
        };
        let report = |what: &str, says: &dyn Fn(&Report) -> bool| {
            wait_for(what, DEADLINE, || {
                Ok(lab.health("guest")?.report().filter(|it| says(it)).cloned())
            })
        };
        let clients = |report: &Report| report.clients.clone().unwrap_or_default().found;
        order(json!({"nodeUID": "guest", "rollCall": 1}))?;
        guest.run("KUBECONFIG=/run/api/config picket-agent --node-name guest --allow-cleanup >/dev/console 2>&1 &")?;
        let before = report("the agent to list its clients", &|it| clients(it).len() == 4)?;

        // Ceph is out of its reach, so it cannot learn of a fence, and its writes wait for good.
        guest.run(&format!(
            "echo data >$(data_of files)/file; ip route add blackhole {MONITOR_ADDRESS}
            for volume in disk files; do
                dd if=/dev/zero of=$(data_of $volume)/file count=1 conv=notrunc,fsync &
            done"
        ))?;
        let are_asleep =
            || Ok(guest.run("cat /proc/[0-9]*/stat | grep -c '(dd) D' || :")?.trim() == "2");
        wait_until("both writers to be in uninterruptible sleep", DEADLINE, are_asleep)?;

        let clean_up = |action: &str, roll_call: u8| {
            let cleanup = json!({"action": action, "bootID": before.boot_id, "failover": "guest", "clients": clients(&before)});
            order(json!({"nodeUID": "guest", "rollCall": roll_call, "cleanup": cleanup}))
        };
        clean_up("Unmount", 2)?;
        let failed = report("the agent to say that it cannot", &|it| it.cleanup_error.is_some())?;
        eprintln!("it says: {:?}", failed.cleanup_error);
        assert!(!clients(&failed).is_empty() && !guest.has_rebooted());
        clean_up("Reboot", 3)?;
        wait_until("the guest to reboot", DEADLINE, || Ok(guest.has_rebooted()))
    })
}
