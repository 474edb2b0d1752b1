//! The rules for `NetworkFence`s. Ceph's blocklist counts no references, and csi-addons replays
//! every object when it restarts, so two objects for one address can undo each other.

use ipnet::IpNet;
use kube::ResourceExt;
use picket_api::Failover;
use picket_api::failover::{Fence, FenceState, Phase};

use super::{Action, Seen};
use crate::network_fence::{NetworkFence, NetworkFenceSpec, Progress, Record, Wanted};
use crate::snapshot::Snapshot;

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
    #[error(
        "csi-addons has not answered the unfence of NetworkFence {0}; if that lasts, check its controller, and the csi-addons sidecar of the driver"
    )]
    UnfenceUnanswered(String),
    #[error(
        "csi-addons could not lift NetworkFence {0}, and keeps trying; the secret's Ceph user needs `allow command \"osd blocklist\"`: {1}"
    )]
    UnfenceFailed(String, String),
    #[error("{0} still needs the same address fenced")]
    AddressStillFenced(String),
    #[error(
        "NetworkFence {0} is lifted, and is being deleted; if that lasts, check the csi-addons controller"
    )]
    FenceNotDeleted(String),
}

impl Unconfirmed {
    /// Whether it is more than the usual wait for csi-addons.
    pub fn is_trouble(&self) -> bool {
        !matches!(
            self,
            Self::FenceUnanswered(_) | Self::UnfenceUnanswered(_) | Self::FenceNotDeleted(_)
        )
    }
}

/// Every fence of one failover, seen confirmed. No pod is removed and no volume released without
/// one (promise P1), and only this module can make one.
#[derive(Clone, Debug, PartialEq)]
pub struct ConfirmedFence {
    failover: Seen,
    objects: Vec<Seen>,
}

impl ConfirmedFence {
    pub fn failover(&self) -> &Seen {
        &self.failover
    }

    pub fn objects(&self) -> &[Seen] {
        &self.objects
    }
}

/// A failover that is committed to `Unfencing`, which it can only enter on `Grounds` (promise P3).
#[derive(Clone, Debug, PartialEq)]
pub struct LeaveToUnfence(Seen);

impl LeaveToUnfence {
    pub fn of(failover: &Failover) -> Option<Self> {
        (failover.phase() == Phase::Unfencing).then(|| Self(Seen::of(failover)))
    }

    /// For the addresses in `ceded` alone, which get there on their heirs' proof.
    pub fn for_heirs(failover: &Failover) -> Option<Self> {
        failover.status.as_ref().filter(|it| !it.ceded.is_empty()).map(|_| Self(Seen::of(failover)))
    }

    pub fn failover(&self) -> &Seen {
        &self.0
    }
}

pub fn unfences_of<'a>(
    snapshot: &'a Snapshot,
    cidrs: &[IpNet],
) -> impl Iterator<Item = (&'a str, &'a NetworkFence)> {
    snapshot.fences.iter().filter(|(_, object)| {
        object.spec.fence_state == Wanted::Unfenced && object.names_any(cidrs)
    })
}

fn object_for(failover: &Failover, fence: &Fence, wanted: Wanted) -> Box<NetworkFence> {
    let machine =
        failover.status.as_ref().and_then(|status| status.machine.clone()).unwrap_or_default();
    let record =
        Record { node_name: failover.spec.node_name.clone(), machine, fence: fence.clone() };
    Box::new(NetworkFence::from_record(&record, wanted))
}

/// Drives every committed fence of the failover towards standing.
pub fn raise(
    snapshot: &Snapshot,
    failover: &Failover,
    actions: &mut Vec<Action>,
) -> Result<ConfirmedFence, Unconfirmed> {
    let each: Vec<_> = failover
        .fences()
        .iter()
        .map(|fence| raise_one(snapshot, failover, fence, actions))
        .collect();
    let objects: Vec<_> = each.into_iter().collect::<Result<_, _>>()?;
    if objects.is_empty() {
        return Err(Unconfirmed::FenceDisturbed(format!("of {}", failover.name_any())));
    }
    Ok(ConfirmedFence { failover: Seen::of(failover), objects })
}

