//! What the design does not promise, and how often each may apply.

/// `make simulate` counts the seeds in which each applies, and fails if that exceeds its cap.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray,
)]
pub enum Exclusion {
    /// An old client writes, because a person or Kubernetes moved its pod while it was not fenced.
    MovedBySomeoneElse,
    /// The same during a graceful deletion by Picket: a ReplicaSet does not wait for the old pod.
    GracefulRestart,
    /// Someone flipped or created an `Unfenced` object, and the fencer could not have seen it
    /// before its write.
    UnfencedByHand,
    /// With a key: someone cleared the blocklist, and the fencer could not have put the fence back
    /// yet.
    BlocklistCleared,
    /// A person overrode the fence of a machine that still had an old client.
    Overridden,
    /// A clone shows all that a reboot of the fenced machine would: its system UUID and its
    /// hardware addresses or, with none, its addresses.
    UnseenClone,
    /// A request reached Ceph after csi-addons had stopped waiting for it.
    LingeringRequest,
    /// A client is at an address of which the API had no sign.
    UnreportedAddress,
    /// The API showed the new boot or address less than 2.1 s before the plan (9 s, if it was
    /// slow).
    AddressTooNew,
    /// A pod mounted on a fenced node, at a new address or during a flip. The node needs a reboot
    /// to rejoin.
    MountedPastTheFence,
    /// Another machine uses a fenced address, and its report of that was not in the fencer's
    /// cache.
    AddressTakenUnseen,
    /// No object is left to name a fence or a taint, so it is lifted by hand.
    EveryRecordDeleted,
    /// An unfence was failing when an override ended its failover, or when the backend of its
    /// drill was removed. So the entry is lifted by hand.
    FenceAbandoned,
    /// Someone else's `NetworkFence` holds a workload up, or leaves an entry that is lifted by
    /// hand.
    ForeignFence,
    /// A machine with no hardware addresses comes back at a new address, and has a twin or a new
    /// Node. It needs the override.
    MachineInDoubt,
    /// Every node is lost or tainted, so csi-addons has to be given a place by hand.
    NoNodeForCsiAddons,
    /// A held-up watch made renewals from before a loss look like a majority.
    LateLeases,
    /// A workload is down, and P4 keeps its pod where it is.
    NotMovable,
    /// A workload with no Ceph volume and no `picket.dev/move` is down.
    NoCephVolume,
    /// Another driver's attachment holds a moved pod's replacement up.
    AttachmentHeld,
    /// Picket may neither delete nor mark a pod. Its workload is down, or its client has to be
    /// ended by hand.
    DeletionRefused,
    /// A workload is down, because its pod tolerates the taint and was put back on the fenced
    /// node.
    ComesBack,
    /// A workload is down on a node that has opted out, or under `Observe`.
    NotEnforced,
    /// A workload is down on a node with no current report, or with no address of its own.
    NotFenceable,
    /// A workload is down, because one of its Ceph clusters cannot be fenced, or its node cannot
    /// be unfenced on another.
    ClusterNotFenced,
    /// A workload is down, with more nodes lost than `maxFenced`.
    OverBudget,
    /// A workload is down, with more than half of the nodes lost.
    Minority,
    /// A workload is down, with no live node that can reach Ceph.
    NowhereToRun,
    /// A node's address was, or still is, fenced for another machine.
    AddressInherited,
    /// A workload is down with a broken mount, and one of the rules of healing holds its pods.
    NotHealed,
}

impl Exclusion {
    /// In how many of a million seeds it may apply. Each leaves a margin over what was measured.
    fn cap(self) -> u64 {
        match self {
            Self::MovedBySomeoneElse => 24_000,
            Self::GracefulRestart => 1_400,
            Self::UnfencedByHand => 7_100,
            Self::BlocklistCleared => 0,
            Self::Overridden => 6_700,
            Self::UnseenClone => 3_700,
            Self::LingeringRequest => 3_000,
            Self::UnreportedAddress => 300,
            Self::AddressTooNew => 1_100,
            Self::MountedPastTheFence => 1_300,
            Self::AddressTakenUnseen => 760,
            Self::EveryRecordDeleted => 1_900,
            Self::FenceAbandoned => 300,
            Self::ForeignFence => 31_000,
            Self::MachineInDoubt => 2_200,
            Self::NoNodeForCsiAddons => 2_200,
            Self::LateLeases => 300,
            Self::NotMovable => 140_000,
            Self::NoCephVolume => 38_000,
            Self::AttachmentHeld => 5_500,
            Self::DeletionRefused => 6_400,
            Self::ComesBack => 2_600,
            Self::NotEnforced => 8_300,
            Self::NotFenceable => 27_000,
            Self::ClusterNotFenced => 3_200,
            Self::OverBudget => 9_900,
            Self::Minority => 29_000,
            Self::NowhereToRun => 39_000,
            Self::AddressInherited => 3_100,
            Self::NotHealed => 0,
        }
    }

    /// The same for seeds with a key, where that differs.
    fn cap_with_key(self) -> u64 {
        match self {
            Self::BlocklistCleared => 30_000,
            Self::ForeignFence => 160_000,
            _ => self.cap(),
        }
    }

    /// The same for seeds with every option, which all have pods with other volumes.
    fn cap_with_every_option(self) -> u64 {
        match self {
            Self::NoCephVolume => 155_000,
            Self::AttachmentHeld => 23_000,
            Self::NotHealed => 65_000,
            _ => self.cap_with_key(),
        }
    }

    /// The most of these seeds that chance explains, which is five standard deviations more.
    pub fn most_among(self, seeds: u64, with_key: u64, with_options: u64) -> u64 {
        let expected = (self.cap() * (seeds - with_key - with_options)
            + self.cap_with_key() * with_key
            + self.cap_with_every_option() * with_options) as f64
            / 1e6;
        (expected + 5.0 * expected.sqrt()) as u64 + 2
    }
}
