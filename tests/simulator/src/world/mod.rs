//! A cluster in which anything can fail. It holds the truth: which client can write to which
//! volume, and what is in Ceph's blocklist. Apart from Picket's planner and the agent's judgement,
//! everything in it is a stand-in.

mod agent;
pub mod api;
pub mod ceph;
pub mod csi_addons;
pub mod executor;
mod fence_path;
mod fencer;
mod kubelet;
mod kubernetes;
pub mod layout;
pub mod machine;
pub mod manifests;
mod remediations;
mod sick_volumes;
mod storage;
mod table;
pub mod time;
mod trace;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::rc::Rc;

use picket_api::Failover;
use picket_fencer::network_fence::NetworkFence;
use strum::{EnumCount, VariantArray};

use crate::Way;
use crate::dice::Dice;
use api::{Api, Kind};
use ceph::{Blocklist, Lifter, Monitors};
use csi_addons::CsiAddons;
use fencer::Fencer;
use kubernetes::Kubernetes;
pub use kubernetes::Pod;
use layout::Layout;
use machine::{Identity, Machine};
use time::{Agenda, FOR_GOOD, Ms, SECOND};

/// Adds a line to the trace, if one is being kept.
macro_rules! note {
    ($world:expr, $($line:tt)*) => {
        if $world.trace.is_some() {
            let line = format!("{:>9.3} {}", $world.now as f64 / 1000.0, format_args!($($line)*));
            $world.trace.get_or_insert_default().push(line);
        }
    };
}
pub(crate) use note;

/// A number is a machine's, unless it says otherwise.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// An outage begins or ends at this time.
    Weather(Ms),
    Controllers,
    Kubelet(usize),
    Renew(usize),
    Orders(usize),
    Probes(usize),
    ProbesEnd(usize),
    Monitors(usize),
    Census(usize),
    Cleanup(usize),
    Report(usize),
    FencePath,
    CsiAddons,
    /// Of a request.
    RequestLands(usize),
    /// Of a command to the monitors.
    CommandLands(usize),
    /// Of a call.
    Call(usize),
    /// Of a fencer.
    Fencer(usize),
}

/// What a fencer's write rested on.
#[derive(Clone, Copy, Debug)]
pub struct Basis {
    pub fencer: usize,
    /// Its caches held every change from before this time.
    pub view: Ms,
    pub planned: Ms,
    /// When the executor read again what the write rests on.
    pub checked: Ms,
    /// Of its wall clock.
    pub skew: i64,
}

/// Something for the checker to judge.
pub enum Deed {
    FailoverWritten {
        before: Option<Rc<Failover>>,
        after: Rc<Failover>,
        basis: Basis,
    },
    FenceCreated(Rc<NetworkFence>),
    PodRemoved {
        pod: usize,
        basis: Basis,
    },
    VolumeReleased {
        node: usize,
        volume: usize,
        basis: Basis,
    },
    Displaced {
        client: usize,
    },
    Unblocked {
        cluster: usize,
        address: IpAddr,
        by: Lifter,
        lingered: bool,
    },
    /// A command to the monitors has added an entry for it.
    Blocked {
        cluster: usize,
        address: IpAddr,
    },
    /// Picket is about to remove an entry, for the failover of this name.
    EntryRemoved {
        cluster: usize,
        key: (IpAddr, ceph::Form),
        entry: ceph::Entry,
        failover: String,
        basis: Basis,
    },
    /// A person has deleted it, and no finalizer has held it.
    FailoverGone(Rc<Failover>),
    /// Picket has deleted the pod gracefully, for the failover of this name.
    PodStopped {
        pod: usize,
        failover: String,
        basis: Basis,
    },
    /// The same, as one that has no writable volume.
    PodEvicted {
        pod: usize,
        failover: String,
    },
    /// Picket has evicted the pod, so that the node of the failover of this name can reboot.
    PodDrained {
        pod: usize,
        failover: String,
    },
    /// Picket has evicted the pod, so that its volume is mounted anew.
    PodHealed {
        pod: usize,
    },
    /// The agent has rebooted it.
    Rebooted {
        machine: usize,
    },
    /// Someone has set this object to `Unfenced`, or has created it so.
    Flipped(Rc<NetworkFence>),
    /// Someone has added `spec.override` to this object.
    Overridden(Rc<Failover>),
}

