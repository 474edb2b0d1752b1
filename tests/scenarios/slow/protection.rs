//! Nothing says protected or healthy when that is not so.

use anyhow::{Result, ensure};
use picket_api::failover::Phase;
use picket_lab::plugin::Plugin;
use picket_lab::{Lab, MONITOR_ADDRESS, Network, Storage, Volume, Way, scenario, wait_until};
use serde_json::json;

use super::operator::set_policy;
use crate::expect::{self, DEADLINE};

const FLOATING: &str = "10.77.1.200";

fn row_has(lab: &Lab, object: &str, words: &[&str]) -> Result<()> {
    wait_until(&format!("the row of {object} to say {words:?}"), DEADLINE, || {
        let row = lab.kubectl(&["get", object])?;
        ensure!(words.iter().all(|word| row.contains(word)), "it is {row}");
        Ok(true)
    })
}

fn a_backend_can_name_its_config_map(lab: &Lab) -> Result<()> {
    let mut copy = lab.get("-n rook-ceph configmap/ceph-csi-config")?;
    copy["metadata"] = json!({"name": "second-chart", "namespace": "rook-ceph"});
    lab.apply(&[copy])?;
    lab.patch("cephbackend/rook-ceph", &json!({"spec": {"configMap": "second-chart"}}))?;
    let advice = expect::condition(lab, "cephbackend/rook-ceph", "Ready", "ConfigForbidden")?;
    assert!(advice.contains("fencer.configMaps"), "{advice}");
    lab.upgrade_picket("fencer.configMaps={second-chart}")?;
    expect::condition(lab, "cephbackend/rook-ceph", "Ready", "Discovered").map(drop)
}

fn a_node_that_reaches_no_osd_says_so(lab: &Lab) -> Result<()> {
    let rule = |verb| ["ip", "rule", verb, "ipproto", "tcp", "dport", "6800-7568", "prohibit"];
    lab.on("n1", &rule("add"))?;
    expect::condition(lab, "nodehealth/n1", "StoragePathHealthy", "AllOsdsUnreachable")?;
    lab.on("n1", &rule("del"))?;
    expect::condition(lab, "nodehealth/n1", "StoragePathHealthy", "Healthy").map(drop)
}

#[test]
fn every_view_gives_the_same_answer_before_and_after_a_loss() -> Result<()> {
    let plugin = Plugin::build()?;
    scenario(expect::tuned_with(Way::Monitors), |lab| {
        a_backend_can_name_its_config_map(lab)?;
        a_node_that_reaches_no_osd_says_so(lab)?;
        let bare = lab.prepare_writer("bare", Volume::of(Storage::Rbd))?;
        let mut spec = bare.pod_spec();
        spec["nodeName"] = "n2".into();
        let metadata = json!({"name": "bare", "labels": {"picket.dev/exlude": "true"}});
        lab.apply(&[
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
        ])?;
        lab.start_writer("db", Storage::Rbd, "n3")?;

        expect::condition(lab, "nodehealth/n3", "Protected", "PodsWouldMove")?;
        row_has(lab, "nodehealth/n2", &["NoController"])?;
        expect::condition(lab, "nodehealth/n2", "UnknownKey", "UnknownKey")?;
        expect::metric(lab, r#"picket_node_unprotected_pods{node="n2",reason="NoController"} 1"#)?;
        plugin.run(lab, "status")?.expect(0, &["2 of 3 nodes protected", "no: NoController"])?;
        plugin.run(lab, "what-if n2")?.expect(0, &["0 of 1 pod on Ceph would come back"])?;
        plugin
            .run(lab, "doctor")?
            .expect(3, &["default/bare would not come back from n2", "picket.dev/exlude"])?;

        lab.cut("n3", &[Network::Storage])?;
        let cut_off =
            ["n3 is up, but reaches no monitor", "storageLoss off", "Run: kubectl picket fence n3"];
        wait_until("the cut to show", DEADLINE, || {
            plugin.run(lab, "status")?.expect(0, &cut_off).map(|_| true)
        })?;
        lab.heal("n3")?;

        lab.power_off("n2")?;
        expect::metric(lab, r#"picket_node_unprotected_pods{node="n2",reason="NodeDown"} 1"#)?;
        plugin
            .run(lab, "status")?
            .expect(0, &["n2 is DOWN, with 1 pod on Ceph. Picket will NOT act (NoController)"])?;
        row_has(lab, "nodehealth/n2", &["AgentGone", "NodeDown"])?;
        assert!(lab.failovers()?.is_empty());

        lab.power_on("n2")?;
        set_policy(lab, json!({"mode": "Observe"}))?;
        expect::condition(lab, "nodehealth/n2", "Witnessed", "Watched")?;
        lab.power_off("n3")?;
        lab.wait_for_failover("n3", Phase::Observed, "Observed", DEADLINE)?;
        plugin.run(lab, "status")?.expect(
            0,
            &["n3 is DOWN", "NOT act (Observe)", "Run: kubectl patch failoverpolicy default"],
        )?;
        let rows =
            lab.kubectl(&["get", "failovers", "-o", "custom-columns=A:.status.fences[*].cidrs"])?;
        let address = lab.storage_address("n3")?.to_string();
        let shown = lab.kubectl(&["get", "failovers", "-o", "wide"])?;
        assert!(rows.contains(&address) && !shown.contains(&format!("[\"{address}")), "{shown}");
        Ok(())
    })
}

#[test]
fn a_floating_address_is_warned_of_and_its_fence_outlasts_a_move() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        let hold = |node| {
            let script = format!(
                "ip address add {FLOATING}/32 dev storage && ip route add {MONITOR_ADDRESS} dev storage src {FLOATING}"
            );
            lab.on(node, &["sh", "-c", &script])?;
            // In place of the announcement that kube-vip would send.
            lab.on("ceph", &["ip", "neighbour", "flush", "to", FLOATING])
        };
        hold("n2")?;
        let warning = expect::condition(lab, "nodehealth/n2", "Fenceable", "AddressFloating")?;
        assert!(warning.contains(FLOATING), "{warning}");
        let writers = [lab.start_writer("db", Storage::CephFs, "n2")?];
        expect::condition(lab, "nodehealth/n2", "Protected", "AddressFloating")?;

        lab.kubectl(&["cordon", "n3"])?;
        lab.power_off("n2")?;
        expect::moved_off("n2", &writers, 1)?;
        hold("n3")?;
        let told = expect::condition(lab, "nodehealth/n3", "Fenceable", "AddressFenced")?;
        assert!(told.contains(FLOATING), "{told}");
        lab.wait_for_failover("n2", Phase::Quarantined, "AddressFloating", DEADLINE)?;
        assert!(lab.blocklist()?.ranges.contains(&format!("{FLOATING}/32")));
        Ok(())
    })
}
