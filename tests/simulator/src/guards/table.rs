//! The guards. Each is the function of the fencer whose comment says "The guard `NAME`".

use crate::EVERY_OPTION_FROM;
use crate::Promise::{self, Liveness, P1, P2, P3, P4, P5, P6, P7, P8};
use crate::Way::{self, Both, Monitors};

pub struct Guard {
    pub name: &'static str,
    /// The one that it is there for. Its removal may break another first.
    pub promise: Promise,
    /// One that has a violation without it.
    pub seed: u64,
    /// What the function returns without it.
    pub without: &'static str,
    /// The first of the seeds in which it matters.
    pub from: u64,
}

const fn guard(name: &'static str, promise: Promise, seed: u64, without: &'static str) -> Guard {
    Guard { name, promise, seed, without, from: 0 }
}

impl Guard {
    const fn with(self, way: Way) -> Self {
        Self { from: way.first_seed(), ..self }
    }

    const fn with_every_option(self) -> Self {
        Self { from: EVERY_OPTION_FROM, ..self }
    }
}

/// The comment above each says what happens without it.
pub const GUARDS: &[Guard] = &[
    // An unanswered fence counts as confirmed.
    guard("confirmation", P1, 1_000_000_000, "!matches!(object.progress(), Progress::Failed(_))"),
    // One cluster's fence lets every pod move.
    guard("every-cluster", P1, 145, "Coverage::of_fences(failover.fences())"),
    // A new address is not fenced before pods move.
    guard("new-addresses", P1, 511, "Ok(Vec::new())"),
    // The node's report is taken from the cache before a removal.
    guard("report-read", P1, 1_000_000_006, "read"),
    // The fences are not read again before a removal.
    guard("second-look", P1, 1_000_000_008, "(None, &[])"),
    // An `Unfenced` object for the same address is ignored.
    guard("leftover-unfence", P1, 133, "None"),
    // A fence that such an object may have lifted is not sent again.
    guard("fence-again", P1, 1_000_000_003, "()"),
    // A node is unfenced while the removal of one of its pods may still land.
    guard("late-removal", P1, 1_000_000_005, "false"),
    // A fence counts without being in the blocklist.
    guard("read-back", P1, 1_000_000_007, "true").with(Monitors),
    // Pods are removed on a blocklist that is up to 12 s old.
    guard("just-read", P1, 1_000_000_007, "true").with(Monitors),
    // A fence is only the range, which others may lift.
    guard("second-key", P1, 3_000_000_262, "false").with(Both),
    // An address that two nodes use is fenced.
    guard("shared-address", P2, 13, "Ok(addresses.iter().copied().map(IpNet::from).collect())"),
    // A report from another boot counts.
    guard("this-boot", P2, 905, "true"),
    // Old clients do not block the proof.
    guard("old-clients", P3, 22, "Leftovers::default()"),
    // The system UUID is not compared.
    guard("same-machine", P3, 1938, "true"),
    // The addresses of a machine with the same UUID are not compared.
    guard("clone", P3, 48, "true"),
    // Any network cards match.
    guard("hardware-addresses", P3, 799, "(!then.is_empty() && !now.is_empty()).then_some(true)"),
    // A rollback ignores pods that have gone.
    guard("nothing-moved", P3, 1_000_000_004, "true"),
    // An override counts whenever it was set.
    guard("own-override", P3, 21, "failover.spec.override_.is_some()"),
    // A status from a backup is carried on.
    guard("restored-status", P3, 86, "false"),
    // An entry that was there before is lifted.
    guard("earlier-entry", P3, 3_000_000_020, "true").with(Both),
    // An entry that another fence needs is lifted.
    guard("entry-needed", P3, 3_000_000_158, "false").with(Both),
    // A pod with another driver's volume moves.
    guard("other-driver", P4, 9, "None"),
    // The annotation moves a pod whose Ceph cluster is not fenced.
    guard("never-ceph", P4, 142, "pod.asks_to_move()"),
    // A pod with a writable volume is evicted.
    guard("stateless", P4, 211, "true"),
    // A rollback deletes the pods of a node that is lost again.
    guard("in-touch", P4, 1_000_000_011, "true"),
    // A pod with no controller, or one that has opted out, is evicted for its sick volume.
    guard("heal-whole", P4, 4_000_000_050, "Ok(())").with_every_option(),
    // Two nodes reboot at once.
    guard("one-reboot", P5, 4_000_001_413, "Vec::new()").with_every_option(),
    // `maxFenced` is ignored.
    guard("budget", P5, 170, "Ok(())"),
    // The minority fences.
    guard("quorum", P5, 393, "Ok(())"),
    // A failover fences without claiming its slot.
    guard("slot", P5, 1_000_000_000, "true"),
    // The node's own answer does not count.
    guard("sign-of-life", P6, 3, "false"),
    // A witness's word from before the roll call counts.
    guard("fresh-witness", P6, 1_000_000_001, "true"),
    // A request counts from any namespace, and again after its failover.
    guard("open-request", P6, 4_000_000_245, "self.snapshot.remediations.naming(node).next()")
        .with_every_option(),
    // A failover that is called off sends the fence that it had not sent.
    guard("unsent", P6, 110, "true"),
    // Any `Succeeded` confirms any operation.
    guard("exact-message", P7, 118, "true"),
    // An entry that lands after the unfence stays.
    guard("late-entry", P7, 2_000_000_033, "()").with(Monitors),
    // A fence with no `Failover` is ignored.
    guard("adoption", P8, 37, "()"),
    // The only record of a fence can be deleted.
    guard("finalizer", P8, 2_000_000_040, "true").with(Monitors),
    // Every Lease is taken to be renewed every 10 s.
    guard("lease-period", Liveness, 857, "Self::DEFAULT"),
    // A pod that may not be deleted holds the failover.
    guard("refused-pod", Liveness, 1_000_000_014, "None"),
];
