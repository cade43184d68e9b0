//! Sorts one render of a chart into what belongs in Git, what belongs on the hub, and what belongs nowhere.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use ballast_core::{bundle::KeepLive, spec::DISTRIBUTE_LABEL};
use serde_json::{Value, json};

use crate::{commands::apply::check_secret, files::Document, term::counted};

/// The phases of a Helm hook that a rollout has.
const ROLLOUT_HOOKS: [&str; 5] = ["pre-install", "post-install", "pre-upgrade", "post-upgrade", "crd-install"];
const POD_ANNOTATIONS: [&str; 2] =
    ["/spec/template/metadata/annotations", "/spec/jobTemplate/spec/template/metadata/annotations"];
/// The workload gives the namespace, and a server the others, as in the output of `kubectl get`.
const FOREIGN_METADATA: [&str; 6] =
    ["namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"];

#[derive(Default)]
pub struct Render {
    pub manifests: Vec<Value>,
    pub secrets: Vec<Value>,
    pub keep_live: Vec<KeepLive>,
    pub notes: Vec<String>,
}

impl Render {
    pub fn sort(documents: Vec<Document>, namespace: &str) -> Result<Self> {
        let mut render = Self::default();
        for document in documents {
            let place = document.place();
            render.add(document, namespace).context(place)?;
        }
        if !render.keep_live.is_empty() {
            let count = counted(render.keep_live.len(), "checksum annotation");
            render
                .notes
                .push(format!("Moved {count} to keepLive. Ballast restarts pods when their configuration changes."));
        }
        Ok(render)
    }

    fn add(&mut self, mut document: Document, namespace: &str) -> Result<()> {
        let (kind, name) = (document.kind().to_owned(), document.name().to_owned());
        if let Some(phases) = document.object["metadata"]["annotations"]["helm.sh/hook"].as_str()
            && !phases.split(',').any(|phase| ROLLOUT_HOOKS.contains(&phase.trim().to_lowercase().as_str()))
        {
            self.notes.push(format!("Dropped {kind}/{name}, a Helm {phases} hook."));
            return Ok(());
        }
        ensure!(kind != "FleetWorkload", "it is wrapped already; `ballast apply` takes it as it is");
        let named = document.namespace().unwrap_or(namespace);
        ensure!(
            named == namespace,
            "it is in the namespace {named}, but the workload is in {namespace} and stays there; \
             render the chart with `--namespace {namespace}`"
        );
        take(&mut document.object, "", |key, _| key == "status");
        take(&mut document.object, "/metadata", |key, _| FOREIGN_METADATA.contains(&key));
        take(&mut document.object, "/metadata/annotations", |key, _| key.ends_with("/last-applied-configuration"));
        if document.is("v1", "Secret") {
            return self.add_secret(document.object, namespace);
        }
        let custom = document.object["apiVersion"].as_str().is_some_and(|it| it.contains('.'));
        let has_values =
            kind != "ConfigMap" && ["data", "stringData"].iter().any(|it| document.object.get(it).is_some());
        let mistyped =
            !custom && kind.to_lowercase().contains("secret") || document.object["apiVersion"] == "v1" && has_values;
        ensure!(!mistyped, "a Secret has `apiVersion: v1` and `kind: Secret`; as it is, its values would go to Git");
        for annotations in POD_ANNOTATIONS {
            for key in take(&mut document.object, annotations, is_checksum) {
                let path = format!("{annotations}/{}", key.replace('~', "~0").replace('/', "~1"));
                self.keep_live.push(KeepLive { kind: Some(kind.clone()), name: Some(name.clone()), path });
            }
        }
        self.manifests.push(document.object);
        Ok(())
    }

    fn add_secret(&mut self, mut secret: Value, namespace: &str) -> Result<()> {
        let token = secret["type"] == "kubernetes.io/service-account-token";
        ensure!(!token, "a ServiceAccount's token is made by each cluster, and cannot be sent from the hub");
        ensure!(
            self.secrets.iter().all(|it| it["metadata"]["name"] != secret["metadata"]["name"]),
            "it is listed twice"
        );
        secret["metadata"]["namespace"] = namespace.into();
        secret["metadata"]["labels"][DISTRIBUTE_LABEL] = "true".into();
        // Charts write `key:` for an empty value, which a server-side apply would take for no key at all.
        for field in ["data", "stringData"] {
            let values =
                secret.get_mut(field).and_then(Value::as_object_mut).into_iter().flat_map(|it| it.values_mut());
            values.filter(|value| value.is_null()).for_each(|value| *value = json!(""));
        }
        check_secret(&secret)?;
        self.secrets.push(secret);
        Ok(())
    }
}

pub fn keys(secret: &Value) -> BTreeSet<&String> {
    ["data", "stringData"].into_iter().filter_map(|field| secret[field].as_object()).flat_map(|it| it.keys()).collect()
}

/// Such annotations exist to restart pods. `rollme` is the random one that Helm's guide suggests.
fn is_checksum(key: &str, value: &Value) -> bool {
    let key = key.to_lowercase();
    let digest = value.as_str().is_some_and(|it| it.len() == 64 && it.chars().all(|c| c.is_ascii_hexdigit()));
    key.contains("checksum") || key == "rollme" || digest && key.contains("secret")
}

/// Removes the chosen keys of the map at `pointer`, and returns them.
fn take(object: &mut Value, pointer: &str, chosen: impl Fn(&str, &Value) -> bool) -> Vec<String> {
    let mut taken = Vec::new();
    if let Some(map) = object.pointer_mut(pointer).and_then(Value::as_object_mut) {
        taken.extend(map.iter().filter(|(key, value)| chosen(key, value)).map(|(key, _)| key.clone()));
        map.retain(|key, _| !taken.contains(key));
    }
    taken
}
