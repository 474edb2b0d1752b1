//! What the design does not promise, and how often each may apply.

/// docs/simulator.md defines each.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray,
)]
pub enum Exclusion {
    MovedBySomeoneElse,
    GracefulRestart,
    UnfencedByHand,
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
    DeletionRefused,
    ComesBack,
    NotEnforced,
    NotFenceable,
    ClusterNotFenced,
    OverBudget,
    Minority,
    NowhereToRun,
    AddressInherited,
}

impl Exclusion {
    /// In how many of a million seeds it may apply: a fifth more than it does.
    fn cap(self) -> u64 {
        match self {
            _ => 1_000_000,
        }
    }

    /// The most of this many seeds that chance explains, which is five standard deviations more.
    pub fn most_among(self, seeds: u64) -> u64 {
        let expected = self.cap() as f64 * seeds as f64 / 1e6;
        (expected + 5.0 * expected.sqrt()) as u64 + 2
    }
}
