//! The objects of a real node with a real RBD volume, and any number of copies of them.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use picket_api::checks::NODE_CONDITION_PREFIX;
use picket_api::node_health::{CephClient, ClientKind, PodVolume, VolumeId};
use picket_lab::{Lab, Options, PICKET_NAMESPACE, Storage, scenario, wait_until};
use serde_json::{Value, json};

use super::etcd::Stored;

const NODE: &str = "n2";
const WRITER: &str = "specimen";
/// A lab's node has two images. A kubelet lists up to this many.
const IMAGES: u32 = 50;

/// One node of a fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Member(pub u32);

impl Member {
    pub fn named(name: &str) -> Option<Self> {
        name.strip_prefix("node-")?.parse().ok().map(Self)
    }

    pub fn name(self) -> String {
        format!("node-{:05}", self.0)
    }

    fn cluster_address(self) -> Ipv4Addr {
        Ipv4Addr::from(u32::from(Ipv4Addr::new(172, 16, 0, 1)) + self.0)
    }

    pub fn storage_address(self) -> Ipv4Addr {
        Ipv4Addr::from(u32::from(Ipv4Addr::new(172, 20, 0, 1)) + self.0)
    }

    /// The name of a volume and of its claim, and the UID of its pod.
    fn id(self, volume: u32) -> String {
        format!("{:08}-{volume:04}-4000-8000-000000000000", self.0)
    }

    fn handle(self, volume: u32) -> String {
        format!("0001-0009-rook-ceph-0000000000000002-{}", self.id(volume))
    }

    pub fn volumes_in_use(self, count: u32) -> Vec<String> {
        let driver = Storage::Rbd.driver();
        (0..count).map(|it| format!("kubernetes.io/csi/{driver}^{}", self.handle(it))).collect()
    }

    /// As its agent would report a volume.
    pub fn client(self, volume: u32) -> (CephClient, PodVolume) {
        let id = VolumeId { driver: Storage::Rbd.driver(), handle: self.handle(volume) };
        let name = format!("/dev/rbd{volume}");
        (
            CephClient { kind: ClientKind::Mapping, name, volume: Some(id) },
            PodVolume {
                pod_uid: self.id(volume),
                persistent_volume: format!("pvc-{}", self.id(volume)),
            },
        )
    }

    pub fn lease(self) -> Stored {
        let name = self.name();
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name, "namespace": "kube-node-lease", "uid": self.id(9999)},
            "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": MicroTime(Timestamp::now())},
        });
        Stored { key: format!("leases/kube-node-lease/{name}"), json: lease.to_string() }
    }
}

/// As JSON text, in which a copy only has words replaced.
#[derive(Default)]
pub struct Specimens {
    node: String,
    agent_pod: String,
    volume: String,
    pod: String,
    pub health: Value,
    /// What the fencer discovers its backend from.
    pub csi: Vec<Value>,
}

impl Specimens {
    pub fn collect() -> Result<Self> {
        let mut specimens = Self::default();
        scenario(Options { tuned: true, ..Options::default() }, |lab| {
            let pod = lab.start_writer(WRITER, Storage::Rbd, NODE)?.pod();
            wait_until("the node to be found healthy", super::DEADLINE, || {
                let node = lab.get(&format!("node/{NODE}"))?;
                let conditions = node["status"]["conditions"].as_array().into_iter().flatten();
                // Without Picket's, each simulated kubelet would wipe what the fencer has written.
                let mut types = conditions.clone().filter_map(|it| it["type"].as_str());
                let has_ours = types.any(|it| it.starts_with(NODE_CONDITION_PREFIX));
                Ok(has_ours && conditions.into_iter().all(|it| it["status"] != "Unknown"))
            })?;
            specimens = Self::from(lab, &pod)?;
            Ok(())
        })?;
        Ok(specimens)
    }

