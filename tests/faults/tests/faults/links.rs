//! The links under the node's own address, and the API server.

use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use picket_faults::api_server::{self, StandInApiServer};
use picket_faults::daemon::Daemon;
use picket_faults::metrics::Metrics;
use picket_faults::network::{self, NODE_ADDRESS, far, ip};
use picket_faults::{DEADLINE, check, sandbox};
use picket_lab::wait_until;
use serde_json::json;

const HEALTHY: &str = "NetworkHealthy";
const AT_NODE: &str = "--node-address 10.1.0.2";
/// The longest that the agent remembers carrier changes and errors.
const MEMORY: Duration = Duration::from_secs(60);

fn healthy_node(address: &str) -> Result<Daemon> {
    let daemon = Daemon::start_at(address)?;
    daemon.is_healthy(HEALTHY)?;
    Ok(daemon)
}

fn wired(play: impl FnOnce(&Daemon) -> Result<()>) -> Result<()> {
    sandbox::test(|| {
        network::wire()?;
        play(&healthy_node(NODE_ADDRESS)?)
    })
}

#[test]
fn a_link_that_is_set_down() -> Result<()> {
    wired(|daemon| {
        assert_eq!(daemon.metrics()?.value("link_up", "eth0"), Some(1.0));
        assert_eq!(daemon.metrics()?.value("link_mtu_bytes", "eth0"), Some(1500.0));
        assert_eq!(check::finds(AT_NODE, &[])?.counts.links, 1);

        ip("link set eth0 down")?;
        daemon.finds(&["Network LinkDown eth0"])?;
        daemon.condition_becomes(HEALTHY, "False")?;
        assert_eq!(daemon.metrics()?.value("link_up", "eth0"), Some(0.0));
        let report = check::finds(AT_NODE, &["Network LinkDown eth0"])?;
        assert_eq!(report.condition(HEALTHY), Some("False"));
        let printed = check::text(AT_NODE)?;
        assert_eq!(printed.code, Some(1));
        assert!(printed.stdout.contains("LinkDown"), "{printed:?}");
        assert!(printed.stdout.contains(&report.findings[0].message), "{printed:?}");
        // With no address and no monitor, only mounts are checked.
        assert_eq!(check::finds("", &[])?.counts.links, 0);

        ip("link set eth0 up")?;
        daemon.is_healthy(HEALTHY)
    })
}

#[test]
fn a_pulled_cable() -> Result<()> {
    wired(|daemon| {
        far("link set port0 down")?;
        daemon.finds(&["Network NoCarrier eth0"])?;
        check::finds(AT_NODE, &["Network NoCarrier eth0"])?;
        far("link set port0 up")?;
        daemon.is_healthy(HEALTHY)
    })
}

#[test]
fn a_flapping_link() -> Result<()> {
    wired(|daemon| {
        let changes = |metrics: &Metrics| metrics.value("link_carrier_changes_total", "eth0");
        let before = changes(&daemon.metrics()?).context("no count of changes")?;
        far(&"link set port0 down\nlink set port0 up\n".repeat(3))?;
        daemon.finds(&["Network LinkFlapping eth0"])?;
        daemon.wait_until("six more changes", |metrics| changes(metrics) == Some(before + 6.0))?;
        daemon.finds_within(MEMORY + DEADLINE, &[])
    })
}

#[test]
fn rising_error_counters() -> Result<()> {
    sandbox::test(|| {
        network::dig_dead_end_tunnel()?;
        let daemon = healthy_node(NODE_ADDRESS)?;
        network::lose_packets()?;
        daemon.finds(&["Network LinkErrors tunnel"])?;
        daemon.wait_until("ten errors", |metrics| {
            metrics.value("link_errors_total", "tunnel") >= Some(10.0)
        })?;
        // Errors of the past are no finding.
        check::finds(AT_NODE, &[])?;
        daemon.finds_within(MEMORY + DEADLINE, &[])
    })
}

