//! What Kubernetes does by itself: the StatefulSet controller in `sets`, the garbage collector in `garbage`, and
//! kubelets, Jobs and volumes in `nodes`.

mod garbage;
mod nodes;
mod sets;

use ballast_core::member::json::Object;
use serde_json::{Value, json};

use crate::{Cluster, Key, Kind, Write};

/// One write that a controller could make now.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Move {
    pub act: Act,
    pub key: Key,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Act {
    /// The set's status catches up with its spec.
    Observe,
    /// The set makes the claim of a template for an ordinal.
    MakeClaim(usize, u32),
    MakePod(u32),
    SetOwner(Option<Key>),
    Delete,
    /// The finalizers of an object that is being deleted are done.
    Finalize,
    StartPod,
    /// A pod that was Ready turns out to be bad.
    Crash,
    /// The kubelet has stopped a pod that is being deleted.
    RemovePod,
    /// A claim gets the size that it asks for.
    Provision,
    StartJob,
    FinishJob,
    SuspendJob,
}

impl Act {
    pub fn on(self, key: &Key) -> Move {
        Move { act: self, key: key.clone() }
    }
}

impl Cluster {
    /// All that could happen next in a namespace, in any order.
    pub fn moves(&self, namespace: &str) -> Vec<Move> {
        [sets::moves, garbage::moves, nodes::moves].into_iter().flat_map(|moves| moves(self, namespace)).collect()
    }

    /// Makes one of [`Self::moves`].
    pub fn make(&mut self, Move { act, key }: &Move) {
        let object = self.read(key).expect("a move is about an object that exists");
        match act {
            Act::Observe => self.edit(key, sets::observe),
            Act::MakeClaim(template, ordinal) => self.make_object(key, sets::claim(&object, *template, *ordinal)),
            Act::MakePod(ordinal) => self.make_object(key, sets::pod(&object, *ordinal)),
            Act::SetOwner(owner) => {
                let references = owner.as_ref().and_then(|key| self.get(key)).map(|owner| references_to(owner));
                self.edit(key, |object| object.put("/metadata/ownerReferences", references));
            }
            Act::Delete => drop(self.delete(key, &Value::Null, Write::default())),
            Act::Finalize | Act::RemovePod => self.erase(key),
            Act::StartPod => nodes::start_pod(self, key, &object),
            Act::Crash => nodes::crash(self, key),
            Act::Provision => self.edit(key, nodes::provision),
            Act::StartJob => self.edit(key, |job| job["status"] = json!({"active": 1})),
            Act::FinishJob => self.edit(key, nodes::finish_job),
            Act::SuspendJob => self.edit(key, |job| job.put("/status", Value::Null)),
        }
    }

    fn make_object(&mut self, beside: &Key, (kind, object): (Kind, Value)) {
        self.create(&beside.beside(kind, object.name()), object, Write::default()).expect("the move was possible");
    }
}

fn references_to(owner: &Value) -> Value {
    json!([{"kind": owner["kind"], "name": owner.name(), "uid": owner["metadata"]["uid"], "controller": true}])
}

/// The UID of an object's one owner, or null.
fn owner_of(object: &Value) -> &Value {
    &object["metadata"]["ownerReferences"][0]["uid"]
}

/// Whether a pod is Ready, and not on its way out.
pub fn is_up(pod: &Value) -> bool {
    pod.condition("Ready").is_some() && !pod.is_terminating()
}

/// Of a pod, or a template for one.
pub fn image_of(pod: &Value) -> &str {
    pod["spec"]["containers"][0]["image"].as_str().unwrap_or_default()
}

/// Those that a pod, or a template for one, names itself.
pub fn claims_of(pod: &Value) -> impl Iterator<Item = &str> {
    let volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
    volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}

pub fn replicas_of(set: &Value) -> u32 {
    set["spec"]["replicas"].as_u64().unwrap_or(1) as u32
}

/// Splits the name of a set's pod or claim.
pub fn ordinal_of(name: &str) -> Option<(&str, u32)> {
    let (stem, ordinal) = name.rsplit_once('-')?;
    Some((stem, ordinal.parse().ok()?))
}

/// Whether an object has all these labels.
pub fn selects(labels: &Value, object: &Value) -> bool {
    labels.entries("").all(|(key, value)| object["metadata"]["labels"][key] == *value)
}
