//! Stand-ins for the scheduler and for the controllers of nodes, workloads and attachments.

use super::api::{self, OUT_OF_SERVICE};
use super::layout::{Controller, NODES, Protection};
use super::machine::Mover;
use super::time::{MINUTE, Ms, SECOND};
use super::{Event, World, note};

pub const NODE_GRACE: Ms = 45 * SECOND;
pub const EVICT_AFTER: Ms = 5 * MINUTE;
const COLLECT_ORPHANS_AFTER: Ms = 50 * SECOND;
const FORCE_DETACH_AFTER: Ms = 6 * MINUTE;

#[derive(Default)]
pub struct Pod {
    pub workload: usize,
    pub created: Ms,
    pub node: Option<usize>,
    /// The scheduler's choice. The binding comes later, whatever has happened to the node.
    pub chosen: Option<usize>,
    pub terminating_since: Option<Ms>,
    /// Its status says so. Its controller replaces it, and its kubelet stops it.
    pub is_failed: bool,
    pub is_gone: bool,
    /// The agent has reported that one of its volumes needs a new mount.
    pub was_sick: bool,
}

#[derive(Clone, Copy)]
pub struct Attachment {
    pub node: usize,
    pub uid: Ms,
    pub last_needed: Ms,
}

#[derive(Default)]
pub struct Kubernetes {
    /// By node: when its kubelet last wrote.
    pub heard: [Ms; 7],
    /// By node: when its Node was last deleted.
    pub deleted: [Option<Ms>; 7],
    /// By volume.
    pub attachments: Vec<Option<Attachment>>,
}

impl World {
    pub fn pods_on(&self, node: usize) -> impl Iterator<Item = (usize, &Pod)> {
        self.live_pods().filter(move |(_, pod)| pod.node == Some(node))
    }

    pub fn live_pods(&self) -> impl Iterator<Item = (usize, &Pod)> {
        self.pods.iter().enumerate().filter(|(_, pod)| !pod.is_gone)
    }

    pub fn protection_of(&self, workload: usize) -> Option<Protection> {
        self.layout.workloads[workload].protection.filter(|_| self.api.protects.at(self.now))
    }

    pub fn is_annotated(&self, workload: usize) -> bool {
        self.layout.workloads[workload].annotated_from.is_some_and(|from| from <= self.now)
    }

    pub fn remove_pod(&mut self, pod: usize, mover: Mover) {
        if !std::mem::replace(&mut self.pods[pod].is_gone, true) {
            note!(self, "p{pod} is gone");
            self.displace(mover, |_, client| client.pod == pod);
            self.stir_kubernetes();
        }
    }

    pub fn fail_pod(&mut self, pod: usize) {
        if !std::mem::replace(&mut self.pods[pod].is_failed, true) {
            note!(self, "p{pod} has Failed");
            self.displace(Mover::PicketByForce, |_, client| client.pod == pod);
            self.stir_kubernetes();
        }
    }

    pub fn terminate_pod(&mut self, number: usize, mover: Mover) {
        let pod = &mut self.pods[number];
        if pod.is_gone || pod.terminating_since.is_some() {
            return;
        }
        pod.terminating_since = Some(self.now);
        // A ReplicaSet does not wait for the old pod to stop.
        if self.layout.workloads[pod.workload].controller == Some(Controller::ReplicaSet) {
            self.displace(mover, |_, client| client.pod == number);
        }
        note!(self, "p{number} is terminating, by {mover:?}");
        self.stir_kubernetes();
    }

    pub(super) fn stir_kubernetes(&mut self) {
        self.after(Event::Controllers, 20..=300);
        for machine in 0..self.machines.len() {
            self.after(Event::Kubelet(machine), 50..=1500);
        }
    }

    pub(super) fn run_controllers(&mut self) {
        self.after(Event::Controllers, 5000..=5000);
        if self.api.down.at(self.now) {
            return;
        }
        (0..self.layout.nodes).for_each(|node| self.tend_node(node));
        self.replace_pods();
        self.schedule();
        (0..self.layout.volumes.len()).for_each(|volume| self.tend_attachment(volume));
    }

    fn tend_node(&mut self, node: usize) {
        let unheard = self.now - self.kubernetes.heard[node];
        let (removes, evicts) = match self.api.node(node) {
            None => {
                let deleted = self.kubernetes.deleted[node];
                (deleted.is_some_and(|at| self.now > at + COLLECT_ORPHANS_AFTER), false)
            }
            Some(stored) if api::is_ready(stored) => {
                if unheard > NODE_GRACE {
                    let nodes = &mut self.api.nodes;
                    let _ = nodes
                        .update(self.now, NODES[node], None, |it| api::set_ready(it, "Unknown"));
                    note!(self, "n{node} is Ready=Unknown");
                }
                return;
            }
            Some(stored) => {
                (api::has_taint(stored, OUT_OF_SERVICE), unheard > NODE_GRACE + EVICT_AFTER)
            }
        };
        for pod in self.pods_on(node).map(|(pod, _)| pod).collect::<Vec<_>>() {
            let workload = &self.layout.workloads[self.pods[pod].workload];
            let stays =
                workload.tolerates_all || workload.controller == Some(Controller::DaemonSet);
            if removes {
                self.remove_pod(pod, Mover::SomeoneElse);
            } else if evicts && !stays {
                self.terminate_pod(pod, Mover::SomeoneElse);
            }
        }
    }

