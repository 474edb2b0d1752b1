//! The drill through csi-addons. Its state is that of its `NetworkFence`.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use picket_api::ceph_backend::{Drill, FenceRoute};

use super::{DOCUMENTATION_RANGES, Outcome, addresses_for, is_busy, is_due};
use crate::network_fence::{MANAGED_BY, NetworkFence, NetworkFenceSpec, Progress, Wanted};
use crate::plan::action::{Action, Plan};
use crate::plan::facts::{Backend, Facts, Seen, Topic};
use crate::plan::reason::stem;
use crate::plan::timing::{CSI_ADDONS_OVERDUE, LOOK_FOR_SIDECAR};

/// Holds the UID and the generation of the `CephBackend` that is being tried.
const ANNOTATION: &str = "picket.dev/drill";

fn name_for(backend: &Backend) -> String {
    format!("picket-drill-{}", stem(&backend.name))
}

/// `None` if the backend has no way through csi-addons.
pub fn advance(
    facts: &Facts,
    plan: &mut Plan,
    backend: &Backend,
    every: Duration,
    last: &mut Option<Drill>,
) -> Option<Outcome> {
    let route = backend.route.as_ref().ok().filter(|route| !route.is_empty())?;
    // CRDs alone are no csi-addons, and with a key nothing is wrong with that.
    let has_begun = last.is_some() || facts.snapshot.fences.get(&name_for(backend)).is_some();
    if backend.key.is_some() && !has_begun {
        let Some(path) = facts.fence_path(LOOK_FOR_SIDECAR) else { return Some(Outcome::Running) };
        path.sidecars.iter().find(|sidecar| sidecar.driver == route.driver)?;
    }
    Some(take_step(facts, plan, (backend, route), every, last))
}

fn take_step(
    facts: &Facts,
    plan: &mut Plan,
    (backend, route): (&Backend, &FenceRoute),
    every: Duration,
    last: &mut Option<Drill>,
) -> Outcome {
    let generation = backend.object.metadata.generation.unwrap_or_default();
    let current = last.clone().filter(|last| last.generation == generation && last.via == *route);
    // A repeat that is going well does not take back the last result.
    let so_far =
        current.as_ref().map_or(Outcome::Running, |last| Outcome::Passed(last.cidr.clone()));
    let Some(wanted) = object_for(facts, backend, route) else { return Outcome::NoFreeAddress };

    let name = wanted.name_any();
    let Some(object) = facts.snapshot.fences.get(&name) else {
        if is_due(facts, current.as_ref().map(|last| &last.passed_at), every) && !is_busy(facts) {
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
    let secret = route.secret.to_string();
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

fn object_for(facts: &Facts, backend: &Backend, route: &FenceRoute) -> Option<NetworkFence> {
    let address = addresses_for(facts, backend).next()?;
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
