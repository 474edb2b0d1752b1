//! The cached objects of one kind.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::{Arc, OnceLock};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use kube::{Resource, ResourceExt};
use picket_api::{CephBackend, Failover, FailoverPolicy};
use serde::de::DeserializeOwned;

use crate::network_fence::{NetworkFence, NetworkFenceClass};
use crate::time::Moment;

/// The part of an API object that is worth keeping.
pub trait Cached: Sized + Send + 'static {
    type Object: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static;

    /// Implement this, or its other name.
    fn from_api(object: Self::Object, seen: Moment) -> Self {
        Self::distil(object, seen)
    }

    /// The name that `from_api` was released under.
    fn distil(object: Self::Object, seen: Moment) -> Self {
        Self::from_api(object, seen)
    }

    fn key(object: &kube::api::ObjectMeta) -> String {
        object.name.clone().unwrap_or_default()
    }

    /// Takes over from the version before. `live` is false when the two are a relist apart.
    fn succeed(&mut self, _older: &Self, _live: bool) {}

    /// Whether a change to this need not be planned for at once.
    fn is_routine(_object: &Self::Object) -> bool {
        false
    }

    /// What it can be found by, other than its key.
    fn tags(&self) -> Vec<Tag> {
        Vec::new()
    }

    /// For what a large cluster has much of, and is seldom read: what is kept as it is, and the rest
    /// as bytes. If nothing is kept, [`Self::unpack`] has to make the whole of those bytes.
    fn pack(self) -> (Option<Self>, Vec<u8>) {
        (Some(self), Vec::new())
    }

    fn unpack(_bytes: &[u8]) -> Self {
        unreachable!("only a kind that packs itself whole is unpacked")
    }
}

/// One of a kind's indexes in the top byte, and the hash of a value in it below.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(u64);

impl Tag {
    const HASH_BITS: u32 = 56;

    pub(super) fn new(index: u8, value: impl Hash) -> Self {
        Self(Self::first_of(index).0 | hash(value) >> u8::BITS)
    }

    fn first_of(index: u8) -> Self {
        Self(u64::from(index) << Self::HASH_BITS)
    }

    fn index(self) -> u8 {
        (self.0 >> Self::HASH_BITS) as u8
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

macro_rules! cached_whole {
    ($($kind:ty),*) => {$(
        impl Cached for $kind {
            type Object = Self;

            fn from_api(mut object: Self, _: Moment) -> Self {
                object.metadata.managed_fields = None;
                object
            }
        }
    )*};
}

cached_whole!(CephBackend, FailoverPolicy, Failover, NetworkFence, NetworkFenceClass);

pub struct Store<T> {
    /// Sorted, so that a plan is the same every time. Hashed, as a pass looks each node up often.
    entries: IndexMap<Arc<str>, Entry<T>, RandomState>,
    tags: BTreeSet<(Tag, Arc<str>)>,
    state: State,
    /// Counts the objects that have been put, and the lists.
    changes: u64,
    /// An object that is missing, and is no newer than this version, has been deleted.
    deleted_up_to: u64,
    /// The hashes of all keys, combined with XOR.
    digest_of_keys: u64,
}

/// An object with only what is kept of it, which takes a fraction of the room.
pub(crate) struct Reduced<T> {
    key: Arc<str>,
    version: u64,
    value: T,
}

impl<T: Cached> Reduced<T> {
    pub fn from_api(object: T::Object, seen: Moment) -> Self {
        let (key, version) = (T::key(object.meta()).into(), version_of(object.resource_version()));
        Self { key, version, value: T::from_api(object, seen) }
    }
}

struct Entry<T> {
    version: u64,
    /// The change that it came with.
    change: u64,
    /// If it is packed whole, this is set when it is first read.
    value: OnceLock<Box<T>>,
    packed: Box<[u8]>,
}

impl<T: Cached> Entry<T> {
    fn value(&self) -> &T {
        self.value.get_or_init(|| Box::new(T::unpack(&self.packed)))
    }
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
        Self {
            entries: IndexMap::default(),
            tags: BTreeSet::new(),
            state: State::Unlisted,
            changes: 0,
            deleted_up_to: 0,
            digest_of_keys: 0,
        }
    }
}

impl<T: Cached> Store<T> {
    pub fn get(&self, key: &str) -> Option<&T> {
        self.entries.get(key).map(Entry::value)
    }

