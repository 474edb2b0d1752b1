//! A stand-in for Ceph's blocklists, and for the monitors that keep them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;

use picket_api::ceph_backend::MonitorRoute;
use picket_fencer::monitors::{self, Change, Command, Fsid, Key, MonitorError};
use picket_fencer::network_fence::NetworkFence;

use super::time::{MINUTE, Ms, Outage, SECOND, wall};
use super::{Deed, Event, World, note};

/// Ceph can block an address under two keys. csi-addons knows only the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Range,
    Plain,
}

pub const FIVE_YEARS: Ms = 157_784_760 * SECOND;

/// What put an address in a blocklist.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Picket,
    /// A request that nobody waited for any more.
    Lingering,
    Foreign,
}

/// What took an address's last entry out.
pub enum Lifter {
    Fence(Rc<NetworkFence>),
    Command,
    /// `osd blocklist clear`.
    Clear,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub origin: Origin,
    pub since: Ms,
    pub lasts: Ms,
}

#[derive(Default)]
pub struct Blocklist {
    pub entries: BTreeMap<(IpAddr, Form), Entry>,
    epoch: u64,
}

impl Blocklist {
    pub fn blocks(&self, address: IpAddr) -> bool {
        self.entries.range((address, Form::Range)..=(address, Form::Plain)).next().is_some()
    }

    /// One that is there already keeps its expiry.
    pub fn add(&mut self, key: (IpAddr, Form), entry: Entry) {
        self.epoch += 1;
        self.entries.entry(key).or_insert(entry);
    }

    pub fn remove(&mut self, key: (IpAddr, Form)) -> Option<Entry> {
        self.epoch += 1;
        self.entries.remove(&key)
    }
}

#[derive(Default)]
pub struct Monitors {
    pub frozen: Outage,
    /// Commands land late, or twice.
    pub erratic: Outage,
    pub secret_missing: Outage,
    pub add_forbidden: Outage,
    /// Commands that have yet to land, each with its cluster.
    on_their_way: BTreeMap<usize, (usize, Vec<Key>, Change)>,
    commands_delayed: usize,
}

impl Monitors {
    pub fn is_idle(&self) -> bool {
        self.on_their_way.is_empty()
    }

    pub fn outages(&mut self) -> [&mut Outage; 4] {
        [&mut self.frozen, &mut self.erratic, &mut self.secret_missing, &mut self.add_forbidden]
    }
}

pub fn monitor_of(cluster: usize) -> String {
    format!("10.2.0.{cluster}:3300")
}

pub fn cluster_at(route: &MonitorRoute) -> usize {
    usize::from(route.monitors != [monitor_of(0)])
}

/// Ceph's own key for it.
pub fn stored_as(key: Key) -> (IpAddr, Form) {
    match key {
        Key::Range(network) => (network.addr(), Form::Range),
        Key::Address(address) => (address, Form::Plain),
    }
}

impl World {
    fn connect(&self, route: &MonitorRoute) -> Result<usize, MonitorError> {
        let cluster = cluster_at(route);
        if self.monitors.secret_missing.at(self.now) {
            Err(MonitorError::SecretNotFound(route.secret.clone()))
        } else if cluster == 1 && self.csi_addons.second_cluster_down.at(self.now) {
            Err(MonitorError::NoMonitorReachable("connection refused".into()))
        } else {
            Ok(cluster)
        }
    }

    pub(super) fn list_blocklist(
        &self,
        route: &MonitorRoute,
    ) -> Result<monitors::Blocklist, MonitorError> {
        let cluster = self.connect(route)?;
        if self.monitors.frozen.at(self.now) {
            return Err(MonitorError::NoQuorum);
        }
        let list = &self.blocklists[cluster];
        let entries = list.entries.iter().map(|(&(address, form), it)| monitors::Entry {
            key: if form == Form::Range {
                Key::Range(address.into())
            } else {
                Key::Address(address)
            },
            until: wall(it.since + it.lasts, 0),
        });
        let fsid = Fsid([cluster as u8; 16]);
        Ok(monitors::Blocklist { fsid, epoch: list.epoch, entries: entries.collect() })
    }

    pub(super) fn take_command(
        &mut self,
        Command { route, keys, .. }: &Command,
        change: Change,
    ) -> Result<(), MonitorError> {
        let (now, cluster) = (self.now, self.connect(route)?);
        if change != Change::Remove && self.monitors.add_forbidden.at(now) {
            let error = picket_ceph::Error::Forbidden("osd blocklist");
            return Err(MonitorError::of(error, &route.secret, Some(change)));
        }
        let (is_frozen, is_erratic) = (self.monitors.frozen.at(now), self.monitors.erratic.at(now));
        let lands_now = !is_frozen && (!is_erratic || self.dice.percent(50));
        if (is_frozen || is_erratic) && self.dice.percent(60) {
            let longest = self.dice.one_of([SECOND, 10 * SECOND, MINUTE]);
            let at = now.max(self.monitors.frozen.until) + self.dice.within(1..=longest);
            self.monitors.commands_delayed += 1;
            let id = self.monitors.commands_delayed;
            self.monitors.on_their_way.insert(id, (cluster, keys.clone(), change));
            self.agenda.add(Event::CommandLands(id), at);
        }
        if !lands_now {
            return Err(MonitorError::NoQuorum);
        }
        self.apply_command(cluster, keys, change, false);
        Ok(())
    }

    pub(super) fn land_command(&mut self, id: usize) {
        if let Some((cluster, keys, change)) = self.monitors.on_their_way.remove(&id) {
            self.apply_command(cluster, &keys, change, true);
        }
    }

    fn apply_command(&mut self, cluster: usize, keys: &[Key], change: Change, lingered: bool) {
        for &key in keys {
            note!(self, "Ceph {cluster}: {change:?} {key}{}", if lingered { ", late" } else { "" });
            match change {
                Change::Add(lasts) => {
                    let origin = if lingered { Origin::Lingering } else { Origin::Picket };
                    let entry = Entry { origin, since: self.now, lasts: lasts.as_millis() as Ms };
                    self.blocklists[cluster].add(stored_as(key), entry);
                    self.deeds.push(Deed::Blocked { cluster, address: stored_as(key).0 });
                }
                Change::Remove => self.unblock(cluster, stored_as(key), Lifter::Command, lingered),
            }
        }
        self.stir_kubernetes();
    }

    pub(super) fn unblock(
        &mut self,
        cluster: usize,
        key: (IpAddr, Form),
        by: Lifter,
        lingered: bool,
    ) {
        let (list, address) = (&mut self.blocklists[cluster], key.0);
        if list.remove(key).is_some() && !list.blocks(address) {
            self.deeds.push(Deed::Unblocked { cluster, address, by, lingered });
        }
    }

    /// Returns whether it had an entry.
    pub fn clear_blocklist(&mut self, cluster: usize) -> bool {
        let keys = Vec::from_iter(self.blocklists[cluster].entries.keys().copied());
        for &key in &keys {
            self.unblock(cluster, key, Lifter::Clear, false);
        }
        self.stir_kubernetes();
        !keys.is_empty()
    }
}
