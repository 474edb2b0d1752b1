//! What Ceph is told of the daemons on a lost node.

use picket_api::ceph_backend::SecretName;
use picket_api::failover::Phase;
use serde_json::json;

use super::world::World;
use crate::ceph_daemons::{Rank, Role};
use crate::monitors::MonitorError;

const RANK: Rank = Rank { filesystem: 1, rank: 0 };
const ON_N2: [&str; 3] = ["osd.2", "osd.3", "mds.a"];

/// The daemons of n2 are silent.
fn compact(is_on: Option<bool>) -> World {
    let mut world = World::new(3);
    let mut backend = json!(world.snapshot.backends.get("ceph"));
    backend["spec"]["markLostDaemons"] = json!(is_on);
    world.put(|s| &mut s.backends, backend);
    world.set_key(true);
    for (id, host) in [(1, "n1"), (2, "n2"), (3, "n2"), (4, "n3")] {
        world.ceph.add(&format!("osd.{id}"), host, Role::Osd { id, no_down: false });
    }
    world.ceph.add("mds.a", "n2", Role::ActiveMds(RANK));
    world.ceph.add("mds.b", "n3", Role::ReplayingMds(RANK));
    world.ceph.silent = ON_N2.map(String::from).into();
    world.run(2);
    world
}

fn said(world: &World, reason: &str) -> String {
    let entries = world.status().timeline.iter().filter(|it| it.reason == reason);
    Vec::from_iter(entries.map(|it| it.message.as_str())).join("\n")
}

#[test]
fn each_is_marked_once_though_it_comes_back_and_the_fencer_crashes() {
    for crashes in [false, true] {
        let mut world = compact(Some(true));
        world.ceph.come_back = true;
        world.cut("n2");
        while world.fenced().is_empty() {
            world.run(1);
        }
        world.crashes = crashes;
        world.run(90);
        assert_eq!(world.ceph.marked, ON_N2);
        assert_eq!(world.status().lost_daemons[0].marked, ON_N2);
        assert!(ON_N2.iter().all(|name| said(&world, "DaemonsMarked").contains(name)));
        assert_eq!(world.state(), (Phase::Quarantined, "NodeAway"));
    }
}

#[test]
fn none_is_marked_by_default() {
    for is_on in [None, Some(false)] {
        let mut world = compact(is_on);
        world.lose_n2();
        assert_eq!((world.status().phase, world.ceph.marked.len()), (Phase::Quarantined, 0));
        assert!(world.snapshot.daemons.is_empty());
    }
}

#[test]
fn none_is_marked_before_the_fence_is_confirmed() {
    let mut world = compact(Some(true));
    world.monitors.refuses_to_add = true;
    world.lose_n2();
    assert_eq!((world.status().phase, world.ceph.marked.len()), (Phase::Fencing, 0));
    world.monitors.refuses_to_add = false;
    world.run(2);
    assert_eq!(world.ceph.marked, ON_N2);
}

#[test]
fn none_is_marked_on_a_host_that_answers() {
    let mut world = compact(Some(true));
    world.request_failover("by-hand", "n2");
    world.run(5);
    assert_eq!((world.status().phase, world.ceph.marked.len()), (Phase::Quarantined, 0));
}

#[test]
fn each_doubt_spares_the_daemons_that_it_is_about_and_is_named() {
    type Doubt = fn(&mut World);
    let cases: [(Doubt, &[&str], &str); 6] = [
        (|world| world.ceph.silent.clear(), &[], "osd.2 (it still answers)"),
        (|world| drop(world.ceph.silent.take("osd.3")), &["osd.2", "mds.a"], "osd.3 (it still"),
        (
            |world| world.ceph.silent.extend(["osd.1", "osd.4"].map(String::from)),
            &["mds.a"],
            "NetworkPolicy",
        ),
        (|world| world.ceph.up[1].role = Role::Osd { id: 2, no_down: true }, &ON_N2[1..], "nodown"),
        (|world| world.ceph.silent.extend(["mds.b".to_owned()]), &ON_N2[..2], "mds.a (no standby"),
        (
            |world| world.ceph.up[5].role = Role::ReplayingMds(Rank { rank: 1, ..RANK }),
            &ON_N2[..2],
            "no standby",
        ),
    ];
    for (doubt, marked, words) in cases {
        let mut world = compact(Some(true));
        doubt(&mut world);
        world.lose_n2();
        assert_eq!(world.ceph.marked, marked, "{words}");
        assert!(said(&world, "DaemonsNotMarked").contains(words), "{words}");
    }
}

#[test]
fn one_standby_replaces_one_mds() {
    let mut world = compact(Some(true));
    world.ceph.up[5].role = Role::StandbyMds;
    world.ceph.add("mds.c", "n2", Role::ActiveMds(Rank { rank: 1, ..RANK }));
    world.ceph.silent.insert("mds.c".into());
    world.lose_n2();
    assert_eq!(world.ceph.marked, ON_N2);
    assert!(said(&world, "DaemonsNotMarked").contains("mds.c (no standby"));
}

#[test]
fn a_failure_is_reported_and_holds_nothing_up() {
    let forbidden = picket_ceph::Error::Forbidden("osd down");
    let forbidden = MonitorError::of_marking(forbidden, &SecretName::default());
    for (error, words) in
        [(forbidden, "may not run `osd down`"), (MonitorError::NoQuorum, "no quorum")]
    {
        let mut world = compact(Some(true));
        world.ceph.error_of_marking = Some(error);
        world.lose_n2();
        assert_eq!((world.state(), world.deleted.len()), ((Phase::Quarantined, "NodeAway"), 1));
        world.run(62);
        assert!(said(&world, "MarkingFailed").contains(words), "{:#?}", world.status().timeline);
        world.ceph.error_of_marking = None;
        world.run(5);
        assert!(world.ceph.marked.is_empty());
    }
}

#[test]
fn a_command_with_no_answer_is_sent_again_only_if_it_was_not_carried_out() {
    for was_carried_out in [false, true] {
        let mut world = compact(Some(true));
        world.ceph.error_of_marking = Some(MonitorError::NoQuorum);
        (world.ceph.marks_despite_error, world.ceph.come_back) = (was_carried_out, true);
        world.lose_n2();
        world.ceph.error_of_marking = None;
        world.run(5);
        assert_eq!(world.ceph.marked, ON_N2);
        assert_eq!(world.status().lost_daemons[0].marked, ON_N2);
    }
}

#[test]
fn a_node_that_returns_first_keeps_its_daemons() {
    let mut world = compact(Some(true));
    world.ceph.error_of_marking = Some(MonitorError::NoQuorum);
    world.lose_n2();
    world.heal("n2");
    world.ceph.error_of_marking = None;
    world.run(5);
    assert!(world.ceph.marked.is_empty());
    assert!(said(&world, "DaemonsNotMarked").contains("the node answers again"));
}