    fn replace_pods(&mut self) {
        for workload in 0..self.layout.workloads.len() {
            let Some(controller) = self.layout.workloads[workload].controller else { continue };
            // A StatefulSet needs the name back. A ReplicaSet leaves a Failed pod where it is.
            let failed = self.live_pods().find(|(_, it)| it.workload == workload && it.is_failed);
            if let Some((pod, _)) = failed.filter(|_| controller != Controller::ReplicaSet) {
                self.remove_pod(pod, Mover::SomeoneElse);
            }
            let counts = |pod: &Pod| {
                pod.workload == workload
                    && !pod.is_failed
                    && (pod.terminating_since.is_none() || controller != Controller::ReplicaSet)
            };
            if !self.live_pods().any(|(_, pod)| counts(pod)) {
                self.pods.push(Pod { workload, created: self.now, ..Default::default() });
            }
        }
    }

    /// Whether the scheduler would put a pod of the workload there.
    pub fn admits(&self, node: usize, workload: usize) -> bool {
        let workload = &self.layout.workloads[workload];
        let is_open = self.api.node(node).is_some_and(|node| {
            let is_untainted = api::is_ready(node) && api::taints(node).is_empty();
            !api::is_closed(node) && (is_untainted || workload.tolerates_all)
        });
        is_open && (workload.controller != Some(Controller::DaemonSet) || workload.home == node)
    }

    fn schedule(&mut self) {
        for number in 0..self.pods.len() {
            let Pod { workload, node: None, chosen, is_gone: false, .. } = self.pods[number] else {
                continue;
            };
            if let Some(node) = chosen {
                self.pods[number].node = chosen;
                note!(self, "p{number} of w{workload} is bound to n{node}");
                self.stir_kubernetes();
                continue;
            }
            // Pods that share a volume have affinity to one another.
            let first_volume = |workload: usize| self.layout.workloads[workload].volumes[0];
            let beside = self.live_pods().find_map(|(_, other)| {
                let shares = first_volume(other.workload) == first_volume(workload);
                other.node.filter(|_| shares && !other.is_failed && other.workload != workload)
            });
            let nodes = (0..self.layout.nodes).filter(|node| beside.is_none_or(|it| it == *node));
            let nodes: Vec<_> = nodes.filter(|node| self.admits(*node, workload)).collect();
            self.pods[number].chosen = self.dice.any(nodes);
            if self.pods[number].chosen.is_some() {
                self.after(Event::Controllers, 20..=600);
            }
        }
    }

    fn tend_attachment(&mut self, volume: usize) {
        if !self.layout.volumes[volume].is_attached() {
            return;
        }
        let wanted_on = |node: Option<usize>| {
            let mut users = self.live_pods().map(|(_, pod)| pod).filter(|pod| {
                self.layout.workloads[pod.workload].volumes.contains(&volume)
                    && !pod.is_failed
                    && (node.is_none() || pod.node == node)
            });
            users.find_map(|pod| pod.node)
        };
        let Some(attachment) = self.kubernetes.attachments[volume] else {
            if let Some(node) = wanted_on(None).filter(|node| self.api.node(*node).is_some()) {
                let attachment = Attachment { node, uid: self.now, last_needed: self.now };
                self.kubernetes.attachments[volume] = Some(attachment);
                self.stir_kubernetes();
            }
            return;
        };
        if wanted_on(Some(attachment.node)).is_some() {
            let needed = Attachment { last_needed: self.now, ..attachment };
            self.kubernetes.attachments[volume] = Some(needed);
            return;
        }
        let is_overdue = self.now > attachment.last_needed + FORCE_DETACH_AFTER;
        let is_free = self.api.node(attachment.node).map_or(is_overdue, |node| {
            !api::volumes_in_use(node).contains(&self.layout.volumes[volume].in_use_entry())
                || (!api::is_ready(node) && (is_overdue || api::has_taint(node, OUT_OF_SERVICE)))
        });
        if is_free {
            self.detach(volume);
        }
    }

    pub(super) fn detach(&mut self, volume: usize) {
        self.kubernetes.attachments[volume] = None;
        note!(self, "v{volume} is detached");
        self.stir_kubernetes();
    }
}
