//! Turns a revision into one cluster's bundle.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde_json::{Value, json};

use super::{
    merge,
    revision::{Content, Snapshot},
};
use crate::{
    bundle::{Bundle, Manifest, Secret, SecretValue},
    id::{ClusterName, Digest, Uid},
    outcome::{Failure, Wait, WaitReason},
    selector::{Labels, Selector},
    spec::{self, CLUSTER_LABEL, DISTRIBUTE_LABEL, ObjectRef, Override, SecretRef, invalid},
};

const OPEN: &str = "<<cluster.";
const CLOSE: &str = ">>";
/// The most JSON that one revision's overrides may make over all clusters. One tenant's must not use up the controller.
const MAX_RENDERED_BYTES: usize = 256 << 20;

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
    fn overrides_for<'a>(&'a self, labels: &'a Labels) -> impl Iterator<Item = (usize, &'a Override)> {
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
}

/// A bundle, with its digest.
pub(super) type Rendered = (Arc<Bundle>, Digest);

/// All that a cluster's bundle depends on. Clusters that agree on it share one.
#[derive(PartialEq, Eq, Hash)]
struct Variant {
    overrides: Vec<usize>,
    values: Vec<Option<String>>,
    restart: Option<Uid>,
    recreate: Option<Uid>,
}

/// Renders one revision, doing and holding the same work only once.
pub(super) struct Renderer {
    snapshot: Arc<Snapshot>,
    id: Digest,
    /// The labels that the revision fills in anywhere.
    variables: Vec<String>,
    bundles: HashMap<Variant, Result<Rendered, Obstacle>>,
    manifests: HashMap<Digest, Arc<Manifest>>,
    /// How many more bytes it may make.
    pub(super) allowance: usize,
}

impl Renderer {
    pub fn new(snapshot: Arc<Snapshot>) -> Self {
        let text = json!([snapshot.content.overrides, snapshot.content.secrets]).to_string();
        let names = text.split(OPEN).skip(1).filter_map(|tail| tail.split_once(CLOSE)).map(|(name, _)| name);
        let mut variables: Vec<_> =
            names.map(|it| it.strip_prefix("labels.").unwrap_or(CLUSTER_LABEL).into()).collect();
        variables.sort();
        variables.dedup();
        Self {
            id: snapshot.id(),
            snapshot,
            variables,
            bundles: HashMap::new(),
            manifests: HashMap::new(),
            allowance: MAX_RENDERED_BYTES,
        }
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    pub fn id(&self) -> Digest {
        self.id
    }

    /// Must be called when a Secret changes, and frees what clusters no longer need.
    pub(super) fn forget(&mut self) {
        self.bundles.clear();
        self.allowance = MAX_RENDERED_BYTES;
        self.manifests.retain(|_, manifest| Arc::strong_count(manifest) > 1);
    }

    /// `labels` must include the cluster's own name.
    pub fn render(
        &mut self,
        namespace: &str,
        cluster: &ClusterName,
        labels: &Labels,
        secrets: &HubSecrets,
    ) -> Result<Rendered, Obstacle> {
        let snapshot = self.snapshot.clone();
        let variant = Variant {
            overrides: snapshot.content.overrides_for(labels).map(|(place, _)| place).collect(),
            values: self.variables.iter().map(|key| labels.get(key).cloned()).collect(),
            restart: snapshot.restart.of(cluster).cloned(),
            recreate: snapshot.recreate.of(cluster).cloned(),
        };
        if let Some(known) = self.bundles.get(&variant) {
            return known.clone();
        }
        let rendered = self.manifests(namespace, labels).map_err(Obstacle::from).and_then(|manifests| {
            let bundle = Bundle {
                manifests,
                secrets: self.secrets(labels, secrets)?,
                keep_live: snapshot.content.keep_live.clone(),
                restart: variant.restart.as_ref().map(Uid::to_string),
                recreate: variant.recreate.as_ref().map(Uid::to_string),
            };
            let digest = bundle.digest();
            Ok((Arc::new(bundle), digest))
        });
        self.bundles.insert(variant, rendered.clone());
        rendered
    }

    fn manifests(&mut self, namespace: &str, labels: &Labels) -> Result<Vec<Arc<Manifest>>, Failure> {
        let content = &self.snapshot.content;
        if self.allowance == 0 && content.overrides_for(labels).next().is_some() {
            return Err(too_much());
        }
        let mut manifests = content.manifests.clone();
        let mut share = |object: &Value, field: &str| {
            let manifest = spec::manifest(object, namespace, field)?;
            self.allowance = self.allowance.saturating_sub(manifest.json().len());
            if self.allowance == 0 {
                return Err(too_much());
            }
            Ok::<_, Failure>(self.manifests.entry(manifest.digest()).or_insert_with(|| Arc::new(manifest)).clone())
        };
        for (i, it) in content.overrides_for(labels) {
            for (j, ObjectRef { kind, name }) in it.remove.iter().enumerate() {
                let field = format!("spec.overrides[{i}].remove[{j}]");
                let object = json!({"kind": kind, "metadata": {"name": fill(name, labels, &field)?}});
                manifests.remove(find(&manifests, &object, &field)?);
            }
            for (j, object) in it.add.iter().enumerate() {
                let field = format!("spec.overrides[{i}].add[{j}]");
                manifests.push(share(&fill_value(object, labels, &field)?, &field)?);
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
                manifests[at] = share(&object, &field)?;
            }
        }
        spec::check_objects(manifests.iter().map(|manifest| manifest.id()), "spec.overrides")?;
        Ok(manifests)
    }

    fn secrets(&self, labels: &Labels, hub: &HubSecrets) -> Result<Vec<Arc<Secret>>, Obstacle> {
        let render = |(entry, from): (&SecretRef, String)| {
            let absent = || Obstacle::Waiting(missing(&from));
            let source = self.snapshot.sources.get(&from).ok_or_else(absent)?;
            let version = source.copy.clone().filter(|_| entry.overwrite);
            let stored = hub.get(version.as_ref().unwrap_or(&from)).filter(|it| it.is_copy == version.is_some());
            let mut data = stored.ok_or_else(absent)?.data.clone();
            data.retain(|key, _| source.keys.contains(key));
            let (name, r#type) = (entry.name.clone(), source.r#type.clone());
            let restart = source.restart.clone().filter(|_| entry.overwrite);
            Ok(Arc::new(Secret { name, r#type, overwrite: entry.overwrite, version, restart, data }))
        };
        self.snapshot.content.secrets_for(labels)?.into_iter().map(render).collect()
    }
}

fn too_much() -> Failure {
    let most = MAX_RENDERED_BYTES >> 20;
    invalid("spec.overrides", format!("they make over {most} MiB for all clusters; keep what differs in small objects"))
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
