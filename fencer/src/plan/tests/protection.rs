//! The answer to "would it come back" is held against what the planner then does.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::what_if::{cluster, outlook};
use super::world::{CEPHFS, RBD, World, claim};

/// Each changes a cluster in which every node has one pod on RBD. The node in question is n2.
type Twist = fn(&mut World, &mut Value);

fn add(world: &mut World, name: &str, controller: Option<&str>, volumes: &[(&str, &str)]) {
    let claims = volumes.iter().enumerate().map(|(index, (driver, cluster))| {
        let volume = format!("{name}-{index}");
        world.add_volume(&volume, driver, cluster, "ReadWriteMany");
        claim(&volume)
    });
    let claims = Vec::from_iter(claims);
    world.add_pod("n2", name, controller, json!(claims));
}

fn mark_last_pod(world: &mut World, form: &str, key: &str) {
    world.machine("n2").pods.last_mut().unwrap()["metadata"][form] = json!({key: "true"});
}

fn lose(world: &mut World, node: &str) {
    world.cut(node);
    world.machine(node).ready = "Unknown";
}

const OURS: (&str, &str) = (CEPHFS, "rook-ceph");
const NFS: (&str, &str) = ("nfs.csi.k8s.io", "");
const SET: Option<&str> = Some("StatefulSet");

const TWISTS: [Twist; 19] = [
    |world, _| add(world, "files", SET, &[OURS]),
    |world, _| add(world, "bare", None, &[OURS]),
    |world, _| add(world, "mixed", SET, &[OURS, NFS]),
    |world, _| add(world, "elsewhere", SET, &[(RBD, "another")]),
    |world, _| {
        add(world, "waived", SET, &[OURS, NFS]);
        mark_last_pod(world, "labels", "picket.dev/move");
    },
    |world, _| {
        add(world, "excluded", SET, &[OURS]);
        mark_last_pod(world, "labels", "picket.dev/exclude");
    },
    |world, _| world.machine("n2").annotations = json!({"picket.dev/exclude": "true"}),
    |world, _| world.machine("n2").labels = json!({"picket.dev/paused-until": "20990101T000000Z"}),
    |world, _| {
        world.set_backend(
            json!({"namespace": "rook-ceph", "clusterID": "rook-ceph", "drivers": [CEPHFS]}),
        )
    },
    |world, _| {
        world.machine("n1").address = "10.1.0.2".into();
        // Nothing is promised about an address that a node has had no time to report.
        world.run(1);
    },
    |world, _| world.machine("n1").agent_runs = false,
    |world, _| lose(world, "n1"),
    |world, _| lose(world, "n3"),
    |_, policy| policy["mode"] = json!("Observe"),
    |_, policy| policy["limits"] = json!({"maxFenced": "3", "stormWait": "0s"}),
    |_, policy| policy["triggers"]["silence"] = json!("Never"),
    |_, policy| policy["triggers"]["unwitnessed"] = json!("Never"),
    |_, policy| policy["workloads"] = json!({"ignoreDrivers": [NFS.0]}),
    |_, policy| policy["nodeSelector"] = json!({"matchLabels": {"no": "node"}}),
];

fn twisted(nodes: usize, twists: &[usize]) -> World {
    let mut policy = json!({"mode": "Enforce", "triggers": {"kubeletSilence": "Never"}});
    let mut world = cluster(nodes, policy.clone());
    twists.iter().for_each(|twist| TWISTS[*twist](&mut world, &mut policy));
    world.set_policy(policy);
    world.run(60);
    world
}

