//! A stand-in for Ceph's monitors.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use picket_api::ceph_backend::MonitorRoute;
use serde_json::json;

use super::World;
use crate::monitors::{Blocklist, Change, Entry, FENCE_LASTS, Fsid, Key, MonitorError};

#[derive(Default)]
pub struct Monitors {
    /// The entries for plain addresses. The ranges are in the world's blocklist.
    pub plain: BTreeSet<IpAddr>,
    /// By range: how long its entry lasts, if that is not five years.
    pub lasts: BTreeMap<String, Duration>,
    /// Of every call.
    pub error: Option<MonitorError>,
    pub refuses_to_add: bool,
    pub refuses_to_remove: bool,
    pub fsid: u8,
    epoch: u64,
}

impl World {
    /// Keeps the backend's status, as an edit does.
    pub fn set_key(&mut self, has_key: bool) {
        let mut backend = json!(self.snapshot.backends.get("ceph"));
        let secret = has_key.then(|| json!({"name": "key", "namespace": "rook-ceph"}));
        backend["spec"]["monitorSecret"] = json!(secret);
        backend["metadata"]["generation"] = json!(self.version);
        self.put(|s| &mut s.backends, backend);
    }

    pub(super) fn list(&mut self, route: &MonitorRoute) -> Result<Blocklist, MonitorError> {
        self.monitors.error.clone().map_or(Ok(()), Err)?;
        let found = Fsid([self.monitors.fsid; 16]);
        match route.fsid.as_ref().map(|it| it.parse().unwrap()) {
            Some(expected) if expected != found => {
                return Err(MonitorError::OtherCluster { found, expected });
            }
            _ => self.monitors.epoch += 1,
        }
        let shared = self.blocklist.iter().map(|range| {
            let lasts = *self.monitors.lasts.get(range).unwrap_or(&FENCE_LASTS);
            Entry { key: Key::Range(range.parse().unwrap()), until: self.start + lasts }
        });
        let own = self
            .monitors
            .plain
            .iter()
            .map(|&it| Entry { key: Key::Address(it), until: self.start + FENCE_LASTS });
        Ok(Blocklist {
            fsid: found,
            epoch: self.monitors.epoch,
            entries: shared.chain(own).collect(),
        })
    }

    pub(super) fn edit(
        &mut self,
        route: &MonitorRoute,
        keys: &[Key],
        change: Change,
    ) -> Result<(), MonitorError> {
        self.list(route)?;
        let Monitors { refuses_to_add, refuses_to_remove, .. } = self.monitors;
        if if change == Change::Remove { refuses_to_remove } else { refuses_to_add } {
            let error = picket_ceph::Error::Forbidden("osd blocklist");
            return Err(MonitorError::of(error, &route.secret, Some(change)));
        }
        for &key in keys {
            match (key, change) {
                (Key::Range(range), Change::Remove) => self.blocklist.remove(&range.to_string()),
                (Key::Range(range), Change::Add(_)) => self.blocklist.insert(range.to_string()),
                (Key::Address(address), Change::Remove) => self.monitors.plain.remove(&address),
                (Key::Address(address), Change::Add(_)) => self.monitors.plain.insert(address),
            };
        }
        Ok(())
    }
}
