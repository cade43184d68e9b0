//! What to write to a member's Secret. Charts make up new passwords at every render, so by default a live value stays.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    bundle::{Secret, SecretMetadata, SecretValue},
    id::{ObjectId, WorkloadKey},
    link::Difference,
    member::{
        desired::mark_owned,
        json::{Object, child},
        labels,
    },
    outcome::{Failure, FailureReason},
};

/// The version of values that no copy on the hub has replaced.
const ORIGINAL: &str = "original";

/// The keys that must be written, with their values.
pub fn pending<'a>(secret: &'a Secret, live: Option<&Value>) -> BTreeMap<&'a String, &'a SecretValue> {
    let wanted = |key: &str, value: &SecretValue| {
        live.and_then(|live| live["data"][key].as_str()).is_none_or(|held| secret.overwrite && held != value.0)
    };
    secret.data.iter().filter(|(key, value)| wanted(key, value)).collect()
}

fn pending_metadata<'a>(
    secret: &'a Secret,
    live: Option<&Value>,
) -> impl Iterator<Item = (&'static str, &'a String, &'a String)> {
    secret.metadata.entries().filter(move |(map, key, value)| live.is_none_or(|it| it["metadata"][map][key] != **value))
}

/// The first label or annotation that is not as the hub has it.
pub fn stale_metadata(secret: &Secret, live: &Value) -> Option<String> {
    pending_metadata(secret, Some(live)).next().map(|(map, key, _)| format!("metadata.{map}.{key}"))
}

fn replaces_values(secret: &Secret, live: &Value) -> bool {
    pending(secret, Some(live)).into_keys().any(|key| live["data"].get(key).is_some())
}

fn live_version(live: &Value) -> &str {
    live.annotation(labels::VERSION).unwrap_or(ORIGINAL)
}

/// The version that the Secret has once it is written. It moves only when a live value does, so a hub that names the
/// same values anew restarts nothing. None if no change of it restarts pods.
pub fn version<'a>(secret: &'a Secret, live: Option<&'a Value>) -> Option<&'a str> {
    let named = secret.restart.as_deref()?;
    let asks_no_restart = |live: &Value| secret.restart != secret.version && live_version(live) == ORIGINAL;
    Some(live.filter(|live| !replaces_values(secret, live) || asks_no_restart(live)).map_or(named, live_version))
}

/// A whole Secret if there is none yet, or else a merge patch. No key, label or annotation is ever removed.
pub fn desired(secret: &Secret, live: Option<&Value>, workload: &WorkloadKey) -> Value {
    let data = pending(secret, live);
    let mut object = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret.name}, "data": data});
    if live.is_none() {
        object.put("/type", secret.r#type.as_str());
    }
    for (map, key, value) in pending_metadata(secret, live) {
        object.put(&child(&format!("/metadata/{map}"), key), value.as_str());
    }
    object.annotate(labels::VERSION, version(secret, live));
    mark_owned(&mut object, workload);
    object
}

pub fn differences(secret: &Secret, live: &Value) -> Vec<Difference> {
    let difference = |field: String, is_there: bool| Difference {
        object: ObjectId::core("Secret", &secret.name),
        field,
        before: is_there.then(|| "\"(hidden)\"".into()),
        after: Some("\"(a new value, hidden)\"".into()),
    };
    let values = pending(secret, Some(live)).into_keys().map(|key| (format!("data.{key}"), &live["data"][key]));
    let metadata = pending_metadata(secret, Some(live));
    let metadata = metadata.map(|(map, key, _)| (format!("metadata.{map}.{key}"), &live["metadata"][map][key]));
    values.chain(metadata).map(|(field, before)| difference(field, !before.is_null())).collect()
}

/// What a rollback must restore: the live values, where this Secret would replace them.
pub fn snapshot(secret: &Secret, live: &Value) -> Secret {
    let data = live.labels("/data").into_iter().filter(|(key, _)| secret.data.contains_key(key));
    Secret {
        data: data.map(|(key, value)| (key, SecretValue(value))).collect(),
        version: secret.version.as_ref().map(|_| live_version(live).into()),
        restart: secret.restart.as_ref().map(|_| live_version(live).into()),
        metadata: SecretMetadata::default(),
        ..secret.clone()
    }
}

/// No write can change a Secret's type, and the kubelet ignores a pull Secret of the wrong one.
pub fn wrong_type(secret: &Secret, live: &Value) -> Option<Failure> {
    let has = live.text("/type").filter(|has| *has != secret.r#type && secret.r#type != "Opaque")?;
    let message = format!("it has the type {has}, not {}; delete it in the member, or use another name", secret.r#type);
    Some(FailureReason::UnsafeChange.because(message).on(ObjectId::core("Secret", &secret.name)).at("type"))
}
