//! The decision, on a stand-in for a host. Nothing here unmounts or reboots.

use std::os::unix::fs::symlink;

use nix::unistd::UnlinkatFlags;
use picket_api::node_health::{CephClient, ClientKind, PodVolume};

use super::decision::{Obstacle, Step, duty, steps};
use super::*;
use crate::clients::tests::StandIn;

const FUSE: &str = "fuse.ceph-fuse";
const PUBLISHED: &str = "kubelet/pods/uid/volumes/kubernetes.io~csi/pv";
const TARGET: &str = "kubelet/pods/uid/volumes/kubernetes.io~csi/pv/mount";
const DEVICE_TARGET: &str = "kubelet/plugins/kubernetes.io/csi/volumeDevices/publish/pv/uid";

fn volume() -> PodVolume {
    PodVolume { pod_uid: "uid".into(), persistent_volume: "pv".into() }
}

fn with_a_volume() -> StandIn {
    let host = StandIn::new();
    let data = r#"{"driverName":"cephfs.csi.ceph.com","volumeHandle":"h"}"#;
    host.write(&format!("{PUBLISHED}/vol_data.json"), data);
    host
}

fn first_client(host: &StandIn) -> CephClient {
    host.search().unwrap().clients.remove(0)
}

fn task(client: CephClient) -> Task {
    Task::Client { client, pod_volumes: vec![volume()] }
}

/// The steps in words, with paths from the stand-in's root.
fn plan(host: &StandIn, task: &Task) -> Result<Vec<String>, Obstacle> {
    let verb = |verb: &str, force| if force { format!("force {verb}") } else { verb.to_owned() };
    let describe = |step| match step {
        Step::Unmount { mount, force } => {
            let path = mount.mount_point.strip_prefix(host.path("")).unwrap().display();
            format!("{} {path}", verb("unmount", force))
        }
        Step::Unmap { id, force } => format!("{} {id}", verb("unmap", force)),
        Step::RemoveFile(path) => format!("rm {}", path.display()),
        Step::RemoveFolder(path) => format!("rmdir {}", path.display()),
    };
    let steps = steps(task, &removal::look(&host.host()).unwrap())?;
    Ok(steps.into_iter().map(describe).collect())
}

#[test]
fn only_a_privileged_agent_acts_and_only_in_the_boot_that_is_named() {
    let order = CleanupOrder {
        action: CleanupAction::Reboot,
        boot_id: "first".into(),
        failover: "n2-1".into(),
        clients: Vec::new(),
        pod_volumes: Vec::new(),
    };
    assert_eq!(duty(Some(&order), "first", true), Duty::CarryOut(&order));
    assert_eq!(duty(Some(&order), "first", false), Duty::Refuse);
    assert_eq!(duty(Some(&order), "second", true), Duty::Nothing);
    assert_eq!(duty(Some(&order), "second", false), Duty::Nothing);
    assert_eq!(duty(None, "first", true), Duty::Nothing);
}

#[test]
fn every_mount_of_a_listed_filesystem_goes_and_no_other() {
    let host = with_a_volume();
    host.mounts(&[("0:51", TARGET, FUSE), ("0:52", "mnt/other", FUSE), ("0:51", "stray", FUSE)]);
    assert_eq!(
        plan(&host, &task(first_client(&host))).unwrap(),
        ["force unmount stray".to_owned(), format!("force unmount {TARGET}")]
    );
}

#[test]
fn what_is_tied_to_no_volume_is_not_forced() {
    let host = StandIn::new();
    host.mounts(&[("0:52", "mnt/other", "ceph")]);
    assert_eq!(plan(&host, &task(first_client(&host))).unwrap(), ["unmount mnt/other"]);
    host.map_rbd(0, "10.77.1.21:0/1");
    host.mounts(&[("252:0", "mnt/disk", "ext4")]);
    assert_eq!(plan(&host, &task(first_client(&host))).unwrap(), ["unmount mnt/disk", "unmap 0"]);
}

#[test]
fn a_volumes_mapping_is_forced_off_with_its_mounts() {
    let host = with_a_volume();
    host.map_rbd(0, "10.77.1.21:0/1");
    host.map_rbd(1, "10.77.1.21:0/1");
    host.mounts(&[("252:0", TARGET, "ext4"), ("252:16", "mnt/disk", "ext4")]);
    assert_eq!(
        plan(&host, &task(first_client(&host))).unwrap(),
        [format!("force unmount {TARGET}"), "force unmap 0".to_owned()]
    );
}

