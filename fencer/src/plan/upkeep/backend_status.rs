//! Writes each `CephBackend`'s status.

use picket_api::CephBackend;
use picket_api::ceph_backend::{BLOCKLIST_READABLE, CephBackendStatus, DRILLED, EXCLUSIVE};
use picket_api::failover::Finding;

use super::{blocklist_readable, drill, exclusive};
use crate::plan::action::{Action, News, Plan};
use crate::plan::facts::{Backend, Facts, NOT_READ_YET, Unready};
use crate::plan::reason::{Reason, finding, set_condition};

pub fn publish(facts: &Facts, plan: &mut Plan) {
    for backend in &facts.backends {
        let object = backend.object;
        let mut status = CephBackendStatus {
            observed_generation: object.metadata.generation,
            ready: backend.route.is_ok(),
            monitors: backend.monitors.clone(),
            cluster_ids: backend.cluster_ids.clone(),
            drivers: backend.drivers.clone(),
            fence_via: backend.route.clone().ok().filter(|route| !route.is_empty()),
            ..object.status.clone().unwrap_or_default()
        };
        let why = readiness(backend);
        let is_starting = why.reason == NOT_READ_YET;
        let readable = blocklist_readable::check(facts, backend, &mut status);
        let drilled = drill::advance(facts, plan, backend, &mut status);
        let passed = matches!(drilled, drill::Outcome::Passed(_));
        let exclusive = exclusive::check(facts, backend);
        // Each with whether it holds, why, and whether a change of it is news.
        let conditions = [
            Some(("Ready", status.ready, why, !is_starting)),
            Some((DRILLED, passed, drilled.why(), !drilled.is_no_news())),
            exclusive.map(|(holds, why)| (EXCLUSIVE, holds, why, !holds)),
            readable.map(|(holds, why)| (BLOCKLIST_READABLE, holds, why, true)),
        ];
        let mut news = Vec::new();
        for (type_, holds, why, is_news) in conditions.into_iter().flatten() {
            let (generation, now) = (status.observed_generation, facts.now.wall);
            if set_condition(&mut status.conditions, type_, holds, why.clone(), generation, now)
                && is_news
            {
                news.push(News::about(object, !holds, why));
            }
        }
        if object.status.as_ref() != Some(&status) {
            let backend = Box::new(CephBackend { status: Some(status), ..object.clone() });
            plan.act(Action::SetBackendStatus { backend, news });
        }
    }
}

fn readiness(backend: &Backend) -> Finding {
    let way = match (&backend.route, &backend.monitor_route) {
        (Err(Unready::Monitors(why)), _) => return why.clone(),
        (Err(unready), _) => return unready.finding(),
        (Ok(route), None) => format!("through {}", route.driver),
        (Ok(route), Some(_)) if route.is_empty() => "to the monitors".to_owned(),
        (Ok(route), Some(_)) => format!("to the monitors, and through {}", route.driver),
    };
    finding("Discovered", format!("fences go {way}"))
}
