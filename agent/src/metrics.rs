//! The report, as Prometheus metrics.

use std::sync::{Mutex, PoisonError};

use picket_api::node_health::{ClientKind, Report};
use picket_daemon::endpoint::register;
use prometheus::{GaugeVec, IntCounterVec, IntGaugeVec, Registry, opts};
use strum::VariantArray;

use crate::finding::Finding;
use crate::health::{Health, State};
use crate::mounts::VolumeHealth;

pub struct Metrics {
    addresses: IntGaugeVec,
    monitors: IntGaugeVec,
    monitor_latency: GaugeVec,
    peers: IntGaugeVec,
    clients: IntGaugeVec,
    conditions: IntGaugeVec,
    findings: IntGaugeVec,
    link_up: IntGaugeVec,
    link_mtu: IntGaugeVec,
    link_errors: IntCounterVec,
    link_carrier_changes: IntCounterVec,
    volumes: IntGaugeVec,
    shown_volumes: Mutex<Vec<VolumeHealth>>,
    writes: IntCounterVec,
}

impl Metrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let options = |name: &str, help: &str| opts!(format!("picket_agent_{name}"), help);
        let gauge =
            |name, help, labels| register(registry, IntGaugeVec::new(options(name, help), labels));
        let counter = |name, help, labels| {
            register(registry, IntCounterVec::new(options(name, help), labels))
        };
        let latency =
            options("monitor_latency_seconds", "The time of the last handshake with a monitor.");
        Ok(Self {
            shown_volumes: Mutex::default(),
            addresses: gauge(
                "ceph_address",
                "1 for each address that Ceph may know this node by.",
                &["backend", "address"],
            )?,
            monitors: gauge(
                "monitor_reachable",
                "Whether the last handshake with a monitor succeeded.",
                &["backend", "monitor"],
            )?,
            monitor_latency: register(registry, GaugeVec::new(latency, &["backend", "monitor"]))?,
            peers: gauge(
                "peer_state",
                "1 for the state of each node that this one is a witness of.",
                &["peer", "state"],
            )?,
            clients: gauge(
                "ceph_clients",
                "Ceph clients on this node. Absent while the count is not known.",
                &["kind"],
            )?,
            conditions: gauge(
                "condition",
                "1 for the status of each condition.",
                &["type", "status"],
            )?,
            findings: gauge(
                "finding",
                "1 for each thing that is sick.",
                &["area", "reason", "subject"],
            )?,
            link_up: gauge("link_up", "Whether a link is enabled and has carrier.", &["link"])?,
            link_mtu: gauge("link_mtu_bytes", "A link's MTU.", &["link"])?,
            link_errors: counter(
                "link_errors_total",
                "A link's receive and transmit errors.",
                &["link"],
            )?,
            link_carrier_changes: counter(
                "link_carrier_changes_total",
                "How often a link has lost or gained carrier.",
                &["link"],
            )?,
            volumes: gauge(
                "volume_healthy",
                "Whether a CSI volume is healthy. Absent while that is not known.",
                &["persistent_volume", "driver"],
            )?,
            writes: counter("reports_total", "Writes of the report, by outcome.", &["outcome"])?,
        })
    }

    /// Replaces every series of the report, so that each vanishes with its subject.
    pub fn show_report(&self, report: &Report) {
        [&self.addresses, &self.monitors, &self.peers, &self.clients]
            .iter()
            .for_each(|gauge| gauge.reset());
        self.monitor_latency.reset();
        for backend in &report.backends {
            for address in &backend.addresses {
                self.addresses.with_label_values(&[&backend.name, &address.to_string()]).set(1);
            }
            for monitor in &backend.monitors {
                let labels = [&backend.name, &monitor.name];
                self.monitors.with_label_values(&labels).set(monitor.reachable.into());
                if let Some(latency) = monitor.latency_us {
                    self.monitor_latency.with_label_values(&labels).set(latency as f64 / 1e6);
                }
            }
        }
        for peer in &report.peers {
            self.peers.with_label_values(&[peer.name.as_str(), peer.state.into()]).set(1);
        }
        if let Some(clients) =
            report.clients.as_ref().filter(|clients| clients.incomplete.is_none())
        {
            for kind in ClientKind::VARIANTS {
                let count = clients.found.iter().filter(|client| client.kind == *kind).count();
                self.clients.with_label_values(&[<&str>::from(kind)]).set(count as i64);
            }
        }
    }

    /// The same for the checks.
    pub fn show_health(&self, health: &Health, conditions: &[State], findings: &[Finding]) {
        [&self.conditions, &self.findings, &self.link_up, &self.link_mtu]
            .iter()
            .for_each(|gauge| gauge.reset());
        [&self.link_errors, &self.link_carrier_changes].iter().for_each(|counter| counter.reset());
        for state in conditions {
            self.conditions.with_label_values(&[state.type_, state.status]).set(1);
        }
        for finding in findings {
            self.findings
                .with_label_values(&[
                    finding.area.into(),
                    finding.reason.into(),
                    finding.subject.as_str(),
                ])
                .set(1);
        }
        for (_, link) in health.links() {
            self.link_up.with_label_values(&[&link.name]).set(link.is_up().into());
            self.link_mtu.with_label_values(&[&link.name]).set(link.mtu.into());
            for (counter, value) in [
                (&self.link_errors, link.errors),
                (&self.link_carrier_changes, link.carrier_changes.into()),
            ] {
                // A link that serves both areas comes twice.
                let counter = counter.with_label_values(&[&link.name]);
                counter.inc_by(value.saturating_sub(counter.get()));
            }
        }
        self.show_volumes(health.volumes());
    }

    /// They are many, and seldom change.
    fn show_volumes(&self, volumes: &[VolumeHealth]) {
        let mut shown = self.shown_volumes.lock().unwrap_or_else(PoisonError::into_inner);
        if *shown == volumes {
            return;
        }
        *shown = volumes.to_vec();
        self.volumes.reset();
        // Inline volumes of different pods can share a name, and then a sick one shows.
        for healthy in [true, false] {
            for volume in volumes.iter().filter(|volume| volume.healthy == Some(healthy)) {
                self.volumes.with_label_values(&[&volume.name, &volume.driver]).set(healthy.into());
            }
        }
    }

    pub fn count_write(&self, outcome: &str) {
        self.writes.with_label_values(&[outcome]).inc();
    }
}

