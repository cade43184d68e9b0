//! Restarting pods when, and only when, the configuration that they read has changed.
//!
//! A set records, for each ConfigMap and Secret, the digest that its pods first had and the one that they should have
//! now. Its pod template is stamped only with those that differ. So adoption restarts nothing, nor does starting or
//! ceasing to track an object, and a rollback gives the very template that the untouched pods still run.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use crate::{
    bundle::Bundle,
    id::{Digest, ObjectId},
    member::{
        json::{Object, child},
        labels, needs, secrets,
    },
};

const RESTART_REQUEST: &str = "restart";

/// The digest of each ConfigMap and Secret of a bundle whose change restarts the pods that use it.
#[derive(Debug, Default)]
pub struct Configuration(HashMap<String, Digest>);

impl Configuration {
    /// As it will be once the bundle is applied over `live`.
    pub fn of(bundle: &Bundle, live: &HashMap<ObjectId, Value>) -> Self {
        let maps = bundle.manifests.iter().filter(|it| it.id().is("", "ConfigMap")).filter_map(|manifest| {
            let map = manifest.value();
            let content: Vec<_> = map.entries("/data").chain(map.entries("/binaryData")).collect();
            (map.annotation(labels::RESTART) != Some("false"))
                .then(|| (manifest.id().to_string(), Digest::of_json(&content)))
        });
        let secrets = bundle.secrets.iter().filter_map(|secret| {
            let id = ObjectId::core("Secret", &secret.name);
            Some((id.to_string(), Digest::of(secrets::version(secret, live.get(&id))?)))
        });
        Self(maps.chain(secrets).collect())
    }

    /// What running pods have read: the last good revision, and where that says nothing, what was found.
    pub fn running(found: &Bundle, last_good: Option<&Bundle>) -> Self {
        Self([found].into_iter().chain(last_good).flat_map(|bundle| Self::of(bundle, &HashMap::new()).0).collect())
    }

    /// By the object's `Kind/name`.
    pub fn digest(&self, name: &str) -> Option<Digest> {
        self.0.get(name).copied()
    }

    /// The objects that both have and that differ, with their digests here.
    pub fn changes_from(&self, earlier: &Self) -> impl Iterator<Item = (&str, Digest)> {
        let changed = self.0.iter().filter(|(name, now)| earlier.digest(name).is_some_and(|then| then != **now));
        changed.map(|(name, now)| (name.as_str(), *now))
    }

    /// `recorded` is what the last stamp left in [`labels::CONFIG_SEEN`], and `running` is None if there are no pods.
    pub fn stamp(&self, object: &mut Value, recorded: Option<&str>, running: Option<&Self>, restart: Option<&str>) {
        let recorded = recorded.and_then(|json| serde_json::from_str(json).ok());
        let mut seen: BTreeMap<String, [Digest; 2]> = recorded.unwrap_or_default();
        let used: Vec<String> =
            needs::uses(object).keys().map(ObjectId::to_string).chain([RESTART_REQUEST.into()]).collect();
        // One that differs is kept though no pod uses it now, since a rollback may use it again.
        seen.retain(|name, [first, now]| first != now || used.contains(name));
        for name in &used {
            let request = (name == RESTART_REQUEST).then(|| Digest::of_json(&restart));
            let Some(now) = request.or_else(|| self.0.get(name).copied()) else { continue };
            let first = running.and_then(|running| running.0.get(name)).copied().unwrap_or(now);
            seen.entry(name.clone()).or_insert([first, now])[1] = now;
        }

        let changed: Vec<_> =
            used.iter().filter_map(|name| seen.get(name)).filter(|[first, now]| first != now).collect();
        let stamp = (!changed.is_empty()).then(|| Digest::of_json(&changed).to_string());
        object.put(&child("/spec/template/metadata/annotations", labels::CONFIG), stamp);
        object.annotate(labels::CONFIG_SEEN, json!(seen).to_string());
        object.annotate(labels::RESTARTED, restart);
    }
}
