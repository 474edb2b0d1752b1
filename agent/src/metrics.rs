//! The report, as Prometheus metrics.

use picket_api::daemon::endpoint::register;
use picket_api::node_health::{ClientKind, Report};
use prometheus::{IntCounterVec, IntGaugeVec, Registry, opts};
use strum::VariantArray;

pub struct Metrics {
    addresses: IntGaugeVec,
    monitors: IntGaugeVec,
    peers: IntGaugeVec,
    clients: IntGaugeVec,
    writes: IntCounterVec,
}

impl Metrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let gauge = |name: &str, help: &str, labels| {
            register(registry, IntGaugeVec::new(opts!(name, help), labels))
        };
        let writes = opts!("picket_agent_reports_total", "Writes of the report, by outcome.");
        Ok(Self {
            addresses: gauge(
                "picket_agent_ceph_address",
                "1 for each address that Ceph may know this node by.",
                &["backend", "address"],
            )?,
            monitors: gauge(
                "picket_agent_monitor_reachable",
                "Whether the last handshake with a monitor succeeded.",
                &["backend", "monitor"],
            )?,
            peers: gauge(
                "picket_agent_peer_state",
                "1 for the state of each node that this one is a witness of.",
                &["peer", "state"],
            )?,
            clients: gauge(
                "picket_agent_ceph_clients",
                "Ceph clients on this node. Absent while the count is not known.",
                &["kind"],
            )?,
            writes: register(registry, IntCounterVec::new(writes, &["outcome"]))?,
        })
    }

    /// Replaces every series, so that each vanishes with its subject.
    pub fn show(&self, report: &Report) {
        [&self.addresses, &self.monitors, &self.peers, &self.clients]
            .iter()
            .for_each(|gauge| gauge.reset());
        for backend in &report.backends {
            for address in &backend.addresses {
                self.addresses.with_label_values(&[&backend.name, &address.to_string()]).set(1);
            }
            for monitor in &backend.monitors {
                self.monitors
                    .with_label_values(&[&backend.name, &monitor.name])
                    .set(monitor.reachable.into());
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

    pub fn count_write(&self, outcome: &str) {
        self.writes.with_label_values(&[outcome]).inc();
    }
}