fn raise_one(
    snapshot: &Snapshot,
    failover: &Failover,
    fence: &Fence,
    actions: &mut Vec<Action>,
) -> Result<Seen, Unconfirmed> {
    let name = fence.name.clone();
    let object = snapshot.fences.get(&name);
    // Flipping it back would leave the old success in its status, so it is replaced.
    if let Some(object) = object.filter(|object| {
        object.is_being_deleted() || object.spec != NetworkFenceSpec::of(fence, Wanted::Fenced)
    }) {
        if !object.is_being_deleted() {
            actions.push(Action::DeleteFence {
                failover: Seen::of(failover),
                fence: Seen::of(object),
            });
        }
        return Err(Unconfirmed::FenceDisturbed(name));
    }
    if let Some((leftover, _)) = unfences_of(snapshot, &fence.cidrs).next() {
        // It may have lifted ours already, so ours is made anew once it has gone.
        actions.extend(object.map(|object| Action::DeleteFence {
            failover: Seen::of(failover),
            fence: Seen::of(object),
        }));
        return Err(Unconfirmed::UnfenceLeftover(leftover.to_owned()));
    }
    let Some(object) = object else {
        actions.push(Action::CreateFence {
            failover: Seen::of(failover),
            fence: object_for(failover, fence, Wanted::Fenced),
        });
        return Err(Unconfirmed::FenceUnanswered(name));
    };
    match object.progress() {
        Progress::Done => Ok(Seen::of(object)),
        Progress::Failed(message) => Err(Unconfirmed::FenceFailed(name, message.to_owned())),
        Progress::Unanswered => Err(Unconfirmed::FenceUnanswered(name)),
    }
}

/// Drives one fence towards lifted. `Ok` once csi-addons has confirmed that.
pub fn lift(
    snapshot: &Snapshot,
    failover: &Failover,
    leave: &LeaveToUnfence,
    fence: &Fence,
    actions: &mut Vec<Action>,
) -> Result<(), Unconfirmed> {
    let name = fence.name.clone();
    let object = snapshot.fences.get(&name);
    if let Some(object) = object {
        let intact = object.spec == NetworkFenceSpec::of(fence, object.spec.fence_state);
        match (intact, object.spec.fence_state, object.progress()) {
            (true, Wanted::Unfenced, Progress::Done) => return Ok(()),
            _ if object.is_being_deleted() => return Err(Unconfirmed::FenceDisturbed(name)),
            (false, ..) => {
                actions.push(Action::DeleteFence {
                    failover: Seen::of(failover),
                    fence: Seen::of(object),
                });
                return Err(Unconfirmed::FenceDisturbed(name));
            }
            (true, Wanted::Unfenced, Progress::Failed(message)) => {
                return Err(Unconfirmed::UnfenceFailed(name, message.to_owned()));
            }
            (true, Wanted::Unfenced, Progress::Unanswered) => {
                return Err(Unconfirmed::UnfenceUnanswered(name));
            }
            (true, Wanted::Fenced, _) => {}
        }
    }
    let needed_by = still_needed_by(snapshot, &fence.cidrs);
    actions.push(match (object, needed_by) {
        (None, Some(_)) if fence.state == FenceState::Repeating => return Ok(()),
        (None, None) if fence.state == FenceState::Repeating => Action::CreateUnfence {
            leave: leave.clone(),
            fence: object_for(failover, fence, Wanted::Unfenced),
        },
        // A creation has no precondition. If it lands late, it had better fence than unfence.
        (None, _) => Action::CreateFence {
            failover: Seen::of(failover),
            fence: object_for(failover, fence, Wanted::Fenced),
        },
        (Some(_), Some(other)) => return Err(Unconfirmed::AddressStillFenced(other)),
        (Some(object), None) => Action::Unfence { leave: leave.clone(), fence: Seen::of(object) },
    });
    Err(Unconfirmed::UnfenceUnanswered(name))
}

/// Another failover counts from the moment that it has recorded the address.
fn still_needed_by(snapshot: &Snapshot, cidrs: &[IpNet]) -> Option<String> {
    let overlaps = |fence: &Fence| fence.cidrs.iter().any(|cidr| cidrs.contains(cidr));
    let mut failovers = snapshot.failovers.iter();
    if let Some((name, _)) = failovers
        .find(|(_, other)| other.phase().needs_fence() && other.fences().iter().any(overlaps))
    {
        return Some(format!("Failover {name}"));
    }
    let being_lifted = |name: &str| {
        let statuses = snapshot.failovers.values().filter_map(|failover| failover.status.as_ref());
        let mut lifted = statuses.flat_map(|status| {
            let own = status.fences.iter().filter(|_| status.phase == Phase::Unfencing);
            own.chain(&status.ceded)
        });
        lifted.any(|fence| fence.name == name)
    };
    let mut objects = snapshot.fences.iter().filter(|(name, _)| !being_lifted(name));
    let (name, _) = objects
        .find(|(_, object)| object.spec.fence_state == Wanted::Fenced && object.names_any(cidrs))?;
    Some(format!("NetworkFence {name}"))
}
