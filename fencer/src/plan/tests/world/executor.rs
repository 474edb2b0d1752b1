//! What each action does to the world.

use kube::ResourceExt;
use picket_api::NodeHealth;
use picket_api::node_health::SHARED_SYSTEM_UUID;
use serde_json::json;

use super::World;
use crate::plan::Action;
use crate::snapshot::{FencePath, FencingFlag, Pod, PodList};

impl World {
    pub(super) fn execute(&mut self, action: Action) {
        match action {
            Action::ListPods { node } => {
                let pods =
                    self.machines.get(&node).into_iter().flat_map(|machine| machine.pods.clone());
                let pods = pods
                    .filter_map(|pod| Pod::distil(serde_json::from_value(pod).unwrap()))
                    .collect();
                self.snapshot
                    .pods
                    .insert(node, PodList { asked: self.now, received: self.now, pods });
            }
            Action::ReadLease { node } => drop(self.snapshot.lease_reads.insert(node, self.now)),
            Action::ReadNode { node } => {
                if std::mem::take(&mut self.misses_taints) {
                    self.publish_node(&node);
                }
                self.snapshot.node_reads.insert(node, self.now);
            }
            Action::ListAttachments { node } => {
                let attachments = self.machines[&node].attachments.clone();
                self.snapshot.attachments.insert(node, (self.now, attachments));
            }
            Action::ReadFencePath { .. } => {
                self.snapshot.fence_path =
                    Some(FencePath { received: self.now, ..self.path.clone() })
            }
            Action::ReadFencingFlag { namespace } => {
                let flag =
                    FencingFlag { received: self.now, pods: 1, set_in: self.fencing_flag.clone() };
                self.snapshot.fencing_flags.insert(namespace, flag);
            }
            Action::DeleteAttachments { node, attachments, .. } => {
                self.assert_fenced(&node);
                self.machine(&node).attachments.retain(|it| !attachments.contains(it));
                self.snapshot.attachments.remove(&node);
            }
            Action::CloseNode { node, .. } => {
                self.machine(&node).room = "0";
                self.publish_node(&node);
            }
            Action::ReopenNode { node, .. } => {
                self.machine(&node).room = "110";
                self.publish_node(&node);
            }
            Action::ClearFencePath { leases, pods, .. } => {
                for lease in leases {
                    *self.path.leases.iter_mut().find(|it| it.name == lease.name).unwrap() =
                        lease.clone();
                }
                self.path.pods.retain(|pod| !pods.contains(pod));
                self.path.controllers.retain(|pod| !pods.contains(pod));
                self.snapshot.fence_path = None;
            }
            Action::SetNodeConditions { node, conditions, .. } => {
                self.machine(&node).conditions.extend(
                    conditions.iter().map(|condition| (condition.type_.clone(), json!(condition))),
                );
                self.publish_node(&node);
            }
            Action::SetBackendStatus { backend, .. } => {
                self.put(|s| &mut s.backends, json!(backend))
            }
            Action::SetPolicyStatus { policy, .. } => self.put(|s| &mut s.policies, json!(policy)),
            Action::GiveOrders(health) => {
                let status = self
                    .snapshot
                    .healths
                    .get(&health.name_any())
                    .and_then(|stored| stored.status.clone());
                self.put(|s| &mut s.healths, json!(NodeHealth { status, ..*health }));
            }
            Action::SetHealthConditions { node, conditions, .. } => {
                let mut health = self.snapshot.healths.get(&node).unwrap().clone();
                let stored = &mut health.status.get_or_insert_default().conditions;
                stored.retain(|old| {
                    old.type_ != SHARED_SYSTEM_UUID
                        && conditions.iter().all(|new| new.type_ != old.type_)
                });
                stored.extend(conditions);
                self.put(|s| &mut s.healths, json!(health));
            }
            Action::DeleteHealth(seen) => self.remove(|s| &mut s.healths, &seen.name),
            Action::CreateFailover { failover, .. }
            | Action::SetFailoverStatus { failover, .. } => {
                self.put(|s| &mut s.failovers, json!(failover))
            }
            Action::DeleteFailover(seen) => self.remove(|s| &mut s.failovers, &seen.name),
            Action::SetTaints { node, taints, .. } => {
                self.machine(&node).taints = json!(taints);
                self.publish_node(&node);
            }
            Action::CreateFence { fence, .. }
            | Action::CreateUnfence { fence, .. }
            | Action::StartDrill(fence) => self.put(|s| &mut s.fences, json!(fence)),
            Action::Unfence { fence, .. } | Action::UnfenceDrill(fence) => {
                let mut object = json!(self.snapshot.fences.get(&fence.name));
                object["spec"]["fenceState"] = json!("Unfenced");
                self.put(|s| &mut s.fences, object);
            }
            Action::DeleteFence { fence, .. } | Action::DiscardFence(fence) => {
                self.remove(|s| &mut s.fences, &fence.name)
            }
            Action::RemovePods { node, pods, .. } => self.delete_pods(&node, &pods, true),
            Action::StopPods { node, pods, .. } => self.delete_pods(&node, &pods, false),
            Action::ReleaseVolumes { node, keep, .. } => {
                self.assert_fenced(&node);
                self.machine(&node).volumes_in_use = keep;
                self.publish_node(&node);
            }
        }
    }

    fn delete_pods(&mut self, node: &str, pods: &[Pod], by_force: bool) {
        if by_force {
            self.assert_fenced(node);
        }
        self.machine(node)
            .pods
            .retain(|pod| pods.iter().all(|deleted| pod["metadata"]["uid"] != deleted.uid));
        self.deleted.extend(pods.iter().map(|pod| (pod.name.clone(), by_force)));
        self.snapshot.pods.remove(node);
    }

    /// Promise P1, checked in every test.
    fn assert_fenced(&self, node: &str) {
        for address in self.machines[node].address.split_whitespace() {
            let cidr = ipnet::IpNet::from(address.parse::<std::net::IpAddr>().unwrap());
            assert!(
                self.blocklist.contains(&cidr.to_string()),
                "{node} is evacuated while {address} is not fenced"
            );
        }
        assert!(
            !self.machines[node].has_node || self.is_tainted(node),
            "{node} is evacuated while it can take new pods"
        );
    }
}
