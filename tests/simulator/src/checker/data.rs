//! The promises about data: P1, P3, P4, P8, and that no old client writes after a new owner.

use std::net::IpAddr;

use kube::ResourceExt;
use picket_api::Failover;

use super::workloads::{is_waived, uses_ceph, why_immovable};
use super::{Checker, Exclusion, Promise, Violation, addresses, machines, require};
use crate::world::ceph::Lifter;
use crate::world::csi_addons::is_foreign;
use crate::world::layout::{NODES, cluster_named};
use crate::world::machine::{Client, Machine, Mover};
use crate::world::time::{FOR_GOOD, Ms, SECOND};
use crate::world::{Basis, World, manifests};

/// How long the fencer acts on a read of a Node and of its pods.
const ACTED_ON_FOR: Ms = 2100;
/// The same, if the answer has taken as long as it may.
const POD_LIST_AGE: Ms = 9 * SECOND;
/// How long it acts on a blocklist that it has read, and then the slowest check before a write.
const BLOCKLIST_AGE: Ms = 2100 + 1500;
/// The second roll call of a proof has this long to be answered.
pub const PROOF_AGE: Ms = 20 * SECOND;

pub struct Lift {
    why: Exclusion,
    /// For a flip by hand: the object's name, and when it was flipped.
    flip: Option<(String, Ms)>,
    /// It excuses only the writes that were checked by then.
    until: Ms,
}

/// Whether the fencer's cache had someone else's `Unfenced` object when it made the plan.
fn is_known_unfence(world: &World, name: &str, since: Ms, basis: Basis) -> bool {
    let mut versions = world.api.fences.history.iter().rev().filter(|it| it.at <= basis.planned);
    let latest = versions.find(|it| it.object.metadata.name.as_deref() == Some(name));
    since < basis.view && latest.is_some_and(|it| is_foreign(&it.object) && !it.is_deletion)
}

impl Checker {
    pub(super) fn pod_removed(
        &mut self,
        world: &World,
        pod: usize,
        basis: Basis,
    ) -> Result<(), Violation> {
        let workload = world.pods[pod].workload;
        let why = why_immovable(world, workload);
        require!(
            world,
            why.is_none(),
            Promise::P4,
            "p{pod} is removed by force, but {}",
            why.unwrap_or("")
        );
        for (machine, client) in world.clients().filter(|(_, client)| client.pod == pod) {
            self.must_be_fenced(world, machine, client, basis)?;
        }
        let Some(node) = world.pods[pod].node else { return Ok(()) };
        if !uses_ceph(world, workload) {
            let mut on = |cluster| self.node_must_be_fenced(world, node, cluster, basis);
            return on(0).or_else(|unfenced| on(1).or(Err(unfenced)));
        }
        let volumes = world.layout.workloads[workload].volumes.iter();
        let mut clusters = volumes.filter_map(|volume| world.layout.volumes[*volume].cluster);
        clusters.try_for_each(|cluster| self.node_must_be_fenced(world, node, cluster, basis))
    }

    pub(super) fn volume_released(
        &mut self,
        world: &World,
        node: usize,
        volume: usize,
        basis: Basis,
    ) -> Result<(), Violation> {
        let cluster = world.layout.volumes[volume].cluster;
        require!(
            world,
            cluster.is_some(),
            Promise::P4,
            "v{volume}, of another driver, is released on n{node}"
        );
        // Kubernetes detaches no volume that a pod on the node wants.
        let mut workloads = world
            .pods_on(node)
            .filter(|(_, pod)| !pod.is_failed)
            .map(|(_, pod)| &world.layout.workloads[pod.workload]);
        if workloads.any(|workload| workload.volumes.contains(&volume)) {
            return Ok(());
        }
        for (machine, client) in
            world.clients().filter(|(on, it)| on.node == node && it.volume == volume)
        {
            self.must_be_fenced(world, machine, client, basis)?;
        }
        cluster.map_or(Ok(()), |cluster| self.node_must_be_fenced(world, node, cluster, basis))
    }

    /// A flip that the executor could have seen is no excuse.
    fn excuse_of_lift(
        &self,
        world: &World,
        cluster: usize,
        address: IpAddr,
        basis: Basis,
    ) -> Option<Exclusion> {
        let lift = self.lifts.get(&(cluster, address)).filter(|it| basis.checked <= it.until)?;
        let was_in_sight = lift.flip.as_ref().is_some_and(|(name, flipped)| {
            let mut versions =
                world.api.fences.history.iter().rev().filter(|it| it.at < basis.checked);
            let checked = versions.find(|it| it.object.metadata.name.as_ref() == Some(name));
            let mut fences =
                world.api.unfinished_failovers().flat_map(|failover| failover.fences());
            checked.is_some_and(|it| it.at >= *flipped && self.flips.contains_key(&it.object.uid()))
                && fences.any(|fence| fence.name == *name)
                || is_known_unfence(world, name, *flipped, basis)
        });
        (!was_in_sight).then_some(lift.why)
    }

