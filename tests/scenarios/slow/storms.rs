//! Many nodes fail at once. That is more likely the network, Ceph or the power than the nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use picket_api::failover::Phase;
use picket_api::node_health::PeerState;
use picket_lab::{
    Blocklist, Lab, Network, Options, PICKET_NAMESPACE, Writer, condition_is_true, holds_for,
    scenario, wait_until,
};
use serde_json::json;

use super::operator::{
    held, no_failover_for, set_policy, start_writer_on_each, time_of, writes_go_on,
};
use crate::expect::{self, DEADLINE, LONG_ENOUGH};

/// A zone of its own. The other three nodes are another.
const RACK: [&str; 3] = ["n4", "n5", "n6"];
const OTHERS: [&str; 3] = ["n1", "n2", "n3"];
const SHORT_STORM_WAIT: Duration = Duration::from_secs(10);
const STORAGE_LOSS: Duration = Duration::from_secs(10);

fn seconds(duration: Duration) -> String {
    format!("{}s", duration.as_secs())
}

/// With only six nodes, that is exactly three witnesses each.
fn each_zone_watches_the_other(lab: &Lab) -> Result<()> {
    wait_until("each node to reach the other zone's, and watch no more", DEADLINE, || {
        for (witnesses, watched) in [(RACK, OTHERS), (OTHERS, RACK)] {
            for witness in witnesses {
                let health = lab.health(witness)?;
                let peers = &health.report().context("no report")?.peers;
                let alive = peers.iter().filter(|peer| peer.state == PeerState::Alive);
                let alive: BTreeSet<_> = alive.map(|peer| peer.name.as_str()).collect();
                ensure!(alive == watched.into(), "{witness} reports {peers:?}");
                ensure!(health.spec.peers.len() == watched.len(), "{witness} watches more");
            }
        }
        Ok(true)
    })
}

/// No failover is left open, none got as far as a fence, and the first owners write on.
fn blows_over(lab: &Lab, writers: &[Writer]) -> Result<()> {
    wait_until("every Failover to be called off", DEADLINE, || {
        Ok(lab.failovers()?.iter().all(|failover| failover.phase() != Phase::Pending))
    })?;
    writes_go_on(writers)?;
    each_zone_watches_the_other(lab)?;
    for failover in lab.failovers()? {
        assert!(failover.fences().is_empty(), "{failover:?}");
    }
    assert!(expect::untouched(lab, writers)?);
    expect::nothing_fenced(lab)
}

fn a_rack_goes_dark_briefly(lab: &Lab) -> Result<()> {
    RACK.iter().try_for_each(|node| lab.cut(node, &Network::BOTH))?;
    held(lab, &RACK, "Storm")?;
    RACK.iter().try_for_each(|node| lab.heal(node))
}

/// The storm's wait runs out and the budget has room, so it is the minority that must hold back.
fn most_nodes_are_cut_off(lab: &Lab) -> Result<()> {
    let most = ["n3", "n4", "n5", "n6"];
    set_policy(lab, json!({"limits": {"stormWait": seconds(SHORT_STORM_WAIT)}}))?;
    most.iter().try_for_each(|node| lab.cut(node, &[Network::Cluster]))?;
    RACK.iter().try_for_each(|node| {
        lab.wait_for_failover(node, Phase::Pending, "Minority", DEADLINE).map(drop)
    })?;
    holds_for("no Failover plans a fence", SHORT_STORM_WAIT, || {
        Ok(lab.failovers()?.iter().all(|failover| failover.fences().is_empty()))
    })?;
    most.iter().try_for_each(|node| lab.heal(node))
}

fn wait_until_ceph_is_reached(lab: &Lab, nodes: &[&str], is_reached: bool) -> Result<()> {
    nodes.iter().try_for_each(|node| {
        wait_until(&format!("{node} to report Ceph reachable: {is_reached}"), DEADLINE, || {
            let health = lab.health(node)?;
            let backend = health.report().and_then(|report| report.backend("rook-ceph"));
            let monitors = &backend.context("no report")?.monitors;
            Ok(monitors.iter().any(|monitor| monitor.reachable) == is_reached)
        })
    })
}

fn all_nodes_lose_ceph(lab: &Lab) -> Result<()> {
    let earlier = lab.failovers()?.len();
    let none_is_opened = || Ok(lab.failovers()?.len() == earlier);
    let all = [OTHERS, RACK].concat();
    all.iter().try_for_each(|node| lab.cut(node, &[Network::Storage]))?;
    wait_until_ceph_is_reached(lab, &all, false)?;
    holds_for("no Failover is opened", STORAGE_LOSS + LONG_ENOUGH, none_is_opened)?;

    // For a moment, n6 has been without Ceph for longer than `storageLoss` while most reach it.
    for nodes in [&all[..5], &all[5..]] {
        nodes.iter().try_for_each(|node| lab.heal(node))?;
        wait_until_ceph_is_reached(lab, nodes, true)?;
    }
    assert!(none_is_opened()?);
    Ok(())
}