    /// Empty if all of it is kept as it is.
    pub(super) fn packed(&self, key: &str) -> &[u8] {
        self.entries.get(key).map_or(&[], |entry| &entry.packed)
    }

    /// Changes an object as if a version of the same number had been put.
    pub(crate) fn edit(&mut self, key: &str, edit: impl FnOnce(&mut T)) -> Option<()> {
        let key = self.entries.get_key_value(key)?.0.clone();
        self.untag(&key);
        self.changes += 1;
        let entry = self.entries.get_mut(&key)?;
        entry.change = self.changes;
        edit(entry.value.get_mut()?);
        self.tags.extend(entry.value().tags().into_iter().map(|tag| (tag, key.clone())));
        Some(())
    }

    /// A pass asks this several times, so it reads no key.
    pub(crate) fn has_keys_of<U>(&self, other: &Store<U>) -> bool {
        self.entries.len() == other.entries.len() && self.digest_of_keys == other.digest_of_keys
    }

    /// In the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.entries.iter().map(|(key, entry)| (&**key, entry.value()))
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &T> + Clone {
        self.entries.values().map(Entry::value)
    }

    pub(crate) fn changes(&self) -> u64 {
        self.changes
    }

    /// The keys of what has been put since [`Self::changes`] was this number.
    pub(crate) fn changed_since(&self, changes: u64) -> impl Iterator<Item = &str> {
        self.entries.iter().filter(move |(_, entry)| entry.change > changes).map(|(key, _)| &**key)
    }

    /// It may include others, whose value has the same hash.
    pub(super) fn tagged(&self, tag: Tag) -> impl Iterator<Item = &T> {
        self.tagged_with_keys(tag).map(|(_, value)| value)
    }

    /// The same, in the order of their keys.
    pub(super) fn tagged_with_keys(&self, tag: Tag) -> impl Iterator<Item = (&str, &T)> {
        self.keys_tagged(tag).filter_map(|key| Some((key, self.get(key)?)))
    }

    pub(super) fn keys_tagged(&self, tag: Tag) -> impl Iterator<Item = &str> {
        let found = self.tags.range((tag, Arc::default())..).take_while(move |(it, _)| *it == tag);
        found.map(|(_, key)| &**key)
    }

    /// One object for each different value in an index.
    pub(super) fn samples(&self, index: u8) -> impl Iterator<Item = &T> {
        let first_from = move |tag| {
            let found = self.tags.range((tag, Arc::default())..).next();
            found.filter(|(tag, _)| tag.index() == index)
        };
        let next = move |(tag, _): &&(Tag, _)| first_from(Tag(tag.0.checked_add(1)?));
        std::iter::successors(first_from(Tag::first_of(index)), next)
            .filter_map(|(_, key)| self.get(key))
    }

    pub fn is_listed(&self) -> bool {
        self.state == State::Listed
    }

    pub fn is_unserved(&self) -> bool {
        self.state == State::Unserved
    }

    /// Keeps the newer version, because the answer to our own write can overtake the watch.
    pub fn put(&mut self, object: T::Object, seen: Moment) {
        self.put_as(Reduced::from_api(object, seen), |value| (Some(value), Vec::new()));
    }

    /// The same in less memory. See [`Cached::pack`].
    pub(crate) fn put_packed(&mut self, object: T::Object, seen: Moment) {
        self.put_reduced(Reduced::from_api(object, seen));
    }

    pub(crate) fn put_reduced(&mut self, object: Reduced<T>) {
        self.put_as(object, T::pack);
    }

