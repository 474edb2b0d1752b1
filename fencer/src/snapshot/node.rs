//! What the fencer keeps of a Node and of its kubelet's Lease.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::coordination::v1 as coordination;
use k8s_openapi::api::core::v1::{self as core, NodeCondition, Taint};
use k8s_openapi::jiff::Timestamp;
use picket_api::NodeHealth;
use picket_api::checks::NODE_CONDITION_PREFIX;
use picket_api::failover::FENCED_TAINT;
use picket_api::failover_policy::{EXCLUDE, MEDIK8S_EXCLUDE, PAUSED_UNTIL};

use super::{Cached, PodNetwork, Store, Tag, keys, packing};
use crate::time::Moment;

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
const OPT_OUTS: [&str; 2] = [EXCLUDE, MEDIK8S_EXCLUDE];
const DEFAULT_KUBELET_PORT: u16 = 10250;

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// `None` while Ready is Unknown: the control plane has stopped hearing from the kubelet.
    pub ready: Option<bool>,
    /// Those that Picket copies to it.
    pub own_conditions: Vec<NodeCondition>,
    pub internal_ip: Option<IpAddr>,
    pub addresses: Vec<IpAddr>,
    pub pod_network: PodNetwork,
    pub kubelet_port: u16,
    pub boot_id: String,
    pub system_uuid: String,
    pub volumes_in_use: Vec<String>,
    /// The annotation or the label, as it was typed.
    pub paused_until: Option<String>,
    pub has_opted_out_by_annotation: bool,
    /// What is wrong with its `picket.dev/` labels and annotations.
    pub unknown_keys: Vec<String>,
    /// Whether its status leaves the scheduler no room for a pod.
    pub is_closed: bool,
    pub pod_capacity: Option<String>,
    /// The Node is gone, and this is what its `NodeHealth` remembers of it.
    pub is_deleted: bool,
}

impl Node {
    pub fn deleted(name: &str, health: &NodeHealth) -> Option<Self> {
        let record = health.spec.node.as_ref()?;
        Some(Self {
            name: name.to_owned(),
            uid: health.spec.node_uid.clone(),
            boot_id: record.boot_id.clone(),
            system_uuid: record.system_uuid.clone(),
            paused_until: record.paused_until.clone(),
            is_deleted: true,
            ..Default::default()
        })
    }

    pub fn has_opted_out(&self) -> bool {
        let mut labels = OPT_OUTS.iter().filter_map(|key| self.labels.get(*key));
        self.has_opted_out_by_annotation || labels.any(|value| keys::opts_out(value))
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    pub fn is_out_of_service(&self) -> bool {
        self.has_taint(OUT_OF_SERVICE)
    }

    pub fn zone(&self) -> Option<&str> {
        self.labels.get("topology.kubernetes.io/zone").map(String::as_str)
    }
}

impl Cached for Node {
    type Object = core::Node;

    fn from_api(node: core::Node, _: Moment) -> Self {
        let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let paused_until = keys::paused_until(&node.metadata);
        let unknown_keys = keys::unknown(&node.metadata, [EXCLUDE, PAUSED_UNTIL]);
        let annotations = node.metadata.annotations.unwrap_or_default();
        let mut opt_outs = OPT_OUTS.iter().filter_map(|key| annotations.get(*key));
        let info = status.node_info.unwrap_or_default();
        let addresses = status.addresses.unwrap_or_default();
        let ip = |address: &core::NodeAddress| address.address.parse().ok();
        let ready = status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready");
        let port = status.daemon_endpoints.and_then(|endpoints| endpoints.kubelet_endpoint);
        let port =
            port.and_then(|endpoint| u16::try_from(endpoint.port).ok()).filter(|port| *port != 0);
        Self {
            name: node.metadata.name.unwrap_or_default(),
            uid: node.metadata.uid.unwrap_or_default(),
            resource_version: node.metadata.resource_version.unwrap_or_default(),
            labels: node.metadata.labels.unwrap_or_default(),
            taints: spec.taints.unwrap_or_default(),
            ready: match ready.map(|condition| condition.status.as_str()) {
                Some("Unknown") => None,
                status => Some(status == Some("True")),
            },
            own_conditions: status
                .conditions
                .iter()
                .flatten()
                .filter(|condition| condition.type_.starts_with(NODE_CONDITION_PREFIX))
                .cloned()
                .collect(),
            internal_ip: addresses
                .iter()
                .filter(|address| address.type_ == "InternalIP")
                .find_map(ip),
            addresses: addresses.iter().filter_map(ip).collect(),
            pod_network: PodNetwork::of(&annotations, &spec.pod_cidrs.unwrap_or_default()),
            kubelet_port: port.unwrap_or(DEFAULT_KUBELET_PORT),
            boot_id: info.boot_id,
            system_uuid: if info.system_uuid.is_empty() {
                info.machine_id
            } else {
                info.system_uuid
            },
            volumes_in_use: status.volumes_in_use.unwrap_or_default(),
            paused_until,
            has_opted_out_by_annotation: opt_outs.any(|value| keys::opts_out(value)),
            unknown_keys,
            is_closed: status
                .allocatable
                .is_some_and(|room| room.get("pods").is_some_and(|pods| pods.0 == "0")),
            pod_capacity: status.capacity.and_then(|mut all| all.remove("pods")).map(|pods| pods.0),
            is_deleted: false,
        }
    }

