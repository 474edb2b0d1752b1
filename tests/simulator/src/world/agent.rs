//! The agent's real judgement, between stand-ins for its observers and its reporter.
//!
//! An observer looks only when its answer could differ from its last one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use picket_agent::clients::Census;
use picket_agent::judgement::Judgement;
use picket_agent::monitors::Reply;
use picket_agent::node_health::is_news;
use picket_agent::observation::{Observation, Seen};
use picket_agent::peers::Echo;
use picket_api::NodeHealth;
use picket_api::node_health::{
    CephClient, CleanupAction, ClientKind, HEARTBEAT, PROBE_WINDOW, Peer, PodVolume, VolumeId,
};

use super::layout::{NODES, node_named};
use super::machine::{Client, Mover};
use super::time::{Ms, SECOND, wall};
use super::{Deed, Event, World, manifests, note};

const WINDOW: Ms = PROBE_WINDOW.as_millis() as Ms;

pub struct Agent {
    judgement: Judgement,
    /// Only differences matter, so this real instant leaves a run repeatable.
    origin: Instant,
    orders: Option<Rc<NodeHealth>>,
    /// Probes that will end unanswered: when they began, and under which roll call.
    unanswered: VecDeque<(Ms, i64, Peer)>,
    /// The end of the last unanswered probe of each peer that is silent, and its roll call.
    silences: BTreeMap<Peer, (Ms, i64)>,
    last_write: Ms,
}

impl Agent {
    fn observe(&mut self, roll_call: i64, began: Ms, ended: Ms, seen: Seen) {
        let [began, ended] = [began, ended].map(|ms| self.origin + Duration::from_millis(ms));
        self.judgement.observe(Observation { roll_call, began, ended, seen });
    }

    /// One long probe stands for all those that went unanswered since the last.
    fn hear_nothing(&mut self, peer: Peer, roll_call: i64, began: Ms, ended: Ms) {
        let earlier = self.silences.insert(peer.clone(), (ended, roll_call));
        let began = earlier.map_or(began, |(until, _)| until.min(began));
        self.observe(roll_call, began, ended, Seen::Peer { peer, echo: Echo::Nothing });
    }

    /// A frozen agent probes nothing.
    pub fn freeze(&mut self) {
        self.silences.clear();
        self.unanswered.clear();
    }
}

impl World {
    /// Lends the agent out, if it runs, and then lets it report.
    fn with_agent(
        &mut self,
        machine: usize,
        work: impl FnOnce(&mut Self, &mut Agent, &NodeHealth),
    ) {
        if self.machines[machine].agent_down.at(self.now) {
            return;
        }
        let Some(mut agent) = self.machines[machine].agent.take() else { return };
        if let Some(orders) = agent.orders.clone() {
            work(self, &mut agent, &orders);
            self.await_api(Event::Report(machine), 25);
        }
        self.machines[machine].agent = Some(agent);
    }

    fn await_api(&mut self, event: Event, least: Ms) {
        let most = if self.api.slow.at(self.now) { 4 * SECOND } else { least + 10 };
        self.after(event, least..=most);
    }

    pub(super) fn tell_agent(&mut self, node: usize) {
        self.await_api(Event::Orders(self.machine_of(node)), 2);
    }

    pub(super) fn follow_orders(&mut self, number: usize) {
        if !self.reaches_api(number) || self.machines[number].agent_down.at(self.now) {
            return;
        }
        let machine = &mut self.machines[number];
        let Some(health) = self.api.healths.get(NODES[machine.node]) else { return };
        let agent = machine.agent.get_or_insert_with(|| Agent {
            judgement: Judgement::new(machine.boot_id.clone(), Vec::new()),
            origin: Instant::now(),
            orders: None,
            unanswered: VecDeque::new(),
            silences: BTreeMap::new(),
            last_write: self.now,
        });
        let before = agent.orders.replace(health.clone());
        if before.as_ref().is_some_and(|before| before.spec == health.spec) {
            return self.await_api(Event::Report(number), 25);
        }
        let is_called = before.is_none_or(|before| before.spec.roll_call != health.spec.roll_call);
        agent.judgement.follow(health);
        agent.silences.retain(|peer, _| health.spec.peers.contains(peer));
        if health.spec.cleanup.is_some() {
            self.after(Event::Cleanup(number), 100..=2000);
        }
        self.probe_peers(number);
        self.greet_monitors(number);
        if is_called {
            self.after(Event::Census(number), 1..=20);
        }
    }

