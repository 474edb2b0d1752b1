//! `report`: a snapshot for a bug report. Each field that goes in is named here or is Picket's own,
//! so that nothing which users can put a secret in does: no annotation, argument or attribute.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use picket_api::failover_policy::{EXCLUDE, MEDIK8S_EXCLUDE};
use picket_fencer::network_fence::NetworkFence;
use picket_fencer::snapshot::{Cached, Snapshot, Store};
use serde::Serialize;
use serde_json::{Value, json};

use crate::api::Server;
use crate::doctor::{Diagnosis, Facts};
use crate::inventory::is_ready;

/// A cephx key is 28 bytes in base64, and begins with its type.
const KEY_START: &str = "AQ";
const KEY_LENGTH: usize = 40;

pub async fn run(server: &Server) -> Result<Value> {
    let facts = Facts::gather(server).await?;
    let version = server.call(server.client.apiserver_version()).await;
    let mut report = report(&facts);
    report["kubernetesVersion"] = version.ok().map(|it| it.git_version).into();
    hide_keys(&mut report);
    Ok(report)
}

fn report(facts: &Facts) -> Value {
    let (inventory, snapshot) = (&facts.inventory, &facts.inventory.snapshot);
    let labels = labels_that_count(snapshot);
    let mut outlooks = inventory.outlooks();
    // Pods that are no concern of Picket's are none of a bug report's.
    outlooks.iter_mut().for_each(|it| it.all_pods.clear());
    let drivers = facts.driver_pods.iter().flatten();
    let pods = inventory.fencers.iter().chain(&inventory.agents).chain(drivers);
    let unread = inventory.unread.iter().map(|(kind, failure)| (kind, &failure.message));
    json!({
        "pluginVersion": env!("CARGO_PKG_VERSION"),
        "time": Timestamp::now().to_string(),
        "unread": BTreeMap::from_iter(unread),
        "doctor": Diagnosis::of(facts),
        "cephBackends": own(&snapshot.backends),
        "failoverPolicies": own(&snapshot.policies),
        "nodeHealths": own(&snapshot.healths),
        "failovers": own(&snapshot.failovers),
        "outlooks": outlooks,
        "nodes": Vec::from_iter(inventory.nodes.iter().map(|it| node(it, &labels))),
        "leases": each(&snapshot.leases, |it| json!(it.renew_time.map(|time| time.to_string()))),
        "pods": Vec::from_iter(pods.map(pod)),
        "networkFences": each(&snapshot.fences, network_fence),
        "networkFenceClasses": each(&snapshot.fence_classes, |it| json!({"provisioner": it.spec.provisioner})),
        "storageClasses": each(&snapshot.storage_classes, |it| json!({"ceph": it.source})),
        "persistentVolumes": each(&snapshot.volumes, |it| json!({
            "driver": it.id.as_ref().map(|id| &id.driver),
            "clusterID": it.source.as_ref().map(|source| &source.cluster_id),
            "claim": it.claim.as_ref().map(|claim| format!("{}/{}", claim.namespace, claim.name)),
            "singleNode": it.single_node,
            "readOnly": it.read_only,
        })),
    })
}

fn each<T: Cached>(store: &Store<T>, keep: impl Fn(&T) -> Value) -> BTreeMap<&str, Value> {
    store.iter().map(|(name, object)| (name, keep(object))).collect()
}

fn own<T: Cached + Resource + Serialize>(store: &Store<T>) -> BTreeMap<&str, Value> {
    each(store, |object| {
        let (metadata, whole) = (object.meta(), json!(object));
        json!({
            "generation": metadata.generation,
            "created": metadata.creation_timestamp,
            "deleted": metadata.deletion_timestamp,
            "spec": whole["spec"],
            "status": whole["status"],
        })
    })
}

/// The labels of a Node that Picket reads.
fn labels_that_count(snapshot: &Snapshot) -> BTreeSet<&str> {
    let of_backends = snapshot.backends.values().flat_map(|it| &it.spec.node_selector);
    let of_policies = snapshot.policies.values().flat_map(|it| &it.spec.node_selector);
    let mut keys = BTreeSet::from([EXCLUDE, MEDIK8S_EXCLUDE, "topology.kubernetes.io/zone"]);
    for selector in of_backends.chain(of_policies) {
        keys.extend(selector.match_labels.iter().flatten().map(|(key, _)| key.as_str()));
        keys.extend(selector.match_expressions.iter().flatten().map(|it| it.key.as_str()));
    }
    keys
}

fn node(node: &Node, labels: &BTreeSet<&str>) -> Value {
    let (spec, status) =
        (node.spec.clone().unwrap_or_default(), node.status.clone().unwrap_or_default());
    let info = status.node_info.unwrap_or_default();
    let taints = spec.taints.into_iter().flatten().map(|it| format!("{}:{}", it.key, it.effect));
    let conditions = status.conditions.into_iter().flatten().map(|it| (it.type_, it.status));
    json!({
        "name": node.name_any(),
        "uid": node.uid(),
        "labels": BTreeMap::from_iter(node.labels().iter().filter(|(key, _)| labels.contains(key.as_str()))),
        "taints": Vec::from_iter(taints),
        "podCIDRs": spec.pod_cidrs,
        "addresses": status.addresses,
        "conditions": BTreeMap::from_iter(conditions),
        "bootID": info.boot_id,
        "systemUUID": info.system_uuid,
        "kubelet": info.kubelet_version,
        "kernel": info.kernel_version,
        "os": info.os_image,
    })
}

fn pod(pod: &Pod) -> Value {
    let statuses = pod.status.iter().flat_map(|status| &status.container_statuses).flatten();
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    json!({
        "namespace": pod.namespace(),
        "name": pod.name_any(),
        "node": pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()),
        "ready": is_ready(pod),
        "restarts": statuses.map(|it| i64::from(it.restart_count)).sum::<i64>(),
        "images": BTreeMap::from_iter(containers.map(|it| (&it.name, &it.image))),
    })
}

fn network_fence(fence: &NetworkFence) -> Value {
    json!({
        "driver": fence.spec.driver,
        "fenceState": fence.spec.fence_state,
        "cidrs": fence.spec.cidrs,
        "clusterID": fence.spec.parameters.get("clusterID"),
        "node": fence.record().map(|record| record.node_name),
        "status": fence.status,
    })
}

/// Messages quote other programs' errors, and one of those might quote a key.
fn hide_keys(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(hide_keys),
        Value::Object(fields) => fields.values_mut().for_each(hide_keys),
        Value::String(text) => {
            while let Some(key) = first_key(text) {
                *text = text.replace(key, "<hidden>");
            }
        }
        _ => {}
    }
}

fn first_key(text: &str) -> Option<&str> {
    let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/".contains(c);
    let mut words =
        text.match_indices(KEY_START).filter_map(|(at, _)| text.get(at..at + KEY_LENGTH));
    words.find(|word| word.strip_suffix("==").is_some_and(|rest| rest.chars().all(is_base64)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_a_message_is_hidden() {
        let key = format!("AQ{}==", "b+/9".repeat(9));
        let mut report = json!({"a": [format!("AQ é --key={key} failed"), "AQUA"]});
        hide_keys(&mut report);
        assert_eq!(report, json!({"a": ["AQ é --key=<hidden> failed", "AQUA"]}));
    }
}
