//! Which machines nothing in the API tells apart, and which it leaves in doubt.

use picket_api::Failover;

use crate::world::machine::Machine;
use crate::world::{World, api};

fn has_twin(world: &World, machine: &Machine) -> bool {
    let is_twin = |other: &Machine| other.identity.system_uuid == machine.identity.system_uuid;
    world.machines.iter().any(|other| other.node != machine.node && is_twin(other))
}

/// Whether all that the API shows of `other` is what a reboot of the failover's machine would show.
pub fn passes_for_fenced(world: &World, failover: &Failover, other: &Machine) -> bool {
    let Some(fenced) = world.machine_fenced_by(failover).map(|it| &world.machines[it]) else {
        return false;
    };
    let (own, others) = (&fenced.identity, &other.identity);
    if std::ptr::eq(fenced, other)
        || fenced.node != other.node
        || own.system_uuid != others.system_uuid
        || own.hardware_addresses != others.hardware_addresses
    {
        return false;
    }
    let shares_ceph_address = other.addresses.iter().any(|(it, _)| fenced.has_had(*it));
    let shares_node_address = own.internal_ip == others.internal_ip
        || (shares_ceph_address && world.layout.nodes_list_ceph_addresses());
    let has_its_node = || {
        let recorded = failover.status.iter().flat_map(|status| &status.machine);
        let uid = recorded.map(|machine| &machine.node_uid).next();
        let mut versions = world.api.nodes.history.iter().map(|change| &change.object);
        versions.any(|node| {
            node.metadata.uid.as_ref() == uid
                && other.boots.iter().any(|it| it == api::boot_id(node))
        })
    };
    match (world.layout.has_hardware_addresses, has_twin(world, fenced)) {
        (true, false) => true,
        (true, true) => shares_node_address,
        (false, false) => shares_node_address && (shares_ceph_address || has_its_node()),
        (false, true) => shares_node_address && shares_ceph_address,
    }
}

/// Whether it is the machine that the failover has fenced, or cannot be told from that.
pub fn counts_as_fenced(world: &World, failover: &Failover, number: usize) -> bool {
    world.machine_fenced_by(failover) == Some(number)
        || passes_for_fenced(world, failover, &world.machines[number])
}

/// Whether the machine, after a reboot, could as well be a clone of itself. Any other has to rejoin
/// unaided.
pub fn is_in_doubt(world: &World, number: usize) -> bool {
    let machine = &world.machines[number];
    !world.layout.has_hardware_addresses
        && machine.addresses.iter().any(|(had, _)| *had != machine.address)
        && (has_twin(world, machine) || world.kubernetes.deleted[machine.node].is_some())
}

/// Whether a boot that the failover does not know is of such a machine. It then counts as another.
pub fn is_boot_in_doubt(world: &World, failover: &Failover, boot: &str) -> bool {
    let mut known = failover.status.iter().flat_map(|it| &it.machine).flat_map(|it| &it.boot_ids);
    known.all(|it| it != boot)
        && world.machine_in_boot(boot).is_some_and(|number| is_in_doubt(world, number))
}