    fn answers(&self, peer: &Peer, witness: usize) -> bool {
        let witness = &self.machines[witness];
        node_named(&peer.name).is_some_and(|node| {
            let peer = &self.machines[self.machine_of(node)];
            peer.is_booted && !witness.is_replaced && !peer.hidden_from[witness.node].at(self.now)
        })
    }

    pub(super) fn probe_peers(&mut self, machine: usize) {
        self.with_agent(machine, |world, agent, orders| {
            let (now, roll_call) = (world.now, orders.spec.roll_call);
            for peer in orders.spec.peers.iter().cloned() {
                if world.answers(&peer, machine) {
                    agent.silences.remove(&peer);
                    agent.unanswered.retain(|(.., probed)| *probed != peer);
                    agent.observe(roll_call, now, now, Seen::Peer { peer, echo: Echo::Answer });
                } else {
                    agent.unanswered.push_back((now, roll_call, peer));
                    world.agenda.add(Event::ProbesEnd(machine), now + WINDOW);
                }
            }
        });
    }

    pub(super) fn end_probes(&mut self, machine: usize) {
        self.with_agent(machine, |world, agent, orders| {
            let now = world.now;
            while let Some((began, roll_call, peer)) =
                agent.unanswered.pop_front_if(|(began, ..)| *began + WINDOW <= now)
            {
                if orders.spec.peers.contains(&peer) {
                    agent.hear_nothing(peer, roll_call, began, now);
                }
            }
            if let Some((began, ..)) = agent.unanswered.front() {
                world.agenda.add(Event::ProbesEnd(machine), began + WINDOW);
            }
        });
    }

    pub(super) fn greet_monitors(&mut self, number: usize) {
        self.with_agent(number, |world, agent, orders| {
            let (now, roll_call, machine) =
                (world.now, orders.spec.roll_call, &world.machines[number]);
            let own: BTreeSet<IpAddr> = [machine.address].into();
            if !world.layout.is_behind_nat {
                agent.observe(0, now, now, Seen::Interfaces(own.clone()));
            }
            for backend in &orders.spec.backends {
                for monitor in &backend.monitors {
                    // A fenced address still reaches the monitors.
                    let is_cut = machine.cut_from_ceph.at(now);
                    let seen_as =
                        if is_cut { Err("no answer".to_owned()) } else { Ok(own.clone()) };
                    let reply = Reply { resolved: BTreeSet::new(), seen_as, latency: None };
                    let (backend, monitor) = (backend.name.clone(), monitor.clone());
                    agent.observe(roll_call, now, now, Seen::Monitor { backend, monitor, reply });
                }
            }
            if machine.addresses.len() > 1 {
                world.after(Event::Census(number), 1..=10_000);
            }
        });
    }

    pub(super) fn take_census(&mut self, machine: usize) {
        self.with_agent(machine, |world, agent, orders| {
            let mut census = Census::default();
            for client in &world.machines[machine].clients {
                let volume = &world.layout.volumes[client.volume];
                if volume.cluster.is_none() {
                    continue;
                }
                let name = client_name(client.id);
                let id = VolumeId { driver: volume.driver.into(), handle: volume.name.clone() };
                census.traces.insert(name.clone());
                // Only RBD mappings tell their address.
                census.kernel_addresses.extend(volume.is_attached().then_some(client.address));
                census.pod_volumes.extend((!client.is_stuck).then(|| PodVolume {
                    pod_uid: manifests::pod_uid(client.pod),
                    persistent_volume: volume.name.clone(),
                }));
                let kind =
                    if volume.is_attached() { ClientKind::Mapping } else { ClientKind::Mount };
                census.clients.push(CephClient {
                    kind,
                    name,
                    volume: (!client.is_stuck).then_some(id),
                });
            }
            agent.observe(orders.spec.roll_call, world.now, world.now, Seen::Clients(Ok(census)));
        });
    }

