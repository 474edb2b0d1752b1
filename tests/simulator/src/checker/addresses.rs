//! P2: only the node's own addresses are fenced.

use std::net::IpAddr;

use ipnet::IpNet;
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::Phase;
use picket_fencer::network_fence::NetworkFence;

use super::{Checker, Exclusion, Promise, Violation, machines, require};
use crate::world::layout::{NODES, cluster_named};
use crate::world::machine::Machine;
use crate::world::time::{Ms, SECOND};
use crate::world::{Basis, World, api};

/// When, from `since` on, a report from the machine's present boot first named the address.
fn first_reported(
    world: &World,
    machine: &Machine,
    (cluster, address): (usize, IpAddr),
    since: Ms,
) -> Option<Ms> {
    let found = world.api.healths.history.iter().filter(|it| it.at >= since).find(|change| {
        let report = change.object.report().filter(|report| report.boot_id == machine.boot_id);
        let mut backends = report.into_iter().flat_map(|report| &report.backends);
        backends
            .any(|it| cluster_named(&it.name) == Some(cluster) && it.addresses.contains(&address))
    });
    found.map(|change| change.at)
}

/// When the API first gave cause to expect the address: by a report, or by the boot that brought it.
pub fn first_shown(
    world: &World,
    machine: &Machine,
    cluster: usize,
    address: IpAddr,
) -> Option<Ms> {
    let came_with_boot = machine.addresses.contains(&(address, machine.off.until));
    let booted =
        world.api.nodes.history.iter().find(|it| api::boot_id(&it.object) == machine.boot_id);
    let booted = booted.filter(|_| came_with_boot).map(|change| change.at);
    first_reported(world, machine, (cluster, address), 0).into_iter().chain(booted).min()
}

/// When its NodeHealth, and every report in it, had last been deleted. That follows its Node's deletion.
fn health_made_anew(world: &World, machine: &Machine) -> Ms {
    let mut deletions = world.api.healths.history.iter().filter(|change| change.is_deletion);
    let last = deletions.rfind(|change| change.object.name_any() == NODES[machine.node]);
    last.map_or(0, |change| change.at + 1)
}

/// Whether no NodeHealth ties the address to the machine any more, and it cannot report it again.
fn is_forgotten(world: &World, machine: &Machine, address: IpAddr) -> bool {
    let health = world.api.healths.get(NODES[machine.node]).filter(|_| !machine.is_replaced);
    health.is_none_or(|health| {
        let mut reported = health.report().into_iter().flat_map(|report| &report.backends);
        let troubles = [machine.cut_from_api, machine.cut_from_ceph, machine.agent_down];
        let is_mute = troubles.iter().any(|it| it.since(world.now.saturating_sub(15 * SECOND)))
            || world.api.node(machine.node).is_none();
        is_mute && !reported.any(|backend| backend.addresses.contains(&address))
    })
}

pub fn is_ceded(world: &World, address: IpAddr) -> bool {
    let statuses = world.api.failovers.all().flat_map(|failover| &failover.status);
    statuses.flat_map(|status| &status.ceded).any(|fence| fence.cidrs.contains(&address.into()))
}

pub fn fence_created(world: &World, fence: &NetworkFence) -> Result<(), Violation> {
    for cidr in &fence.spec.cidrs {
        let range = cidr.parse::<IpNet>().ok().filter(|range| *range == range.addr().into());
        require!(world, range.is_some(), Promise::P2, "{cidr} is not one address");
        let mut had = world.machines.iter().flat_map(|machine| &machine.addresses);
        let is_a_nodes = had.any(|(address, _)| range == Some((*address).into()));
        let name = fence.name_any();
        let is_drill = name.starts_with("picket-drill-");
        require!(world, is_a_nodes != is_drill, Promise::P2, "{name} has no business with {cidr}");
    }
    Ok(())
}

impl Checker {
    /// Judges the addresses that a failover takes on, other than by adopting a standing fence.
    pub(super) fn fences_recorded(
        &mut self,
        world: &World,
        before: &Failover,
        after: &Failover,
        basis: Basis,
    ) -> Result<(), Violation> {
        let name = after.name_any();
        let fenced = world.machine_fenced_by(after).map(|number| &world.machines[number]);
        let is_its = |it: &&Machine| {
            fenced.is_some_and(|fenced| std::ptr::eq(fenced, *it))
                || machines::passes_for_fenced(world, after, it)
        };
        for fence in after.fences().iter().filter(|_| after.phase() != Phase::Observed) {
            let is_known = |cidr| before.fences().iter().any(|old| old.cidrs.contains(cidr));
            let has_stood = || {
                let mut objects = world.api.fences.history.iter();
                objects.any(|it| it.object.metadata.name.as_ref() == Some(&fence.name))
            };
            let Some(cluster) = cluster_named(&fence.backend) else { continue };
            for address in
                fence.cidrs.iter().filter(|it| !is_known(it) && !has_stood()).map(IpNet::addr)
            {
                let mut had = world.machines.iter().filter(is_its).flat_map(|it| &it.addresses);
                let is_own = had.any(|(had, _)| *had == address);
                require!(
                    world,
                    is_own,
                    Promise::P2,
                    "{name} fences {address}, which its machine never had"
                );
                for other in world.machines.iter().filter(|it| !is_its(it) && it.uses(address)) {
                    let reported = first_reported(
                        world,
                        other,
                        (cluster, address),
                        health_made_anew(world, other),
                    );
                    require!(
                        world,
                        reported.is_none_or(|at| at >= basis.view)
                            || is_forgotten(world, other, address),
                        Promise::P2,
                        "{name} fences {address}, which n{} uses",
                        other.node
                    );
                    self.exclusions.insert(Exclusion::AddressTakenUnseen);
                }
            }
        }
        Ok(())
    }
}
