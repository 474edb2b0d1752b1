//! Kubelets that renew their Leases every 30 s.

use picket_api::failover::Phase;

use super::world::World;

fn with_long_leases() -> World {
    let mut world = World::new(3);
    world.machines.values_mut().for_each(|machine| machine.lease_seconds = 120);
    world.run(21);
    world
}

#[test]
fn a_node_fails_over_once_it_has_missed_its_turn_and_then_rejoins() {
    let mut world = with_long_leases();
    world.cut("n2");
    world.run(30);
    assert!(world.failovers().is_empty(), "its kubelet has not had its turn");
    world.run(3);
    assert_eq!(world.status().phase, Phase::Quarantined);
    world.heal("n2");
    world.run(62);
    assert_eq!(world.state(), (Phase::Completed, "Rejoined"));
}

#[test]
fn a_kubelet_that_renews_saves_a_node_that_nobody_reaches() {
    let mut world = with_long_leases();
    world.cut("n2");
    world.machine("n2").kubelet_runs = true;
    world.run(100);
    assert!(world.failovers().is_empty());
}
