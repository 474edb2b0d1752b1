//! A failover that is called off touches nothing that was never fenced, and no node that is lost.

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::Phase;
use picket_fencer::network_fence::NetworkFence;

use super::data::PROOF_AGE;
use super::{Checker, Promise, Violation, require};
use crate::world::{Basis, World};

fn is_called_off(failover: &Failover) -> bool {
    failover.status.as_ref().is_some_and(|status| status.called_off)
        || failover.phase().is_finished()
}

impl Checker {
    pub(super) fn note_calling_off(
        &mut self,
        world: &World,
        before: &Failover,
        after: &Failover,
    ) -> Result<(), Violation> {
        let Some(status) = before.status.as_ref().filter(|it| it.object_uid == before.uid()) else {
            return Ok(());
        };
        if is_called_off(before) || !is_called_off(after) {
            return Ok(());
        }
        for name in &status.unsent {
            let mut objects = world.api.fences.history.iter();
            let has_stood = objects.any(|it| it.object.metadata.name.as_ref() == Some(name));
            require!(world, !has_stood, Promise::P7, "{name} is dropped as unsent, but was sent");
            self.dropped.insert(name.clone());
        }
        // With none left after `Pending`, it has handed them to another failover or another machine.
        let has_handed_over = status.fences.is_empty() && status.phase != Phase::Pending;
        if !has_handed_over && status.fences.iter().all(|it| status.unsent.contains(&it.name)) {
            self.untouched.insert(after.uid());
        }
        Ok(())
    }

    pub(super) fn must_not_be_dropped(
        &self,
        world: &World,
        fence: &NetworkFence,
    ) -> Result<(), Violation> {
        let name = fence.name_any();
        let is_dropped = self.dropped.contains(&name);
        require!(world, !is_dropped, Promise::P6, "{name} is first sent after it was called off");
        Ok(())
    }

    pub(super) fn pod_stopped(
        &self,
        world: &World,
        pod: usize,
        failover: &str,
        basis: Basis,
    ) -> Result<(), Violation> {
        let stored = world.api.failovers.get(failover);
        let is_untouched = stored.is_some_and(|it| self.untouched.contains(&it.uid()));
        require!(world, !is_untouched, Promise::P6, "p{pod} is restarted, but was never fenced");
        for (machine, client) in world.clients().filter(|(_, client)| client.pod == pod) {
            let cut = machine.cut_from_api;
            let is_long_lost = cut.at(world.now) && cut.from + PROOF_AGE < basis.planned;
            let is_ceph = world.layout.volumes[client.volume].cluster.is_some();
            require!(
                world,
                !(is_long_lost && is_ceph && client.old.is_none()) || world.is_blocklisted(client),
                Promise::P1,
                "p{pod} is deleted on n{}, which has long been lost and is not fenced",
                machine.node
            );
        }
        Ok(())
    }
}
