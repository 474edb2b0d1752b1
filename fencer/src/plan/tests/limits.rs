use picket_api::failover::Phase;
use serde_json::{Value, json};

use super::world::{RBD, World, claim};

/// Each of these nodes has a movable pod.
fn cluster(nodes: usize, busy: &[&str], policy: Value) -> World {
    let mut world = World::bare(nodes);
    for node in busy {
        world.add_volume(node, RBD, "rook-ceph", "ReadWriteOnce");
        world.add_pod(node, node, Some("StatefulSet"), json!([claim(node)]));
    }
    world.set_policy(policy);
    world.run(11);
    world
}

const RACK: [&str; 3] = ["n1", "n2", "n3"];

fn dark_rack() -> World {
    let mut world = cluster(9, &RACK, json!({"mode": "Enforce"}));
    for (index, machine) in world.machines.values_mut().enumerate() {
        machine.labels = json!({"topology.kubernetes.io/zone": format!("z{}", index / 3)});
    }
    world.run(2);
    RACK.iter().for_each(|node| world.cut(node));
    world.run(200);
    assert_eq!((RACK.map(|node| world.reason_of(node)), world.fenced().len()), (["Storm"; 3], 0));
    world
}

#[test]
fn a_zone_that_stays_dark_fails_over_after_the_storm_wait() {
    let mut world = dark_rack();
    world.run(49);
    assert!(world.fenced().is_empty());
    world.run(5);
    assert_eq!((world.fenced().len(), world.deleted.len()), (3, 3));
}

#[test]
fn the_last_nodes_of_a_rack_to_return_are_not_fenced() {
    let mut world = dark_rack();
    for node in RACK {
        world.heal(node);
        world.run(15);
    }
    assert!(world.failovers().iter().all(|failover| failover.phase() == Phase::Aborted));
    assert!(world.deleted.is_empty());
}

#[test]
fn two_nodes_are_no_storm_and_a_node_with_nothing_to_move_is_no_suspect() {
    let mut world =
        cluster(9, &["n1", "n2"], json!({"mode": "Enforce", "limits": {"maxFenced": 2}}));
    for (index, machine) in world.machines.values_mut().enumerate() {
        machine.labels = json!({"topology.kubernetes.io/zone": format!("z{}", index / 3)});
    }
    world.run(2);
    RACK.iter().for_each(|node| world.cut(node));
    world.run(13);
    assert_eq!(world.fenced(), ["10.1.0.1/32", "10.1.0.2/32"]);
}

#[test]
fn a_node_that_is_lost_a_moment_later_counts_before_its_verdict() {
    let mut world =
        cluster(7, &["n2", "n3"], json!({"mode": "Enforce", "limits": {"maxFenced": 1}}));
    world.cut("n2");
    world.run(5);
    world.cut("n3");
    world.run(60);
    assert_eq!((world.reason_of("n2"), world.fenced().len()), ("TooManyFenced", 0));
}

#[test]
fn a_slot_comes_free_after_a_day_or_with_its_node() {
    type Release = fn(&mut World);
    let releases: [Release; 2] = [|world| world.leap(24 * 3600), |world| world.delete_node("n2")];
    for release in releases {
        let mut world =
            cluster(7, &["n2", "n3"], json!({"mode": "Enforce", "limits": {"maxFenced": "10%"}}));
        world.lose_n2();
        world.machine("n2").ready = "Unknown";
        world.run(5);
        world.cut("n3");
        world.run(60);
        assert_eq!((world.reason_of("n3"), world.slots()), ("TooManyFenced", vec!["n2"]));
        release(&mut world);
        world.run(30);
        assert_eq!((world.reason_of("n3"), world.slots()), ("NodeAway", vec!["n3"]));
    }
}

#[test]
fn a_slot_that_another_fencer_has_claimed_holds_though_its_failover_is_not_in_the_cache() {
    let mut world = cluster(3, &["n2"], json!({"mode": "Enforce"}));
    world.cut("n2");
    world.run(9);
    let mut policy = json!(world.snapshot.policies.get("default"));
    policy["status"]["slots"] = json!([{"node": "n3", "failover": "unseen"}]);
    world.put(|s| &mut s.policies, policy);
    world.run(5);
    assert_eq!((world.state(), world.fenced().len()), ((Phase::Pending, "TooManyFenced"), 0));
}

#[test]
fn a_pause_holds_new_fences_until_it_expires_and_never_a_rejoin() {
    // The world begins at 08:00:00.
    let until = "2027-01-15T08:02:00Z";
    for on_node in [false, true] {
        let mut world = World::new(3);
        let pause = |world: &mut World, until: &str| match on_node {
            true => world.machine("n2").annotations = json!({"picket.dev/paused-until": until}),
            false => world.set_policy(json!({"mode": "Enforce", "pausedUntil": until})),
        };
        pause(&mut world, until);
        world.cut("n2");
        world.run(108);
        assert_eq!((world.state(), world.fenced().len()), ((Phase::Pending, "Paused"), 0));
        world.run(4);
        assert_eq!(world.status().phase, Phase::Quarantined);
        pause(&mut world, "2100-01-01T00:00:00+02:00");
        world.heal("n2");
        world.run(45);
        assert_eq!(world.status().phase, Phase::Completed);
    }
}

#[test]
fn a_pause_that_cannot_be_read_holds_and_is_announced_before_any_loss() {
    let mut world = World::new(3);
    world.machine("n2").annotations = json!({"picket.dev/paused-until": "tomorrow"});
    world.run(5);
    assert_eq!(world.events.iter().filter(|reason| *reason == "InvalidPause").count(), 1);
    world.lose_n2();
    assert_eq!(world.state(), (Phase::Pending, "InvalidPause"));
}

