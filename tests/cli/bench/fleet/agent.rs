//! A simulated agent. It follows its orders as a real one does, and takes as long to find a peer silent.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use picket_api::node_health::{
    BackendOrders, BackendReport, ClientsReport, FENCERS_CONDITIONS, MonitorReport, NodeHealthSpec,
    PROBE_WINDOW, Peer, PeerReport, PeerState, Report,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::specimens::Member;

/// Since when each node that is off has been so.
pub type Lost = HashMap<String, Instant>;

pub struct Agent {
    member: Member,
    /// Its `NodeHealth`, as the API server last showed it.
    object: Value,
    pub orders: NodeHealthSpec,
    said: Option<Report>,
    /// The roll call before the present one, and when that ended.
    earlier: (i64, Instant),
    /// It has written on the strength of `object`, and waits to see the result.
    is_waiting: bool,
}

impl Agent {
    pub fn new(object: Value, before: Option<&Self>) -> Result<Self> {
        let name = object["metadata"]["name"].as_str();
        let member = name.and_then(Member::named).context("it is no member of the fleet")?;
        let orders = NodeHealthSpec::deserialize(&object["spec"])?;
        let earlier = match before {
            Some(before) if before.orders.roll_call == orders.roll_call => before.earlier,
            _ => (before.map_or(0, |it| it.orders.roll_call), Instant::now()),
        };
        let said = Report::deserialize(&object["status"]["report"]).ok();
        Ok(Self { member, object, orders, said, earlier, is_waiting: false })
    }

    pub fn object(&self) -> &Value {
        &self.object
    }

    pub fn watches_any(&self, lost: &Lost) -> bool {
        self.orders.peers.iter().any(|peer| lost.contains_key(&peer.name))
    }

    /// Its `NodeHealth` with a new report, if there is news or a heartbeat is due.
    pub fn speak(
        &mut self,
        lost: &Lost,
        volumes: u32,
        specimen: &Value,
        is_due: bool,
    ) -> Option<Value> {
        let report = self.report(lost, volumes)?;
        let is_news = self.said.as_ref().is_none_or(|said| timeless(said) != timeless(&report));
        if self.is_waiting || !(is_news || is_due) {
            return None;
        }
        self.is_waiting = true;
        let mut object = self.object.clone();
        if self.said.is_none() {
            let conditions = |object: &Value| {
                object["status"]["conditions"].as_array().cloned().unwrap_or_default()
            };
            let mut own = conditions(specimen);
            own.retain(|it| FENCERS_CONDITIONS.iter().all(|theirs| it["type"] != *theirs));
            own.extend(conditions(&object));
            object["status"] = specimen["status"].clone();
            object["status"]["conditions"] = own.into();
            object["metadata"]["managedFields"] = specimen["metadata"]["managedFields"].clone();
        }
        object["status"]["report"] = json!(report);
        Some(object)
    }

    fn report(&self, lost: &Lost, volumes: u32) -> Option<Report> {
        let roll_call = self.orders.roll_call;
        let (found, pod_volumes) = (0..volumes).map(|volume| self.member.client(volume)).unzip();
        Some(Report {
            time: Time(Timestamp::now()),
            node_uid: self.orders.node_uid.clone(),
            boot_id: self.orders.node.as_ref()?.boot_id.clone(),
            roll_call,
            backends: self.orders.backends.iter().map(|backend| self.backend(backend)).collect(),
            peers: self.orders.peers.iter().map(|peer| self.peer(peer, lost)).collect(),
            clients: Some(ClientsReport { roll_call, incomplete: None, found, pod_volumes }),
            cleanup_error: None,
        })
    }

    fn backend(&self, backend: &BackendOrders) -> BackendReport {
        let monitor = |name: &String| MonitorReport {
            name: name.clone(),
            roll_call: self.orders.roll_call,
            reachable: true,
            latency_us: Some(500),
            error: None,
        };
        BackendReport {
            name: backend.name.clone(),
            addresses: vec![self.member.storage_address().into()],
            local_addresses: vec![self.member.storage_address().into()],
            floating_addresses: Vec::new(),
            monitors: backend.monitors.iter().map(monitor).collect(),
        }
    }

    fn peer(&self, peer: &Peer, lost: &Lost) -> PeerReport {
        let gone_for = lost.get(&peer.name).map(Instant::elapsed);
        let silent_for = gone_for.filter(|time| *time >= PROBE_WINDOW);
        // A probe that nothing answers takes its whole window.
        let is_probing = gone_for.is_some() && self.earlier.1.elapsed() < PROBE_WINDOW;
        PeerReport {
            name: peer.name.clone(),
            roll_call: if is_probing { self.earlier.0 } else { self.orders.roll_call },
            state: if silent_for.is_some() { PeerState::Silent } else { PeerState::Alive },
            silent_for_ms: silent_for.as_ref().map(Duration::as_millis).map(|ms| ms as u64),
        }
    }
}

fn timeless(report: &Report) -> Report {
    let mut report = Report { time: Time(Timestamp::UNIX_EPOCH), ..report.clone() };
    report.peers.iter_mut().for_each(|peer| peer.silent_for_ms = None);
    report
}
