//! What a revision's overrides and Secrets come to for one cluster.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde_json::{Value, json};

use super::{merge, snapshot::Content};
use crate::{
    bundle::{Manifest, SecretMetadata, SecretValue},
    outcome::{Failure, Wait, WaitReason},
    selector::{Labels, Selector},
    spec::{self, CLUSTER_LABEL, DISTRIBUTE_LABEL, ObjectRef, Override, SecretRef, invalid},
};

const OPEN: &str = "<<cluster.";
const CLOSE: &str = ">>";

/// A labelled Secret on the hub, or Ballast's immutable copy of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HubSecret {
    /// Differs for each write, and says nothing of the values.
    pub version: String,
    pub is_copy: bool,
    /// Whether an edit restarts the pods that use it.
    pub restarts: bool,
    pub r#type: String,
    pub data: BTreeMap<String, SecretValue>,
    pub metadata: SecretMetadata,
}

/// One namespace's, by name.
pub type HubSecrets = HashMap<String, Arc<HubSecret>>;

/// Why a cluster has no bundle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Refused(Failure),
    Waiting(Wait),
}

impl From<Failure> for Obstacle {
    fn from(failure: Failure) -> Self {
        Self::Refused(failure)
    }
}

pub(super) fn missing(secret: &str) -> Wait {
    let message = format!("the hub has no such Secret labelled {DISTRIBUTE_LABEL}=true in the workload's namespace");
    WaitReason::DependencyMissing.because(message).on(format!("Secret/{secret}")).at("spec.secrets")
}

/// Fills in `<<cluster.name>>` and `<<cluster.labels.KEY>>`. All other text is left alone.
fn fill(text: &str, labels: &Labels, field: &str) -> Result<String, Failure> {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, tail)) = rest.split_once(OPEN) {
        let (name, after) = tail.split_once(CLOSE).ok_or_else(|| invalid(field, format!("{OPEN} is never closed")))?;
        let key = if name == "name" { Some(CLUSTER_LABEL) } else { name.strip_prefix("labels.") };
        let key = key.ok_or_else(|| invalid(field, "only <<cluster.name>> and <<cluster.labels.KEY>> can be used"))?;
        let value = labels.get(key).ok_or_else(|| invalid(field, format!("the cluster has no label {key:?}")))?;
        filled.extend([before, value]);
        rest = after;
    }
    Ok(filled + rest)
}

fn fill_value(value: &Value, labels: &Labels, field: &str) -> Result<Value, Failure> {
    match value {
        Value::String(text) => fill(text, labels, field).map(Value::from),
        Value::Array(items) => items.iter().map(|item| fill_value(item, labels, field)).collect(),
        Value::Object(fields) => fields.iter().map(|(name, it)| Ok((name, fill_value(it, labels, field)?))).collect(),
        _ => Ok(value.clone()),
    }
}

impl Content {
    pub(super) fn overrides_for<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = (usize, &'a Override)> {
        self.overrides.iter().enumerate().filter(|(_, it)| it.clusters.matches(labels))
    }

    /// Whether one cluster may need other Secrets than the next.
    pub(super) fn secrets_vary(&self) -> bool {
        self.overrides.iter().any(|it| !it.secrets.is_empty())
            || self.secrets.iter().any(|it| it.from.as_ref().is_some_and(|from| from.contains(OPEN)))
    }

