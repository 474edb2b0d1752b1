//! P5 and P6: who may be fenced, and how many.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{BEST_EFFORT, Fence, FenceState, Phase, Trigger};

use super::{Checker, Exclusion, Promise, Violation, machines, require};
use crate::world::api::{self, OUT_OF_SERVICE};
use crate::world::layout::NODES;
use crate::world::machine::Machine;
use crate::world::time::{Ms, Outage, SECOND};
use crate::world::{Basis, World};

/// The answers to a roll call count for 6 s, and a probe takes one more.
const SILENCE_AGE: Ms = 8 * SECOND;
/// The slower triggers' roll calls last 10 s, and a kubelet that is back renews within 7 s.
const SLOW_VERDICT_AGE: Ms = 20 * SECOND;

/// The nodes that the policy applies to.
pub fn governed(world: &World) -> impl Iterator<Item = usize> + Clone {
    (0..world.layout.nodes).filter(|node| world.layout.opted_out_node != Some(*node))
}

pub fn budget(world: &World, nodes: usize) -> usize {
    world.layout.policy.max_fenced.unwrap_or(nodes.div_ceil(3))
}

/// The out-of-service taint lets through even a failover that another trigger opened.
fn is_limited(failover: &Failover) -> bool {
    let mut conditions = failover.status.iter().flat_map(|status| &status.conditions);
    !matches!(failover.spec.trigger, Trigger::Manual | Trigger::OutOfService | Trigger::Adopted)
        && !conditions.any(|condition| condition.type_ == BEST_EFFORT)
}

/// Whether the Node, or its absence, was like that at any time that a verdict may rest on.
fn node_was(world: &World, node: usize, basis: Basis, is_so: fn(Option<&Node>) -> bool) -> bool {
    let oldest = basis.view.min(basis.planned.saturating_sub(SLOW_VERDICT_AGE));
    let changes = world.api.nodes.history.iter().rev();
    for change in changes.filter(|it| it.object.metadata.name.as_deref() == Some(NODES[node])) {
        if is_so(Some(&*change.object).filter(|_| !change.is_deletion)) {
            return true;
        }
        if change.at < oldest {
            break;
        }
    }
    false
}

impl Checker {
    pub(super) fn fencing_begins(
        &mut self,
        world: &World,
        node: usize,
        failover: &Failover,
        basis: Basis,
    ) -> Result<(), Violation> {
        let (name, policy) = (failover.name_any(), &world.layout.policy);
        if failover.spec.trigger == Trigger::Manual {
            return Ok(());
        }
        require!(
            world,
            !policy.observes,
            Promise::P5,
            "{name} fences under a policy that only observes"
        );
        require!(
            world,
            is_in_trouble(world, node, basis),
            Promise::P6,
            "{name} fences a healthy node"
        );
        if !is_limited(failover) {
            return Ok(());
        }
        require!(
            world,
            world.layout.opted_out_node != Some(node),
            Promise::P5,
            "{name} fences a node that opted out"
        );
        let is_paused =
            policy.paused_until.is_some_and(|it| basis.planned as i64 + basis.skew < it as i64);
        require!(world, !is_paused, Promise::P5, "{name} fences during the pause");
        let mut fenced: Vec<_> = world
            .api
            .unfinished_failovers()
            .filter(|it| takes_slot(world, it))
            .map(|it| &it.spec.node_name)
            .collect();
        fenced.sort();
        fenced.dedup();
        require!(
            world,
            fenced.len() <= budget(world, governed(world).count()),
            Promise::P5,
            "{fenced:?} are fenced, beyond the budget"
        );
        match failover.spec.trigger {
            _ if node_was(world, node, basis, |node| node.is_none()) => Ok(()),
            Trigger::Silence | Trigger::Unwitnessed => self.has_majority(world, node, basis),
            _ => Ok(()),
        }
    }

    /// With `UnmountThenReboot`, none goes down while the one before it is down and in quarantine.
    pub(super) fn rebooted(&mut self, world: &World, machine: usize) -> Result<(), Violation> {
        let earlier = self.last_reboot.replace((machine, world.machines[machine].boot_id.clone()));
        let Some((other, boot)) = earlier.filter(|_| world.layout.has_every_option) else {
            return Ok(());
        };
        let is_awaited = world.api.unfinished_failovers().any(|it| {
            let ordered = it.status.as_ref().and_then(|status| status.cleanup.as_ref());
            it.phase() == Phase::Quarantined && ordered.is_some_and(|it| it.boot_id == boot)
        });
        let is_down = other != machine && world.machines[other].boot_id == boot;
        require!(
            world,
            !(is_down && is_awaited),
            Promise::P5,
            "m{machine} reboots while m{other} does"
        );
        Ok(())
    }