    pub(super) fn clean_up(&mut self, number: usize) {
        let mut reboots = false;
        self.with_agent(number, |world, _, orders| {
            let machine = &mut world.machines[number];
            let order = orders.spec.cleanup.as_ref().filter(|it| it.boot_id == machine.boot_id);
            let Some(order) = order else { return };
            reboots = order.action == CleanupAction::Reboot;
            let hangs = world.layout.unmounts_hang;
            let goes = |client: &mut Client| {
                order.clients.iter().any(|it| it.name == client_name(client.id))
                    && !(client.is_stuck && hangs)
                    && (client.broken_since.is_some() || !order.failover.is_empty())
            };
            let ended: Vec<_> = machine.clients.extract_if(.., goes).collect();
            // A pod does not survive the loss of a mount.
            ended
                .iter()
                .for_each(|client| world.terminate_pod(client.pod, Mover::PicketGracefully));
            note!(world, "the agent on m{number} carries out {:?}", order.action);
            world.after(Event::Census(number), 1..=10_000);
            world.stir_kubernetes();
        });
        if reboots {
            let until = self.now + self.dice.within(2000..=8000);
            self.power_off(number, until);
            self.deeds.push(Deed::Rebooted { machine: number });
        }
    }

    pub(super) fn report(&mut self, number: usize) {
        if !self.reaches_api(number) || self.machines[number].agent_down.at(self.now) {
            return;
        }
        let checks = self.layout.has_every_option.then(|| self.check_mounts(number));
        let (now, machine) = (self.now, &mut self.machines[number]);
        let name = NODES[machine.node];
        let (Some(agent), Some(stored)) = (&mut machine.agent, self.api.healths.get(name)) else {
            return;
        };
        // The write would conflict, and the watch is about to bring the newer version.
        if !agent.orders.as_ref().is_some_and(|known| Rc::ptr_eq(known, stored)) {
            return;
        }
        for (peer, (until, roll_call)) in agent.silences.clone() {
            agent.hear_nothing(peer, roll_call, until, now);
        }
        let report = agent.judgement.report(Time(wall(now, machine.clock_skew)));
        let heartbeat = HEARTBEAT.as_millis() as Ms;
        if now >= agent.last_write + heartbeat
            || stored.status.as_ref().is_some_and(|status| status.checks != checks)
            || stored.report().is_none_or(|old| is_news(old, &report))
        {
            note!(self, "n{} reports {}", machine.node, super::trace::report(&report));
            let written = self.api.healths.update(now, name, None, |health| {
                let status = health.status.get_or_insert_default();
                (status.observed_generation, status.report) =
                    (health.metadata.generation, Some(report));
                status.checks = checks;
                status.hardware_addresses.clone_from(&machine.identity.hardware_addresses);
            });
            (agent.orders, agent.last_write) = (written.ok(), now);
        }
        self.agenda.add(Event::Report(number), agent.last_write + heartbeat);
    }

    pub(super) fn has_followed(&self, node: usize) -> bool {
        let agent = self.machines[self.machine_of(node)].agent.as_ref();
        let known = agent.and_then(|agent| agent.orders.as_ref());
        known.zip(self.api.healths.get(NODES[node])).is_some_and(|(a, b)| Rc::ptr_eq(a, b))
    }
}

fn client_name(id: usize) -> String {
    format!("client-{id}")
}
