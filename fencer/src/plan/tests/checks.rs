use picket_api::failover_policy::CEPH_UNREACHABLE_TAINT;
use serde_json::{Value, json};

use super::world::World;

fn report(world: &mut World, node: &str, field: &str, value: Value) {
    let mut health = json!(world.snapshot.healths.get(node));
    health["status"][field] = value;
    world.put(|s| &mut s.healths, health);
}

fn mirrored(world: &World) -> (String, String) {
    let conditions = &world.snapshot.nodes.get("n2").unwrap().own_conditions;
    let condition =
        conditions.iter().find(|condition| condition.type_ == "PicketNetworkHealthy").unwrap();
    (condition.status.clone(), condition.reason.clone().unwrap())
}

fn tainted(world: &World) -> Vec<&str> {
    world
        .snapshot
        .nodes
        .iter()
        .filter(|(_, node)| node.has_taint(CEPH_UNREACHABLE_TAINT))
        .map(|(name, _)| name)
        .collect()
}

#[test]
fn conditions_are_mirrored_and_turn_unknown_when_the_agent_is_gone() {
    let mut world = World::new(3);
    assert_eq!(mirrored(&world), ("Unknown".into(), "NotChecked".into()));
    let sick = json!({"type": "NetworkHealthy", "status": "False", "reason": "LinkFlapping", "message": "m", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    report(&mut world, "n2", "conditions", json!([sick]));
    world.run(1);
    world.machine("n2").agent_runs = false;
    world.run(10);
    assert_eq!(
        mirrored(&world),
        ("False".into(), "LinkFlapping".into()),
        "a restart is no absence"
    );
    world.run(10);
    assert_eq!(mirrored(&world), ("Unknown".into(), "AgentGone".into()));
    world.machine("n2").agent_runs = true;
    world.run(1);
    assert_eq!(mirrored(&world).0, "False");
}

#[test]
fn a_node_that_alone_cannot_reach_ceph_is_tainted_if_the_policy_asks() {
    let mut world = World::new(4);
    world.machine("n2").reaches_monitor = false;
    for policy in
        [json!({"mode": "Enforce"}), json!({"mode": "Observe", "taintWhenCephUnreachable": true})]
    {
        world.set_policy(policy);
        world.run(20);
        assert!(tainted(&world).is_empty());
    }
    world.set_policy(json!({"mode": "Enforce", "taintWhenCephUnreachable": true}));
    world.run(11);
    assert_eq!(tainted(&world), ["n2"]);

    type Relief = fn(&mut World);
    let reliefs: [Relief; 3] = [
        |world| world.machine("n2").reaches_monitor = true,
        |world| world.machine("n2").agent_runs = false,
        |world| ["n1", "n3"].iter().for_each(|node| world.machine(node).reaches_monitor = false),
    ];
    for relief in reliefs {
        relief(&mut world);
        world.run(20);
        assert!(tainted(&world).is_empty());
        for (name, machine) in &mut world.machines {
            (machine.agent_runs, machine.reaches_monitor) = (true, name != "n2");
        }
        world.run(11);
        assert_eq!(tainted(&world), ["n2"]);
    }
}

#[test]
fn a_sick_volumes_pod_and_claim_are_named_and_told_once() {
    let mut world = World::new(3);
    let checks = |volume| json!({"counts": {}, "findings": [{"area": "Mounts", "reason": "MountHung", "subject": "data", "message": "m", "volume": volume}]});
    report(
        &mut world,
        "n2",
        "checks",
        checks(json!({"persistentVolume": "data", "pods": [{"uid": "db"}, {"uid": "gone"}]})),
    );
    world.run(1);
    let names = json!(world.snapshot.healths.get("n2").unwrap().spec.names);
    assert_eq!(
        names,
        json!({"pods": {"db": {"namespace": "default", "name": "db"}}, "claims": {"data": {"namespace": "default", "name": "data"}}})
    );

    let pods = json!([{"uid": "db", "namespace": "default", "name": "db"}, {"uid": "gone"}]);
    report(
        &mut world,
        "n2",
        "checks",
        checks(json!({"persistentVolume": "data", "claim": names["claims"]["data"], "pods": pods})),
    );
    world.run(60);
    assert_eq!(world.events.iter().filter(|reason| *reason == "MountHung").count(), 2);

    report(&mut world, "n2", "checks", json!({"counts": {}}));
    world.run(1);
    assert_eq!(world.snapshot.healths.get("n2").unwrap().spec.names, None);
}
