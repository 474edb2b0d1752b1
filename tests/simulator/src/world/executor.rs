//! A stand-in for the fencer's executor, with the same reads and preconditions. Here a write always
//! lands after its check: at times long after, and at times after the fencer has died.

use std::rc::Rc;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use picket_api::NodeHealth;
use picket_fencer::network_fence::Wanted;
use picket_fencer::plan::{Action, Seen};
use picket_fencer::snapshot::{self, Cached, Snapshot, Store};
use picket_fencer::time::Moment;

use super::layout::node_named;
use super::machine::Mover;
use super::table::{Conflict, Table};
use super::time::{Ms, SECOND};
use super::{Basis, Deed, Event, World, api, manifests, note, trace};

/// As in the daemons' API client.
const CALL_DEADLINE: Ms = 5 * SECOND;
/// The API server gives a request up after this long.
const LATEST_LANDING: Ms = 60 * SECOND;

/// What an answer teaches the snapshot, and when it came.
pub type Lesson = Box<dyn FnOnce(&mut Snapshot, Moment)>;
pub type Answer = Result<Lesson, Conflict>;
type StoreIn<T> = fn(&mut Snapshot) -> &mut Store<T>;

/// An action as the fencer waits for it.
pub struct Pending {
    call: usize,
    pub action: Rc<Action>,
    pub over_at: Ms,
    /// `None` for a timeout.
    pub answer: Option<Answer>,
}

/// The same, on its way to the API server.
pub struct Call {
    action: Rc<Action>,
    pub basis: Basis,
    is_checked: bool,
    lands_at: Ms,
}

pub(super) fn learn<T: Cached>(object: Rc<T::Object>, store: StoreIn<T>) -> Lesson {
    Box::new(move |snapshot, at| store(snapshot).put(Rc::unwrap_or_clone(object), at))
}

fn delete<T: Cached<Object: PartialEq>>(
    now: Ms,
    table: &mut Table<T::Object>,
    seen: &Seen,
    store: StoreIn<T>,
) -> Answer {
    let resource_version = Some(seen.resource_version.clone());
    let held = table.delete(now, &seen.name, resource_version.as_deref())?;
    let deleted = ObjectMeta { resource_version, ..manifests::named(&seen.name) };
    Ok(match held {
        Some(held) => learn(held, store),
        None => Box::new(move |snapshot, _| store(snapshot).remove(&deleted)),
    })
}

/// A write of part of `new`, on condition of its version.
fn swap<K: Resource + Clone + PartialEq>(
    now: Ms,
    table: &mut Table<K>,
    new: &K,
    edit: impl FnOnce(&mut K),
) -> Result<Rc<K>, Conflict> {
    table.update(now, &new.name_any(), new.meta().resource_version.as_deref(), edit)
}

pub fn next_generation(metadata: &mut ObjectMeta) {
    *metadata.generation.get_or_insert(0) += 1;
}

impl World {
    pub(super) fn call(&mut self, action: Action, basis: Basis) -> Pending {
        let (action, now) = (Rc::new(action), self.now);
        self.calls_made += 1;
        let call = self.calls_made;
        let is_slow = self.api.slow.at(now);
        let checked_at = now + self.dice.within(if is_slow { 2..=1500 } else { 2..=10 });
        let lands_at = checked_at
            + match is_slow.then(|| self.dice.below(10)) {
                None => self.dice.within(2..=30),
                Some(0) => self.dice.within(CALL_DEADLINE..=LATEST_LANDING),
                Some(1 | 2) => self.dice.within(CALL_DEADLINE..=2 * CALL_DEADLINE),
                Some(_) => self.dice.within(2..=2000),
            };
        let mut over_at = checked_at + CALL_DEADLINE;
        if self.fencer_reaches_api(basis.fencer) {
            over_at = over_at.min(lands_at + 5);
            self.calls
                .insert(call, Call { action: action.clone(), basis, is_checked: false, lands_at });
            self.agenda.add(Event::Call(call), checked_at);
        }
        Pending { call, action, over_at, answer: None }
    }

    fn waiting_for(&mut self, fencer: usize, call: usize) -> Option<&mut Pending> {
        let mut batch = self.fencers[fencer].process.as_mut()?.batch.iter_mut();
        batch.find(|pending| pending.call == call && pending.over_at > self.now)
    }

