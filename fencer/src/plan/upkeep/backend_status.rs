//! Writes each `CephBackend`'s status.

use std::collections::BTreeSet;

use picket_api::CephBackend;
use picket_api::ceph_backend::{
    BLOCKLIST_READABLE, CephBackendStatus, DRILLED, DRIVER_LEFT_OUT, EXCLUSIVE,
};
use picket_api::failover::Finding;

use super::summary::checked_at;
use super::{blocklist_readable, drill, exclusive};
use crate::plan::action::{Action, News, Plan};
use crate::plan::facts::{Backend, Facts, NOT_READ_YET, Read, Unready};
use crate::plan::reason::{Reason, finding, names, set_condition};
use crate::plan::timing::{CONFIRM_EVERY, REREAD_CONFIG};

pub fn publish(facts: &Facts, plan: &mut Plan) {
    for backend in &facts.backends {
        let object = backend.object;
        read_named_config(facts, backend);
        let has_nodes = facts.nodes_on(backend).next().is_some();
        let was_checked = object.status.as_ref().and_then(|status| status.checked_at.as_ref());
        let mut status = CephBackendStatus {
            observed_generation: object.metadata.generation,
            checked_at: Some(checked_at(facts, was_checked, CONFIRM_EVERY)),
            ready: backend.route.is_ok() && has_nodes,
            monitors: backend.monitors.clone(),
            cluster_ids: backend.cluster_ids.clone(),
            drivers: backend.drivers.clone(),
            fence_via: backend.route.clone().ok().filter(|route| !route.is_empty()),
            ..object.status.clone().unwrap_or_default()
        };
        let why = readiness(backend, has_nodes);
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

fn read_named_config(facts: &Facts, backend: &Backend) {
    let spec = &backend.object.spec;
    let Some(key) = spec.config_map.clone().map(|name| (spec.namespace.clone(), name)) else {
        return;
    };
    if facts
        .snapshot
        .named_configs
        .get(&key)
        .is_none_or(|(read, _)| facts.reached(*read + REREAD_CONFIG))
    {
        facts.ask_for(Read::ConfigMap(key.0, key.1));
    }
}

fn readiness(backend: &Backend, has_nodes: bool) -> Finding {
    let way = match (&backend.route, &backend.monitor_route) {
        (Err(Unready::Monitors(why)), _) => return why.clone(),
        (Err(unready), _) => return unready.finding(),
        _ if !has_nodes => {
            return finding("NoNodes", "it selects no node; correct spec.nodeSelector");
        }
        (Ok(route), None) => format!("through {}", route.driver),
        (Ok(route), Some(_)) if route.is_empty() => "to the monitors".to_owned(),
        (Ok(route), Some(_)) => format!("to the monitors, and through {}", route.driver),
    };
    if backend.left_out.is_empty() {
        return finding("Discovered", format!("fences go {way}"));
    }
    let drivers = names(BTreeSet::from_iter(backend.left_out.iter().map(|it| &it.driver)));
    finding(
        DRIVER_LEFT_OUT,
        format!(
            "fences go {way}, but no pod with a volume of {drivers} would move; add that to spec.drivers"
        ),
    )
}
