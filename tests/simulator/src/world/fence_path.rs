//! Where the csi-addons controller and sidecars run, and who holds their Leases.

use picket_fencer::snapshot::{FencePath, PathLease, PathPod, Sidecar};

use super::kubernetes::EVICT_AFTER;
use super::layout::{NODES, RBD};
use super::manifests::CSI_NAMESPACE;
use super::table::Conflict;
use super::time::{Ms, SECOND};
use super::{Event, World, api, note};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Controller,
    Sidecar,
}

impl Role {
    /// Its name, and how long it outlives its holder.
    fn lease(self) -> (&'static str, Ms) {
        match self {
            Self::Controller => ("e8cd140a.openshift.io", 15 * SECOND),
            Self::Sidecar => ("rbd-csi-ceph-com-csi-addons", 137 * SECOND),
        }
    }
}

struct Replica {
    role: Role,
    name: String,
    node: usize,
    last_alive: Ms,
}

#[derive(Default)]
struct Lease {
    holder: String,
    version: u64,
    renewed: Ms,
}

#[derive(Default)]
pub struct Path {
    replicas: Vec<Replica>,
    /// By role.
    leases: [Lease; 2],
    made: usize,
    controller_ran: bool,
}

impl World {
    fn is_alive(&self, replica: &Replica) -> bool {
        let machine = &self.machines[self.machine_of(replica.node)];
        machine.is_booted && !machine.cut_from_api.at(self.now)
    }

    fn holder(&self, role: Role) -> Option<&Replica> {
        let holder = &self.path.leases[role as usize].holder;
        // The controller's identity is its pod's name and a suffix.
        self.path.replicas.iter().find(|it| holder.split('_').next() == Some(&it.name))
    }

    pub(super) fn controller_runs(&self) -> bool {
        self.layout.sidecars == 0
            || self.holder(Role::Controller).is_some_and(|it| self.is_alive(it))
    }

    /// Whether the sidecar that the Lease names, expired or not, answers. `None` if there is none.
    pub(super) fn leading_sidecar(&self) -> Option<bool> {
        match self.layout.sidecars {
            0 => Some(true),
            _ => self.holder(Role::Sidecar).map(|sidecar| self.is_alive(sidecar)),
        }
    }

    /// Whether the controller or the sidecar has no replica that runs.
    pub fn is_fence_path_stranded(&self) -> bool {
        let runs = |role| self.path.replicas.iter().any(|it| it.role == role && self.is_alive(it));
        self.layout.sidecars > 0 && !(runs(Role::Controller) && runs(Role::Sidecar))
    }

    /// From now on, no node's loss affects it.
    pub fn move_csi_addons_away(&mut self) {
        (self.layout.sidecars, self.path) = (0, Path::default());
        self.restart_csi_addons();
    }

    pub(super) fn tend_fence_path(&mut self) {
        if self.layout.sidecars == 0 {
            return;
        }
        self.after(Event::FencePath, 1000..=3000);
        if self.api.down.at(self.now) {
            return;
        }
        let now = self.now;
        for index in 0..self.path.replicas.len() {
            if self.is_alive(&self.path.replicas[index]) {
                self.path.replicas[index].last_alive = now;
            }
        }
        self.path.replicas.retain(|replica| now < replica.last_alive + EVICT_AFTER);
        for (role, wanted) in [(Role::Controller, 1), (Role::Sidecar, self.layout.sidecars)] {
            if self.path.replicas.iter().filter(|replica| replica.role == role).count() < wanted {
                self.add_replica(role);
            }
            self.elect(role);
        }
        let runs = self.controller_runs();
        if std::mem::replace(&mut self.path.controller_ran, runs) != runs {
            self.restart_csi_addons();
        }
    }

