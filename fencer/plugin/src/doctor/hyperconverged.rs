//! Checks of a cluster whose nodes also run Ceph or the control plane.

use kube::ResourceExt;
use picket_api::failover::Finding;
use picket_fencer::plan::names;
use serde_json::Value;

use super::facts::{ceph_setting, read};
use super::nodes::by_finding;
use super::{Facts, Judgement, Remark, ok, or_ok, problem, warning};
use crate::daemons::Daemons;
use crate::inventory::CEPH_PODS;

const NO_ROOK: &str = "no monitor of Rook's runs on a node";

/// A setting of Ceph's for which less is faster.
struct Setting {
    name: &'static str,
    tuned: &'static str,
    gains: &'static str,
    risks: &'static str,
}

/// Those of `deploy/examples/tuned/rook.yaml`.
const SETTINGS: [Setting; 8] = [
    Setting {
        name: "osd_pool_default_read_lease_ratio",
        tuned: "0.1",
        gains: "I/O waits 16 s for a lost OSD's read lease",
        risks: "the OSDs exchange more messages, and reads pause when one stalls for a second or two",
    },
    Setting {
        name: "mon_lease",
        tuned: "1.5",
        gains: "the monitors take 10 s to miss one of them, and confirm no fence meanwhile",
        risks: "a monitor whose disk or network stalls for 3 s causes an election",
    },
    Setting {
        name: "mon_election_timeout",
        tuned: "2",
        gains: "an election waits 5 s for the lost monitor",
        risks: "a slow monitor is left out of the quorum, and causes another election",
    },
    Setting {
        name: "paxos_propose_interval",
        tuned: "0.1",
        gains: "the fence, the mark and the peering can each wait a second",
        risks: "a large cluster stores and sends more maps while it recovers",
    },
    Setting {
        name: "mon_client_ping_interval",
        tuned: "1",
        gains: "a daemon looks after its monitor only every 10 s",
        risks: "each daemon and client sends its monitor a small message every second",
    },
    Setting {
        name: "mon_client_ping_timeout",
        tuned: "3",
        gains: "an OSD or an MDS that used the lost monitor waits 30 s for it",
        risks: "daemons and clients leave a monitor that stalls for 3 s",
    },
    Setting {
        name: "objecter_tick_interval",
        tuned: "1",
        gains: "an MDS, ceph-fuse or rbd-nbd looks at its requests only every 5 s",
        risks: "each wakes every second",
    },
    Setting {
        name: "objecter_timeout",
        tuned: "2",
        gains: "an MDS, ceph-fuse or rbd-nbd waits 10 s for a lost OSD before it asks for a new map",
        risks: "each asks the monitors for a map whenever an OSD takes 2 s",
    },
];

/// For the loss of each node that is in service.
fn of_each_loss(
    facts: &Facts,
    finding: impl Fn(&str) -> Option<Finding>,
    remark: fn(String, &str) -> Remark,
) -> Result<Vec<Remark>, String> {
    let nodes = facts.governed()?.into_iter().map(|it| &it.node);
    let found: Vec<_> = nodes.filter_map(|node| Some((node, finding(node)?))).collect();
    let remarks = by_finding(found.iter().map(|(node, why)| (*node, why)), "", remark);
    let reworded =
        |it: Remark| Remark { message: format!("with the loss of {}", it.message), ..it };
    Ok(remarks.into_iter().map(reworded).collect())
}

/// `None` if Ceph does not run on the nodes.
fn rooks_daemons(facts: &Facts) -> Result<Option<Daemons<'_>>, String> {
    facts.need(CEPH_PODS)?;
    Ok(Some(Daemons::of(&facts.inventory)).filter(Daemons::has_monitors))
}

pub fn ceph_quorum(facts: &Facts) -> Judgement {
    let Some(daemons) = rooks_daemons(facts)? else { return Ok(vec![ok(NO_ROOK)]) };
    let remarks =
        of_each_loss(facts, |node| daemons.ceph_quorum(node, &[]), |it, fix| problem(it, fix))?;
    or_ok(remarks, "the monitors keep their quorum if any one node is lost")
}

