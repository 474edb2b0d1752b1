//! P1: a pod is removed by force, and a volume released, only once every Ceph cluster that it could
//! write to has blocklisted every address that its node may write from.
//!
//! [`fenced`] alone makes the permit, and only from what is stored: a fence that this pass has just
//! thought of permits nothing. The permit names the versions that it rests on, and the executor
//! reads those again just before it writes.
//!
//! A fence at the monitors is confirmed by reading the blocklist back, and by nothing else. Any
//! other is confirmed by the status of its `NetworkFence`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{Fence, FenceState, Finding, Machine, MonitorFence, Phase};

use super::right_addresses::{self, Target, Unfenceable};
use crate::monitors::{Blocklist, Key, MonitorError, keys_of};
use crate::network_fence::{NetworkFence, Progress, Wanted};
use crate::plan::facts::{Coverage, Facts, Identity, Seen, Standing, Topic, share_blocklist};
use crate::plan::reason::Reason;
use crate::plan::timing::{
    BLOCKLIST_TO_ACT, COMMAND_LINGERS, PODS_TO_ACT, READ_BLOCKLIST_OFTEN, WRITE_LINGERS,
};
use crate::snapshot::{Node, ReadBack};

/// This machine, in this boot, is cut off at these addresses.
#[derive(Clone, Debug, PartialEq)]
pub struct Fenced {
    failover: Seen,
    objects: Vec<Seen>,
    machine: Machine,
    /// `None` if nothing is left of its Node.
    boot: Option<String>,
    addresses: BTreeSet<IpAddr>,
    /// The volumes of the clusters that it is cut off from.
    coverage: Coverage,
    /// Why another cluster is not among them, where its fence alone does not say.
    withheld: Option<Unfenceable>,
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

    pub(in crate::plan) fn withheld(&self) -> Option<&Unfenceable> {
        self.withheld.as_ref()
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
        "NetworkFence {0} is Unfenced and names the same address, so it can lift this fence at any time. The fence is being sent again and again, and nothing moves until you delete that object"
    )]
    UnfenceLeftover(String),
    #[error("NetworkFence {0} was changed or deleted, and is being put back")]
    FenceDisturbed(String),
    #[error("Failover {0} was lifting its fence of the same address, and is handing it over")]
    OtherFailover(String),
    #[error("waiting to read the fence back from Ceph's monitors")]
    NotReadBack,
    #[error("{0}")]
    Monitors(MonitorError),
}

impl Unconfirmed {
    pub fn why(&self) -> Finding {
        if let Self::Monitors(error) = self { error.finding() } else { self.finding() }
    }

    /// Whether monitors with no quorum would explain it.
    pub fn may_be_for_want_of_quorum(&self) -> bool {
        match self {
            Self::FenceUnanswered(_) | Self::FenceFailed(..) | Self::NotReadBack => true,
            Self::Monitors(error) => {
                matches!(error, MonitorError::NoQuorum | MonitorError::NoMonitorReachable(_))
            }
            Self::UnfenceLeftover(_) | Self::FenceDisturbed(_) | Self::OtherFailover(_) => false,
        }
    }

    /// Whether it is more than the usual wait for Ceph.
    pub fn is_trouble(&self) -> bool {
        !matches!(self, Self::FenceUnanswered(_) | Self::OtherFailover(_) | Self::NotReadBack)
    }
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

/// The guard `read-back`. That a command has succeeded says only that the entry was once there.
fn is_in(list: &Blocklist, fence: &Fence) -> bool {
    keys_of(fence).all(|key| list.get(key).is_some())
}

/// The guard `second-key`: whether the range alone could go at any time. One that someone else has
/// added may expire, or be lifted by them. And wherever there is csi-addons, any `Unfenced` object
/// for the address lifts the range. Neither touches an entry for the plain address.
pub fn needs_second_key(
    facts: &Facts,
    failover: &Failover,
    fence: &Fence,
    list: &Blocklist,
) -> bool {
    let mut ranges = fence.cidrs.iter().filter_map(|cidr| list.get(Key::Range(*cidr)));
    !facts.snapshot.fences.is_unserved() || ranges.any(|it| !facts.has_made(failover, fence, it))
}

/// The latest blocklist, if it has the fence's entries and no command of an earlier failover is on
/// its way to remove them. The executor asks only monitors that have the fsid on record.
pub fn read_back<'a>(
    facts: &Facts<'a>,
    failover: &Failover,
    fence: &Fence,
    at: &MonitorFence,
) -> Result<&'a ReadBack, Unconfirmed> {
    // Where others hold both keys no command is sent, and the latest list may be older than the fence.
    let planned = at.epoch.is_none().then(|| facts.since(&fence.name, Topic::AboutToFence));
    let read = facts.blocklist(&at.via, READ_BLOCKLIST_OFTEN).ok_or(Unconfirmed::NotReadBack)?;
    let read = read.map_err(|error| Unconfirmed::Monitors(error.clone()))?;
    if at.earlier.is_none()
        || !is_in(&read.list, fence)
        || (!at.second_key && needs_second_key(facts, failover, fence, &read.list))
        || planned.is_some_and(|since| facts.blocklist_since(&at.via, since).is_none())
    {
        return Err(Unconfirmed::NotReadBack);
    }
    let could_lift_it = |other: &Fence| {
        other.state != FenceState::Lifted
            && other.monitors.as_ref().is_some_and(|its| its.via.fsid == at.via.fsid)
            && other.cidrs.iter().any(|cidr| fence.cidrs.contains(cidr))
    };
    let mut earlier = facts.failovers_of(&failover.spec.node_name);
    match earlier.find(|it| it.phase() == Phase::Unfencing && it.fences().iter().any(could_lift_it))
    {
        Some(earlier) => Err(Unconfirmed::OtherFailover(earlier.name_any())),
        None => Ok(read),
    }
}

