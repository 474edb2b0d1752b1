//! What one seed's cluster is made of.

use std::net::{IpAddr, Ipv6Addr};

use super::time::{Ms, SECOND};
use crate::dice::Dice;

pub const NODES: [&str; 7] = ["n0", "n1", "n2", "n3", "n4", "n5", "n6"];
/// Each is a clusterID, and how the name of its CephBackend begins.
pub const CLUSTERS: [&str; 2] = ["ceph-a", "ceph-b"];
pub const RBD: &str = "rbd.csi.ceph.com";
pub const CEPHFS: &str = "cephfs.csi.ceph.com";
const OTHER_DRIVER: &str = "disk.example.com";
pub const NFS: &str = "nfs.example.com";

pub fn node_named(name: &str) -> Option<usize> {
    NODES.iter().position(|node| *node == name)
}

pub fn cluster_named(name: &str) -> Option<usize> {
    CLUSTERS.iter().position(|cluster| name.starts_with(cluster))
}

#[derive(Debug)]
pub struct Volume {
    /// Of the PersistentVolume, of its claim, and its handle.
    pub name: String,
    pub driver: &'static str,
    /// `None` for another driver's.
    pub cluster: Option<usize>,
}

impl Volume {
    /// CephFS and NFS volumes are ReadWriteMany and need no attachment, so Kubernetes does not guard them.
    pub fn is_attached(&self) -> bool {
        ![CEPHFS, NFS].contains(&self.driver)
    }