    fn must_be_fenced(
        &mut self,
        world: &World,
        machine: &Machine,
        client: &Client,
        basis: Basis,
    ) -> Result<(), Violation> {
        let Client { id, pod, volume, address, .. } = *client;
        let Some(cluster) = world.layout.volumes[volume].cluster else { return Ok(()) };
        if world.is_blocklisted(client) || self.excuses.contains_key(&id) {
            return Ok(());
        }
        let is_unreported = || {
            let known = addresses::first_shown(world, machine, cluster, address);
            let age = if world.api.slow.since(basis.planned.saturating_sub(POD_LIST_AGE)) {
                POD_LIST_AGE
            } else {
                ACTED_ON_FOR
            };
            match known.filter(|known| *known < world.now) {
                None => Some(Exclusion::UnreportedAddress),
                Some(known) => (known + age >= basis.planned).then_some(Exclusion::AddressTooNew),
            }
        };
        let excuse = self.excuse_of_lift(world, cluster, address, basis).or_else(is_unreported);
        require!(
            world,
            excuse.is_some(),
            Promise::P1,
            "p{pod} or v{volume} is taken from n{}, whose client {id} at {address} is not fenced",
            machine.node
        );
        self.excuses.extend(excuse.map(|excuse| (id, excuse)));
        self.exclusions.extend(excuse);
        Ok(())
    }

    /// This holds for a machine that is off too: nobody can know that it is.
    fn node_must_be_fenced(
        &mut self,
        world: &World,
        node: usize,
        cluster: usize,
        basis: Basis,
    ) -> Result<(), Violation> {
        let machines = world.machines.iter().filter(|machine| machine.node == node);
        let mut had = machines.flat_map(|machine| &machine.addresses).map(|(address, _)| *address);
        if had.clone().any(|address| world.blocklists[cluster].blocks(address)) {
            return Ok(());
        }
        let excuse = had.find_map(|address| {
            let is_ceded =
                addresses::is_ceded(world, address).then_some(Exclusion::AddressInherited);
            self.excuse_of_lift(world, cluster, address, basis).or(is_ceded)
        });
        require!(
            world,
            excuse.is_some(),
            Promise::P1,
            "a pod or a volume is taken from n{node}, which is not fenced on cluster {cluster}"
        );
        self.exclusions.extend(excuse);
        Ok(())
    }

    pub(super) fn displaced(&mut self, world: &World, id: usize) {
        let Some((_, client)) = world.clients().find(|(_, client)| client.id == id) else { return };
        let excuse = match client.old {
            _ if world.is_blocklisted(client) => return,
            Some((_, Mover::SomeoneElse)) => Exclusion::MovedBySomeoneElse,
            Some((_, Mover::PicketGracefully)) => Exclusion::GracefulRestart,
            Some((_, Mover::PicketByForce)) | None => return,
        };
        self.excuses.entry(id).or_insert(excuse);
    }

    pub(super) fn unfencing_begins(
        &mut self,
        world: &World,
        failover: &Failover,
        basis: Basis,
    ) -> Result<(), Violation> {
        let Some(status) = &failover.status else { return Ok(()) };
        let name = failover.name_any();
        let is_overridden =
            failover.spec.override_.is_some() && self.overridden.contains(&failover.uid());
        require!(
            world,
            is_overridden || status.timeline.iter().all(|entry| entry.reason != "Overridden"),
            Promise::P3,
            "{name} is unfenced by an override that nobody gave for its fence"
        );
        let has_double =
            world.machines.iter().any(|it| machines::passes_for_fenced(world, failover, it));
        let waiver = match (is_overridden, has_double) {
            (true, _) => Some((Exclusion::Overridden, world.now)),
            (false, true) => Some((Exclusion::UnseenClone, world.now)),
            (false, false) => None,
        };
        for fence in &status.fences {
            let cluster = cluster_named(&fence.backend);
            for entry in fence.cidrs.iter().filter_map(|cidr| Some((cluster?, cidr.addr()))) {
                self.waivers.remove(&entry);
                self.waivers.extend(waiver.map(|waiver| (entry, waiver)));
            }
        }
        if !is_overridden && has_double {
            self.exclusions.insert(Exclusion::UnseenClone);
        }
        let fenced = world.machine_fenced_by(failover).filter(|_| waiver.is_none());
        let Some(machine) = fenced.map(|number| &world.machines[number]) else { return Ok(()) };
        for client in &machine.clients {
            let Some((since, mover)) = client.old else { continue };
            let is_fenced = status.fences.iter().any(|fence| {
                cluster_named(&fence.backend) == world.layout.volumes[client.volume].cluster
                    && fence.cidrs.contains(&client.address.into())
            });
            let is_recorded = status.pods.iter().any(|it| it.uid == manifests::pod_uid(client.pod));
            let could_be_known = match (mover, status.called_off) {
                // It was let back in before this failover, which has moved nothing.
                (Mover::PicketByForce, true) if self.excuses.contains_key(&client.id) => false,
                (Mover::PicketByForce, _) => true,
                (_, true) => is_recorded && since + POD_LIST_AGE < basis.planned,
                (_, false) => since + PROOF_AGE + POD_LIST_AGE < basis.planned,
            };
            let is_broken = is_fenced && could_be_known;
            require!(
                world,
                !is_broken,
                Promise::P3,
                "{name} is unfenced with old client {} left",
                client.id
            );
        }
        let is_away = |outage: crate::world::time::Outage| {
            outage.at(world.now) && outage.from + PROOF_AGE < basis.planned
        };
        let needs_proof = !status.called_off && !status.fences.is_empty();
        let is_heard = !(is_away(machine.off) || is_away(machine.cut_from_api));
        require!(
            world,
            is_heard || !needs_proof,
            Promise::P3,
            "{name} is unfenced while its machine is away"
        );
        Ok(())
    }

