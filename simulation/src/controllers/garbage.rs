//! The garbage collector, and the protection of claims that are in use.

use ballast_core::member::json::Object;
use serde_json::Value;

use super::{Act, Move, claims_of, owner_of};
use crate::{Cluster, Key, Kind};

const DEPENDENTS: [Kind; 4] = [Kind::Pod, Kind::PersistentVolumeClaim, Kind::ControllerRevision, Kind::Secret];

pub fn moves(cluster: &Cluster, namespace: &str) -> Vec<Move> {
    let dependents = || DEPENDENTS.into_iter().flat_map(|kind| cluster.list(kind, namespace));
    let mut moves: Vec<Move> = dependents().filter_map(|(key, object)| follow_owner(cluster, key, object)).collect();
    for kind in [Kind::StatefulSet, Kind::Job, Kind::PersistentVolumeClaim] {
        for (key, object) in cluster.list(kind, namespace).filter(|(_, object)| object.is_terminating()) {
            let is_needed = if kind == Kind::PersistentVolumeClaim {
                cluster.list(Kind::Pod, namespace).any(|(_, pod)| claims_of(pod).any(|claim| claim == key.name))
            } else {
                dependents().any(|(_, dependent)| *owner_of(dependent) == object["metadata"]["uid"])
            };
            if !is_needed {
                moves.push(Act::Finalize.on(key));
            }
        }
    }
    moves
}

fn follow_owner(cluster: &Cluster, key: &Key, object: &Value) -> Option<Move> {
    let reference = &object["metadata"]["ownerReferences"][0];
    let owner_key = key.beside(Kind::named(reference["kind"].as_str()?)?, reference["name"].as_str()?);
    let owner = cluster.get(&owner_key).filter(|owner| owner["metadata"]["uid"] == reference["uid"]);
    match owner.map(|owner| owner["metadata"]["finalizers"][0].as_str()) {
        Some(Some("orphan")) => Some(Act::SetOwner(None).on(key)),
        Some(Some("foregroundDeletion")) | None => (!object.is_terminating()).then(|| Act::Delete.on(key)),
        Some(_) => None,
    }
}