    pub(super) fn advance_call(&mut self, id: usize) {
        let Some(mut call) = self.calls.remove(&id) else { return };
        let (now, fencer) = (self.now, call.basis.fencer);
        let answer = if !call.is_checked {
            if self.waiting_for(fencer, id).is_none() || !self.fencer_reaches_api(fencer) {
                return;
            }
            (call.is_checked, call.basis.checked) = (true, now);
            if self.still_holds(&call.action) {
                self.agenda.add(Event::Call(id), call.lands_at);
                self.calls.insert(id, call);
                return;
            }
            Err(Conflict)
        } else if self.api.down.at(now) {
            // A frozen server carries out, when it thaws, what it had taken in.
            if self.api.down.until <= call.basis.checked + LATEST_LANDING {
                self.agenda.add(Event::Call(id), self.api.down.until);
                self.calls.insert(id, call);
            }
            return;
        } else {
            self.perform(&call.action, call.basis)
        };
        let outcome = if answer.is_ok() { "" } else { "CONFLICT " };
        let age = now - call.basis.planned;
        note!(
            self,
            "fencer {fencer}, planned {age} ms ago: {outcome}{}",
            trace::action(&call.action)
        );
        let is_last = !call.action.is_read() && self.fencers[fencer].crash_prone.at(now);
        if let Some(pending) = self.waiting_for(fencer, id) {
            pending.answer = Some(answer);
            if is_last && self.dice.percent(40) {
                let until = now + self.dice.within(10..=1000);
                self.crash_fencer(fencer, until);
            }
        }
    }

    fn still_holds(&self, action: &Action) -> bool {
        let (api, (failover, fences)) = (&self.api, action.rests_on());
        let are_deleted = match action {
            Action::SetPolicyStatus { deleted, .. } => {
                deleted.iter().all(|name| api.failovers.get(name).is_none())
            }
            _ => true,
        };
        are_deleted
            && failover.is_none_or(|it| {
                api.failovers.at_version(&it.name, Some(&it.resource_version)).is_ok()
            })
            && fences
                .iter()
                .all(|it| api.fences.at_version(&it.name, Some(&it.resource_version)).is_ok())
    }

    fn perform(&mut self, action: &Action, basis: Basis) -> Answer {
        let (now, api) = (self.now, &mut self.api);
        match action {
            Action::ListPods { node } => Ok(self.list_pods(node, basis)),
            Action::ReadLease { node } => Ok(self.read_lease(node, basis)),
            Action::ReadNode { node } => Ok(self.read_node(node, basis)),
            Action::ListAttachments { node } => Ok(self.list_attachments(node, basis)),
            Action::ReadFencePath { .. } => {
                let path = self.read_fence_path();
                Ok(Box::new(|snapshot, received| {
                    snapshot.fence_path = Some(snapshot::FencePath { received, ..path });
                }))
            }
            Action::ReadFencingFlag { .. } => unreachable!("no world has a NetworkFenceClass"),
            Action::SetBackendStatus { backend: new, .. } => {
                let stored =
                    swap(now, &mut api.backends, new, |it| it.status.clone_from(&new.status))?;
                Ok(learn(stored, |s| &mut s.backends))
            }
            Action::SetPolicyStatus { policy: new, .. } => {
                let stored =
                    swap(now, &mut api.policies, new, |it| it.status.clone_from(&new.status))?;
                Ok(learn(stored, |s| &mut s.policies))
            }
            Action::GiveOrders(new) => Ok(learn(self.give_orders(new)?, |s| &mut s.healths)),
            Action::SetHealthConditions { node, conditions, .. } => {
                let stored = api.healths.update(now, node, None, |health| {
                    health.status.get_or_insert_default().conditions.clone_from(conditions);
                })?;
                Ok(learn(stored, |s| &mut s.healths))
            }
            Action::DeleteHealth(seen) => delete(now, &mut api.healths, seen, |s| &mut s.healths),
            Action::SetNodeConditions { node, conditions, .. } => {
                self.edit_node(node, None, |node| {
                    conditions.iter().for_each(|it| api::set_condition(node, it.clone()));
                })
            }
            Action::CreateFailover { failover, .. } => {
                let after = api.failovers.create(now, (**failover).clone())?;
                self.deeds.push(Deed::FailoverWritten {
                    before: None,
                    after: after.clone(),
                    basis,
                });
                Ok(learn(after, |s| &mut s.failovers))
            }
            Action::SetFailoverStatus { failover: new, .. } => {
                let before = api.failovers.get(&new.name_any()).cloned();
                let after =
                    swap(now, &mut api.failovers, new, |it| it.status.clone_from(&new.status))?;
                self.deeds.push(Deed::FailoverWritten { before, after: after.clone(), basis });
                Ok(learn(after, |s| &mut s.failovers))
            }
            Action::DeleteFailover(seen) => {
                delete(now, &mut api.failovers, seen, |s| &mut s.failovers)
            }
            Action::SetTaints { node, resource_version, taints, .. } => {
                self.edit_node(node, Some(resource_version), |node| {
                    node.spec.get_or_insert_default().taints = Some(taints.clone());
                })
            }
            Action::CloseNode { node, resource_version } => {
                self.edit_node(node, Some(resource_version), |node| {
                    let none = [("pods".into(), Quantity("0".into()))].into();
                    let status = node.status.get_or_insert_default();
                    status.allocatable = Some(none);
                    status.capacity = Some([("pods".into(), Quantity("110".into()))].into());
                })
            }
            Action::ReopenNode { node, resource_version, .. } => {
                self.edit_node(node, Some(resource_version), |node| {
                    node.status.get_or_insert_default().allocatable = None;
                })
            }
            Action::ClearFencePath { leases, pods, .. } => {
                self.clear_fence_path(leases, pods)?;
                Ok(Box::new(|snapshot, _| snapshot.fence_path = None))
            }
            Action::CreateFence { fence, .. }
            | Action::CreateUnfence { fence, .. }
            | Action::StartDrill(fence) => {
                let fence = api.fences.create(now, (**fence).clone())?;
                self.deeds.push(Deed::FenceCreated(fence.clone()));
                Ok(learn(fence, |s| &mut s.fences))
            }
            Action::Unfence { fence, .. } | Action::UnfenceDrill(fence) => {
                let version = Some(fence.resource_version.as_str());
                let stored = api.fences.update(now, &fence.name, version, |fence| {
                    fence.spec.fence_state = Wanted::Unfenced;
                    next_generation(&mut fence.metadata);
                })?;
                Ok(learn(stored, |s| &mut s.fences))
            }
            Action::DeleteFence { fence, .. } | Action::DiscardFence(fence) => {
                delete(now, &mut api.fences, fence, |s| &mut s.fences)
            }
            Action::RemovePods { node, pods, .. } => Ok(self.each_pod(node, pods, |world, pod| {
                world.deeds.push(Deed::PodRemoved { pod, basis });
                world.remove_pod(pod, Mover::PicketByForce);
            })),
            Action::StopPods { node, pods, .. } => Ok(self.each_pod(node, pods, |world, pod| {
                world.terminate_pod(pod, Mover::PicketGracefully);
            })),
            Action::ReleaseVolumes { node, resource_version, keep, .. } => {
                self.release_volumes(node, resource_version, keep, basis)
            }
            Action::DeleteAttachments { node, attachments, .. } => {
                Ok(self.delete_attachments(node, attachments, basis))
            }
        }
    }

