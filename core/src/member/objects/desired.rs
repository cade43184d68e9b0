//! From a manifest to the object that is applied.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::{
    bundle::{Bundle, KeepLive, Manifest},
    id::{ObjectId, WorkloadKey},
    member::{
        configuration::Configuration,
        journal::Journal,
        json::{Object, child},
        kind::Kind,
        labels, pod_security, repeats, strategy,
        typed::{Claim, PodOwner, StatefulSet},
        view::{Pods, own_strategy},
    },
};

#[derive(Clone, Copy, Debug)]
pub struct Intent<'a> {
    pub workload: &'a WorkloadKey,
    pub bundle: &'a Bundle,
    pub configuration: &'a Configuration,
    pub running: &'a Configuration,
    pub rollback: bool,
    pub journal: &'a Journal,
    /// By set: the pods that one which is gone has left behind.
    pub orphans: &'a HashMap<String, Pods>,
}

pub fn desired(manifest: &Manifest, live: Option<&Value>, intent: Intent) -> Value {
    let (id, mut object) = (manifest.id(), manifest.value());
    strip_server_fields(&mut object);
    if let Some(live) = live {
        keep_live(&mut object, id, live, &intent.bundle.keep_live);
    }
    if let Some(live) = live.filter(|_| id.is("", "PersistentVolumeClaim")) {
        keep_grown_size(&mut object, Claim(live));
    }
    if let Some(live) = live.filter(|_| id.is("", "ServiceAccount")) {
        keep_platform_pull_secrets(&mut object, live);
    }
    mark_owned(&mut object, intent.workload);
    // It grants a right, so no manifest may bring it.
    object.annotate(pod_security::LAST_PRIVILEGED, Value::Null);
    repeats::fold(&mut object);
    match Kind::of(id) {
        Kind::StatefulSet => {
            prepare_replicas(&mut object, live, intent);
            put_under_gate(&mut object, live, intent);
        }
        Kind::Deployment => {
            prepare_replicas(&mut object, live, intent);
            if let Some(live) = live {
                strategy::switch_back(&mut object, live);
            }
        }
        Kind::Job | Kind::Plain => {}
    }
    object
}

fn prepare_replicas(object: &mut Value, live: Option<&Value>, intent: Intent) {
    // To leave the count out, having once owned it, would reset it to 1.
    if let Some(live) = live.filter(|_| !PodOwner(object).names_replicas()) {
        object.put("/spec/replicas", PodOwner(live).replicas());
    }
    // The pods of a set that is gone have read what they have read, and only the journal still knows what.
    let has_orphans = object["kind"] == "StatefulSet" && intent.orphans.contains_key(object.name());
    let remembered = intent.journal.configuration_seen.get(object.name()).filter(|_| has_orphans);
    let recorded = live.and_then(|live| live.annotation(labels::CONFIG_SEEN)).or(remembered.map(String::as_str));
    let running = (live.is_some() || has_orphans).then_some(intent.running);
    intent.configuration.stamp(object, recorded, running, intent.bundle.restart.as_deref());
    name_account(object, live);
}

/// Keeps Kubernetes from replacing the set's pods, and notes the strategy to give back.
fn put_under_gate(set: &mut Value, live: Option<&Value>, intent: Intent) {
    let own = Some(StatefulSet(set).update_strategy()).filter(|it| !it["type"].is_null()).cloned();
    set.annotate(labels::STRATEGY, own.unwrap_or_else(|| json!({"type": "RollingUpdate"})).to_string());
    set.put("/spec/updateStrategy", json!({"type": "OnDelete"}));
    let seen = live.and_then(|live| live.annotation(labels::RECREATED));
    set.annotate(labels::RECREATED, intent.bundle.recreate.as_deref().filter(|_| !intent.rollback).or(seen));
}

pub fn keep_live(object: &mut Value, id: &ObjectId, live: &Value, fields: &[KeepLive]) {
    for kept in fields.iter().filter(|kept| kept.covers(id)) {
        object.put(&kept.path, live.at(&kept.path).clone());
    }
}

pub fn mark_owned(object: &mut Value, workload: &WorkloadKey) {
    object.put(&child("/metadata/labels", labels::WORKLOAD), &*workload.name);
    object.put(&child("/metadata/labels", labels::NAMESPACE), &*workload.namespace);
}

/// No claim can shrink, so a manifest that asks for less could never be applied again.
fn keep_grown_size(claim: &mut Value, live: Claim) {
    let wanted = Claim(claim).requested_size();
    if wanted <= live.capacity() && wanted < live.requested_size() {
        claim.put(Claim::REQUESTED_SIZE, live.written_size().clone());
    }
}

/// Kubernetes fills in each of the account's two fields from the other, so one that a manifest drops would come back.
fn name_account(object: &mut Value, live: Option<&Value>) {
    let fields = ["/spec/template/spec/serviceAccountName", "/spec/template/spec/serviceAccount"];
    let named = |object: &Value| fields.iter().find_map(|field| object.text(field)).map(String::from);
    let account = named(object).or_else(|| live.and_then(named).map(|_| String::new()));
    for field in fields {
        object.put(field, account.clone());
    }
}

/// OpenShift adds a pull Secret of its own to each account, and again whenever an apply replaces the list.
fn keep_platform_pull_secrets(account: &mut Value, live: &Value) {
    let prefix = format!("{}-dockercfg-", live.name());
    let Some(listed) = account.get_mut("imagePullSecrets").and_then(Value::as_array_mut) else { return };
    for added in live.items("/imagePullSecrets") {
        if added.text("/name").is_some_and(|name| name.starts_with(&prefix)) && !listed.contains(added) {
            listed.push(added.clone());
        }
    }
}

/// A manifest that would put a live object back as it is now.
pub fn snapshot(live: &Value) -> Value {
    let mut object = live.clone();
    strip_server_fields(&mut object);
    object.annotate("kubectl.kubernetes.io/last-applied-configuration", Value::Null);
    object.annotate(labels::HOLD, Value::Null);
    repeats::fold(&mut object);
    if Kind::named_in(live).is_gated() {
        object.put("/spec/updateStrategy", own_strategy(live));
    }
    object
}

pub fn strip_server_fields(object: &mut Value) {
    object.put("/status", Value::Null);
    for field in ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink", "namespace"]
    {
        object.put(&child("/metadata", field), Value::Null);
    }
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}
