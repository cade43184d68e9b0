//! A revision as it is stored, and when a new one is due.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    bundle::{KeepLive, Manifest},
    id::{ClusterName, Digest, Revision, Uid},
    outcome::Failure,
    spec::{self, Override, SecretRef, WorkloadSpec},
};

/// The part of a spec that says what is deployed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Content {
    pub manifests: Vec<Arc<Manifest>>,
    pub overrides: Vec<Override>,
    pub secrets: Vec<SecretRef>,
    pub keep_live: Vec<KeepLive>,
}

impl Content {
    pub fn of(spec: &WorkloadSpec, namespace: &str) -> Result<Self, Failure> {
        let read = |(i, object)| spec::manifest(object, namespace, &format!("spec.manifests[{i}]")).map(Arc::new);
        Ok(Self {
            manifests: spec.manifests.iter().enumerate().map(read).collect::<Result<_, _>>()?,
            overrides: spec.overrides.clone(),
            secrets: spec.secrets.clone(),
            keep_live: spec.keep_live.clone(),
        })
    }

    pub fn digest(&self) -> Digest {
        let manifests: Vec<_> = self.manifests.iter().map(|manifest| manifest.digest()).collect();
        Digest::of_json(&(manifests, &self.overrides, &self.secrets, &self.keep_live))
    }
}

/// What a revision knows of a hub Secret: never a value, nor anything derived from one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub r#type: String,
    pub keys: Vec<String>,
    /// The immutable copy, if some entry says `overwrite`.
    pub copy: Option<String>,
    /// The last copy that pods must restart for. It lags behind while the Secret asks for no restarts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<String>,
}

/// By the Secret's name on the hub.
pub type Sources = BTreeMap<String, Source>;

/// The spec and the Secrets as they stood at some time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    pub content: Digest,
    pub sources: Sources,
}

/// The last request to restart, or to recreate, for each cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    all: Option<Uid>,
    clusters: BTreeMap<ClusterName, Uid>,
}

impl Tokens {
    pub fn of(&self, cluster: &ClusterName) -> Option<&Uid> {
        self.clusters.get(cluster).or(self.all.as_ref())
    }

    /// No clusters means all.
    pub fn set(&mut self, token: &Uid, clusters: &[String]) {
        if clusters.is_empty() {
            *self = Self { all: Some(token.clone()), clusters: BTreeMap::new() };
        }
        self.clusters.extend(clusters.iter().map(|cluster| (cluster.as_str().into(), token.clone())));
    }
}

/// Why a revision was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    #[default]
    Spec,
    Secret,
    Rollback(Revision),
    Restart,
    Recreate,
    Overrule,
}

/// Everything that a revision deploys, in any cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub number: Revision,
    pub origin: Origin,
    /// The FleetAction that made it, which therefore never makes another.
    pub action: Option<Uid>,
    /// The revision is current for as long as these stay as they are. A rollback keeps those of what it undid.
    pub answers: Inputs,
    pub content: Content,
    pub sources: Sources,
    pub restart: Tokens,
    pub recreate: Tokens,
}

impl Snapshot {
    /// Tells it from another revision of the same number. It is made of stored values alone, so it outlasts upgrades.
    pub fn id(&self) -> Digest {
        let manifests: Vec<_> = self.content.manifests.iter().map(|manifest| manifest.digest()).collect();
        let sources: Vec<_> = self.sources.iter().map(|(name, it)| (name, &it.keys, &it.copy)).collect();
        Digest::of_json(&(self.answers.content, manifests, sources, &self.action))
    }

    /// The same again, under the next number.
    pub fn successor(&self, origin: Origin, action: Option<&Uid>) -> Self {
        Self { number: self.number.next(), origin, action: action.cloned(), ..self.clone() }
    }

    /// The revision that must follow this one, if any. The default snapshot stands for there being none yet.
    pub fn revise(&self, content: &Content, inputs: Inputs) -> Option<Self> {
        let known = &self.answers.sources;
        let mut edits =
            inputs.sources.iter().filter_map(|(name, new)| Some((known.get(name).filter(|it| *it != new)?, new)));
        // Only new values for a Secret that is overwritten say, as an edit of the spec does, that the rollback is over.
        let edited =
            edits.any(|(old, new)| old.copy.is_some() && new.copy.is_some() || self.rollback_in_force().is_none());
        if inputs.content != self.answers.content || edited {
            let origin = if inputs.content == self.answers.content { Origin::Secret } else { Origin::Spec };
            let (content, sources) = (content.clone(), inputs.sources.clone());
            return Some(Self { content, sources, answers: inputs, ..self.successor(origin, None) });
        }
        // Any other Secret may gain or lose a key, and a cluster that joins may bring one of its own.
        let mut others = inputs.sources.into_iter().filter(|(name, source)| known.get(name) != Some(source)).peekable();
        others.peek()?;
        let mut next = self.successor(Origin::Secret, None);
        for (name, source) in others {
            if next.sources.get(&name).is_none_or(|it| it.copy.is_none()) {
                next.sources.insert(name.clone(), source.clone());
            }
            next.answers.sources.insert(name, source);
        }
        Some(next)
    }

    /// Words for users, if it deploys something other than the spec and the Secrets that it answers.
    pub fn rollback_in_force(&self) -> Option<String> {
        let mut secrets = self.answers.sources.iter();
        let differs = self.origin != Origin::Spec
            && (self.content.digest() != self.answers.content
                || secrets.any(|(name, source)| self.sources.get(name) != Some(source)));
        let until = "until that or an overwritten Secret changes";
        differs.then(|| format!("a rollback is in force: revision {} replaces the spec {until}", self.number))
    }

    /// The immutable Secrets that must outlive it.
    pub fn copies(&self) -> impl Iterator<Item = &str> {
        self.sources.values().chain(self.answers.sources.values()).filter_map(|source| source.copy.as_deref())
    }
}