fn a_zone_stays_dark(lab: &Lab, writers: &[Writer]) -> Result<()> {
    RACK.iter().try_for_each(|node| lab.power_off(node))?;
    let mut ranges = BTreeSet::new();
    for (node, writer) in RACK.iter().zip(writers) {
        assert!(OTHERS.contains(&writer.wait_for_owner(1, DEADLINE)?.first.node.as_str()));
        let failover = lab.wait_for_failover(node, Phase::Quarantined, "NodeAway", DEADLINE)?;
        let storm = time_of(&failover, "Storm").context("it was not taken for a storm")?;
        let fenced = time_of(&failover, "FenceRequested");
        assert!(fenced >= Some(storm + SHORT_STORM_WAIT), "{failover:?}");
        let witnesses = failover.spec.evidence.unwrap().confirmed_by;
        assert!(witnesses.len() >= 2 && witnesses.iter().all(|it| OTHERS.contains(&it.as_str())));
        ranges.insert(format!("{}/32", lab.address_seen_by_ceph(node)?));
    }
    assert_eq!(lab.blocklist()?, Blocklist { ranges, ..Blocklist::default() });
    expect::clean_audits(writers)
}

#[test]
fn no_storm_fences_anybody_but_a_zone_that_stays_dark_fails_over() -> Result<()> {
    scenario(Options { nodes: 6, ..expect::tuned() }, |lab| {
        for (zone, nodes) in [("hall", OTHERS), ("rack", RACK)] {
            let label = format!("topology.kubernetes.io/zone={zone}");
            lab.kubectl(&[&["label", "nodes"], &nodes[..], &[&label]].concat())?;
        }
        let triggers = json!({"storageLoss": seconds(STORAGE_LOSS)});
        set_policy(lab, json!({"triggers": triggers, "limits": {"maxFenced": 3}}))?;
        let writers = start_writer_on_each(lab, &RACK)?;
        each_zone_watches_the_other(lab)?;

        for act in [a_rack_goes_dark_briefly, most_nodes_are_cut_off, all_nodes_lose_ceph] {
            act(lab)?;
            blows_over(lab, &writers)?;
        }
        a_zone_stays_dark(lab, &writers)
    })
}

fn wait_until_reported_in_this_boot(lab: &Lab, node: &str, conditions: &[&str]) -> Result<()> {
    let boot_id = lab.boot_id(node)?;
    wait_until(&format!("{node} to be {conditions:?} in its new boot"), DEADLINE, || {
        let health = lab.get(&format!("nodehealth/{node}"))?;
        Ok(health["status"]["report"]["bootID"] == boot_id
            && conditions.iter().all(|it| condition_is_true(&health, it)))
    })
}

#[test]
fn a_cold_start_fences_nobody_and_a_loss_after_it_is_handled() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        let writers = start_writer_on_each(lab, &["n2", "n3"])?;
        lab.nodes().iter().try_for_each(|node| lab.power_off(node))?;
        let epoch = lab.osd_epoch()?;
        lab.power_cycle_control_plane()?;

        // The fencer wakes among stale reports, with the writers' nodes still dark.
        lab.power_on("n1")?;
        wait_until_reported_in_this_boot(lab, "n1", &["Fenceable"])?;
        // Any change will do: the answer to it shows that the fencer is at work.
        set_policy(lab, json!({"rejoin": {"settleFor": "2s"}}))?;
        no_failover_for(lab, LONG_ENOUGH)?;

        lab.power_on_together(&["n2", "n3"])?;
        for (node, writer) in ["n2", "n3"].into_iter().zip(&writers) {
            assert_eq!(writer.wait_for_owner(1, DEADLINE)?.first.node, node);
            wait_until_reported_in_this_boot(lab, node, &["Fenceable", "Witnessed"])?;
        }
        lab.wait_for_rollout(PICKET_NAMESPACE)?;
        assert!(lab.failovers()?.is_empty());
        assert_eq!(lab.fenced_since(epoch)?, BTreeSet::new());

        lab.power_off("n2")?;
        expect::moved_off("n2", &writers[..1], 2)?;
        expect::only_fenced(lab, "n2")?;
        expect::clean_audits(&writers)
    })
}
