//! What NodeHealthCheck asks for, and which failover has carried that out.

use kube::ResourceExt;
use picket_api::failover::Phase;
use picket_api::{Failover, FailoverRemediation};

use super::{Facts, is_restored};

impl<'a> Facts<'a> {
    /// Whoever owns a namespace may be able to create anything in it, and must not fence a node so.
    pub fn is_at_home(&self, remediation: &FailoverRemediation) -> bool {
        remediation.metadata.namespace.as_ref() == Some(&self.snapshot.namespace)
    }

    /// The guard `open-request`. A request is good for one failover, or a node whose condition
    /// outlasts its rejoin would be fenced again and again.
    pub fn open_remediation(&self, node: &str) -> Option<&'a FailoverRemediation> {
        self.snapshot.remediations.naming(node).find(|it| {
            self.is_at_home(it)
                && !it.is_withdrawn()
                && !it.is_answered()
                && self.carried_out_by(it).is_none()
        })
    }

    /// The failover that has the node in quarantine, or that has run its course since the request.
    pub fn carried_out_by(&self, remediation: &FailoverRemediation) -> Option<&'a Failover> {
        let node = remediation.node_name();
        let has_ended = |it: &&Failover| {
            it.spec.node_name == node
                && (it.phase() == Phase::Unfencing || it.phase().is_finished())
                && it.status.as_ref().is_some_and(|it| it.machine.is_some() && !it.called_off)
                && it.creation_timestamp() >= remediation.creation_timestamp()
                && !is_restored(it)
        };
        let quarantining = self.failover_of(node).filter(|it| it.phase() == Phase::Quarantined);
        quarantining.or_else(|| self.snapshot.failovers.values().find(has_ended))
    }
}
