//! One cluster's objects, and the changes that watches tell of.

use std::{collections::BTreeMap, sync::Arc};

use ballast_core::member::json::Object;
use jiff::Timestamp;
use serde_json::Value;

use crate::{Key, Kind};

/// Ballast relies on no stored object having the version 1.
const FIRST_VERSION: u64 = 100;

#[derive(Default)]
pub struct Cluster {
    /// What its own clock shows. The caller moves it.
    pub now: Timestamp,
    /// A policy refuses pods that have this image, though it accepts their StatefulSet.
    pub banned_image: Option<&'static str>,
    objects: BTreeMap<Key, Arc<Value>>,
    writes: u64,
    untold: Vec<Event>,
}

#[derive(Clone)]
pub struct Event {
    pub version: u64,
    pub key: Key,
    pub before: Option<Arc<Value>>,
    pub after: Option<Arc<Value>>,
}

impl Cluster {
    pub fn get(&self, key: &Key) -> Option<&Arc<Value>> {
        self.objects.get(key)
    }

    /// An empty namespace stands for all.
    pub fn list<'a>(&'a self, kind: Kind, namespace: &'a str) -> impl Iterator<Item = (&'a Key, &'a Arc<Value>)> {
        let is_within = move |key: &Key| key.kind == kind && (namespace.is_empty() || key.namespace == namespace);
        self.objects.range(kind.key(namespace, "")..).take_while(move |(key, _)| is_within(key))
    }

    pub fn objects(&self) -> &BTreeMap<Key, Arc<Value>> {
        &self.objects
    }

    pub fn version(&self) -> u64 {
        FIRST_VERSION + self.writes
    }

    /// The changes since this was last called.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.untold)
    }

    /// Kubernetes keeps whole seconds only.
    pub(crate) fn timestamp(&self) -> String {
        format!("{:.0}", self.now)
    }

    /// Stores an object as it is, past every check. One that has not changed keeps its version.
    pub fn store(&mut self, key: &Key, mut object: Value) -> Arc<Value> {
        if let Some(same) = self.get(key).filter(|stored| ***stored == object) {
            return same.clone();
        }
        self.writes += 1;
        object.put("/metadata/resourceVersion", self.version().to_string());
        let object = Arc::new(object);
        let before = self.objects.insert(key.clone(), object.clone());
        self.untold.push(Event { version: self.version(), key: key.clone(), before, after: Some(object.clone()) });
        object
    }

    /// Edits an object in place, if it exists, as one of Kubernetes' own controllers would.
    pub fn edit(&mut self, key: &Key, edit: impl FnOnce(&mut Value)) {
        if let Some(mut object) = self.get(key).map(|stored| Value::clone(stored)) {
            edit(&mut object);
            self.store(key, object);
        }
    }

    /// Removes an object at once, whatever its finalizers.
    pub fn erase(&mut self, key: &Key) {
        if let Some(before) = self.objects.remove(key) {
            self.writes += 1;
            self.untold.push(Event { version: self.version(), key: key.clone(), before: Some(before), after: None });
        }
    }
}
