//! The fencer's Prometheus metrics. They show what the objects' status says.

mod by_reason;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use picket_api::Failover;
use picket_api::ceph_backend::{BLOCKLIST_READABLE, DRILLED, EXCLUSIVE};
use picket_api::failover::{Phase, PodOutcome};
use picket_api::failover_policy::Mode;
use picket_api::node_health::{BLOCKLISTED, FENCEABLE, PROTECTED, WITNESSED};
use picket_daemon::endpoint::register;
use prometheus::{
    GaugeVec, Histogram, IntCounterVec, IntGauge, IntGaugeVec, Registry, histogram_opts, opts,
};
use strum::VariantArray;

use crate::plan::reason::{BLOCKLIST_EVENTS, RECOVERED};
use crate::plan::{Action, News, is_restored};
use crate::retry::Outcome;
use crate::snapshot::Snapshot;
use by_reason::ByReason;

pub struct Metrics {
    leader: IntGauge,
    backend_ready: IntGaugeVec,
    drilled: ByReason,
    exclusive: ByReason,
    readable: ByReason,
    blocklisted: ByReason,
    blocklist_events: IntCounterVec,
    fenceable: ByReason,
    witnessed: ByReason,
    protected: ByReason,
    unprotected_pods: ByReason,
    node_pause: GaugeVec,
    policy_ready: IntGaugeVec,
    enforcing: IntGaugeVec,
    policy_pause: IntGaugeVec,
    failovers: IntGaugeVec,
    created: IntGaugeVec,
    waiting: IntGaugeVec,
    pods_left: IntGaugeVec,
    pods_waiting: IntGaugeVec,
    transitions: IntCounterVec,
    actions: IntCounterVec,
    release_time: Histogram,
    recovery_time: Histogram,
    plan_time: Histogram,
}

