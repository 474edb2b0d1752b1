//! Writes each `CephBackend`'s status.

use picket_api::CephBackend;
use picket_api::ceph_backend::{CephBackendStatus, DRILLED, EXCLUSIVE};

use super::{drill, exclusive};
use crate::plan::action::{Action, News, Plan};
use crate::plan::facts::Facts;
use crate::plan::reason::{Reason, finding, set_condition};

pub fn publish(facts: &Facts, plan: &mut Plan) {
    for backend in &facts.backends {
        let object = backend.object;
        let mut status = CephBackendStatus {
            observed_generation: object.metadata.generation,
            ready: backend.route.is_ok(),
            conditions: object
                .status
                .as_ref()
                .map(|status| status.conditions.clone())
                .unwrap_or_default(),
            monitors: backend.monitors.clone(),
            cluster_ids: backend.cluster_ids.clone(),
            drivers: backend.drivers.clone(),
            fence_via: backend.route.clone().ok(),
            drill: object.status.as_ref().and_then(|status| status.drill.clone()),
        };
        let why = match &backend.route {
            Ok(route) => finding("Discovered", format!("fences go through {}", route.driver)),
            Err(unready) => unready.finding(),
        };
        let drilled = drill::advance(facts, plan, backend, &mut status.drill);
        let passed = matches!(drilled, drill::Outcome::Passed(_));
        let is_under_way = matches!(
            drilled,
            drill::Outcome::Running | drill::Outcome::NotReady | drill::Outcome::Off
        );
        let exclusive = exclusive::check(facts, backend);
        // Each with whether it holds, why, and whether a change of it is news.
        let conditions = [
            ("Ready", status.ready, why, true),
            (DRILLED, passed, drilled.finding(), !is_under_way),
        ];
        let mut news = Vec::new();
        for (type_, holds, why, is_news) in conditions
            .into_iter()
            .chain(exclusive.map(|(holds, why)| (EXCLUSIVE, holds, why, !holds)))
        {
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
