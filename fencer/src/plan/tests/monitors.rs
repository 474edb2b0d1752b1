//! Fences at the monitors, with and without csi-addons.

use std::time::Duration;

use kube::ResourceExt;
use picket_api::failover::{FENCE_FINALIZER, Phase};
use serde_json::json;

use super::world::{CsiAddons, World};
use crate::monitors::MonitorError;

const N2: &str = "10.1.0.2/32";

fn with_both() -> World {
    let mut world = World::new(3);
    world.set_key(true);
    world.run(2);
    world
}

fn with_key_alone() -> World {
    let mut world = with_both();
    world.snapshot.fences.mark_unserved();
    world.run(1);
    world
}

fn backend<'w>(world: &'w World, type_: &str) -> &'w str {
    let status = world.snapshot.backends.get("ceph").unwrap().status.as_ref().unwrap();
    status.conditions.iter().find(|it| it.type_ == type_).map_or("none", |it| &it.reason)
}

/// How many ranges the blocklist has, and how many plain addresses.
fn entries(world: &World) -> (usize, usize) {
    (world.blocklist.len(), world.monitors.plain.len())
}

fn times(world: &World, event: &str) -> usize {
    world.events.iter().filter(|it| *it == event).count()
}

fn rejoin(world: &mut World) {
    world.heal("n2");
    world.run(50);
    assert_eq!((world.state(), world.is_tainted("n2")), ((Phase::Completed, "Rejoined"), false));
    assert!(world.monitors.plain.is_empty());
    assert!(world.snapshot.fences.values().all(|object| object.record().is_none()));
}

fn missing_secret() -> Option<MonitorError> {
    Some(MonitorError::SecretNotFound(Default::default()))
}

#[test]
fn a_key_alone_fences_and_unfences_and_keeps_its_record_till_then() {
    for crashes in [false, true] {
        let mut world = with_key_alone();
        assert_eq!(
            [backend(&world, "Ready"), backend(&world, "Drilled")],
            ["Discovered", "Passed"]
        );
        world.crashes = crashes;
        world.lose_n2();
        world.run(20);
        assert_eq!((world.deleted.len(), entries(&world)), (1, (1, 0)));
        assert_eq!(world.failover().finalizers(), [FENCE_FINALIZER]);
        rejoin(&mut world);
        assert_eq!((world.failover().finalizers().len(), entries(&world)), (0, (0, 0)));
    }
}

#[test]
fn both_entries_are_made_and_lifted_and_nothing_waits_for_csi_addons() {
    for csi_addons in [CsiAddons::Works, CsiAddons::Absent, CsiAddons::Fails] {
        let mut world = with_both();
        world.csi_addons = csi_addons;
        world.lose_n2();
        assert_eq!(
            (world.status().phase, world.snapshot.fences.values().len()),
            (Phase::Quarantined, 1)
        );
        assert_eq!(entries(&world), (1, 1));
        // An unfence of csi-addons leaves the node fenced.
        world.blocklist.clear();
        world.run(2);
        assert_eq!((entries(&world), times(&world, "FenceGone")), ((1, 1), 0));
        rejoin(&mut world);
        assert_eq!(entries(&world), (0, 0));
    }
}

#[test]
fn a_cleared_fence_is_back_in_two_seconds_and_the_node_settles_anew() {
    let mut world = with_key_alone();
    world.lose_n2();
    world.heal("n2");
    world.run(25);
    assert_eq!(world.state(), (Phase::Quarantined, "Settling"));
    world.blocklist.clear();
    world.run(2);
    assert_eq!(
        (world.blocklist.len(), times(&world, "FenceGone"), times(&world, "FenceRestored")),
        (1, 1, 1)
    );
    assert!(world.status().timeline.last().unwrap().message.contains("for up to 1.0 s"));
    world.run(27);
    assert_eq!(world.state(), (Phase::Quarantined, "Settling"));
    rejoin(&mut world);
}

