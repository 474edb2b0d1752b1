//! The world as the model's cluster. The snapshot is its store, except for Nodes and pods.

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use picket_api::ceph_backend::MonitorRoute;
use serde_json::json;

use super::World;
use crate::answer::{self, Answer, Deleted, Error, Kind, Lesson};
use crate::ceph_daemons::Daemon;
use crate::model::{self, Cluster};
use crate::monitors::{Blocklist, Change, Command, MonitorError};
use crate::plan::Action;
use crate::retry::Outcome;
use crate::snapshot::{
    Attachment, FENCED_REASON, FencePath, PathLease, PathPod, PinnedPod, Pod, PodState,
};

impl World {
    /// Whether the action has failed, and its next try is not due yet.
    pub(super) fn backs_off(&self, action: &Action) -> bool {
        self.snapshot.failures.contains_key(&action.key()) && !self.retries.allows(action, self.now)
    }

    /// Returns whether it succeeded.
    pub(super) fn execute(&mut self, action: &Action) -> bool {
        let now = self.now;
        let Answer { outcome, lesson } = model::carry_out(self, action, now);
        lesson(&mut self.snapshot, now);
        let is_ok = outcome == Outcome::Ok;
        self.retries.note(action, outcome, now);
        is_ok
    }

    fn allow(&self, request: &str) -> Result<(), Error> {
        if self.unanswered.contains(request) {
            return Err(Error::Unknown("no answer in time".into()));
        }
        if self.denied.contains(request) {
            return Err(Error::Refused(r#"admission webhook "guard" denied the request"#.into()));
        }
        Ok(())
    }

    /// Promise P1, checked in every test.
    fn assert_fenced(&self, node: &str) {
        for address in self.machines[node].address.split_whitespace() {
            let cidr = ipnet::IpNet::from(address.parse::<std::net::IpAddr>().unwrap());
            assert!(
                self.blocklist.contains(&cidr.to_string())
                    || self.monitors.plain.contains(&cidr.addr()),
                "{node} is evacuated while {address} is not fenced"
            );
        }
        assert!(
            !self.machines[node].has_node || self.is_tainted(node),
            "{node} is evacuated while it can take new pods"
        );
    }
}

impl Cluster for World {
    fn get<K: Kind>(&mut self, name: &str) -> Option<K> {
        K::store(&mut self.snapshot).get(name).cloned()
    }

    fn store<K: Kind>(&mut self, object: K) -> K {
        let name = K::key(object.meta());
        World::store(self, K::store, object);
        self.get(&name).unwrap()
    }

    fn admit(&mut self, action: &Action) -> Result<(), Error> {
        if let Action::RemovePods { node, .. }
        | Action::ReleaseVolumes { node, .. }
        | Action::DeleteAttachments { node, .. } = action
        {
            self.assert_fenced(node);
        }
        self.allow(action.into()).and(self.allow(&action.key()))
    }

    fn read_node(&mut self, name: &str) -> Option<Lesson> {
        if std::mem::take(&mut self.misses_taints) {
            self.publish_node(name);
        }
        Some(answer::nothing())
    }

    fn node(&mut self, name: &str) -> Option<core::Node> {
        let mut node = self.node_object(name);
        node["metadata"]["resourceVersion"] =
            json!(self.snapshot.nodes.get(name)?.resource_version);
        node["spec"]["taints"] = self.machines[name].taints.clone();
        serde_json::from_value(node).unwrap()
    }

    fn store_node(&mut self, node: core::Node) -> Lesson {
        let (name, status) = (node.name_any(), node.status.unwrap());
        let machine = self.machine(&name);
        machine.taints = json!(node.spec.unwrap().taints);
        machine.room = if status.allocatable.unwrap()["pods"].0 == "0" { "0" } else { "110" };
        machine.volumes_in_use = status.volumes_in_use.unwrap();
        let conditions = status.conditions.into_iter().flatten().filter(|it| it.type_ != "Ready");
        machine.conditions = conditions.map(|it| (it.type_.clone(), json!(it))).collect();
        self.publish_node(&name);
        answer::nothing()
    }

    fn pods(&mut self, node: &str) -> Vec<Pod> {
        let pods = self.machines.get(node).into_iter().flat_map(|machine| machine.pods.clone());
        pods.filter_map(|pod| Pod::from_api(serde_json::from_value(pod).unwrap())).collect()
    }

    fn mark_failed(&mut self, node: &str, pod: &Pod) -> Result<(), Error> {
        self.allow(&format!("pod/{}/status", pod.name))?;
        let mut pods = self.machine(node).pods.iter_mut();
        let stored = pods.find(|it| it["metadata"]["uid"] == pod.uid).ok_or(Error::Conflict)?;
        let why = json!({"type": "DisruptionTarget", "status": "True", "reason": FENCED_REASON});
        stored["status"] = json!({"phase": "Failed", "conditions": [why]});
        Ok(())
    }

    fn delete_pod(&mut self, node: &str, pod: &Pod, by_force: bool) -> Result<Deleted, Error> {
        self.allow(&format!("pod/{}", pod.name))?;
        self.deleted.push((pod.name.clone(), by_force));
        self.machine(node).pods.retain(|it| it["metadata"]["uid"] != pod.uid);
        Ok(Deleted::Gone)
    }

    fn attachments(&mut self, node: &str) -> Vec<Attachment> {
        self.machines[node].attachments.clone()
    }

    fn delete_attachment(&mut self, node: &str, attachment: &Attachment) -> Result<(), Error> {
        let all = &mut self.machine(node).attachments;
        all.retain(|it| it != attachment || !(it.is_being_deleted || it.finalizers.is_empty()));
        all.iter_mut().filter(|it| *it == attachment).for_each(|it| it.is_being_deleted = true);
        Ok(())
    }

    fn fence_path(&mut self) -> FencePath {
        self.path.clone()
    }

    fn clear_fence_path(&mut self, leases: &[PathLease], pods: &[PathPod]) -> Result<(), Error> {
        for lease in leases {
            *self.path.leases.iter_mut().find(|it| it.name == lease.name).unwrap() = lease.clone();
        }
        self.path.pods.retain(|pod| !pods.contains(pod));
        self.path.controllers.retain(|pod| !pods.contains(pod));
        Ok(())
    }

    fn blocklist(&mut self, route: &MonitorRoute) -> Result<Blocklist, MonitorError> {
        self.list(route)
    }

    fn edit_blocklist(&mut self, command: &Command, change: Change) -> Result<(), MonitorError> {
        self.edit(&command.route, &command.keys, change)
    }

    fn daemons(&mut self, route: &MonitorRoute) -> Result<Vec<Daemon>, MonitorError> {
        self.list(route).map(|_| self.ceph.up.clone())
    }

    fn answers(&mut self, daemon: &Daemon) -> bool {
        !self.ceph.silent.contains(&daemon.name)
    }

    fn mark(&mut self, _: &MonitorRoute, daemons: &[Daemon]) -> Result<(), MonitorError> {
        assert!(!self.blocklist.is_empty(), "a daemon is marked before any fence");
        self.ceph.mark(daemons)
    }

    fn pinned_pods(&mut self) -> Vec<PinnedPod> {
        let pods = self.ceph.waiting.iter().map(|it| serde_json::from_value(it.clone()).unwrap());
        pods.filter_map(PinnedPod::from_api).collect()
    }

    fn pod_states(&mut self, _: &str) -> Vec<PodState> {
        let pods = self.replacements.iter().map(|it| serde_json::from_value(it.clone()).unwrap());
        pods.filter_map(PodState::from_api).collect()
    }

    fn retry_start(&mut self, pod: &str) {
        self.retried.push(pod.to_owned());
    }

    fn fencing_flag(&mut self) -> Option<String> {
        self.fencing_flag.clone()
    }
}

#[test]
fn what_is_denied_is_reported_and_is_done_once_it_is_allowed() {
    for (denied, refusal) in
        [("SetTaints", None), ("CreateFence", Some(false)), ("pod/db", Some(true))]
    {
        let mut world = World::new(3);
        world.denied.insert(denied.into());
        world.lose_n2();
        assert_eq!(world.deleted, [], "{denied}");
        assert!(world.snapshot.failures.values().any(|it| it.contains("guard")), "{denied}");
        let refusals = world.snapshot.refusals.values().map(|it| it.is_marked_failed);
        assert_eq!(Vec::from_iter(refusals), Vec::from_iter(refusal), "{denied}");
        world.denied.clear();
        world.run(90);
        assert_eq!(world.deleted, [("db".to_owned(), true)], "{denied}");
        assert!(world.snapshot.failures.is_empty() && world.snapshot.refusals.is_empty());
    }
}
