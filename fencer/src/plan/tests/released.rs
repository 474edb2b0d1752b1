//! Failovers that the last release began, from the objects that it stored in a real cluster.

use std::fs;

use k8s_openapi::jiff::Timestamp;
use picket_api::failover::{FENCED_TAINT, Phase};
use picket_api::{CephBackend, Failover, FailoverPolicy, NodeHealth};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use strum::VariantArray;

use super::world::World;
use crate::snapshot::{Snapshot, Store};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/released/objects");
/// Longer than the wait for a repeated unfence.
const LONGEST_REJOIN: u64 = 300;

struct Stored(Vec<Value>);

impl Stored {
    fn read(name: &str) -> Self {
        let text = fs::read(format!("{FOLDER}/{name}.json")).unwrap();
        let mut list: Value = serde_json::from_slice(&text).unwrap();
        Self(serde_json::from_value(list["items"].take()).unwrap())
    }

    fn all() -> impl Iterator<Item = Self> {
        let files = fs::read_dir(FOLDER).unwrap().map(|it| it.unwrap().file_name());
        files.filter_map(|file| file.to_str()?.strip_suffix(".json").map(Self::read))
    }

    fn of(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    fn opens_whole<T: Serialize + DeserializeOwned>(&self, kind: &'static str) -> Vec<T> {
        let open = |stored: &Value| {
            let opened: T = serde_json::from_value(stored.clone()).unwrap();
            assert_eq!(json!(opened), *stored);
            opened
        };
        let opened = Vec::from_iter(self.of(kind).map(open));
        assert!(!opened.is_empty(), "there is no {kind}");
        opened
    }

    /// The last time that a kubelet or the fencer wrote down.
    fn time(&self) -> Timestamp {
        let renewals = self.of("Lease").map(|lease| &lease["spec"]["renewTime"]);
        let timeline = self.of("Failover").flat_map(|it| it["status"]["timeline"].as_array());
        let times = renewals.chain(timeline.flatten().map(|entry| &entry["time"]));
        times.map(|time| text(time).parse().unwrap()).max().unwrap()
    }

    /// A fencer of today's that has just started in that cluster.
    fn world(&self) -> World {
        let mut world = World::bare(self.of("Node").count());
        world.snapshot = Snapshot::default();
        world.snapshot.agents.replace(Store::default());
        world.start = self.time();
        for object in self.0.iter().cloned() {
            match text(&object["kind"]).as_str() {
                "CephBackend" => world.put(|s| &mut s.backends, object),
                "ConfigMap" => world.put(|s| &mut s.csi_configs[0], object),
                "Failover" => world.put(|s| &mut s.failovers, object),
                "FailoverPolicy" => world.put(|s| &mut s.policies, object),
                "Lease" => world.put(|s| &mut s.leases, object),
                "NetworkFence" => add_fence(&mut world, object),
                "Node" => add_node(&mut world, &object),
                "NodeHealth" => add_health(&mut world, object),
                "PersistentVolume" => world.put(|s| &mut s.volumes, object),
                "Pod" => {
                    let machine = world
                        .machines
                        .get_mut(object["spec"]["nodeName"].as_str().unwrap_or_default());
                    machine.into_iter().for_each(|machine| machine.pods.push(object.clone()));
                }
                "StorageClass" => world.put(|s| &mut s.storage_classes, object),
                other => panic!("what is a {other} for?"),
            }
        }
        world
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().map(text).collect()
}

fn add_fence(world: &mut World, fence: Value) {
    if fence["status"]["message"] == "fencing operation successful" {
        world.blocklist.extend(texts(&fence["spec"]["cidrs"]));
    }
    world.put(|s| &mut s.fences, fence);
}

fn add_node(world: &mut World, node: &Value) {
    let (machine, status) = (world.machine(&text(&node["metadata"]["name"])), &node["status"]);
    machine.node_uid = Some(text(&node["metadata"]["uid"]));
    machine.labels = node["metadata"]["labels"].clone();
    machine.taints = json!(node["spec"]["taints"].as_array().cloned().unwrap_or_default());
    machine.system_uuid = text(&status["nodeInfo"]["systemUUID"]);
    machine.boot_id = text(&status["nodeInfo"]["bootID"]);
    let addresses = status["addresses"].as_array().into_iter().flatten();
    let addresses = addresses.filter(|it| it["type"] == "InternalIP");
    machine.node_addresses = addresses.map(|it| text(&it["address"])).collect();
    machine.volumes_in_use = texts(&status["volumesInUse"]);
}

fn add_health(world: &mut World, health: Value) {
    let addresses = texts(&health["status"]["report"]["backends"][0]["addresses"]);
    world.machine(&text(&health["metadata"]["name"])).address = addresses.join(" ");
    world.put(|s| &mut s.healths, health);
}

fn ends_as(world: &mut World, end: (Phase, &str)) {
    for _ in 0..LONGEST_REJOIN {
        world.run(1);
        if world.failover().phase().is_finished() {
            break;
        }
    }
    // For the drill of a backend to end too.
    world.run(5);
    assert_eq!(world.state(), end);
    assert_eq!((world.fenced(), world.snapshot.fences.values().len()), (vec![], 0));
    assert!(world.snapshot.nodes.values().all(|node| !node.has_taint(FENCED_TAINT)));
    assert_eq!(world.slots(), [""; 0]);
}

/// For a failover whose node is still off.
fn quarantines_and_rejoins(mut world: World) {
    world.run(30);
    assert_eq!(world.state(), (Phase::Quarantined, "NodeAway"));
    assert_eq!(world.fenced(), ["10.77.1.12/32"]);
    assert!(world.is_tainted("n2"));
    let n2 = world.machine("n2");
    assert_eq!((n2.pods.len(), n2.volumes_in_use.len()), (0, 0));

    n2.boot_id = "after the power cut".into();
    world.heal("n2");
    ends_as(&mut world, (Phase::Completed, "Rejoined"));
}

fn with_n2_off(name: &str) -> World {
    let mut world = Stored::read(name).world();
    world.cut("n2");
    world
}

#[test]
fn every_kind_opens_whole_and_every_phase_is_there() {
    let mut phases = Vec::new();
    for stored in Stored::all() {
        stored.opens_whole::<CephBackend>("CephBackend");
        stored.opens_whole::<FailoverPolicy>("FailoverPolicy");
        stored.opens_whole::<NodeHealth>("NodeHealth");
        phases.extend(stored.opens_whole::<Failover>("Failover").iter().map(Failover::phase));
    }
    phases.sort();
    phases.dedup();
    assert_eq!(phases, Phase::VARIANTS);
}

#[test]
fn a_paused_one_stays_paused_and_then_goes_on() {
    let mut world = with_n2_off("pending");
    world.run(30);
    assert_eq!((world.state(), world.fenced()), ((Phase::Pending, "Paused"), vec![]));
    let mut policy = world.snapshot.policies.get("default").unwrap().clone();
    policy.spec.paused_until = None;
    world.put(|s| &mut s.policies, json!(policy));
    quarantines_and_rejoins(world);
}

#[test]
fn one_that_is_fencing_goes_on() {
    quarantines_and_rejoins(with_n2_off("fencing"));
}

#[test]
fn one_that_is_evacuating_goes_on() {
    quarantines_and_rejoins(with_n2_off("evacuating"));
}

#[test]
fn one_that_is_quarantined_rejoins() {
    quarantines_and_rejoins(with_n2_off("quarantined"));
}

#[test]
fn one_that_is_unfencing_completes() {
    ends_as(&mut Stored::read("unfencing").world(), (Phase::Completed, "Rejoined"));
}

/// Its request may have reached Ceph, so the pods' mounts may be broken.
#[test]
fn one_that_was_called_off_is_rolled_back_and_its_pods_are_restarted() {
    let mut world = Stored::read("unfencing-called-off").world();
    ends_as(&mut world, (Phase::Aborted, "RolledBack"));
    world.deleted.sort();
    assert_eq!(world.deleted, ["cephfs-0", "rbd-0"].map(|pod| (pod.to_owned(), false)));
}

#[test]
fn one_that_has_ended_is_left_as_it_is() {
    for name in ["completed", "aborted", "observed"] {
        let mut world = Stored::read(name).world();
        let before = world.status().clone();
        ends_as(&mut world, (before.phase, &before.conditions[0].reason));
        assert_eq!(world.status().timeline, before.timeline, "{name}");
        assert_eq!(world.deleted, [], "{name}");
    }
}

#[test]
fn one_that_is_restored_from_a_backup_fences_nothing() {
    let mut cluster = Stored::read("completed");
    let mut backup = Stored::read("quarantined").of("Failover").next().unwrap().clone();
    backup["metadata"]["uid"] = "restored".into();
    backup["metadata"]["creationTimestamp"] = "2099-01-01T00:00:00Z".into();
    cluster.0.retain(|object| object["kind"] != "Failover");
    cluster.0.push(backup);
    let mut world = cluster.world();
    ends_as(&mut world, (Phase::Aborted, "Restored"));
    assert_eq!(world.deleted, []);
}