#[test]
fn a_fence_is_put_back_even_if_its_status_cannot_be_written() {
    let mut world = with_key_alone();
    world.lose_n2();
    world.denied.insert("SetFailoverStatus".into());
    world.blocklist.clear();
    world.run(2);
    assert_eq!(world.blocklist.len(), 1);
}

#[test]
fn an_earlier_entry_is_covered_named_and_left_however_long_it_lasts() {
    for hours in [1, 5 * 365 * 24] {
        let mut world = with_key_alone();
        world.blocklist.insert(N2.into());
        world.monitors.lasts.insert(N2.into(), Duration::from_secs(hours * 3600));
        world.run(15);
        assert_eq!(world.condition("n2", "Blocklisted"), "UnexplainedEntry");
        world.lose_n2();
        assert_eq!((times(&world, "EarlierEntry"), entries(&world)), (1, (1, 1)));
        rejoin(&mut world);
        assert_eq!(
            (world.fenced(), world.condition("n2", "Blocklisted")),
            (vec![N2], "UnexplainedEntry")
        );
    }
}

#[test]
fn a_short_entry_that_takes_the_place_of_ours_is_covered_too() {
    let mut world = with_key_alone();
    world.lose_n2();
    world.monitors.lasts.insert(N2.into(), Duration::from_secs(3600));
    world.run(2);
    assert_eq!(entries(&world), (1, 1));
    rejoin(&mut world);
    assert_eq!(entries(&world), (1, 0));
}

#[test]
fn a_node_that_is_lost_again_keeps_its_entries_until_the_second_failover_ends() {
    let mut world = with_both();
    world.lose_n2();
    world.monitors.refuses_to_remove = true;
    world.heal("n2");
    world.run(45);
    assert_eq!(world.state(), (Phase::Unfencing, "CannotRemove"));
    world.add_pod("n2", "second", Some("StatefulSet"), json!([super::world::claim("data")]));
    world.lose_n2();
    world.monitors.refuses_to_remove = false;
    world.run(20);
    assert_eq!(
        (world.reason_of("n2"), entries(&world), world.deleted.len()),
        ("NodeAway", (1, 1), 2)
    );
    world.heal("n2");
    world.run(80);
    assert_eq!((world.reason_of("n2"), entries(&world)), ("nothing", (0, 0)));
}

#[test]
fn a_late_entry_is_removed_and_one_long_after_is_only_named() {
    let mut world = with_both();
    world.lose_n2();
    rejoin(&mut world);
    for (minutes, left) in [(0, 0), (20, 1)] {
        world.leap(minutes * 60);
        world.blocklist.insert(N2.into());
        world.run(15);
        assert_eq!((entries(&world), times(&world, "LateEntry")), ((left, 0), 1));
        assert_eq!(times(&world, "UnexplainedEntry"), left);
    }
}

#[test]
fn monitors_of_another_cluster_confirm_nothing() {
    let mut world = with_key_alone();
    world.monitors.fsid = 7;
    world.run(11);
    world.lose_n2();
    assert_eq!(
        [backend(&world, "Ready"), backend(&world, "BlocklistReadable")],
        ["OtherCluster"; 2]
    );
    assert_eq!((world.state(), world.blocklist.len()), ((Phase::Pending, "BackendNotReady"), 0));
}

#[test]
fn an_election_delays_a_fence_and_a_rollback_during_it_touches_nothing() {
    for returns in [false, true] {
        let mut world = with_key_alone();
        world.monitors.error = Some(MonitorError::NoQuorum);
        world.lose_n2();
        assert_eq!(
            (world.state(), backend(&world, "Ready")),
            ((Phase::Fencing, "NoQuorum"), "Discovered")
        );
        if returns {
            world.heal("n2");
            world.run(3);
            assert_eq!((world.state(), world.deleted.len()), ((Phase::Aborted, "RolledBack"), 0));
        } else {
            world.monitors.error = None;
            world.run(1);
            assert_eq!(world.status().phase, Phase::Quarantined);
        }
    }
}

