//! What the kubelets and the agents write.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use picket_api::node_health::{ClientsReport, NodeHealthSpec, NodeHealthStatus};
use serde_json::{Value, json};

use super::{Machine, TICK, World};
use crate::time::Moment;

impl World {
    pub(super) fn run_machines(&mut self) {
        // Turning objects into JSON and back would be most of every test's time.
        for name in Vec::from_iter(self.machines.keys().cloned()) {
            if !self.is_published(&name) {
                self.publish_node(&name);
            }
            let Machine { agent_runs, is_privileged, kubelet_runs, lie, lease_seconds, .. } =
                self.machines[&name];
            if self
                .snapshot
                .agents
                .get(&name)
                .is_none_or(|pod| (pod.is_ready, pod.is_privileged) != (agent_runs, is_privileged))
            {
                let agent =
                    json!({"name": "agent", "args": is_privileged.then_some(["--allow-cleanup"])});
                let conditions =
                    json!([{"type": "Ready", "status": if agent_runs { "True" } else { "False" }}]);
                self.put(|s| &mut s.agents, json!({"metadata": {"name": name}, "spec": {"nodeName": name, "containers": [agent]}, "status": {"conditions": conditions}}));
            }
            // Four times in the Lease's duration, plus jitter.
            let period = lease_seconds * 250 + TICK.as_millis();
            if kubelet_runs
                && self.now.since(Moment::default()).as_millis() % period == TICK.as_millis()
            {
                let spec = json!({"renewTime": MicroTime(self.wall()), "leaseDurationSeconds": lease_seconds});
                self.put(|s| &mut s.leases, json!({"metadata": {"name": name}, "spec": spec}));
            }
            if let Some(mut health) =
                self.snapshot.healths.get(&name).filter(|_| agent_runs).cloned()
            {
                let mut report = self.report(&self.machines[&name], &health.spec);
                lie(&mut report);
                let status = Value::from_iter([("report", report)]);
                let status: NodeHealthStatus = serde_json::from_value(status).unwrap();
                health.status.get_or_insert_default().report = status.report;
                self.store(|s| &mut s.healths, health);
            }
        }
    }

    fn is_published(&self, name: &str) -> bool {
        let (machine, last) = (&self.machines[name], self.published.get(name));
        self.snapshot.nodes.get(name).is_some()
            && last.is_some_and(|last| last.0 == *machine && last.1 == self.misses_taints)
    }

    pub fn publish_node(&mut self, name: &str) {
        let machine = &self.machines[name];
        if machine.has_node {
            self.published.insert(name.to_owned(), (machine.clone(), self.misses_taints));
            self.put(|s| &mut s.nodes, self.node_object(name));
        }
    }

    pub(super) fn node_object(&self, name: &str) -> Value {
        let machine = &self.machines[name];
        let ready = json!({"type": "Ready", "status": machine.ready});
        let conditions: Vec<_> = machine.conditions.values().chain([&ready]).collect();
        let addresses =
            machine.node_addresses.iter().map(|it| json!({"type": "InternalIP", "address": it}));
        json!({
            "metadata": {"name": name, "uid": machine.node_uid.as_ref().unwrap_or(&machine.system_uuid), "labels": machine.labels, "annotations": machine.annotations},
            "spec": {"taints": (!self.misses_taints).then_some(&machine.taints), "podCIDRs": machine.pod_cidrs},
            "status": {
                "addresses": addresses.collect::<Vec<_>>(),
                "capacity": {"pods": "110"},
                "allocatable": {"pods": machine.room},
                "conditions": conditions,
                "nodeInfo": {"bootID": machine.boot_id, "systemUUID": machine.system_uuid},
                "volumesInUse": machine.volumes_in_use,
            },
        })
    }

    fn report(&self, machine: &Machine, orders: &NodeHealthSpec) -> Value {
        let roll_call = orders.roll_call;
        let peers = orders.peers.iter().map(|peer| match self.machines.get(&peer.name).and_then(|peer| peer.silent_since) {
            Some(since) => json!({"name": peer.name, "rollCall": roll_call, "state": "Silent", "silentForMs": self.now.since(since).as_millis() as u64}),
            None => json!({"name": peer.name, "rollCall": roll_call, "state": "Alive"}),
        });
        let monitors =
            json!([{"name": "m", "rollCall": roll_call, "reachable": machine.reaches_monitor}]);
        let addresses: Vec<_> = machine.address.split_whitespace().collect();
        let local = if machine.is_behind_nat { &[] } else { &addresses[..] };
        let backends = orders.backends.iter().map(
            |backend| json!({"name": backend.name, "addresses": addresses, "localAddresses": local, "monitors": monitors}),
        );
        json!({
            "time": Time(self.wall()),
            "nodeUID": orders.node_uid,
            "bootID": machine.boot_id,
            "rollCall": roll_call,
            "cleanupError": machine.cleanup_error,
            "peers": peers.collect::<Vec<_>>(),
            "backends": backends.collect::<Vec<_>>(),
            "clients": ClientsReport { roll_call, ..machine.clients.clone() },
        })
    }
}
