//! How long a seed's settings allow Picket to take.
//!
//! Its time runs from when it last had to wait for something that it does not control.

use picket_api::failover::{Phase, Trigger};
use picket_api::node_health::{PeerReport, PeerState};

use super::liveness::{is_lost, stays};
use super::workloads::uses_ceph;
use crate::world::layout::{NODES, node_named};
use crate::world::machine::Machine;
use crate::world::time::{MINUTE, Ms, SECOND};
use crate::world::{World, api};

/// For the agents' reports, the roll calls, csi-addons, and Kubernetes' controllers and kubelets.
const ROUND_TRIPS: Ms = 25 * SECOND;
/// After which Picket repeats an unfence, if a request to fence had no answer.
const REPEAT_AFTER: Ms = 210 * SECOND;
/// After which a rollback gives up on a pod that it may not delete.
const LONGEST_RESTART: Ms = MINUTE;
/// For which a write that got no answer may still be stored.
const WRITE_LINGERS: Ms = 65 * SECOND;
/// For which the unfence of a fence that was never read back waits.
const COMMAND_LINGERS: Ms = 15 * SECOND;
const MOST_DOUBLINGS: usize = 4;
/// Ends a run in which Picket keeps giving others something to do.
const LONGEST: Ms = 30 * MINUTE;

pub struct Patience {
    began: Ms,
    unhindered_since: Ms,
    /// It never shrinks, since what raised it may be over before its effect is.
    allowance: Ms,
}

impl Patience {
    pub fn new(now: Ms) -> Self {
        Self { began: now, unhindered_since: now, allowance: 0 }
    }

    /// To be called at short intervals.
    pub fn observe(&mut self, world: &World) {
        if waits_for_others(world, self.began) {
            self.unhindered_since = world.now;
        }
        self.unhindered_since = self.unhindered_since.max(world.attended);
        self.allowance = self.allowance.max(to_recover(world) + to_rejoin(world));
    }

    /// How much of its time Picket has used, in percent.
    pub fn used(&self, now: Ms) -> u64 {
        let used = 100 * (now - self.unhindered_since) / self.allowance.max(ROUND_TRIPS);
        used.max(100 * (now - self.began) / LONGEST)
    }
}

fn lost(world: &World) -> impl Iterator<Item = usize> {
    (0..world.layout.nodes).filter(|node| is_lost(world, *node))
}

fn renewal_period(world: &World) -> Ms {
    (0..world.layout.nodes).map(|node| world.layout.renewal_period(node)).max().unwrap_or(0)
}

/// A witness that has been away may not know the node, or be asked about it. Without a majority of
/// its witnesses, a node is found lost only once Kubernetes has done so.
fn lacks_witnesses(world: &World) -> bool {
    let has_been_away = |machine: &&Machine| {
        [machine.off, machine.cut_from_api, machine.agent_down].iter().any(|it| it.since(0))
            || world.kubernetes.deleted[machine.node].is_some()
    };
    // It was lost before this witness had heard it once.
    let is_unknown = |peer: &PeerReport| {
        peer.state == PeerState::Unknown && lost(world).any(|node| NODES[node] == peer.name)
    };
    let reports = world.api.healths.all().filter_map(|health| health.report());
    world.machines.iter().filter(has_been_away).count() > 1
        || reports.flat_map(|report| &report.peers).any(is_unknown)
}

/// Someone else has removed its pods, so Picket has nothing to fence it for.
fn awaits_forced_detach(world: &World, node: usize) -> bool {
    world.kubernetes.attachments.iter().flatten().any(|attachment| attachment.node == node)
        && world.pods_on(node).all(|(_, pod)| stays(world, pod.workload))
        && world.api.unfinished_failovers().all(|it| it.spec.node_name != NODES[node])
}

/// Nothing may wait for it while every fence is at the monitors, but the deletion of its objects.
fn needs_csi_addons(world: &World) -> bool {
    let mut fences = world.api.unfinished_failovers().flat_map(|failover| failover.fences());
    let is_over = world.api.unfinished_failovers().next().is_none() && lost(world).next().is_none();
    !world.way.has_key()
        || is_over
        || fences.any(|fence| fence.monitors.is_none())
        || has_object_with_no_fence(world)
}

/// Its request may yet land, and only csi-addons' letting go of it says that it will not. Its
/// failover has handed every fence over, or a person has deleted that.
fn has_object_with_no_fence(world: &World) -> bool {
    let statuses = world.api.unfinished_failovers().flat_map(|it| &it.status);
    let retired = statuses.filter(|it| it.fences.is_empty()).flat_map(|it| &it.retired);
    let deleted = world.api.failovers.history.iter().filter(|change| change.is_deletion);
    let orphaned = deleted.flat_map(|change| change.object.fences()).map(|fence| &fence.name);
    let mut objects = retired.chain(orphaned).filter_map(|name| world.api.fences.get(name));
    objects.any(|object| object.metadata.deletion_timestamp.is_some())
}