pub fn mds_standby(facts: &Facts) -> Judgement {
    let Some(daemons) = rooks_daemons(facts)? else { return Ok(vec![ok(NO_ROOK)]) };
    let remarks =
        of_each_loss(facts, |node| daemons.mds_standby(node, &[]), |it, fix| warning(it, fix))?;
    or_ok(remarks, "no node has an MDS that a standby could not replace")
}

pub fn etcd_majority(facts: &Facts) -> Judgement {
    let daemons = Daemons::of(&facts.inventory);
    // A node that is kept for the control plane has no pod to fail over.
    let takes_pods = |node: &str| {
        let taints = facts.inventory.snapshot.nodes.get(node).into_iter().flat_map(|it| &it.taints);
        taints
            .into_iter()
            .all(|it| !it.key.starts_with("node-role.") || it.effect == "PreferNoSchedule")
    };
    let finding = |node: &str| daemons.etcd_majority(node, &[]).filter(|_| takes_pods(node));
    let remarks = of_each_loss(facts, finding, |it, fix| problem(it, fix))?;
    or_ok(remarks, "etcd keeps its majority if any one node that runs workloads is lost")
}

pub fn marking(facts: &Facts) -> Judgement {
    if rooks_daemons(facts)?.is_none() {
        return Ok(vec![ok(NO_ROOK)]);
    }
    let backends: Vec<_> = facts.backends()?.collect();
    let is_on = backends.iter().any(|it| it.spec.mark_lost_daemons == Some(true));
    let remark = (!is_on).then(|| warning(
        format!(
            "{} leaves it to Ceph to notice a lost node's OSDs and MDS, and every client waits 25 to 50 s for that",
            names(backends.iter().map(|it| it.name_any()))
        ),
        "set the CephBackend's spec.markLostDaemons, with the key and the caps of the Rook example. The key can then mark any OSD down, and a wrong mark pauses I/O for a moment",
    ));
    or_ok(remark, "Ceph is told of a lost node's OSDs and MDS")
}

/// Only `global` reaches every daemon.
fn is_tuned(config: &Value, setting: &Setting) -> bool {
    let number = |text: &str| text.parse::<f64>().ok();
    let value = ceph_setting(config, "global", setting.name).and_then(number);
    value.is_some_and(|value| Some(value) <= number(setting.tuned))
}

pub fn ceph_settings(facts: &Facts) -> Judgement {
    if rooks_daemons(facts)?.is_none() {
        return Ok(vec![ok(NO_ROOK)]);
    }
    let configs = read(&facts.ceph_configs)?;
    configs.first().ok_or("there is no CephCluster")?;
    let remarks = SETTINGS.iter().filter_map(|setting @ Setting { name, tuned, gains, risks }| {
        let slow = configs.iter().filter(|(_, config)| !is_tuned(config, setting));
        let slow: Vec<_> = slow.map(|(cluster, _)| cluster).collect();
        (!slow.is_empty()).then(|| {
            warning(
                format!(
                    "CephCluster {} does not shorten {name}; on its default, {gains}",
                    names(slow)
                ),
                format!("in the CephCluster's spec.cephConfig.global, set {name}: \"{tuned}\". The risk: {risks}"),
            )
        })
    });
    or_ok(remarks, "Ceph has the settings of the tuned profile")
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    pub fn tuned_profile() -> Value {
        let profile = include_str!("../../../../deploy/examples/tuned/rook.yaml");
        serde_saphyr::from_str::<Value>(profile).unwrap()["spec"]["cephConfig"].take()
    }

    #[test]
    fn the_advice_is_the_tuned_profile() {
        let advice = Value::from_iter(SETTINGS.iter().map(|it| (it.name, it.tuned)));
        assert_eq!(json!({"global": advice}), tuned_profile());
    }

    #[test]
    fn a_setting_counts_however_it_is_spelt_if_it_is_global_and_short_enough() {
        let counts = |section: &str, name: &str, value: &str| {
            is_tuned(&json!({section: {name: value}}), &SETTINGS[1])
        };
        assert!(counts("global", "mon lease", " 1 ") && counts("global", "mon-lease", "0.50"));
        assert!(!counts("global", "mon_lease", "5") && !counts("global", "mon_lease", "soon"));
        assert!(!counts("osd", "mon_lease", "1"));
    }
}
