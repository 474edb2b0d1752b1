//! Fences and unfences an unused address, to find a broken chain on a quiet day. Each drill's state
//! is that of its `NetworkFence`.

use std::net::{IpAddr, Ipv4Addr};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use picket_api::ceph_backend::{Drill, FenceRoute};
use picket_api::failover::Phase;

use crate::network_fence::{MANAGED_BY, NetworkFence, NetworkFenceSpec, Progress, Wanted};
use crate::plan::action::{Action, Plan};
use crate::plan::facts::{Backend, Facts, Seen, Topic};
use crate::plan::reason::{hash, stem};
use crate::plan::timing::CSI_ADDONS_OVERDUE;

/// Holds the UID and the generation of the `CephBackend` that is being tried.
const ANNOTATION: &str = "picket.dev/drill";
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
}

fn name_for(backend: &Backend) -> String {
    format!("picket-drill-{}", stem(&backend.name))
}

/// Takes the next step of the backend's drill. A drill that passes is written to `last`.
pub fn advance(
    facts: &Facts,
    plan: &mut Plan,
    backend: &Backend,
    last: &mut Option<Drill>,
) -> Outcome {
    let Some(every) = backend.object.spec.drill_every() else { return Outcome::Off };
    let Ok(route) = &backend.route else { return Outcome::NotReady };
    let generation = backend.object.metadata.generation.unwrap_or_default();
    let current = last.clone().filter(|last| last.generation == generation && last.via == *route);
    // A repeat that is going well does not take back the last result.
    let so_far =
        current.as_ref().map_or(Outcome::Running, |last| Outcome::Passed(last.cidr.clone()));
    let Some(wanted) = object_for(facts, backend, route) else { return Outcome::NoFreeAddress };

    let name = wanted.name_any();
    let Some(object) = facts.snapshot.fences.get(&name) else {
        let is_due = |last: Drill| {
            last.passed_at.0.checked_add(every).is_ok_and(|due| facts.reached_by_wall(due))
        };
        let is_busy = facts.leading_failovers().any(|failover| failover.phase() == Phase::Fencing);
        if current.is_none_or(is_due) && !is_busy {
            plan.act(Action::StartDrill(Box::new(wanted)));
        }
        return so_far;
    };
    let fence_uid = object.uid().unwrap_or_default();
    let state = object.spec.fence_state;
    if object.annotations().get(ANNOTATION) != wanted.annotations().get(ANNOTATION)
        || object.spec != (NetworkFenceSpec { fence_state: state, ..wanted.spec })
        || last.as_ref().is_some_and(|last| last.fence_uid == fence_uid)
        || object.is_being_deleted()
    {
        wind_up(facts, plan, object);
        return so_far;
    }
    let secret = format!("{}/{}", route.secret.namespace, route.secret.name);
    match (state, object.progress()) {
        (Wanted::Fenced, Progress::Done) => {
            plan.act(Action::UnfenceDrill(Seen::of(object)));
            so_far
        }
        (Wanted::Unfenced, Progress::Done) => {
            let (cidr, passed_at) = (object.spec.cidrs.concat(), Time(facts.now.wall));
            *last = Some(Drill {
                passed_at,
                generation,
                via: route.clone(),
                cidr: cidr.clone(),
                fence_uid,
            });
            Outcome::Passed(cidr)
        }
        (Wanted::Fenced, Progress::Failed(error)) => {
            Outcome::FenceFailed { secret, error: error.to_owned() }
        }
        (Wanted::Unfenced, Progress::Failed(error)) => {
            Outcome::CannotUnfence { secret, error: error.to_owned() }
        }
        (_, Progress::Unanswered) if !has_waited(facts, object) => so_far,
        (Wanted::Fenced, Progress::Unanswered) => Outcome::FenceUnanswered(name),
        (Wanted::Unfenced, Progress::Unanswered) => Outcome::UnfenceUnanswered(name),
    }
}

fn has_waited(facts: &Facts, object: &NetworkFence) -> bool {
    facts.has_lasted(&object.uid().unwrap_or_default(), Topic::DrillUnanswered, CSI_ADDONS_OVERDUE)
}

/// A backend keeps its address, so that its next drill lifts what a failed one has left in Ceph.
fn object_for(facts: &Facts, backend: &Backend, route: &FenceRoute) -> Option<NetworkFence> {
    let first = hash(&backend.name) % 254;
    let mut addresses = DOCUMENTATION_RANGES.iter().flat_map(|&[a, b, c]| {
        (first..first + 254).map(move |d| IpAddr::from(Ipv4Addr::new(a, b, c, 1 + (d % 254) as u8)))
    });
    let address = addresses.find(|address| !facts.is_in_use(*address))?;
    let spec = NetworkFenceSpec::through(route, &[address.into()], Wanted::Fenced);
    let mut object = NetworkFence::new(&name_for(backend), spec);
    let metadata = &backend.object.metadata;
    let tried = format!(
        "{}/{}",
        metadata.uid.as_deref().unwrap_or_default(),
        metadata.generation.unwrap_or_default()
    );
    object.labels_mut().insert(MANAGED_BY.0.into(), MANAGED_BY.1.into());
    object.annotations_mut().insert(ANNOTATION.into(), tried);
    Some(object)
}

/// Unfences a drill that is of no more use, if csi-addons will, and deletes it.
fn wind_up(facts: &Facts, plan: &mut Plan, object: &NetworkFence) {
    if object.is_being_deleted() {
        return;
    }
    // Whatever someone has made of it since, its unfence must let no node in.
    let is_harmless = object.spec.cidrs.iter().all(|cidr| {
        DOCUMENTATION_RANGES.iter().any(|[a, b, c]| cidr.starts_with(&format!("{a}.{b}.{c}.")))
    });
    if object.spec.fence_state == Wanted::Fenced && is_harmless {
        plan.act(Action::UnfenceDrill(Seen::of(object)));
    } else if object.progress() != Progress::Unanswered || has_waited(facts, object) {
        plan.act(Action::DiscardFence(Seen::of(object)));
    }
}

/// Ends the drills of backends that are deleted, or have turned them off.
pub fn sweep(facts: &Facts, plan: &mut Plan) {
    for (name, object) in facts.snapshot.fences.iter() {
        let wants_it = |backend: &Backend| {
            name_for(backend) == name && backend.object.spec.drill_every().is_some()
        };
        if object.annotations().contains_key(ANNOTATION) && !facts.backends.iter().any(wants_it) {
            wind_up(facts, plan, object);
        }
    }
}
