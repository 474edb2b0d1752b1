//! The guards, each as the text that it is in the fencer and the text that takes its place.

use crate::Promise::{self, P1, P2, P3, P4, P5, P6, P7, P8};

pub struct Guard {
    pub name: &'static str,
    /// The one that it is there for. Its removal may break another first.
    pub promise: Promise,
    pub file: &'static str,
    pub old: &'static str,
    pub new: &'static str,
}

pub const GUARDS: &[Guard] = &[
    Guard {
        name: "confirmation",
        promise: P1,
        file: "fencer/src/plan/blocklist.rs",
        old: "Progress::Unanswered => Err(Unconfirmed::FenceUnanswered(name)),",
        new: "Progress::Unanswered => Ok(Seen::of(object)),",
    },
    Guard {
        name: "new-addresses",
        promise: P1,
        file: "fencer/src/plan/failover/evacuating.rs",
        old: "if !cidrs.is_empty() {",
        new: "if false {",
    },
    Guard {
        name: "shared-address",
        promise: P2,
        file: "fencer/src/plan/fenceable.rs",
        old: "for &address in addresses {",
        new: "for &address in &addresses[..0] {",
    },
    Guard {
        name: "this-boot",
        promise: P2,
        file: "fencer/src/plan/fenceable.rs",
        old: "report.boot_id != node.boot_id",
        new: "false",
    },
    Guard {
        name: "old-clients",
        promise: P3,
        file: "fencer/src/plan/proof.rs",
        old: "clients: old_clients.collect()",
        new: "clients: old_clients.take(0).collect()",
    },
    Guard {
        name: "same-machine",
        promise: P3,
        file: "fencer/src/plan/proof.rs",
        old: "machine.system_uuid == node.system_uuid",
        new: "true",
    },
    Guard {
        name: "nothing-moved",
        promise: P3,
        file: "fencer/src/plan/proof.rs",
        old: "same_node && in_place && ",
        new: "same_node && ",
    },
    Guard {
        name: "leftover-unfence",
        promise: P3,
        file: "fencer/src/plan/blocklist.rs",
        old: "object.spec.fence_state == Wanted::Unfenced && object.names_any(cidrs)",
        new: "false",
    },
    Guard {
        name: "other-driver",
        promise: P4,
        file: "fencer/src/plan/workload.rs",
        old: "None => Stay::OtherDriver(claim),",
        new: "None => return None,",
    },
    Guard {
        name: "budget",
        promise: P5,
        file: "fencer/src/plan/limits.rs",
        old: "fenced.len() + suspects.len() > limit",
        new: "false",
    },
    Guard {
        name: "quorum",
        promise: P5,
        file: "fencer/src/plan/limits.rs",
        old: "2 * alive < nodes",
        new: "false",
    },
    Guard {
        name: "sign-of-life",
        promise: P6,
        file: "fencer/src/plan/verdict/mod.rs",
        old: "if cluster.answer(node, number).is_some() {",
        new: "if false {",
    },
    Guard {
        name: "exact-message",
        promise: P7,
        file: "fencer/src/network_fence.rs",
        old: " && status.message == success",
        new: "",
    },
    Guard {
        name: "adoption",
        promise: P8,
        file: "fencer/src/plan/failover/mod.rs",
        old: "adoption::open(cluster, pass);",
        new: "",
    },
    Guard {
        name: "second-look",
        promise: P1,
        file: "fencer/src/plan/action.rs",
        old: "(Some(behind.failover()), behind.objects())",
        new: "(None, &behind.objects()[..0])",
    },
    Guard {
        name: "fresh-testimony",
        promise: P6,
        file: "fencer/src/plan/verdict/silence.rs",
        old: "is_fresh && said.state == PeerState::Silent && long_enough",
        new: "said.state == PeerState::Silent && long_enough",
    },
    Guard {
        name: "slot",
        promise: P5,
        file: "fencer/src/plan/failover/admission.rs",
        old: "has_slot.then_some(()).ok_or(Hold::Moment)",
        new: "Ok(())",
    },
];
