//! Takes csi-addons and the attacher off lost nodes. Left there, they stall a failover for minutes.

use std::time::Duration;

use picket_api::Failover;
use picket_api::failover::FENCED_TAINT;
use picket_daemon::clip;

use super::scheduling;
use crate::network_fence::Progress;
use crate::plan::action::{Action, News};
use crate::plan::facts::Facts;
use crate::plan::reason::{finding, names};
use crate::snapshot::{FencePath, Node, PathLease, PathPod};

const CONTROLLER_LEASE: &str = "e8cd140a.openshift.io";
const MAX_HOST_NAME: usize = 63;

#[derive(Debug, PartialEq)]
pub enum Sidecar {
    Usable,
    /// Its Lease is free, or names a pod on a node that is being fenced.
    Awaited,
    /// Requests go to a pod that will not answer.
    Lost,
}

#[derive(Clone, Copy, PartialEq)]
enum Host {
    Alive,
    /// It runs, and would do if there were no other.
    Fenced,
    Lost,
}

/// One look at the path, and the changes that it calls for.
pub struct Clearing<'a> {
    facts: &'a Facts<'a>,
    path: &'a FencePath,
    leases: Vec<PathLease>,
    pods: Vec<PathPod>,
}

/// Lease names and holders are spelt so.
fn dashed(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}

impl<'a> Clearing<'a> {
    /// `None` until the path has been read. It is read again every `period`.
    pub fn begin(facts: &'a Facts<'a>, period: Duration) -> Option<Self> {
        Some(Self { facts, path: facts.fence_path(period)?, leases: Vec::new(), pods: Vec::new() })
    }

    fn host(&self, pod: &PathPod) -> Host {
        let nodes = &self.facts.snapshot.nodes;
        let has_room = |node: &Node| node.ready == Some(true) && !node.has_taint(FENCED_TAINT);
        // With nowhere to go, a pod that is deleted would be missing when its node returns.
        let can_move = nodes.values().any(|node| node.name != pod.node && has_room(node));
        let lost = if can_move { Host::Lost } else { Host::Fenced };
        let Some(node) = nodes.get(&pod.node) else { return lost };
        let failover = self.facts.failover_of(&node.name).filter(|it| it.phase().needs_fence());
        let is_away = |failover: &Failover| {
            failover.spec.evidence.is_some()
                && !failover.spec.trigger.skips_limits()
                && failover.status.as_ref().is_none_or(|status| !status.node_returned)
        };
        if failover.is_some_and(is_away) || self.facts.is_doubted(node) {
            lost
        } else if failover.is_some() || node.ready != Some(true) {
            Host::Fenced
        } else {
            Host::Alive
        }
    }

    fn leases_named(&self, name: String) -> impl Iterator<Item = &'a PathLease> + use<'a> {
        self.path.leases.iter().filter(move |lease| lease.name == name)
    }

    fn pods_beside(&self, lease: &'a PathLease) -> impl Iterator<Item = &'a PathPod> + use<'a> {
        self.path.pods.iter().filter(|pod| pod.namespace == lease.namespace)
    }

    fn runs_sidecar(&self, pod: &PathPod, driver: &str) -> bool {
        let mut sidecars = self.path.sidecars.iter().filter(|sidecar| sidecar.driver == driver);
        sidecars.any(|sidecar| sidecar.namespace == pod.namespace && sidecar.pod == pod.name)
    }

    fn give(&mut self, lease: &PathLease, holder: String) {
        if lease.holder != holder && self.leases.iter().all(|given| given.name != lease.name) {
            self.leases.push(PathLease { holder, ..lease.clone() });
        }
    }

    fn replace(&mut self, pod: &PathPod) {
        if !self.pods.contains(pod) {
            self.pods.push(pod.clone());
        }
    }

    /// Makes the driver's Lease name a sidecar that can answer.
    pub fn sidecar(&mut self, driver: &str) -> Sidecar {
        let Some(lease) = self.leases_named(format!("{}-csi-addons", dashed(driver))).next() else {
            return Sidecar::Usable;
        };
        let holder = self.pods_beside(lease).find(|pod| dashed(&pod.name) == lease.holder);
        let host = holder.map(|pod| self.host(pod));
        let standby = self.pods_beside(lease).find(|pod| {
            pod.is_ready && self.runs_sidecar(pod, driver) && self.host(pod) == Host::Alive
        });
        match (host, standby) {
            (Some(Host::Alive), _) | (Some(Host::Fenced), None) => return Sidecar::Usable,
            (_, Some(standby)) => self.give(lease, dashed(&standby.name)),
            (_, None) => {
                self.give(lease, String::new());
                if let Some(holder) = holder {
                    self.replace(holder);
                    // The attacher shares the pod, and its replacement asks for the Lease only once.
                    self.attacher(driver);
                }
                // A standby, or the holder's replacement, may be on another node that is lost.
                for pod in self.pods_beside(lease) {
                    if self.runs_sidecar(pod, driver) && self.host(pod) == Host::Lost {
                        self.replace(pod);
                    }
                }
            }
        }
        if host == Some(Host::Fenced) || lease.holder.is_empty() {
            return Sidecar::Awaited;
        }
        // The controller would wait three minutes for that request before it sent another.
        if self.has_request_out(driver) {
            self.path.controllers.iter().for_each(|pod| self.replace(pod));
        }
        Sidecar::Lost
    }

