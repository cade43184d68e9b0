//! Pods that may have read the configuration of a change that never settled.
//!
//! A ConfigMap or Secret is written before the template that is stamped for it. A pod of the old template that starts in
//! between, or before its turn, reads the new values. Going back to the old template does not make that pod stale.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    id::{Digest, Uid},
    member::{configuration::Configuration, needs, view::Pod},
};

/// In place of the revision's name on such a pod, which makes it stale.
pub const REVISION: &str = "outdated-configuration";

/// Lasts from the first change to configuration until a revision settles, or is back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exposure {
    /// What each ConfigMap and Secret has held meanwhile.
    values: BTreeMap<String, BTreeSet<Digest>>,
    /// The pods that were Ready before, and since when. While that stays so they have read nothing again.
    spared: BTreeMap<Uid, Timestamp>,
}

impl Exposure {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Takes note of a change that is about to begin.
    pub fn widen(&mut self, running: &Configuration, next: &Configuration, ready: BTreeMap<Uid, Timestamp>) {
        let was_empty = self.is_empty();
        for (name, value) in next.changes_from(running) {
            self.values.entry(name.into()).or_default().insert(value);
        }
        if was_empty && !self.is_empty() {
            self.spared = ready;
        }
    }

    /// Whether the set's pods use something that has held other values than it is to end with.
    pub fn concerns(&self, set: &Value, end: &Configuration) -> bool {
        needs::uses(set).keys().map(ToString::to_string).any(|name| {
            let (held, last) = (self.values.get(&name), end.digest(&name));
            last.is_some() && held.is_some_and(|held| held.iter().any(|value| Some(*value) != last))
        })
    }

    pub fn spares(&self, pod: &Pod) -> bool {
        pod.ready && self.spared.get(&pod.uid) == Some(&pod.since)
    }
}
