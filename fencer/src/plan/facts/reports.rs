//! What the agents have reported, and which nodes reach which Ceph cluster by that.

use std::time::Duration;

use picket_api::NodeHealth;
use picket_api::node_health::{FENCEABLE, Report};

use super::{Backend, Facts, Topic};
use crate::plan::timing::{ANSWER_LIFETIME, REPORT_LIFETIME};
use crate::snapshot::Node;

/// Why a node's report does not speak for it now.
#[derive(Clone, Copy, Debug)]
pub enum OutOfDate {
    Missing,
    Is(&'static str),
}

/// The guard `this-boot`.
fn is_of_this_boot(report: &Report, node: &Node) -> bool {
    report.boot_id == node.boot_id
}

impl<'a> Facts<'a> {
    /// The node's last report, however old.
    pub fn report(&self, node: &str) -> Option<&'a Report> {
        self.snapshot.healths.get(node).and_then(NodeHealth::report)
    }

    /// The report, if it speaks for the machine and the boot that the kubelet does.
    pub fn current_report(&self, node: &Node) -> Result<&'a Report, OutOfDate> {
        let report = self.report(&node.name).ok_or(OutOfDate::Missing)?;
        // Both times are from the node's own clock.
        let renewed = self.snapshot.leases.get(&node.name).and_then(|lease| lease.renew_time);
        let lag = renewed
            .and_then(|renewed| Duration::try_from(renewed.duration_since(report.time.0)).ok());
        // A deleted Node's Lease is gone too, so the last judgement of the report's age stands.
        let was_out_of_date = || {
            let status = self.snapshot.healths.get(&node.name).and_then(|it| it.status.as_ref());
            let mut conditions = status.into_iter().flat_map(|status| &status.conditions);
            conditions.any(|it| it.type_ == FENCEABLE && it.reason == "ReportOutOfDate")
        };
        if report.node_uid != node.uid {
            Err(OutOfDate::Is("for an earlier Node of this name"))
        } else if !is_of_this_boot(report, node) {
            Err(OutOfDate::Is("from another boot than the kubelet's"))
        } else if lag > Some(REPORT_LIFETIME) || (node.is_deleted && was_out_of_date()) {
            Err(OutOfDate::Is("much older than the kubelet's last heartbeat"))
        } else {
            Ok(report)
        }
    }

    /// A step of the node's clock ages its report, and the next heartbeat may be minutes away.
    pub fn ask_for_a_new_report(&self, node: &str) {
        self.roll_call(node, Topic::NewReport, &[], ANSWER_LIFETIME);
    }

    /// Whether a number in the node's report answers that roll call. One that the node has not
    /// been sent would answer all those to come, even after the node is lost.
    pub fn answers(&self, node: &str, said: i64, roll_call: i64) -> bool {
        let sent = self.snapshot.healths.get(node).map(|health| health.spec.roll_call);
        sent.is_some_and(|sent| (roll_call..=sent).contains(&said))
    }

    /// The node's report, if it answers that roll call.
    pub fn answer(&self, node: &str, roll_call: i64) -> Option<&'a Report> {
        self.report(node).filter(|report| self.answers(node, report.roll_call, roll_call))
    }

    pub fn nodes_on(&self, backend: &Backend) -> impl Iterator<Item = &'a Node> {
        self.snapshot.nodes.values().filter(|node| backend.nodes.contains(node))
    }

    /// The backend's Ready nodes whose present addresses are not known.
    pub fn unreported_nodes<'b>(&self, backend: &'b Backend) -> &'b [String] {
        let is_unreported = |node: &&Node| {
            node.ready == Some(true)
                && (self.current_report(node).is_err()
                    || self.last_addresses(&node.name, &backend.name).is_empty())
        };
        backend.unreported_nodes.get_or_init(|| {
            self.nodes_on(backend).filter(is_unreported).map(|node| node.name.clone()).collect()
        })
    }

    /// By the handshakes since that roll call. `None` until the agent has tried every monitor.
    pub fn reaches(&self, node: &str, backend: &str, roll_call: i64) -> Option<bool> {
        let health = self.snapshot.healths.get(node)?;
        let ordered = health.spec.backends.iter().find(|ordered| ordered.name == backend)?;
        let monitors = &health.report()?.backend(backend)?.monitors;
        let tried = || monitors.iter().filter(|it| self.answers(node, it.roll_call, roll_call));
        let reached = tried().any(|monitor| monitor.reachable);
        (reached || tried().count() == ordered.monitors.len()).then_some(reached)
    }

    /// The Ready nodes that reach the backend.
    pub fn reaching(&self, backend: &Backend) -> impl Iterator<Item = &'a str> {
        (self.nodes_on(backend))
            .filter(|node| node.ready == Some(true) && self.current_report(node).is_ok())
            .map(|node| node.name.as_str())
            .filter(|node| self.reaches(node, &backend.name, 0) == Some(true))
    }

    /// A backend that the node does not reach, while most other nodes do.
    pub fn lost_backend(&self, node: &Node) -> Option<&Backend<'a>> {
        self.current_report(node).ok()?;
        self.backends_of(node).find(|backend| {
            let by_most = || self.are_most_others(backend, self.reaching(backend).count());
            self.reaches(&node.name, &backend.name, 0) == Some(false)
                && *backend.is_reached_by_most.get_or_init(by_most)
        })
    }

    /// Whether there could be such a backend, if one other node falsely denies that it reaches it.
    pub fn may_have_lost_a_backend(&self, node: &Node) -> bool {
        self.backends_of(node).any(|backend| {
            self.reaches(&node.name, &backend.name, 0) == Some(false)
                && self.are_most_others(backend, self.reaching(backend).count() + 1)
        })
    }

    /// Whether this many are most of the backend's nodes, but for one.
    pub fn are_most_others(&self, backend: &Backend, nodes: usize) -> bool {
        2 * nodes > self.nodes_on(backend).count().saturating_sub(1)
    }
}
