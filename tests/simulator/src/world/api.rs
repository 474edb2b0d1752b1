//! The API server: its tables, its troubles, and how the stand-ins read and edit a Node.

use std::rc::Rc;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, NodeCondition, Taint};
use picket_api::{CephBackend, Failover, FailoverPolicy, FailoverRemediation, NodeHealth};
use picket_fencer::network_fence::NetworkFence;

use super::layout::NODES;
use super::table::Table;
use super::time::{Ms, Outage};

pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

#[derive(Clone, Copy, Debug, PartialEq, strum::VariantArray, strum::EnumCount)]
pub enum Kind {
    Nodes,
    Leases,
    Backends,
    Policies,
    Healths,
    Failovers,
    Fences,
    /// Only seeds with every option have any.
    Remediations,
}

/// What a write of the fencer's is to.
#[derive(Clone, Copy, Debug, PartialEq, strum::VariantArray)]
pub enum Target {
    Pods,
    Nodes,
    Attachments,
    Fences,
    Failovers,
    Policies,
    Healths,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Symptom {
    /// For this long, and then it lands, as behind a webhook that fails open.
    Hangs(Ms),
    /// With an error that leaves open whether it has landed.
    Fails,
    IsDenied,
}

/// Of one kind of the fencer's writes.
#[derive(Clone, Copy, Debug)]
pub struct Trouble {
    pub target: Target,
    pub symptom: Symptom,
    pub until: Ms,
}

#[derive(Default)]
pub struct Api {
    pub nodes: Table<Node>,
    pub leases: Table<Lease>,
    pub backends: Table<CephBackend>,
    pub policies: Table<FailoverPolicy>,
    pub healths: Table<NodeHealth>,
    pub failovers: Table<Failover>,
    pub fences: Table<NetworkFence>,
    pub remediations: Table<FailoverRemediation>,
    pub down: Outage,
    /// Calls take seconds, and some land after their caller has given up.
    pub slow: Outage,
    /// The workloads' protections are in force.
    pub protects: Outage,
    pub trouble: Option<Trouble>,
}

impl Api {
    pub fn changes(&self, kind: Kind) -> usize {
        match kind {
            Kind::Nodes => self.nodes.history.len(),
            Kind::Leases => self.leases.history.len(),
            Kind::Backends => self.backends.history.len(),
            Kind::Policies => self.policies.history.len(),
            Kind::Healths => self.healths.history.len(),
            Kind::Failovers => self.failovers.history.len(),
            Kind::Fences => self.fences.history.len(),
            Kind::Remediations => self.remediations.history.len(),
        }
    }

    pub fn node(&self, node: usize) -> Option<&Rc<Node>> {
        self.nodes.get(NODES[node])
    }

    pub fn unfinished_failovers(&self) -> impl Iterator<Item = &Rc<Failover>> {
        self.failovers.all().filter(|failover| !failover.phase().is_finished())
    }

    pub fn set_taint(&mut self, now: Ms, node: usize, key: &str, wanted: bool) {
        if self.node(node).is_some_and(|stored| has_taint(stored, key) != wanted) {
            let _ = self.nodes.update(now, NODES[node], None, |node| {
                let taints = node.spec.get_or_insert_default().taints.get_or_insert_default();
                taints.retain(|taint| taint.key != key);
                let effect = "NoSchedule".into();
                taints.extend(wanted.then(|| Taint {
                    key: key.into(),
                    effect,
                    ..Default::default()
                }));
            });
        }
    }
}

pub fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

pub fn has_taint(node: &Node, key: &str) -> bool {
    taints(node).iter().any(|taint| taint.key == key)
}

pub fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Whether its status leaves the scheduler no room.
pub fn is_closed(node: &Node) -> bool {
    let room = node.status.as_ref().and_then(|status| status.allocatable.as_ref()?.get("pods"));
    room.is_some_and(|pods| pods.0 == "0")
}

pub fn boot_id(node: &Node) -> &str {
    let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
    info.map_or("", |info| &info.boot_id)
}

pub fn volumes_in_use(node: &Node) -> &[String] {
    node.status.as_ref().and_then(|status| status.volumes_in_use.as_deref()).unwrap_or_default()
}

pub fn set_condition(node: &mut Node, condition: NodeCondition) {
    let conditions = node.status.get_or_insert_default().conditions.get_or_insert_default();
    match conditions.iter_mut().find(|old| old.type_ == condition.type_) {
        Some(old) => *old = condition,
        None => conditions.push(condition),
    }
}

pub fn set_ready(node: &mut Node, status: &str) {
    let (type_, status) = ("Ready".into(), status.into());
    set_condition(node, NodeCondition { type_, status, ..Default::default() });
}
