//! Strategic merge patches, as kubectl applies them, and the patch that leads from one object to another.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use crate::id::ObjectId;

const DIRECTIVE: &str = "$patch";
const REMOVE_VALUES: &str = "$deleteFromPrimitiveList/";
const ORDER: &str = "$setElementOrder/";
const RETAIN: &str = "$retainKeys";

/// Where in an object a value is: enough to tell how a list there merges.
#[derive(Clone, Copy)]
struct Place<'a> {
    object: &'a ObjectId,
    parent: &'a str,
    field: &'a str,
}

impl<'a> Place<'a> {
    fn child(self, field: &'a str) -> Self {
        Self { parent: self.field, field, ..self }
    }

    /// Lists without a key are replaced whole, as are all lists of a custom resource.
    fn merge_key(self) -> Option<&'static str> {
        let in_container = matches!(self.parent, "containers" | "initContainers" | "ephemeralContainers");
        let key = match (self.parent, self.field) {
            ("spec", "containers" | "initContainers" | "ephemeralContainers" | "volumes") => "name",
            ("spec", "imagePullSecrets" | "schedulingGates" | "resourceClaims") => "name",
            ("spec", "hostAliases") => "ip",
            ("spec", "topologySpreadConstraints") => "topologyKey",
            ("spec", "ports") if self.object.is("", "Service") => "port",
            ("metadata", "ownerReferences") => "uid",
            ("", "secrets" | "webhooks") | ("webhooks", "matchConditions") => "name",
            (_, "env") if in_container => "name",
            (_, "ports") if in_container => "containerPort",
            (_, "volumeMounts") if in_container => "mountPath",
            (_, "volumeDevices") if in_container => "devicePath",
            _ => return None,
        };
        matches!(self.object.group(), "" | "apps" | "batch" | "admissionregistration.k8s.io").then_some(key)
    }

    fn is_set(self) -> bool {
        (self.parent, self.field) == ("metadata", "finalizers")
    }
}

pub(super) fn deletes(patch: &Value) -> bool {
    patch[DIRECTIVE] == "delete"
}

pub(super) fn apply(object: &ObjectId, target: &mut Value, patch: &Value) -> Result<(), String> {
    merge(Place { object, parent: "", field: "" }, target, patch)
}

fn merge(place: Place, target: &mut Value, patch: &Value) -> Result<(), String> {
    match patch {
        Value::Object(fields) => merge_fields(place, target, fields),
        Value::Array(items) => merge_items(place, target, items),
        _ => {
            target.clone_from(patch);
            Ok(())
        }
    }
}

fn merge_fields(place: Place, target: &mut Value, patch: &Map<String, Value>) -> Result<(), String> {
    let mut fields = match (patch.get(DIRECTIVE), target.take()) {
        (Some(directive), _) if directive == "replace" => Map::new(),
        (Some(directive), _) if directive != "merge" => return Err(format!("{directive} is not a $patch directive")),
        (_, Value::Object(fields)) => fields,
        (_, _) => Map::new(),
    };
    let is_directive = |name: &str| [DIRECTIVE, RETAIN, ORDER, REMOVE_VALUES].iter().any(|it| name.starts_with(it));
    for (name, value) in patch.iter().filter(|(name, _)| !is_directive(name)) {
        if value.is_null() || deletes(value) {
            fields.remove(name);
        } else {
            merge(place.child(name), fields.entry(name).or_insert(Value::Null), value)?;
        }
    }
    for (name, listed) in patch.iter().filter_map(|(name, value)| Some((name, value.as_array()?))) {
        if name == RETAIN {
            fields.retain(|name, _| listed.iter().any(|kept| kept == name));
        } else if let Some(Value::Array(items)) = name.strip_prefix(REMOVE_VALUES).and_then(|it| fields.get_mut(it)) {
            items.retain(|item| !listed.contains(item));
        } else if let Some(list) = name.strip_prefix(ORDER)
            && let (Some(Value::Array(items)), Some(key)) = (fields.get_mut(list), place.child(list).merge_key())
        {
            items.sort_by_key(|item| listed.iter().position(|it| it[key] == item[key]).unwrap_or(usize::MAX));
        }
    }
    *target = fields.into();
    Ok(())
}

fn merge_items(place: Place, target: &mut Value, patch: &[Value]) -> Result<(), String> {
    let marker = json!({DIRECTIVE: "replace"});
    let old = match target.take() {
        Value::Array(items) if !patch.contains(&marker) => items,
        _ => Vec::new(),
    };
    let patch = patch.iter().filter(|item| **item != marker);
    *target = match place.merge_key() {
        Some(key) if !old.is_empty() => merge_by_key(place, key, old, patch)?.into(),
        None if place.is_set() => old.iter().chain(patch.filter(|item| !old.contains(item))).cloned().collect(),
        None if patch.clone().any(deletes) => {
            return Err(format!("{} has no merge key, so it is replaced whole: list the items to keep", place.field));
        }
        Some(_) | None => patch.filter(|item| !deletes(item)).cloned().collect(),
    };
    Ok(())
}

