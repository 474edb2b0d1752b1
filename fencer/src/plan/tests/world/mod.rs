//! A stand-in for the API server, the agents, the kubelets and csi-addons, with a clock of its own.

mod daemons;
mod executor;
mod machines;
mod monitors;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use picket_api::Failover;
use picket_api::failover::{FENCED_TAINT, FailoverStatus, Phase};
use picket_api::node_health::ClientsReport;
use serde_json::{Value, json};

use crate::cache::StoreIn;
use crate::network_fence::{NetworkFence, NetworkFenceStatus, Progress, Wanted};
use crate::plan::{Action, Memory, Plan, plan};
use crate::retry::Retries;
use crate::snapshot::{Attachment, Cached, FencePath, Snapshot, Store};
use crate::time::{Moment, Now};

pub const RBD: &str = "rook-ceph.rbd.csi.ceph.com";
pub const CEPHFS: &str = "rook-ceph.cephfs.csi.ceph.com";
const TICK: Duration = Duration::from_millis(250);

#[derive(Clone, PartialEq)]
#[allow(unpredictable_function_pointer_comparisons, reason = "at worst a Node is published again")]
pub struct Machine {
    pub labels: Value,
    pub annotations: Value,
    pub pod_cidrs: Value,
    pub has_node: bool,
    pub is_behind_nat: bool,
    pub cleanup_error: Option<&'static str>,
    pub system_uuid: String,
    /// Its Node's UID, if that is not the system UUID.
    pub node_uid: Option<String>,
    pub boot_id: String,
    pub address: String,
    /// What its kubelet lists in the Node.
    pub node_addresses: Vec<String>,
    /// Edits each report before it is stored.
    pub lie: fn(&mut Value),
    /// When it stopped answering its witnesses.
    pub silent_since: Option<Moment>,
    pub agent_runs: bool,
    pub is_privileged: bool,
    pub kubelet_runs: bool,
    pub ready: &'static str,
    pub reaches_monitor: bool,
    pub clients: ClientsReport,
    pub taints: Value,
    conditions: BTreeMap<String, Value>,
    pub volumes_in_use: Vec<String>,
    pub pods: Vec<Value>,
    pub attachments: Vec<Attachment>,
    /// Its allocatable pods.
    pub room: &'static str,
    /// Its kubelet's `nodeLeaseDurationSeconds`.
    pub lease_seconds: u128,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CsiAddons {
    Works,
    Fails,
    CannotUnfence,
    Absent,
}

pub struct World {
    pub snapshot: Snapshot,
    pub machines: BTreeMap<String, Machine>,
    pub csi_addons: CsiAddons,
    /// The clusterID of a Ceph that takes no request.
    pub cluster_down: Option<&'static str>,
    /// How many requests Ceph has carried out.
    pub requests: usize,
    pub path: FencePath,
    /// The pod that runs with `--enable-fencing`.
    pub fencing_flag: Option<String>,
    /// Its ranges.
    pub blocklist: BTreeSet<String>,
    pub monitors: monitors::Monitors,
    pub ceph: daemons::Daemons,
    /// The pods of the namespace `default` that are on no machine's list.
    pub replacements: Vec<Value>,
    /// Each pod that was deleted, and whether by force.
    pub deleted: Vec<(String, bool)>,
    /// The replacements whose kubelet was asked to try again.
    pub retried: Vec<String>,
    /// What the API server refuses: an action by its name or key, a pod's deletion as `pod/NAME`, or its
    /// marking as Failed as `pod/NAME/status`.
    pub denied: BTreeSet<String>,
    /// What it gives no answer to, by the same names.
    pub unanswered: BTreeSet<String>,
    pub events: Vec<String>,
    pub writes: usize,
    /// Whether the fencer loses its memory after every write.
    pub crashes: bool,
    /// Whether cached Nodes lack their taints, until one is read past the cache.
    pub misses_taints: bool,
    /// What each cached Node was made from, with `misses_taints`.
    published: BTreeMap<String, (Machine, bool)>,
    /// The time of day at which its clock started.
    pub start: Timestamp,
    now: Moment,
    memory: Memory,
    retries: Retries,
    version: u64,
}

impl World {
    /// Nodes n1, n2 and so on, settled, with a StatefulSet's pod and its RBD volume on n2.
    pub fn new(nodes: usize) -> Self {
        let mut world = Self::bare(nodes);
        world.add_volume("data", RBD, "rook-ceph", "ReadWriteOnce");
        world.add_pod("n2", "db", Some("StatefulSet"), json!([claim("data")]));
        world.run(11);
        world
    }