/// The guard `just-read`: someone may have cleared the blocklist since an older one was read.
fn is_just_read(facts: &Facts, read: &ReadBack) -> bool {
    facts.now.moment <= read.received + BLOCKLIST_TO_ACT
}

/// The guard `leftover-unfence`: what could lift the fence at any moment, and in which version.
/// csi-addons carries out an `Unfenced` object again whenever it restarts, and Ceph's blocklist
/// counts no references.
pub fn threat(facts: &Facts, failover: &Failover, fence: &Fence) -> Option<(Unconfirmed, Seen)> {
    let mut leftovers = facts.objects_naming(&fence.cidrs, Wanted::Unfenced);
    if let Some((name, object)) = leftovers.find(|(name, _)| *name != fence.name) {
        return Some((Unconfirmed::UnfenceLeftover(name.to_owned()), Seen::of(object)));
    }
    let could_lift_it = |other: &Fence| {
        (other.state != FenceState::Lifted || other.unanswered)
            && other.cidrs.iter().any(|cidr| fence.cidrs.contains(cidr))
            && share_blocklist(fence, other)
            // No command removes an entry that a fence needs, but one may be on its way.
            && (other.monitors.is_none()
                || !facts.has_lasted(&other.name, Topic::Retired, COMMAND_LINGERS))
    };
    // Until such an object is deleted, a write that was to flip it can still be stored.
    let could_be_flipped = |name: &String| {
        let mut standing = facts.objects_naming(&fence.cidrs, Wanted::Fenced);
        standing.any(|(its, object)| its == name && !object.is_being_deleted())
            && !facts.has_lasted(name, Topic::Retired, WRITE_LINGERS)
    };
    let earlier = facts.failovers_of(&failover.spec.node_name).find(|it| {
        let mut retired = it.status.iter().flat_map(|status| &status.retired);
        it.phase() == Phase::Unfencing
            && (it.fences().iter().any(could_lift_it) || retired.any(could_be_flipped))
    })?;
    Some((Unconfirmed::OtherFailover(earlier.name_any()), Seen::of(earlier)))
}

/// The fence's object, if it is as Picket created it, csi-addons has carried it out, and nothing
/// can have undone that.
pub fn confirmed(facts: &Facts, failover: &Failover, fence: &Fence) -> Result<Seen, Unconfirmed> {
    let name = fence.name.clone();
    let is_doubted = failover.status.as_ref().is_some_and(|status| status.doubted.contains(&name));
    match (facts.standing(fence), threat(facts, failover, fence)) {
        (Standing::Disturbed(_), _) => Err(Unconfirmed::FenceDisturbed(name)),
        (_, Some((threat, _))) => Err(threat),
        (Standing::Intact(it), None) if is_carried_out(it) && !is_doubted => Ok(Seen::of(it)),
        (Standing::Intact(it), None) if let Progress::Failed(error) = it.progress() => {
            Err(Unconfirmed::FenceFailed(name, error.to_owned()))
        }
        (Standing::Intact(_) | Standing::Missing, None) => Err(Unconfirmed::FenceUnanswered(name)),
    }
}

/// The guard `every-cluster`: a volume is cut off only if every fence that covers it stands.
pub fn cut_off_by(failover: &Failover, stands: impl Fn(&Fence) -> bool) -> Coverage {
    let (standing, open): (Vec<_>, Vec<_>) = failover.fences().iter().partition(|it| stands(it));
    Coverage::of_fences(standing).without(&Coverage::of_fences(open))
}

