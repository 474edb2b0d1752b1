//! A stand-in for the kubelet and ceph-csi's node plugin.

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::{Node, NodeSystemInfo};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::layout::NODES;
use super::machine::{Client, Mover};
use super::time::wall;
use super::{Event, World, api, manifests, note};

impl World {
    fn kubelet_is_in_touch(&self, machine: usize) -> bool {
        self.reaches_api(machine) && !self.machines[machine].kubelet_down.at(self.now)
    }

    pub(super) fn renew_lease(&mut self, number: usize) {
        let machine = &self.machines[number];
        if !machine.is_booted || machine.is_replaced {
            return;
        }
        if !self.kubelet_is_in_touch(number) {
            return self.after(Event::Renew(number), 200..=7000);
        }
        let (node, renewed) = (machine.node, MicroTime(wall(self.now, machine.clock_skew)));
        let spec = Some(LeaseSpec {
            renew_time: Some(renewed),
            lease_duration_seconds: Some(self.layout.lease_seconds[node] as i32),
            ..Default::default()
        });
        let leases = &mut self.api.leases;
        let _ = match leases.get(NODES[node]) {
            Some(_) => leases.update(self.now, NODES[node], None, |lease| lease.spec = spec),
            None => {
                leases.create(self.now, Lease { metadata: manifests::named(NODES[node]), spec })
            }
        };
        self.kubernetes.heard[node] = self.now;
        // A periodic status undoes what others have written into it.
        self.post_status(number);
        let period = self.layout.renewal_period(node);
        self.after(Event::Renew(number), period..=period + period / 25);
    }

    pub(super) fn sync_kubelet(&mut self, number: usize) {
        if !self.kubelet_is_in_touch(number) {
            return;
        }
        let is_starting = std::mem::take(&mut self.machines[number].will_register);
        let node = self.machines[number].node;
        self.stop_pods(number);
        if is_starting {
            // It will run the pods of that name, whatever another machine still does with them.
            let others: Vec<_> = self.machines.iter().map(|it| it.node == node).collect();
            self.displace(Mover::SomeoneElse, |machine, _| machine != number && others[machine]);
            if self.api.node(node).is_none() {
                let mut object = manifests::node(&self.layout, node);
                self.status_of(number)(&mut object);
                let _ = self.api.nodes.create(self.now, object);
            }
            self.kubernetes.heard[node] = self.now;
        }
        if is_starting || self.machines[number].posted != self.needed_volumes(number) {
            self.post_status(number);
        }
        self.start_pods(number);
    }

    fn needed_volumes(&self, number: usize) -> Vec<usize> {
        let machine = &self.machines[number];
        let pods = self
            .pods_on(machine.node)
            .filter(|(_, pod)| !pod.is_failed)
            .map(|(_, pod)| pod.workload);
        let wanted = pods.flat_map(|workload| &self.layout.workloads[workload].volumes).copied();
        let mounted = machine.clients.iter().map(|it| it.volume);
        let mut needed: Vec<_> =
            wanted.chain(mounted).filter(|it| self.layout.volumes[*it].is_attached()).collect();
        needed.sort_unstable();
        needed.dedup();
        needed
    }

    fn entries(&self, volumes: &[usize]) -> Vec<String> {
        volumes.iter().map(|volume| self.layout.volumes[*volume].in_use_entry()).collect()
    }

    fn status_of(&self, number: usize) -> impl FnOnce(&mut Node) + use<> {
        let machine = &self.machines[number];
        let (boot_id, system_uuid) =
            (machine.boot_id.clone(), machine.identity.system_uuid.clone());
        let in_use = self.entries(&self.needed_volumes(number));
        let listed = self.layout.nodes_list_ceph_addresses().then_some(machine.address);
        let addresses = manifests::node_addresses(machine.identity.internal_ip, listed);
        move |node| {
            api::set_ready(node, "True");
            let status = node.status.get_or_insert_default();
            status.addresses = Some(addresses);
            status.node_info = Some(NodeSystemInfo { boot_id, system_uuid, ..Default::default() });
            (status.volumes_in_use, status.allocatable) = (Some(in_use), None);
        }
    }

    fn post_status(&mut self, number: usize) {
        let (machine, needed) = (&self.machines[number], self.needed_volumes(number));
        let is_outdated = self.api.node(machine.node).is_some_and(|node| {
            !api::is_ready(node)
                || api::is_closed(node)
                || api::boot_id(node) != machine.boot_id
                || api::volumes_in_use(node) != self.entries(&needed)
        });
        if is_outdated && !machine.will_register {
            let status = self.status_of(number);
            let _ = self.api.nodes.update(self.now, NODES[machine.node], None, status);
        }
        self.machines[number].posted = needed;
    }

    fn stop_pods(&mut self, number: usize) {
        for index in (0..self.machines[number].clients.len()).rev() {
            let client = &self.machines[number].clients[index];
            let pod = &self.pods[client.pod];
            if client.is_stuck || !(pod.is_gone || pod.is_failed || pod.terminating_since.is_some())
            {
                continue;
            }
            let id = client.id;
            if self.is_blocklisted(client) && self.dice.percent(self.layout.stickiness) {
                self.machines[number].clients[index].is_stuck = true;
                self.displace(Mover::SomeoneElse, |_, client| client.id == id);
                note!(self, "client {id} on m{number} survives its unmount");
            } else {
                self.machines[number].clients.remove(index);
                note!(self, "client {id} on m{number} is unmounted");
            }
            self.after(Event::Census(number), 0..=10_000);
        }
        let pods = self.pods_on(self.machines[number].node);
        let stopped = pods.filter(|(_, pod)| pod.terminating_since.is_some());
        for pod in stopped.map(|(pod, _)| pod).collect::<Vec<_>>() {
            self.remove_pod(pod, Mover::SomeoneElse);
        }
    }

    fn start_pods(&mut self, number: usize) {
        let machine = &self.machines[number];
        let (node, address) = (machine.node, machine.address);
        let can_mount = |volume: &usize| {
            let is_attached =
                self.kubernetes.attachments[*volume].is_some_and(|it| it.node == node);
            let volume = &self.layout.volumes[*volume];
            let is_out_of_reach = volume.cluster.is_some_and(|cluster| {
                machine.cut_from_ceph.at(self.now) || self.blocklists[cluster].blocks(address)
            });
            (is_attached || !volume.is_attached()) && !is_out_of_reach
        };
        let startable = self.pods_on(node).filter(|(id, pod)| {
            !pod.is_failed
                && machine.clients.iter().all(|client| client.pod != *id)
                && self.layout.workloads[pod.workload].volumes.iter().all(can_mount)
        });
        for pod in startable.map(|(id, _)| id).collect::<Vec<_>>() {
            for &volume in &self.layout.workloads[self.pods[pod].workload].volumes {
                self.clients_made += 1;
                let id = self.clients_made;
                let shared = self.machines[number].clients.iter().find(|it| it.volume == volume);
                let client = Client {
                    broken_since: shared.and_then(|it| it.broken_since),
                    id,
                    pod,
                    volume,
                    address,
                    mounted: self.now,
                    old: None,
                    is_stuck: false,
                };
                self.machines[number].clients.push(client);
                note!(self, "p{pod} mounts v{volume} on m{number} as client {id}, from {address}");
            }
            self.after(Event::Census(number), 0..=10_000);
        }
    }
}
