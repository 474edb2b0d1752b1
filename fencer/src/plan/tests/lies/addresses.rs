//! A node reports another's address.

use picket_api::failover::Phase;
use serde_json::{Value, json};

use crate::plan::tests::world::{CEPHFS, CsiAddons, RBD, World, claim};

/// n2, the liar, has a pod to move. n3 has a pod that a fence would cut off.
fn with_a_victim() -> World {
    let mut world = World::new(4);
    world.add_volume("files", CEPHFS, "rook-ceph", "ReadWriteMany");
    world.add_pod("n3", "web", Some("ReplicaSet"), json!([claim("files")]));
    // Such a volume is not attached, so the Node does not name it.
    world.machine("n3").volumes_in_use.clear();
    world
}

fn silence_n3s_agent(world: &mut World) {
    world.machine("n3").agent_runs = false;
}

fn lose_n3s_report(world: &mut World) {
    silence_n3s_agent(world);
    world.remove(|s| &mut s.healths, "n3");
}

fn reboot_n3_with_another_address(world: &mut World) {
    silence_n3s_agent(world);
    (world.machine("n3").boot_id, world.machine("n3").address) = ("2".into(), "10.1.0.33".into());
}

type Circumstance = fn(&mut World);
/// What n3 is going through, the address that n2 claims, and the reason that holds n2's failover.
const CLAIMS: [(Circumstance, &str, &str); 7] = [
    (|_| {}, "10.1.0.3", "AddressShared"),
    (|_| {}, "10.0.0.3", "AddressShared"),
    (|_| {}, "::ffff:10.1.0.3", "AddressInvalid"),
    (|_| {}, "0.0.0.0", "AddressInvalid"),
    (silence_n3s_agent, "10.1.0.3", "AddressShared"),
    (lose_n3s_report, "10.1.0.3", "AddressUnverified"),
    (reboot_n3_with_another_address, "10.1.0.33", "AddressUnverified"),
];

#[test]
fn a_node_is_not_fenced_with_anothers_address() {
    for (circumstance, address, reason) in CLAIMS {
        let mut world = with_a_victim();
        circumstance(&mut world);
        world.run(1);
        world.machine("n2").address = format!("10.1.0.2 {address}");
        world.run(2);
        assert_eq!(world.condition("n2", "Fenceable"), reason, "{address}");
        world.request_failover("by-hand", "n2");
        world.run(2);
        assert_eq!((world.state(), world.fenced()), ((Phase::Pending, reason), vec![]));
    }
}

#[test]
fn nor_does_its_fence_grow_by_one() {
    for (circumstance, address, reason) in CLAIMS {
        let mut world = with_a_victim();
        circumstance(&mut world);
        world.csi_addons = CsiAddons::Absent;
        world.request_failover("by-hand", "n2");
        world.run(11);
        assert_eq!(world.status().phase, Phase::Fencing, "{address}");
        world.machine("n2").address = format!("10.1.0.2 {address}");
        world.csi_addons = CsiAddons::Works;
        world.run(2);
        assert_eq!(
            (world.state(), world.fenced()),
            ((Phase::Evacuating, reason), vec!["10.1.0.2/32"])
        );
    }
}

#[test]
fn a_node_with_no_agent_holds_up_no_address_that_anything_else_vouches_for() {
    let vouchers: [Circumstance; 4] = [
        // It was on record before.
        |world| world.machine("n2").address = "10.1.0.2".into(),
        |world| world.machine("n2").node_addresses.push("10.1.0.20".into()),
        |world| world.machine("n3").pods.clear(),
        |world| world.machine("n3").agent_runs = true,
    ];
    for vouch in vouchers {
        let mut world = with_a_victim();
        lose_n3s_report(&mut world);
        world.machine("n2").address = "10.1.0.20".into();
        world.run(2);
        assert_eq!(world.condition("n2", "Fenceable"), "AddressUnverified");
        vouch(&mut world);
        world.run(6);
        world.lose_n2();
        assert_eq!((world.status().phase, world.fenced().len()), (Phase::Quarantined, 1));
    }
}

