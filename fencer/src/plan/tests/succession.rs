//! Other machines take over a fenced node's name or address.

use picket_api::failover::{FENCED_ADDRESS_TAINT, Phase};
use picket_api::node_health::{CephClient, ClientKind};
use serde_json::json;

use super::world::{CsiAddons, RBD, World, claim};

fn lost_for_good(addresses: &str) -> World {
    let mut world = World::new(4);
    world.machine("n2").address = addresses.into();
    world.run(1);
    world.lose_n2();
    world.machine("n2").ready = "Unknown";
    world.run(1);
    world
}

fn replace_n2(world: &mut World, address: &str) {
    let machine = world.machine("n2");
    (machine.system_uuid, machine.boot_id, machine.address) =
        ("new".into(), "new".into(), address.into());
    world.heal("n2");
    world.run(12);
}

/// As where the nodes reach Ceph from their InternalIPs.
fn list_in_node(world: &mut World, node: &str, address: &str) {
    world.machine(node).node_addresses.push(address.into());
}

fn is_warned(world: &World, node: &str) -> bool {
    world.snapshot.nodes.get(node).unwrap().has_taint(FENCED_ADDRESS_TAINT)
}

#[test]
fn a_replacement_with_a_new_address_is_protected_while_the_old_fence_stands() {
    let mut world = lost_for_good("10.1.0.2");
    replace_n2(&mut world, "10.1.0.20");
    assert_eq!(
        (world.state(), world.is_tainted("n2")),
        ((Phase::Quarantined, "MachineReplaced"), false)
    );
    world.add_volume("more", RBD, "rook-ceph", "ReadWriteOnce");
    world.add_pod("n2", "more", Some("Job"), json!([claim("more")]));
    world.run(30);
    assert_eq!(world.deleted.len(), 1, "the old fence says nothing about the new machine's pods");
    world.lose_n2();
    assert_eq!((world.fenced(), world.deleted.len()), (vec!["10.1.0.2/32", "10.1.0.20/32"], 2));
    world.heal("n2");
    world.run(45);
    assert_eq!((world.fenced(), world.is_tainted("n2")), (vec!["10.1.0.2/32"], false));
}

#[test]
fn a_replacement_that_could_not_be_fenced_is_untainted_too() {
    let mut world = lost_for_good("10.1.0.2");
    let spec = json!({"fenceState": "Unfenced", "cidrs": ["10.1.0.20/32"]});
    world.put(|s| &mut s.fences, json!({"metadata": {"name": "by-hand"}, "spec": spec}));
    replace_n2(&mut world, "10.1.0.20");
    assert_eq!(world.condition("n2", "Fenceable"), "UnfenceLeftover");
    assert!(!world.is_tainted("n2"));
}

#[test]
fn no_pod_is_removed_after_a_boot_that_its_deleted_node_left_no_record_of() {
    let mut world = World::new(3);
    world.csi_addons = CsiAddons::Absent;
    world.lose_n2();
    world.denied.insert("GiveOrders".into());
    world.machine("n2").boot_id = "second".into();
    world.run(1);
    world.delete_node("n2");
    world.csi_addons = CsiAddons::Works;
    world.run(5);
    assert_eq!((world.status().phase, world.deleted.len()), (Phase::Quarantined, 0));
}

#[test]
fn a_replacement_with_the_old_address_ends_the_failover() {
    let mut world = lost_for_good("10.1.0.2");
    list_in_node(&mut world, "n2", "10.1.0.2");
    replace_n2(&mut world, "10.1.0.2");
    assert_eq!((world.status().phase, world.fenced().len()), (Phase::Completed, 0));
    assert!(!world.is_tainted("n2") && !is_warned(&world, "n2"));
    assert!(world.snapshot.fences.values().next().is_none());
}

#[test]
fn an_address_that_the_heirs_node_does_not_list_waits_for_the_override() {
    let mut world = lost_for_good("10.1.0.2");
    replace_n2(&mut world, "10.1.0.2");
    let blockers: Vec<_> = world.status().blockers.iter().map(|it| it.reason.as_str()).collect();
    assert_eq!(
        (blockers, world.fenced()),
        (vec!["MachineReplaced", "AddressClaimed"], vec!["10.1.0.2/32"])
    );
    super::overrides::set_override(&mut world, true);
    world.run(2);
    assert_eq!((world.status().phase, world.fenced().len()), (Phase::Completed, 0));
    assert!(!world.is_tainted("n2") && !is_warned(&world, "n2"));
}

#[test]
fn only_the_inherited_address_is_lifted_and_its_new_holder_is_fenceable_again() {
    for crashes in [false, true] {
        let mut world = lost_for_good("10.1.0.2 fd00::2");
        world.crashes = crashes;
        world.machine("n3").address = "10.1.0.2".into();
        list_in_node(&mut world, "n3", "10.1.0.2");
        world.run(20);
        assert_eq!(
            (world.state(), world.fenced()),
            ((Phase::Quarantined, "NodeAway"), vec!["fd00::2/128"])
        );
        assert_eq!(
            (is_warned(&world, "n3"), world.condition("n3", "Fenceable")),
            (false, "AddressKnown")
        );
        assert_eq!(world.snapshot.fences.values().count(), 1);
    }
}

