//! A stand-in for Ceph's monitors.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use picket_api::ceph_backend::MonitorRoute;
use serde_json::json;

use super::World;
use crate::monitors::{Blocklist, Change, Entry, FENCE_LASTS, Fsid, Key, MonitorError};

#[derive(Default)]
pub struct Monitors {
    /// The entries that have a port.
    pub own: BTreeSet<Key>,
    /// By range: how long an entry with no port lasts, if that is not five years.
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
            Entry { key: Key::range(range.parse().unwrap()), until: self.start + lasts }
        });
        let own = self.monitors.own.iter().map(|&key| Entry { key, until: self.start + FENCE_LASTS });
        Ok(Blocklist { fsid: found, epoch: self.monitors.epoch, entries: shared.chain(own).collect() })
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
                (Key::Range { network, port: 0 }, Change::Remove) => {
                    self.blocklist.remove(&network.to_string())
                }
                (_, Change::Remove) => self.monitors.own.remove(&key),
                (_, Change::Add(_)) => self.monitors.own.insert(key),
            };
        }
        Ok(())
    }
}