    pub fn bare(nodes: usize) -> Self {
        let machine = |n| Machine {
            labels: json!({}),
            annotations: json!({}),
            pod_cidrs: json!([]),
            has_node: true,
            is_behind_nat: false,
            cleanup_error: None,
            system_uuid: format!("machine-{n}"),
            node_uid: None,
            boot_id: "first".into(),
            address: format!("10.1.0.{n}"),
            node_addresses: vec![format!("10.0.0.{n}")],
            lie: |_| {},
            silent_since: None,
            agent_runs: true,
            is_privileged: false,
            kubelet_runs: true,
            ready: "True",
            reaches_monitor: true,
            clients: ClientsReport::default(),
            taints: json!([]),
            conditions: BTreeMap::new(),
            volumes_in_use: Vec::new(),
            pods: Vec::new(),
            attachments: Vec::new(),
            room: "110",
            lease_seconds: 40,
        };
        let mut world = Self {
            snapshot: Snapshot::default(),
            machines: (1..=nodes).map(|n| (format!("n{n}"), machine(n))).collect(),
            csi_addons: CsiAddons::Works,
            cluster_down: None,
            requests: 0,
            path: FencePath::default(),
            fencing_flag: None,
            blocklist: BTreeSet::new(),
            monitors: Default::default(),
            ceph: Default::default(),
            replacements: Vec::new(),
            deleted: Vec::new(),
            retried: Vec::new(),
            denied: BTreeSet::new(),
            unanswered: BTreeSet::new(),
            events: Vec::new(),
            writes: 0,
            crashes: false,
            misses_taints: false,
            published: BTreeMap::new(),
            start: Timestamp::from_second(1_800_000_000).unwrap(),
            now: Moment::default(),
            memory: Memory::default(),
            retries: Retries::default(),
            version: 0,
        };
        world.snapshot.agents.replace(Store::default());
        world.snapshot.remediations.replace(Store::default());
        world.snapshot.namespace = "picket-system".into();
        world.configure_csi(json!([{"clusterID": "rook-ceph", "monitors": ["10.1.0.250:6789"]}]));
        world.add_class("block", RBD, "rook-ceph", "rbd-secret");
        world.add_class("a-files", CEPHFS, "rook-ceph", "cephfs-secret");
        world.set_backend(json!({"namespace": "rook-ceph", "clusterID": "rook-ceph"}));
        world.set_policy(json!({"mode": "Enforce"}));
        world
    }

    pub fn put<T: Cached>(&mut self, store: StoreIn<T>, object: Value) {
        self.store(store, serde_json::from_value(object).unwrap());
    }

    fn store<T: Cached>(&mut self, store: StoreIn<T>, mut object: T::Object) {
        self.version += 1;
        let created = Time(self.wall());
        let metadata = object.meta_mut();
        metadata.resource_version = Some(self.version.to_string());
        metadata.uid.get_or_insert(format!("{:08x}-uid", self.version));
        metadata.creation_timestamp.get_or_insert(created);
        metadata.generation.get_or_insert(1);
        store(&mut self.snapshot).put(object, self.now);
    }

    pub fn remove<T: Cached>(&mut self, store: StoreIn<T>, name: &str) {
        let deleted = ObjectMeta {
            name: Some(name.into()),
            resource_version: Some(u64::MAX.to_string()),
            ..Default::default()
        };
        store(&mut self.snapshot).remove(&deleted);
    }

    pub fn configure_csi(&mut self, clusters: Value) {
        let metadata = json!({"name": "ceph-csi-config", "namespace": "rook-ceph"});
        self.put(
            |s| &mut s.csi_configs[0],
            json!({"metadata": metadata, "data": {"config.json": clusters.to_string()}}),
        );
    }

    pub fn add_class(&mut self, name: &str, driver: &str, cluster_id: &str, secret: &str) {
        let parameters = json!({
            "clusterID": cluster_id,
            "csi.storage.k8s.io/provisioner-secret-name": secret,
            "csi.storage.k8s.io/provisioner-secret-namespace": "rook-ceph",
        });
        self.put(
            |s| &mut s.storage_classes,
            json!({"metadata": {"name": name}, "provisioner": driver, "parameters": parameters}),
        );
    }

