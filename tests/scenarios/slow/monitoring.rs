//! A real Prometheus, with the scrape config, the rules and the dashboard that Picket ships.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use picket_api::failover::Phase;
use picket_api::failover_policy::PAUSED_UNTIL;
use picket_lab::prometheus::{self, Prometheus, items};
use picket_lab::{
    Lab, PICKET_NAMESPACE, Part, Storage, Volume, Way, scenario, wait_for, wait_until,
};
use serde_json::{Value, json};

use super::shapes::manifests::workload;
use super::shapes::run_on;
use crate::expect::{self, DEADLINE};

const STUCK: &str = "PicketFailoverStuck";
/// Several scrapes and evaluations.
const SOON: Duration = Duration::from_secs(30);

/// Waits for three agents and two fencers, and returns the labels of each.
fn scraped(prometheus: &Prometheus) -> Result<BTreeSet<String>> {
    wait_for("all five daemons to be scraped", DEADLINE, || {
        let targets = prometheus.targets()?;
        let are_up = targets.iter().all(|target| target["health"] == "up");
        ensure!(targets.len() == 5 && are_up, "the targets are {targets:?}");
        Ok(Some(targets.iter().map(|target| target["labels"].to_string()).collect()))
    })
}

fn label(prometheus: &Prometheus, name: &str, of: &str) -> Result<Vec<String>> {
    let values = prometheus.get(&format!("label/{name}/values"), &[("match[]", of)])?;
    Ok(serde_json::from_value(values)?)
}

fn one_alert(prometheus: &Prometheus, name: &str, state: &str) -> Result<Value> {
    wait_for(&format!("one {name} to be {state}"), DEADLINE, || {
        let mut alerts = prometheus.alerts(name)?;
        ensure!(alerts.len() == 1 && alerts[0]["state"] == state, "there are {alerts:?}");
        Ok(alerts.pop())
    })
}

/// A pod that nothing would recreate, so that a failover has to leave it.
fn start_bare_pod(lab: &Lab, node: &str) -> Result<()> {
    let mut spec = lab.prepare_writer("bare", Volume::of(Storage::CephFs))?.idle_pod_spec();
    spec["nodeName"] = node.into();
    let metadata = json!({"name": "bare", "namespace": "default"});
    lab.apply(&[json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})])?;
    wait_until("the bare pod to run", DEADLINE, || {
        Ok(lab.get("pod/bare")?["status"]["phase"] == "Running")
    })
}

fn start_pod_that_fits_only_on(lab: &Lab, node: &str) -> Result<()> {
    let mut spec = lab.writer("bare")?.idle_pod_spec();
    spec["nodeSelector"] = json!({"kubernetes.io/hostname": node});
    lab.apply(&[workload("StatefulSet", "pinned", spec)])?;
    run_on(lab, node, &["pinned"])
}

/// Gives series to the metrics that have none while all is well.
fn cause_lesser_faults(lab: &Lab) -> Result<()> {
    let sessions = lab.ceph(&["tell", "mds.0", "client", "ls", "--format=json"])?;
    for session in items(&serde_json::from_str(&sessions)?) {
        lab.ceph(&["tell", "mds.0", "client", "evict", &format!("id={}", session["id"])])?;
    }
    lab.patch("failoverpolicy/default", &json!({"spec": {"pausedUntil": "2200-01-01T00:00:00Z"}}))?;
    lab.patch("node/n3", &json!({"metadata": {"annotations": {PAUSED_UNTIL: "tomorrow"}}}))?;
    lab.patch("cephbackend/rook-ceph", &json!({"spec": {"network": {"mtu": 9000}}}))
}

fn every_query_of_the_dashboard_has_data(prometheus: &Prometheus) -> Result<()> {
    let dashboard = prometheus::dashboard()?;
    let [_, node] = &dashboard["templating"]["list"].as_array().unwrap()[..] else {
        panic!("the variables are not just the data source and the node");
    };
    let arguments = node["query"].as_str().and_then(|it| it.strip_prefix("label_values("));
    let (of, name) = arguments.and_then(|it| it.strip_suffix(')')?.split_once(", ")).unwrap();
    let nodes = label(prometheus, name, of)?;
    assert_eq!(nodes, ["n1", "n2", "n3"]);

    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let queries: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
    assert!(!queries.is_empty());
    // What Grafana puts in for All, and for a choice of several.
    for choice in [node["allValue"].as_str().unwrap(), &format!("({})", nodes.join("|"))] {
        for query in &queries {
            let query = query.replace("$node", choice).replace("$__rate_interval", "1m");
            wait_until(&format!("data for {query}"), SOON, || {
                Ok(prometheus.query(&query)?.iter().any(|sample| sample["value"][1] != "NaN"))
            })?;
        }
    }
    println!("each of the dashboard's {} queries has data", queries.len());
    Ok(())
}

fn every_rule_reads_real_metrics(prometheus: &Prometheus) -> Result<()> {
    for metric in prometheus::metrics_in_rules()? {
        wait_until(&format!("a series of {metric}"), SOON, || {
            Ok(!prometheus.query(&metric)?.is_empty())
        })?;
    }
    let loaded = prometheus.get("rules", &[])?;
    let loaded: Vec<_> = items(&loaded["groups"]).flat_map(|it| items(&it["rules"])).collect();
    assert_eq!(loaded.len(), prometheus::rules()?.len());
    for rule in loaded {
        assert_eq!(rule["health"], "ok", "{rule}");
    }
    Ok(())
}