#[test]
fn with_both_a_key_that_fails_before_the_fence_leaves_it_to_csi_addons() {
    for seconds_before in [0, 11] {
        let mut world = with_both();
        world.monitors.error = missing_secret();
        world.run(seconds_before);
        world.lose_n2();
        assert_eq!((world.status().phase, world.fenced()), (Phase::Quarantined, vec![N2]));
        assert_eq!(
            [backend(&world, "Ready"), backend(&world, "BlocklistReadable")],
            ["Discovered", "SecretNotFound"]
        );
        rejoin(&mut world);
        assert!(world.fenced().is_empty());
    }
}

#[test]
fn a_fence_that_may_not_be_added_goes_through_csi_addons_once_the_key_is_taken_away() {
    let mut world = with_both();
    world.monitors.refuses_to_add = true;
    world.lose_n2();
    assert_eq!(world.state(), (Phase::Fencing, "CannotAdd"));
    world.set_key(false);
    world.run(2);
    assert_eq!((world.status().phase, world.fenced()), (Phase::Quarantined, vec![N2]));
}

#[test]
fn a_key_that_is_added_finishes_what_a_dead_csi_addons_cannot() {
    let mut world = World::new(3);
    world.lose_n2();
    world.csi_addons = CsiAddons::Absent;
    world.heal("n2");
    world.run(45);
    assert_eq!(world.state(), (Phase::Unfencing, "UnfenceUnanswered"));
    world.set_key(true);
    rejoin(&mut world);
    assert!(world.fenced().is_empty());
}

#[test]
fn a_fence_is_read_back_and_lifted_after_its_backend_has_gone() {
    let mut world = with_key_alone();
    world.lose_n2();
    world.remove(|s| &mut s.backends, "ceph");
    world.blocklist.clear();
    world.run(2);
    assert_eq!(world.blocklist.len(), 1);
    let mut failover = json!(world.failover());
    failover["spec"]["override"] = "NodeIsOff".into();
    failover["metadata"]["generation"] = 2.into();
    world.put(|s| &mut s.failovers, failover);
    world.run(2);
    assert_eq!((world.status().phase, world.blocklist.len()), (Phase::Completed, 0));
}

#[test]
fn a_node_does_not_rejoin_while_its_fence_cannot_be_read() {
    let mut world = with_both();
    world.lose_n2();
    world.monitors.error = missing_secret();
    world.heal("n2");
    world.run(60);
    assert_eq!(world.state(), (Phase::Quarantined, "SecretNotFound"));
    world.monitors.error = None;
    rejoin(&mut world);
}

#[test]
fn the_drill_names_what_the_key_cannot_do_and_passes_once_it_can() {
    for (refuses_to_add, reason, ready) in
        [(true, "CannotAdd", "CannotAdd"), (false, "CannotRemove", "Discovered")]
    {
        let mut world = with_key_alone();
        (world.monitors.refuses_to_add, world.monitors.refuses_to_remove) = (refuses_to_add, true);
        world.set_key(true);
        world.run(25);
        assert_eq!([backend(&world, "Drilled"), backend(&world, "Ready")], [reason, ready]);
        (world.monitors.refuses_to_add, world.monitors.refuses_to_remove) = (false, false);
        world.run(11);
        assert_eq!(
            [backend(&world, "Drilled"), backend(&world, "Ready")],
            ["Passed", "Discovered"]
        );
        assert!(world.blocklist.is_empty());
    }
}

#[test]
fn with_a_key_the_crds_of_csi_addons_alone_are_no_fault() {
    let mut world = World::bare(3);
    world.csi_addons = CsiAddons::Absent;
    world.set_key(true);
    world.run(60);
    assert_eq!((backend(&world, "Drilled"), world.snapshot.fences.values().len()), ("Passed", 0));
}