pub struct World {
    pub now: Ms,
    pub dice: Dice,
    pub layout: Layout,
    pub way: Way,
    /// Whether the backends name a key now.
    has_keys: bool,
    pub monitors: Monitors,
    pub api: Api,
    pub machines: Vec<Machine>,
    /// Every pod that there has been.
    pub pods: Vec<Pod>,
    pub kubernetes: Kubernetes,
    /// By cluster.
    pub blocklists: [Blocklist; 2],
    pub csi_addons: CsiAddons,
    pub fencers: Vec<Fencer>,
    pub deeds: Vec<Deed>,
    pub trace: Option<Vec<String>>,
    pub passes: u64,
    /// The names that the administrator applies the policy and each backend under.
    pub policy_name: String,
    pub backend_names: [String; 2],
    /// Other people's NetworkFences, and when they will delete them.
    pub foreign_fences: Vec<(String, Ms)>,
    /// NodeHealthCheck's requests, and when it will delete them.
    pub requests: Vec<(String, Ms)>,
    /// The addresses of orphaned NetworkFences that a person has deleted.
    pub deleted_unadopted: Vec<IpAddr>,
    /// When the administrator last did something by hand.
    pub attended: Ms,
    path: fence_path::Path,
    calls: BTreeMap<usize, executor::Call>,
    agenda: Agenda<Event>,
    /// By kind: how many changes its watchers have been woken for.
    announced: [usize; Kind::COUNT],
    addresses_given: u8,
    boots: usize,
    calls_made: usize,
    clients_made: usize,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut dice = Dice::new(seed);
        let (mut layout, way) = match crate::plots::Plot::of(seed) {
            Some(plot) => (plot.layout(&mut dice), plot.way),
            None => {
                // Dice of their own leave the rest of a seed's layout as it is without them.
                let (mut layout, mut options) = (Layout::roll(&mut dice), Dice::new(!seed));
                if seed >= crate::EVERY_OPTION_FROM {
                    layout.add_every_option(&mut options);
                } else if options.percent(20) {
                    layout.add_options(&mut options);
                }
                (layout, Way::of(seed))
            }
        };
        if way == Way::Monitors {
            (layout.sidecars, layout.leftover_for) = (0, None);
        }
        let first_pod = |(workload, it): (usize, &layout::Workload)| Pod {
            workload,
            node: Some(it.home),
            ..Default::default()
        };
        let mut world = Self {
            now: 0,
            dice,
            api: Api::default(),
            machines: Vec::new(),
            pods: layout.workloads.iter().enumerate().map(first_pod).collect(),
            kubernetes: Kubernetes {
                attachments: vec![None; layout.volumes.len()],
                ..Default::default()
            },
            blocklists: Default::default(),
            csi_addons: CsiAddons::default(),
            fencers: (0..layout.fencers).map(|_| Fencer::default()).collect(),
            deeds: Vec::new(),
            trace: is_traced.then(|| vec![format!("{layout:?}")]),
            layout,
            way,
            has_keys: way.has_key(),
            monitors: Monitors::default(),
            passes: 0,
            policy_name: "default".into(),
            backend_names: layout::CLUSTERS.map(String::from),
            foreign_fences: Vec::new(),
            requests: Vec::new(),
            deleted_unadopted: Vec::new(),
            attended: 0,
            path: Default::default(),
            calls: BTreeMap::new(),
            agenda: Agenda::default(),
            announced: Default::default(),
            addresses_given: 0,
            boots: 0,
            calls_made: 0,
            clients_made: 0,
        };
        for node in 0..world.layout.nodes {
            let is_shared = node == 1 && world.layout.has_shared_address;
            let address = if is_shared { world.machines[0].address } else { world.fresh_address() };
            let mut identity = Identity::unique(&world.layout, node);
            if let Some(twin) = world.layout.twin.filter(|twin| twin + 1 == node) {
                identity.system_uuid.clone_from(&world.machines[twin].identity.system_uuid);
            }
            world.machines.push(Machine::new(identity, node, address));
            world.boot(node);
            world.sync_kubelet(node);
            world.renew_lease(node);
            world.agenda.cancel(Event::Renew(node));
            world.after(Event::Renew(node), 100..=world.layout.renewal_period(node));
        }
        let protected_for = world.dice.one_of([20 * SECOND, 40 * SECOND, FOR_GOOD, FOR_GOOD]);
        world.api.protects.extend(0, protected_for);
        world.apply_configuration();
        world.disturb(0);
        world
    }

    /// Creates the policy and the backends, unless they are there.
    pub fn apply_configuration(&mut self) {
        let _ =
            self.api.policies.create(self.now, manifests::policy(&self.layout, &self.policy_name));
        for (cluster, name) in self.backend_names.iter().enumerate().take(self.layout.backends) {
            let mut backend = manifests::backend(&self.layout, cluster, name);
            backend.spec.monitor_secret = self.has_keys.then(manifests::monitor_secret);
            let _ = self.api.backends.create(self.now, backend);
        }
    }

    pub fn set_keys(&mut self, has_keys: bool) {
        if std::mem::replace(&mut self.has_keys, has_keys) == has_keys {
            return;
        }
        for name in &self.backend_names {
            let _ = self.api.backends.update(self.now, name, None, |backend| {
                backend.spec.monitor_secret = has_keys.then(manifests::monitor_secret);
                executor::next_generation(&mut backend.metadata);
            });
        }
    }

    fn after(&mut self, event: Event, delay: RangeInclusive<Ms>) {
        self.agenda.add(event, self.now + self.dice.within(delay));
    }

    /// Makes everyone look again: now, and when the outage that has just begun is over.
    pub fn disturb(&mut self, until: Ms) {
        for at in [self.now, until].into_iter().filter(|at| *at < FOR_GOOD) {
            self.agenda.add(Event::Weather(at), at);
        }
    }

    /// Whether no write and no request is still on its way.
    pub fn is_quiet(&self) -> bool {
        self.calls.is_empty() && self.csi_addons.is_idle() && self.monitors.is_idle()
    }

    pub fn has_call_from_before(&self, moment: Ms) -> bool {
        self.calls.values().any(|call| call.basis.planned < moment)
    }

    /// Runs the next event, if one is due by `limit`. Otherwise moves the time there.
    pub fn step(&mut self, limit: Ms) -> bool {
        self.wake_watchers();
        let Some((at, event)) = self.agenda.next_until(limit) else {
            self.now = limit;
            return false;
        };
        self.now = at;
        match event {
            Event::Weather(_) => self.look_again(),
            Event::Controllers => self.run_controllers(),
            Event::Kubelet(machine) => self.sync_kubelet(machine),
            Event::Renew(machine) => self.renew_lease(machine),
            Event::Orders(machine) => self.follow_orders(machine),
            Event::Probes(machine) => self.probe_peers(machine),
            Event::ProbesEnd(machine) => self.end_probes(machine),
            Event::Monitors(machine) => self.greet_monitors(machine),
            Event::Census(machine) => self.take_census(machine),
            Event::Cleanup(machine) => self.clean_up(machine),
            Event::Report(machine) => self.report(machine),
            Event::FencePath => self.tend_fence_path(),
            Event::CsiAddons => self.run_csi_addons(),
            Event::RequestLands(request) => self.land_request(request),
            Event::CommandLands(command) => self.land_command(command),
            Event::Call(call) => self.advance_call(call),
            Event::Fencer(fencer) => self.run_fencer(fencer),
        }
        true
    }

    fn look_again(&mut self) {
        let (now, is_up) = (self.now, !self.api.down.at(self.now));
        for (name, _) in self.foreign_fences.extract_if(.., |(_, until)| is_up && *until <= now) {
            let _ = self.api.fences.delete(now, &name, None);
        }
        for (name, _) in self.requests.extract_if(.., |(_, until)| is_up && *until <= now) {
            let _ = self.api.remediations.delete(now, &name, None);
        }
        for number in 0..self.machines.len() {
            let machine = &self.machines[number];
            if !machine.is_booted && !machine.off.at(self.now) {
                self.boot(number);
            }
            self.after(Event::Orders(number), 10..=1500);
            self.after(Event::Probes(number), 0..=250);
            self.after(Event::Monitors(number), 0..=5000);
            self.after(Event::Census(number), 0..=10_000);
        }
        (0..self.fencers.len()).for_each(|fencer| self.after(Event::Fencer(fencer), 5..=500));
        self.after(Event::CsiAddons, 10..=500);
        self.after(Event::FencePath, 10..=500);
        self.stir_kubernetes();
    }

    fn wake_watchers(&mut self) {
        for &kind in Kind::VARIANTS {
            let changes = self.api.changes(kind);
            let announced = std::mem::replace(&mut self.announced[kind as usize], changes);
            if announced == changes {
                continue;
            }
            match kind {
                Kind::Nodes => self.stir_kubernetes(),
                Kind::Fences => self.after(Event::CsiAddons, 5..=50),
                Kind::Healths => {
                    for node in 0..self.layout.nodes {
                        if !self.has_followed(node) {
                            self.tell_agent(node);
                        }
                    }
                }
                _ => {}
            }
            for number in 0..self.fencers.len() {
                let process = self.fencers[number].process.as_ref();
                if kind != Kind::Leases {
                    self.after(Event::Fencer(number), 5..=150);
                } else if process.is_some_and(|process| process.is_attentive) {
                    self.after(Event::Fencer(number), 5..=5000);
                }
            }
        }
    }
}