#[cfg(test)]
mod tests {
    use picket_api::checks::Area;
    use serde_json::json;

    use super::*;
    use crate::finding::Reason;
    use crate::{mounts, network};

    #[test]
    fn no_released_metric_is_gone() {
        let registry = Registry::new();
        let metrics = Metrics::new(&registry).unwrap();
        let monitor = json!({"name": "m", "rollCall": 0, "reachable": true, "latencyUs": 1});
        let report = json!({
            "time": "2026-01-01T00:00:00Z", "nodeUID": "", "bootID": "", "rollCall": 0,
            "backends": [{"name": "ceph", "addresses": ["10.0.0.1"], "monitors": [monitor]}],
            "peers": [{"name": "n2", "rollCall": 0, "state": "Alive"}],
            "clients": {"rollCall": 0},
        });
        metrics.show_report(&serde_json::from_value(report).unwrap());

        let links = vec![(Area::Network, Default::default())];
        let volume =
            mounts::VolumeHealth { name: "pv".into(), driver: "d".into(), healthy: Some(true) };
        let health = Health {
            network: Some(Ok(network::Outcome { links, ..Default::default() })),
            mounts: Some(Ok(mounts::Outcome { volumes: vec![volume], ..Default::default() })),
            ..Default::default()
        };
        let conditions = health.assess(&[], &[], &Default::default()).conditions;
        let finding = Finding::new(Area::Network, Reason::LinkDown, "eth0", "");
        metrics.show_health(&health, &conditions, &[finding]);
        metrics.count_write("ok");
        picket_released::assert_kept("metrics", "agent", picket_released::metrics(&registry));
    }
}
