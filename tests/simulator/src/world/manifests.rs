//! The layout, as the objects that the fencer reads.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use picket_api::failover_policy::{EXCLUDE, MOVE};
use picket_api::{CephBackend, FailoverPolicy};
use picket_fencer::network_fence::{NetworkFence, NetworkFenceSpec, Wanted};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::layout::{CLUSTERS, Controller, Layout, NFS, NODES, RBD, Volume};
use super::time::{Ms, wall};

pub const CSI_NAMESPACE: &str = "ceph-csi";
pub const FENCERS_NAMESPACE: &str = "picket-system";

pub fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..Default::default() }
}

fn strings<const N: usize>(pairs: [(&str, &str); N]) -> Option<BTreeMap<String, String>> {
    Some(pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}

fn parse<T: DeserializeOwned>(spec: Value) -> T {
    serde_json::from_value(spec).expect("a spec that the types accept")
}

pub fn policy(layout: &Layout, name: &str) -> FailoverPolicy {
    let policy = &layout.policy;
    let seconds = |ms: Ms| format!("{}s", ms / 1000);
    let spec = json!({
        "mode": if policy.observes { "Observe" } else { "Enforce" },
        "triggers": {
            "silence": seconds(policy.silence),
            "unwitnessed": seconds(policy.unwitnessed),
            "kubeletSilence": seconds(policy.kubelet_silence),
            "storageLoss": policy.storage_loss.map(seconds),
        },
        "limits": {"maxFenced": policy.max_fenced, "stormWait": seconds(policy.storm_wait)},
        "pausedUntil": policy.paused_until.map(|until| wall(until, 0).to_string()),
        "rejoin": {
            "settleFor": seconds(policy.settle_for),
            "cleanup": policy.cleanup,
            "rebootAfter": "10s",
            "stopOldPods": layout.has_every_option,
        },
        "healVolumes": layout.has_every_option,
        "workloads": {
            "ignoreDrivers": Vec::from_iter(policy.ignores_nfs.then_some(NFS)),
            "evictStateless": policy.evicts_stateless,
        },
    });
    FailoverPolicy::new(name, parse(spec))
}

pub fn backend(layout: &Layout, cluster: usize, name: &str) -> CephBackend {
    let (id, drill_every) = (CLUSTERS[cluster], (!layout.drills).then_some("Never"));
    let spec = json!({"namespace": CSI_NAMESPACE, "clusterID": id, "drillEvery": drill_every});
    CephBackend::new(name, parse(spec))
}

pub fn monitor_secret() -> picket_api::ceph_backend::SecretName {
    parse(json!({"name": "key", "namespace": CSI_NAMESPACE}))
}

pub fn foreign_fence(name: &str, cluster: usize, address: IpAddr, wanted: Wanted) -> NetworkFence {
    let spec = NetworkFenceSpec {
        driver: RBD.into(),
        fence_state: wanted,
        cidrs: vec![IpNet::from(address).to_string()],
        parameters: [("clusterID".into(), CLUSTERS[cluster].into())].into(),
        ..Default::default()
    };
    NetworkFence::new(name, spec)
}

pub fn csi_config(layout: &Layout) -> core::ConfigMap {
    let entry = |n| json!({"clusterID": CLUSTERS[n], "monitors": [super::ceph::monitor_of(n)]});
    let clusters: Value = (0..layout.clusters).map(entry).collect();
    core::ConfigMap {
        metadata: ObjectMeta { namespace: Some(CSI_NAMESPACE.into()), ..named("ceph-csi-config") },
        data: strings([("config.json", &clusters.to_string())]),
        ..Default::default()
    }
}

pub fn storage_class(cluster: usize) -> StorageClass {
    StorageClass {
        metadata: named(CLUSTERS[cluster]),
        provisioner: RBD.into(),
        parameters: strings([
            ("clusterID", CLUSTERS[cluster]),
            ("csi.storage.k8s.io/provisioner-secret-name", "provisioner"),
            ("csi.storage.k8s.io/provisioner-secret-namespace", CSI_NAMESPACE),
        ]),
        ..Default::default()
    }
}

pub fn persistent_volume(volume: &Volume) -> core::PersistentVolume {
    let mode = if volume.is_attached() { "ReadWriteOnce" } else { "ReadWriteMany" };
    let spec = core::PersistentVolumeSpec {
        access_modes: Some(vec![mode.into()]),
        claim_ref: Some(core::ObjectReference {
            namespace: Some("default".into()),
            name: Some(volume.name.clone()),
            ..Default::default()
        }),
        csi: Some(core::CSIPersistentVolumeSource {
            driver: volume.driver.into(),
            volume_handle: volume.name.clone(),
            volume_attributes: volume.cluster.and_then(|n| strings([("clusterID", CLUSTERS[n])])),
            ..Default::default()
        }),
        ..Default::default()
    };
    let status = core::PersistentVolumeStatus { phase: Some("Bound".into()), ..Default::default() };
    core::PersistentVolume { metadata: named(&volume.name), spec: Some(spec), status: Some(status) }
}

pub fn node_addresses(first: IpAddr, second: Option<IpAddr>) -> Vec<core::NodeAddress> {
    let all = [first].into_iter().chain(second).map(|it| it.to_string());
    all.map(|address| core::NodeAddress { type_: "InternalIP".into(), address }).collect()
}

/// As a kubelet registers it, before its first status.
pub fn node(layout: &Layout, node: usize) -> core::Node {
    let zone = ["a", "b", "c"][node % layout.zones];
    let mut labels = strings([("topology.kubernetes.io/zone", zone)]);
    if layout.opted_out_node == Some(node) {
        labels.get_or_insert_default().insert(EXCLUDE.into(), "true".into());
    }
    let capacity = Some([("pods".into(), Quantity("110".into()))].into());
    core::Node {
        metadata: ObjectMeta { labels, ..named(NODES[node]) },
        spec: Some(Default::default()),
        status: Some(core::NodeStatus { capacity, ..Default::default() }),
    }
}

pub fn pod_uid(pod: usize) -> String {
    format!("p{pod}")
}

pub fn pod_with_uid(uid: &str) -> Option<usize> {
    uid.strip_prefix('p')?.parse().ok()
}

pub fn pod(world: &super::World, number: usize, pod: &super::Pod) -> core::Pod {
    let layout = &world.layout;
    let workload = &layout.workloads[pod.workload];
    let owner = workload.controller.map(|kind| OwnerReference {
        kind: <&str>::from(kind).into(),
        name: format!("w{}", pod.workload),
        uid: format!("w{}", pod.workload),
        controller: Some(true),
        ..Default::default()
    });
    let mount = |volume: &usize| core::VolumeMount {
        name: layout.volumes[*volume].name.clone(),
        read_only: Some(workload.only_reads_others && layout.volumes[*volume].cluster.is_none()),
        ..Default::default()
    };
    let volume_mounts = Some(workload.volumes.iter().map(mount).collect());
    let annotations = [(EXCLUDE, workload.has_opted_out), (MOVE, world.is_annotated(pod.workload))];
    let annotations = annotations.iter().filter(|it| it.1).map(|it| (it.0.into(), "true".into()));
    let claim = |volume: &usize| core::Volume {
        name: layout.volumes[*volume].name.clone(),
        persistent_volume_claim: Some(core::PersistentVolumeClaimVolumeSource {
            claim_name: layout.volumes[*volume].name.clone(),
            read_only: None,
        }),
        ..Default::default()
    };
    let everything = || core::Toleration { operator: Some("Exists".into()), ..Default::default() };
    let ordinal = if workload.controller == Some(Controller::StatefulSet) { 0 } else { number };
    core::Pod {
        metadata: ObjectMeta {
            namespace: Some("default".into()),
            uid: Some(pod_uid(number)),
            owner_references: owner.map(|owner| vec![owner]),
            annotations: Some(annotations.collect()),
            creation_timestamp: Some(wall(pod.created / 1000 * 1000, 0).into()),
            deletion_timestamp: pod.terminating_since.map(|since| wall(since, 0).into()),
            ..named(&format!("w{}-{ordinal}", pod.workload))
        },
        spec: Some(core::PodSpec {
            node_name: pod.node.map(|node| NODES[node].into()),
            containers: vec![core::Container { volume_mounts, ..Default::default() }],
            volumes: Some(workload.volumes.iter().map(claim).collect()),
            tolerations: workload.tolerates_all.then(|| vec![everything()]),
            ..Default::default()
        }),
        status: (pod.is_failed)
            .then(|| core::PodStatus { phase: Some("Failed".into()), ..Default::default() }),
    }
}