    pub fn set_backend(&mut self, spec: Value) {
        self.put(|s| &mut s.backends, json!({"metadata": {"name": "ceph"}, "spec": spec}));
    }

    pub fn set_policy(&mut self, spec: Value) {
        self.put(|s| &mut s.policies, json!({"metadata": {"name": "default"}, "spec": spec}));
    }

    /// The volume, its claim and its handle all have this name.
    pub fn add_volume(&mut self, name: &str, driver: &str, cluster_id: &str, mode: &str) {
        let csi = json!({"driver": driver, "volumeHandle": name, "volumeAttributes": {"clusterID": cluster_id}});
        let spec = json!({"csi": csi, "accessModes": [mode], "claimRef": {"namespace": "default", "name": name}});
        self.put(
            |s| &mut s.volumes,
            json!({"metadata": {"name": name}, "spec": spec, "status": {"phase": "Bound"}}),
        );
    }

    /// Its name is its UID too, and up to a dot its controller's. Its volumes are in use on the node.
    pub fn add_pod(&mut self, node: &str, name: &str, controller: Option<&str>, volumes: Value) {
        let owners = controller.map(|kind| json!([{"apiVersion": "v1", "kind": kind, "name": "o", "uid": name.split('.').next(), "controller": true}]));
        let claims = volumes
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
        let ids = claims.filter_map(|claim| self.snapshot.volumes.get(claim)?.id.clone());
        let in_use: Vec<_> =
            ids.map(|id| format!("kubernetes.io/csi/{}^{}", id.driver, id.handle)).collect();
        let machine = self.machine(node);
        machine.volumes_in_use.extend(in_use);
        machine.volumes_in_use.dedup();
        machine.pods.push(json!({
            "metadata": {"name": name, "namespace": "default", "uid": name, "ownerReferences": owners},
            "spec": {"containers": [], "volumes": volumes},
        }));
    }

    pub fn request_failover(&mut self, name: &str, node: &str) {
        self.put(
            |s| &mut s.failovers,
            json!({"metadata": {"name": name}, "spec": {"nodeName": node}}),
        );
    }

    pub fn machine(&mut self, node: &str) -> &mut Machine {
        self.machines.get_mut(node).unwrap()
    }

    pub fn cut(&mut self, node: &str) {
        let now = self.now;
        let machine = self.machine(node);
        (machine.silent_since, machine.agent_runs, machine.kubelet_runs) =
            (Some(now), false, false);
    }

    pub fn heal(&mut self, node: &str) {
        let machine = self.machine(node);
        (machine.silent_since, machine.agent_runs, machine.kubelet_runs, machine.ready) =
            (None, true, true, "True");
    }

    /// As after a short silence, when the kubelet has no reason to write its Node.
    pub fn heal_with_its_node_unchanged(&mut self, node: &str) {
        self.heal(node);
        self.published.insert(node.into(), (self.machines[node].clone(), self.misses_taints));
    }

    pub fn delete_node(&mut self, node: &str) {
        self.cut(node);
        self.machine(node).has_node = false;
        self.remove(|s| &mut s.nodes, node);
        self.remove(|s| &mut s.leases, node);
    }

    /// Passes that much time in one step.
    pub fn leap(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        // Or every report would be out of date.
        self.run_machines();
    }

    /// Cuts n2 off, and waits until its failover has had the time to release its volumes.
    pub fn lose_n2(&mut self) {
        self.cut("n2");
        self.run(12);
    }

    pub fn failovers(&self) -> Vec<&Failover> {
        self.snapshot.failovers.values().collect()
    }

    pub fn failover(&self) -> &Failover {
        let [failover] = self.failovers()[..] else {
            panic!("not one failover: {:#?}", self.failovers())
        };
        failover
    }

    pub fn status(&self) -> &FailoverStatus {
        self.failover().status.as_ref().unwrap()
    }

    /// The one failover's phase and reason.
    pub fn state(&self) -> (Phase, &str) {
        (self.status().phase, &self.status().conditions[0].reason)
    }

    /// What the node's unfinished failover is waiting for.
    pub fn reason_of(&self, node: &str) -> &str {
        let mut own = self.snapshot.failovers.values().filter(|it| it.spec.node_name == node);
        own.find_map(Failover::waiting).map_or("nothing", |waiting| &waiting.reason)
    }