#[test]
fn an_old_list_of_pods_does_not_rule_a_node_out() {
    let mut world = World::new(4);
    lose_n3s_report(&mut world);
    world.machine("n2").address = "10.1.0.20".into();
    world.run(11);
    assert_eq!(world.condition("n2", "Fenceable"), "AddressKnown");
    world.add_pod("n3", "late", Some("Job"), json!([claim("data")]));
    world.machine("n2").address = "10.1.0.3".into();
    world.run(1);
    assert_eq!(world.condition("n2", "Fenceable"), "AddressUnverified");
}

#[test]
fn many_nodes_with_no_agent_are_listed_only_once_no_more_of_them_report() {
    let mut world = World::bare(24);
    let names: Vec<_> = (5..=24).map(|number| format!("n{number}")).collect();
    names.iter().for_each(|name| world.machine(name).agent_runs = false);
    for name in &names[..3] {
        world.run(3);
        assert_eq!(world.condition("n2", "Fenceable"), "AddressUnverified");
        assert!(world.snapshot.pods.is_empty());
        world.machine(name).agent_runs = true;
    }
    world.run(7);
    assert_eq!(world.condition("n2", "Fenceable"), "AddressKnown");
}

#[test]
fn an_address_is_shared_across_backends_that_are_one_cluster() {
    for (monitor, reason) in [("10.1.0.250:6789", "AddressShared"), ("10.2.0.1", "AddressKnown")] {
        let mut world = World::bare(3);
        world.machine("n2").labels = json!({"backend": "second"});
        let selector =
            |operator| json!({"matchExpressions": [{"key": "backend", "operator": operator}]});
        world.set_backend(json!({"namespace": "rook-ceph", "clusterID": "rook-ceph", "nodeSelector": selector("DoesNotExist")}));
        world.add_class("second", RBD, "second", "secret");
        let spec = json!({"namespace": "rook-ceph", "clusterID": "second", "monitors": [monitor], "nodeSelector": selector("Exists")});
        world.put(|s| &mut s.backends, json!({"metadata": {"name": "second"}, "spec": spec}));
        world.machine("n2").address = "10.1.0.3".into();
        world.run(2);
        assert_eq!(world.condition("n2", "Fenceable"), reason);
    }
}

fn claim_n2s_address(report: &mut Value) {
    let backend = &mut report["backends"][0];
    backend["addresses"] = json!(["10.1.0.2"]);
    backend["localAddresses"] = json!(["10.1.0.2"]);
}

#[test]
fn a_false_claim_of_the_address_lifts_no_fence() {
    let losses: [Circumstance; 2] =
        [|world| world.machine("n2").ready = "Unknown", |world| world.delete_node("n2")];
    for loss in losses {
        let mut world = World::new(4);
        world.lose_n2();
        loss(&mut world);
        world.machine("n3").lie = claim_n2s_address;
        world.run(25);
        assert_eq!(
            (world.state(), world.fenced()),
            ((Phase::Quarantined, "AddressClaimed"), vec!["10.1.0.2/32"])
        );
    }
}

#[test]
fn a_liars_own_unfence_leaves_anothers_address_fenced() {
    let mut world = World::new(4);
    world.add_volume("more", RBD, "rook-ceph", "ReadWriteOnce");
    world.add_pod("n3", "more", Some("Job"), json!([claim("more")]));
    world.delete_node("n2");
    world.run(5);
    world.csi_addons = CsiAddons::Absent;
    world.request_failover("by-hand", "n3");
    world.run(1);
    world.machine("n3").lie = claim_n2s_address;
    world.csi_addons = CsiAddons::Works;
    world.run(5);
    world.machine("n3").lie = |_| {};
    world.run(45);
    assert_eq!(
        (world.reason_of("n3"), world.fenced()),
        ("AddressStillFenced", vec!["10.1.0.2/32"])
    );
}
