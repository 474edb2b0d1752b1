//! Keeps a fleet alive: its kubelets' heartbeats, its agents, and a csi-addons that answers at once.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use picket_api::node_health::{FENCEABLE, HEARTBEAT, PROBE_WINDOW, WITNESSED};
use picket_lab::condition_is_true;
use serde_json::json;

use super::agent::{Agent, Lost};
use super::etcd::Etcd;
use super::specimens::{Member, Specimens};
use crate::bench::watch::Watch;

pub const VOLUMES_PER_NODE: u32 = 10;
const RENEWAL_PERIOD: Duration = Duration::from_secs(10);
/// The kubelets take turns, this often.
const TURN: Duration = Duration::from_millis(100);
/// How late an agent can be.
const TICK: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct World {
    pub size: u32,
    pub lost: Lost,
    /// The nodes that have been lost, and have had no volume since.
    pub emptied: HashSet<String>,
    pub protected: HashSet<String>,
    /// The nodes whose orders have changed since this was last cleared, and when the last did.
    pub reordered: (BTreeSet<String>, Option<Instant>),
    /// When an agent will have news though its object has not changed.
    alarms: BTreeSet<(Instant, String)>,
    agents: HashMap<String, Agent>,
}

impl World {
    pub fn power_off(&mut self, names: &[String]) {
        self.lost.extend(names.iter().map(|name| (name.clone(), Instant::now())));
        self.emptied.extend(names.iter().cloned());
        self.wake_around_the_lost(Instant::now() + PROBE_WINDOW);
    }

    pub fn power_all_on(&mut self) {
        self.wake_around_the_lost(Instant::now());
        self.lost.clear();
    }

    fn wake_around_the_lost(&mut self, time: Instant) {
        let witnesses = self.agents.iter().filter(|(_, agent)| agent.watches_any(&self.lost));
        let names = witnesses.map(|(name, _)| name).chain(self.lost.keys());
        self.alarms.extend(names.map(|name| (time, name.clone())));
    }

    fn due_alarms(&mut self) -> Vec<String> {
        let later = self.alarms.split_off(&(Instant::now(), String::new()));
        mem::replace(&mut self.alarms, later).into_iter().map(|(_, name)| name).collect()
    }
}

pub struct Simulation<'a> {
    pub specimens: &'a Specimens,
    world: Mutex<World>,
    is_over: AtomicBool,
}

impl<'a> Simulation<'a> {
    pub fn new(specimens: &'a Specimens, size: u32) -> Self {
        let world = Mutex::new(World { size, ..World::default() });
        Self { specimens, world, is_over: AtomicBool::new(false) }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn end(&self) {
        self.is_over.store(true, Ordering::Relaxed);
    }

    fn goes_on(&self) -> bool {
        !self.is_over.load(Ordering::Relaxed)
    }

    /// Each kubelet renews its Lease every 10 s, and writes its Node every five minutes.
    pub fn run_kubelets(&self) -> Result<()> {
        let (etcd, start) = (Etcd::new(), Instant::now());
        for turn in (0..).take_while(|_| self.goes_on()) {
            sleep((start + TURN * turn).saturating_duration_since(Instant::now()));
            let world = self.world();
            let mut renewing = due(turn, RENEWAL_PERIOD, world.size);
            renewing.retain(|member| !world.lost.contains_key(&member.name()));
            // The fencer has written to the Nodes of those that were lost.
            let mut reporting = due(turn, HEARTBEAT, world.size);
            reporting.retain(|member| !world.emptied.contains(&member.name()));
            drop(world);
            let nodes = reporting.into_iter().map(|member| {
                let mut node = self.specimens.node(member, VOLUMES_PER_NODE);
                // The API server passes on every write to its store, changed or not.
                node.json.push(' ');
                node
            });
            etcd.put(renewing.into_iter().map(Member::lease).chain(nodes))?;
        }
        Ok(())
    }

    pub fn run_agents(&self, healths: &Watch) -> Result<()> {
        let (etcd, start, mut turn) = (Etcd::new(), Instant::now(), 0);
        while self.goes_on() {
            let event = healths.next()?;
            if event.is_none() {
                sleep(TICK);
            }
            let mut world = self.world();
            let mut speakers: Vec<_> =
                world.due_alarms().into_iter().map(|name| (name, false)).collect();
            if let Some(event) = event.filter(|event| !event.is_deletion) {
                speakers.push((take_in(&mut world, event.object)?, false));
            }
            if start.elapsed() >= TURN * turn {
                speakers.extend(
                    due(turn, HEARTBEAT, world.size).into_iter().map(|it| (it.name(), true)),
                );
                turn += 1;
            }
            let World { agents, lost, emptied, .. } = &mut *world;
            speakers.retain(|(name, _)| !lost.contains_key(name));
            let speak = |(name, is_due): (String, bool)| {
                let volumes = if emptied.contains(&name) { 0 } else { VOLUMES_PER_NODE };
                agents.get_mut(&name)?.speak(lost, volumes, &self.specimens.health, is_due)
            };
            let reports: Vec<_> = speakers.into_iter().filter_map(speak).collect();
            drop(world);
            reports
                .into_iter()
                .try_for_each(|report| etcd.update("picket.dev/nodehealths", report))?;
        }
        Ok(())
    }

    pub fn run_csi_addons(&self, fences: &Watch) -> Result<()> {
        let etcd = Etcd::new();
        while self.goes_on() {
            let Some(event) = fences.next()? else {
                sleep(TICK);
                continue;
            };
            let mut fence = event.object;
            let prefix = if fence["spec"]["fenceState"] == "Fenced" { "" } else { "un" };
            let status = json!({"result": "Succeeded", "message": format!("{prefix}fencing operation successful")});
            if !event.is_deletion && fence["status"] != status {
                fence["status"] = status;
                etcd.update("csiaddons.openshift.io/networkfences", fence)?;
            }
        }
        Ok(())
    }
}

/// Returns the node's name.
fn take_in(world: &mut World, health: serde_json::Value) -> Result<String> {
    let name = health["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    let before = world.agents.remove(&name);
    let agent = Agent::new(health, before.as_ref())?;
    if before.is_none_or(|before| before.orders != agent.orders) {
        world.reordered.0.insert(name.clone());
        world.reordered.1 = Some(Instant::now());
        if agent.watches_any(&world.lost) {
            world.alarms.insert((Instant::now() + PROBE_WINDOW, name.clone()));
        }
    }
    if [FENCEABLE, WITNESSED].iter().all(|it| condition_is_true(agent.object(), it)) {
        world.protected.insert(name.clone());
    } else {
        world.protected.remove(&name);
    }
    world.agents.insert(name.clone(), agent);
    Ok(name)
}

/// Those whose turn it is at something that each does once in `period`.
fn due(turn: u32, period: Duration, size: u32) -> Vec<Member> {
    let turns = period.div_duration_f64(TURN).round() as u32;
    // 37 has no factor in common with the turns, and spreads a small fleet's over the period.
    (turn * 37 % turns..size).step_by(turns as usize).map(Member).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_member_has_one_turn_in_a_period() {
        for size in [3, 5000] {
            let mut turns: Vec<_> =
                (7..107).flat_map(|turn| due(turn, RENEWAL_PERIOD, size)).map(|it| it.0).collect();
            turns.sort_unstable();
            assert_eq!(turns, Vec::from_iter(0..size));
        }
    }
}
