//! The guards. Each is the function of the fencer whose comment says "The guard `NAME`".

use crate::EVERY_OPTION_FROM;
use crate::Promise::{self, Liveness, P1, P2, P3, P4, P5, P6, P7, P8};
use crate::Way::{self, Both, Monitors};

pub struct Guard {
    pub name: &'static str,
    /// The one that it is there for. Its removal may break another first.
    pub promise: Promise,
    /// What the function returns without it.
    pub without: &'static str,
    /// The first of the seeds in which it matters.
    pub from: u64,
}

const fn guard(name: &'static str, promise: Promise, without: &'static str) -> Guard {
    Guard { name, promise, without, from: 0 }
}

impl Guard {
    const fn with(self, way: Way) -> Self {
        Self { from: way.first_seed(), ..self }
    }

    const fn with_every_option(self) -> Self {
        Self { from: EVERY_OPTION_FROM, ..self }
    }
}

pub const GUARDS: &[Guard] = &[
    guard("confirmation", P1, "!matches!(object.progress(), Progress::Failed(_))"),
    guard("every-cluster", P1, "Coverage::of_fences(failover.fences())"),
    guard("new-addresses", P1, "Ok(Vec::new())"),
    guard("report-read", P1, "read"),
    guard("second-look", P1, "(None, &[])"),
    guard("leftover-unfence", P1, "None"),
    guard("fence-again", P1, "()"),
    guard("late-removal", P1, "false"),
    guard("read-back", P1, "true").with(Monitors),
    guard("just-read", P1, "true").with(Monitors),
    guard("second-key", P1, "false").with(Both),
    guard("shared-address", P2, "Ok(addresses.iter().copied().map(IpNet::from).collect())"),
    guard("this-boot", P2, "true"),
    guard("old-clients", P3, "Leftovers::default()"),
    guard("same-machine", P3, "true"),
    guard("clone", P3, "true"),
    guard("hardware-addresses", P3, "(!then.is_empty() && !now.is_empty()).then_some(true)"),
    guard("nothing-moved", P3, "true"),
    guard("own-override", P3, "failover.spec.override_.is_some()"),
    guard("restored-status", P3, "false"),
    guard("earlier-entry", P3, "true").with(Both),
    guard("entry-needed", P3, "false").with(Both),
    guard("other-driver", P4, "None"),
    guard("never-ceph", P4, "pod.asks_to_move()"),
    guard("stateless", P4, "true"),
    guard("in-touch", P4, "true"),
    guard("heal-whole", P4, "Ok(())").with_every_option(),
    guard("one-reboot", P5, "Vec::new()").with_every_option(),
    guard("budget", P5, "Ok(())"),
    guard("quorum", P5, "Ok(())"),
    guard("slot", P5, "true"),
    guard("sign-of-life", P6, "false"),
    guard("fresh-witness", P6, "true"),
    guard("open-request", P6, "self.snapshot.remediations.naming(node).next()").with_every_option(),
    guard("unsent", P6, "true"),
    guard("exact-message", P7, "true"),
    guard("late-entry", P7, "()").with(Monitors),
    guard("adoption", P8, "()"),
    guard("finalizer", P8, "true").with(Monitors),
    guard("lease-period", Liveness, "Self::DEFAULT"),
    guard("refused-pod", Liveness, "None"),
];