fn answer(world: &World, node: &str) -> (bool, usize) {
    let status = world.snapshot.healths.get(node).unwrap().status.as_ref().unwrap();
    let is_protected =
        status.conditions.iter().any(|it| it.type_ == "Protected" && it.status == "True");
    (is_protected, status.summary.as_ref().unwrap().unprotected_pods)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_pod_is_moved_exactly_if_it_was_said_to_come_back(
        nodes in 3..=5usize,
        twists in prop::sample::subsequence(Vec::from_iter(0..TWISTS.len()), 0..=4),
    ) {
        let said = outlook(twisted(nodes, &twists), "n2");
        let mut world = twisted(nodes, &twists);
        let staying = said.protection.iter().filter(|pod| !pod.comes_back).count();
        prop_assert_eq!(answer(&world, "n2"), (said.protected, staying));
        prop_assert_eq!(said.protected, staying == 0);
        prop_assert_eq!(said.protection.len(), world.machines["n2"].pods.len());

        world.cut("n2");
        world.run(20);
        world.machine("n2").ready = "Unknown";
        world.run(60);
        for pod in &said.protection {
            prop_assert_eq!(world.deleted.contains(&(pod.name.clone(), true)), pod.comes_back, "{:?}", pod);
        }
    }
}

#[test]
fn a_node_that_is_down_with_pods_that_stay_does_not_look_well() {
    let mut world = World::bare(3);
    add(&mut world, "bare", None, &[OURS]);
    world.run(11);
    assert_eq!(
        ["n1", "n2"].map(|it| world.condition(it, "Protected")),
        ["NothingToMove", "NoController"]
    );
    let policy = world.snapshot.policies.get("default").unwrap();
    assert_eq!(policy.status.as_ref().unwrap().protected_nodes, Some(2));
    lose(&mut world, "n2");
    world.run(20);
    assert_eq!(
        (world.condition("n2", "Protected"), answer(&world, "n2")),
        ("NodeDown", (false, 1))
    );
    let status = world.snapshot.healths.get("n2").unwrap().status.as_ref().unwrap();
    assert_eq!(status.summary.as_ref().unwrap().mounts, "AgentGone");
}

#[test]
fn a_policy_says_when_it_has_no_node_and_the_higher_priority_takes_them() {
    let mut world = World::new(3);
    for (spec, expected) in [
        (json!({"mode": "Observe"}), ["Accepted", "NoNodesLeft"]),
        (json!({"mode": "Observe", "priority": 1}), ["NoNodesLeft", "Accepted"]),
        (
            json!({"mode": "Observe", "nodeSelector": {"matchLabels": {"a": "b"}}}),
            ["Accepted", "NoNodes"],
        ),
    ] {
        world.put(|s| &mut s.policies, json!({"metadata": {"name": "later"}, "spec": spec}));
        world.run(1);
        let statuses = Vec::from_iter(world.snapshot.policies.values().flat_map(|it| &it.status));
        assert_eq!(Vec::from_iter(statuses.iter().map(|it| &it.conditions[0].reason)), expected);
        assert!(statuses.iter().all(|it| it.ready == (it.nodes > 0)));
    }
}

#[test]
fn an_address_on_no_link_and_a_misspelt_key_are_warned_of() {
    let mut world = World::new(3);
    world.machine("n1").is_behind_nat = true;
    mark_last_pod(&mut world, "annotations", "picket.dev/exlude");
    world.run(35);
    assert_eq!(world.condition("n1", "AddressTranslated"), "NotItsOwnAddress");
    assert_eq!(world.condition("n2", "UnknownKey"), "UnknownKey");
    assert!(world.events.iter().any(|it| it == "UnknownKey"));
}

#[test]
fn a_floating_address_is_never_handed_over() {
    for is_floating in [false, true] {
        let mut world = World::new(3);
        if is_floating {
            world.machine("n2").lie =
                |it| it["backends"][0]["floatingAddresses"] = json!(["10.1.0.2"]);
        }
        world.run(1);
        assert_eq!(world.condition("n2", "Fenceable") == "AddressFloating", is_floating);
        world.lose_n2();
        world.machine("n2").ready = "Unknown";
        world.machine("n3").address = "10.1.0.2".into();
        world.machine("n3").node_addresses.push("10.1.0.2".into());
        world.run(60);
        assert_eq!(
            (world.reason_of("n2") == "AddressFloating", world.fenced().len()),
            (is_floating, is_floating.into())
        );
    }
}
