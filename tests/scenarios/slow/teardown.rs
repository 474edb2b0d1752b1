//! The lab leaves the machine as it found it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use picket_lab::{Lab, Storage, take_turn, wait_for, wait_until};

use crate::by_hand::{DEADLINE, without_picket};

/// Where Kubernetes, containerd and Ceph write unless they are kept from it.
const USUAL_FOLDERS: [&str; 12] = [
    "/etc/cni/net.d",
    "/opt",
    "/run/ceph",
    "/run/containerd",
    "/run/netns",
    "/usr/libexec/kubernetes",
    "/var/lib/ceph",
    "/var/lib/cni",
    "/var/lib/containerd",
    "/var/lib/kubelet",
    "/var/log/ceph",
    "/var/log/pods",
];

/// What a kubelet or a network plugin sets.
const SETTINGS: [&str; 8] = [
    "kernel/hostname",
    "kernel/keys/root_maxbytes",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "net/ipv4/ip_forward",
    "vm/overcommit_memory",
    "vm/panic_on_oom",
];

/// Whatever on the host could be a lab's doing.
#[derive(Debug, PartialEq)]
struct Traces {
    processes: BTreeSet<PathBuf>,
    cgroups: BTreeSet<PathBuf>,
    loop_devices: BTreeSet<PathBuf>,
    lab_folder: bool,
    untouched: Untouched,
}

/// What a lab does not change even while it is up.
#[derive(Debug, PartialEq)]
struct Untouched {
    mounts: String,
    links: BTreeSet<PathBuf>,
    files: Vec<(bool, BTreeSet<PathBuf>)>,
    settings: Vec<String>,
}

fn entries(folder: impl AsRef<Path>) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

fn text(file: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

fn cgroups(below: &Path) -> BTreeSet<PathBuf> {
    let mut children = entries(below);
    children.retain(|child| child.is_dir() && !child.is_symlink());
    let deeper: Vec<_> = children.iter().flat_map(|child| cgroups(child)).collect();
    children.extend(deeper);
    children
}

impl Traces {
    fn now() -> Self {
        let mut processes = entries("/proc");
        processes.retain(|process| {
            text(process.join("mountinfo")).contains(" /run/lab ")
                || text(process.join("cgroup")).contains("picket-lab")
        });
        let mut cgroups = cgroups(Path::new("/sys/fs/cgroup"));
        cgroups.retain(|cgroup| {
            let names = ["picket-lab", "k8s.io", "kubepods"];
            names.iter().any(|it| cgroup.to_string_lossy().contains(it))
        });
        let mut loop_devices = entries("/sys/block");
        loop_devices.retain(|device| device.join("loop").exists());
        let content = |folder| (Path::new(folder).exists(), entries(folder));
        Self {
            processes,
            cgroups,
            loop_devices,
            lab_folder: picket_lab::folder().exists(),
            untouched: Untouched {
                mounts: text("/proc/self/mountinfo"),
                links: entries("/sys/class/net"),
                files: USUAL_FOLDERS.map(content).into(),
                settings: SETTINGS.map(|it| text(format!("/proc/sys/{it}"))).into(),
            },
        }
    }
}

#[test]
fn down_leaves_nothing() -> Result<()> {
    let _turn = take_turn();
    let before = Traces::now();
    let lab = Lab::up(without_picket())?;
    lab.start_writers("n2")?;
    lab.start_writer("lost", Storage::Rbd, "n3")?;
    lab.power_off("n3")?;
    // These mounts now hang, which is the hardest state to take down.
    lab.cut("n2", &picket_lab::Network::BOTH)?;

    let during = Traces::now();
    assert_ne!(during.processes, before.processes);
    assert_ne!(during.cgroups, before.cgroups);
    assert_ne!(during.loop_devices, before.loop_devices);
    assert_eq!(during.untouched, before.untouched);

    lab.down()?;
    assert_eq!(Traces::now(), before);
    Lab::down()
}

#[test]
fn an_interrupted_start_leaves_nothing() -> Result<()> {
    let _turn = take_turn();
    let before = Traces::now();
    let mut up =
        Command::new(env!("CARGO_BIN_EXE_picket-lab")).args(["up", "--no-picket"]).spawn()?;
    // The stand-ins may have to be compiled first.
    let half_way = wait_until("the kubelet of n1", 10 * DEADLINE, || {
        Ok(up.try_wait()?.is_some() || picket_lab::folder().join("n1/kubelet.log").exists())
    });
    let during = Traces::now();
    assert_eq!(up.try_wait()?, None, "`up` ended by itself");
    kill(Pid::from_raw(up.id().try_into()?), Signal::SIGINT)?;
    let status = wait_for("`up` to end", DEADLINE, || Ok(up.try_wait()?))?;

    half_way?;
    assert_ne!(during.processes, before.processes);
    assert!(!status.success());
    assert_eq!(Traces::now(), before);
    Ok(())
}
