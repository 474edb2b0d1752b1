//! The world as the cluster that the fencer's model of its actions works on.

use std::any::Any;
use std::rc::Rc;

use k8s_openapi::api::core::v1::Node;
use kube::{Resource, ResourceExt};
use picket_api::ceph_backend::MonitorRoute;
use picket_fencer::answer::{self, Deleted, Error, Kind, Lesson};
use picket_fencer::model::Cluster;
use picket_fencer::monitors::{Blocklist, Change, Command, MonitorError};
use picket_fencer::plan::Action;
use picket_fencer::snapshot::{Attachment, FencePath, PathLease, PathPod, Pod, PodState, Stage};

use super::layout::{NODES, Protection, node_named};
use super::machine::Mover;
use super::table::Table;
use super::time::Ms;
use super::{Basis, Deed, World, api, ceph, manifests};

/// The world, for the length of one call.
pub struct Storage<'a> {
    pub world: &'a mut World,
    pub basis: Basis,
}

fn store<K: Resource + Clone + PartialEq>(table: &mut Table<K>, now: Ms, object: K) -> Rc<K> {
    let name = object.name_any();
    let stored = match table.get(&name) {
        Some(_) => table.update(now, &name, None, |it| *it = object),
        None => table.create(now, object),
    };
    stored.ok().expect("a write with no precondition")
}

fn denial() -> Error {
    Error::Refused("an admission policy denied the request".into())
}

/// The object, if it is of that kind.
fn of_kind<K: 'static>(object: &dyn Any) -> Option<Rc<K>> {
    object.downcast_ref().cloned()
}

impl Storage<'_> {
    fn table<K: Kind>(&mut self) -> &mut Table<K> {
        let api::Api { backends, policies, healths, failovers, fences, remediations, .. } =
            &mut self.world.api;
        let tables: [&mut dyn Any; _] =
            [backends, policies, healths, failovers, fences, remediations];
        tables.into_iter().find_map(|it| it.downcast_mut()).expect("a table for each kind")
    }

    /// Each with the number of its volume.
    fn attachments_of(&self, node: &str) -> impl Iterator<Item = (usize, Attachment)> {
        let attachments = self.world.kubernetes.attachments.iter().enumerate();
        attachments.filter_map(move |(number, attachment)| {
            let uid = attachment.filter(|it| NODES[it.node] == node)?.uid.to_string();
            let volume = self.world.layout.volumes[number].name.clone();
            Some((
                number,
                Attachment { name: format!("{volume}-{node}"), uid, volume, ..Default::default() },
            ))
        })
    }

    /// The pod's number, unless it is gone, or has at least that protection.
    fn writable(&self, pod: &Pod, unless: Protection) -> Result<usize, Error> {
        let pod = manifests::pod_with_uid(&pod.uid).filter(|pod| !self.world.pods[*pod].is_gone);
        let pod = pod.ok_or(Error::Conflict)?;
        let protection = self.world.protection_of(self.world.pods[pod].workload);
        if protection >= Some(unless) { Err(denial()) } else { Ok(pod) }
    }

    fn note_deletions(&mut self, pods: &[Pod], deed: impl Fn(usize) -> Deed) {
        let deleted = pods.iter().flat_map(|pod| self.writable(pod, Protection::FromDeletion));
        let deeds: Vec<_> = deleted.map(deed).collect();
        self.world.deeds.extend(deeds);
    }

    fn note_release(&mut self, node: &str, volume: usize) {
        let deed = |node| Deed::VolumeReleased { node, volume, basis: self.basis };
        self.world.deeds.extend(node_named(node).map(deed));
    }
}