    /// Its volumes are read only when they are released.
    fn pack(mut self) -> (Option<Self>, Vec<u8>) {
        let volumes = Some(std::mem::take(&mut self.volumes_in_use)).filter(|it| !it.is_empty());
        // A copy lacks the spare room that decoding leaves in every list.
        (Some(self.clone()), volumes.as_ref().map(packing::pack).unwrap_or_default())
    }

    fn is_routine(node: &core::Node) -> bool {
        let mut taints = node.spec.iter().flat_map(|spec| &spec.taints).flatten();
        taints.all(|taint| ![OUT_OF_SERVICE, FENCED_TAINT].contains(&taint.key.as_str()))
    }

    fn tags(&self) -> Vec<Tag> {
        let addresses = self.addresses.iter().map(|address| Tag::new(BY_ADDRESS, address));
        let opted_out = self.has_opted_out().then(|| Tag::new(OPTED_OUT, ()));
        addresses.chain(opted_out).chain([Tag::new(BY_SYSTEM_UUID, &self.system_uuid)]).collect()
    }
}

const BY_ADDRESS: u8 = 0;
const OPTED_OUT: u8 = 1;
const BY_SYSTEM_UUID: u8 = 2;

impl Store<Node> {
    /// The field itself may be packed away.
    pub(crate) fn volumes_in_use<'n>(&self, node: &'n Node) -> Cow<'n, [String]> {
        packing::unpack(self.packed(&node.name))
            .map_or(Cow::Borrowed(&node.volumes_in_use), Cow::Owned)
    }

    pub(crate) fn with_address(&self, address: IpAddr) -> impl Iterator<Item = &Node> {
        self.tagged(Tag::new(BY_ADDRESS, address)).filter(move |it| it.addresses.contains(&address))
    }

    /// The other nodes with this one's system UUID.
    pub(crate) fn twins_of(&self, node: &Node) -> impl Iterator<Item = &Node> {
        let uuid = Some(&node.system_uuid).filter(|uuid| !uuid.is_empty());
        let tagged = uuid.into_iter().flat_map(|uuid| self.tagged(Tag::new(BY_SYSTEM_UUID, uuid)));
        tagged.filter(|it| it.system_uuid == node.system_uuid && it.name != node.name)
    }

    pub(crate) fn opted_out(&self) -> impl Iterator<Item = &Node> {
        self.tagged(Tag::new(OPTED_OUT, ()))
    }
}

#[derive(Clone, Debug)]
pub struct Lease {
    /// By the node's clock, so only ever compared with other times from that node.
    pub renew_time: Option<Timestamp>,
    /// When this fencer first saw that value.
    pub unchanged_since: Moment,
    /// Whether it saw the renewal happen, as opposed to finding the value in a list.
    seen_renewed: bool,
    duration_seconds: Option<i32>,
}

impl Lease {
    /// The kubelet's `nodeLeaseDurationSeconds`.
    pub fn duration_seconds(&self) -> Option<i32> {
        self.duration_seconds
    }

    pub fn renewed_after(&self, moment: Moment) -> bool {
        self.seen_renewed && self.unchanged_since > moment
    }
}

impl Cached for Lease {
    type Object = coordination::Lease;

    fn from_api(lease: coordination::Lease, seen: Moment) -> Self {
        let spec = lease.spec.unwrap_or_default();
        Self {
            renew_time: spec.renew_time.map(|time| time.0),
            unchanged_since: seen,
            seen_renewed: false,
            duration_seconds: spec.lease_duration_seconds,
        }
    }

    fn is_routine(_: &coordination::Lease) -> bool {
        true
    }

    fn succeed(&mut self, older: &Self, live: bool) {
        if self.renew_time == older.renew_time {
            *self = older.clone();
        } else {
            self.seen_renewed = live;
        }
    }
}
