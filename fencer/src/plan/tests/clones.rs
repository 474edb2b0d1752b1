//! Machines that share a system UUID.

use picket_api::failover::Phase;
use picket_api::node_health::SHARED_SYSTEM_UUID;
use serde_json::json;

use super::world::World;

fn set_cards(world: &mut World, cards: &[&str]) {
    let mut health = json!(world.snapshot.healths.get("n2"));
    health["status"]["hardwareAddresses"] = json!(cards);
    world.put(|s| &mut s.healths, health);
}

/// The address that its kubelet lists, the one that Ceph sees, and its cards.
type Looks = (&'static str, &'static str, &'static [&'static str]);

/// Why the failover of n2 ends or waits, once a machine with its UUID has booted under its name.
fn after_boot(had_twin: bool, cards: &[&str], (listed, seen, new_cards): Looks) -> String {
    let mut world = World::new(4);
    if had_twin {
        world.machine("n4").system_uuid = "machine-2".into();
        world.run(1);
        assert_eq!(world.condition("n2", SHARED_SYSTEM_UUID), SHARED_SYSTEM_UUID);
        assert!(world.events.iter().any(|it| it == SHARED_SYSTEM_UUID));
        world.delete_node("n4");
    }
    set_cards(&mut world, cards);
    world.run(11);
    world.lose_n2();
    assert_eq!(world.status().phase, Phase::Quarantined);
    let machine = world.machine("n2");
    (machine.boot_id, machine.node_addresses, machine.address) =
        ("second".into(), vec![listed.into()], seen.into());
    set_cards(&mut world, new_cards);
    world.heal("n2");
    world.run(45);
    assert_eq!(world.fenced().is_empty(), world.status().phase == Phase::Completed);
    world.state().1.to_owned()
}

#[test]
fn an_ordinary_reboot_rejoins() {
    for (had_twin, cards, looks) in [
        (false, &[][..], ("10.0.0.2", "10.1.0.2", &[][..])),
        (false, &[], ("10.0.0.2", "10.244.7.1", &[])),
        (false, &["a"], ("10.0.0.9", "10.244.7.1", &["a", "added"])),
        (true, &[], ("10.0.0.2", "10.1.0.2", &[])),
        (true, &["a"], ("10.0.0.2", "10.244.7.1", &["a"])),
    ] {
        assert_eq!(after_boot(had_twin, cards, looks), "Rejoined", "{had_twin} {looks:?}");
    }
}

#[test]
fn a_machine_that_could_be_a_clone_lifts_no_fence() {
    for (had_twin, cards, looks) in [
        (false, &[][..], ("10.0.0.9", "10.1.0.9", &[][..])),
        (false, &["a"], ("10.0.0.2", "10.1.0.9", &["b"])),
        (false, &["a", "bmc"], ("10.0.0.2", "10.1.0.9", &["b", "bmc"])),
        (true, &[], ("10.0.0.2", "10.1.0.9", &[])),
        (true, &["a"], ("10.0.0.9", "10.1.0.9", &["a"])),
    ] {
        assert_eq!(after_boot(had_twin, cards, looks), "MachineReplaced", "{had_twin} {looks:?}");
    }
    assert_eq!(after_boot(false, &["a"], ("10.0.0.2", "10.1.0.2", &[])), "Unidentified");
}

#[test]
fn a_machine_whose_node_was_deleted_first_is_still_known_by_its_address() {
    for (listed, expected) in [("10.0.0.2", "Rejoined"), ("10.0.0.9", "MachineReplaced")] {
        let mut world = World::new(3);
        world.cut("n2");
        world.delete_node("n2");
        world.run(5);
        assert_eq!(world.status().phase, Phase::Quarantined);
        let machine = world.machine("n2");
        (machine.boot_id, machine.node_addresses) = ("second".into(), vec![listed.into()]);
        (machine.has_node, machine.node_uid) = (true, Some("new".into()));
        world.heal("n2");
        world.run(45);
        assert_eq!(world.state().1, expected);
    }
}