    /// A cluster's Secrets, each with the name of its source on the hub.
    pub fn secrets_for<'a>(&'a self, labels: &'a Labels) -> Result<Vec<(&'a SecretRef, String)>, Failure> {
        let mut listed: Vec<&SecretRef> = self.secrets.iter().collect();
        for secret in self.overrides_for(labels).flat_map(|(_, it)| &it.secrets) {
            listed.retain(|earlier| earlier.name != secret.name);
            listed.push(secret);
        }
        let source = |it: &SecretRef| fill(it.from.as_ref().unwrap_or(&it.name), labels, "spec.secrets");
        listed.into_iter().map(|it| Ok((it, source(it)?))).collect()
    }

    /// One cluster's manifests. `labels` must include its own name.
    pub(super) fn manifests_for(&self, namespace: &str, labels: &Labels) -> Result<Vec<Arc<Manifest>>, Failure> {
        let mut manifests = self.manifests.clone();
        let check = |object: &Value, field: &str| spec::manifest(object, namespace, field).map(Arc::new);
        for (i, it) in self.overrides_for(labels) {
            for (j, ObjectRef { kind, name }) in it.remove.iter().enumerate() {
                let field = format!("spec.overrides[{i}].remove[{j}]");
                let object = json!({"kind": kind, "metadata": {"name": fill(name, labels, &field)?}});
                manifests.remove(find(&manifests, &object, &field)?);
            }
            for (j, object) in it.add.iter().enumerate() {
                let field = format!("spec.overrides[{i}].add[{j}]");
                manifests.push(check(&fill_value(object, labels, &field)?, &field)?);
            }
            for (j, patch) in it.patches.iter().enumerate() {
                let field = format!("spec.overrides[{i}].patches[{j}]");
                let patch = fill_value(patch, labels, &field)?;
                let at = find(&manifests, &patch, &field)?;
                if merge::deletes(&patch) {
                    manifests.remove(at);
                    continue;
                }
                let (id, mut object) = (manifests[at].id(), manifests[at].value());
                merge::apply(id, &mut object, &patch).map_err(|why| invalid(&field, why).on(id))?;
                manifests[at] = check(&object, &field)?;
            }
        }
        spec::check_objects(manifests.iter().map(|manifest| manifest.id()), "spec.overrides")?;
        Ok(manifests)
    }

    /// The labels that it fills in anywhere.
    pub(super) fn variables(&self) -> Vec<String> {
        let text = json!([self.overrides, self.secrets]).to_string();
        let names = text.split(OPEN).skip(1).filter_map(|tail| tail.split_once(CLOSE)).map(|(name, _)| name);
        let keys: BTreeSet<_> = names.map(|it| it.strip_prefix("labels.").unwrap_or(CLUSTER_LABEL)).collect();
        keys.into_iter().map(String::from).collect()
    }
}

fn find(manifests: &[Arc<Manifest>], patch: &Value, field: &str) -> Result<usize, Failure> {
    let [kind, name] = [&patch["kind"], &patch["metadata"]["name"]].map(|it| it.as_str().unwrap_or_default());
    let group = patch["apiVersion"].as_str().map(|it| it.split_once('/').map_or("", |(group, _)| group));
    let mut ids = manifests.iter().map(|manifest| manifest.id());
    ids.position(|id| id.kind == kind && id.name == name && group.is_none_or(|group| group == id.group()))
        .ok_or_else(|| invalid(field, "matches no manifest of this cluster").on(format!("{kind}/{name}")))
}

/// The override that turns one render of a chart into another. It selects every cluster; the caller narrows that.
pub fn derive_override(base: &[Value], other: &[Value]) -> Result<Override, Failure> {
    let ids = |objects: &[Value]| objects.iter().map(|it| Ok(Manifest::new(it)?.id().clone())).collect();
    let (old, new): (Result<Vec<_>, Failure>, Result<Vec<_>, Failure>) = (ids(base), ids(other));
    let (old, new) = (old?, new?);
    let mut derived = Override { clusters: Selector::default(), ..Override::default() };
    for id in old.iter().filter(|id| !new.contains(id)) {
        derived.remove.push(ObjectRef { kind: id.kind.clone(), name: id.name.clone() });
    }
    for (id, object) in new.iter().zip(other) {
        match old.iter().position(|it| it == id).map(|at| merge::difference(id, &base[at], object)) {
            None => derived.add.push(object.clone()),
            Some(None) => {}
            Some(Some(mut patch)) => {
                patch["apiVersion"] = id.api_version.as_str().into();
                patch["kind"] = id.kind.as_str().into();
                patch["metadata"]["name"] = id.name.as_str().into();
                derived.patches.push(patch);
            }
        }
    }
    Ok(derived)
}