    pub fn in_use_entry(&self) -> String {
        format!("kubernetes.io/csi/{}^{}", self.driver, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
#[allow(clippy::enum_variant_names, reason = "they are Kubernetes' kinds")]
pub enum Controller {
    StatefulSet,
    ReplicaSet,
    DaemonSet,
}

/// What an admission policy does not let Picket do to a pod.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Protection {
    FromDeletion,
    FromAnyWrite,
}

#[derive(Debug, Default)]
pub struct Workload {
    pub controller: Option<Controller>,
    pub volumes: Vec<usize>,
    /// Where its first pod runs.
    pub home: usize,
    pub has_opted_out: bool,
    pub tolerates_all: bool,
    pub protection: Option<Protection>,
    /// From when on its pods have the annotation that moves them.
    pub annotated_from: Option<Ms>,
    /// Its container mounts the volumes of other drivers read-only.
    pub only_reads_others: bool,
}

#[derive(Debug)]
pub struct Policy {
    pub observes: bool,
    pub silence: Ms,
    pub unwitnessed: Ms,
    pub kubelet_silence: Ms,
    pub storage_loss: Option<Ms>,
    pub max_fenced: Option<usize>,
    pub storm_wait: Ms,
    pub paused_until: Option<Ms>,
    pub settle_for: Ms,
    pub cleanup: &'static str,
    pub ignores_nfs: bool,
    pub evicts_stateless: bool,
}

#[derive(Debug)]
pub struct Layout {
    pub nodes: usize,
    pub zones: usize,
    pub clusters: usize,
    /// How many of the clusters have a CephBackend.
    pub backends: usize,
    pub drills: bool,
    pub is_ipv6: bool,
    /// Ceph sees n0 and n1 at one address.
    pub has_shared_address: bool,
    /// Ceph sees every node at an address that is on none of its interfaces.
    pub is_behind_nat: bool,
    /// A node whose address an old `Unfenced` object names.
    pub leftover_for: Option<usize>,
    pub opted_out_node: Option<usize>,
    /// Whether network cards have permanent addresses.
    pub has_hardware_addresses: bool,
    /// A node that has the system UUID of the next one.
    pub twin: Option<usize>,
    /// By node: its `leaseDurationSeconds`.
    pub lease_seconds: [Ms; 7],
    pub fencers: usize,
    /// The least time from one of a fencer's plans to its next. The longer, the quicker a run is.
    pub plans_every: Ms,
    /// How many csi-addons sidecars run on the nodes. With none, csi-addons runs elsewhere.
    pub sidecars: usize,
    /// The chance, in percent, that a blocklisted client survives its unmount.
    pub stickiness: u64,
    /// The policy also heals volumes, stops old pods and reboots, and NodeHealthCheck is installed.
    pub has_every_option: bool,
    /// The agent cannot remove such a client either.
    pub unmounts_hang: bool,
    pub policy: Policy,
    pub volumes: Vec<Volume>,
    pub workloads: Vec<Workload>,
}

impl Layout {
    pub fn roll(dice: &mut Dice) -> Self {
        let nodes = dice.one_of([1, 2, 2, 3, 3, 3, 3, 3, 3, 3, 4, 4, 4, 4, 5, 7]);
        let (clusters, backends) =
            if dice.percent(15) { (2, dice.one_of([1, 2, 2])) } else { (1, 1) };
        let lease_seconds = match dice.below(20) {
            0 => [20; 7],
            1 | 2 => [120; 7],
            3 => [(); 7].map(|()| dice.one_of([20, 40, 120])),
            _ => [40; 7],
        };
        let mut layout = Self {
            nodes,
            zones: dice.one_of([1, 1, 2, 3]),
            clusters,
            backends,
            drills: dice.percent(15),
            is_ipv6: dice.percent(15),
            has_shared_address: dice.percent(4),
            is_behind_nat: dice.percent(20),
            leftover_for: dice.percent(4).then(|| dice.below(nodes)),
            opted_out_node: dice.percent(3).then(|| dice.below(nodes)),
            has_hardware_addresses: dice.percent(75),
            twin: (nodes > 1 && dice.percent(8)).then(|| dice.below(nodes - 1)),
            lease_seconds,
            plans_every: dice.one_of([5, 50, 100, 150, 150, 250, 250, 250]),
            fencers: if dice.percent(25) { 2 } else { 1 },
            sidecars: dice.one_of([0, 0, 0, 0, 0, 0, 1, 2]),
            stickiness: dice.one_of([0, 50, 100]),
            has_every_option: false,
            unmounts_hang: false,
            policy: Policy::roll(dice, nodes),
            volumes: Vec::new(),
            workloads: Vec::new(),
        };
        for _ in 0..1 + dice.below(nodes + 1) {
            layout.add_workload(dice);
        }
        layout
    }

    /// Five nodes with nothing odd about them, a workload on n1 and on n2, and one slot.
    pub fn plain(dice: &mut Dice) -> Self {
        let policy = Policy::roll(dice, 5);
        let volume = |number| Volume { name: format!("v{number}"), driver: RBD, cluster: Some(0) };
        let workload = |number: usize| Workload {
            controller: Some(Controller::StatefulSet),
            volumes: vec![number],
            home: number + 1,
            ..Default::default()
        };
        Self {
            nodes: 5,
            zones: 1,
            clusters: 1,
            backends: 1,
            drills: false,
            is_ipv6: false,
            has_shared_address: false,
            is_behind_nat: false,
            leftover_for: None,
            opted_out_node: None,
            has_hardware_addresses: true,
            twin: None,
            lease_seconds: [40; 7],
            fencers: 1,
            plans_every: 5,
            sidecars: 0,
            stickiness: 0,
            has_every_option: false,
            unmounts_hang: false,
            policy: Policy {
                observes: false,
                silence: 2 * SECOND,
                max_fenced: Some(1),
                paused_until: None,
                ..policy
            },
            volumes: (0..2).map(volume).collect(),
            workloads: (0..2).map(workload).collect(),
        }
    }

    fn add_workload(&mut self, dice: &mut Dice) {
        let ceph =
            |dice: &mut Dice| (dice.one_of([RBD, RBD, CEPHFS]), Some(dice.below(self.clusters)));
        let mut kinds = vec![ceph(dice)];
        match dice.below(10) {
            0 => kinds.push((OTHER_DRIVER, None)),
            1 | 2 => kinds.push(ceph(dice)),
            _ => {}
        }
        let first = self.volumes.len();
        for (driver, cluster) in kinds {
            let name = format!("v{}", self.volumes.len());
            self.volumes.push(Volume { name, driver, cluster });
        }
        let controller = match dice.below(25) {
            0 => None,
            1 => Some(Controller::DaemonSet),
            2..=8 => Some(Controller::ReplicaSet),
            _ => Some(Controller::StatefulSet),
        };
        let workload = Workload {
            controller,
            volumes: (first..self.volumes.len()).collect(),
            home: dice.below(self.nodes),
            has_opted_out: dice.percent(4),
            tolerates_all: dice.percent(5),
            protection: (dice.percent(3))
                .then(|| dice.one_of([Protection::FromDeletion, Protection::FromAnyWrite])),
            ..Default::default()
        };
        if dice.percent(4) {
            self.workloads.push(Workload { controller: None, volumes: vec![first], ..workload });
        }
        self.workloads.push(workload);
    }

    /// The policy's `workloads`, and pods with volumes on NFS, with Ceph's or alone.
    pub fn add_options(&mut self, dice: &mut Dice) {
        (self.policy.ignores_nfs, self.policy.evicts_stateless) =
            (dice.percent(50), dice.percent(80));
        let with_ceph = self.workloads.len();
        for _ in 0..dice.within(1..=2) {
            self.workloads.push(Workload {
                controller: Some(dice.one_of([
                    Controller::ReplicaSet,
                    Controller::ReplicaSet,
                    Controller::StatefulSet,
                ])),
                home: if dice.percent(70) {
                    self.workloads[0].home
                } else {
                    dice.below(self.nodes)
                },
                has_opted_out: dice.percent(5),
                tolerates_all: dice.percent(5),
                ..Default::default()
            });
        }
        for (number, workload) in self.workloads.iter_mut().enumerate() {
            if number >= with_ceph || dice.percent(50) {
                workload.volumes.push(self.volumes.len());
                let name = format!("v{}", self.volumes.len());
                self.volumes.push(Volume { name, driver: NFS, cluster: None });
            }
            workload.only_reads_others = dice.percent(45);
            workload.annotated_from =
                dice.percent(40).then(|| SECOND * dice.one_of([0, 0, 10, 20, 30]));
        }
    }

    pub fn add_every_option(&mut self, dice: &mut Dice) {
        self.add_options(dice);
        (self.policy.ignores_nfs, self.policy.evicts_stateless) = (true, true);
        (self.has_every_option, self.unmounts_hang) = (true, dice.percent(60));
        self.policy.cleanup = "UnmountThenReboot";
    }

    /// A kubelet renews its Lease at a quarter of its duration.
    pub fn renewal_period(&self, node: usize) -> Ms {
        self.lease_seconds[node] * SECOND / 4
    }

    /// Whether each kubelet lists the address that Ceph sees, beside the one that witnesses probe.
    pub fn nodes_list_ceph_addresses(&self) -> bool {
        self.zones == 1 && !self.is_behind_nat && !self.has_shared_address
    }

    /// Addresses on the way to Ceph, which are not the ones that witnesses probe.
    pub fn storage_address(&self, number: u8) -> IpAddr {
        if self.is_ipv6 {
            Ipv6Addr::new(0xfd00, 1, 0, 0, 0, 0, 0, number.into()).into()
        } else {
            [10, 1, 0, number].into()
        }
    }
}

impl Policy {
    /// Most durations are short, so that a run reaches more in less time.
    fn roll(dice: &mut Dice, nodes: usize) -> Self {
        let has_defaults = dice.percent(2);
        let mut seconds = |default: Ms, short: [Ms; 3]| {
            SECOND * if has_defaults { default } else { dice.one_of(short) }
        };
        Self {
            silence: seconds(10, [2, 3, 10]),
            unwitnessed: seconds(30, [10, 10, 15]),
            kubelet_silence: seconds(240, [10, 20, 30]),
            storm_wait: seconds(240, [0, 10, 20]),
            settle_for: seconds(30, [1, 2, 5]),
            storage_loss: dice.percent(30).then_some(10 * SECOND),
            observes: dice.percent(2),
            max_fenced: dice.percent(25).then(|| 1 + dice.below(nodes)),
            paused_until: dice.percent(4).then(|| SECOND * dice.within(10..=60)),
            cleanup: dice.one_of(["Wait", "Wait", "Unmount", "Reboot"]),
            ignores_nfs: false,
            evicts_stateless: false,
        }
    }
}
