//! What the cache must go on following. The rest is let go, or previews and past revisions would add up without end.

use std::{collections::HashSet, sync::Arc};

use ballast_core::{
    id::ObjectId,
    member::kind::{Kind, Watched},
};
use tokio::sync::Notify;

/// Objects of one namespace, whose kinds are watched and whose pods are kept for as long as this lives.
pub struct Interest {
    pub(super) namespace: String,
    pub(super) objects: Vec<ObjectId>,
    pub(super) ended: Arc<Notify>,
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.ended.notify_one();
    }
}

#[derive(Default)]
pub struct Needed {
    sets: HashSet<(String, String)>,
    kinds: HashSet<(String, String)>,
}

impl Needed {
    pub fn add(&mut self, namespace: &str, object: &ObjectId) {
        if Kind::of(object).watched() == Watched::WithPods {
            self.sets.insert((namespace.into(), object.name.clone()));
        } else {
            self.kinds.insert(kind_of(object));
        }
    }

    pub(super) fn has_set(&self, namespace: &str, name: &str) -> bool {
        self.sets.contains(&(namespace.into(), name.into()))
    }

    pub(super) fn has_kind(&self, kind: &(String, String)) -> bool {
        self.kinds.contains(kind)
    }
}

/// A group and a kind.
pub(super) fn kind_of(object: &ObjectId) -> (String, String) {
    (object.group().into(), object.kind.clone())
}
