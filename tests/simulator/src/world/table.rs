//! The API server's objects of one kind, with every version that they have had.

use std::collections::BTreeMap;
use std::rc::Rc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Resource, ResourceExt};

use super::time::{Ms, wall};

/// The object is missing, is there already, or is not the version that the write names.
pub struct Conflict;

pub struct Change<K> {
    pub at: Ms,
    pub object: Rc<K>,
    pub is_deletion: bool,
}

pub struct Table<K> {
    objects: BTreeMap<String, Rc<K>>,
    /// What a watch delivers. An object's resourceVersion is its place here, counted from one.
    pub history: Vec<Change<K>>,
}

impl<K> Default for Table<K> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), history: Vec::new() }
    }
}

impl<K: Resource + Clone + PartialEq> Table<K> {
    pub fn get(&self, name: &str) -> Option<&Rc<K>> {
        self.objects.get(name)
    }

    pub fn all(&self) -> impl Iterator<Item = &Rc<K>> {
        self.objects.values()
    }

    pub fn at_version(&self, name: &str, version: Option<&str>) -> Result<&Rc<K>, Conflict> {
        let matches = |object: &&Rc<K>| {
            version.is_none() || object.meta().resource_version.as_deref() == version
        };
        self.get(name).filter(matches).ok_or(Conflict)
    }

    pub fn create(&mut self, now: Ms, mut object: K) -> Result<Rc<K>, Conflict> {
        if self.get(&object.name_any()).is_some() {
            return Err(Conflict);
        }
        let metadata = object.meta_mut();
        metadata.uid = Some(format!("{:x}-uid", self.history.len()));
        metadata.generation = Some(1);
        metadata.creation_timestamp = Some(Time(wall(now / 1000 * 1000, 0)));
        Ok(self.commit(now, object, false))
    }

    /// A write that changes nothing makes no new version.
    pub fn update(
        &mut self,
        now: Ms,
        name: &str,
        version: Option<&str>,
        edit: impl FnOnce(&mut K),
    ) -> Result<Rc<K>, Conflict> {
        let stored = self.at_version(name, version)?;
        let mut object = K::clone(stored);
        edit(&mut object);
        if object == **stored {
            return Ok(stored.clone());
        }
        let is_released =
            object.meta().deletion_timestamp.is_some() && object.finalizers().is_empty();
        Ok(self.commit(now, object, is_released))
    }

    /// Returns the object if a finalizer holds it.
    pub fn delete(
        &mut self,
        now: Ms,
        name: &str,
        version: Option<&str>,
    ) -> Result<Option<Rc<K>>, Conflict> {
        let object = self.update(now, name, version, |object| {
            object.meta_mut().deletion_timestamp.get_or_insert(Time(wall(now, 0)));
        })?;
        Ok(Some(object).filter(|object| !object.finalizers().is_empty()))
    }

    /// The objects as they were after this many changes.
    pub fn as_of(&self, changes: usize) -> impl Iterator<Item = &Rc<K>> {
        let mut latest = BTreeMap::new();
        for change in &self.history[..changes] {
            latest.insert(&change.object.meta().name, change);
        }
        latest.into_values().filter(|change| !change.is_deletion).map(|change| &change.object)
    }

    fn commit(&mut self, at: Ms, mut object: K, is_deletion: bool) -> Rc<K> {
        object.meta_mut().resource_version = Some((self.history.len() + 1).to_string());
        let (name, object) = (object.name_any(), Rc::new(object));
        if is_deletion {
            self.objects.remove(&name);
        } else {
            self.objects.insert(name, object.clone());
        }
        self.history.push(Change { at, object: object.clone(), is_deletion });
        object
    }
}
