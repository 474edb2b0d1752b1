//! Mounts that break, and a stand-in for the agent's check of them.

use picket_api::checks::{Area, Checks, Problem, VolumeNames};

use super::World;
use super::machine::Client;

impl World {
    /// Breaks one of the machine's Ceph mounts, for every pod that shares it.
    pub fn break_mount(&mut self, machine: usize) -> bool {
        let clients = &mut self.machines[machine].clients;
        let volumes = clients.iter().map(|it| it.volume);
        let on_ceph = volumes.filter(|it| self.layout.volumes[*it].cluster.is_some());
        let Some(volume) = self.dice.any(on_ceph) else { return false };
        for client in clients.iter_mut().filter(|it| it.volume == volume) {
            client.broken_since.get_or_insert(self.now);
        }
        true
    }

    pub(super) fn check_mounts(&mut self, machine: usize) -> Checks {
        let findings = self.find_sick(machine);
        let node = self.machines[machine].node;
        let volumes = || findings.iter().flat_map(|it| &it.volume).filter(|it| it.needs_new_mount);
        for pod in self.pods.iter_mut().filter(|pod| pod.node == Some(node)) {
            let mut own = self.layout.workloads[pod.workload].volumes.iter();
            pod.was_sick |= own.any(|own| {
                volumes().any(|it| {
                    it.persistent_volume.as_ref() == Some(&self.layout.volumes[*own].name)
                })
            });
        }
        Checks { findings, ..Default::default() }
    }

    fn find_sick(&self, machine: usize) -> Vec<Problem> {
        let machine = &self.machines[machine];
        let problem = |client: &Client| {
            let volume = &self.layout.volumes[client.volume];
            let (reason, needs_new_mount) = match () {
                () if volume.cluster.is_none() || client.is_stuck => return None,
                () if client.broken_since.is_some() => ("FuseDisconnected", true),
                () if machine.cut_from_ceph.at(self.now) => ("MountHung", false),
                () if self.is_blocklisted(client) => ("ClientBlocklisted", true),
                () => return None,
            };
            let persistent_volume = Some(volume.name.clone());
            Some(Problem {
                area: Area::Mounts,
                reason: reason.into(),
                subject: volume.name.clone(),
                message: String::new(),
                volume: Some(VolumeNames {
                    persistent_volume,
                    needs_new_mount,
                    ..Default::default()
                }),
            })
        };
        machine.clients.iter().filter_map(problem).collect()
    }
}
