//! A monitor that was evicted waits behind the taint, while the unfence waits for that monitor.

use picket_api::failover::Phase;
use serde_json::json;

use super::world::{CsiAddons, World, claim};
use crate::monitors::MonitorError;

/// The node is back, and Ceph has no quorum.
fn held_in(phase: Phase, has_key: bool) -> World {
    let mut world = World::new(3);
    world.set_key(has_key);
    world.run(2);
    if phase == Phase::Fencing {
        set_quorum(&mut world, false);
    }
    world.lose_n2();
    set_quorum(&mut world, false);
    // Kubernetes has evicted the workload too, so nothing can be rolled back.
    world.machine("n2").pods.clear();
    world.evict_monitor("n2");
    world.run(60);
    assert!(world.is_tainted("n2"), "while the node is away");
    world.heal("n2");
    world
}

fn set_quorum(world: &mut World, has_it: bool) {
    world.monitors.error = (!has_it).then_some(MonitorError::NoQuorum);
    world.csi_addons = if has_it { CsiAddons::Works } else { CsiAddons::Fails };
}

fn times_lifted(world: &World) -> usize {
    world.status().timeline.iter().filter(|it| it.reason == "TaintLifted").count()
}

#[test]
fn the_taint_is_lifted_until_the_monitor_has_its_node_in_whichever_phase_ceph_holds() {
    for (phase, has_key) in
        [(Phase::Fencing, true), (Phase::Quarantined, true), (Phase::Unfencing, false)]
    {
        let mut world = held_in(phase, has_key);
        let fenced = world.fenced().len();
        world.run(90);
        assert_eq!((world.status().phase, world.ceph.waiting.len()), (phase, 0));
        assert_eq!(
            (world.is_tainted("n2"), world.fenced().len(), times_lifted(&world)),
            (true, fenced, 1)
        );
        set_quorum(&mut world, true);
        world.run(60);
        assert_eq!(
            (world.state(), world.is_tainted("n2")),
            ((Phase::Completed, "Rejoined"), false)
        );
    }
}

#[test]
fn for_a_pod_that_is_not_scheduled_it_is_lifted_only_briefly_and_seldom() {
    for (phase, has_key) in [(Phase::Quarantined, true), (Phase::Unfencing, false)] {
        let mut world = held_in(phase, has_key);
        world.ceph.scheduler_is_down = true;
        let mut seconds_without = 0;
        for _ in 0..420 {
            world.run(1);
            seconds_without += usize::from(!world.is_tainted("n2"));
        }
        assert_eq!((seconds_without, times_lifted(&world)), (40, 2));
    }
}

#[test]
fn it_stays_while_ceph_answers_or_the_pod_would_wait_anyway() {
    type Case = fn(&mut World);
    let cases: [Case; 4] = [
        |world| {
            set_quorum(world, true);
            world.machine("n2").clients.incomplete = Some("no /proc".into());
        },
        |world| {
            let cordon = json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"});
            world.machine("n2").taints.as_array_mut().unwrap().push(cordon);
        },
        |world| world.ceph.waiting[0]["spec"]["tolerations"] = json!([{"operator": "Exists"}]),
        |world| world.machine("n2").labels = json!({"kubernetes.io/hostname": "other"}),
    ];
    for case in cases {
        let mut world = held_in(Phase::Quarantined, true);
        case(&mut world);
        world.run(90);
        assert_eq!((world.is_tainted("n2"), times_lifted(&world)), (true, 0));
    }
}

#[test]
fn it_stays_if_the_fence_is_in_doubt_though_ceph_answers() {
    let mut world = World::new(3);
    world.lose_n2();
    let spec = json!({"fenceState": "Unfenced", "cidrs": ["10.1.0.2/32"]});
    world.put(|s| &mut s.fences, json!({"metadata": {"name": "by-hand"}, "spec": spec}));
    world.evict_monitor("n2");
    world.machine("n2").clients.incomplete = Some("no /proc".into());
    world.heal("n2");
    world.run(90);
    assert_eq!(world.state().1, "UnfenceLeftover");
    assert_eq!((world.is_tainted("n2"), times_lifted(&world)), (true, 0));
}

#[test]
fn a_rollback_restarts_pods_behind_the_taint_and_those_that_came_while_it_was_lifted_too() {
    let mut world = World::new(3);
    set_quorum(&mut world, false);
    world.lose_n2();
    world.evict_monitor("n2");
    world.ceph.scheduler_is_down = true;
    world.heal("n2");
    let has_lifted = (0..90).any(|_| {
        world.run(1);
        !world.is_tainted("n2")
    });
    assert!(has_lifted && world.status().called_off);
    world.add_pod("n2", "newcomer", Some("StatefulSet"), json!([claim("data")]));
    set_quorum(&mut world, true);
    world.run(120);
    assert_eq!(world.state(), (Phase::Aborted, "RolledBack"));
    assert!(world.machine("n2").pods.is_empty());
}
