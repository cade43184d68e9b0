//! Server-side apply, and the record of who set which field.

use std::collections::{BTreeMap, BTreeSet};

use ballast_core::member::json::Object;
use serde_json::{Value, json};

pub const POINTER: &str = "/metadata/managedFields";
/// Lists whose items merge by name. Any other is one field.
const KEYED: [&str; 3] = ["containers", "env", "volumes"];
/// Maps that are one field.
const ATOMIC: [&str; 1] = ["selector"];
/// Stands for a list's item itself.
const ITEM: &str = ".";

/// As in `fieldsV1`: `f:NAME` for a field, and `k:KEY` for an item.
type Path = Vec<String>;

struct Manager {
    name: String,
    operation: String,
    fields: BTreeSet<Path>,
}

/// What a manager had applied and now leaves out is removed, unless another has set it too.
pub fn apply(live: &Value, manifest: &Value, name: &str) -> Value {
    let (mut managers, mut object) = (managers_of(live), live.clone());
    let applied: BTreeSet<Path> = fields_of(manifest).into_keys().collect();
    let earlier = std::mem::take(&mut manager(&mut managers, name, "Apply").fields);
    for dropped in earlier.difference(&applied) {
        if managers.iter().all(|other| !other.fields.contains(dropped)) {
            remove(&mut object, dropped);
        }
    }
    merge(&mut object, manifest, "");
    disown_changes(&mut managers, live, &object);
    manager(&mut managers, name, "Apply").fields = applied;
    record(&mut object, &managers);
    object
}

/// After any other write, the fields that it changed are the writer's alone.
pub fn note_update(before: &Value, after: &mut Value, name: &str) {
    if !name.is_empty() {
        let mut managers = managers_of(after);
        let changed = disown_changes(&mut managers, before, after);
        manager(&mut managers, name, "Update").fields.extend(changed);
        record(after, &managers);
    }
}

/// Gives the fields that were set.
fn disown_changes(managers: &mut [Manager], before: &Value, after: &Value) -> Vec<Path> {
    let (before, mut after) = (fields_of(before), fields_of(after));
    for manager in managers {
        manager.fields.retain(|path| after.get(path).is_some_and(|value| before.get(path) == Some(value)));
    }
    after.retain(|path, value| before.get(path) != Some(value));
    after.into_keys().collect()
}

fn manager<'a>(managers: &'a mut Vec<Manager>, name: &str, operation: &str) -> &'a mut Manager {
    let place = managers.iter().position(|it| it.name == name && it.operation == operation).unwrap_or_else(|| {
        managers.push(Manager { name: name.into(), operation: operation.into(), fields: BTreeSet::new() });
        managers.len() - 1
    });
    &mut managers[place]
}

fn managers_of(object: &Value) -> Vec<Manager> {
    fn collect(tree: &Value, path: &mut Path, fields: &mut BTreeSet<Path>) {
        if !path.is_empty() && tree.entries("").next().is_none() {
            fields.insert(path.clone());
        }
        for (step, below) in tree.entries("") {
            path.push(step.clone());
            collect(below, path, fields);
            path.pop();
        }
    }
    let read = |entry: &Value| {
        let [name, operation] = ["/manager", "/operation"].map(|field| entry.text(field).unwrap_or_default().into());
        let mut fields = BTreeSet::new();
        collect(&entry["fieldsV1"], &mut Path::new(), &mut fields);
        Manager { name, operation, fields }
    };
    object.items(POINTER).iter().map(read).collect()
}

fn record(object: &mut Value, managers: &[Manager]) {
    let write = |manager: &Manager| {
        let mut entry = json!({"manager": manager.name, "operation": manager.operation, "fieldsType": "FieldsV1"});
        for path in &manager.fields {
            *path.iter().fold(&mut entry["fieldsV1"], |tree, step| &mut tree[step]) = json!({});
        }
        entry
    };
    object.put(POINTER, Value::from_iter(managers.iter().filter(|it| !it.fields.is_empty()).map(write)));
}

/// Each field that can be owned, with its value.
fn fields_of(object: &Value) -> BTreeMap<Path, &Value> {
    fn collect<'a>(name: &str, value: &'a Value, path: &mut Path, fields: &mut BTreeMap<Path, &'a Value>) {
        path.push(format!("f:{name}"));
        match value {
            Value::Object(map) if !map.is_empty() && !ATOMIC.contains(&name) => {
                map.iter().for_each(|(name, value)| collect(name, value, path, fields));
            }
            Value::Array(items) if KEYED.contains(&name) => {
                for item in items {
                    path.push(item_step(item));
                    fields.insert([&path[..], &[ITEM.into()]].concat(), &Value::Null);
                    item.entries("").for_each(|(name, value)| collect(name, value, path, fields));
                    path.pop();
                }
            }
            Value::Null => {}
            _ => drop(fields.insert(path.clone(), value)),
        }
        path.pop();
    }
    let mut fields = BTreeMap::new();
    for name in ["spec", "data", "binaryData", "type"] {
        collect(name, &object[name], &mut Path::new(), &mut fields);
    }
    for name in ["labels", "annotations"] {
        collect(name, &object["metadata"][name], &mut vec!["f:metadata".into()], &mut fields);
    }
    fields
}

fn item_step(item: &Value) -> String {
    format!("k:{{\"name\":{}}}", item["name"])
}

fn merge(object: &mut Value, manifest: &Value, name: &str) {
    match (object, manifest) {
        (Value::Object(fields), Value::Object(applied)) if !ATOMIC.contains(&name) => {
            for (name, value) in applied {
                merge(fields.entry(name).or_insert(Value::Null), value, name);
            }
        }
        (Value::Array(items), Value::Array(applied)) if KEYED.contains(&name) => {
            let mut merged = Vec::new();
            for wanted in applied {
                let mut item = items.extract_if(.., |it| it["name"] == wanted["name"]).next().unwrap_or_default();
                merge(&mut item, wanted, "");
                merged.push(item);
            }
            items.splice(..0, merged);
        }
        (object, _) => object.clone_from(manifest),
    }
}

/// Removes a field, and the maps and lists that this empties. Says whether `value` itself is to go.
fn remove(value: &mut Value, path: &[String]) -> bool {
    let Some((step, rest)) = path.split_first().filter(|(step, _)| *step != ITEM) else { return true };
    match value {
        Value::Object(fields) => {
            let name = step.trim_start_matches("f:");
            if fields.get_mut(name).is_some_and(|field| remove(field, rest)) {
                fields.remove(name);
            }
            fields.is_empty()
        }
        Value::Array(items) => {
            items.retain_mut(|item| item_step(item) != *step || !remove(item, rest));
            items.is_empty()
        }
        _ => false,
    }
}