    fn from(lab: &Lab, pod: &str) -> Result<Self> {
        let get = |what: String| -> Result<Value> {
            let mut object = lab.get(&format!("--show-managed-fields {what}"))?;
            object["metadata"]
                .as_object_mut()
                .context("there is no metadata")?
                .remove("resourceVersion");
            Ok(object)
        };
        let mut node = get(format!("node/{NODE}"))?;
        node["metadata"]["labels"]["topology.kubernetes.io/zone"] = json!("@zone");
        node["metadata"]["uid"] = json!("@uid");
        node["status"]["nodeInfo"]["systemUUID"] = json!("@uid");
        node["status"]["volumesInUse"] = json!("@volumes");
        let image = |number: u32| {
            let names = [
                format!("registry.example/app{number}@sha256:{number:064}"),
                format!("registry.example/app{number}:1.0"),
            ];
            json!({"names": names, "sizeBytes": 100_000_000})
        };
        node["status"]["images"] = (0..IMAGES).map(image).collect();

        // The lab's etcd is too old for the API server to list a node's pods from its cache, so each
        // such list decodes every pod. These have only what the fencer reads.
        let agent = get(format!("-n {PICKET_NAMESPACE} pod/{}", lab.picket_pod("agent", NODE)?))?;
        let agent_pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": NODE, "namespace": PICKET_NAMESPACE, "uid": "@uid", "labels": agent["metadata"]["labels"]},
            "spec": {"nodeName": NODE},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });

        let mut volume = get(format!("pv/{WRITER}"))?;
        volume["metadata"]["name"] = json!("pvc-@id");
        volume["metadata"]["uid"] = json!("@id");
        volume["spec"]["claimRef"]["name"] = json!("data-@id");
        volume["spec"]["csi"]["volumeHandle"] = json!("@handle");

        let mut pod = get(format!("pod/{pod}"))?;
        pod["metadata"]["name"] = json!("db-@id");
        pod["metadata"]["uid"] = json!("@id");
        pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"] = json!("data-@id");

        let mut csi = lab.list("storageclasses,csidrivers")?;
        csi.push(lab.get("-n rook-ceph configmap/ceph-csi-config")?);
        for object in &mut csi {
            let old = object["metadata"].take();
            object["metadata"] = json!({"name": old["name"], "namespace": old["namespace"]});
        }
        let address = lab.cluster_address(NODE)?.to_string();
        let text = |object: Value| {
            object
                .to_string()
                .replace(&format!("\"{NODE}\""), "\"@node\"")
                .replace(&address, "@address")
        };
        let health = get(format!("nodehealth/{NODE}"))?;
        Ok(Self {
            node: text(node),
            agent_pod: text(agent_pod),
            volume: text(volume),
            pod: text(pod),
            health,
            csi,
        })
    }

    fn copy(text: &str, member: Member) -> String {
        let text = text.replace("@node", &member.name()).replace("@uid", &member.id(9999));
        text.replace("@address", &member.cluster_address().to_string())
    }

    pub fn node(&self, member: Member, volumes: u32) -> Stored {
        let json = Self::copy(&self.node, member)
            .replace("@zone", &format!("zone-{}", member.0 % 3))
            .replace("\"@volumes\"", &json!(member.volumes_in_use(volumes)).to_string());
        Stored { key: format!("minions/{}", member.name()), json }
    }

    /// As Kubernetes leaves the Node of a kubelet that it has not heard from.
    pub fn unknown_node(&self, member: Member, volumes: u32) -> Result<Stored> {
        let Stored { key, json } = self.node(member, volumes);
        let mut node: Value = serde_json::from_str(&json)?;
        let mut conditions = node["status"]["conditions"].as_array_mut().into_iter().flatten();
        let ready = conditions.find(|it| it["type"] == "Ready").context("the Node lacks Ready")?;
        ready["status"] = json!("Unknown");
        Ok(Stored { key, json: node.to_string() })
    }

    pub fn agent_pod(&self, member: Member) -> Stored {
        let key = format!("pods/{PICKET_NAMESPACE}/{}", member.name());
        Stored { key, json: Self::copy(&self.agent_pod, member) }
    }

    pub fn volume(&self, member: Member, volume: u32) -> Stored {
        let json = self
            .volume
            .replace("@id", &member.id(volume))
            .replace("@handle", &member.handle(volume));
        Stored { key: format!("persistentvolumes/pvc-{}", member.id(volume)), json }
    }

    pub fn pod(&self, member: Member, volume: u32) -> Stored {
        let json = Self::copy(&self.pod, member).replace("@id", &member.id(volume));
        Stored { key: format!("pods/default/db-{}", member.id(volume)), json }
    }
}
