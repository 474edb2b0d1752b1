//! The life of a `Failover`, with one module for each phase.

mod admission;
mod adoption;
mod ceding;
mod cleanup;
mod evacuating;
mod fencing;
mod opening;
mod pending;
mod quarantined;
mod requests;
mod step;
mod unfencing;

use std::time::Duration;

use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{Phase, Trigger};

use super::cluster::Cluster;
use super::pass::Pass;
use super::{Action, Seen};
use crate::network_fence::MANAGED_BY;
pub use opening::foresee;
use step::Step;

/// The age of a pod list that is good enough to wait on. A node may be away for months.
pub const PODS_TO_WAIT: Duration = Duration::from_secs(10);
/// The age of a pod list that is good enough to act on.
const PODS_TO_ACT: Duration = Duration::from_secs(2);
/// Finished failovers are the audit record, so many are kept.
const KEEP_FINISHED: usize = 200;

pub fn advance_all(cluster: &Cluster, pass: &mut Pass) {
    for failover in
        cluster.snapshot.failovers.values().filter(|failover| !failover.phase().is_finished())
    {
        let mut step = Step::new(cluster, pass, failover);
        if !adoption::take_over(&mut step) {
            match failover.phase() {
                Phase::Pending => pending::advance(&mut step),
                Phase::Fencing => fencing::advance(&mut step),
                Phase::Evacuating => evacuating::advance(&mut step),
                Phase::Quarantined => quarantined::advance(&mut step),
                Phase::Unfencing => unfencing::advance(&mut step),
                Phase::Completed | Phase::Aborted | Phase::Observed => {}
            }
        }
        step.finish();
    }
}

/// Opens a failover for each node that is found lost, and for each fence that has none.
pub fn open_new(cluster: &Cluster, pass: &mut Pass) {
    adoption::open(cluster, pass);
    opening::open_for_lost_nodes(cluster, pass);
}

/// Deletes the oldest finished failovers among those that the fencer created.
pub fn prune(cluster: &Cluster, pass: &mut Pass) {
    let ours = |failover: &&Failover| {
        failover.spec.trigger != Trigger::Manual
            && failover.labels().get(MANAGED_BY.0).is_some_and(|by| by == MANAGED_BY.1)
    };
    let mut finished: Vec<_> = cluster
        .snapshot
        .failovers
        .values()
        .filter(|failover| failover.phase().is_finished())
        .filter(ours)
        .collect();
    finished.sort_by_key(|failover| std::cmp::Reverse(failover.creation_timestamp()));
    for failover in finished.into_iter().skip(KEEP_FINISHED) {
        pass.act(Action::DeleteFailover(Seen::of(failover)));
    }
}
