//! What the design does not promise, and how often each may apply.

/// docs/simulator.md defines each.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray,
)]
pub enum Exclusion {
    MovedBySomeoneElse,
    GracefulRestart,
    UnfencedByHand,
    BlocklistCleared,
    Overridden,
    UnseenClone,
    LingeringRequest,
    UnreportedAddress,
    AddressTooNew,
    MountedPastTheFence,
    AddressTakenUnseen,
    EveryRecordDeleted,
    FenceAbandoned,
    ForeignFence,
    MachineInDoubt,
    NoNodeForCsiAddons,
    LateLeases,
    NotMovable,
    NoCephVolume,
    AttachmentHeld,
    DeletionRefused,
    ComesBack,
    NotEnforced,
    NotFenceable,
    ClusterNotFenced,
    OverBudget,
    Minority,
    NowhereToRun,
    AddressInherited,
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
            Self::NotHealed => 100_000,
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