#[test]
fn each_doubt_about_a_new_holder_keeps_the_fence() {
    type Doubt = fn(&mut World);
    let doubts: [Doubt; 4] = [
        |world| world.machine("n3").is_behind_nat = true,
        |world| {
            let client =
                CephClient { kind: ClientKind::Mapping, name: "rbd0".into(), volume: None };
            world.machine("n3").clients.found = vec![client];
        },
        |world| world.machine("n3").clients.incomplete = Some("no /proc".into()),
        |world| world.machine("n2").agent_runs = true,
    ];
    for doubt in doubts {
        let mut world = lost_for_good("10.1.0.2");
        world.machine("n3").address = "10.1.0.2".into();
        list_in_node(&mut world, "n3", "10.1.0.2");
        doubt(&mut world);
        world.run(120);
        assert_eq!((world.fenced(), is_warned(&world, "n3")), (vec!["10.1.0.2/32"], true));
        assert_eq!(world.condition("n3", "Fenceable"), "AddressFenced");
        assert!(world.events.iter().any(|reason| reason == "AddressFenced"));
    }
}

#[test]
fn the_old_fence_never_covers_the_pods_of_a_replacement_whose_node_is_deleted() {
    let mut world = lost_for_good("10.1.0.2");
    let orders = json!(world.snapshot.healths.get("n2"));
    replace_n2(&mut world, "10.1.0.20");
    world.add_pod("n2", "new", Some("Job"), json!([claim("data")]));
    world.set_policy(json!({"mode": "Enforce", "triggers": {"nodeDeleted": false}}));
    world.delete_node("n2");
    world.put(|s| &mut s.healths, orders);
    world.run(30);
    assert_eq!(world.deleted.len(), 1);
}

#[test]
fn an_address_is_inherited_on_every_backend_at_once() {
    let mut world = World::new(4);
    world.add_class("second", RBD, "second", "secret");
    let spec = json!({"namespace": "rook-ceph", "clusterID": "second", "monitors": ["other"]});
    world.put(|s| &mut s.backends, json!({"metadata": {"name": "second"}, "spec": spec}));
    world.run(1);
    world.lose_n2();
    assert_eq!(world.status().fences.len(), 2);
    list_in_node(&mut world, "n2", "10.1.0.2");
    replace_n2(&mut world, "10.1.0.2");
    assert_eq!((world.status().phase, world.fenced().len()), (Phase::Completed, 0));
}

#[test]
fn an_address_that_the_network_plugin_has_given_to_another_node_is_lifted() {
    let join = r#"{"default":{"ipv4":"10.1.0.2/16"}}"#;
    for (annotations, is_on_no_interface, fenced) in [
        (json!({"projectcalico.org/IPv4VXLANTunnelAddr": "10.1.0.2"}), false, 0),
        (json!({"k8s.ovn.org/node-gateway-router-lrp-ifaddrs": join}), true, 0),
        (json!({"projectcalico.org/IPv4VXLANTunnelAddr": "10.1.0.3"}), false, 1),
        (json!({"example.com/any": "10.1.0.2"}), false, 1),
    ] {
        let mut world = lost_for_good("10.1.0.2");
        let holder = world.machine("n3");
        (holder.address, holder.is_behind_nat) = ("10.1.0.2".into(), is_on_no_interface);
        holder.annotations = annotations.clone();
        world.run(20);
        assert_eq!(
            (world.fenced().len(), is_warned(&world, "n3")),
            (fenced, fenced > 0),
            "{annotations}"
        );
    }
}

#[test]
fn a_pod_range_counts_only_on_an_interface_and_once_the_old_node_is_deleted() {
    let range = json!({"network.cilium.io/ipv4-pod-cidr": "10.1.0.0/24"});
    for (annotations, pod_cidrs) in [(json!({}), json!(["10.1.0.0/24"])), (range, json!([]))] {
        for is_behind_nat in [false, true] {
            let mut world = lost_for_good("10.1.0.2");
            let holder = world.machine("n3");
            (holder.address, holder.is_behind_nat) = ("10.1.0.2".into(), is_behind_nat);
            (holder.annotations, holder.pod_cidrs) = (annotations.clone(), pod_cidrs.clone());
            world.run(60);
            assert_eq!((world.fenced().len(), world.state().1), (1, "AddressClaimed"));
            world.delete_node("n2");
            world.run(20);
            let is_over = world.status().phase == Phase::Completed;
            assert_eq!((world.fenced().is_empty(), is_over), (!is_behind_nat, !is_behind_nat));
        }
    }
}

#[test]
fn a_replacement_with_the_old_address_waits_while_a_removal_may_land() {
    let mut world = World::new(4);
    world.unanswered.insert("RemovePods".into());
    world.lose_n2();
    list_in_node(&mut world, "n2", "10.1.0.2");
    replace_n2(&mut world, "10.1.0.2");
    world.run(30);
    assert_eq!((world.status().phase, world.fenced()), (Phase::Quarantined, vec!["10.1.0.2/32"]));
    world.run(40);
    assert_eq!((world.status().phase, world.fenced().len()), (Phase::Completed, 0));
}