/// It has no second verdict coming, so its pods that need no Ceph go only once it is Ready=Unknown.
fn was_alive_while_fenced(world: &World, node: usize) -> bool {
    let mut own = world.api.unfinished_failovers().filter(|it| it.spec.node_name == NODES[node]);
    world.pods_on(node).any(|(_, pod)| !uses_ceph(world, pod.workload))
        && own.any(|it| {
            it.spec.trigger == Trigger::StorageLoss
                || it.status.as_ref().is_some_and(|status| status.node_returned)
        })
}

fn waits_for_others(world: &World, began: Ms) -> bool {
    let is_still_ready = |node| world.api.node(node).is_some_and(|it| api::is_ready(it));
    world.layout.policy.paused_until.is_some_and(|until| world.now < until)
        || world.layout.workloads.iter().any(|it| it.annotated_from > Some(world.now))
        || lost(world).any(|node| is_still_ready(node) && was_alive_while_fenced(world, node))
        || world.clients().any(|(_, client)| client.broken_since.is_some())
        || world.has_call_from_before(began)
        || (needs_csi_addons(world) && world.csi_addons_bides_its_time())
        || (needs_csi_addons(world) && world.csi_addons.has_late_unfence())
        || lost(world).any(|node| awaits_forced_detach(world, node))
        || (lacks_witnesses(world) && lost(world).any(is_still_ready))
}

fn to_recover(world: &World) -> Ms {
    if lost(world).next().is_none() {
        return 0;
    }
    let policy = &world.layout.policy;
    let is_troubled = |node: &usize| {
        is_lost(world, *node)
            || world.api.failovers.all().any(|it| it.spec.node_name == NODES[*node])
    };
    let is_storm = (0..world.layout.nodes).filter(is_troubled).count() > 2;
    ROUND_TRIPS
        + policy.silence
        + 2 * renewal_period(world)
        + if lacks_witnesses(world) { policy.unwitnessed } else { 0 }
        + if is_storm { policy.storm_wait } else { 0 }
        + to_remove_a_pod(world)
}

/// A pod is marked, and then deleted.
fn to_remove_a_pod(world: &World) -> Ms {
    match world.api.trouble.map(|trouble| trouble.symptom) {
        Some(api::Symptom::Hangs(hang)) => 2 * hang,
        _ => 0,
    }
}

fn is_held_by(world: &World, node: usize, reason: &str) -> bool {
    let own = world.api.unfinished_failovers().filter(|it| it.spec.node_name == NODES[node]);
    own.filter_map(|it| it.waiting()).any(|held| held.reason == reason)
}

fn to_rejoin(world: &World) -> Ms {
    let policy = &world.layout.policy;
    let nodes = world.api.unfinished_failovers().filter_map(|it| node_named(&it.spec.node_name));
    let each = nodes.filter(|node| !is_lost(world, *node)).map(|node| {
        let earlier = world
            .api
            .failovers
            .all()
            .filter(|it| it.spec.node_name == NODES[node] && it.phase() >= Phase::Unfencing);
        let is_stuck = world.machines[world.machine_of(node)].clients.iter().any(|it| it.is_stuck);
        let is_protected =
            world.pods_on(node).any(|(_, it)| world.protection_of(it.workload).is_some());
        // A sidecar on a node that only seemed lost counts as one that did not answer.
        let is_repeated = world.csi_addons.has_left_unanswered
            || (world.layout.sidecars > 0 && is_held_by(world, node, "Repeating"));
        ROUND_TRIPS
            + to_remove_a_pod(world)
            + if is_held_by(world, node, "TaintUnanswered") { WRITE_LINGERS } else { 0 }
            + if is_protected { LONGEST_RESTART } else { 0 }
            + world.layout.renewal_period(node)
            + (policy.settle_for << earlier.count().min(MOST_DOUBLINGS))
            // The kubelet has its turn, then the agent, which may reboot the machine.
            + if is_stuck && policy.cleanup != "Wait" { 30 * SECOND } else { 0 }
            + if is_stuck && world.layout.unmounts_hang { 30 * SECOND } else { 0 }
            + if is_repeated && needs_csi_addons(world) { REPEAT_AFTER } else { 0 }
            + if world.way.has_key() { COMMAND_LINGERS } else { 0 }
    });
    each.max().unwrap_or(0)
}