    /// Half of the nodes must have been in touch, or in a witness's reach, since this one was lost.
    fn has_majority(
        &mut self,
        world: &World,
        suspect: usize,
        basis: Basis,
    ) -> Result<(), Violation> {
        let machine = &world.machines[world.machine_of(suspect)];
        let outages = machine.hidden_from.iter().chain([&machine.off, &machine.cut_from_api]);
        // Outages with no gap between them are one loss.
        let earlier = |moment: &Ms| {
            let starts = outages.clone().filter(|it| it.until >= *moment).map(|it| it.from);
            starts.min().filter(|start| start < moment)
        };
        let lost = std::iter::successors(earlier(&basis.planned), earlier).last();
        // A loss that is any younger follows an earlier one, of which no time is kept.
        let is_the_cause = |lost: &Ms| lost + world.layout.policy.silence <= basis.planned;
        let Some(lost) = lost.filter(is_the_cause) else { return Ok(()) };
        let nodes =
            governed(world).filter(|it| !node_was(world, *it, basis, |node| node.is_none()));
        let is_alive = |node: &usize| out_of_touch_since(world, *node).is_none_or(|at| at > lost);
        let (alive, nodes) = (governed(world).filter(is_alive).count(), nodes.count());
        if 2 * alive >= nodes || nodes < 2 {
            return Ok(());
        }
        let fencer = &world.fencers[basis.fencer];
        let were_held_up =
            [fencer.stale, fencer.cut_from_api, world.api.down].iter().any(|it| it.since(lost));
        require!(
            world,
            were_held_up,
            Promise::P5,
            "n{suspect} is fenced with {alive} of {nodes} nodes alive"
        );
        self.exclusions.insert(Exclusion::LateLeases);
        Ok(())
    }
}

/// `None` unless nobody on the API server's side can tell that the node lives.
fn out_of_touch_since(world: &World, node: usize) -> Option<Ms> {
    let since = |outage: Outage| outage.at(world.now).then_some(outage.from);
    let machine = &world.machines[world.machine_of(node)];
    let hidden = (0..world.layout.nodes).map(|witness| {
        let witness = &world.machines[world.machine_of(witness)];
        let is_blind = [witness.off, witness.cut_from_api, machine.hidden_from[witness.node]];
        is_blind.into_iter().filter_map(since).min()
    });
    let cuts = hidden.chain([since(machine.cut_from_api)]).collect::<Option<Vec<_>>>();
    let isolated = cuts.and_then(|cuts| cuts.into_iter().max());
    since(machine.off).into_iter().chain(isolated).min()
}

/// A slot comes free when the fence is lifted, or the Node is deleted or replaced.
fn takes_slot(world: &World, failover: &Failover) -> bool {
    let recorded = failover.status.as_ref().and_then(|status| status.machine.as_ref());
    let is_same_node =
        recorded.zip(world.api.nodes.get(&failover.spec.node_name)).is_some_and(|(own, node)| {
            node.metadata.uid.as_ref() == Some(&own.node_uid)
                && world.machine_in_boot(api::boot_id(node)) == world.machine_fenced_by(failover)
                && !machines::is_boot_in_doubt(world, failover, api::boot_id(node))
        });
    let stands = |fence: &Fence| matches!(fence.state, FenceState::Planned | FenceState::Confirmed);
    let is_own = failover
        .status
        .as_ref()
        .is_some_and(|it| it.object_uid.is_none() || it.object_uid == failover.uid());
    is_own && is_limited(failover) && failover.fences().iter().any(stands) && is_same_node
}

/// Whether the node itself was as a trigger says, and recently. It need not be the one that opened
/// the failover.
fn is_in_trouble(world: &World, node: usize, basis: Basis) -> bool {
    let machine = &world.machines[world.machine_of(node)];
    let within = |age: Ms, outages: &[Outage]| {
        outages.iter().any(|outage| outage.since(basis.planned.saturating_sub(age)))
    };
    let Machine { off, cut_from_api, kubelet_down, agent_down, cut_from_ceph, .. } = *machine;
    let fencer = &world.fencers[basis.fencer];
    // Its answer, or its Lease, may not have got through.
    let could_not_answer = |age| {
        within(age, &[off, cut_from_api, agent_down, world.api.slow, world.api.down, fencer.stale])
    };
    let is_unreached = within(SILENCE_AGE, &[off]) || within(SILENCE_AGE, &machine.hidden_from);
    // Ready is Unknown only after most of a minute.
    let is_unheard = within(SLOW_VERDICT_AGE, &[off, cut_from_api, kubelet_down])
        && node_was(world, node, basis, |node| node.is_some_and(|node| !api::is_ready(node)));
    (is_unreached && could_not_answer(SILENCE_AGE + 2 * SECOND))
        || is_unheard
        || world.was_requested(node, basis.planned.saturating_sub(SLOW_VERDICT_AGE))
        || (world.layout.policy.storage_loss.is_some()
            && within(SLOW_VERDICT_AGE, &[cut_from_ceph]))
        || node_was(world, node, basis, |it| it.is_none_or(|it| api::has_taint(it, OUT_OF_SERVICE)))
}
