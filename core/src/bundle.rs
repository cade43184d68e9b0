//! What one revision puts in one cluster.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    id::{Digest, ObjectId},
    outcome::{Failure, FailureReason},
    selector::Labels,
    spec::is_default,
};

/// One object, kept as JSON text: that is compact, and fields unknown to our types survive.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Value", try_from = "Value")]
pub struct Manifest {
    id: ObjectId,
    digest: Digest,
    json: Box<str>,
}

impl Manifest {
    pub fn new(object: &Value) -> Result<Self, Failure> {
        Self::with_text(object, object.to_string())
    }

    /// Keeps the text as it is, and so its digest: a float need not survive being read and written again.
    pub fn parse(json: String) -> Result<Self, Failure> {
        let object = serde_json::from_str(&json).map_err(|it| FailureReason::InvalidSpec.because(it.to_string()))?;
        Self::with_text(&object, json)
    }

    fn with_text(object: &Value, json: String) -> Result<Self, Failure> {
        let text = |pointer: &str| {
            object.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty()).ok_or_else(|| {
                FailureReason::InvalidSpec.because("a manifest needs this field").at(pointer[1..].replace('/', "."))
            })
        };
        let id = ObjectId::new(text("/apiVersion")?, text("/kind")?, text("/metadata/name")?);
        Ok(Self { id, digest: Digest::of(&json), json: json.into() })
    }

    pub fn id(&self) -> &ObjectId {
        &self.id
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn json(&self) -> &str {
        &self.json
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(&self.json).expect("the text was valid when the manifest was made")
    }
}

impl PartialEq for Manifest {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for Manifest {}

impl From<Manifest> for Value {
    fn from(manifest: Manifest) -> Self {
        manifest.value()
    }
}

impl TryFrom<Value> for Manifest {
    type Error = Failure;

    fn try_from(object: Value) -> Result<Self, Failure> {
        Self::new(&object)
    }
}

/// A Secret's value in base64, as the Kubernetes API carries it. It cannot be printed by accident.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SecretValue(pub String);

impl fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Secret {
    pub name: String,
    pub r#type: String,
    /// Whether live values are replaced. Otherwise only missing keys are added.
    pub overwrite: bool,
    /// Names the hub's immutable copy, if there is one. It is not derived from the values, which could be guessed
    /// from it.
    pub version: Option<String>,
    /// The last version that pods must restart for, if there has been one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<String>,
    pub data: BTreeMap<String, SecretValue>,
    /// As the hub has it now. It is in no digest and no revision, since an annotation may give a value away.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: SecretMetadata,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretMetadata {
    pub labels: Labels,
    pub annotations: Labels,
}

impl SecretMetadata {
    /// Leaves out what tools have noted about the hub's own object. In a member, their like would act on it: prune the
    /// Secret, renew it, or copy it to other namespaces.
    pub fn for_members(labels: &Labels, annotations: &Labels) -> Self {
        let for_members = |map: &Labels| map.clone().into_iter().filter(|(key, _)| !is_bookkeeping(key)).collect();
        Self { labels: for_members(labels), annotations: for_members(annotations) }
    }

    /// Each entry, as the name of its map, its key and its value.
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, &String, &String)> {
        let maps = [("labels", &self.labels), ("annotations", &self.annotations)];
        maps.into_iter().flat_map(|(name, map)| map.iter().map(move |(key, value)| (name, key, value)))
    }
}

fn is_bookkeeping(key: &str) -> bool {
    const TOOLS: &[&str] = &[
        "ballast.dev",
        "cert-manager.io",
        "external-secrets.io",
        "meta.helm.sh",
        "kapp.k14s.io",
        "kubectl.kubernetes.io",
        "objectset.rio.cattle.io",
        "reflector.v1.k8s.emberstack.com",
        "replicator.v1.mittwald.de",
        "sealedsecrets.bitnami.com",
        "toolkit.fluxcd.io",
    ];
    const KEYS: &[&str] = &["argocd.argoproj.io/instance", "argocd.argoproj.io/tracking-id"];
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_of = |tool: &&str| domain.strip_suffix(tool).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    TOOLS.iter().any(is_of)
        || KEYS.contains(&key)
        || key.contains("last-applied")
        || ["applyset.", "helm.sh/hook"].iter().any(|start| key.starts_with(start))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bundle {
    /// In the order listed. Clusters share the manifests that no override touches.
    pub manifests: Vec<Arc<Manifest>>,
    pub secrets: Vec<Arc<Secret>>,
    pub keep_live: Vec<KeepLive>,
    /// Names the last `ballast restart` for this cluster. Pods restart when it changes.
    pub restart: Option<String>,
    /// Names the last `ballast recreate` for this cluster. Sets are recreated when it changes.
    pub recreate: Option<String>,
}

impl Bundle {
    pub fn manifest(&self, id: &ObjectId) -> Option<&Manifest> {
        self.manifests.iter().find(|it| it.id() == id).map(AsRef::as_ref)
    }

    /// Identifies what is deployed, without Secret values and without requests to restart or recreate.
    pub fn content_digest(&self) -> Digest {
        let manifests: Vec<_> = self.manifests.iter().map(|manifest| manifest.digest).collect();
        let secrets: Vec<_> =
            self.secrets.iter().map(|it| (&it.name, &it.version, it.data.keys().collect::<Vec<_>>())).collect();
        Digest::of_json(&(manifests, secrets, &self.keep_live))
    }

    /// Identifies the whole bundle, but for Secret values.
    pub fn digest(&self) -> Digest {
        Digest::of_json(&(self.content_digest(), &self.restart, &self.recreate))
    }
}

/// A field that is left as the member has it. Where the member lacks the object, the manifest's value is used, or
/// none if the manifest has none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeepLive {
    /// Only objects of this kind. Any kind if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Only objects of this name. Any name if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// A JSON pointer, such as `/spec/template/metadata/annotations/checksum~1secret`.
    pub path: String,
}

impl KeepLive {
    pub fn covers(&self, object: &ObjectId) -> bool {
        self.kind.as_ref().is_none_or(|kind| *kind == object.kind)
            && self.name.as_ref().is_none_or(|name| *name == object.name)
    }
}
