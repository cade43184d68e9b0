//! The API server's writes: preconditions, dry runs, generations, finalizers and evictions.

use std::sync::Arc;

use ballast_core::member::json::Object;
use serde_json::{Value, json};

use crate::{Cluster, Key, Kind, admission, is_up, managed_fields, replicas_of, selects};

/// Who writes, and how.
#[derive(Clone, Copy, Default)]
pub struct Write<'a> {
    /// The field manager. Kubernetes' own controllers need none here.
    pub manager: &'a str,
    pub dry_run: bool,
    /// It is to the subresource `status`.
    pub status: bool,
}

impl<'a> Write<'a> {
    pub fn by(manager: &'a str) -> Self {
        Self { manager, ..Self::default() }
    }
}

pub type Reply = Result<Arc<Value>, Refusal>;

#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub reason: &'static str,
    pub message: String,
    /// A reason and a field.
    pub cause: Option<(&'static str, &'static str)>,
}

impl Refusal {
    pub fn new(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self { code, reason, message: message.into(), cause: None }
    }

    pub fn not_found(key: &Key) -> Self {
        Self::new(404, "NotFound", format!("{} {:?} not found", key.kind.plural(), key.name))
    }

    fn conflict() -> Self {
        Self::new(409, "Conflict", "the object has been modified")
    }

    pub(crate) fn invalid(field: &'static str, message: &str) -> Self {
        Self { cause: Some(("FieldValueInvalid", field)), ..Self::new(422, "Invalid", message) }
    }

    pub fn status(&self) -> Value {
        let causes =
            self.cause.map(|(reason, field)| json!({"reason": reason, "field": field, "message": self.message}));
        json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure",
            "code": self.code, "reason": self.reason, "message": self.message,
            "details": {"causes": Value::from_iter(causes)},
        })
    }
}

impl Cluster {
    pub fn read(&self, key: &Key) -> Reply {
        self.get(key).cloned().ok_or_else(|| Refusal::not_found(key))
    }

    pub fn create(&mut self, key: &Key, mut object: Value, write: Write) -> Reply {
        managed_fields::note_update(&Value::Null, &mut object, write.manager);
        self.insert(key, object, write)
    }

    pub fn replace(&mut self, key: &Key, object: Value, write: Write) -> Reply {
        self.change(key, write, |live| {
            let managers = live.at(managed_fields::POINTER).clone();
            *live = object;
            live.put(managed_fields::POINTER, managers);
            Ok(())
        })
    }

    pub fn merge_patch(&mut self, key: &Key, patch: &Value, write: Write) -> Reply {
        self.change(key, write, |live| {
            json_patch::merge(live, patch);
            Ok(())
        })
    }

    pub fn json_patch(&mut self, key: &Key, patch: Value, write: Write) -> Reply {
        self.change(key, write, |live| {
            // Kubernetes' library finds a field that is absent equal to null.
            let passes =
                |step: &&Value| step["op"] == "test" && *live.at(step["path"].as_str().unwrap()) == step["value"];
            let steps = patch.items("").iter().filter(|step| !passes(step)).cloned();
            let patch: json_patch::Patch = serde_json::from_value(steps.collect()).expect("a JSON patch");
            json_patch::patch(live, &patch).map_err(|error| Refusal::new(422, "Invalid", error.to_string()))
        })
    }

    /// Server-side apply, with force.
    pub fn apply(&mut self, key: &Key, manifest: &Value, write: Write) -> Reply {
        match self.get(key).cloned() {
            Some(live) => self.update(key, &live, managed_fields::apply(&live, manifest, write.manager), write),
            None if manifest.text("/metadata/uid").is_some() => Err(Refusal::conflict()),
            None => self.insert(key, managed_fields::apply(&json!({}), manifest, write.manager), write),
        }
    }

    /// `options` are `DeleteOptions`.
    pub fn delete(&mut self, key: &Key, options: &Value, write: Write) -> Reply {
        let live = self.read(key)?;
        if options
            .entries("/preconditions")
            .any(|(field, wanted)| !wanted.is_null() && live["metadata"][field] != *wanted)
        {
            return Err(Refusal::conflict());
        }
        if write.dry_run || !options.items("/dryRun").is_empty() || live.is_terminating() {
            return Ok(live);
        }
        let mut object = Value::clone(&live);
        let mut finalizers = object.items("/metadata/finalizers").to_vec();
        match options.text("/propagationPolicy") {
            Some("Orphan") => finalizers.push("orphan".into()),
            Some("Foreground") => finalizers.push("foregroundDeletion".into()),
            Some(_) | None => {}
        }
        object.put("/metadata/finalizers", finalizers);
        object.put("/metadata/deletionTimestamp", self.timestamp());
        object.put("/metadata/generation", live.count("/metadata/generation").map(|generation| generation + 1));
        Ok(self.store_or_erase(key, object))
    }

