//! The way to the monitors, which are stand-ins here.

use anyhow::Result;
use picket_faults::daemon::Daemon;
use picket_faults::monitor::{Manner, StandInMonitor};
use picket_faults::network::{self, NODE_ADDRESS, STORAGE_ADDRESS, STORAGE_CIDR, far, ip};
use picket_faults::{check, sandbox};
use serde_json::{Value, json};

const HEALTHY: &str = "StoragePathHealthy";
const ONE: &str = "--monitor 10.2.0.1:7001";
const THREE: &str = "--monitor 10.2.0.1:7001 --monitor 10.2.0.1:7002 --monitor 10.2.0.1:7003";

fn with_monitors(play: impl FnOnce(&[StandInMonitor]) -> Result<()>) -> Result<()> {
    sandbox::test(|| {
        network::wire()?;
        play(&(7001..=7003).map(StandInMonitor::start).collect::<Result<Vec<_>>>()?)
    })
}

fn daemon(monitors: &[&str], network: Value) -> Result<Daemon> {
    let backends = json!([{"name": "ceph", "monitors": monitors, "network": network}]);
    Daemon::start_with(&["--node-address", NODE_ADDRESS], backends)
}

fn healthy_daemon(monitors: &[StandInMonitor], network: Value) -> Result<Daemon> {
    let names: Vec<&str> = monitors.iter().map(|monitor| monitor.name.as_str()).collect();
    let daemon = daemon(&names, network)?;
    daemon.is_healthy(HEALTHY)?;
    Ok(daemon)
}

#[test]
fn a_healthy_path_gives_latencies_and_the_addresses_that_ceph_sees() -> Result<()> {
    with_monitors(|monitors| {
        let metrics = healthy_daemon(monitors, Value::Null)?.metrics()?;
        for monitor in monitors {
            assert_eq!(metrics.value("monitor_reachable", &monitor.name), Some(1.0));
            assert!(metrics.value("monitor_latency_seconds", &monitor.name) > Some(0.0));
        }
        let both = format!("{ONE} --monitor [fd02::1]:7002");
        let report = check::finds(&both, &[])?;
        assert_eq!(report.addresses, [STORAGE_ADDRESS, "fd02::2"]);
        assert_eq!(report.condition(HEALTHY), Some("True"));
        assert!(report.monitors.iter().all(|monitor| monitor["latencyUs"].as_u64() > Some(0)));
        let printed = check::text(&both)?;
        assert_eq!(printed.code, Some(0));
        assert!(printed.stdout.contains(STORAGE_ADDRESS), "{printed:?}");
        Ok(())
    })
}

#[test]
fn some_and_then_all_monitors_fall_silent() -> Result<()> {
    with_monitors(|monitors| {
        let daemon = healthy_daemon(monitors, Value::Null)?;
        network::drop_ports(&[7002])?;
        let one = ["StoragePath MonitorUnreachable 10.2.0.1:7002"];
        daemon.finds(&one)?;
        let metrics = daemon.metrics()?;
        assert_eq!(metrics.value("monitor_reachable", "10.2.0.1:7002"), Some(0.0));
        assert_eq!(metrics.value("monitor_latency_seconds", "10.2.0.1:7002"), None);
        assert_eq!(check::finds(THREE, &one)?.counts.unreachable_monitors, 1);

        network::drop_ports(&[7001, 7002, 7003])?;
        let all = ["StoragePath AllMonitorsUnreachable ceph"];
        daemon.finds(&all)?;
        daemon.condition_becomes(HEALTHY, "False")?;
        daemon.condition_becomes("NetworkHealthy", "True")?;
        assert_eq!(check::finds(THREE, &all)?.counts.unreachable_monitors, 3);

        network::drop_ports(&[])?;
        daemon.is_healthy(HEALTHY)
    })
}