#[test]
fn of_two_nodes_the_one_that_reaches_the_api_server_survives_and_one_node_is_never_fenced() {
    let mut world = World::new(2);
    world.lose_n2();
    assert_eq!(world.fenced(), ["10.1.0.2/32"]);

    let mut world = cluster(1, &["n1"], json!({"mode": "Enforce"}));
    world.cut("n1");
    world.machine("n1").ready = "Unknown";
    world.run(600);
    assert!(world.failovers().is_empty());
}

#[test]
fn of_two_policies_the_first_by_name_applies_even_to_its_only_node() {
    let mut world = World::new(3);
    world.set_policy(json!({"mode": "Observe"}));
    world.machine("n2").labels = json!({"db": "yes"});
    let spec = json!({"mode": "Enforce", "nodeSelector": {"matchLabels": {"db": "yes"}}});
    world.put(|s| &mut s.policies, json!({"metadata": {"name": "a"}, "spec": spec}));
    world.lose_n2();
    let default = world.snapshot.policies.get("default").unwrap().status.as_ref().unwrap();
    assert_eq!((default.nodes, default.conditions[0].reason.as_str()), (2, "Overlapping"));
    assert_eq!(world.fenced(), ["10.1.0.2/32"]);
}

#[test]
fn a_pause_outlives_its_node() {
    let mut world = World::new(3);
    world.machine("n2").annotations = json!({"picket.dev/paused-until": "2100-01-01T00:00:00Z"});
    world.run(1);
    world.delete_node("n2");
    world.run(10);
    assert_eq!((world.state(), world.fenced().len()), ((Phase::Pending, "Paused"), 0));
}

#[test]
fn in_a_large_cluster_a_sample_shows_the_quorum_before_the_leases_do() {
    // With agents on half of the nodes alone, no sample is enough.
    for (silent_agents, fenced) in [(0, 1), (35, 0)] {
        let mut world =
            cluster(70, &["n2"], json!({"mode": "Enforce", "triggers": {"silence": "2s"}}));
        let watches_n2 = |name: &str| {
            world.snapshot.healths.get(name).unwrap().spec.peers.iter().any(|it| it.name == "n2")
        };
        let others = world.machines.keys().filter(|it| *it != "n2" && !watches_n2(it));
        for name in Vec::from_iter(others.take(silent_agents).cloned()) {
            world.machine(&name).agent_runs = false;
        }
        world.cut("n2");
        world.run(4);
        assert_eq!(world.fenced().len(), fenced, "{:?}", world.state());
        world.run(15);
        assert_eq!(world.fenced().len(), 1, "once the Leases are renewed");
    }
}

/// Whether more nodes than these and their witnesses have had a roll call before the first verdict.
fn is_sampled_ahead(lost: &[&str], silence: &str) -> bool {
    let policy = json!({"mode": "Enforce", "triggers": {"silence": silence}});
    let mut world = cluster(70, lost, policy);
    lost.iter().for_each(|node| world.cut(node));
    let mut called = 0;
    for _ in 0..60 {
        if !world.failovers().is_empty() {
            return called > 4 * lost.len();
        }
        called = world.snapshot.healths.values().filter(|it| it.spec.roll_call > 0).count();
        world.tick();
    }
    panic!("no verdict")
}

#[test]
fn the_sample_is_asked_before_the_verdict_only_where_that_saves_time() {
    assert!(is_sampled_ahead(&["n2"], "2s"));
    assert!(!is_sampled_ahead(&["n2"], "12s"), "the Leases show the quorum");
    assert!(!is_sampled_ahead(&RACK, "2s"), "a storm waits anyway");
}

#[test]
fn nodes_that_were_queued_for_a_roll_call_as_a_minority_get_the_time_for_stragglers() {
    let names = Vec::from_iter((1..=60).map(|number| format!("n{number}")));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let limits = json!({"maxFenced": "100%", "stormWait": "1s"});
    let mut world = cluster(60, &names, json!({"mode": "Enforce", "limits": limits}));
    // More than have a roll call at once, each with most of its witnesses alive.
    let mut lost = Vec::new();
    for node in &names {
        lost.push(*node);
        let witnesses = |node: &str| world.snapshot.healths.watching(node);
        let lost_of = |node| witnesses(node).into_iter().filter(|it| lost.contains(it)).count();
        if lost.len() > 18 || lost.iter().any(|node| lost_of(node) > 1) {
            lost.pop();
        }
    }
    world.machines.values_mut().for_each(|machine| machine.kubelet_runs = false);
    lost.iter().for_each(|node| world.cut(node));
    // Until all have had a turn, and two have been back in the queue for some seconds.
    world.run(28);
    assert_eq!(Vec::from_iter(lost.iter().map(|it| world.reason_of(it))), ["Minority"; 18]);

    names
        .iter()
        .filter(|it| !lost.contains(it))
        .for_each(|it| world.machine(it).kubelet_runs = true);
    world.run(10);
    assert_eq!(world.fenced().len(), 0);
    world.run(30);
    assert_eq!(world.fenced().len(), 18);
}

#[test]
fn the_witnesses_are_not_in_the_sample() {
    let mut world = cluster(70, &["n2"], json!({"mode": "Enforce", "triggers": {"silence": "2s"}}));
    world.cut("n2");
    world.run(4);
    let of_verdict = world.failover().spec.evidence.as_ref().unwrap().roll_call;
    let healths = &world.snapshot.healths;
    let is_sampled = |name: &str| healths.get(name).unwrap().spec.roll_call > of_verdict;
    assert_eq!(world.machines.keys().filter(|it| *it != "n2" && is_sampled(it)).count(), 32);
    assert_eq!(Vec::from_iter(healths.watching("n2").into_iter().map(is_sampled)), [false; 3]);
}