    fn add_replica(&mut self, role: Role) {
        let is_open = |node: &usize| {
            self.api.node(*node).is_some_and(|it| {
                api::is_ready(it) && !api::is_closed(it) && api::taints(it).is_empty()
            })
        };
        let nodes: Vec<_> = (0..self.layout.nodes).filter(is_open).collect();
        let Some(node) = self.dice.any(nodes) else { return };
        self.path.made += 1;
        let name = format!("{role:?}-{}", self.path.made).to_lowercase();
        note!(self, "{name} is put on n{node}");
        self.path.replicas.push(Replica { role, name, node, last_alive: self.now });
        self.after(Event::CsiAddons, 100..=500);
    }

    fn elect(&mut self, role: Role) {
        if self.holder(role).is_some_and(|holder| self.is_alive(holder)) {
            self.path.leases[role as usize].renewed = self.now;
            return;
        }
        self.csi_addons.has_left_unanswered |= self.holder(role).is_some();
        let lease = &self.path.leases[role as usize];
        let is_free = lease.holder.is_empty() || self.now > lease.renewed + role.lease().1;
        let mut standbys =
            self.path.replicas.iter().filter(|it| it.role == role && self.is_alive(it));
        if let Some(standby) = standbys.next().filter(|_| is_free) {
            let suffix = if role == Role::Controller { "_0" } else { "" };
            self.hand_over(role, format!("{}{suffix}", standby.name));
        }
    }

    fn hand_over(&mut self, role: Role, holder: String) {
        note!(self, "the Lease of the {role:?} goes to {holder:?}");
        let lease = &mut self.path.leases[role as usize];
        self.csi_addons.has_left_unanswered |= !lease.holder.is_empty();
        *lease = Lease { holder, version: lease.version + 1, renewed: self.now };
        match role {
            Role::Controller => self.restart_csi_addons(),
            Role::Sidecar => self.after(Event::CsiAddons, 100..=500),
        }
    }

    pub(super) fn read_fence_path(&self) -> FencePath {
        let namespace = || CSI_NAMESPACE.to_owned();
        let pod = |replica: &Replica| PathPod {
            tolerates_fence: false,
            runs_attacher: false,
            drivers: Vec::new(),
            is_on_host_network: false,
            is_ending: false,
            namespace: namespace(),
            name: replica.name.clone(),
            uid: replica.name.clone(),
            node: NODES[replica.node].into(),
            is_ready: self.api.node(replica.node).is_some_and(|node| api::is_ready(node)),
        };
        let lease = |role: Role| PathLease {
            namespace: namespace(),
            name: role.lease().0.into(),
            resource_version: self.path.leases[role as usize].version.to_string(),
            holder: self.path.leases[role as usize].holder.clone(),
        };
        let sidecar = |it: &Replica| Sidecar {
            driver: RBD.into(),
            namespace: namespace(),
            pod: it.name.clone(),
        };
        let all = |role| self.path.replicas.iter().filter(move |replica| replica.role == role);
        let roles = [Role::Controller, Role::Sidecar].into_iter();
        FencePath {
            sidecars: all(Role::Sidecar).map(sidecar).collect(),
            controllers: all(Role::Controller).map(pod).collect(),
            pods: self.path.replicas.iter().map(pod).collect(),
            leases: roles.filter(|_| self.layout.sidecars > 0).map(lease).collect(),
            ..Default::default()
        }
    }

    pub(super) fn clear_fence_path(
        &mut self,
        leases: &[PathLease],
        pods: &[PathPod],
    ) -> Result<(), Conflict> {
        for lease in leases {
            let mut roles = [Role::Controller, Role::Sidecar].into_iter();
            let role = roles.find(|role| role.lease().0 == lease.name).ok_or(Conflict)?;
            if self.path.leases[role as usize].version.to_string() != lease.resource_version {
                return Err(Conflict);
            }
            self.hand_over(role, lease.holder.clone());
        }
        self.path.replicas.retain(|replica| pods.iter().all(|pod| pod.uid != replica.name));
        Ok(())
    }
}
