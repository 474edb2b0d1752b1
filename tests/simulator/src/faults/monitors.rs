//! What goes wrong between a key and Ceph's blocklist.

use super::Fault;
use crate::world::World;
use crate::world::ceph::{Entry, FIVE_YEARS, Form, Origin};
use crate::world::time::{MINUTE, Ms};

impl Fault {
    pub(super) fn hit_monitors(self, world: &mut World, node: usize, until: Ms) -> bool {
        let (now, monitors) = (world.now, &mut world.monitors);
        match self {
            Self::BlocklistCleared => {
                let cluster = world.dice.below(world.layout.backends);
                return world.clear_blocklist(cluster);
            }
            Self::BlocklistedByHand => {
                let address = world.machines[world.machine_of(node)].address;
                let lasts = world.dice.one_of([60 * MINUTE, FIVE_YEARS]);
                let entry = Entry { origin: Origin::Foreign, since: now, lasts };
                let form = world.dice.one_of([Form::Range, Form::Range, Form::Plain]);
                world.blocklists[0].add((address, form), entry);
            }
            Self::MonitorsFrozen => monitors.frozen.extend(now, until),
            Self::CommandsLateOrTwice => monitors.erratic.extend(now, until),
            Self::SecretDeleted => monitors.secret_missing.extend(now, until),
            Self::AddForbidden => monitors.add_forbidden.extend(now, until),
            Self::KeyRemoved if !world.api.down.at(now) => world.set_keys(false),
            _ => return false,
        }
        true
    }
}