    fn put_as(&mut self, object: Reduced<T>, pack: fn(T) -> (Option<T>, Vec<u8>)) {
        let Reduced { key, version, mut value } = object;
        if let Some(older) = self.entries.get(&key) {
            if older.version > version {
                return;
            }
            value.succeed(older.value(), true);
        }
        self.untag(&key);
        self.tags.extend(value.tags().into_iter().map(|tag| (tag, key.clone())));
        self.changes += 1;
        let (value, packed) = pack(value);
        let value = value.map(Box::new).map_or_else(OnceLock::new, OnceLock::from);
        let entry = Entry { version, change: self.changes, value, packed: packed[..].into() };
        if let Some(older) = self.entries.get_mut(&key) {
            *older = entry;
        } else {
            self.digest_of_keys ^= hash(&key);
            self.entries.insert_sorted(key, entry);
        }
    }

    /// Puts an object from an answer, unless the watch has overtaken that with its deletion. No
    /// later event would remove it again.
    pub(crate) fn learn(&mut self, object: T::Object, seen: Moment) {
        let is_new = version_of(object.resource_version()) > self.deleted_up_to;
        let key = T::key(object.meta());
        // The watch may have brought this version already, and then will not pack it again.
        if !self.packed(&key).is_empty() {
            self.put_packed(object, seen);
        } else if is_new || self.get(&key).is_some() {
            self.put(object, seen);
        }
    }

    /// Leaves a later object of the same name alone.
    pub fn remove(&mut self, deleted: &kube::api::ObjectMeta) {
        let key = Arc::from(T::key(deleted));
        let version = version_of(deleted.resource_version.clone());
        self.deleted_up_to = self.deleted_up_to.max(version);
        if self.entries.get(&key).is_some_and(|entry| entry.version <= version) {
            self.untag(&key);
            self.entries.shift_remove(&key);
            self.digest_of_keys ^= hash(&key);
        }
    }

    fn untag(&mut self, key: &Arc<str>) {
        for tag in self.get(key).map(T::tags).unwrap_or_default() {
            self.tags.remove(&(tag, key.clone()));
        }
    }

    /// Takes a full list, even an older one: versions go back when etcd is restored.
    pub fn replace(&mut self, mut listed: Self) {
        let changes = self.changes + 1;
        for (key, entry) in &mut listed.entries {
            entry.change = changes;
            if let Some((value, older)) =
                entry.value.get_mut().and_then(|it| Some((it, self.get(key)?)))
            {
                value.succeed(older, false);
            }
        }
        let deleted_up_to = listed.entries.values().map(|it| it.version).max().unwrap_or(0);
        *self = Self { state: State::Listed, changes, deleted_up_to, ..listed };
    }

    pub fn mark_unserved(&mut self) {
        *self = Self { state: State::Unserved, changes: self.changes, ..Self::default() };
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

    #[test]
    fn two_stores_have_the_same_keys_however_they_came_by_them() {
        let named = |name| Failover::new(name, Default::default());
        let with = |names: &[&'static str]| {
            let mut store = Store::<Failover>::default();
            names.iter().for_each(|name| store.put(named(*name), Moment::default()));
            store
        };
        let mut store = with(&["b", "c", "a", "b"]);
        assert!(store.has_keys_of(&with(&["a", "b", "c"])));
        assert!(!store.has_keys_of(&with(&["a", "b", "d"])));
        ["c", "c", "unknown"].iter().for_each(|name| store.remove(&named(*name).metadata));
        assert!(store.has_keys_of(&with(&["a", "b"])));
        store.replace(with(&["x", "y"]));
        assert!(store.has_keys_of(&with(&["y", "x"])) && !store.has_keys_of(&with(&["a", "b"])));
    }

    #[test]
    fn a_late_answer_does_not_undo_a_deletion() {
        let mut store = Store::<Failover>::default();
        store.remove(&failover(11).metadata);
        store.learn(failover(10), Moment::default());
        assert_eq!(store.get("f"), None);
        store.learn(failover(12), Moment::default());
        assert_eq!(store.get("f"), Some(&failover(12)));
    }
}
