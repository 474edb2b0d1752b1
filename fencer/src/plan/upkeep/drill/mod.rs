//! Fences and unfences an unused address in each way that a backend has, to find a broken chain on
//! a quiet day.

mod csi_addons;
mod monitors;

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use picket_api::ceph_backend::CephBackendStatus;
use picket_api::failover::{Finding, Phase};

use crate::monitors::MonitorError;
use crate::plan::action::Plan;
use crate::plan::facts::{Backend, Facts};
use crate::plan::reason::{Reason, hash};
pub use csi_addons::sweep;

/// RFC 5737.
const DOCUMENTATION_RANGES: [[u8; 3]; 3] = [[192, 0, 2], [198, 51, 100], [203, 0, 113]];

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum Outcome {
    #[error("fenced and unfenced {0}")]
    Passed(String),
    #[error("the first drill with these settings has not ended yet")]
    Running,
    #[error("spec.drillEvery is Never")]
    Off,
    #[error("there is no drill until the backend is ready")]
    NotReady,
    #[error(
        "the nodes use every address of the documentation ranges; set spec.drillEvery to Never"
    )]
    NoFreeAddress,
    #[error("csi-addons could not fence with Secret {secret}, so a failover would stall: {error}")]
    FenceFailed { secret: String, error: String },
    #[error(
        "csi-addons has not answered NetworkFence {0}, so a failover would stall; check its controller, and the csi-addons sidecar of the driver"
    )]
    FenceUnanswered(String),
    #[error(
        "Secret {secret} can fence but not unfence, so a fenced node could not rejoin; its Ceph user needs `allow command \"osd blocklist\"`: {error}"
    )]
    CannotUnfence { secret: String, error: String },
    #[error(
        "csi-addons has not answered the unfence of NetworkFence {0}; check its controller, and the csi-addons sidecar of the driver"
    )]
    UnfenceUnanswered(String),
    #[error("the key cannot be tried while the condition BlocklistReadable is false")]
    BlocklistUnreadable,
    #[error(
        "the drill passed at the monitors, which is all that a failover needs, but ended in {0} through csi-addons; check csi-addons, or remove it"
    )]
    CsiAddonsFailed(&'static str),
    #[error("{0}")]
    Monitors(MonitorError),
}

impl Outcome {
    pub fn why(&self) -> Finding {
        if let Self::Monitors(error) = self { error.finding() } else { self.finding() }
    }

    /// Whether it says nothing yet, or nothing that another condition does not.
    pub fn is_no_news(&self) -> bool {
        matches!(self, Self::Running | Self::NotReady | Self::Off | Self::BlocklistUnreadable)
    }
}

/// Takes the next step of the backend's drills. One that passes is written to the status.
pub fn advance(
    facts: &Facts,
    plan: &mut Plan,
    backend: &Backend,
    status: &mut CephBackendStatus,
) -> Outcome {
    let Some(every) = backend.object.spec.drill_every() else { return Outcome::Off };
    let at_monitors = monitors::advance(facts, plan, backend, every, &mut status.monitor_drill);
    let through = csi_addons::advance(facts, plan, backend, every, &mut status.drill);
    match (at_monitors, through) {
        (None, through) => through.unwrap_or(Outcome::NotReady),
        (Some(Outcome::Passed(cidr)), None) => Outcome::Passed(format!("{cidr} at the monitors")),
        (Some(Outcome::Passed(cidr)), Some(Outcome::Passed(_))) => {
            Outcome::Passed(format!("{cidr} at the monitors, and through csi-addons"))
        }
        (Some(Outcome::Passed(_)), Some(other)) if other.is_no_news() => other,
        (Some(Outcome::Passed(_)), Some(failed)) => Outcome::CsiAddonsFailed((&failed).into()),
        // Fences go through csi-addons while the key does not work.
        (
            Some(Outcome::BlocklistUnreadable),
            Some(failed @ (Outcome::FenceFailed { .. } | Outcome::FenceUnanswered(_))),
        ) => failed,
        (Some(at_monitors), _) => at_monitors,
    }
}

/// A backend keeps its address, so that its next drill lifts what a failed one has left in Ceph.
fn addresses_for(facts: &Facts, backend: &Backend) -> impl Iterator<Item = IpAddr> {
    let first = hash(&backend.name) % 254;
    let addresses = DOCUMENTATION_RANGES.iter().flat_map(move |&[a, b, c]| {
        (first..first + 254).map(move |d| IpAddr::from(Ipv4Addr::new(a, b, c, 1 + (d % 254) as u8)))
    });
    addresses.filter(|address| !facts.is_in_use(*address))
}

fn is_due(facts: &Facts, passed_at: Option<&Time>, every: Duration) -> bool {
    passed_at.is_none_or(|at| at.0.checked_add(every).is_ok_and(|due| facts.reached_by_wall(due)))
}

/// A drill must not delay a fence.
fn is_busy(facts: &Facts) -> bool {
    facts.leading_failovers().any(|failover| failover.phase() == Phase::Fencing)
}
