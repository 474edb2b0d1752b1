use picket_api::failover::Phase;

use super::world::{CEPHFS, CsiAddons, RBD, World};
use crate::snapshot::{PathLease, PathPod, Sidecar};

const SIDECAR: &str = "rook-ceph-rbd-csi-ceph-com-csi-addons";
const ATTACHER: &str = "external-attacher-leader-rook-ceph-rbd-csi-ceph-com";
const CONTROLLER: &str = "e8cd140a.openshift.io";

fn pod(name: &str, node: &str) -> PathPod {
    let (namespace, name) = ("rook-ceph".to_owned(), name.to_owned());
    PathPod {
        namespace,
        uid: name.clone(),
        name,
        node: node.into(),
        is_ready: true,
        ..Default::default()
    }
}

/// Its name has a dot, as ceph-csi-operator's have.
fn add_provisioner(world: &mut World, node: &str) {
    let pod = pod(&format!("rbd.on-{node}"), node);
    let sidecar =
        Sidecar { driver: RBD.into(), namespace: pod.namespace.clone(), pod: pod.name.clone() };
    world.path.sidecars.push(sidecar);
    world.path.pods.push(pod);
}

/// The provisioner on the first node leads.
fn with_path(provisioners: &[&str], controller: &str) -> World {
    let mut world = World::new(4);
    provisioners.iter().for_each(|node| add_provisioner(&mut world, node));
    world.path.controllers.push(pod("manager", controller));
    let leader = format!("rbd-on-{}", provisioners[0]);
    for (name, holder) in [(SIDECAR, &*leader), (ATTACHER, &*leader), (CONTROLLER, "manager_1234")]
    {
        let lease = PathLease {
            namespace: "rook-ceph".into(),
            name: name.into(),
            holder: holder.into(),
            ..Default::default()
        };
        world.path.leases.push(lease);
    }
    world
}

fn holders(world: &World) -> Vec<&str> {
    world.path.leases.iter().map(|lease| lease.holder.as_str()).collect()
}

fn pods(world: &World) -> Vec<&str> {
    world.path.pods.iter().chain(&world.path.controllers).map(|pod| pod.name.as_str()).collect()
}

#[test]
fn a_path_on_live_nodes_is_not_touched() {
    let mut world = with_path(&["n1", "n2"], "n3");
    world.lose_n2();
    assert_eq!(holders(&world), ["rbd-on-n1", "rbd-on-n1", "manager_1234"]);
    assert_eq!((pods(&world).len(), world.status().phase), (3, Phase::Quarantined));
}

#[test]
fn a_live_standby_gets_the_lease_before_the_fence_and_the_attacher_is_freed_after_it() {
    let mut world = with_path(&["n2", "n3", "n4"], "n1");
    world.csi_addons = CsiAddons::Absent;
    world.cut("n3");
    world.lose_n2();
    world.run(2);
    assert_eq!(
        (holders(&world), pods(&world).len()),
        (vec!["rbd-on-n4", "rbd-on-n2", "manager_1234"], 4)
    );
    world.csi_addons = CsiAddons::Works;
    world.run(1);
    assert_eq!(holders(&world), ["rbd-on-n4", "", "manager_1234"]);
    assert_eq!(pods(&world), ["rbd.on-n3", "rbd.on-n4", "manager"]);
}

#[test]
fn with_no_standby_the_fence_waits_for_a_replacement_but_not_for_ever() {
    for is_replaced in [true, false] {
        let mut world = with_path(&["n2"], "n2");
        world.lose_n2();
        assert_eq!(
            (world.state(), world.fenced().len()),
            ((Phase::Fencing, "ClearingFencePath"), 0)
        );
        assert_eq!((holders(&world), pods(&world).len()), (vec![""; 3], 0));
        if is_replaced {
            add_provisioner(&mut world, "n1");
        }
        world.run(if is_replaced { 3 } else { 30 });
        assert_eq!(world.status().phase, Phase::Quarantined);
    }
}

#[test]
fn a_replacement_that_lands_on_another_lost_node_is_replaced_too() {
    let mut world = with_path(&["n2"], "n1");
    world.cut("n3");
    world.lose_n2();
    add_provisioner(&mut world, "n3");
    world.run(15);
    assert_eq!(pods(&world), ["manager"]);
}

#[test]
fn under_host_networking_the_attachers_lease_names_the_node() {
    let mut world = with_path(&["n1", "n2"], "n1");
    world.path.leases[1].holder = "n2".into();
    world.lose_n2();
    assert_eq!((holders(&world)[1], pods(&world)), ("", vec!["rbd.on-n1", "manager"]));
}

#[test]
fn an_attacher_with_no_sidecar_is_moved_too() {
    let mut world = with_path(&["n1", "n2"], "n1");
    world.path.sidecars.pop();
    world.path.pods[1].runs_attacher = true;
    world.path.pods.push(pod("monitor", "n2"));
    world.path.leases[1].holder = "n2".into();
    world.lose_n2();
    assert_eq!((holders(&world)[1], pods(&world)), ("", vec!["rbd.on-n1", "monitor", "manager"]));
}

