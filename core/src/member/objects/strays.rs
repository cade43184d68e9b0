//! Fields that someone has added to an object in a member, as `kubectl set env` does. An apply leaves them, since they
//! are another manager's. So Ballast first makes them its own, and the apply then drops them.
//!
//! What a webhook adds has no manager, and stands. So do the labels and annotations of a pod template, which is how
//! `kubectl rollout restart` asks for a restart.

use serde_json::{Value, json};

use crate::{
    id::ObjectId,
    member::{
        agent_limits::holds_data,
        diff::differences,
        json::Object,
        kind::Kind,
        labels,
        ownership::{self, fill},
        repeats,
    },
};

const CONTENT: [&str; 3] = ["f:spec", "f:data", "f:binaryData"];
const SPARED: [&str; 2] = ["/f:spec/f:template/f:metadata", "/f:spec/f:replicas"];

/// The object without its stray fields, if it has any.
pub fn without(id: &ObjectId, object: &Value) -> Option<Value> {
    let mut managers = object.managed_fields().to_vec();
    let theirs = take_from_others(id, &mut managers);
    let ours = ownership::fields(managers.iter().filter(|entry| is_ours(entry)));
    let mut clean = object.clone();
    prune(&mut clean, &theirs, &ours);
    (clean != *object).then_some(clean)
}

/// For stray fields that are left for now.
pub fn note(id: &ObjectId, object: &Value, clean: &Value) -> String {
    let fields: Vec<_> = differences(id, object, clean).into_iter().take(5).map(|it| it.field).collect();
    format!("{id} has additions that no manifest made, in {}; the next revision removes them", fields.join(", "))
}

/// A merge patch that makes them Ballast's, and changes nothing else.
pub fn takeover(id: &ObjectId, live: &Value) -> Value {
    json!({"metadata": {"managedFields": taken_over(id, live).managed_fields()}})
}

/// The object as it is after that patch.
pub fn taken_over(id: &ObjectId, live: &Value) -> Value {
    let mut managers = live.managed_fields().to_vec();
    let taken = take_from_others(id, &mut managers);
    for entry in managers.iter_mut().filter(|it| it["manager"] == labels::MANAGER && it["operation"] == "Apply") {
        fill(&mut entry["fieldsV1"], &taken);
    }
    let mut object = live.clone();
    object.put("/metadata/managedFields", managers);
    object
}

fn is_ours(entry: &Value) -> bool {
    [labels::MANAGER, labels::KEEPER, repeats::MANAGER].iter().any(|manager| entry["manager"] == *manager)
}

fn take_from_others(id: &ObjectId, managers: &mut [Value]) -> Value {
    // Controllers fill in other kinds as a matter of course, so there only an edit by hand counts.
    let makes_pods = Kind::of(id).has_replicas();
    let counts = |entry: &Value| {
        let by_hand = entry.text("/manager").is_some_and(|name| name.starts_with("kubectl"));
        entry["subresource"].is_null() && !is_ours(entry) && (makes_pods || by_hand && !holds_data(id))
    };
    let mut taken = json!({});
    for fields in managers.iter_mut().filter(|entry| counts(entry)).map(|entry| &mut entry["fieldsV1"]) {
        let spared = SPARED.map(|pointer| (pointer, fields.at(pointer).clone()));
        for pointer in SPARED {
            fields.put(pointer, Value::Null);
        }
        for key in CONTENT {
            if let Some(part) = fields.as_object_mut().and_then(|fields| fields.remove(key)) {
                fill(&mut taken, &json!({key: part}));
            }
        }
        for (pointer, part) in spared {
            fields.put(pointer, part);
        }
    }
    taken
}

/// Removes what `theirs` lists and `ours` does not. Both are in the format of `managedFields`.
fn prune(value: &mut Value, theirs: &Value, ours: &Value) {
    for (key, below) in theirs.entries("") {
        let is_stray = ours.get(key).is_none();
        match (key.split_once(':'), &mut *value) {
            (Some(("f", name)), Value::Object(fields)) => {
                let Some(field) = fields.get_mut(name) else { continue };
                let was_empty = is_empty(field);
                prune(field, below, &ours[key]);
                // An emptied `template` stands for its spared metadata, and is no field.
                let is_whole = is_empty(below) && !["spec", "template"].contains(&name);
                if is_stray && !was_empty && (is_whole || is_empty(field)) {
                    fields.remove(name);
                }
            }
            (Some((kind @ ("k" | "v"), json)), Value::Array(items)) => {
                let wanted: Value = serde_json::from_str(json).unwrap_or_default();
                let has_keys = |item: &Value| wanted.entries("").all(|(name, value)| item[name] == *value);
                let Some(place) = items.iter().position(|it| if kind == "k" { has_keys(it) } else { *it == wanted })
                else {
                    continue;
                };
                if is_stray && (is_empty(below) || below.get(".").is_some()) {
                    items.remove(place);
                } else {
                    prune(&mut items[place], below, &ours[key]);
                }
            }
            _ => {}
        }
    }
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(|it| it.is_empty()) || value.as_array().is_some_and(|it| it.is_empty())
}

/// Whether a manager other than Ballast, such as an autoscaler, has had a hand in the count of replicas.
pub fn is_scaled_by_another(live: &Value) -> bool {
    live.managed_fields().iter().any(|it| !is_ours(it) && !it.at("/fieldsV1/f:spec/f:replicas").is_null())
}
