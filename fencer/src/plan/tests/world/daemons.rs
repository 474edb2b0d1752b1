//! A stand-in for Ceph's OSDs and MDSs, and for the scheduler of Rook's pinned pods.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::World;
use crate::ceph_daemons::{Daemon, Role};
use crate::monitors::MonitorError;

#[derive(Default)]
pub struct Daemons {
    pub up: Vec<Daemon>,
    /// The names of those that the fencer does not reach.
    pub silent: BTreeSet<String>,
    /// Each that a command has marked, however often.
    pub marked: Vec<String>,
    /// A marked daemon comes back at once.
    pub come_back: bool,
    pub error_of_marking: Option<MonitorError>,
    /// A command that fails is carried out all the same.
    pub marks_despite_error: bool,
    /// Pods that are on no node.
    pub waiting: Vec<Value>,
    pub scheduler_is_down: bool,
}

impl Daemons {
    pub fn add(&mut self, name: &str, host: &str, role: Role) {
        let (instance, address) = (self.up.len() as u64, ([10, 244, 0, 9], 6800).into());
        self.up.push(Daemon {
            name: name.into(),
            instance,
            host: Some(host.into()),
            address,
            role,
        });
    }

    pub(super) fn mark(&mut self, daemons: &[Daemon]) -> Result<(), MonitorError> {
        if self.error_of_marking.is_none() || self.marks_despite_error {
            self.marked.extend(daemons.iter().map(|it| it.name.clone()));
            let marked = Vec::from_iter(self.up.extract_if(.., |it| daemons.contains(it)));
            let again = marked.into_iter().map(|it| Daemon { instance: it.instance + 100, ..it });
            self.up.extend(again.filter(|_| self.come_back));
        }
        self.error_of_marking.clone().map_or(Ok(()), Err)
    }
}

impl World {
    /// Its replacement waits for the node.
    pub fn evict_monitor(&mut self, node: &str) {
        let labels = json!({"kubernetes.io/hostname": node});
        self.machine(node).labels = labels.clone();
        self.ceph.waiting.push(json!({
            "metadata": {"name": "mon", "namespace": "rook-ceph"},
            "spec": {"containers": [], "nodeSelector": labels},
        }));
    }

    pub(super) fn run_scheduler(&mut self) {
        let (machines, is_down) = (&self.machines, self.ceph.scheduler_is_down);
        self.ceph.waiting.retain(|pod| {
            let node = pod["spec"]["nodeSelector"]["kubernetes.io/hostname"].as_str().unwrap();
            is_down || machines[node].taints != json!([])
        });
    }
}