#[test]
fn a_bridges_uplink_is_judged_and_its_pod_ports_are_not() -> Result<()> {
    sandbox::test(|| {
        network::wire()?;
        network::plug("veth1a2b", "pod0")?;
        network::plug("veth3c4d", "pod1")?;
        ip("address flush dev eth0
            link add br0 up type bridge
            link set eth0 master br0
            link set veth1a2b master br0
            link set veth3c4d master br0
            address add 10.1.0.2/24 dev br0")?;
        network::wait_until_up("br0")?;
        let daemon = healthy_node(NODE_ADDRESS)?;

        // The other pod keeps the bridge's own carrier up.
        far("link set pod0 down\nlink set port0 down")?;
        daemon.finds(&["Network NoCarrier eth0"])?;
        assert!(!daemon.metrics()?.mentions("veth1a2b"));
        far("link set port0 up")?;
        daemon.is_healthy(HEALTHY)
    })
}

#[test]
fn the_parent_of_a_macvlan_is_judged() -> Result<()> {
    sandbox::test(|| {
        network::wire()?;
        ip("link add upper link eth1 up type macvlan\naddress add 10.3.0.2/24 dev upper")?;
        network::wait_until_up("upper")?;
        let daemon = healthy_node("10.3.0.2")?;
        far("link set port1 down")?;
        daemon.wait_until("the parent to be named", |metrics| {
            metrics.findings().contains("Network NoCarrier eth1")
        })?;
        far("link set port1 up")?;
        daemon.is_healthy(HEALTHY)
    })
}

#[test]
fn unrelated_links_are_ignored() -> Result<()> {
    wired(|daemon| {
        far(&"link set port1 up\nlink set port1 down\n".repeat(5))?;
        ip("link add spare type veth")?;
        daemon.keeps_finding(&[])?;
        assert!(!daemon.metrics()?.mentions("eth1"));
        check::finds(AT_NODE, &[]).map(drop)
    })
}

#[test]
fn a_lost_address_and_the_series_of_its_old_link() -> Result<()> {
    wired(|daemon| {
        ip("link delete eth0")?;
        daemon.finds(&["Network AddressLost 10.1.0.2"])?;
        check::finds(AT_NODE, &["Network AddressLost 10.1.0.2"])?;
        ip("address add 10.1.0.2/24 dev eth1")?;
        daemon.is_healthy(HEALTHY)?;
        let metrics = daemon.metrics()?;
        assert!(metrics.mentions("eth1") && !metrics.mentions("eth0"), "{metrics:#?}");
        Ok(())
    })
}

#[test]
fn a_lease_that_runs_low() -> Result<()> {
    wired(|daemon| {
        // It crosses the threshold with no event.
        ip("address change 10.1.0.2/24 dev eth0 valid_lft 65 preferred_lft 65")?;
        daemon.finds(&["Network AddressExpiring 10.1.0.2"])?;
        check::finds(AT_NODE, &["Network AddressExpiring 10.1.0.2"])?;
        ip("address change 10.1.0.2/24 dev eth0 valid_lft 3600 preferred_lft 3600")?;
        daemon.is_healthy(HEALTHY)
    })
}

#[test]
fn an_ipv6_node() -> Result<()> {
    sandbox::test(|| {
        network::wire()?;
        let daemon = healthy_node("fd01::2")?;
        far("link set port0 down")?;
        daemon.finds(&["Network NoCarrier eth0"])?;
        far("link set port0 up")?;
        daemon.is_healthy(HEALTHY)?;

        ip("address delete fd01::2/64 dev eth0")?;
        daemon.finds(&["Network AddressLost fd01::2"])?;
        ip("address add fd01::2/64 dev eth0 nodad valid_lft 59 preferred_lft 59")?;
        daemon.finds(&["Network AddressExpiring fd01::2"])?;
        ip("address change fd01::2/64 dev eth0 nodad valid_lft forever preferred_lft forever")?;
        daemon.is_healthy(HEALTHY)
    })
}

fn add_pod_links(numbers: std::ops::Range<u32>) -> Result<()> {
    let add = |n| {
        format!(
            "link add cali{n} up group 7 type veth peer name peer{n}
             address add 10.8.{}.{}/32 dev cali{n}\n",
            n / 256,
            n % 256
        )
    };
    ip(&numbers.map(add).collect::<String>())
}

/// How many events the kernel had no room for in netlink sockets.
fn dropped_events() -> Result<u64> {
    let table = std::fs::read_to_string("/proc/net/netlink")?;
    Ok(table.lines().filter_map(|line| line.split_whitespace().nth(8)?.parse::<u64>().ok()).sum())
}

#[test]
fn a_fault_whose_event_is_lost_in_an_overrun() -> Result<()> {
    wired(|daemon| {
        // Stopped, it cannot keep up, however fast the machine is.
        let agent = Pid::from_raw(daemon.pid().try_into()?);
        kill(agent, Signal::SIGSTOP)?;
        add_pod_links(0..300)?;
        ip("link set eth0 down")?;
        assert!(dropped_events()? > 0);
        kill(agent, Signal::SIGCONT)?;
        daemon.finds(&["Network LinkDown eth0"])?;
        ip("link set eth0 up")?;
        daemon.is_healthy(HEALTHY)
    })
}

#[test]
fn churn_that_interrupts_dumps_neither_makes_nor_clears_a_finding() -> Result<()> {
    wired(|daemon| {
        // The node's link comes last in a dump, where an interrupted one would miss it.
        ip("link delete eth1\nlink add eth2 index 100000 up type veth peer name port2 netns far")?;
        far("link set port2 up")?;
        network::wait_until_up("eth2")?;
        ip("address add 10.1.0.2/24 dev eth2\nlink delete eth0")?;
        daemon.wait_until("the new link", |metrics| metrics.mentions("eth2"))?;
        daemon.is_healthy(HEALTHY)?;
        keeps_finding_in_churn(daemon, &[])?;
        far("link set port2 down")?;
        daemon.finds(&["Network NoCarrier eth2"])?;
        keeps_finding_in_churn(daemon, &["Network NoCarrier eth2"])
    })
}

fn keeps_finding_in_churn(daemon: &Daemon, expected: &[&str]) -> Result<()> {
    std::thread::scope(|scope| {
        let watch = scope.spawn(|| daemon.keeps_finding(expected));
        while !watch.is_finished() {
            add_pod_links(0..300)?;
            ip("link delete group 7")?;
        }
        watch.join().expect("watching does not panic")
    })
}

#[test]
fn an_api_server_that_falls_silent() -> Result<()> {
    sandbox::test(|| {
        network::wire()?;
        let server = StandInApiServer::start(network::listen_far(api_server::PORT)?, json!([]));
        let daemon = Daemon::start_against(server, "10.1.0.1", &["--node-address", NODE_ADDRESS])?;
        daemon.is_healthy(HEALTHY)?;
        wait_until("a report", DEADLINE, || {
            Ok(daemon.api_server.node_health()["status"].is_object())
        })?;

        network::drop_ports(&[api_server::PORT])?;
        daemon.wait_until("ApiServerUnreachable alone", |metrics| {
            let reasons: Vec<_> = metrics.all("finding").map(|one| one.label("reason")).collect();
            reasons == ["ApiServerUnreachable"]
        })?;
        network::drop_ports(&[])?;
        daemon.is_healthy(HEALTHY)
    })
}
