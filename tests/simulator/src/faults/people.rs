//! What people and their tools do through the API.

use std::rc::Rc;

use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use picket_api::Failover;
use picket_api::failover::{FailoverSpec, Override};
use picket_fencer::network_fence::{NetworkFence, Wanted};

use super::Fault;
use crate::administrator;
use crate::world::api::OUT_OF_SERVICE;
use crate::world::csi_addons::{FOREIGN, addresses, is_foreign};
use crate::world::layout::NODES;
use crate::world::machine::Mover;
use crate::world::time::Ms;
use crate::world::{Deed, World, executor, manifests, note};

impl Fault {
    pub(super) fn meddle(self, world: &mut World, node: usize, until: Ms) -> Option<()> {
        let (now, name, api, dice) = (world.now, NODES[node], &mut world.api, &mut world.dice);
        match self {
            Self::NodeDeleted => delete_node(world, node)?,
            Self::ManualFailover | Self::CreatedWithOverride => {
                let override_ = (self == Self::CreatedWithOverride).then_some(Override::NodeIsOff);
                let spec = FailoverSpec { node_name: name.into(), override_, ..Default::default() };
                api.failovers.create(now, Failover::new(&format!("by-hand-{now}"), spec)).ok()?;
            }
            Self::Override => {
                let open = api.unfinished_failovers().filter(|it| it.spec.override_.is_none());
                let name = dice.any(open)?.name_any();
                administrator::set_override(world, &name, Some(Override::NodeIsOff));
            }
            Self::OutOfService => api.set_taint(now, node, OUT_OF_SERVICE, true),
            Self::PodDeleted => {
                let pods: Vec<_> = world.pods_on(node).map(|(pod, _)| pod).collect();
                let pod = world.dice.any(pods)?;
                if world.dice.percent(50) {
                    world.remove_pod(pod, Mover::SomeoneElse);
                } else {
                    world.terminate_pod(pod, Mover::SomeoneElse);
                }
            }
            Self::FenceDeleted | Self::FenceFlipped => {
                let standing = api.fences.all().filter(|it| it.spec.fence_state == Wanted::Fenced);
                let name = dice.any(standing)?.name_any();
                note!(world, "it hits {name}");
                if self == Self::FenceDeleted {
                    return delete_fence(world, &name);
                }
                let flipped = world.api.fences.update(now, &name, None, |fence| {
                    fence.spec.fence_state = Wanted::Unfenced;
                    executor::next_generation(&mut fence.metadata);
                });
                world.deeds.push(Deed::Flipped(flipped.ok()?));
            }
            Self::ForeignFence | Self::ForeignUnfence if world.way != crate::Way::Monitors => {
                let cluster = dice.below(world.layout.clusters);
                let wanted =
                    if self == Self::ForeignFence { Wanted::Fenced } else { Wanted::Unfenced };
                let address = world.machines[world.machine_of(node)].address;
                let name = format!("{FOREIGN}{now}");
                world.foreign_fences.push((name.clone(), until));
                apply_fence(world, manifests::foreign_fence(&name, cluster, address, wanted))?;
            }
            Self::FenceCopied => {
                let original = dice.any(api.fences.all().filter(|it| !is_foreign(it)))?.clone();
                if dice.percent(50) {
                    delete_fence(world, &original.name_any())?;
                }
                let mut copy = NetworkFence { status: None, ..from_backup(&original) };
                copy.metadata.name = Some(format!("{FOREIGN}copy-{now}"));
                world.foreign_fences.push((copy.name_any(), until));
                apply_fence(world, copy)?;
            }
            Self::FenceRestored => {
                let versions = api.fences.history.iter().filter(|it| !is_foreign(&it.object));
                let mut fence = from_backup(&dice.any(versions)?.object);
                fence.status.take_if(|_| dice.percent(50));
                apply_fence(world, fence)?;
            }
            Self::FailoverDeleted => {
                let failover = Rc::clone(dice.any(api.unfinished_failovers())?);
                let held = api.failovers.delete(now, &failover.name_any(), None).ok()?;
                note!(world, "it hits {}", failover.name_any());
                world.deeds.extend(held.is_none().then_some(Deed::FailoverGone(failover)));
            }
            Self::FailoverRestored => {
                let mut failover = from_backup(&dice.any(&api.failovers.history)?.object);
                failover.status.take_if(|_| dice.percent(50));
                failover.spec.override_ = dice.percent(50).then_some(Override::NodeIsOff);
                let _ = api.failovers.delete(now, &failover.name_any(), None);
                let it = api.failovers.create(now, failover).ok()?;
                let phase = it.status.as_ref().map(|status| status.phase);
                note!(world, "it restores {}: {phase:?}, {:?}", it.name_any(), it.spec.override_);
            }
            Self::PolicyDeleted | Self::PolicyRenamed => {
                api.policies.delete(now, &world.policy_name, None).ok()?;
                if self == Self::PolicyRenamed {
                    world.policy_name.push_str("-2");
                    world.apply_configuration();
                }
            }
            Self::BackendDeleted | Self::BackendRenamed => {
                let name = &mut world.backend_names[dice.below(world.layout.backends)];
                api.backends.delete(now, name, None).ok()?;
                if self == Self::BackendRenamed {
                    name.push_str("-2");
                    world.apply_configuration();
                }
            }
            _ => return None,
        }
        Some(())
    }
}

/// Without what the API server and the controllers had added to its metadata.
fn from_backup<K: Resource + Clone>(object: &Rc<K>) -> K {
    let mut object = K::clone(object);
    let ObjectMeta { name, labels, annotations, .. } = std::mem::take(object.meta_mut());
    *object.meta_mut() = ObjectMeta { name, labels, annotations, ..Default::default() };
    object
}

fn delete_fence(world: &mut World, name: &str) -> Option<()> {
    let fence = Rc::clone(world.api.fences.get(name)?);
    world.api.fences.delete(world.now, name, None).ok()?;
    let mut recorded = world.api.unfinished_failovers().flat_map(|failover| failover.fences());
    let is_orphan = !is_foreign(&fence) && recorded.all(|it| it.name != name);
    drop(recorded);
    world.deleted_unadopted.extend(addresses(&fence).filter(|_| is_orphan));
    Some(())
}

fn apply_fence(world: &mut World, fence: NetworkFence) -> Option<()> {
    let fence = world.api.fences.create(world.now, fence).ok()?;
    let (name, spec) = (fence.name_any(), &fence.spec);
    note!(world, "it creates {name}: {:?} {:?} {:?}", spec.fence_state, spec.cidrs, fence.status);
    if spec.fence_state == Wanted::Unfenced {
        world.deeds.push(Deed::Flipped(fence));
    }
    Some(())
}

pub(super) fn delete_node(world: &mut World, node: usize) -> Option<()> {
    world.api.nodes.delete(world.now, NODES[node], None).ok()?;
    let _ = world.api.leases.delete(world.now, NODES[node], None);
    world.kubernetes.deleted[node] = Some(world.now);
    note!(world, "Node n{node} is deleted");
    Some(())
}