    fn give_orders(&mut self, new: &NodeHealth) -> Result<Rc<NodeHealth>, Conflict> {
        if new.metadata.resource_version.is_none() {
            return self.api.healths.create(self.now, new.clone());
        }
        swap(self.now, &mut self.api.healths, new, |health| {
            health.spec.clone_from(&new.spec);
            next_generation(&mut health.metadata);
        })
    }

    fn edit_node(
        &mut self,
        name: &str,
        version: Option<&str>,
        edit: impl FnOnce(&mut Node),
    ) -> Answer {
        Ok(learn(self.api.nodes.update(self.now, name, version, edit)?, |s| &mut s.nodes))
    }

    /// A pod is found by its UID, as the precondition has it.
    fn each_pod(
        &mut self,
        node: &str,
        pods: &[snapshot::Pod],
        act: impl Fn(&mut Self, usize),
    ) -> Lesson {
        for pod in pods.iter().filter_map(|pod| manifests::pod_with_uid(&pod.uid)) {
            if !self.pods[pod].is_gone {
                act(self, pod);
            }
        }
        let node = node.to_owned();
        Box::new(move |snapshot, _| drop(snapshot.pods.remove(&node)))
    }

    fn release_volumes(
        &mut self,
        name: &str,
        version: &str,
        keep: &[String],
        basis: Basis,
    ) -> Answer {
        let before = self.api.nodes.at_version(name, Some(version))?;
        let node = node_named(name).ok_or(Conflict)?;
        for (volume, entry) in self.layout.volumes.iter().map(|it| it.in_use_entry()).enumerate() {
            if api::volumes_in_use(before).contains(&entry) && !keep.contains(&entry) {
                self.deeds.push(Deed::VolumeReleased { node, volume, basis });
            }
        }
        self.edit_node(name, Some(version), |node| {
            node.status.get_or_insert_default().volumes_in_use = Some(keep.to_vec());
        })
    }

    fn delete_attachments(
        &mut self,
        node: &str,
        doomed: &[snapshot::Attachment],
        basis: Basis,
    ) -> Lesson {
        for (volume, found) in self.attachments_of(node).collect::<Vec<_>>() {
            if let Some(node) = node_named(node).filter(|_| doomed.contains(&found)) {
                self.deeds.push(Deed::VolumeReleased { node, volume, basis });
                self.detach(volume);
            }
        }
        let node = node.to_owned();
        Box::new(move |snapshot, _| drop(snapshot.attachments.remove(&node)))
    }
}