impl Cluster for Storage<'_> {
    fn get<K: Kind>(&mut self, key: &str) -> Option<K> {
        let name = key.rsplit('/').next()?;
        self.table().get(name).map(|it| K::clone(it))
    }

    fn store<K: Kind>(&mut self, object: K) -> K {
        let (now, basis) = (self.world.now, self.basis);
        let before = self.table::<K>().get(&object.name_any()).cloned();
        let stored = store(self.table(), now, object);
        if let Some(after) = of_kind(&stored) {
            let before = before.and_then(|it| of_kind(&it));
            self.world.deeds.push(Deed::FailoverWritten { before, after, basis });
        } else if before.is_none() {
            self.world.deeds.extend(of_kind(&stored).map(Deed::FenceCreated));
        }
        K::clone(&stored)
    }

    fn delete<K: Kind>(&mut self, name: &str) -> Option<K> {
        let now = self.world.now;
        self.table().delete(now, name, None).ok()?.map(Rc::unwrap_or_clone)
    }

    fn admit(&mut self, action: &Action) -> Result<(), Error> {
        if self.world.symptom_for(action) == Some(api::Symptom::IsDenied) {
            return Err(denial());
        }
        if let Action::Unblock { leave, command, .. } = action {
            let (cluster, basis) = (ceph::cluster_at(&command.route), self.basis);
            for key in command.keys.iter().map(|key| ceph::stored_as(*key)) {
                let Some(&entry) = self.world.blocklists[cluster].entries.get(&key) else {
                    continue;
                };
                let failover = leave.failover().name.clone();
                let deed = Deed::EntryRemoved { cluster, key, entry, failover, basis };
                self.world.deeds.push(deed);
            }
        }
        let basis = self.basis;
        match action {
            Action::StopPods { failover, pods, .. } => self.note_deletions(pods, |pod| {
                Deed::PodStopped { pod, failover: failover.name.clone(), basis }
            }),
            Action::EvictPods { stateless, .. } => self.note_deletions(stateless.pods(), |pod| {
                Deed::PodEvicted { pod, failover: stateless.failover().name.clone() }
            }),
            Action::DrainPods { drain, .. } => self.note_deletions(drain.pods(), |pod| {
                Deed::PodDrained { pod, failover: drain.failover().name.clone() }
            }),
            Action::HealVolumes { sick, .. } => {
                self.note_deletions(sick.pods(), |pod| Deed::PodHealed { pod });
            }
            _ => {}
        }
        Ok(())
    }

    fn read_node(&mut self, name: &str) -> Option<Lesson> {
        self.node(name).map(answer::node)
    }

    fn read_lease(&mut self, node: &str) -> Option<Lesson> {
        self.world.api.leases.get(node).map(|it| answer::lease((**it).clone()))
    }

    fn node(&mut self, name: &str) -> Option<Node> {
        self.world.api.nodes.get(name).map(|it| Node::clone(it))
    }

    fn store_node(&mut self, node: Node) -> Lesson {
        let name = node.name_any();
        let before = self.world.api.nodes.get(&name).cloned().unwrap_or_default();
        for volume in 0..self.world.layout.volumes.len() {
            let entry = self.world.layout.volumes[volume].in_use_entry();
            let is_in_use = |node| api::volumes_in_use(node).contains(&entry);
            if is_in_use(&before) && !is_in_use(&node) {
                self.note_release(&name, volume);
            }
        }
        answer::node(Node::clone(&store(&mut self.world.api.nodes, self.world.now, node)))
    }

    fn pods(&mut self, node: &str) -> Vec<Pod> {
        let found = node_named(node).into_iter().flat_map(|node| self.world.pods_on(node));
        let objects = found.map(|(number, pod)| manifests::pod(self.world, number, pod));
        objects.filter_map(Pod::from_api).collect()
    }

    fn pod_states(&mut self, _: &str) -> Vec<PodState> {
        let states = self.world.live_pods().filter_map(|(number, pod)| {
            let state = PodState::from_api(manifests::pod(self.world, number, pod))?;
            let runs = self.world.clients().any(|(_, client)| client.pod == number);
            Some(if runs { PodState { stage: Stage::Ready(None), ..state } } else { state })
        });
        states.collect()
    }

    fn mark_failed(&mut self, _: &str, pod: &Pod) -> Result<(), Error> {
        let pod = self.writable(pod, Protection::FromAnyWrite)?;
        self.world.deeds.push(Deed::PodRemoved { pod, basis: self.basis });
        self.world.fail_pod(pod);
        Ok(())
    }

    fn delete_pod(&mut self, _: &str, pod: &Pod, by_force: bool) -> Result<Deleted, Error> {
        let pod = self.writable(pod, Protection::FromDeletion)?;
        if by_force {
            self.world.remove_pod(pod, Mover::PicketByForce);
        } else {
            self.world.terminate_pod(pod, Mover::PicketGracefully);
        }
        Ok(Deleted::Gone)
    }

    fn attachments(&mut self, node: &str) -> Vec<Attachment> {
        self.attachments_of(node).map(|(_, attachment)| attachment).collect()
    }

    fn delete_attachment(&mut self, node: &str, doomed: &Attachment) -> Result<(), Error> {
        let found = self.attachments_of(node).find(|(_, it)| it == doomed);
        let (volume, _) = found.ok_or(Error::Conflict)?;
        self.note_release(node, volume);
        self.world.detach(volume);
        Ok(())
    }

    fn blocklist(&mut self, route: &MonitorRoute) -> Result<Blocklist, MonitorError> {
        self.world.list_blocklist(route)
    }

    fn edit_blocklist(&mut self, command: &Command, change: Change) -> Result<(), MonitorError> {
        self.world.take_command(command, change)
    }

    fn fence_path(&mut self) -> FencePath {
        self.world.read_fence_path()
    }

    fn clear_fence_path(&mut self, leases: &[PathLease], pods: &[PathPod]) -> Result<(), Error> {
        self.world.clear_fence_path(leases, pods).map_err(|_| Error::Conflict)
    }
}