    pub fn slots(&self) -> Vec<&str> {
        let status = self.snapshot.policies.get("default").unwrap().status.as_ref().unwrap();
        status.slots.iter().map(|slot| slot.node.as_str()).collect()
    }

    pub fn condition(&self, node: &str, type_: &str) -> &str {
        let conditions =
            &self.snapshot.healths.get(node).unwrap().status.as_ref().unwrap().conditions;
        &conditions.iter().find(|condition| condition.type_ == type_).unwrap().reason
    }

    pub fn is_tainted(&self, node: &str) -> bool {
        self.snapshot.nodes.get(node).unwrap().has_taint(FENCED_TAINT)
    }

    pub fn fenced(&self) -> Vec<&str> {
        self.blocklist.iter().map(String::as_str).collect()
    }

    pub fn run(&mut self, seconds: u64) {
        (0..seconds * 4).for_each(|_| self.tick());
    }

    pub fn tick(&mut self) {
        self.now = self.now + TICK;
        self.run_machines();
        self.run_csi_addons();
        self.run_scheduler();
        let passes = (0..50).take_while(|_| self.run_fencer()).count();
        assert!(passes < 50, "the planner does not come to rest");
    }

    pub fn wall(&self) -> Timestamp {
        self.start + self.now.since(Moment::default())
    }

    fn run_csi_addons(&mut self) {
        let undone = self.snapshot.fences.values().filter(|it| it.progress() != Progress::Done);
        for mut object in undone.cloned().collect::<Vec<NetworkFence>>() {
            let is_down = self.cluster_down.is_some_and(|id| {
                object.spec.parameters.get("clusterID").is_some_and(|it| it == id)
            });
            let csi_addons = if is_down { CsiAddons::Fails } else { self.csi_addons };
            let (result, message) = match (csi_addons, object.spec.fence_state) {
                (CsiAddons::Absent, _) => continue,
                (CsiAddons::Fails, _) | (CsiAddons::CannotUnfence, Wanted::Unfenced) => {
                    ("Failed", "permission denied")
                }
                (_, Wanted::Fenced) => {
                    self.blocklist.extend(object.spec.cidrs.clone());
                    ("Succeeded", "fencing operation successful")
                }
                (CsiAddons::Works, Wanted::Unfenced) => {
                    self.blocklist.retain(|cidr| !object.spec.cidrs.contains(cidr));
                    ("Succeeded", "unfencing operation successful")
                }
            };
            self.requests += usize::from(result == "Succeeded");
            object.status =
                Some(NetworkFenceStatus { result: result.into(), message: message.into() });
            self.put(|s| &mut s.fences, json!(object));
        }
    }

    /// These writes never end, so a fencer that died at each could sit out no long wait.
    fn is_routine(&self, action: &Action) -> bool {
        let is_only_confirmed = |new: Value, stored: Value| {
            let [new, stored] = [new, stored].map(|mut object| {
                object["status"]["checkedAt"].take();
                object["status"].take()
            });
            new == stored
        };
        let Snapshot { policies, backends, .. } = &self.snapshot;
        match action {
            Action::SetPolicyStatus { policy, .. } => {
                is_only_confirmed(json!(policy), json!(policies.get(&policy.name_any())))
            }
            Action::SetBackendStatus { backend, .. } => {
                is_only_confirmed(json!(backend), json!(backends.get(&backend.name_any())))
            }
            _ => matches!(action, Action::GiveOrders(_) | Action::SetHealthSummary { .. }),
        }
    }

    /// Returns whether there was anything to do.
    fn run_fencer(&mut self) -> bool {
        let now = Now { moment: self.now, wall: self.wall() };
        self.snapshot.forget_old_reads(self.now);
        self.snapshot.failures = self.retries.failures(self.now);
        let Plan { mut actions, news, .. } = plan(&self.snapshot, &mut self.memory, now);
        actions.retain(|action| !self.backs_off(action));
        self.events.extend(news.into_iter().map(|news| news.finding.reason));
        for action in &actions {
            self.writes += usize::from(!action.is_read());
            let may_crash = !action.is_read() && !self.is_routine(action);
            if !self.execute(action) {
                continue;
            }
            self.events.extend(action.news().iter().map(|news| news.finding.reason.clone()));
            if self.crashes && may_crash {
                self.memory = Memory::default();
                break;
            }
        }
        !actions.is_empty()
    }
}

pub fn claim(name: &str) -> Value {
    json!({"name": name, "persistentVolumeClaim": {"claimName": name}})
}