#[test]
fn monitors_that_send_rubbish_or_trickle_cost_only_themselves() -> Result<()> {
    with_monitors(|monitors| {
        let daemon = healthy_daemon(monitors, Value::Null)?;
        monitors[0].behave(Manner::Rubbish);
        monitors[1].behave(Manner::Trickle);
        let expected = [
            "StoragePath MonitorUnreachable 10.2.0.1:7001",
            "StoragePath MonitorUnreachable 10.2.0.1:7002",
        ];
        daemon.finds(&expected)?;
        let report = check::finds(THREE, &expected)?;
        assert_eq!(report.addresses, [STORAGE_ADDRESS]);
        assert!(report.findings[0].message.contains("not a Ceph monitor"), "{report:#?}");
        assert!(report.findings[1].message.contains("not finished its handshake"), "{report:#?}");
        monitors.iter().for_each(|monitor| monitor.behave(Manner::Proper));
        daemon.is_healthy(HEALTHY)
    })
}

fn finds_among(daemon: &Daemon, finding: &str) -> Result<()> {
    daemon.wait_until(finding, |metrics| metrics.findings().contains(finding))
}

#[test]
fn the_storage_nic_loses_its_carrier() -> Result<()> {
    with_monitors(|monitors| {
        let daemon = healthy_daemon(monitors, Value::Null)?;
        far("link set port1 down")?;
        finds_among(&daemon, "StoragePath NoCarrier eth1")?;
        daemon.condition_becomes(HEALTHY, "False")?;
        daemon.condition_becomes("NetworkHealthy", "True")?;
        far("link set port1 up")?;
        daemon.is_healthy(HEALTHY)
    })
}

/// Its routes go with it, so no route leads to the link that is at fault.
#[test]
fn the_storage_nic_is_set_down() -> Result<()> {
    with_monitors(|monitors| {
        let daemon = healthy_daemon(monitors, Value::Null)?;
        ip("link set eth1 down")?;
        finds_among(&daemon, "StoragePath LinkDown eth1")?;
        let report = check::json(ONE)?;
        let named = |found: &picket_api::checks::Problem| found.subject == "eth1";
        assert!(report.findings.iter().any(named), "{report:#?}");
        ip("link set eth1 up")?;
        daemon.is_healthy(HEALTHY)
    })
}

#[test]
fn no_route_in_either_family() -> Result<()> {
    with_monitors(|_| {
        let daemon = daemon(&["10.2.0.1:7001", "[fd02::1]:7002"], Value::Null)?;
        daemon.is_healthy(HEALTHY)?;
        ip("route delete fd02::/64 dev eth1")?;
        daemon.finds(&[
            "StoragePath NoRoute [fd02::1]:7002",
            "StoragePath MonitorUnreachable [fd02::1]:7002",
        ])?;
        ip("route add fd02::/64 dev eth1")?;
        daemon.is_healthy(HEALTHY)?;

        for kind in ["unreachable", "blackhole", "prohibit"] {
            ip(&format!("route add {kind} 10.2.0.1/32"))?;
            let expected = [
                "StoragePath NoRoute 10.2.0.1:7001",
                "StoragePath MonitorUnreachable 10.2.0.1:7001",
            ];
            daemon.finds(&expected)?;
            check::finds(&format!("{ONE} --monitor [fd02::1]:7002"), &expected)?;
            ip("route delete 10.2.0.1/32")?;
            daemon.is_healthy(HEALTHY)?;
        }
        Ok(())
    })
}

#[test]
fn ceph_reached_over_the_default_route() -> Result<()> {
    with_monitors(|monitors| {
        let daemon = healthy_daemon(monitors, json!({"cidr": STORAGE_CIDR}))?;
        ip("address delete 10.2.0.2/24 dev eth1")?;
        let expected = ["StoragePath WrongNetwork ceph"];
        // The daemon has seen the address, and so can name the cause too.
        daemon.finds(&[expected[0], "StoragePath AddressLost 10.2.0.2"])?;
        let report = check::finds(&format!("{ONE} --cidr {STORAGE_CIDR}"), &expected)?;
        assert_eq!(report.addresses, [NODE_ADDRESS]);
        for word in ["eth0", STORAGE_CIDR] {
            assert!(report.findings[0].message.contains(word), "{report:#?}");
        }
        // With no expectation, any path that works is right.
        check::finds(ONE, &[])?;
        ip("address add 10.2.0.2/24 dev eth1")?;
        daemon.is_healthy(HEALTHY)
    })
}