impl Metrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let gauge = |name: &str, help: &str, labels| {
            register(registry, IntGaugeVec::new(opts!(name, help), labels))
        };
        let by_reason =
            |name, help, subject| register(registry, ByReason::new(name, help, subject));
        let counter = |name: &str, help: &str, labels| {
            register(registry, IntCounterVec::new(opts!(name, help), labels))
        };
        let histogram = |name: &str, help: &str, buckets: &[f64]| {
            register(registry, Histogram::with_opts(histogram_opts!(name, help, buckets.to_vec())))
        };
        let node_pause = opts!(
            "picket_node_paused_until_timestamp_seconds",
            "When a Node's pause ends. Infinite if its annotation is not a time."
        );
        let blocklist_events = counter(
            "picket_blocklist_events_total",
            "Fences found gone and restored, and entries found before a fence or after an unfence.",
            &["reason"],
        )?;
        // A series that begins at 1 shows no increase.
        BLOCKLIST_EVENTS.iter().for_each(|it| blocklist_events.with_label_values(&[it]).reset());
        Ok(Self {
            blocklist_events,
            readable: by_reason(
                "picket_backend_blocklist_readable",
                "Whether the fencer can read the blocklist of a CephBackend that has a key.",
                "backend",
            )?,
            blocklisted: by_reason(
                "picket_node_blocklisted",
                "1 for a node that Ceph blocklists with no Failover to explain it.",
                "node",
            )?,
            leader: register(
                registry,
                IntGauge::new("picket_fencer_leader", "Whether this replica is the one that acts."),
            )?,
            drilled: by_reason(
                "picket_backend_drilled",
                "Whether the latest drill on a CephBackend passed.",
                "backend",
            )?,
            exclusive: by_reason(
                "picket_backend_exclusive",
                "0 if ceph-csi could lift a fence on a CephBackend.",
                "backend",
            )?,
            backend_ready: gauge(
                "picket_backend_ready",
                "Whether a CephBackend can be fenced on.",
                &["backend"],
            )?,
            fenceable: by_reason(
                "picket_node_fenceable",
                "Whether a node could be fenced now.",
                "node",
            )?,
            witnessed: by_reason(
                "picket_node_witnessed",
                "Whether a node's witnesses could confirm its silence.",
                "node",
            )?,
            protected: by_reason(
                "picket_node_protected",
                "Whether a node's pods with Ceph volumes would come back if it died now.",
                "node",
            )?,
            unprotected_pods: by_reason(
                "picket_node_unprotected_pods",
                "A node's pods with Ceph volumes that would not come back, or that are down with it.",
                "node",
            )?,
            node_pause: register(registry, GaugeVec::new(node_pause, &["node"]))?,
            policy_ready: gauge(
                "picket_policy_ready",
                "Whether a FailoverPolicy is ready.",
                &["policy"],
            )?,
            enforcing: gauge(
                "picket_policy_enforcing",
                "1 if a FailoverPolicy's mode is Enforce, and 0 if it is Observe.",
                &["policy"],
            )?,
            policy_pause: gauge(
                "picket_policy_paused_until_timestamp_seconds",
                "When a FailoverPolicy's pause ends.",
                &["policy"],
            )?,
            failovers: gauge("picket_failovers", "Failover objects in each phase.", &["phase"])?,
            created: gauge(
                "picket_failover_created_timestamp_seconds",
                "When a node's latest Failover in each phase was created.",
                &["node", "phase"],
            )?,
            pods_left: gauge(
                "picket_failover_pods_left",
                "Pods with Ceph volumes that were not moved off a quarantined node.",
                &["node", "reason"],
            )?,
            waiting: gauge(
                "picket_failover_waiting",
                "1 for what each unfinished failover is waiting for.",
                &["node", "phase", "reason"],
            )?,
            pods_waiting: gauge(
                "picket_failover_pods_not_recovered",
                "Pods that were moved or evicted, and whose replacement is not Ready.",
                &["node", "how", "reason"],
            )?,
            recovery_time: histogram(
                "picket_pod_recovery_seconds",
                "From the loss of a node until the replacement of a moved pod was Ready.",
                &[5.0, 10.0, 15.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0],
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
    pub fn show(&self, snapshot: &Snapshot, leads: bool) {
        self.show_idle();
        self.leader.set(leads.into());
        for (name, backend) in snapshot.backends.iter() {
            let ready = backend.status.as_ref().is_some_and(|status| status.ready);
            self.backend_ready.with_label_values(&[name]).set(ready.into());
            self.show_conditions(name, backend.status.iter().flat_map(|status| &status.conditions));
        }
        self.show_nodes(snapshot);
        self.show_policies(snapshot);
        self.show_failovers(snapshot);
    }

    /// A replica that cannot plan does not act, and says nothing of the cluster.
    pub fn show_idle(&self) {
        self.leader.set(0);
        self.node_pause.reset();
        [
            &self.drilled,
            &self.exclusive,
            &self.readable,
            &self.blocklisted,
            &self.fenceable,
            &self.witnessed,
            &self.protected,
            &self.unprotected_pods,
        ]
        .iter()
        .for_each(|gauge| gauge.reset());
        [
            &self.backend_ready,
            &self.policy_ready,
            &self.enforcing,
            &self.policy_pause,
            &self.failovers,
            &self.created,
            &self.waiting,
            &self.pods_left,
            &self.pods_waiting,
        ]
        .iter()
        .for_each(|gauge| gauge.reset());
    }

    fn show_nodes(&self, snapshot: &Snapshot) {
        for (node, health) in snapshot.healths.iter() {
            let Some(status) = &health.status else { continue };
            self.show_conditions(node, status.conditions.iter());
            let protected = status.conditions.iter().find(|it| it.type_ == PROTECTED);
            if let Some((why, summary)) = protected.zip(status.summary.as_ref()) {
                self.unprotected_pods.set(node, &why.reason, summary.unprotected_pods as f64);
            }
        }
        for (name, node) in snapshot.nodes.iter() {
            let Some(annotation) = &node.paused_until else { continue };
            let until = annotation.trim().parse::<Timestamp>();
            let seconds = until.map_or(f64::INFINITY, |until| until.as_second() as f64);
            self.node_pause.with_label_values(&[name]).set(seconds);
        }
    }

    fn show_policies(&self, snapshot: &Snapshot) {
        for (name, policy) in snapshot.policies.iter() {
            let ready = policy.status.as_ref().is_some_and(|status| status.ready);
            let enforces = policy.spec.mode == Mode::Enforce;
            self.policy_ready.with_label_values(&[name]).set(ready.into());
            self.enforcing.with_label_values(&[name]).set(enforces.into());
            if let Some(until) = &policy.spec.paused_until {
                self.policy_pause.with_label_values(&[name]).set(until.0.as_second());
            }
        }
    }

    fn show_failovers(&self, snapshot: &Snapshot) {
        for phase in Phase::VARIANTS {
            let count =
                snapshot.failovers.values().filter(|failover| failover.phase() == *phase).count();
            self.failovers.with_label_values(&[<&str>::from(phase)]).set(count as i64);
        }
        for failover in snapshot.failovers.values() {
            let (node, phase) = (failover.spec.node_name.as_str(), failover.phase());
            if let Some(created) = &failover.metadata.creation_timestamp {
                let latest = self.created.with_label_values(&[node, phase.into()]);
                latest.set(latest.get().max(created.0.as_second()));
            }
            if let Some(waiting) = failover.waiting() {
                self.waiting.with_label_values(&[node, phase.into(), &waiting.reason]).set(1);
            }
            self.show_replacements(failover);
            if phase == Phase::Quarantined {
                let pods = failover.status.iter().flat_map(|status| &status.pods);
                for pod in pods.filter(|pod| pod.outcome == PodOutcome::Left) {
                    let reason = pod.why.as_ref().map_or("", |why| &why.reason);
                    self.pods_left.with_label_values(&[node, reason]).inc();
                }
            }
        }
    }

    fn show_replacements(&self, failover: &Failover) {
        let Some(status) = failover.status.as_ref().filter(|_| !is_restored(failover)) else {
            return;
        };
        for (old, why) in
            status.followed().filter_map(|(old, it)| Some((old, it.waiting.as_ref()?)))
        {
            let how = if status.evicted.contains(old) { "evicted" } else { "moved" };
            self.pods_waiting
                .with_label_values(&[&failover.spec.node_name, how, &why.reason])
                .inc();
        }
    }

    fn show_conditions<'a>(&self, subject: &str, conditions: impl Iterator<Item = &'a Condition>) {
        for condition in conditions {
            let gauge = match condition.type_.as_str() {
                FENCEABLE => &self.fenceable,
                WITNESSED => &self.witnessed,
                PROTECTED => &self.protected,
                DRILLED => &self.drilled,
                EXCLUSIVE => &self.exclusive,
                BLOCKLIST_READABLE => &self.readable,
                BLOCKLISTED => &self.blocklisted,
                _ => continue,
            };
            let holds = condition.status == "True";
            gauge.set(subject, &condition.reason, holds.into());
        }
    }

    pub fn count_pass(&self, plan_time: Duration) {
        self.plan_time.observe(plan_time.as_secs_f64());
    }

    pub fn count_action(&self, action: &Action, outcome: &Outcome) {
        self.actions.with_label_values::<&str>(&[action.into(), outcome.into()]).inc();
    }

    pub fn count_news(&self, news: &News) {
        if BLOCKLIST_EVENTS.contains(&news.finding.reason.as_str()) {
            self.blocklist_events.with_label_values(&[&news.finding.reason]).inc();
        }
    }

    /// For a status that has been stored, with its events.
    pub fn count_recoveries(&self, failover: &Failover, news: &[News]) {
        let Some(status) = &failover.status else { return };
        let recovered = news.iter().filter(|it| it.finding.reason == RECOVERED).map(|it| &it.about);
        for pod in recovered.filter(|about| about.kind.as_deref() == Some("Pod")) {
            let found = status.replacements.iter().find(|it| {
                it.name == pod.name
                    && status.record_of(&it.replaces).map(|old| &old.namespace)
                        == pod.namespace.as_ref()
            });
            let seconds = found.and_then(|it| it.ready_after_seconds);
            seconds.into_iter().for_each(|seconds| self.recovery_time.observe(seconds as f64));
        }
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

#[cfg(test)]
mod released;
#[cfg(test)]
mod tests;