/// The order is kubectl's: patched items keep the patch's order, the others keep theirs, and new items come as
/// early as that allows.
fn merge_by_key<'a>(
    place: Place,
    key: &str,
    old: Vec<Value>,
    patch: impl Iterator<Item = &'a Value>,
) -> Result<Vec<Value>, String> {
    let mut untouched: Vec<(usize, Value)> = old.into_iter().enumerate().collect();
    let mut patched = Vec::new();
    for item in patch {
        let name = item.get(key).ok_or_else(|| format!("each item of {} needs its key, `{key}`", place.field))?;
        let found = untouched.iter().position(|(_, it)| it[key] == *name).map(|at| untouched.remove(at));
        let (at, mut value) = found.map_or((None, Value::Null), |(at, value)| (Some(at), value));
        if !deletes(item) {
            merge(place, &mut value, item)?;
            patched.push((at, value));
        }
    }
    let (mut merged, mut untouched) = (Vec::new(), untouched.into_iter().peekable());
    for (at, value) in patched {
        merged.extend(std::iter::from_fn(|| untouched.next_if(|(was, _)| Some(*was) < at)).map(|(_, it)| it));
        merged.push(value);
    }
    merged.extend(untouched.map(|(_, value)| value));
    Ok(merged)
}

/// The patch that turns `from` into `to`, unless they are the same.
pub(super) fn difference(object: &ObjectId, from: &Value, to: &Value) -> Option<Value> {
    differ(Place { object, parent: "", field: "" }, from, to)
}

fn differ(place: Place, from: &Value, to: &Value) -> Option<Value> {
    match (from, to) {
        _ if from == to => None,
        (Value::Object(old), Value::Object(new)) => {
            let gone = old.keys().filter(|name| !new.contains_key(*name)).map(|name| (name.clone(), Value::Null));
            let changed =
                new.iter().filter_map(|(name, it)| Some((name.clone(), differ(place.child(name), &from[name], it)?)));
            Some(gone.chain(changed).collect())
        }
        (Value::Array(old), Value::Array(new)) if place.merge_key().is_some() || place.is_set() => {
            let whole = || new.iter().cloned().chain([json!({DIRECTIVE: "replace"})]).collect();
            Some(differ_by_key(place, old, new).unwrap_or_else(whole))
        }
        _ => Some(to.clone()),
    }
}

/// Gives up if merging cannot reach `new`, as when the order changes.
fn differ_by_key(place: Place, old: &[Value], new: &[Value]) -> Option<Value> {
    let key = place.merge_key()?;
    let kept: HashSet<_> = new.iter().map(|item| &item[key]).collect();
    let wanted = Value::from(new);
    [false, true].into_iter().find_map(|name_all| {
        let changed = new.iter().filter_map(|item| {
            let before = old.iter().find(|it| it[key] == item[key]).unwrap_or(&Value::Null);
            let mut patch = differ(place, before, item).or_else(|| name_all.then(|| json!({})))?;
            patch.as_object_mut()?.insert(key.into(), item[key].clone());
            Some(patch)
        });
        let gone =
            old.iter().filter(|it| !kept.contains(&it[key])).map(|it| json!({key: it[key], DIRECTIVE: "delete"}));
        let (patch, mut result): (Value, _) = (changed.chain(gone).collect(), Value::from(old));
        (merge(place, &mut result, &patch).is_ok() && result == wanted).then_some(patch)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::samples::{self, damaged};

    fn pod(directives: Value) -> Value {
        let mut spec = directives;
        spec["containers"] = json!([{"name": "db", "env": [{"name": "A"}]}, {"name": "sidecar"}]);
        json!({"metadata": {"finalizers": ["a"]}, "spec": spec})
    }

    proptest! {
        #![proptest_config(samples::seeded())]

        #[test]
        fn any_patch_on_any_object_applies_or_is_refused_in_words(
            mut target in damaged(pod(json!({}))),
            patch in damaged(pod(json!({"$setElementOrder/containers": [{"name": "sidecar"}], RETAIN: ["containers"]}))),
        ) {
            let outcome = apply(&ObjectId::core("Pod", "db"), &mut target, &patch);
            prop_assert!(outcome.err().is_none_or(|why| why.contains("key") || why.contains("directive")));
        }
    }
}