    pub(super) fn unblocked(
        &mut self,
        world: &World,
        cluster: usize,
        address: IpAddr,
        by: &Lifter,
        lingered: bool,
    ) -> Result<(), Violation> {
        let (name, flip) = match by {
            Lifter::Fence(by) => {
                let flip = self.flips.get(&by.uid());
                (
                    by.name_any(),
                    flip.filter(|(generation, _)| *generation == by.metadata.generation),
                )
            }
            Lifter::Command | Lifter::Clear => ("a command".to_owned(), None),
        };
        let lift = match flip {
            _ if matches!(by, Lifter::Clear) => {
                let is_watched = super::entries::is_read_back(world, cluster, address);
                self.cleared.extend(is_watched.then_some(((cluster, address), world.now)));
                let until = if is_watched { world.now + BLOCKLIST_AGE } else { FOR_GOOD };
                Some(Lift { why: Exclusion::BlocklistCleared, flip: None, until })
            }
            _ if lingered => {
                Some(Lift { why: Exclusion::LingeringRequest, flip: None, until: FOR_GOOD })
            }
            Some((_, at)) => Some(Lift {
                why: Exclusion::UnfencedByHand,
                flip: Some((name.clone(), *at)),
                until: FOR_GOOD,
            }),
            None => (self.waivers.get(&(cluster, address))).map(|&(why, until)| Lift {
                why,
                flip: None,
                until,
            }),
        };
        let is_let_in = |client: &Client| {
            client.address == address
                && world.layout.volumes[client.volume].cluster == Some(cluster)
        };
        for (machine, client) in world.clients().filter(|(_, client)| is_let_in(client)) {
            let excuse = match (client.old, &lift) {
                (None, _) => continue,
                (_, Some(lift)) => Some(lift.why),
                // `unfencing_begins` has judged whether the fencer could know of these.
                (Some((_, Mover::SomeoneElse)), _) => Some(Exclusion::MovedBySomeoneElse),
                (Some((_, Mover::PicketGracefully)), _) => Some(Exclusion::GracefulRestart),
                (Some((_, Mover::PicketByForce)), _) => self.excuses.get(&client.id).copied(),
            };
            let mut deletions =
                world.api.failovers.history.iter().filter(|change| change.is_deletion);
            let follows_removal =
                deletions.any(|it| it.object.spec.node_name == NODES[machine.node]);
            require!(
                world,
                excuse.is_some(),
                if follows_removal { Promise::P8 } else { Promise::P3 },
                "{name} lets old client {} back in, at {address}",
                client.id
            );
            self.excuses.extend(excuse.map(|excuse| (client.id, excuse)));
        }
        self.lifts.remove(&(cluster, address));
        self.lifts.extend(lift.map(|lift| ((cluster, address), lift)));
        Ok(())
    }

    /// A client that can write is taken to be writing.
    pub(super) fn one_writer(&mut self, world: &World) -> Result<(), Violation> {
        for (machine, client) in world.clients().filter(|(on, client)| world.can_write(on, client))
        {
            let (id, workload) = (client.id, world.pods[client.pod].workload);
            if is_waived(world, workload, client.volume) {
                continue;
            }
            match self.owners.get(&workload) {
                Some((_, pod, boot)) if (*pod, boot) == (client.pod, &machine.boot_id) => {}
                Some((owner, ..)) if *owner > id => {
                    let excuse = self.excuses.get(&id).copied();
                    require!(
                        world,
                        excuse.is_some(),
                        Promise::OneWriter,
                        "old client {id} writes to v{} after client {owner} has",
                        client.volume
                    );
                    self.exclusions.extend(excuse);
                }
                _ => drop(self.owners.insert(workload, (id, client.pod, machine.boot_id.clone()))),
            }
        }
        Ok(())
    }
}