    fn has_request_out(&self, driver: &str) -> bool {
        self.facts.snapshot.fences.values().any(|object| {
            object.progress() == Progress::Unanswered
                && object.spec.driver == driver
                && object.record().is_some()
        })
    }

    /// Replaces a controller on a lost node, and frees the Lease of one that is going or gone.
    pub fn controller(&mut self) {
        for pod in &self.path.controllers {
            if self.host(pod) == Host::Lost {
                self.replace(pod);
            }
        }
        for lease in self.leases_named(CONTROLLER_LEASE.to_owned()) {
            // The holder is a host name, which may be cut short, and a UUID.
            let holder = lease.holder.split('_').next().unwrap_or_default();
            let pods =
                || self.path.controllers.iter().filter(|pod| pod.namespace == lease.namespace);
            let is_held = pods()
                .filter(|pod| !self.pods.contains(pod))
                .any(|pod| pod.name.starts_with(holder) || pod.node.starts_with(holder));
            if !is_held && pods().next().is_some() {
                self.give(lease, String::new());
            }
        }
    }

    /// A standby looks at the Lease every half minute, and a new pod at once.
    pub fn attacher(&mut self, driver: &str) {
        for lease in self.leases_named(format!("external-attacher-leader-{}", dashed(driver))) {
            let holder = dashed(&lease.holder);
            // On the host's network the holder is the host's name, which need not be a Node's.
            let is_host_name = (self.pods_beside(lease))
                .any(|pod| pod.is_on_host_network && self.may_be_attacher(pod, driver));
            let host = self.node_named(&holder, is_host_name);
            let mut is_held = holder.is_empty() || (is_host_name && host.is_none());
            for pod in self.pods_beside(lease) {
                let by_host = host == Some(&pod.node);
                // A pod's host name is cut short.
                let by_pod = holder == dashed(clip(&pod.name, MAX_HOST_NAME)).trim_end_matches('-');
                let may_hold = by_pod || (by_host && self.may_be_attacher(pod, driver));
                is_held |= may_hold;
                if (by_pod || by_host) && self.host(pod) == Host::Lost {
                    self.give(lease, String::new());
                    may_hold.then(|| self.replace(pod));
                }
            }
            if !is_held {
                self.restart_an_attacher(lease, driver);
            }
        }
    }

    /// A Node can have its host's name in full, or without the domain.
    fn node_named(&self, holder: &str, is_host_name: bool) -> Option<&'a String> {
        let holder = holder.to_lowercase();
        let of_pods = self.path.pods.iter().map(|pod| &pod.node);
        let nodes = of_pods.chain(self.facts.snapshot.nodes.values().map(|node| &node.name));
        let nodes = Vec::from_iter(nodes);
        let is_same =
            |node: &&String| holder == dashed(node) || node.split('.').next() == Some(&holder);
        let lacks_domain =
            |node: &&String| is_host_name && holder.starts_with(&format!("{}-", dashed(node)));
        let same = nodes.iter().copied().find(is_same);
        same.or_else(|| nodes.into_iter().filter(lacks_domain).max_by_key(|node| node.len()))
    }

    fn may_be_attacher(&self, pod: &PathPod, driver: &str) -> bool {
        let is_of_another = !pod.drivers.is_empty() && pod.drivers.iter().all(|it| it != driver);
        (pod.runs_attacher && !is_of_another) || self.runs_sidecar(pod, driver)
    }

    /// For a Lease whose holder's pod has been deleted. Its successors have found the Lease taken, and
    /// will not look again for half a minute, so one of them is started anew.
    fn restart_an_attacher(&mut self, lease: &'a PathLease, driver: &str) {
        let attachers = self.pods_beside(lease).filter(|pod| self.may_be_attacher(pod, driver));
        let attachers = attachers.filter(|pod| !pod.is_ending);
        // One that is lost does no other work, and one that leads something else does the most.
        let leads =
            |pod: &PathPod| self.path.leases.iter().any(|it| it.holder == dashed(&pod.name));
        if let Some(pod) = attachers.min_by_key(|pod| (self.host(pod) != Host::Lost, leads(pod))) {
            self.give(lease, String::new());
            self.replace(pod);
        }
    }

    /// The changes, or first what keeps their replacements from being scheduled back to a lost node.
    pub fn finish(self, failover: &Failover) -> Vec<Action> {
        let (mut are_tainted, mut blocks) = (true, Vec::new());
        for pod in &self.pods {
            let Some(node) = self.facts.snapshot.nodes.get(&pod.node) else { continue };
            if self.host(pod) != Host::Lost || node.is_closed {
                continue;
            }
            let failover = self.facts.failover_of(&node.name);
            if failover.is_some_and(|it| it.phase().needs_fence()) && !pod.tolerates_fence {
                are_tainted &= node.has_taint(FENCED_TAINT);
            } else {
                blocks.extend(scheduling::block(self.facts, node));
            }
        }
        if !are_tainted || !blocks.is_empty() || (self.leases.is_empty() && self.pods.is_empty()) {
            return blocks;
        }
        let leases = self.leases.iter().map(|lease| match lease.holder.as_str() {
            "" => format!("freed Lease {}", lease.name),
            holder => format!("gave Lease {} to {holder}", lease.name),
        });
        let pods =
            self.pods.iter().map(|pod| format!("replaced pod {}/{}", pod.namespace, pod.name));
        let news =
            News::about(failover, false, finding("FencePathMoved", names(leases.chain(pods))));
        vec![Action::ClearFencePath { leases: self.leases, pods: self.pods, news: vec![news] }]
    }
}