#[test]
fn a_raw_block_mapping_is_forced_off_only_for_a_listed_pod() {
    let host = StandIn::new();
    host.map_rbd(0, "10.77.1.21:0/1");
    let (target, other) = (host.path(DEVICE_TARGET), host.path("other"));
    let line = |node, at: &Path| format!("1 1 0:5 /{node} {} rw - devtmpfs x rw\n", at.display());
    host.write("proc/1/mountinfo", &(line("rbd0", &target) + &line("rbd01", &other)));
    let client = first_client(&host);
    assert_eq!(
        plan(&host, &task(client.clone())).unwrap(),
        ["force unmap 0".to_owned(), format!("force unmount {DEVICE_TARGET}")]
    );
    let unlisted = Task::Client { client, pod_volumes: Vec::new() };
    assert_eq!(plan(&host, &unlisted).unwrap()[0], "unmap 0");
}

#[test]
fn what_is_no_longer_as_the_order_describes_it_is_left_alone() {
    let host = with_a_volume();
    host.mounts(&[("0:51", TARGET, FUSE)]);
    let earlier = task(first_client(&host));
    let data = r#"{"driverName":"cephfs.csi.ceph.com","volumeHandle":"another"}"#;
    host.write(&format!("{PUBLISHED}/vol_data.json"), data);
    assert_eq!(plan(&host, &earlier), Ok(Vec::new()));
    let outside = PodVolume { pod_uid: "../..".into(), ..volume() };
    assert_eq!(plan(&host, &Task::Directory(outside)), Ok(Vec::new()));
}

#[test]
fn another_filesystem_is_never_unmounted_along_with_it() {
    let host = StandIn::new();
    let ours = ("0:51", "mnt/a", FUSE);
    for in_the_way in ["mnt", "mnt/a", "mnt/a/b"] {
        host.mounts(&[ours, ("8:0", in_the_way, "ext4")]);
        let obstacle = Obstacle::OtherMount(host.path(in_the_way));
        assert_eq!(plan(&host, &task(first_client(&host))), Err(obstacle));
    }
    host.mounts(&[("8:0", "mnt/a", "ext4"), ours, ("8:1", "mnt/ab", "ext4")]);
    assert_eq!(plan(&host, &task(first_client(&host))).unwrap(), ["unmount mnt/a"]);
}

#[test]
fn no_process_is_ended() {
    let host = StandIn::new();
    host.write("sys/class/bdi/ceph-3/uevent", "");
    host.write("proc/42/stat", "42 (ceph-fuse) S 1");
    let outcome = |client: CephClient| (client.kind, plan(&host, &task(client)));
    assert_eq!(
        host.search().unwrap().clients.into_iter().map(outcome).collect::<Vec<_>>(),
        [
            (ClientKind::DetachedMount, Err(Obstacle::HeldOpen)),
            (ClientKind::Process, Err(Obstacle::Process))
        ]
    );
}

#[test]
fn a_directory_goes_only_when_the_kubelet_has_given_it_up() {
    let (host, task) = (with_a_volume(), Task::Directory(volume()));
    let folder = "uid/volumes/kubernetes.io~csi/pv";
    assert_eq!(
        plan(&host, &task).unwrap(),
        [format!("rm {folder}/vol_data.json"), format!("rmdir {folder}")]
    );
    std::fs::create_dir(host.path(TARGET)).unwrap();
    assert_eq!(plan(&host, &task), Err(Obstacle::KubeletNotDone));

    let host = StandIn::new();
    host.write("kubelet/pods/uid/volumeDevices/kubernetes.io~csi/pv", "");
    assert_eq!(plan(&host, &task).unwrap(), ["rm uid/volumeDevices/kubernetes.io~csi/pv"]);
    host.write(DEVICE_TARGET, "");
    assert_eq!(plan(&host, &task), Err(Obstacle::KubeletNotDone));
}

#[test]
fn removal_stays_below_the_pods_and_is_not_recursive() {
    let host = StandIn::new();
    let pods = host.path("kubelet/pods");
    host.write("outside/data", "");
    symlink(host.path("outside"), pods.join("link")).unwrap();
    let unlink = |path: &str, kind| removal::unlink(&pods, Path::new(path), kind);
    let absolute = host.path("outside/data");
    for path in ["link/data", "../../outside/data", absolute.to_str().unwrap()] {
        assert!(unlink(path, UnlinkatFlags::NoRemoveDir).is_err() && absolute.exists(), "{path}");
    }
    assert!(unlink("idle", UnlinkatFlags::RemoveDir).is_err());
    unlink("idle/etc-hosts", UnlinkatFlags::NoRemoveDir).unwrap();
    for _ in ["there", "gone"] {
        unlink("idle", UnlinkatFlags::RemoveDir).unwrap();
    }
    assert!(!pods.join("idle").exists());
}