#[test]
fn a_vlan_that_was_never_made_is_named_with_the_links_that_the_node_has() -> Result<()> {
    with_monitors(|_| {
        ip("address flush dev eth1\nlink set eth1 down\nlink set eth1 name enp7s0")?;
        network::plug("cali12ab", "pod0")?;
        let report = check::finds(&format!("{ONE} --vlan 250"), &["StoragePath VlanMissing ceph"])?;
        let message = &report.findings[0].message;
        for word in ["VLAN 250", "eth0", "enp7s0"] {
            assert!(message.contains(word), "{message}");
        }
        assert!(!message.contains("cali12ab"), "{message}");
        Ok(())
    })
}

#[test]
fn a_path_without_the_expected_bond() -> Result<()> {
    with_monitors(|_| {
        check::finds(&format!("{ONE} --bond-members 2"), &["StoragePath BondMissing ceph"])
            .map(drop)
    })
}

#[test]
fn a_link_with_the_wrong_mtu() -> Result<()> {
    with_monitors(|monitors| {
        far("link set port1 mtu 9000")?;
        ip("link set eth1 mtu 9000")?;
        let daemon = healthy_daemon(monitors, json!({"mtu": 9000}))?;
        ip("link set eth1 mtu 1500")?;
        let expected = ["StoragePath MtuMismatch eth1"];
        daemon.finds(&expected)?;
        let message = &check::finds(&format!("{ONE} --mtu 9000"), &expected)?.findings[0].message;
        assert!(message.contains("1500") && message.contains("9000"), "{message}");
        ip("link set eth1 mtu 9000")?;
        daemon.is_healthy(HEALTHY)
    })
}

#[test]
fn a_monitor_behind_a_balancer_is_not_healthy() -> Result<()> {
    with_monitors(|monitors| {
        monitors[1].behave(Manner::BehindBalancer);
        let found = ["StoragePath MonitorBehindBalancer 10.2.0.1:7002"];
        check::finds("--monitor [v1:10.2.0.1:7001/0,v1:10.2.0.1:7002/0]", &found)?;
        daemon(&["10.2.0.1:7002"], Value::Null)?.finds(&found).map(drop)
    })
}

#[test]
fn one_osd_has_to_answer_beside_the_monitors() -> Result<()> {
    with_monitors(|_| {
        let (_osd, both) =
            (network::listen_far(6801)?, format!("{ONE} --osd 10.2.0.1:6800,10.2.0.1:6801"));
        check::finds(&both, &[])?;
        network::drop_ports(&[6800, 6801])?;
        check::finds(&both, &["StoragePath AllOsdsUnreachable ceph"]).map(drop)
    })
}

#[test]
fn every_leg_of_a_route_is_judged() -> Result<()> {
    with_monitors(|_| {
        far("address add 10.3.0.1/32 dev lo")?;
        ip("route add 10.3.0.1 nexthop via 10.1.0.1 dev eth0 nexthop via 10.2.0.1 dev eth1")?;
        let mesh = "--monitor 10.3.0.1:7001 --mtu 1500";
        assert_eq!(check::finds(mesh, &[])?.counts.links, 2);
        for leg in ["eth0", "eth1"] {
            ip(&format!("link set {leg} mtu 1400"))?;
            check::finds(mesh, &[&format!("StoragePath MtuMismatch {leg}")])?;
            ip(&format!("link set {leg} mtu 1500"))?;
        }
        Ok(())
    })
}
