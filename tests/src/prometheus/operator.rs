//! A stand-in for the Prometheus operator: it turns the chart's PodMonitor into a scrape config,
//! with the steps that the operator's documentation and source give.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{files, items};

pub fn scrape_config_of_pod_monitor() -> Result<Value> {
    let monitor = files::render("PodMonitor", &json!({"podMonitor": {"enabled": true}}))?;
    let monitor = monitor.context("the chart has no PodMonitor")?;
    let (selector, endpoint) =
        (&monitor["spec"]["selector"], &monitor["spec"]["podMetricsEndpoints"][0]);
    let meta = |name: &str| [format!("__meta_kubernetes_{}", name.replace(['.', '/', '-'], "_"))];
    let keep = |name: &str, regex: Value| json!({"action": "keep", "source_labels": meta(name), "regex": regex});
    let copy = |name, label| json!({"source_labels": meta(name), "target_label": label});

    let mut steps = vec![keep("pod_container_port_name", endpoint["port"].clone())];
    for (key, value) in selector["matchLabels"].as_object().into_iter().flatten() {
        steps.push(keep(&format!("pod_label_{key}"), value.clone()));
    }
    for one_of in items(&selector["matchExpressions"]) {
        let key = one_of["key"].as_str().filter(|_| one_of["operator"] == "In");
        let values: Vec<_> = items(&one_of["values"]).filter_map(Value::as_str).collect();
        let key = key.context("the stand-in knows only the operator In")?;
        steps.push(keep(&format!("pod_label_{key}"), values.join("|").into()));
    }
    steps.extend([
        copy("namespace", "namespace"),
        copy("pod_container_name", "container"),
        copy("pod_name", "pod"),
        json!({"target_label": "endpoint", "replacement": endpoint["port"]}),
    ]);
    for step in items(&endpoint["relabelings"]) {
        let step = step.to_string().replace("sourceLabels", "source_labels");
        steps.push(serde_json::from_str(&step.replace("targetLabel", "target_label"))?);
    }
    let discovery =
        json!({"role": "pod", "namespaces": {"names": [monitor["metadata"]["namespace"]]}});
    Ok(json!({"scrape_configs": [{
        "job_name": "podMonitor/picket-system/picket/0",
        "kubernetes_sd_configs": [discovery],
        "relabel_configs": steps,
    }]}))
}
