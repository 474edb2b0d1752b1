//! What an operator sets and reads in the stories about triggers and limits.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use picket_api::Failover;
use picket_api::failover::Phase;
use picket_lab::{Lab, Storage, Writer, holds_for, wait_until};
use serde_json::{Value, json};

use crate::expect::{self, DEADLINE, LONG_ENOUGH};

pub const FAR_FUTURE: &str = "2100-01-01T00:00:00Z";

/// Merges this into the policy's spec, and returns when the fencer has seen it.
pub fn set_policy(lab: &Lab, spec: Value) -> Result<()> {
    lab.patch("failoverpolicy/default", &json!({ "spec": spec }))?;
    wait_until("the fencer to see the policy", DEADLINE, || {
        let policy = lab.get("failoverpolicy/default")?;
        Ok(policy["status"]["observedGeneration"] == policy["metadata"]["generation"])
    })
}

/// Starts an RBD writer on each node, and cordons them, so that a pod that moves goes to n1.
pub fn start_writer_on_each<'a>(lab: &'a Lab, nodes: &[&str]) -> Result<Vec<Writer<'a>>> {
    let start = |node: &&str| {
        let writer = lab.start_writer(&format!("on-{node}"), Storage::Rbd, node)?;
        lab.kubectl(&["cordon", node])?;
        Ok(writer)
    };
    nodes.iter().map(start).collect()
}

pub fn no_failover_for(lab: &Lab, period: Duration) -> Result<()> {
    holds_for("there is no Failover", period, || Ok(lab.failovers()?.is_empty()))
}

/// The nodes' failovers come to wait in `Pending` for this reason, and stay there.
pub fn held(lab: &Lab, nodes: &[&str], reason: &str) -> Result<()> {
    for node in nodes {
        lab.wait_for_failover(node, Phase::Pending, reason, DEADLINE)?;
    }
    holds_for(&format!("{reason} holds {nodes:?}"), LONG_ENOUGH, || {
        let failovers = lab.failovers()?;
        let pending: Vec<_> = failovers.iter().filter(|it| it.phase() == Phase::Pending).collect();
        Ok(nodes.iter().all(|node| pending.iter().any(|it| it.spec.node_name == *node)))
    })?;
    expect::nothing_fenced(lab)
}

/// Each writer's latest owner has a write acknowledged that begins from now on.
pub fn writes_go_on(writers: &[Writer]) -> Result<()> {
    let now = SystemTime::now();
    writers.iter().try_for_each(|writer| {
        wait_until(&format!("{} to write", writer.name()), DEADLINE, || {
            Ok(writer.owners()?.last().is_some_and(|owner| owner.last.begun.system_time() > now))
        })
    })
}

/// When the failover's timeline first had this reason.
pub fn time_of(failover: &Failover, reason: &str) -> Option<SystemTime> {
    let entry = failover.status.as_ref()?.timeline.iter().find(|entry| entry.reason == reason)?;
    Some(entry.time.0.into())
}
