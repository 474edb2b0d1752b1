use super::*;
use crate::clients::Census;
use crate::monitors::Reply;
use crate::network::Outcome;
use crate::node_health::is_news;
use crate::peers::Echo;
use k8s_openapi::jiff::Timestamp;
use picket_api::node_health::PeerState;
use serde_json::json;
use std::time::{Duration, Instant};

fn health(roll_call: i64, reported_boot: &str) -> NodeHealth {
    serde_json::from_value(json!({
            "metadata": {"name": "n1"},
            "spec": {
                "nodeUID": "uid",
                "rollCall": roll_call,
                "backends": [{"name": "ceph", "monitors": ["mon"]}],
                "peers": [{"name": "n2", "address": "10.0.0.2", "kubeletPort": 10250}],
            },
            "status": {"report": {
                "time": "2026-01-01T00:00:00Z", "nodeUID": "uid", "bootID": reported_boot, "rollCall": 0,
                "backends": [{"name": "ceph", "addresses": ["10.1.0.9"]}],
            }},
        }))
        .unwrap()
}

fn following(health: &NodeHealth) -> Judgement {
    let mut judgement = Judgement::new("boot".into(), Vec::new());
    judgement.follow(health);
    judgement
}

fn see(judgement: &mut Judgement, roll_call: i64, seen: Seen) -> Report {
    let began = Instant::now();
    let ended = if matches!(seen, Seen::Peer { echo: Echo::Nothing, .. }) {
        began + Duration::from_secs(1)
    } else {
        began
    };
    judgement.observe(Observation { roll_call, began, ended, seen });
    judgement.report(Time(Timestamp::now()))
}

fn monitor(seen_as: Result<[u8; 4], &str>) -> Seen {
    let seen_as = seen_as.map(|ip| [ip.into()].into()).map_err(str::to_owned);
    Seen::Monitor {
        backend: "ceph".into(),
        monitor: "mon".into(),
        reply: Reply { resolved: BTreeSet::new(), seen_as, latency: None },
    }
}

fn addresses(report: &Report) -> Vec<String> {
    report.backends[0].addresses.iter().map(ToString::to_string).collect()
}

#[test]
fn addresses_survive_a_restart_of_the_agent_but_not_a_reboot() {
    let report = see(&mut following(&health(0, "boot")), 0, monitor(Err("timed out")));
    assert_eq!(addresses(&report), ["10.1.0.9"]);
    let report = see(&mut following(&health(0, "earlier boot")), 0, monitor(Err("timed out")));
    assert!(addresses(&report).is_empty());
}

#[test]
fn addresses_survive_a_new_name_for_the_backend_but_do_not_pass_to_another_cluster() {
    for (its_monitor, expected) in [("mon", &["10.1.0.1"][..]), ("another", &[])] {
        let mut health = health(0, "earlier boot");
        let mut judgement = following(&health);
        see(&mut judgement, 0, monitor(Ok([10, 1, 0, 1])));
        let backend = &mut health.spec.backends[0];
        (backend.name, backend.monitors) = ("renamed".into(), vec![its_monitor.into()]);
        judgement.follow(&health);
        assert_eq!(addresses(&judgement.report(Time(Timestamp::now()))), expected);
    }
}

#[test]
fn kernel_clients_add_to_a_handshake_and_never_stand_in_for_it() {
    let mut judgement = following(&health(0, "earlier boot"));
    let census = Census { kernel_addresses: [[10, 1, 0, 5].into()].into(), ..Default::default() };
    assert!(addresses(&see(&mut judgement, 0, Seen::Clients(Ok(census)))).is_empty());
    assert_eq!(
        addresses(&see(&mut judgement, 0, monitor(Ok([10, 1, 0, 1])))),
        ["10.1.0.1", "10.1.0.5"]
    );
}

#[test]
fn an_address_is_local_only_while_it_is_on_an_interface() {
    let mut judgement = following(&health(0, "boot"));
    see(&mut judgement, 0, monitor(Ok([10, 1, 0, 1])));
    let (own, unreported) = (IpAddr::from([10, 1, 0, 1]), IpAddr::from([10, 0, 0, 1]));
    let report = see(&mut judgement, 0, Seen::Interfaces([own, unreported].into()));
    assert_eq!(addresses(&report), ["10.1.0.1", "10.1.0.9"]);
    assert_eq!(report.backends[0].local_addresses, [own]);
    let report = see(&mut judgement, 0, Seen::Interfaces([unreported].into()));
    assert!(report.backends[0].local_addresses.is_empty());
}

#[test]
fn a_roll_call_is_acknowledged_at_once_but_old_probes_do_not_answer_it() {
    let orders = health(8, "boot");
    let peer = orders.spec.peers[0].clone();
    let report = see(&mut following(&orders), 7, Seen::Peer { peer, echo: Echo::Answer });
    assert_eq!((report.roll_call, report.peers[0].roll_call), (8, 7));
}

#[test]
fn a_failed_search_is_neither_clean_nor_ready() {
    let mut judgement = following(&health(0, "boot"));
    let report = see(&mut judgement, 0, Seen::Clients(Err("no /proc".into())));
    assert_eq!(report.clients.unwrap().incomplete.as_deref(), Some("no /proc"));
    assert_eq!(judgement.readiness(), Err("no /proc".into()));
}

#[test]
fn a_silence_is_news_once() {
    let orders = health(0, "boot");
    let mut judgement = following(&orders);
    let mut hear =
        |echo| see(&mut judgement, 0, Seen::Peer { peer: orders.spec.peers[0].clone(), echo });
    let (alive, silent) = (hear(Echo::Answer), hear(Echo::Nothing));
    let mut longer = silent.clone();
    longer.peers[0].silent_for_ms = Some(9000);
    assert_eq!(silent.peers[0].state, PeerState::Silent);
    assert!(is_news(&alive, &silent) && !is_news(&silent, &longer));
}

#[test]
fn hardware_addresses_outlast_a_failed_scan_and_a_restart_but_not_a_boot() {
    let stored = |boot| {
        let mut health = health(0, boot);
        health.status.as_mut().unwrap().hardware_addresses = vec!["stored".into()];
        health
    };
    assert_eq!(following(&stored("a clone's boot")).hardware_addresses(), [""; 0]);
    let mut judgement = following(&stored("boot"));
    assert_eq!(judgement.hardware_addresses(), ["stored"]);

    let scan = Outcome { hardware_addresses: vec!["found".into()], ..Default::default() };
    see(&mut judgement, 0, Seen::Network(Ok(scan)));
    see(&mut judgement, 0, Seen::Network(Err("no netlink".into())));
    judgement.follow(&stored("boot"));
    assert_eq!(judgement.hardware_addresses(), ["found"]);
}