fn every_live_daemon_passes_promtool(lab: &Lab, prometheus: &Prometheus) -> Result<()> {
    let mut jobs = BTreeSet::new();
    for target in prometheus.targets()?.iter().filter(|target| target["health"] == "up") {
        let text = lab.http_get("control", target["scrapeUrl"].as_str().unwrap())?;
        let pod = &target["labels"]["pod"];
        prometheus::check_metrics(&text).with_context(|| format!("the metrics of {pod}"))?;
        let series = text.lines().filter(|line| !line.starts_with('#')).count();
        println!("promtool accepts the {series} series of {pod}");
        jobs.insert(target["labels"]["job"].as_str().unwrap().to_owned());
    }
    assert_eq!(Vec::from_iter(jobs), ["picket-agent", "picket-fencer"]);
    Ok(())
}

#[test]
fn a_stuck_failover_pages_once_and_the_dashboard_shows_the_outcome() -> Result<()> {
    scenario(expect::tuned_with(Way::Both), |lab| {
        // So that csi-addons can hold the failover up.
        lab.set_backend_key(false)?;
        lab.wait_for_drill()?;
        let prometheus = lab.start_prometheus(9090, prometheus::scrape_config()?)?;
        let operated = lab.start_prometheus(9091, prometheus::scrape_config_of_pod_monitor()?)?;
        let writers = lab.start_writers("n2")?;
        assert_eq!(scraped(&prometheus)?, scraped(&operated)?);
        assert_eq!(label(&prometheus, "node", r#"up{job="picket-agent"}"#)?, lab.nodes());
        assert!(label(&prometheus, "node", r#"up{job="picket-fencer"}"#)?.is_empty());
        wait_until("a healthy cluster to have no alert, pending or firing", SOON, || {
            let alerts = prometheus.query("ALERTS")?;
            ensure!(alerts.is_empty(), "there are {alerts:?}");
            Ok(true)
        })?;
        start_bare_pod(lab, "n2")?;
        start_pod_that_fits_only_on(lab, "n2")?;
        one_alert(&prometheus, "PicketPodsUnprotected", "pending")?;

        every_live_daemon_passes_promtool(lab, &prometheus)?;

        lab.spoil_fence_key()?;
        lab.power_off("n2")?;
        lab.wait_for_failover("n2", Phase::Fencing, "FenceFailed", DEADLINE)?;
        let pending = one_alert(&prometheus, STUCK, "pending")?;
        let leader = lab.fencer_leader()?.pod;
        lab.kubectl(&["-n", PICKET_NAMESPACE, "delete", "pod", &leader])?;
        let firing = one_alert(&prometheus, STUCK, "firing")?;
        println!("{firing}");
        assert_ne!(lab.fencer_leader()?.pod, leader);
        assert_eq!(firing["activeAt"], pending["activeAt"], "the change of leader has reset it");
        assert_eq!(
            firing["labels"],
            json!({"alertname": STUCK, "namespace": PICKET_NAMESPACE, "node": "n2", "severity": "critical"})
        );
        let description = firing["annotations"]["description"].as_str().unwrap();
        assert!(description.contains("Fencing, FenceFailed."), "{description}");

        lab.restore_fence_key()?;
        // A restart ends its backoff.
        lab.place(Part::Controller, &["n1"])?;
        expect::moved_off("n2", &writers, 1)?;
        wait_until("the alert to resolve", DEADLINE, || Ok(prometheus.alerts(STUCK)?.is_empty()))?;
        one_alert(&prometheus, "PicketNodeFailedOver", "firing")?;
        one_alert(&prometheus, "PicketPodsLeftBehind", "pending")?;

        cause_lesser_faults(lab)?;
        let expected = [
            ("PicketVolumeSick", r#"subject="cephfs""#),
            ("PicketNetworkSick", r#"node="n1", area="StoragePath""#),
            ("PicketPaused", r#"policy="default""#),
            ("PicketPaused", r#"node="n3""#),
            ("PicketNodeStillFenced", r#"node="n2""#),
            ("PicketPodsNotRecovered", r#"node="n2""#),
        ];
        for (name, labels) in expected {
            let alert = format!(r#"ALERTS{{alertname="{name}", {labels}}}"#);
            wait_until(&format!("one {alert}"), DEADLINE, || {
                Ok(prometheus.query(&alert)?.len() == 1)
            })?;
        }
        assert!(prometheus.alerts("PicketAgentDown")?.is_empty(), "n2's fence explains that");
        every_query_of_the_dashboard_has_data(&prometheus)?;
        every_live_daemon_passes_promtool(lab, &prometheus)?;
        let labels = prometheus.get("labels", &[])?.to_string();
        assert!(!labels.contains("exported_"), "a metric's own label was renamed: {labels}");

        lab.set_backend_key(true)?;
        lab.ceph(&["osd", "blocklist", "add", &lab.address_seen_by_ceph("n1")?.to_string()])?;
        wait_until("n1's entry to be seen", DEADLINE, || {
            Ok(prometheus.query(r#"picket_node_blocklisted{node="n1"} == 1"#)?.len() == 1)
        })?;
        every_rule_reads_real_metrics(&prometheus)
    })
}