    /// Every budget here says `maxUnavailable`.
    pub fn evict(&mut self, key: &Key, options: &Value, write: Write) -> Reply {
        let pod = self.read(key)?;
        let budgets = self.list(Kind::PodDisruptionBudget, &key.namespace).map(|(_, budget)| budget);
        let budgets: Vec<_> = budgets.filter(|it| selects(it.at("/spec/selector/matchLabels"), &pod)).collect();
        match budgets[..] {
            _ if pod.is_terminating() => {}
            [] => {}
            [budget] => {
                let selector = budget.at("/spec/selector/matchLabels");
                let sets = self.list(Kind::StatefulSet, &key.namespace).map(|(_, set)| set);
                let expected: u32 =
                    sets.filter(|it| selects(selector, it.at("/spec/template"))).map(|it| replicas_of(it)).sum();
                let others = self.list(Kind::Pod, &key.namespace).filter(|(other, _)| *other != key);
                let healthy = others.filter(|(_, pod)| selects(selector, pod) && is_up(pod)).count() as u32;
                if healthy + budget.count("/spec/maxUnavailable").unwrap_or(0) < expected {
                    let refusal = Refusal::new(429, "TooManyRequests", "it would violate the disruption budget");
                    return Err(Refusal { cause: Some(("DisruptionBudget", "")), ..refusal });
                }
            }
            _ => return Err(Refusal::new(500, "", "This pod has more than one PodDisruptionBudget")),
        }
        self.delete(key, options, write)
    }

    fn insert(&mut self, key: &Key, mut object: Value, write: Write) -> Reply {
        if key.kind.is_namespaced() {
            self.read(&key.beside(Kind::Namespace, &key.namespace))?;
        }
        object.put("/status", Value::Null);
        object.put("/metadata/resourceVersion", Value::Null);
        object.put("/metadata/uid", format!("uid-{}", self.version()));
        object.put("/metadata/creationTimestamp", self.timestamp());
        object.put("/metadata/generation", key.kind.has_generation().then_some(1));
        self.admit(key, None, &mut object)?;
        if self.get(key).is_some() {
            return Err(Refusal::new(409, "AlreadyExists", format!("{key} already exists")));
        }
        Ok(if write.dry_run { object.into() } else { self.store(key, object) })
    }

    fn change(&mut self, key: &Key, write: Write, edit: impl FnOnce(&mut Value) -> Result<(), Refusal>) -> Reply {
        let live = self.read(key)?;
        let mut object = Value::clone(&live);
        edit(&mut object)?;
        if !write.status {
            managed_fields::note_update(&live, &mut object, write.manager);
        }
        self.update(key, &live, object, write)
    }

    fn update(&mut self, key: &Key, live: &Value, mut object: Value, write: Write) -> Reply {
        let differs = |field| object.text(field).is_some_and(|wanted| Some(wanted) != live.text(field));
        if differs("/metadata/resourceVersion") {
            return Err(Refusal::conflict());
        }
        if differs("/metadata/uid") {
            return Err(Refusal::invalid("metadata.uid", "field is immutable"));
        }
        if write.status {
            let status = object["status"].take();
            object = live.clone();
            object.put("/status", status);
        } else {
            object.put("/status", live["status"].clone());
            for field in ["uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "generation"] {
                object.put(&format!("/metadata/{field}"), live["metadata"][field].clone());
            }
            self.admit(key, Some(live), &mut object)?;
        }
        if object["spec"] != live["spec"] {
            object.put("/metadata/generation", live.count("/metadata/generation").map(|generation| generation + 1));
        }
        Ok(if write.dry_run { object.into() } else { self.store_or_erase(key, object) })
    }

    fn admit(&self, key: &Key, live: Option<&Value>, object: &mut Value) -> Result<(), Refusal> {
        object.put("/apiVersion", key.kind.api_version());
        object.put("/kind", key.kind.name());
        object.put("/metadata/name", key.name.as_str());
        object.put("/metadata/namespace", key.kind.is_namespaced().then_some(key.namespace.as_str()));
        admission::fill_defaults(key.kind, object, live.is_none());
        admission::validate(key.kind, live, object, self.banned_image)
    }

    /// A pod goes only once its kubelet has stopped it.
    pub(crate) fn store_or_erase(&mut self, key: &Key, object: Value) -> Arc<Value> {
        if object.is_terminating() && object.items("/metadata/finalizers").is_empty() && key.kind != Kind::Pod {
            self.erase(key);
            return object.into();
        }
        self.store(key, object)
    }
}
