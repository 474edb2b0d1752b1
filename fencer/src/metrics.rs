//! The fencer's Prometheus metrics. They show what the objects' status says.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use picket_api::Failover;
use picket_api::ceph_backend::{DRILLED, EXCLUSIVE};
use picket_api::daemon::endpoint::register;
use picket_api::failover::Phase;
use picket_api::node_health::{FENCEABLE, WITNESSED};
use prometheus::{Histogram, IntCounterVec, IntGauge, IntGaugeVec, Registry, histogram_opts, opts};
use strum::VariantArray;

use crate::plan::Action;
use crate::retry::Outcome;
use crate::snapshot::Snapshot;

pub struct Metrics {
    leader: IntGauge,
    backend_ready: IntGaugeVec,
    drilled: IntGaugeVec,
    exclusive: IntGaugeVec,
    fenceable: IntGaugeVec,
    witnessed: IntGaugeVec,
    failovers: IntGaugeVec,
    waiting: IntGaugeVec,
    transitions: IntCounterVec,
    actions: IntCounterVec,
    release_time: Histogram,
    plan_time: Histogram,
}

impl Metrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let gauge = |name: &str, help: &str, labels| {
            register(registry, IntGaugeVec::new(opts!(name, help), labels))
        };
        let counter = |name: &str, help: &str, labels| {
            register(registry, IntCounterVec::new(opts!(name, help), labels))
        };
        let histogram = |name: &str, help: &str, buckets: &[f64]| {
            register(registry, Histogram::with_opts(histogram_opts!(name, help, buckets.to_vec())))
        };
        Ok(Self {
            leader: register(
                registry,
                IntGauge::new("picket_fencer_leader", "Whether this replica is the one that acts."),
            )?,
            drilled: gauge(
                "picket_backend_drilled",
                "Whether the latest drill on a CephBackend passed.",
                &["backend", "reason"],
            )?,
            exclusive: gauge(
                "picket_backend_exclusive",
                "0 if ceph-csi could lift a fence on a CephBackend.",
                &["backend", "reason"],
            )?,
            backend_ready: gauge(
                "picket_backend_ready",
                "Whether a CephBackend can be fenced on.",
                &["backend"],
            )?,
            fenceable: gauge(
                "picket_node_fenceable",
                "Whether a node could be fenced now.",
                &["node", "reason"],
            )?,
            witnessed: gauge(
                "picket_node_witnessed",
                "Whether a node's witnesses could confirm its silence.",
                &["node", "reason"],
            )?,
            failovers: gauge("picket_failovers", "Failover objects in each phase.", &["phase"])?,
            waiting: gauge(
                "picket_failover_waiting",
                "1 for what each unfinished failover is waiting for.",
                &["node", "phase", "reason"],
            )?,
            transitions: counter(
                "picket_failover_transitions_total",
                "Phases that failovers have entered.",
                &["trigger", "phase"],
            )?,
            actions: counter(
                "picket_fencer_actions_total",
                "Actions of the executor, by outcome.",
                &["action", "outcome"],
            )?,
            release_time: histogram(
                "picket_failover_release_seconds",
                "From the start of a failover until its pods were removed and its volumes released.",
                &[0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 300.0],
            )?,
            plan_time: histogram(
                "picket_fencer_plan_seconds",
                "The time of one planning pass.",
                &[0.0005, 0.002, 0.01, 0.05, 0.25, 1.0],
            )?,
        })
    }

    /// Replaces every gauge, so that each series vanishes with its subject.
    pub fn show(&self, snapshot: &Snapshot, leads: bool, plan_time: Duration) {
        self.leader.set(leads.into());
        self.plan_time.observe(plan_time.as_secs_f64());
        [
            &self.backend_ready,
            &self.drilled,
            &self.exclusive,
            &self.fenceable,
            &self.witnessed,
            &self.waiting,
        ]
        .iter()
        .for_each(|gauge| gauge.reset());
        for (name, backend) in snapshot.backends.iter() {
            let ready = backend.status.as_ref().is_some_and(|status| status.ready);
            self.backend_ready.with_label_values(&[name]).set(ready.into());
            self.show_conditions(name, backend.status.iter().flat_map(|status| &status.conditions));
        }
        for (node, health) in snapshot.healths.iter() {
            self.show_conditions(node, health.status.iter().flat_map(|status| &status.conditions));
        }
        for phase in Phase::VARIANTS {
            let count =
                snapshot.failovers.values().filter(|failover| failover.phase() == *phase).count();
            self.failovers.with_label_values(&[<&str>::from(phase)]).set(count as i64);
        }
        for failover in snapshot.failovers.values() {
            if let Some(waiting) = failover.waiting() {
                let labels =
                    [failover.spec.node_name.as_str(), failover.phase().into(), &waiting.reason];
                self.waiting.with_label_values(&labels).set(1);
            }
        }
    }

    fn show_conditions<'a>(&self, subject: &str, conditions: impl Iterator<Item = &'a Condition>) {
        for condition in conditions {
            let gauge = match condition.type_.as_str() {
                FENCEABLE => &self.fenceable,
                WITNESSED => &self.witnessed,
                DRILLED => &self.drilled,
                EXCLUSIVE => &self.exclusive,
                _ => continue,
            };
            let holds = condition.status == "True";
            gauge.with_label_values(&[subject, &condition.reason]).set(holds.into());
        }
    }

    pub fn count_action(&self, action: &Action, outcome: &Outcome) {
        self.actions.with_label_values::<&str>(&[action.into(), outcome.into()]).inc();
    }

    pub fn count_transition(&self, from: Phase, failover: &Failover) {
        let to = failover.phase();
        if to != from {
            self.transitions
                .with_label_values::<&str>(&[failover.spec.trigger.into(), to.into()])
                .inc();
        }
        let last = failover.status.as_ref().and_then(|status| status.timeline.last());
        if let (Phase::Evacuating, Phase::Quarantined, Some(entry)) = (from, to, last) {
            self.release_time.observe(Duration::from_millis(entry.elapsed_ms).as_secs_f64());
        }
    }
}
