//! Whether the other nodes have room for the pods that a failover moves.

mod needs;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use picket_api::failover::Finding;
use picket_fencer::plan::what_if::{Outlook, PodAction, PodOutlook};
use picket_fencer::plan::{count, names};
use picket_fencer::snapshot::PodVolume;

use crate::inventory::Inventory;
pub use needs::Needs;
use needs::{Amounts, amounts, merge, selects};

pub const NOT_MODELLED: &str = "This goes by requests, node selectors and affinity, taints and the topology of volumes. It leaves out affinity between pods, topology spread, host ports, limits on attachments, device claims, preemption and autoscalers.";

pub struct Room<'i> {
    inventory: &'i Inventory,
    /// The nodes that take pods, with what each has free.
    open: Vec<(&'i Node, Amounts)>,
}

impl<'i> Room<'i> {
    pub fn of(inventory: &'i Inventory, outlooks: &[Outlook]) -> Self {
        let silent = Vec::from_iter(outlooks.iter().filter(|it| it.is_silent()).map(|it| &it.node));
        let open = inventory.nodes.iter().filter_map(|node| {
            let (name, snapshot) = (node.name_any(), &inventory.snapshot);
            let is_cordoned = node.spec.as_ref().is_some_and(|it| it.unschedulable == Some(true));
            (snapshot.nodes.get(&name)?.ready? && !is_cordoned && !silent.contains(&&name))
                .then_some(())?;
            let mut free = amounts(node.status.as_ref()?.allocatable.as_ref());
            let pods = snapshot.pods.get(&name).into_iter().flat_map(|list| &list.pods);
            for needs in pods.filter_map(|pod| inventory.needs.get(&pod.uid)) {
                merge(&mut free, &needs.requests, i128::saturating_sub);
            }
            Some((node, free))
        });
        Self { inventory, open: open.collect() }
    }

    /// By node, if these are lost together: a finding for each pod that fits nowhere. Pods are placed
    /// by priority, the largest first, each on the first node that takes it.
    pub fn shortfalls(&self, lost: &[&Outlook]) -> BTreeMap<String, Vec<Finding>> {
        let moving = lost.iter().flat_map(|outlook| {
            let pods = outlook.all_pods.iter().filter(|pod| pod.action != PodAction::Leave);
            pods.filter_map(|pod| Some((&outlook.node, pod, self.inventory.needs.get(&pod.uid)?)))
        });
        let mut moving: Vec<_> = moving.collect();
        moving.sort_by_key(|(_, pod, needs)| {
            Reverse((pod.priority, ["memory", "cpu"].map(|it| needs.requests.get(it))))
        });
        let (mut placed, mut shortfalls) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (from, pod, needs) in moving {
            let mut refusals = BTreeMap::<_, usize>::new();
            let is_left =
                |node: &Node| lost.iter().all(|it| Some(&it.node) != node.metadata.name.as_ref());
            let mut others = self.open.iter().enumerate().filter(|(_, (node, _))| is_left(node));
            let found = others.find(|(index, (node, free))| {
                let refusal =
                    self.refusal((from, pod, needs), node, placed.get(index).unwrap_or(free));
                refusal.map(|why| *refusals.entry(why).or_default() += 1).is_none()
            });
            match found {
                Some((index, (_, free))) => {
                    let free = placed.entry(index).or_insert_with(|| free.clone());
                    merge(free, &needs.requests, i128::saturating_sub);
                }
                None => shortfalls.entry(from.clone()).or_default().push(no_room(pod, &refusals)),
            }
        }
        shortfalls
    }

    fn refusal(
        &self,
        (from, pod, needs): (&str, &PodOutlook, &Needs),
        node: &Node,
        free: &Amounts,
    ) -> Option<String> {
        if !needs.selects(node) {
            return Some("not selected by its nodeSelector or affinity".into());
        }
        if let Some(taint) = needs.barred_by(node) {
            return Some(format!("tainted {taint}"));
        }
        let listed = self.inventory.snapshot.pods.get(from).into_iter().flat_map(|list| &list.pods);
        for volume in listed.filter(|it| it.uid == pod.uid).flat_map(|it| &it.volumes) {
            if let PodVolume::Claim { name, .. } = volume
                && let Some(topology) =
                    self.inventory.topologies.get(&(pod.namespace.clone(), name.clone()))
                && !selects(topology, node)
            {
                return Some(format!("outside the topology of its volume {name}"));
            }
        }
        let mut requests = needs.requests.iter();
        let (lacking, _) =
            requests.find(|(name, amount)| free.get(*name).unwrap_or(&0) < amount)?;
        Some(format!("short of {lacking}"))
    }
}

fn no_room(pod: &PodOutlook, refusals: &BTreeMap<String, usize>) -> Finding {
    let why = if refusals.is_empty() {
        "no other node is Ready and uncordoned".to_owned()
    } else {
        names(refusals.iter().map(|(why, nodes)| format!("{} {why}", count(*nodes, "node"))))
    };
    let message = format!("{}/{} would stay Pending: {why}", pod.namespace, pod.name);
    Finding { reason: "NoRoom".into(), message }
}

#[cfg(test)]
pub mod tests;
