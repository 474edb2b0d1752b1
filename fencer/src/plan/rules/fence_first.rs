//! P1: no pod is removed by force, and no volume released, until Ceph has blocklisted every address
//! that its node may write from.
//!
//! [`fenced`] alone makes the permit, and only from what is stored: a fence that this pass has just
//! thought of permits nothing. The permit names the versions that it rests on, and the executor
//! reads those again just before it writes.

use std::collections::BTreeSet;
use std::net::IpAddr;

use picket_api::Failover;
use picket_api::failover::{Fence, Machine};

use super::right_addresses::{self, Target, Unfenceable};
use crate::network_fence::{NetworkFence, Progress};
use crate::plan::facts::{Coverage, Facts, Identity, Seen, Standing};
use crate::plan::timing::PODS_TO_ACT;
use crate::snapshot::Node;

/// This machine, in this boot, is cut off at these addresses.
#[derive(Clone, Debug, PartialEq)]
pub struct Fenced {
    failover: Seen,
    objects: Vec<Seen>,
    machine: Machine,
    /// `None` if nothing is left of its Node.
    boot: Option<String>,
    addresses: BTreeSet<IpAddr>,
    coverage: Coverage,
}

impl Fenced {
    pub fn failover(&self) -> &Seen {
        &self.failover
    }

    pub fn objects(&self) -> &[Seen] {
        &self.objects
    }

    pub(in crate::plan) fn coverage(&self) -> &Coverage {
        &self.coverage
    }
}

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum Unconfirmed {
    #[error(
        "csi-addons has not answered NetworkFence {0}; if that lasts, check its controller, and the csi-addons sidecar of the driver"
    )]
    FenceUnanswered(String),
    #[error("csi-addons could not carry out NetworkFence {0}, and keeps trying: {1}")]
    FenceFailed(String, String),
    #[error(
        "NetworkFence {0} is Unfenced and names the same address, so it could lift this fence; it has to be deleted"
    )]
    UnfenceLeftover(String),
    #[error("NetworkFence {0} was changed or deleted, and is being put back")]
    FenceDisturbed(String),
}

pub enum NotFenced<'a> {
    /// A fence is not confirmed, or a read is on its way.
    NotYet,
    Unfenceable(Unfenceable),
    /// The node has these addresses too, or a new boot. They have to be stored, and then fenced.
    Changed {
        targets: Vec<Target<'a>>,
        boot: Option<String>,
    },
}

/// The guard `confirmation`.
fn is_carried_out(object: &NetworkFence) -> bool {
    object.progress() == Progress::Done
}

/// The guard `leftover-unfence`: an object that can lift the fence at any moment.
pub fn leftover<'a>(facts: &Facts<'a>, fence: &Fence) -> Option<(&'a str, &'a NetworkFence)> {
    facts.unfences_of(&fence.cidrs).next()
}

/// The fence's object, if it is as Picket created it and csi-addons has carried it out.
pub fn confirmed(facts: &Facts, fence: &Fence) -> Result<Seen, Unconfirmed> {
    let name = fence.name.clone();
    match (facts.standing(fence), leftover(facts, fence)) {
        (Standing::Disturbed(_), _) => Err(Unconfirmed::FenceDisturbed(name)),
        (_, Some((leftover, _))) => Err(Unconfirmed::UnfenceLeftover(leftover.to_owned())),
        (Standing::Intact(object), None) if is_carried_out(object) => Ok(Seen::of(object)),
        (Standing::Intact(object), None) if let Progress::Failed(error) = object.progress() => {
            Err(Unconfirmed::FenceFailed(name, error.to_owned()))
        }
        (Standing::Intact(_) | Standing::Missing, None) => Err(Unconfirmed::FenceUnanswered(name)),
    }
}

pub fn fenced<'a>(facts: &Facts, failover: &'a Failover) -> Result<Fenced, NotFenced<'a>> {
    let (name, fences) = (failover.spec.node_name.as_str(), failover.fences());
    let machine = failover.status.as_ref().and_then(|status| status.machine.as_ref());
    let machine = machine.filter(|_| failover.phase().needs_fence()).ok_or(NotFenced::NotYet)?;
    let objects = fences.iter().map(|fence| confirmed(facts, fence).ok());
    let objects = objects.collect::<Option<Vec<_>>>().ok_or(NotFenced::NotYet)?;

    // A cached Node may hide a reboot, or another machine, that is running the listed pods.
    let listed = facts.pods(name, PODS_TO_ACT).and(facts.snapshot.pods.get(name));
    let since = listed.map_or(facts.now.moment, |list| list.asked);
    if !facts.has_read_node(name, since) || listed.is_none() {
        return Err(NotFenced::NotYet);
    }
    let node = facts.node(name);
    if let Some(node) = node {
        let targets =
            new_addresses(facts, failover, machine, node).map_err(NotFenced::Unfenceable)?;
        let boot = Some(node.boot_id.clone()).filter(|boot| !machine.boot_ids.contains(boot));
        if !targets.is_empty() || boot.is_some() {
            return Err(NotFenced::Changed { targets, boot });
        }
    }
    Ok(Fenced {
        failover: Seen::of(failover),
        objects,
        machine: machine.clone(),
        boot: node.map(|node| node.boot_id.clone()),
        addresses: fences.iter().flat_map(|fence| &fence.cidrs).map(|cidr| cidr.addr()).collect(),
        coverage: Coverage::of_fences(fences),
    })
}

/// The guard `new-addresses`. A node that has rebooted or changed its address may be writing past
/// the fence.
fn new_addresses<'a>(
    facts: &Facts,
    failover: &'a Failover,
    machine: &Machine,
    node: &Node,
) -> Result<Vec<Target<'a>>, Unfenceable> {
    let is_known_boot = machine.boot_ids.contains(&node.boot_id);
    let report = match facts.current_report(node) {
        Ok(report) => report,
        // What this boot reported is fenced, and a lost report takes nothing away from that.
        Err(_)
            if is_known_boot
                && failover.status.as_ref().is_some_and(|status| status.ceded.is_empty())
                && facts.report(&node.name).is_none_or(|it| it.boot_id == node.boot_id) =>
        {
            return Ok(Vec::new());
        }
        Err(out_of_date) => return Err(out_of_date.into()),
    };
    let (mut backends, mut targets) = (BTreeSet::new(), Vec::new());
    for Fence { backend, via, covers, .. } in failover.fences() {
        let mut new = report.addresses(backend).to_vec();
        if new.is_empty() && !is_known_boot {
            return Err(Unfenceable::NoAddress(backend.clone()));
        }
        let fences = failover.fences().iter().filter(|fence| fence.backend == *backend);
        new.retain(|address| fences.clone().all(|fence| !fence.cidrs.contains(&(*address).into())));
        let cidrs = right_addresses::cidrs(facts, node, backend, &new)?;
        if !cidrs.is_empty() && backends.insert(backend) {
            targets.push(Target { backend, via, covers, cidrs });
        }
    }
    if facts.identify(failover, node) != Identity::Same {
        return Err(Unfenceable::ReportOutOfDate("too short to tell which machine it is"));
    }
    Ok(targets)
}