pub fn fenced<'a>(facts: &Facts, failover: &'a Failover) -> Result<Fenced, NotFenced<'a>> {
    let (name, fences) = (failover.spec.node_name.as_str(), failover.fences());
    let machine = failover.status.as_ref().and_then(|status| status.machine.as_ref());
    let machine = machine.filter(|_| failover.phase().needs_fence()).ok_or(NotFenced::NotYet)?;

    // The caches may hide a reboot, a new address, or another machine that runs the listed pods.
    let listed = facts.pods(name, PODS_TO_ACT).and(facts.snapshot.pods.get(name));
    let since = listed.map_or(facts.now.moment, |list| list.asked);
    if !facts.has_read_node(name, since) || listed.is_none() {
        return Err(NotFenced::NotYet);
    }

    let node = facts.node(name);
    let (mut objects, mut targets, mut withheld) = (Vec::new(), Vec::<Target>::new(), None);
    let mut standing = Vec::new();
    for fence @ Fence { backend, via, covers, .. } in fences {
        let monitors = fence.monitors.as_ref().map(|at| &at.via);
        match node.map_or(Ok(Vec::new()), |it| new_addresses(facts, failover, machine, it, fence)) {
            Ok(cidrs) if cidrs.is_empty() => {
                let stands = match &fence.monitors {
                    Some(at) => read_back(facts, failover, fence, at)
                        .is_ok_and(|it| is_just_read(facts, it)),
                    None => confirmed(facts, failover, fence).map(|it| objects.push(it)).is_ok(),
                };
                standing.extend(stands.then_some(&fence.name));
            }
            Ok(_) if targets.iter().any(|target| target.backend == backend) => {}
            Ok(cidrs) => targets.push(Target { backend, via, monitors, covers, cidrs }),
            Err(why) => withheld = withheld.or(Some(why)),
        }
    }
    let boot = node.map(|node| node.boot_id.clone());
    let new_boot = boot.clone().filter(|boot| !machine.boot_ids.contains(boot));
    // Once a boot is stored, it counts as the fenced machine's, with all its addresses known.
    if new_boot.is_some() {
        let is_same = node.is_some_and(|node| facts.identify(failover, node) == Identity::Same);
        let unproven = Unfenceable::ReportOutOfDate("too short to tell which machine it is");
        if let Some(why) = withheld.clone().or((!is_same).then_some(unproven)) {
            return Err(NotFenced::Unfenceable(why));
        }
    }
    if !targets.is_empty() || new_boot.is_some() {
        return Err(NotFenced::Changed { targets, boot: new_boot });
    }
    if standing.is_empty() {
        return Err(withheld.map_or(NotFenced::NotYet, NotFenced::Unfenceable));
    }
    let stands = |fence: &Fence| standing.contains(&&fence.name);
    let cidrs = fences.iter().filter(|it| stands(it)).flat_map(|fence| &fence.cidrs);
    Ok(Fenced {
        failover: Seen::of(failover),
        machine: machine.clone(),
        boot,
        addresses: cidrs.map(IpNet::addr).collect(),
        coverage: cut_off_by(failover, stands),
        objects,
        withheld,
    })
}

/// The guard `new-addresses`. A node that has rebooted or changed its address may be writing past
/// the fence.
fn new_addresses(
    facts: &Facts,
    failover: &Failover,
    machine: &Machine,
    node: &Node,
    fence: &Fence,
) -> Result<Vec<IpNet>, Unfenceable> {
    let is_known_boot = machine.boot_ids.contains(&node.boot_id);
    let unfenced_in = |report| {
        let reported = facts.reports_on(report, fence).into_iter().flat_map(|it| &it.addresses);
        let fences = failover.fences().iter().filter(|it| it.backend == fence.backend);
        let is_new = |it: &IpAddr| fences.clone().all(|fence| !fence.cidrs.contains(&(*it).into()));
        Vec::from_iter(BTreeSet::from_iter(reported.copied().filter(is_new)))
    };
    let report = match facts.current_report(node) {
        Ok(report) => report,
        // What this boot reported is fenced, and a lost report takes nothing away from that.
        Err(_)
            if is_known_boot
                && failover.status.as_ref().is_some_and(|status| status.ceded.is_empty())
                && (facts.report(&node.name))
                    .is_none_or(|it| it.boot_id == node.boot_id && unfenced_in(it).is_empty()) =>
        {
            return Ok(Vec::new());
        }
        Err(out_of_date) => return Err(out_of_date.into()),
    };
    if !is_known_boot && facts.reports_on(report, fence).iter().all(|it| it.addresses.is_empty()) {
        return Err(Unfenceable::NoAddress(fence.backend.clone()));
    }
    let backend = facts.backend_for(fence).map_or(&fence.backend, |backend| &backend.name);
    right_addresses::cidrs(facts, node, backend, &unfenced_in(report))
}
