//! P5 and P6: who may be fenced, and how many.

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{Phase, Trigger};

use super::{Checker, Exclusion, Promise, Violation, require};
use crate::world::api::{self, OUT_OF_SERVICE};
use crate::world::layout::NODES;
use crate::world::machine::Machine;
use crate::world::time::{Ms, Outage, SECOND};
use crate::world::{Basis, World};

/// The answers to a roll call count for 6 s, and a probe takes one more.
const SILENCE_AGE: Ms = 8 * SECOND;
/// The slower triggers' roll calls last 10 s, and a kubelet that is back renews within 7 s.
const SLOW_VERDICT_AGE: Ms = 20 * SECOND;

pub fn budget(world: &World) -> usize {
    world.layout.policy.max_fenced.unwrap_or(world.layout.nodes.div_ceil(3))
}

fn is_limited(failover: &Failover) -> bool {
    !matches!(failover.spec.trigger, Trigger::Manual | Trigger::OutOfService | Trigger::Adopted)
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
            is_in_trouble(world, node, failover, basis),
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
            fenced.len() <= budget(world),
            Promise::P5,
            "{fenced:?} are fenced, beyond the budget"
        );
        match failover.spec.trigger {
            Trigger::Silence | Trigger::Unwitnessed => self.has_majority(world, node, basis),
            _ => Ok(()),
        }
    }

    /// Half of the nodes must have been in touch, or in a witness's reach, since this one was lost.
    fn has_majority(
        &mut self,
        world: &World,
        suspect: usize,
        basis: Basis,
    ) -> Result<(), Violation> {
        let Some(lost) = out_of_touch_since(world, suspect) else { return Ok(()) };
        let nodes =
            (0..world.layout.nodes).filter(|node| world.kubernetes.deleted[*node].is_none());
        let alive = |since: Ms| {
            let is_alive =
                |node: &usize| out_of_touch_since(world, *node).is_none_or(|at| at > since);
            (0..world.layout.nodes).filter(is_alive).count()
        };
        let nodes = nodes.count();
        if 2 * alive(lost) >= nodes {
            return Ok(());
        }
        let fencer = &world.fencers[basis.fencer];
        let were_held_up =
            [fencer.stale, fencer.cut_from_api, world.api.down].iter().any(|it| it.since(lost));
        require!(
            world,
            were_held_up,
            Promise::P5,
            "n{suspect} is fenced with {} of {nodes} nodes alive",
            alive(lost)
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
    let isolated = hidden.collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max());
    since(machine.off).into_iter().chain(isolated).min()
}

/// A slot comes free when the Node is deleted or replaced.
fn takes_slot(world: &World, failover: &Failover) -> bool {
    let recorded = failover.status.as_ref().and_then(|status| status.machine.as_ref());
    let is_same_node =
        recorded.zip(world.api.nodes.get(&failover.spec.node_name)).is_some_and(|(own, node)| {
            let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
            node.metadata.uid.as_ref() == Some(&own.node_uid)
                && info.is_some_and(|info| info.system_uuid == own.system_uuid)
        });
    is_limited(failover) && failover.phase() != Phase::Pending && is_same_node
}

/// Whether the node itself was as the trigger says, and recently.
fn is_in_trouble(world: &World, node: usize, failover: &Failover, basis: Basis) -> bool {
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
    let is_kubelet_silent = || within(SLOW_VERDICT_AGE, &[off, cut_from_api, kubelet_down]);
    let mut versions = world
        .api
        .nodes
        .history
        .iter()
        .filter(|it| it.object.metadata.name.as_deref() == Some(NODES[node]));
    match failover.spec.trigger {
        Trigger::Silence => {
            (within(SILENCE_AGE, &[off]) || within(SILENCE_AGE, &machine.hidden_from))
                && could_not_answer(SILENCE_AGE + 2 * SECOND)
        }
        Trigger::Unwitnessed => is_kubelet_silent() && could_not_answer(SLOW_VERDICT_AGE),
        Trigger::KubeletSilence => is_kubelet_silent(),
        Trigger::StorageLoss => within(SLOW_VERDICT_AGE, &[cut_from_ceph]),
        Trigger::NodeDeleted => versions.any(|change| change.is_deletion),
        Trigger::OutOfService => {
            versions.any(|change| api::has_taint(&change.object, OUT_OF_SERVICE))
        }
        Trigger::Manual => true,
        Trigger::Adopted => false,
    }
}
