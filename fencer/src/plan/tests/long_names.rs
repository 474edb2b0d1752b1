//! Whatever is named after a node or a backend has a name that the API server takes.

use std::collections::BTreeSet;

use kube::ResourceExt;
use picket_api::failover::Phase;
use serde_json::json;

use super::world::{CsiAddons, RBD, World, claim};
use crate::plan::reason::stem;

const LONGEST: usize = 253;

fn assert_is_valid(name: &str) {
    let is_label = |label: &str| {
        label.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-')
            && !label.is_empty()
            && label.trim_matches('-') == label
    };
    assert!(name.len() <= LONGEST && name.split('.').all(is_label), "{name}");
}

#[test]
fn nodes_whose_names_differ_only_at_the_end_fail_over_together_and_rejoin() {
    let mut world = World::bare(6);
    let names = ["n2", "n3"].map(|short| format!("{}.{short}", "a".repeat(LONGEST - 3)));
    for (short, name) in ["n2", "n3"].into_iter().zip(&names) {
        let machine = world.machines.remove(short).unwrap();
        world.machines.insert(name.clone(), machine);
        world.add_volume(short, RBD, "rook-ceph", "ReadWriteOnce");
        world.add_pod(name, short, Some("StatefulSet"), json!([claim(short)]));
    }
    world.run(11);
    names.iter().for_each(|name| world.cut(name));
    world.run(12);
    assert_eq!(world.fenced(), ["10.1.0.2/32", "10.1.0.3/32"]);
    let failovers = world.snapshot.failovers.iter().map(|(name, _)| name);
    let made: BTreeSet<_> = failovers.chain(world.snapshot.fences.iter().map(|it| it.0)).collect();
    assert_eq!(made.len(), 4);
    made.into_iter().for_each(assert_is_valid);

    names.iter().for_each(|name| world.heal(name));
    world.run(45);
    assert!(world.failovers().iter().all(|it| it.phase() == Phase::Completed));
    assert!(world.fenced().is_empty());
}

#[test]
fn a_backend_with_the_longest_name_is_drilled() {
    let mut world = World::bare(1);
    world.csi_addons = CsiAddons::Absent;
    world.remove(|s| &mut s.backends, "ceph");
    let spec = json!({"namespace": "rook-ceph", "clusterID": "rook-ceph"});
    world
        .put(|s| &mut s.backends, json!({"metadata": {"name": "b".repeat(LONGEST)}, "spec": spec}));
    world.run(1);
    assert_is_valid(&world.snapshot.fences.values().next().unwrap().name_any());
}

#[test]
fn a_name_is_cut_validly_wherever_its_dots_and_dashes_are() {
    for place in 1..LONGEST - 3 {
        for joint in [".", "-", "--"] {
            let mut name = "a".repeat(LONGEST);
            name.replace_range(place..place + joint.len(), joint);
            assert_is_valid(&format!("picket-{}-01234567-0", stem(&name)));
        }
    }
}

/// Stored objects are found again by these.
#[test]
fn stems_never_change() {
    assert_eq!(stem(&"a".repeat(100)), "a".repeat(100));
    assert_eq!(stem(&"a".repeat(LONGEST)), format!("{}-8e8f6581e0ff9e30", "a".repeat(83)));
}