#[test]
fn an_attachers_lease_that_names_a_deleted_pod_is_freed_and_one_attacher_started_anew() {
    // On the host's network it names the node that the pod was on.
    for holder in ["rbd-deleted", "n4"] {
        let mut world = with_path(&["n1", "n3"], "n1");
        let (runs_attacher, drivers) = (true, vec![CEPHFS.into()]);
        world.path.pods.insert(0, PathPod { runs_attacher, drivers, ..pod("cephfs", "n4") });
        world.path.leases[1].holder = holder.into();
        world.lose_n2();
        assert_eq!(holders(&world), ["rbd-on-n1", "", "manager_1234"]);
        assert_eq!(pods(&world), ["cephfs", "rbd.on-n1", "manager"]);
    }
}

#[test]
fn an_attacher_on_a_live_node_keeps_its_lease_under_either_name() {
    for holder in ["rbd-on-n1", "n1"] {
        let mut world = with_path(&["n1", "n3"], "n1");
        world.path.leases[1].holder = holder.into();
        world.lose_n2();
        assert_eq!((holders(&world)[1], pods(&world).len()), (holder, 3));
    }
}

#[test]
fn on_the_hosts_network_a_holder_is_moved_only_if_it_is_known_to_be_the_lost_node() {
    for (holder, is_lost) in [
        ("N2", true),
        ("n2-example-com", true),
        ("N1", false),
        ("n1-example-com", false),
        ("overridden", false),
    ] {
        let mut world = with_path(&["n1", "n2"], "n1");
        world.path.pods.iter_mut().for_each(|pod| pod.is_on_host_network = true);
        world.path.leases[1].holder = holder.into();
        world.lose_n2();
        let expected = if is_lost { ("", 2) } else { (holder, 3) };
        assert_eq!((holders(&world)[1], pods(&world).len()), expected);
    }
}

#[test]
fn the_attacher_that_is_started_anew_is_one_that_will_be_replaced() {
    let mut world = with_path(&["n1"], "n1");
    let ending = PathPod { runs_attacher: true, is_ending: true, ..pod("ending", "n3") };
    world.path.pods.insert(0, ending);
    world.path.leases[1].holder = "rbd-deleted".into();
    world.lose_n2();
    assert_eq!(pods(&world), ["ending", "manager"]);
}

#[test]
fn with_a_key_csi_addons_is_left_on_the_lost_node() {
    let mut world = with_path(&["n2", "n3"], "n2");
    world.path.leases[1].holder = "rbd-on-n3".into();
    world.csi_addons = CsiAddons::Absent;
    world.set_key(true);
    world.run(1);
    let before = (pods(&world).len(), holders(&world).join(" "));
    world.lose_n2();
    assert_eq!(world.status().phase, Phase::Quarantined);
    assert_eq!((pods(&world).len(), holders(&world).join(" ")), before);
}

#[test]
fn the_only_sidecar_of_a_healthy_node_is_not_deleted_for_a_manual_failover() {
    let mut world = with_path(&["n2"], "n2");
    world.request_failover("by-hand", "n2");
    world.run(2);
    assert_eq!((world.status().phase, pods(&world).len()), (Phase::Quarantined, 2));
}

#[test]
fn a_request_that_hangs_costs_the_controller_a_restart_and_the_unfence_a_repeat() {
    let mut world = with_path(&["n3", "n4"], "n1");
    world.csi_addons = CsiAddons::Absent;
    world.lose_n2();
    world.cut("n3");
    world.run(2);
    assert_eq!(holders(&world), ["rbd-on-n4", "rbd-on-n3", ""]);
    assert!(world.path.controllers.is_empty() && world.status().fences[0].unanswered);
    world.csi_addons = CsiAddons::Works;
    world.run(1);
    world.heal("n2");
    world.run(45);
    assert_eq!((world.state(), world.is_tainted("n2")), ((Phase::Unfencing, "Repeating"), false));
    world.cut("n2");
    world.run(3);
    world.heal("n2");
    world.blocklist.insert("10.1.0.2/32".into());
    world.run(210);
    assert_eq!((world.status().phase, world.fenced().len()), (Phase::Completed, 0));
}

#[test]
fn a_standing_fence_is_sent_again_after_four_minutes_and_then_hourly() {
    let mut world = World::new(3);
    world.lose_n2();
    for (number, period) in [(1, 240), (2, 3600)] {
        world.blocklist.clear();
        world.leap(period - 10);
        world.run(5);
        assert!(world.fenced().is_empty());
        world.run(6);
        let names: Vec<_> = world.snapshot.fences.iter().map(|(name, _)| name).collect();
        assert!(names.len() == 1 && names[0].ends_with(&format!("-{number}")), "{names:?}");
        assert_eq!((world.fenced(), world.state().1), (vec!["10.1.0.2/32"], "NodeAway"));
    }
}

#[test]
fn pods_that_have_nowhere_to_go_are_left_for_their_nodes_return() {
    let mut world = with_path(&["n2"], "n2");
    world.csi_addons = CsiAddons::Absent;
    ["n1", "n3", "n4"].into_iter().for_each(|node| world.machine(node).ready = "False");
    world.machine("n2").ready = "Unknown";
    world.cut("n2");
    world.run(1);
    world.request_failover("by-hand", "n2");
    world.run(2);
    assert_eq!((world.status().phase, pods(&world).len()), (Phase::Fencing, 2));
}

/// The sidecar's Lease is free, and no pod is there to take it.
pub fn without_a_sidecar(world: &mut World) {
    let name = "rook-ceph-rbd-csi-ceph-com-csi-addons".into();
    world.path.leases = vec![PathLease { name, ..Default::default() }];
}
