//! The cached objects of one kind.

use std::collections::BTreeMap;
use std::fmt::Debug;

use kube::{Resource, ResourceExt};
use picket_api::{CephBackend, Failover, FailoverPolicy, NodeHealth};
use serde::de::DeserializeOwned;

use crate::network_fence::{NetworkFence, NetworkFenceClass};
use crate::time::Moment;

/// The part of an API object that is worth keeping.
pub trait Cached: Sized + Send + 'static {
    type Object: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static;

    fn distil(object: Self::Object, seen: Moment) -> Self;

    fn key(object: &kube::api::ObjectMeta) -> String {
        object.name.clone().unwrap_or_default()
    }

    /// Takes over from the version before. `live` is false when the two are a relist apart.
    fn succeed(&mut self, _older: &Self, _live: bool) {}
}

macro_rules! cached_whole {
    ($($kind:ty),*) => {$(
        impl Cached for $kind {
            type Object = Self;

            fn distil(mut object: Self, _: Moment) -> Self {
                object.metadata.managed_fields = None;
                object
            }
        }
    )*};
}

cached_whole!(CephBackend, FailoverPolicy, NodeHealth, Failover, NetworkFence, NetworkFenceClass);

pub struct Store<T> {
    entries: BTreeMap<String, Entry<T>>,
    state: State,
}

struct Entry<T> {
    version: u64,
    value: T,
}

#[derive(PartialEq)]
enum State {
    Unlisted,
    Listed,
    /// The API server does not know the kind.
    Unserved,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), state: State::Unlisted }
    }
}

impl<T: Cached> Store<T> {
    pub fn get(&self, key: &str) -> Option<&T> {
        self.entries.get(key).map(|entry| &entry.value)
    }

    pub(crate) fn get_mut(&mut self, key: &str) -> Option<&mut T> {
        self.entries.get_mut(key).map(|entry| &mut entry.value)
    }

    /// In the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.entries.iter().map(|(key, entry)| (key.as_str(), &entry.value))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.values().map(|entry| &entry.value)
    }

    pub fn is_listed(&self) -> bool {
        self.state == State::Listed
    }

    pub fn is_unserved(&self) -> bool {
        self.state == State::Unserved
    }

    /// Keeps the newer version, because the answer to our own write can overtake the watch.
    pub fn put(&mut self, object: T::Object, seen: Moment) {
        let key = T::key(object.meta());
        let version = version_of(object.resource_version());
        let mut value = T::distil(object, seen);
        if let Some(older) = self.entries.get(&key) {
            if older.version > version {
                return;
            }
            value.succeed(&older.value, true);
        }
        self.entries.insert(key, Entry { version, value });
    }

    /// Leaves a later object of the same name alone.
    pub fn remove(&mut self, deleted: &kube::api::ObjectMeta) {
        let key = T::key(deleted);
        let version = version_of(deleted.resource_version.clone());
        if self.entries.get(&key).is_some_and(|entry| entry.version <= version) {
            self.entries.remove(&key);
        }
    }

    /// Takes a full list, even an older one: versions go back when etcd is restored.
    pub fn replace(&mut self, mut listed: Self) {
        for (key, entry) in &mut listed.entries {
            if let Some(older) = self.get(key) {
                entry.value.succeed(older, false);
            }
        }
        *self = Self { entries: listed.entries, state: State::Listed };
    }

    pub fn mark_unserved(&mut self) {
        *self = Self { entries: BTreeMap::new(), state: State::Unserved };
    }
}

fn version_of(resource_version: Option<String>) -> u64 {
    resource_version.and_then(|version| version.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failover(version: u64) -> Failover {
        let mut failover = Failover::new("f", Default::default());
        failover.metadata.resource_version = Some(version.to_string());
        failover
    }

    #[test]
    fn a_late_event_does_not_undo_our_own_write() {
        let mut store = Store::<Failover>::default();
        store.put(failover(10), Moment::default());
        store.put(failover(9), Moment::default());
        store.remove(&failover(8).metadata);
        assert_eq!(store.get("f"), Some(&failover(10)));
        store.remove(&failover(11).metadata);
        assert_eq!(store.get("f"), None);
    }
}
