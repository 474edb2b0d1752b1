//! With a key: Picket lifts no entry but its own, and keeps those on record and in the blocklist.

use std::net::IpAddr;

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{FenceState, Trigger};
use picket_fencer::network_fence::Wanted;

use super::{Promise, Violation, require};
use crate::world::ceph::{Entry, FIVE_YEARS, Form, Origin};
use crate::world::layout::cluster_named;
use crate::world::time::wall;
use crate::world::{Basis, World, csi_addons};

const LATE_ENTRIES_FOR: i64 = 15 * 60_000;

pub fn entry_removed(
    world: &World,
    (cluster, (address, form)): (usize, (IpAddr, Form)),
    entry: Entry,
    failover: &str,
    basis: Basis,
) -> Result<(), Violation> {
    let Some(failover) = world.api.failovers.get(failover) else { return Ok(()) };
    // A fence that began with csi-addons alone has never looked, and would lift it that way too.
    let has_looked = failover.spec.trigger != Trigger::Adopted
        && failover.status.iter().flat_map(|it| &it.timeline).all(|it| it.reason != "WayChanged");
    let is_earlier = failover.creation_timestamp().is_some_and(|it| wall(entry.since, 0) < it.0);
    // One of five years, made during an earlier failover or just after, looks like that one's.
    let looks_like_ours = world.api.failovers.all().any(|other| {
        let last_step = other.status.as_ref().and_then(|it| it.timeline.last());
        other.name_any() != failover.name_any()
            && other.fences().iter().any(|it| it.cidrs.contains(&address.into()))
            && (!other.phase().is_finished()
                || last_step.is_some_and(|it| wall(entry.since, -LATE_ENTRIES_FOR) < it.time.0))
    });
    // One that has taken the place of ours since the plan was made cannot be helped.
    let is_known = entry.origin == Origin::Foreign && entry.since + 12_000 < basis.planned;
    require!(
        world,
        !(is_known && (entry.lasts < FIVE_YEARS || (is_earlier && has_looked && !looks_like_ours))),
        Promise::P3,
        "{} lifts someone else's entry for {address}",
        failover.name_any()
    );
    let asks_for_it = world.api.fences.all().find(|it| {
        form == Form::Range
            && csi_addons::is_foreign(it)
            && (it.spec.fence_state, it.is_being_deleted()) == (Wanted::Fenced, false)
            && csi_addons::cluster_of(it) == Some(cluster)
            && csi_addons::addresses(it).any(|its| its == address)
            && it
                .creation_timestamp()
                .is_some_and(|it| it.0 < wall(basis.view.saturating_sub(1000), 0))
    });
    let name = asks_for_it.map(|it| it.name_any());
    require!(world, name.is_none(), Promise::P3, "{address} is lifted under {name:?}");
    Ok(())
}

/// Nothing else records a fence at the monitors. A write that fails may have cost it
/// its finalizer.
pub fn failover_gone(world: &World, failover: &Failover) -> Result<(), Violation> {
    let is_only_record = failover.fences().iter().any(|fence| {
        fence.monitors.is_some()
            && fence.state == FenceState::Confirmed
            && failover.phase().needs_fence()
    });
    let was_troubled =
        world.api.trouble.is_some() || world.api.slow.since(0) || world.api.down.since(0);
    let is_adopted = failover.spec.trigger == Trigger::Adopted;
    // One that began with csi-addons gets its finalizer a moment after its key.
    let steps = failover.status.iter().flat_map(|it| &it.timeline);
    let has_just_changed = steps.into_iter().any(|it| it.reason == "WayChanged");
    let name = failover.name_any();
    require!(
        world,
        !is_only_record
            || was_troubled
            || is_adopted
            || (has_just_changed
                && world
                    .api
                    .fences
                    .all()
                    .any(|it| failover.fences().iter().any(|fence| fence.name == it.name_any()))),
        Promise::P8,
        "{name} is gone, and its fence has no record"
    );
    Ok(())
}

/// Whether Picket is looking at this address's entries.
pub fn is_read_back(world: &World, cluster: usize, address: IpAddr) -> bool {
    let mut fences = world.api.unfinished_failovers().flat_map(|failover| failover.fences());
    fences.any(|fence| {
        fence.monitors.as_ref().is_some_and(|at| at.epoch.is_some())
            && cluster_named(&fence.backend) == Some(cluster)
            && fence.cidrs.contains(&address.into())
    })
}

/// Whatever has been done to the blocklist, each fence that has been read back is in it again.
pub fn own_entries_stand(world: &World) -> Result<(), Violation> {
    let failovers = world.api.unfinished_failovers().filter(|it| it.phase().needs_fence());
    for fence in failovers.flat_map(|failover| failover.fences()) {
        let is_up = |it: &usize| *it == 0 || !world.csi_addons.second_cluster_down.at(world.now);
        let is_read_back = fence.monitors.as_ref().is_some_and(|at| at.epoch.is_some());
        let Some(cluster) = cluster_named(&fence.backend).filter(|it| is_read_back && is_up(it))
        else {
            continue;
        };
        for address in fence.cidrs.iter().map(|cidr| cidr.addr()) {
            let stands = world.blocklists[cluster].blocks(address);
            require!(world, stands, Promise::Liveness, "{address} is not put back");
        }
    }
    Ok(())
}
